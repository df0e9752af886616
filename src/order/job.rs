//! What the layers above give the scheduler to run, and the guard that a running job holds.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::{Error, Result, error};
use crate::gpu::{GpuWork, Point, Recorder};

/// Jobs are numbered in the order of their calls.
pub(super) type JobId = u64;

/// An index into the device's queues.
pub(crate) type QueueIndex = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Priority {
    Now,
    Prefetch,
}

/// What a job does once the points that it follows allow it to start.
pub(crate) trait Work: Send {
    /// Queues the work and returns. The job is done when the last reference to `guard` is dropped.
    fn start(self: Box<Self>, guard: JobGuard);

    /// The queue that it submits to, unless it uses none or starts with `StartWhen::QueuedOn`.
    fn queue(&self) -> Option<QueueIndex> {
        None
    }

    fn priority(&self) -> Priority {
        Priority::Now
    }
}

/// Whether a batch is the first, or the last, of its job to be recorded.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    pub first: bool,
    pub last: bool,
}

/// A batch: the part of a job that goes into one submission. It owns all that its commands use.
pub(crate) trait Commands: Send {
    fn record(&self, recorder: &mut Recorder<'_>, position: Position) -> Result<()>;

    /// What a trace calls it, unless it only waits and signals.
    fn work(&self) -> Option<GpuWork>;

    /// Whether it only runs short shaders. Such batches may share a submission, which delays the
    /// signal of each until the last has run.
    fn is_brief(&self) -> bool {
        false
    }

    /// The bytes that cross the link.
    fn bytes(&self) -> u64 {
        0
    }

    /// Called once the GPU has run the commands.
    fn retire(self: Box<Self>, _guard: &Arc<JobGuard>) {}
}

/// What a running job needs of the scheduler that has started it.
pub(super) trait JobOwner: Send + Sync {
    fn push(&self, queue: QueueIndex, priority: Priority, batch: Batch);
    fn mark_queued(self: Arc<Self>, job: JobId, queue: QueueIndex);
    /// With a `failure`, the device fails before the job's point is signalled.
    fn mark_ended(self: Arc<Self>, job: JobId, failure: Option<Error>);
    fn make_void(&self, point: Point, cause: Error);
    fn has_failed(&self) -> bool;
}

/// The guard is dropped last, so that a job has let go of its resources by the time that it is done.
pub(super) struct Batch {
    pub commands: Box<dyn Commands>,
    pub guard: Arc<JobGuard>,
}

/// Each part of a running job holds this. The job ends when it is dropped, so its point is signalled
/// on every path, failures included.
pub(crate) struct JobGuard {
    owner: Arc<dyn JobOwner>,
    pub(super) job: JobId,
    pub(super) done: Point,
    /// The points that its submissions wait for, each with the queue that signals it.
    pub(super) waits: Vec<(Point, QueueIndex)>,
    /// Whether the last batch signals `done`. If not, the CPU does.
    pub(super) gpu_signals: bool,
    batches: usize,
    recorded: AtomicUsize,
}

impl JobGuard {
    pub(super) fn new(
        owner: Arc<dyn JobOwner>,
        job: JobId,
        done: Point,
        waits: Vec<(Point, QueueIndex)>,
    ) -> Self {
        Self {
            owner,
            job,
            done,
            waits,
            gpu_signals: false,
            batches: 0,
            recorded: AtomicUsize::new(0),
        }
    }

    /// Declares how many batches the job will submit, all to one queue, and whether the last of them
    /// ends the job.
    pub fn expecting(mut self, batches: usize, ends_on_gpu: bool) -> Arc<Self> {
        self.batches = batches;
        self.gpu_signals = ends_on_gpu;
        Arc::new(self)
    }

    pub fn submit(
        self: Arc<Self>,
        queue: QueueIndex,
        priority: Priority,
        commands: Box<dyn Commands>,
    ) {
        self.owner.clone().push(queue, priority, Batch { commands, guard: self });
    }

    /// Submits the one batch of a job that starts with `StartWhen::QueuedOn` this queue.
    pub fn submit_whole(self, queue: QueueIndex, commands: Box<dyn Commands>) {
        let guard = self.expecting(1, true);
        guard.clone().submit(queue, Priority::Now, commands);
        guard.owner.clone().mark_queued(guard.job, queue);
    }

    /// Marks the job's results as not to be used, while the device goes on. Call it before the job's
    /// last batch is submitted if you can, since the jobs that follow it start then.
    pub fn make_void(&self, cause: Error) {
        self.owner.make_void(self.done, cause);
    }

    /// Whether the device has failed, so that further work is pointless.
    pub fn has_device_failed(&self) -> bool {
        self.owner.has_failed()
    }

    pub(super) fn next_position(&self) -> Position {
        let earlier = self.recorded.fetch_add(1, Ordering::Relaxed);
        Position { first: earlier == 0, last: earlier + 1 == self.batches }
    }
}

impl Drop for JobGuard {
    fn drop(&mut self) {
        let fault = || error!(Internal, "a fault in Sluice stopped a job; please report it");
        self.owner.clone().mark_ended(self.job, std::thread::panicking().then(fault));
    }
}
