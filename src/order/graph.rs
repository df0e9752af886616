//! The unfinished jobs and what each waits for. Bookkeeping only: the scheduler locks and acts.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use super::dependencies::{Condition, Dependencies, Executor, Source};
use super::job::{JobId, QueueIndex, Work};
use super::timelines::{Taken, Timelines};
use super::watches::{Owner, TimelineId, Watch, Watches};
use crate::error::{Error, Result};
use crate::gpu::{Gpu, Point};

/// How far Sluice's own points must have come before a job starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StartWhen {
    /// The job touches memory only from the GPU, behind a semaphore wait.
    Submitted,
    /// The same, for a job that is one urgent batch on this queue. If it follows another such job,
    /// that need only be waiting for the queue already, so that the two can share a submission.
    QueuedOn(QueueIndex),
    /// The job touches memory from the CPU.
    Reached,
}

/// Why a job follows its points.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum After {
    /// It may use what their work has made, so it is void if one of them is.
    Results,
    /// It only reuses their memory.
    LastUsers,
}

pub(super) enum Task {
    Run(Box<dyn Work>),
    /// Signal after the job's points: from a queue if the GPU has yet to signal one, else from the CPU.
    Join,
    /// Signal from the CPU once the job's points are reached.
    Signal,
}

impl Task {
    fn executor(&self, start_when: StartWhen) -> Option<Executor> {
        let Self::Run(work) = self else { return None };
        let queue =
            if let StartWhen::QueuedOn(queue) = start_when { Some(queue) } else { work.queue() };
        Some(Executor { queue, priority: work.priority() })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Blocked,
    Running,
    /// Its one batch waits for this queue, and will be submitted before any that is added later.
    Queued(QueueIndex),
    /// Its signal has been submitted to this queue.
    Submitted(QueueIndex),
}

struct Job {
    task: Task,
    start_when: StartWhen,
    reason: After,
    phase: Phase,
    /// How many points and watches it still waits for.
    blockers: usize,
    done: Point,
    /// The job's `after` points that are Sluice's own.
    after: Vec<Point>,
    /// Its other `after` points.
    watches: Vec<Watch>,
    /// The watched points of the host or of a `Bypass` (a thread that submits without this graph).
    /// They are kept since a bypass's point may become void, and then this job is void too.
    hosts: Vec<Point>,
    /// The point of an unrelated job that comes before it on its timeline, where the two share one.
    behind: Option<Point>,
    dependencies: Dependencies,
    unblock_when_queued: Vec<JobId>,
    unblock_when_submitted: Vec<JobId>,
    unblock_when_reached: Vec<JobId>,
}

impl Job {
    /// The points of Sluice's that must be signalled before its own.
    fn earlier(&self) -> impl Iterator<Item = Point> {
        self.after.iter().copied().chain(self.behind)
    }
}

/// A job that may now run.
pub(super) struct Start {
    pub job: JobId,
    pub done: Point,
    pub task: Task,
    /// The points that it must wait for on the GPU, each with the queue that signals it.
    pub waits: Vec<(Point, QueueIndex)>,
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
    failed_points: HashSet<Point>,
    /// The points whose work has failed, while the device goes on.
    void: HashMap<Point, Error>,
    unblocked: VecDeque<JobId>,
    pub watches: Watches,
    /// The watches of cancelled jobs. The watcher ends them without waiting for their points.
    abandoned: Vec<Watch>,
    added: u64,
    started: usize,
    pauses: usize,
    /// During a pause, the number from which jobs are held back.
    hold_from: u64,
    held: Vec<JobId>,
    /// How often a job has been held back.
    pub holds: u64,
    /// Work that will never run. Dropping it may lock another device, so the scheduler does that
    /// after it has unlocked this graph.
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

    /// An error if the point's work cannot be trusted. When the device has failed, only those of
    /// Sluice's points that were done before that are still good.
    pub fn outcome(&self, point: Point) -> Result<()> {
        self.check_results(&[point])?;
        match &self.failure {
            Some(failure)
                if self.failed_points.contains(&point)
                    || self.timelines.owns(point) == Ok(false) =>
            {
                Err(failure.clone())
            }
            _ => Ok(()),
        }
    }

