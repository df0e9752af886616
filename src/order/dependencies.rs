//! All that can hold a job up, directly or through the jobs that it follows.
//!
//! A timeline only rises, so a job that shares one with an unrelated job cannot finish before it.
//! That is harmless if whatever holds up the earlier job holds up the later one too.

use super::job::{JobId, Priority, QueueIndex};
use super::watches::{TimelineId, Watch};

/// A job inherits the conditions of those that it follows. From one that has more than this, it
/// inherits the single condition that this job has ended, which keeps the cost of a long chain linear.
const MOST_INHERITED: usize = 8;

/// Where a job's own work runs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Executor {
    pub queue: Option<QueueIndex>,
    pub priority: Priority,
}

/// What can hold a job up within the device. Only jobs of one class share a timeline, so an upload
/// never waits for an unrelated matmul, nor an urgent upload for a prefetch.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Class {
    /// `None` for a job that only signals.
    pub executor: Option<Executor>,
    /// What it or a job before it runs on: the lowest bit for the CPU alone, then one for each queue.
    runs_on: u32,
    /// Whether it or a job before it is a prefetch.
    has_prefetch: bool,
}

/// Something outside the device that a job waits for, perhaps for good.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Source {
    /// The end of this job, which stands for all that it waits for.
    Job(JobId),
    Timeline(TimelineId),
}

/// A source and the value that it must reach, which implies each lower one.
pub(super) type Condition = (Source, u64);

#[derive(Clone)]
pub(super) struct Dependencies {
    pub class: Class,
    /// Sorted, with each source once. Some may have been met since.
    conditions: Vec<Condition>,
}

impl Dependencies {
    /// For a job with these watches, which follows the `earlier` jobs.
    pub fn new<'a>(
        executor: Option<Executor>,
        watches: &[Watch],
        earlier: impl Iterator<Item = (JobId, &'a Self)>,
        is_unmet: impl Fn(Condition) -> bool,
    ) -> Self {
        let mut class = Class {
            executor,
            runs_on: executor.map_or(0, |executor| executor.queue.map_or(1, |queue| 2 << queue)),
            has_prefetch: executor.is_some_and(|executor| executor.priority == Priority::Prefetch),
        };
        let mut conditions: Vec<_> =
            watches.iter().map(|watch| (Source::Timeline(watch.timeline), watch.value)).collect();
        for (job, inherited) in earlier {
            class.runs_on |= inherited.class.runs_on;
            class.has_prefetch |= inherited.class.has_prefetch;
            if inherited.is_inherited_as_one() {
                conditions.push((Source::Job(job), 0));
            } else {
                conditions.extend(inherited.conditions.iter().filter(|&&it| is_unmet(it)));
            }
        }
        conditions.sort_unstable_by_key(|&(source, value)| (source, std::cmp::Reverse(value)));
        conditions.dedup_by_key(|&mut (source, _)| source);
        Self { class, conditions }
    }

    pub fn is_inherited_as_one(&self) -> bool {
        self.conditions.len() > MOST_INHERITED
    }

    pub fn conditions(&self) -> &[Condition] {
        &self.conditions
    }

    /// Forgets conditions from the end, until the last one is unmet.
    pub fn trim(&mut self, is_unmet: impl Fn(Condition) -> bool) {
        while self.conditions.pop_if(|last| !is_unmet(*last)).is_some() {}
    }

    /// Whether all of `other`'s conditions are met by the time that these are.
    pub fn implies(&self, other: &Self, is_unmet: impl Fn(Condition) -> bool) -> bool {
        other.conditions.iter().rev().all(|&(source, value)| {
            let own = self.conditions.binary_search_by_key(&source, |&(source, _)| source);
            own.is_ok_and(|at| self.conditions[at].1 >= value) || !is_unmet((source, value))
        })
    }
}
