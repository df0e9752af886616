//! Takes jobs, starts them when the graph allows, and lets callers wait for them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ash::vk::Handle;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::bypass::Bypasses;
use super::graph::{Graph, Progress, Start, Task};
use super::lane::Lane;
use super::trampoline::without_recursion;
use super::watcher::Watcher;
use super::watches::Owner;
use super::{After, Commands, LaneId, Need, Position, Priority, Ticket, Work};
use crate::error::{Error, Result, ensure, error};
use crate::gpu::{Gpu, GpuWork, Point, Recorder, keep_last};
use crate::log::LogLevel;
use crate::{os, panics};

/// How often a wait for a host's point looks whether the device has failed.
const FAILURE_CHECK: Duration = Duration::from_millis(50);

pub(crate) struct Scheduler {
    pub gpu: Arc<Gpu>,
    pub bypasses: Bypasses,
    pub(super) graph: Mutex<Graph>,
    changed: Condvar,
    failed: AtomicBool,
    /// Whether any point is void, so that asking about one seldom takes the graph's lock.
    has_void_points: AtomicBool,
    /// Whether the graph is paused, for threads that must not wait for its lock.
    pub(super) paused: AtomicBool,
    lanes: Vec<Lane>,
    watcher: Watcher,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Scheduler {
    /// The caller must [`close`](Self::close) it, also when [`start`](Self::start) fails.
    pub fn new(gpu: Arc<Gpu>) -> Result<Arc<Self>> {
        let lane =
            |(id, (kind, queue)): (_, &(_, crate::gpu::Queue))| Lane::new(id, *kind, queue.clone());
        Ok(Arc::new(Self {
            lanes: gpu.queues.iter().enumerate().map(lane).collect(),
            watcher: Watcher::new(&gpu)?,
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

    pub fn start(self: &Arc<Self>) -> Result<()> {
        let watcher = self.spawn("sluice-watch", |s| s.watcher.run_until_closed(s))?;
        self.threads.lock().push(watcher);
        self.start_lane(self.compute_lane())
    }

    /// A lane must be started before it is given work.
    pub fn start_lane(self: &Arc<Self>, id: LaneId) -> Result<()> {
        let mut threads = self.threads.lock();
        self.check_usable()?;
        threads.extend(self.lanes[id].start(self)?);
        Ok(())
    }

    pub fn compute_lane(&self) -> LaneId {
        self.lanes.len() - 1
    }

    pub(super) fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.iter()
    }

    pub(super) fn lane(&self, id: LaneId) -> &Lane {
        &self.lanes[id]
    }

    /// Runs `body` on a new thread. After a panic the device fails and `body` runs again, to drain.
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
        if self.has_failed() { self.graph.lock().verdict(Point::default()) } else { Ok(()) }
    }

    pub fn fail(self: &Arc<Self>, cause: Error) {
        self.update(|graph| graph.fail(cause));
    }

    /// Makes a point void whose followers have not started. Waiting for it gives `cause`.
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
        need: Need,
        work: Box<dyn Work>,
    ) -> Result<Point> {
        self.add(after, After::Results, need, Some(work))
    }

    /// A point that is reached once all of `points` are.
    pub fn join(self: &Arc<Self>, points: &[Point]) -> Result<Point> {
        self.add(points, After::Results, Need::Submitted, None)
    }

    /// Does what [`enqueue`](Self::enqueue) does, or with no work what [`join`](Self::join) does.
    pub fn add(
        self: &Arc<Self>,
        after: &[Point],
        reason: After,
        need: Need,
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
        let is_news = !hosts.iter().all(|&point| graph.watches.covers(point));
        let done = graph.add(&self.gpu, task, need, (reason, own), (Owner::Host, &hosts));
        // A refused task is dropped there, unlocked.
        self.advance(graph);
        if is_news {
            self.watcher.wake(&self.gpu);
        }
        done
    }

    /// A point that stands for `point` of `owner`'s, and is signalled once the graph is told to
    /// open it.
    pub(super) fn add_gate(&self, owner: Owner, point: Point) -> Result<Point> {
        let mut graph = self.lock_usable()?;
        let own = (After::Results, Vec::new());
        graph.add(&self.gpu, Task::Signal, Need::Reached, own, (owner, &[point]))
    }

    /// Whether the point is on one of this device's own timelines.
    pub fn owns(&self, point: Point) -> bool {
        !self.gpu.is_tagged_as_anothers(point)
            && self.graph.lock().timelines.owns(point) != Ok(false)
    }

    fn origin(&self, graph: &Graph, point: Point) -> Result<Origin> {
        if point.raw().is_null() {
            ensure!(
                point.value == 0,
                InvalidArgument,
                "a point has the value {} and no semaphore",
                point.value
            );
            return Ok(Origin::Null);
        }
        if !self.gpu.is_tagged_as_anothers(point) && graph.timelines.owns(point)? {
            return Ok(Origin::Sluice);
        }
        ensure!(
            !self.gpu.is_from_another_device(point),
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
        // A host may be waiting in Vulkan, where only the signal can reach it: so try twice.
        let starts =
            graph.advance(|point| self.gpu.signal(point).or_else(|_| self.gpu.signal(point)));
        let news = graph.failure.clone().filter(|_| !self.failed.swap(true, Ordering::AcqRel));
        let discarded = std::mem::take(&mut graph.discarded);
        drop(graph);
        self.changed.notify_all();
        let ticketed =
            |Start { job, done, task, waits }| (task, Ticket::new(self.clone(), job, done, waits));
        // All tickets exist before any work starts, so that a panic cannot strand a job.
        let starts: Vec<_> = starts.into_iter().map(ticketed).collect();
        if !starts.is_empty() || !discarded.is_empty() {
            without_recursion(move || {
                drop(discarded);
                for (task, ticket) in starts {
                    match task {
                        Task::Run(work) => work.start(ticket),
                        Task::Join | Task::Signal => join_on_gpu(ticket),
                    }
                }
            });
        }
        if let Some(failure) = news {
            self.watcher.wake(&self.gpu);
            self.gpu.log.write(LogLevel::Error, &failure.to_string());
        }
    }

    /// Returns once the point is reached, or has failed and its memory is no longer touched.
    pub fn wait(self: &Arc<Self>, point: Point, timeout: Duration) -> Result<()> {
        let deadline = Instant::now().checked_add(timeout);
        let timed_out = || error!(Timeout, "the point was not reached within {timeout:?}");
        match self.wait_for_progress(point, Progress::Done, deadline)? {
            None => return Err(timed_out()),
            Some(Origin::Host) => self.check()?,
            Some(_) => return self.graph.lock().verdict(point),
        }
        loop {
            let left =
                deadline.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
            let reached = self.gpu.wait_for_all(&[point], left.min(FAILURE_CHECK));
            let reached = reached.inspect_err(|cause| self.fail(cause.clone()));
            self.check()?;
            if reached? {
                return self.graph.lock().verdict(point);
            }
            if left <= FAILURE_CHECK {
                return Err(timed_out());
            }
        }
    }

    /// Returns once the point's signal is in a queue, or has been given by the CPU.
    pub fn flush(&self, point: Point, timeout: Duration) -> Result<()> {
        let deadline = Instant::now().checked_add(timeout);
        ensure!(
            self.wait_for_progress(point, Progress::Submitted, deadline)?.is_some(),
            Timeout,
            "the point's work was not submitted within {timeout:?}; it may be waiting for a point of yours"
        );
        self.graph.lock().verdict(point)
    }

    /// `None` if the time runs out. A point of the host's is not waited for, and one of a bypass
    /// only until it is submitted: from then on the bypass leaves the host's memory alone.
    fn wait_for_progress(
        &self,
        point: Point,
        goal: Progress,
        deadline: Option<Instant>,
    ) -> Result<Option<Origin>> {
        self.gpu.process.check()?;
        if !self.bypasses.flush(point, deadline) {
            return Ok(None);
        }
        let mut graph = self.graph.lock();
        ensure!(!graph.closing, InvalidState, "the device has been destroyed");
        let origin = self.origin(&graph, point)?;
        let is_there = self.wait_while(&mut graph, deadline, |graph| graph.progress(point) < goal);
        Ok(is_there.then_some(origin))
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

    /// Keeps the last point on each timeline, if that is of a job which is in no queue yet.
    pub fn keep_unsubmitted(&self, points: &mut Vec<Point>) {
        keep_last(points);
        let graph = self.graph.lock();
        points.retain(|&point| graph.progress(point) < Progress::Submitted);
    }

    /// Drops the job's work unless it has started. Its point is still signalled, in order.
    pub fn withdraw(&self, point: Point) {
        self.graph.lock().withdraw(point);
    }

    /// Withdraws the `unwanted` jobs. On return they no longer wait on the host's semaphores,
    /// unless one of the `wanted` comes after them.
    pub(super) fn cancel(
        &self,
        graph: &mut MutexGuard<'_, Graph>,
        unwanted: &[Point],
        wanted: &[Point],
    ) {
        unwanted.iter().for_each(|&point| graph.withdraw(point));
        graph.abandon_watches(unwanted, wanted);
        MutexGuard::unlocked(graph, || self.watcher.wake(&self.gpu));
        self.changed.wait_while(graph, |graph| graph.has_abandoned_watches());
    }

    /// Cancels the `unwanted` jobs that have not started, then waits for each job of either kind
    /// that can finish without the host.
    pub fn wind_down(&self, wanted: &[Point], unwanted: &[Point]) {
        let mut graph = self.graph.lock();
        self.cancel(&mut graph, unwanted, wanted);
        let is_reached = |point| self.gpu.is_reached(point).unwrap_or(true);
        let (mut awaited, mut holds) = ([wanted, unwanted].concat(), None);
        self.changed.wait_while(&mut graph, |graph| {
            // Only a pause can block a job that was free to finish.
            if holds.replace(graph.holds) != Some(graph.holds) {
                awaited = graph.without_blocked(std::mem::take(&mut awaited), is_reached);
            }
            while awaited.pop_if(|point| graph.progress(*point) == Progress::Done).is_some() {}
            !awaited.is_empty()
        });
    }

    /// Returns once all that the GPU has finished so far has let go of its resources.
    pub fn catch_up(&self) {
        if self.gpu.process.is_current() {
            self.lanes.iter().for_each(|lane| lane.catch_up(self));
        }
    }

    /// Cancels the jobs that have not started, waits for the rest, and ends the threads.
    pub fn close(self: &Arc<Self>) {
        self.update(|graph| graph.closing = true);
        self.bypasses.list().iter().for_each(|bypass| bypass.close());
        self.watcher.wake(&self.gpu);
        self.changed.wait_while(&mut self.graph.lock(), |graph| !graph.is_idle());
        let mut threads = self.threads.lock();
        self.lanes.iter().for_each(Lane::stop);
        threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

enum Origin {
    Null,
    Sluice,
    Host,
}

fn join_on_gpu(ticket: Ticket) {
    // The compute lane is the highest. Waiting there leaves the link running.
    let lane =
        ticket.waits.iter().map(|&(_, lane)| lane).max().unwrap_or(ticket.scheduler.compute_lane());
    ticket.expecting(1, true).submit(lane, Priority::Now, Box::new(NoCommands));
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