    pub fn has_void_points(&self) -> bool {
        !self.void.is_empty()
    }

    pub fn check_results(&self, points: &[Point]) -> Result<()> {
        points.iter().find_map(|point| self.void.get(point)).cloned().map_or(Ok(()), Err)
    }

    /// Makes the point void, and so the work that needs its results.
    pub fn make_void(&mut self, point: Point, cause: Error) {
        self.void.insert(point, cause);
    }

    /// `own` are Sluice's points on this device. `others` are unreached ones, with their owner.
    pub fn add(
        &mut self,
        gpu: &Gpu,
        task: Task,
        start_when: StartWhen,
        (reason, own): (After, Vec<Point>),
        (owner, others): (Owner, &[Point]),
    ) -> Result<Point> {
        self.added += 1;
        let id = self.added;
        let watches: Vec<_> =
            others.iter().filter_map(|&point| self.watches.add(owner, point, id)).collect();
        let is_unmet = |condition| is_unmet(&self.watches, &self.jobs, condition);
        let earlier = own.iter().filter_map(|&point| self.unfinished(point));
        let earlier = earlier.map(|(id, job)| (id, &job.dependencies));
        let dependencies =
            Dependencies::new(task.executor(start_when), &watches, earlier, is_unmet);
        let results = if reason == After::Results { &own[..] } else { &[] };
        let taken = self
            .check_results(results)
            .and_then(|()| self.timelines.take_point(gpu, &own, &dependencies, &is_unmet));
        let Taken { done, behind } = match taken {
            Ok(taken) => taken,
            Err(cause) => {
                watches.into_iter().for_each(|watch| _ = self.watches.remove(watch));
                self.discarded.push(task);
                return Err(cause);
            }
        };
        let blockers = self.block_on(id, &own, start_when)
            + self.block_on(id, behind.as_slice(), StartWhen::Submitted)
            + watches.len();
        if blockers == 0 {
            self.unblocked.push_back(id);
        }
        self.by_point.insert(done, id);
        let job = Job {
            task,
            start_when,
            reason,
            phase: Phase::Blocked,
            blockers,
            done,
            after: own,
            hosts: if owner == Owner::Host { others.to_vec() } else { Vec::new() },
            watches,
            behind,
            dependencies,
            unblock_when_queued: Vec::new(),
            unblock_when_submitted: Vec::new(),
            unblock_when_reached: Vec::new(),
        };
        self.jobs.insert(id, job);
        Ok(done)
    }

    /// Opens a gate: a job with no work that holds back those after it. See `Scheduler::add_gate`.
    pub fn open_gate(&mut self, gate: Point) {
        let watches = self.unfinished(gate).map(|(_, job)| job.watches.clone());
        self.end_watches(watches.unwrap_or_default());
    }

    /// Holds back the jobs that are added from now on.
    pub fn begin_pause(&mut self) {
        if self.pauses == 0 {
            self.hold_from = self.added + 1;
        }
        self.pauses += 1;
    }

    /// Also holds back the jobs from before the pause. Call it once those that could run have ended.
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

