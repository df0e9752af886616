//! The pool of timelines that points come from.
//!
//! A timeline costs a file descriptor and half a millisecond on NVIDIA, so a chain of jobs shares
//! one. That keeps it rising, since a job is done only after the points that it follows. Once many
//! are busy, unrelated jobs share them too, where their [`Dependencies`] make that harmless.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use ash::vk;

use super::dependencies::{Class, Condition, Dependencies, Source};
use crate::error::{Result, ensure};
use crate::gpu::{Gpu, Point};
use crate::os;

/// With this many timelines busy, unrelated jobs begin to share.
const SHARED_FROM: usize = 128;
/// Jobs on one timeline finish in order. So those that share are spread over at least this many,
/// which keeps every worker busy.
const SPREAD: usize = 8;
/// With this many busy, jobs that wait for the host or another device are no longer spread.
const CROWDED_FROM: usize = 192;
/// For each of a job's conditions, at most this many busy timelines are considered for sharing.
const MOST_SEARCHED: usize = 256;

/// Sorts busy timelines by the last unmet condition of their last job, then the most recently used
/// first.
type Rank = (Option<Condition>, Reverse<u64>);

struct Timeline {
    /// The newest point handed out.
    last: Point,
    /// Its points that have not been given back.
    in_use: usize,
    /// What can hold up the job that signals `last`. `None` while the timeline is free.
    dependencies: Option<Dependencies>,
    /// The value of `Timelines::points_taken` when `last` was handed out, which serves as a clock.
    used_at: u64,
}

impl Timeline {
    /// Its keys in `Timelines::busy`, or `None` if it is free.
    fn place(&self) -> Option<(Class, Rank)> {
        let dependencies = self.dependencies.as_ref()?;
        let last = dependencies.conditions().last().copied();
        Some((dependencies.class, (last, Reverse(self.used_at))))
    }
}

/// The point for a new job.
pub(super) struct Taken {
    pub done: Point,
    /// The point of an unrelated job on the same timeline, which must be signalled first.
    pub behind: Option<Point>,
}

#[derive(Default)]
pub(super) struct Timelines {
    all: HashMap<vk::Semaphore, Timeline>,
    free: Vec<vk::Semaphore>,
    busy: HashMap<Class, BTreeMap<Rank, vk::Semaphore>>,
    points_taken: u64,
}

impl Timelines {
    /// Whether the point is Sluice's own. A value that was never handed out would wait for good.
    pub fn owns(&self, point: Point) -> Result<bool> {
        let Some(timeline) = self.all.get(&point.raw()) else { return Ok(false) };
        ensure!(
            point.value <= timeline.last.value,
            InvalidArgument,
            "Sluice never gave out a point of value {} on this timeline",
            point.value
        );
        Ok(true)
    }

    /// The point for a job that follows `after`.
    pub fn take_point(
        &mut self,
        gpu: &Gpu,
        after: &[Point],
        job: &Dependencies,
        is_unmet: &impl Fn(Condition) -> bool,
    ) -> Result<Taken> {
        let semaphore = match self.choose_busy(after, job, is_unmet).or_else(|| self.free.pop()) {
            Some(semaphore) => semaphore,
            None => self.create_or_share(gpu, job, is_unmet)?,
        };
        self.points_taken += 1;
        let now = self.points_taken;
        Ok(self.change(semaphore, |timeline| {
            let behind =
                Some(timeline.last).filter(|it| timeline.in_use > 0 && !after.contains(it));
            timeline.in_use += 1;
            timeline.last = timeline.last.next();
            timeline.dependencies = Some(job.clone());
            timeline.used_at = now;
            Taken { done: timeline.last, behind }
        }))
    }

    fn choose_busy(
        &self,
        after: &[Point],
        job: &Dependencies,
        is_unmet: &impl Fn(Condition) -> bool,
    ) -> Option<vk::Semaphore> {
        let mut chains = after.iter().filter_map(|&point| {
            let timeline = self.all.get(&point.raw()).filter(|timeline| timeline.last == point)?;
            timeline.place().map(|(class, (condition, _))| (point.raw(), (class, condition)))
        });
        let busy = self.all.len() - self.free.len();
        if busy < SHARED_FROM {
            return chains.next().map(|(semaphore, _)| semaphore);
        }
        // Continuing a chain of another class would change its timeline's class, so that the jobs which
        // share it would need a new one. Thousands of short chains would then take one each.
        let kind = (job.class, job.conditions().last().copied());
        let spread = if busy < CROWDED_FROM || job.conditions().is_empty() { SPREAD } else { 1 };
        let alike =
            chains.clone().find(|&(_, other)| other == kind).map(|(semaphore, _)| semaphore);
        alike
            .or_else(|| self.shareable(job, spread, is_unmet))
            .or_else(|| chains.next().map(|(semaphore, _)| semaphore))
    }

