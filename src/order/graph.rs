//! The unfinished jobs and what each waits for. Bookkeeping only: the scheduler locks and acts.

use std::collections::{HashMap, HashSet, VecDeque};

use super::timelines::Timelines;
use super::{LaneId, Ticket};
use crate::error::{Error, Result};
use crate::gpu::Point;

/// A job's place among all jobs ever added.
pub(super) type JobId = u64;

/// What a job does once it may.
pub(crate) trait Work: Send {
    /// Queues the work and returns. The job is done when the last copy of `ticket` is dropped.
    fn start(self: Box<Self>, ticket: Ticket);
}

/// How far Sluice's own points must have come before a job starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// The job touches memory only from the GPU, behind a semaphore wait.
    Submitted,
    /// The same, for a job of one urgent batch on this lane, which says when it has queued that.
    /// Another such job need only be ahead of it in the lane, so that the two can go together.
    QueuedOn(LaneId),
    /// The job touches memory from the CPU.
    Reached,
}

pub(super) enum Task {
    Run(Box<dyn Work>),
    /// Signal after the job's points: on the GPU if any of them is still there.
    Join,
    /// Signal from the CPU once the job's points are reached.
    Signal,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Blocked,
    Running,
    /// Its one batch is in this lane, which will submit it before any that follows.
    Queued(LaneId),
    /// The signal is in this lane's queue.
    Submitted(LaneId),
}

struct Job {
    task: Task,
    need: Need,
    phase: Phase,
    blockers: usize,
    done: Point,
    /// The job's `after` points that are Sluice's own.
    after: Vec<Point>,
    unblock_when_queued: Vec<JobId>,
    unblock_when_submitted: Vec<JobId>,
    unblock_when_reached: Vec<JobId>,
}

/// A host's point that a job waits for.
pub(super) struct Watch {
    pub point: Point,
    job: JobId,
    abandoned: bool,
}

/// A job that may now run.
pub(super) struct Start {
    pub job: JobId,
    pub done: Point,
    pub task: Task,
    /// Its points that are submitted, or ahead of it in its lane, and not yet known to be reached.
    pub waits: Vec<(Point, LaneId)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Progress {
    Blocked,
    Running,
    Submitted,
    Done,
}

#[derive(Default)]
pub(super) struct Graph {
    pub timelines: Timelines,
    jobs: HashMap<JobId, Job>,
    by_point: HashMap<Point, JobId>,
    /// The points that were unfinished when the device failed.
    spoiled: HashSet<Point>,
    unblocked: VecDeque<JobId>,
    pub watches: Vec<Watch>,
    /// Jobs that wait for another device.
    gates: Vec<JobId>,
    added: u64,
    started: usize,
    pauses: usize,
    /// During a pause, the number from which jobs are held back.
    hold_from: u64,
    held: Vec<JobId>,
    /// Work that will never run. Dropping it may reach another device, so that is done unlocked.
    pub discarded: Vec<Task>,
    pub failure: Option<Error>,
    pub closing: bool,
}

impl Graph {
    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }

    /// The job that will signal the point, unless it has finished.
    fn unfinished(&self, point: Point) -> Option<(JobId, &Job)> {
        let &id = self.by_point.get(&point)?;
        Some((id, &self.jobs[&id]))
    }

    fn job(&mut self, id: JobId) -> &mut Job {
        self.jobs.get_mut(&id).expect("only unfinished jobs are named")
    }

    pub fn progress(&self, point: Point) -> Progress {
        match self.unfinished(point).map(|(_, job)| job.phase) {
            Some(Phase::Blocked) => Progress::Blocked,
            Some(Phase::Running | Phase::Queued(_)) => Progress::Running,
            Some(Phase::Submitted(_)) => Progress::Submitted,
            None => Progress::Done,
        }
    }

    /// The device's failure, unless the point is one of Sluice's that was done before it.
    pub fn verdict(&self, point: Point) -> Result<()> {
        match &self.failure {
            Some(failure)
                if self.spoiled.contains(&point) || self.timelines.owns(point) == Ok(false) =>
            {
                Err(failure.clone())
            }
            _ => Ok(()),
        }
    }

