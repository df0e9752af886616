//! A running job, held by each piece of its work.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::graph::JobId;
use super::{Commands, LaneId, Position, Priority, Scheduler};
use crate::error::{Error, error};
use crate::gpu::Point;

/// The job ends when this is dropped, so its point is signalled on every path, failures included.
pub(crate) struct Ticket {
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) job: JobId,
    pub(super) done: Point,
    pub(super) waits: Vec<(Point, LaneId)>,
    /// Whether the last batch signals `done`. If not, the CPU does.
    pub(super) gpu_signals: bool,
    batches: usize,
    recorded: AtomicUsize,
}

impl Ticket {
    pub(super) fn new(
        scheduler: Arc<Scheduler>,
        job: JobId,
        done: Point,
        waits: Vec<(Point, LaneId)>,
    ) -> Self {
        Self {
            scheduler,
            job,
            done,
            waits,
            gpu_signals: false,
            batches: 0,
            recorded: AtomicUsize::new(0),
        }
    }

    /// Declares how many batches the job will submit, all to one lane, and whether they are its end.
    pub fn expecting(mut self, batches: usize, ends_on_gpu: bool) -> Arc<Self> {
        self.batches = batches;
        self.gpu_signals = ends_on_gpu;
        Arc::new(self)
    }

    pub fn submit(self: Arc<Self>, lane: LaneId, priority: Priority, commands: Box<dyn Commands>) {
        self.scheduler.clone().lane(lane).push(self, priority, commands);
    }

    /// Submits the whole of a job whose need is [`super::Need::QueuedOn`] this lane.
    pub fn queue(self, lane: LaneId, commands: Box<dyn Commands>) {
        let ticket = self.expecting(1, true);
        ticket.clone().submit(lane, Priority::Now, commands);
        ticket.scheduler.update(|graph| graph.mark_queued(ticket.job, lane));
    }

    /// Makes the job's results void, while the device goes on. Its last batch must be yet to come.
    pub fn make_void(&self, cause: Error) {
        self.scheduler.make_void(self.done, cause);
    }

    /// Whether the device has failed, so that further work is pointless.
    pub fn is_void(&self) -> bool {
        self.scheduler.has_failed()
    }

    pub(super) fn next_position(&self) -> Position {
        let earlier = self.recorded.fetch_add(1, Ordering::Relaxed);
        Position { first: earlier == 0, last: earlier + 1 == self.batches }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        // The failure must be on record before the point is signalled.
        if std::thread::panicking() {
            self.scheduler
                .fail(error!(Internal, "a fault in Sluice stopped a job; please report it"));
        }
        self.scheduler.update(|graph| graph.mark_ended(self.job));
    }
}