    /// Finds `spread` busy timelines that cannot delay the job, and gives the one used longest ago.
    /// It prefers those that wait for nearly the same as the job, since fewer other jobs can share those.
    fn shareable(
        &self,
        job: &Dependencies,
        spread: usize,
        is_unmet: &impl Fn(Condition) -> bool,
    ) -> Option<vk::Semaphore> {
        let busy = self.busy.get(&job.class)?;
        let between = |low, high| busy.range((low, Reverse(u64::MAX))..=(high, Reverse(0))).rev();
        let waiting = job.conditions().iter().rev().flat_map(|&(source, value)| {
            between(Some((source, 0)), Some((source, value))).take(MOST_SEARCHED)
        });
        // Some timelines that wait for nothing are left to jobs that wait for nothing. Those would
        // otherwise have to make new ones again and again.
        let reserved = if job.conditions().is_empty() { 0 } else { SPREAD };
        let harmless =
            waiting.chain(between(None, None).skip(reserved)).filter(|(_, semaphore)| {
                let other = self.all[semaphore].dependencies.as_ref();
                other.is_some_and(|other| job.implies(other, is_unmet))
            });
        let found: Vec<_> = harmless.take(spread).collect();
        let oldest = found.iter().min_by_key(|((_, Reverse(used_at)), _)| used_at);
        oldest.filter(|_| found.len() == spread).map(|&(_, &semaphore)| semaphore)
    }

    /// Makes a timeline, unless that would take one of the process's last file descriptors.
    fn create_or_share(
        &mut self,
        gpu: &Gpu,
        job: &Dependencies,
        is_unmet: &impl Fn(Condition) -> bool,
    ) -> Result<vk::Semaphore> {
        if gpu.limits.quirks.semaphores_take_descriptors && os::spare_descriptors(1) == 0 {
            if let Some(shared) = self.shareable(job, 1, is_unmet) {
                return Ok(shared);
            }
            ensure!(
                self.all.len() < SHARED_FROM,
                OutOfMemory,
                "the process is short of file descriptors, and {} calls that may finish in any order hold one each; let some finish, wait for rising values of one semaphore, or raise the limit (ulimit -n)",
                self.all.len()
            );
        }
        let last = gpu.create_timeline()?;
        self.all.insert(last.raw(), Timeline { last, in_use: 0, dependencies: None, used_at: 0 });
        Ok(last.raw())
    }

    /// For the point of a job that has finished.
    pub fn give_back(&mut self, point: Point) {
        let is_free = self.change(point.raw(), |timeline| {
            timeline.in_use -= 1;
            timeline.dependencies.take_if(|_| timeline.in_use == 0).is_some()
        });
        self.free.extend(is_free.then_some(point.raw()));
    }

    /// Call it when conditions on `source` have been met, so that more jobs can share.
    pub fn note_progress(&mut self, source: Source, is_unmet: &impl Fn(Condition) -> bool) {
        let [low, high] = [(0, u64::MAX), (u64::MAX, 0)]
            .map(|(value, used_at)| (Some((source, value)), Reverse(used_at)));
        let is_met = |((condition, _), _): &(&Rank, _)| !condition.is_some_and(is_unmet);
        let met = self.busy.values().flat_map(|busy| busy.range(low..=high).take_while(is_met));
        for semaphore in met.map(|(_, &semaphore)| semaphore).collect::<Vec<_>>() {
            self.change(semaphore, |timeline| {
                timeline.dependencies.iter_mut().for_each(|it| it.trim(is_unmet))
            });
        }
    }

    /// Changes a timeline, and keeps `busy` in step.
    fn change<T>(&mut self, semaphore: vk::Semaphore, edit: impl FnOnce(&mut Timeline) -> T) -> T {
        let timeline = self.all.get_mut(&semaphore).expect("the timeline came from here");
        if let Some((class, rank)) = timeline.place() {
            self.busy.entry(class).or_default().remove(&rank);
        }
        let outcome = edit(timeline);
        if let Some((class, rank)) = timeline.place() {
            self.busy.entry(class).or_default().insert(rank, semaphore);
        }
        outcome
    }
}
