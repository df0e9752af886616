//! Joins ggml's submissions with the plug-in's wait before them and its signal after them.
//!
//! While the link is busy, each further submission holds the compute queue up for as long as several
//! kernels take. So a layer goes as one batch.

use std::cell::RefCell;
use std::sync::Arc;

use ash::vk;
use sluice::Point;
use sluice_layer_base::raw;

use super::gpu::Gpu;

/// What has yet to be submitted to the compute queue.
#[derive(Default)]
pub(super) struct Batch {
    pub waits: Vec<Point>,
    pub commands: Vec<vk::CommandBuffer>,
    /// Whether ggml's own commands are among them.
    has_work: bool,
}

struct Joining {
    gpu: Arc<Gpu>,
    batch: Batch,
    holds_last: bool,
}

thread_local! {
    static JOINING: RefCell<Option<Joining>> = const { RefCell::new(None) };
}

impl Batch {
    /// Leaves it empty.
    ///
    /// # Safety
    /// ggml must still have the device, and the batch must be valid for its compute queue.
    pub unsafe fn submit(&mut self, gpu: &Gpu, signal: Option<Point>) -> Result<(), vk::Result> {
        let Self { waits, commands, .. } = std::mem::take(self);
        if waits.is_empty() && commands.is_empty() && signal.is_none() {
            return Ok(());
        }
        let split = |points: &[Point]| -> (Vec<_>, Vec<_>) {
            points.iter().map(|it| (it.raw(), it.value())).unzip()
        };
        let ((waits, wait_values), (signals, signal_values)) =
            (split(&waits), split(signal.as_slice()));
        let stages = vec![vk::PipelineStageFlags::ALL_COMMANDS; waits.len()];
        let mut values = vk::TimelineSemaphoreSubmitInfo::default()
            .wait_semaphore_values(&wait_values)
            .signal_semaphore_values(&signal_values);
        let info = vk::SubmitInfo::default()
            .wait_semaphores(&waits)
            .wait_dst_stage_mask(&stages)
            .command_buffers(&commands)
            .signal_semaphores(&signals)
            .push_next(&mut values);
        // SAFETY: the caller's contract.
        unsafe { gpu.submit(info) }
    }

    /// Runs `compute`, whose first submission joins the batch. With `holds_last`, its last one is left
    /// in the batch, at the price of each being submitted only when the next is recorded.
    pub fn join<T>(&mut self, gpu: &Arc<Gpu>, holds_last: bool, compute: impl FnOnce() -> T) -> T {
        /// Takes the batch back also when an exception passes.
        struct End<'a>(&'a mut Batch);
        impl Drop for End<'_> {
            fn drop(&mut self) {
                *self.0 = JOINING.take().map(|joining| joining.batch).unwrap_or_default();
            }
        }

        JOINING.set(Some(Joining { gpu: gpu.clone(), batch: std::mem::take(self), holds_last }));
        let _end = End(self);
        compute()
    }
}

/// Whether this thread is inside [`Batch::join`].
pub(super) fn is_joining() -> bool {
    JOINING.try_with(|joining| joining.borrow().is_some()).unwrap_or(false)
}

/// Must come before each of ggml's uses of a queue. `work` is what it submits, if that has no fence.
/// Gives whether the batch has taken that over.
///
/// # Safety
/// `work` must be valid for `queue`.
pub(super) unsafe fn before_use(
    queue: vk::Queue,
    work: &[vk::SubmitInfo<'_>],
) -> Result<bool, vk::Result> {
    let take_over = |joining: &RefCell<Option<Joining>>| {
        let Some(Joining { gpu, batch, holds_last }) = &mut *joining.borrow_mut() else {
            return Ok(false);
        };
        let is_plain =
            |it: &vk::SubmitInfo<'_>| it.wait_semaphore_count + it.signal_semaphore_count == 0;
        let joins = queue == gpu.compute_queue() && !work.is_empty() && work.iter().all(is_plain);
        // SAFETY: the caller's contract, and ggml keeps its commands until it has waited for the queue.
        unsafe {
            if batch.has_work || !joins {
                batch.submit(gpu, None)?;
            }
            if joins {
                let lists =
                    work.iter().map(|it| raw::slice(it.p_command_buffers, it.command_buffer_count));
                batch.commands.extend(lists.flatten());
                batch.has_work = true;
                if !*holds_last {
                    batch.submit(gpu, None)?;
                }
            }
        }
        Ok(joins)
    };
    // A thread that is ending has no batch any more, though ggml's destructors may still run on it.
    JOINING.try_with(take_over).unwrap_or(Ok(false))
}
