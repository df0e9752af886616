//! All that can hold a job up, directly or through the jobs that it follows.
//!
//! A timeline only rises, so a job that shares one with an unrelated job cannot finish before it.
//! That is harmless if whatever holds up the earlier job holds up the later one too.

use super::graph::JobId;
use super::watches::{TimelineId, Watch};
use super::{LaneId, Priority};

/// A job with more outside conditions than this passes on only its own name, which keeps the cost
/// of a long chain linear.
const MOST_INHERITED: usize = 8;

/// Where a job's own work runs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Venue {
    pub lane: Option<LaneId>,
    pub priority: Priority,
}

/// What holds a job up within the device. Jobs of different classes never wait for each other
/// by chance, so an upload does not wait for a stranger's matmul, nor an urgent one for a prefetch.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Class {
    /// `None` for a job that only signals.
    pub venue: Option<Venue>,
    /// What it or a job before it runs on: the lowest bit for the CPU alone, then one for each lane.
    runs_on: u32,
    /// Whether it or a job before it is a prefetch.
    has_prefetch: bool,
}

/// Something outside the device that a job waits for, perhaps for good.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Source {
    /// All that this job waits for.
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
        venue: Option<Venue>,
        watches: &[Watch],
        earlier: impl Iterator<Item = (JobId, &'a Self)>,
        is_unmet: impl Fn(Condition) -> bool,
    ) -> Self {
        let mut class = Class {
            venue,
            runs_on: venue.map_or(0, |venue| venue.lane.map_or(1, |lane| 2 << lane)),
            has_prefetch: venue.is_some_and(|venue| venue.priority == Priority::Prefetch),
        };
        let mut conditions: Vec<_> =
            watches.iter().map(|watch| (Source::Timeline(watch.timeline), watch.value)).collect();
        for (job, inherited) in earlier {
            class.runs_on |= inherited.class.runs_on;
            class.has_prefetch |= inherited.class.has_prefetch;
            if inherited.is_inherited_by_name() {
                conditions.push((Source::Job(job), 0));
            } else {
                conditions.extend(inherited.conditions.iter().filter(|&&it| is_unmet(it)));
            }
        }
        conditions.sort_unstable_by_key(|&(source, value)| (source, std::cmp::Reverse(value)));
        conditions.dedup_by_key(|&mut (source, _)| source);
        Self { class, conditions }
    }

    pub fn is_inherited_by_name(&self) -> bool {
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