    /// Blocks the job on each of `points` that has not come as far as `start_when` asks. Gives their number.
    fn block_on(&mut self, id: JobId, points: &[Point], start_when: StartWhen) -> usize {
        let mut blockers = 0;
        for &point in points {
            let Some((earlier, _)) = self.unfinished(point) else { continue };
            let earlier = self.job(earlier);
            match (start_when, earlier.phase) {
                (StartWhen::Reached, _) => earlier.unblock_when_reached.push(id),
                (_, Phase::Submitted(_)) => continue,
                (StartWhen::QueuedOn(queue), Phase::Queued(other)) if queue == other => continue,
                (StartWhen::QueuedOn(_), _) if start_when == earlier.start_when => {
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

    /// By the time of this call, the job may have been submitted too.
    pub fn mark_queued(&mut self, id: JobId, queue: QueueIndex) {
        let job = self.job(id);
        if job.phase == Phase::Running {
            job.phase = Phase::Queued(queue);
        }
        let waiting = std::mem::take(&mut job.unblock_when_queued);
        self.unblock(waiting);
    }

    pub fn mark_submitted(&mut self, id: JobId, queue: QueueIndex) {
        self.mark_queued(id, queue);
        let job = self.job(id);
        job.phase = Phase::Submitted(queue);
        let waiting = std::mem::take(&mut job.unblock_when_submitted);
        self.unblock(waiting);
    }

    /// The job's work has ended, or has been given up. It goes through `advance` again, and finishes
    /// after the jobs that it follows: one of those may only turn out void as it ends.
    pub fn mark_ended(&mut self, id: JobId) {
        self.started -= 1;
        self.unblocked.push_back(id);
    }

    fn finish(&mut self, id: JobId) {
        let job = self.jobs.remove(&id).expect("a job finishes once");
        self.by_point.remove(&job.done);
        self.timelines.give_back(job.done);
        if job.dependencies.is_inherited_as_one() {
            self.note_progress(Source::Job(id));
        }
        self.unblock(job.unblock_when_queued);
        self.unblock(job.unblock_when_submitted);
        self.unblock(job.unblock_when_reached);
    }

    /// Moves every unblocked job on. A loop, since a chain of joins may be very long.
    pub fn advance(&mut self, mut signal: impl FnMut(Point) -> Result<()>) -> Vec<Start> {
        let mut starts = Vec::new();
        if self.is_halted() {
            self.end_watches(self.watches.of(|owner| owner != Owner::Host).collect());
        }
        if self.is_halted() || !self.is_paused() {
            self.unblocked.extend(self.held.drain(..));
        }
        while let Some(id) = self.unblocked.pop_front() {
            let done = self.job(id).done;
            let given_up = self.inherit_void(id) || self.is_halted();
            let task = std::mem::replace(&mut self.job(id).task, Task::Signal);
            let waits = self.gpu_waits(&self.jobs[&id]);
            let runs = match task {
                Task::Run(_) => !given_up,
                Task::Join => !given_up && !waits.is_empty(),
                Task::Signal => false,
            };
            if runs && self.is_paused() && id >= self.hold_from {
                self.job(id).task = task;
                self.held.push(id);
                self.holds += 1;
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
            let earlier: Vec<_> = self.job(id).earlier().collect();
            let blockers = self.block_on(id, &earlier, StartWhen::Reached);
            self.job(id).blockers = blockers;
            if blockers == 0 {
                let is_signalled = matches!(self.job(id).phase, Phase::Submitted(_));
                if !is_signalled && let Err(cause) = signal(done) {
                    self.fail(cause);
                }
                self.finish(id);
            }
        }
        starts
    }

    /// Makes the job void if a result that it needs is, and says whether it did.
    fn inherit_void(&mut self, id: JobId) -> bool {
        let Job { reason: After::Results, done, ref after, ref hosts, .. } = self.jobs[&id] else {
            return false;
        };
        let verdict = self.check_results(after).and_then(|()| self.check_results(hosts));
        verdict.map_err(|cause| self.make_void(done, cause)).is_err()
    }

    fn is_halted(&self) -> bool {
        self.failure.is_some() || self.closing
    }

    fn gpu_waits(&self, job: &Job) -> Vec<(Point, QueueIndex)> {
        let queue = job.dependencies.class.executor.and_then(|executor| executor.queue);
        // A queue signals in the order of submission, so the unrelated job needs no wait on the same one.
        let behind = job.behind.and_then(|point| self.pending_on_gpu(point));
        let after = job.after.iter().filter_map(|&point| self.pending_on_gpu(point));
        after.chain(behind.filter(|&(_, other)| Some(other) != queue)).collect()
    }

    fn pending_on_gpu(&self, point: Point) -> Option<(Point, QueueIndex)> {
        match self.unfinished(point)?.1.phase {
            Phase::Queued(queue) | Phase::Submitted(queue) => Some((point, queue)),
            _ => None,
        }
    }

    /// Keeps the first failure, since later ones follow from it.
    pub fn fail(&mut self, cause: Error) {
        if self.failure.is_none() {
            self.failure = Some(Error::device_failed(cause));
            self.failed_points = self.by_point.keys().copied().collect();
        }
    }

    /// Drops the job's work unless it has started. Its point is still signalled, in order.
    /// The drop happens under the graph's lock, so never use this for a job of `Scheduler::forward`.
    pub fn withdraw(&mut self, point: Point) {
        if let Some((id, _)) = self.unfinished(point).filter(|(_, job)| job.phase == Phase::Blocked)
        {
            self.job(id).task = Task::Signal;
        }
    }

    /// Lets the `unwanted` jobs stop waiting for the host's points, once the watcher next looks,
    /// unless one of the `wanted` comes after them.
    pub fn abandon_watches(&mut self, unwanted: &[Point], wanted: &[Point]) {
        let needed = self.blocked_before(wanted);
        let jobs = unwanted.iter().filter_map(|point| self.by_point.get(point));
        let jobs = jobs.filter(|id| !needed.contains(id));
        let watches = jobs.flat_map(|id| &self.jobs[id].watches);
        self.abandoned.extend(watches.filter(|&&watch| self.watches.blocks(watch, |_| false)));
    }

    /// The blocked jobs that signal these points, and the blocked jobs that they wait for in turn.
    fn blocked_before(&self, points: &[Point]) -> BTreeSet<JobId> {
        let (mut found, mut open) = (BTreeSet::new(), points.to_vec());
        while let Some(point) = open.pop() {
            if let Some((id, job)) = self.unfinished(point)
                && job.phase == Phase::Blocked
                && found.insert(id)
            {
                open.extend(job.earlier());
            }
        }
        found
    }

    pub fn has_abandoned_watches(&self) -> bool {
        !self.abandoned.is_empty()
    }

    /// Ends the watches on the host's timelines that these values meet, and says whether there were any.
    ///
    /// Only the watcher may call it. Once a job has ended, the host may destroy the semaphore that it
    /// followed, so the watcher must not be waiting for that semaphore just then.
    pub fn release_watches(&mut self, counters: &[(TimelineId, u64)]) -> bool {
        let mut over = std::mem::take(&mut self.abandoned);
        if self.is_halted() {
            over.extend(self.watches.of(|owner| owner == Owner::Host));
        }
        over.extend(counters.iter().flat_map(|&(id, value)| self.watches.up_to(id, value)));
        self.end_watches(over)
    }

    /// Whether any of them was still there.
    fn end_watches(&mut self, mut watches: Vec<Watch>) -> bool {
        watches.retain(|&watch| self.watches.remove(watch));
        for same in watches.chunk_by(|a, b| a.timeline == b.timeline) {
            self.note_progress(Source::Timeline(same[0].timeline));
        }
        // Jobs start in the order of their calls.
        watches.sort_by_key(|watch| watch.job);
        self.unblock(watches.iter().map(|watch| watch.job).collect());
        !watches.is_empty()
    }

    fn note_progress(&mut self, source: Source) {
        let is_unmet = |condition| is_unmet(&self.watches, &self.jobs, condition);
        self.timelines.note_progress(source, &is_unmet);
    }

    /// Leaves out the points that need something which only the host, or another device, can do.
    pub fn without_blocked(
        &self,
        mut points: Vec<Point>,
        is_reached: impl Fn(Point) -> bool,
    ) -> Vec<Point> {
        if self.watches.is_empty() && self.held.is_empty() {
            return points;
        }
        let mut blocked: HashSet<_> = self.held.iter().map(|id| self.jobs[id].done).collect();
        // In the order of their calls, so each job comes after those that it waits for.
        for job in self.blocked_before(&points).iter().map(|id| &self.jobs[id]) {
            if job.earlier().any(|point| blocked.contains(&point))
                || job.watches.iter().any(|&watch| self.watches.blocks(watch, &is_reached))
            {
                blocked.insert(job.done);
            }
        }
        points.retain(|point| !blocked.contains(point));
        points
    }
}

fn is_unmet(watches: &Watches, jobs: &HashMap<JobId, Job>, (source, value): Condition) -> bool {
    match source {
        Source::Timeline(timeline) => watches.is_awaited(timeline, value),
        Source::Job(job) => jobs.contains_key(&job),
    }
}
