//! Submission to one queue.

use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::Duration;

use ash::vk;
use parking_lot::{Condvar, Mutex};

use super::queue_choice::QueueId;
use super::{During, Point};
use crate::error::{Result, ensure};

/// Without a limit, closing a device could hang: the host's work on a shared queue may be waiting
/// for something that the host only does afterwards.
const EMPTY_SUBMISSION_TIMEOUT: Duration = Duration::from_secs(2);

/// Keeps two threads from using one queue at once. Sluice holds it only for a `vkQueueSubmit`.
pub trait QueueLock: Send + Sync {
    /// Blocks until the queue is this thread's.
    fn lock(&self, queue: QueueId);
    /// Called by the thread that locked.
    fn unlock(&self, queue: QueueId);
}

/// The lock that is used where the host gives none.
#[derive(Default)]
struct OwnQueueLock {
    /// Whether a thread that holds one queue keeps other threads out of all.
    is_device_wide: bool,
    held: Mutex<Vec<(QueueId, ThreadId)>>,
    freed: Condvar,
}

impl QueueLock for OwnQueueLock {
    fn lock(&self, queue: QueueId) {
        let (mut held, me) = (self.held.lock(), thread::current().id());
        let is_in_the_way = |&(other, thread): &(QueueId, ThreadId)| {
            other == queue || (self.is_device_wide && thread != me)
        };
        self.freed.wait_while(&mut held, |held| held.iter().any(is_in_the_way));
        held.push((queue, me));
    }

    fn unlock(&self, queue: QueueId) {
        self.held.lock().retain(|&(other, _)| other != queue);
        self.freed.notify_all();
    }
}

/// The locks that each submission takes, in the order of these fields.
#[derive(Clone)]
pub(super) struct QueueLocks {
    queue: Arc<dyn QueueLock>,
    /// Keeps Sluice's own submissions apart where the host may lock each queue by itself.
    device: Option<Arc<Mutex<()>>>,
}

impl QueueLocks {
    pub fn new(hosts: Option<Arc<dyn QueueLock>>, is_device_wide: bool) -> Self {
        let device = (is_device_wide && hosts.is_some()).then(Arc::default);
        let own = || Arc::new(OwnQueueLock { is_device_wide, ..Default::default() }) as _;
        Self { queue: hosts.unwrap_or_else(own), device }
    }
}

#[derive(Clone)]
pub(crate) struct Queue {
    pub id: QueueId,
    raw: vk::Queue,
    locks: QueueLocks,
    /// The host's thread that has called `lock_for_host`. Knowing it turns a second lock, or another
    /// thread's unlock, into an error instead of a hang.
    holder: Arc<Mutex<Option<ThreadId>>>,
}

/// One command buffer, or a null one for none, between its waits and its signals.
pub(crate) struct Submission<'a> {
    pub waits: &'a [Point],
    pub commands: vk::CommandBuffer,
    pub signals: &'a [Point],
}

impl Queue {
    pub(super) fn get(
        device: &ash::Device,
        id: QueueId,
        flags: vk::DeviceQueueCreateFlags,
        locks: QueueLocks,
    ) -> Self {
        let info = vk::DeviceQueueInfo2::default()
            .flags(flags)
            .queue_family_index(id.family)
            .queue_index(id.index);
        // SAFETY: the device was created with this queue and these flags.
        let raw = unsafe { device.get_device_queue2(&info) };
        Self { id, raw, locks, holder: Arc::default() }
    }

    pub fn lock_for_host(&self) -> Result<vk::Queue> {
        let me = Some(thread::current().id());
        ensure!(
            *self.holder.lock() != me,
            InvalidState,
            "this thread has locked the queue already"
        );
        self.locks.queue.lock(self.id);
        *self.holder.lock() = me;
        Ok(self.raw)
    }

    pub fn unlock_for_host(&self) -> Result<()> {
        let held = self.holder.lock().take_if(|holder| *holder == thread::current().id());
        ensure!(held.is_some(), InvalidState, "this thread has not locked the queue");
        self.locks.queue.unlock(self.id);
        Ok(())
    }

    /// # Safety
    /// All that `work` names must live until it is done.
    pub unsafe fn submit(&self, device: &ash::Device, work: &[Submission<'_>]) -> Result<()> {
        let split = |points: &[Point]| -> (Vec<_>, Vec<_>) {
            points.iter().map(|point| (point.raw(), point.value)).unzip()
        };
        let points: Vec<_> = work.iter().map(|it| (split(it.waits), split(it.signals))).collect();
        let most_waits = work.iter().map(|it| it.waits.len()).max().unwrap_or(0);
        let stages = vec![vk::PipelineStageFlags::ALL_COMMANDS; most_waits];
        let mut values = vec![vk::TimelineSemaphoreSubmitInfo::default(); work.len()];
        let mut batches = Vec::new();
        for ((work, (waits, signals)), values) in work.iter().zip(&points).zip(&mut values) {
            *values = values.wait_semaphore_values(&waits.1).signal_semaphore_values(&signals.1);
            let count = usize::from(work.commands != vk::CommandBuffer::null());
            let batch = vk::SubmitInfo::default()
                .wait_semaphores(&waits.0)
                .wait_dst_stage_mask(&stages[..waits.0.len()])
                .command_buffers(&std::slice::from_ref(&work.commands)[..count])
                .signal_semaphores(&signals.0);
            batches.push(batch.push_next(values));
        }
        // SAFETY: the caller's contract.
        unsafe { self.submit_locked(device, &batches, vk::Fence::null()) }
    }

    pub(super) fn is_locked_by_host(&self) -> bool {
        self.holder.lock().is_some()
    }

    /// # Safety
    /// The device must be open.
    pub(super) unsafe fn wait_for_empty_submission(&self, device: &ash::Device) -> Result<()> {
        let patience = EMPTY_SUBMISSION_TIMEOUT.as_nanos() as u64;
        // SAFETY: the device is open, and the fence is only destroyed while no queue has it.
        unsafe {
            let fence = device.create_fence(&Default::default(), None).during("vkCreateFence")?;
            let waited = self
                .submit_locked(device, &[], fence)
                .map(|()| device.wait_for_fences(&[fence], true, patience));
            ensure!(
                !matches!(waited, Ok(Err(vk::Result::TIMEOUT))),
                Timeout,
                "work of yours holds up the queue, so one fence is left on the device"
            );
            device.destroy_fence(fence, None);
            waited?.during("vkWaitForFences")
        }
    }

    /// # Safety
    /// As for `vkQueueSubmit`, but for the lock.
    unsafe fn submit_locked(
        &self,
        device: &ash::Device,
        batches: &[vk::SubmitInfo<'_>],
        fence: vk::Fence,
    ) -> Result<()> {
        self.locks.queue.lock(self.id);
        let alone = self.locks.device.as_deref().map(Mutex::lock);
        // SAFETY: the caller's contract, and we hold the queue's lock.
        let submitted = unsafe { device.queue_submit(self.raw, batches, fence) };
        drop(alone);
        self.locks.queue.unlock(self.id);
        submitted.during("vkQueueSubmit")
    }
}