    /// Needs a timeline for `own`, which are Sluice's points. `hosts` are the host's unreached ones.
    pub fn add(&mut self, task: Task, need: Need, own: Vec<Point>, hosts: &[Point]) -> Point {
        self.added += 1;
        let (id, done) = (self.added, self.timelines.take_point(&own));
        let blockers = self.block_on(id, &own, need) + hosts.len();
        self.watches.extend(hosts.iter().map(|&point| Watch { point, job: id, abandoned: false }));
        if blockers == 0 {
            self.unblocked.push_back(id);
        }
        self.by_point.insert(done, id);
        let job = Job {
            task,
            need,
            phase: Phase::Blocked,
            blockers,
            done,
            after: own,
            unblock_when_queued: Vec::new(),
            unblock_when_submitted: Vec::new(),
            unblock_when_reached: Vec::new(),
        };
        self.jobs.insert(id, job);
        done
    }

    /// Needs a free timeline. The point is signalled after `open_gate`.
    pub fn add_gate(&mut self) -> Point {
        let point = self.add(Task::Signal, Need::Reached, Vec::new(), &[]);
        let id = self.unblocked.pop_back().expect("a job with no points is unblocked");
        self.job(id).blockers = 1;
        self.gates.push(id);
        point
    }

    pub fn open_gate(&mut self, point: Point) {
        let id = self.unfinished(point).map(|(id, _)| id);
        let opened = self.gates.extract_if(.., |gate| Some(*gate) == id).collect();
        self.unblock(opened);
    }

    /// Holds back the jobs that are added from now on.
    pub fn begin_pause(&mut self) {
        if self.pauses == 0 {
            self.hold_from = self.added + 1;
        }
        self.pauses += 1;
    }

    pub fn hold_everything(&mut self) {
        self.hold_from = 0;
    }

    /// Whether there was a pause to end.
    pub fn end_pause(&mut self) -> bool {
        self.pauses.checked_sub(1).map(|left| self.pauses = left).is_some()
    }

    pub fn is_paused(&self) -> bool {
        self.pauses > 0
    }

    pub fn has_started_jobs(&self) -> bool {
        self.started > 0
    }

    /// Has each of `points` that is short of `need` unblock the job later. Gives their number.
    fn block_on(&mut self, id: JobId, points: &[Point], need: Need) -> usize {
        let mut blockers = 0;
        for &point in points {
            let Some((earlier, _)) = self.unfinished(point) else { continue };
            let earlier = self.job(earlier);
            match (need, earlier.phase) {
                (Need::Reached, _) => earlier.unblock_when_reached.push(id),
                (_, Phase::Submitted(_)) => continue,
                (Need::QueuedOn(lane), Phase::Queued(other)) if lane == other => continue,
                (Need::QueuedOn(_), _) if need == earlier.need => {
                    earlier.unblock_when_queued.push(id)
                }
                _ => earlier.unblock_when_submitted.push(id),
            }
            blockers += 1;
        }
        blockers
    }

    fn unblock(&mut self, jobs: Vec<JobId>) {
        for id in jobs {
            let job = self.job(id);
            job.blockers -= 1;
            if job.blockers == 0 {
                self.unblocked.push_back(id);
            }
        }
    }

    /// The lane may have submitted the job already.
    pub fn mark_queued(&mut self, id: JobId, lane: LaneId) {
        let job = self.job(id);
        if job.phase == Phase::Running {
            job.phase = Phase::Queued(lane);
        }
        let waiting = std::mem::take(&mut job.unblock_when_queued);
        self.unblock(waiting);
    }

    pub fn mark_submitted(&mut self, id: JobId, lane: LaneId) {
        self.mark_queued(id, lane);
        let job = self.job(id);
        job.phase = Phase::Submitted(lane);
        let waiting = std::mem::take(&mut job.unblock_when_submitted);
        self.unblock(waiting);
    }

    /// The job's work has ended, or has been given up.
    pub fn mark_ended(&mut self, id: JobId) {
        self.started -= 1;
        if matches!(self.job(id).phase, Phase::Submitted(_)) {
            self.finish(id);
        } else {
            self.unblocked.push_back(id);
        }
    }

    fn finish(&mut self, id: JobId) {
        let job = self.jobs.remove(&id).expect("a job finishes once");
        self.by_point.remove(&job.done);
        self.timelines.give_back(job.done);
        self.unblock(job.unblock_when_queued);
        self.unblock(job.unblock_when_submitted);
        self.unblock(job.unblock_when_reached);
    }

