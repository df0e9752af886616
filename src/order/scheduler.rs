//! Takes jobs, and starts each when the graph allows.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Instant;

use ash::vk::Handle;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::bypass::Bypasses;
use super::graph::{Graph, Progress, Start, Task};
use super::job::{Batch, JobId, JobOwner};
use super::submit_queue::SubmitQueue;
use super::trampoline::without_recursion;
use super::wakeup::WatcherWakeup;
use super::watches::Owner;
use super::{After, Commands, JobGuard, Position, Priority, QueueIndex, StartWhen, Work};
use crate::error::{Error, Result, ensure};
use crate::gpu::{Gpu, GpuWork, Point, Queue, Recorder, keep_last};
use crate::log::LogLevel;
use crate::{os, panics};

pub(crate) struct Scheduler {
    pub gpu: Arc<Gpu>,
    pub bypasses: Bypasses,
    pub(super) graph: Mutex<Graph>,
    /// Notified after each change to the graph.
    pub(super) changed: Condvar,
    failed: AtomicBool,
    /// Whether any point is void, so that asking about one seldom takes the graph's lock.
    has_void_points: AtomicBool,
    /// Whether the graph is paused, for threads that must not wait for its lock.
    pub(super) paused: AtomicBool,
    pub(super) queues: Vec<SubmitQueue>,
    pub(super) watcher: WatcherWakeup,
    pub(super) threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Scheduler {
    /// The caller must [`close`](Self::close) it, also when [`start`](Self::start) fails.
    pub fn new(gpu: Arc<Gpu>) -> Result<Arc<Self>> {
        let queue = |(index, (kind, vulkan)): (_, &(_, Queue))| {
            SubmitQueue::new(index, *kind, vulkan.clone())
        };
        Ok(Arc::new(Self {
            queues: gpu.queues.iter().enumerate().map(queue).collect(),
            watcher: WatcherWakeup::new(&gpu)?,
            graph: Mutex::default(),
            changed: Condvar::new(),
            failed: AtomicBool::new(false),
            has_void_points: AtomicBool::new(false),
            paused: AtomicBool::new(false),
            bypasses: Bypasses::default(),
            threads: Mutex::default(),
            gpu,
        }))
    }

    pub fn compute_queue(&self) -> QueueIndex {
        self.queues.len() - 1
    }

    /// Runs `body` on a new thread. After a panic the device fails, and `body` runs again so that
    /// the jobs that are left still end.
    pub fn spawn(
        self: &Arc<Self>,
        name: &str,
        mut body: impl FnMut(&Arc<Self>) + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        let scheduler = self.clone();
        os::spawn(name, move || {
            while let Err(cause) = panics::catch(|| body(&scheduler)) {
                scheduler.fail(cause);
            }
        })
    }

    /// Refuses once the device has failed or been destroyed, or in a forked child.
    pub fn check_usable(&self) -> Result<()> {
        self.lock_usable().map(drop)
    }

    pub(super) fn lock_usable(&self) -> Result<MutexGuard<'_, Graph>> {
        self.gpu.process.check()?;
        let graph = self.graph.lock();
        ensure!(!graph.closing, InvalidState, "the device has been destroyed");
        graph.failure.clone().map_or(Ok(graph), Err)
    }

    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Acquire)
    }

    /// The device's failure, if it has failed.
    pub(super) fn check(&self) -> Result<()> {
        if self.has_failed() { self.graph.lock().outcome(Point::default()) } else { Ok(()) }
    }

    pub fn fail(self: &Arc<Self>, cause: Error) {
        self.update(|graph| graph.fail(cause));
    }

    /// Marks a point's work as failed, so that waiting for it gives `cause`. Jobs that need its
    /// results become void too, and those that have not started never run.
    pub fn make_void(&self, point: Point, cause: Error) {
        self.graph.lock().make_void(point, cause);
        self.has_void_points.store(true, Ordering::SeqCst);
    }

    /// Why a point that is reached is void, if it is.
    pub fn why_void(&self, point: Point) -> Option<Error> {
        let check = || self.graph.lock().check_results(&[point]).err();
        self.has_void_points.load(Ordering::SeqCst).then(check).flatten()
    }

    /// Makes points of a bypass void, before they are signalled.
    pub fn void_all(&self, points: &[Point], cause: Error) {
        points.iter().for_each(|&point| self.make_void(point, cause.clone()));
    }

    /// Runs `work` after all of `after`, and gives the point at which it is done.
    pub fn enqueue(
        self: &Arc<Self>,
        after: &[Point],
        start_when: StartWhen,
        work: Box<dyn Work>,
    ) -> Result<Point> {
        self.add(after, After::Results, start_when, Some(work))
    }

    /// A point that is reached once all of `points` are.
    pub fn join(self: &Arc<Self>, points: &[Point]) -> Result<Point> {
        self.add(points, After::Results, StartWhen::Submitted, None)
    }

    /// The general form of [`enqueue`](Self::enqueue). With no work, it is a [`join`](Self::join).
    pub fn add(
        self: &Arc<Self>,
        after: &[Point],
        reason: After,
        start_when: StartWhen,
        work: Option<Box<dyn Work>>,
    ) -> Result<Point> {
        let task = work.map_or(Task::Join, Task::Run);
        let mut graph = self.lock_usable()?;
        let (mut own, mut hosts) = (Vec::new(), Vec::new());
        for &point in after {
            match self.origin(&graph, point)? {
                Origin::Sluice => own.push(point),
                Origin::Host if !self.gpu.is_reached(point)? => hosts.push(point),
                Origin::Host if reason == After::Results => graph.check_results(&[point])?,
                Origin::Host | Origin::Null => {}
            }
        }
        let needs_watching = !hosts.iter().all(|&point| graph.watches.covers(point));
        let done = graph.add(&self.gpu, task, start_when, (reason, own), (Owner::Host, &hosts));
        // If the graph has refused the task, this drops it, after the lock is released.
        self.advance(graph);
        if needs_watching {
            self.watcher.wake(&self.gpu);
        }
        done
    }

    /// Adds a gate: a job that does nothing, and whose point is signalled after `Graph::open_gate`.
    /// Jobs of this device wait for it in place of `point`, which is `owner`'s.
    pub(super) fn add_gate(&self, owner: Owner, point: Point) -> Result<Point> {
        let mut graph = self.lock_usable()?;
        let own = (After::Results, Vec::new());
        graph.add(&self.gpu, Task::Signal, StartWhen::Reached, own, (owner, &[point]))
    }

    /// Whether the point is on one of this device's own timelines.
    pub fn owns(&self, point: Point) -> bool {
        !self.gpu.semaphores.names_another_device(point)
            && self.graph.lock().timelines.owns(point) != Ok(false)
    }

    pub(super) fn origin(&self, graph: &Graph, point: Point) -> Result<Origin> {
        if point.raw().is_null() {
            ensure!(
                point.value == 0,
                InvalidArgument,
                "a point has the value {} and no semaphore",
                point.value
            );
            return Ok(Origin::Null);
        }
        if !self.gpu.semaphores.names_another_device(point) && graph.timelines.owns(point)? {
            return Ok(Origin::Sluice);
        }
        ensure!(
            !self.gpu.semaphores.is_from_another_device(point),
            InvalidArgument,
            "the point belongs to another device"
        );
        Ok(Origin::Host)
    }

    /// Refuses a point that could not be waited for.
    pub fn check_point(&self, point: Point) -> Result<()> {
        self.origin(&*self.lock_usable()?, point).map(drop)
    }

    /// Changes the graph, then does all that the change allows.
    pub(super) fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut Graph) -> T) -> T {
        let mut graph = self.graph.lock();
        let outcome = change(&mut graph);
        self.advance(graph);
        outcome
    }

    fn advance(self: &Arc<Self>, mut graph: MutexGuard<'_, Graph>) {
        if graph.has_void_points() {
            self.has_void_points.store(true, Ordering::SeqCst);
        }
        // A signal is tried twice, since a host that waits in Vulkan would never hear of its failure.
        let starts =
            graph.advance(|point| self.gpu.signal(point).or_else(|_| self.gpu.signal(point)));
        let new_failure =
            graph.failure.clone().filter(|_| !self.failed.swap(true, Ordering::AcqRel));
        let discarded = std::mem::take(&mut graph.discarded);
        drop(graph);
        self.changed.notify_all();
        let with_guard = |Start { job, done, task, waits }| {
            (task, JobGuard::new(self.clone(), job, done, waits))
        };
        // All guards exist before any work starts, so that a panic cannot strand a job.
        let starts: Vec<_> = starts.into_iter().map(with_guard).collect();
        if !starts.is_empty() || !discarded.is_empty() {
            let compute_queue = self.compute_queue();
            without_recursion(move || {
                drop(discarded);
                for (task, guard) in starts {
                    match task {
                        Task::Run(work) => work.start(guard),
                        Task::Join | Task::Signal => join_on_gpu(guard, compute_queue),
                    }
                }
            });
        }
        if let Some(failure) = new_failure {
            self.watcher.wake(&self.gpu);
            self.gpu.log.write(LogLevel::Error, &failure.to_string());
        }
    }

    /// Whether the condition ended in time.
    pub(super) fn wait_while(
        &self,
        graph: &mut MutexGuard<'_, Graph>,
        deadline: Option<Instant>,
        mut condition: impl FnMut(&mut Graph) -> bool,
    ) -> bool {
        match deadline {
            Some(deadline) => _ = self.changed.wait_while_until(graph, &mut condition, deadline),
            None => self.changed.wait_while(graph, &mut condition),
        }
        deadline.is_none() || !condition(graph)
    }

    /// Whether the host has yet to do something before the point can be reached.
    pub fn waits_for_host(&self, point: Point) -> Result<bool> {
        let graph = self.lock_usable()?;
        let is_reached = |point| self.gpu.is_reached(point).unwrap_or(true);
        Ok(match self.origin(&graph, point)? {
            Origin::Null => false,
            Origin::Sluice => graph.without_blocked(vec![point], is_reached).is_empty(),
            Origin::Host => !is_reached(point),
        })
    }

    pub fn is_done(&self, point: Point) -> bool {
        self.graph.lock().progress(point) == Progress::Done
    }

    /// Keeps only the last point on each timeline, and only if its job has not been submitted.
    pub fn keep_unsubmitted(&self, points: &mut Vec<Point>) {
        keep_last(points);
        let graph = self.graph.lock();
        points.retain(|&point| graph.progress(point) < Progress::Submitted);
    }

    /// Drops the job's work unless it has started. Its point is still signalled, in order.
    pub fn withdraw(&self, point: Point) {
        self.graph.lock().withdraw(point);
    }
}

