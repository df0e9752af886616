//! Lets a caller wait for jobs, and cancel those that it no longer wants.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use super::graph::{Graph, Progress};
use super::scheduler::{Origin, Scheduler};
use crate::error::{Result, ensure, error};
use crate::gpu::Point;

/// How often a wait for a host's point looks whether the device has failed.
const FAILURE_CHECK: Duration = Duration::from_millis(50);

impl Scheduler {
    /// Returns once the point is reached, or has failed and its memory is no longer touched.
    pub fn wait(self: &Arc<Self>, point: Point, timeout: Duration) -> Result<()> {
        let deadline = Instant::now().checked_add(timeout);
        let timed_out = || error!(Timeout, "the point was not reached within {timeout:?}");
        match self.wait_for_progress(point, Progress::Done, deadline)? {
            None => return Err(timed_out()),
            Some(Origin::Host) => self.check()?,
            Some(_) => return self.graph.lock().outcome(point),
        }
        loop {
            let left =
                deadline.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
            let reached = self.gpu.wait_for_all(&[point], left.min(FAILURE_CHECK));
            let reached = reached.inspect_err(|cause| self.fail(cause.clone()));
            self.check()?;
            if reached? {
                return self.graph.lock().outcome(point);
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
        self.graph.lock().outcome(point)
    }

    /// Waits until the point's job has come as far as `goal`. `None` if the time runs out. A point of
    /// the host's has no job, and is not waited for. One of a bypass is waited for until it is
    /// submitted, after which the bypass no longer touches the host's memory.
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
            // A job that could finish without the host only loses that through a pause.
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
            self.queues.iter().for_each(|queue| queue.catch_up(&self.gpu));
        }
    }
}