    /// Moves every unblocked job on. A loop, since a chain of joins may be very long.
    pub fn advance(&mut self, mut signal: impl FnMut(Point) -> Result<()>) -> Vec<Start> {
        let mut starts = Vec::new();
        if self.is_halted() {
            let gates = std::mem::take(&mut self.gates);
            self.unblock(gates);
        }
        if self.is_halted() || !self.is_paused() {
            self.unblocked.extend(self.held.drain(..));
        }
        while let Some(id) = self.unblocked.pop_front() {
            let done = self.job(id).done;
            let halted = self.is_halted();
            let task = std::mem::replace(&mut self.job(id).task, Task::Signal);
            let after = self.job(id).after.clone();
            let waits: Vec<_> =
                after.iter().filter_map(|&point| self.pending_on_gpu(point)).collect();
            let runs = match task {
                Task::Run(_) => !halted,
                Task::Join => !halted && !waits.is_empty(),
                Task::Signal => false,
            };
            if runs && self.is_paused() && id >= self.hold_from {
                self.job(id).task = task;
                self.held.push(id);
                continue;
            }
            if runs {
                self.started += 1;
                self.job(id).phase = Phase::Running;
                starts.push(Start { job: id, done, task, waits });
                continue;
            }
            if matches!(task, Task::Run(_)) {
                self.discarded.push(task);
            }
            // `done` implies `after`, also for work that was given up.
            let blockers = self.block_on(id, &after, Need::Reached);
            self.job(id).blockers = blockers;
            if blockers == 0 {
                if let Err(cause) = signal(done) {
                    self.fail(cause);
                }
                self.finish(id);
            }
        }
        starts
    }

    fn is_halted(&self) -> bool {
        self.failure.is_some() || self.closing
    }

    fn pending_on_gpu(&self, point: Point) -> Option<(Point, LaneId)> {
        match self.unfinished(point)?.1.phase {
            Phase::Queued(lane) | Phase::Submitted(lane) => Some((point, lane)),
            _ => None,
        }
    }

    /// Keeps the first failure, since later ones follow from it.
    pub fn fail(&mut self, cause: Error) {
        if self.failure.is_none() {
            self.failure = Some(Error::device_failed(cause));
            self.spoiled = self.by_point.keys().copied().collect();
        }
    }

    /// Drops the job's work unless it has started. Its point is still signalled, in order.
    pub fn withdraw(&mut self, point: Point) {
        if let Some((id, _)) = self.unfinished(point).filter(|(_, job)| job.phase == Phase::Blocked)
        {
            self.job(id).task = Task::Signal;
        }
    }

    /// Lets the `unwanted` jobs stop waiting for the host's points, once the watcher next looks,
    /// unless one of the `wanted` comes after them.
    pub fn abandon_watches(&mut self, unwanted: &[Point], wanted: &[Point]) {
        let jobs: HashSet<_> =
            unwanted.iter().filter_map(|&p| Some(self.unfinished(p)?.0)).collect();
        let jobs = &jobs - &self.blocked_before(wanted);
        self.watches.iter_mut().for_each(|watch| watch.abandoned |= jobs.contains(&watch.job));
    }

    /// The blocked jobs behind these points, and those that they wait for in turn.
    fn blocked_before(&self, points: &[Point]) -> HashSet<JobId> {
        let (mut found, mut open) = (HashSet::new(), points.to_vec());
        while let Some(point) = open.pop() {
            if let Some((id, job)) = self.unfinished(point)
                && job.phase == Phase::Blocked
                && found.insert(id)
            {
                open.extend(&job.after);
            }
        }
        found
    }

    pub fn has_abandoned_watches(&self) -> bool {
        self.watches.iter().any(|watch| watch.abandoned)
    }

    /// For the watcher alone: a job's end frees the host to destroy a semaphore that it waits on.
    pub fn release_watches(&mut self, is_reached: impl Fn(Point) -> bool) -> bool {
        let halted = self.is_halted();
        let over = |watch: &mut Watch| halted || watch.abandoned || is_reached(watch.point);
        let jobs: Vec<_> = self.watches.extract_if(.., over).map(|watch| watch.job).collect();
        let any = !jobs.is_empty();
        self.unblock(jobs);
        any
    }

    /// Whether the point needs something that only the host, or another device, can do.
    pub fn depends_on_host(&self, point: Point, is_reached: impl Fn(Point) -> bool) -> bool {
        if self.watches.is_empty() && self.gates.is_empty() && self.held.is_empty() {
            return false;
        }
        let blocked = self.blocked_before(&[point]);
        self.gates.iter().chain(&self.held).any(|job| blocked.contains(job))
            || self
                .watches
                .iter()
                .any(|watch| blocked.contains(&watch.job) && !is_reached(watch.point))
    }
}