impl JobOwner for Scheduler {
    fn push(&self, queue: QueueIndex, priority: Priority, batch: Batch) {
        self.queues[queue].push(priority, batch);
    }

    fn mark_queued(self: Arc<Self>, job: JobId, queue: QueueIndex) {
        self.update(|graph| graph.mark_queued(job, queue));
    }

    fn mark_ended(self: Arc<Self>, job: JobId, failure: Option<Error>) {
        failure.into_iter().for_each(|cause| self.fail(cause));
        self.update(|graph| graph.mark_ended(job));
    }

    fn make_void(&self, point: Point, cause: Error) {
        self.make_void(point, cause);
    }

    fn has_failed(&self) -> bool {
        self.has_failed()
    }
}

/// Whose semaphore a point is on.
pub(super) enum Origin {
    Null,
    Sluice,
    Host,
}

fn join_on_gpu(guard: JobGuard, compute_queue: QueueIndex) {
    // The compute queue has the highest index. Waiting there leaves the transfer queue running.
    let queue = guard.waits.iter().map(|&(_, queue)| queue).max().unwrap_or(compute_queue);
    guard.expecting(1, true).submit(queue, Priority::Now, Box::new(NoCommands));
}

struct NoCommands;

impl Commands for NoCommands {
    fn work(&self) -> Option<GpuWork> {
        None
    }

    fn record(&self, _: &mut Recorder<'_>, _: Position) -> Result<()> {
        Ok(())
    }
}
