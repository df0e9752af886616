//! The waits and signals that the plug-in puts between ggml's graphs on its compute queue.

use std::sync::Arc;

use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};
use sluice::Point;

use super::batch::Batch;
use super::below;
use super::gpu::Gpu;
use crate::failure::Result;

/// All that it has submitted must have finished before it is dropped.
pub struct ComputeQueue {
    gpu: Arc<Gpu>,
    pool: vk::CommandPool,
    barrier: vk::CommandBuffer,
    timeline: vk::Semaphore,
    signalled: u64,
    batch: Batch,
}

impl ComputeQueue {
    /// # Safety
    /// ggml must keep the device until the result is dropped.
    pub unsafe fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let (pool, barrier, timeline, batch) = Default::default();
        let mut made = Self { gpu: gpu.clone(), pool, barrier, timeline, signalled: 0, batch };
        // SAFETY: the caller's contract.
        unsafe { made.create() }
            .map_err(|cause| format!("a Vulkan object could not be made: {cause}"))?;
        Ok(made)
    }

    /// # Safety
    /// As for `new`.
    unsafe fn create(&mut self) -> Result<(), vk::Result> {
        let device = &self.gpu.functions;
        let mut kind =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let pool =
            vk::CommandPoolCreateInfo::default().queue_family_index(self.gpu.compute_family());
        let begin = vk::CommandBufferBeginInfo::default()
            .flags(vk::CommandBufferUsageFlags::SIMULTANEOUS_USE);
        // These are all that ggml uses, and a barrier on every stage costs several times as much.
        let stages = Stage::COMPUTE_SHADER | Stage::TRANSFER;
        let writes = Access::SHADER_WRITE | Access::TRANSFER_WRITE;
        // The CPU may write slot numbers after the wait has been submitted.
        let barrier = vk::MemoryBarrier::default()
            .src_access_mask(writes | Access::HOST_WRITE)
            .dst_access_mask(writes | Access::SHADER_READ | Access::TRANSFER_READ);
        // SAFETY: the caller's contract, and the pool and its buffer are ours alone.
        unsafe {
            self.timeline = device
                .create_semaphore(&vk::SemaphoreCreateInfo::default().push_next(&mut kind), None)?;
            self.pool = device.create_command_pool(&pool, None)?;
            let wanted = vk::CommandBufferAllocateInfo::default()
                .command_pool(self.pool)
                .command_buffer_count(1);
            below::allocate_command_buffers(device.handle(), &wanted, &raw mut self.barrier)
                .result()?;
            device.begin_command_buffer(self.barrier, &begin)?;
            let (earlier, flags) = (stages | Stage::HOST, Default::default());
            device.cmd_pipeline_barrier(self.barrier, earlier, stages, flags, &[barrier], &[], &[]);
            device.end_command_buffer(self.barrier)
        }
    }

    /// Makes all that ggml submits from now on wait for `points`, and for its own earlier work. The wait
    /// is only submitted by [`Self::flush`], or with the work in [`Self::join`].
    ///
    /// # Safety
    /// The points must be flushed, unless their work is for another queue. Their device must live
    /// until the queue has passed the wait.
    pub unsafe fn wait_for(&mut self, points: &[Point]) -> Result<()> {
        self.flush()?;
        self.batch.waits.extend(points);
        self.batch.commands.push(self.barrier);
        Ok(())
    }

    /// Runs `compute`, and submits its first work together with the last wait. With `holds_last`, its
    /// last work goes with the next signal or flush.
    pub fn join<T>(&mut self, holds_last: bool, compute: impl FnOnce() -> T) -> T {
        self.batch.join(&self.gpu, holds_last, compute)
    }

    pub fn flush(&mut self) -> Result<()> {
        self.submit(None)
    }

    /// Gives the point at which all that ggml has submitted so far is done.
    pub fn signal(&mut self) -> Result<Point> {
        let point = self.next_point();
        self.submit(Some(point))?;
        self.signalled += 1;
        Ok(point)
    }

    /// The same, after the commands that `record` gives for that point.
    ///
    /// # Safety
    /// They must be valid for the queue until then.
    pub unsafe fn signal_after(
        &mut self,
        record: impl FnOnce(Point) -> sluice::Result<vk::CommandBuffer>,
    ) -> Result<Point> {
        self.batch.commands.push(record(self.next_point())?);
        self.signal()
    }

    fn next_point(&self) -> Point {
        // SAFETY: the semaphore lives as long as this does.
        unsafe { Point::from_raw(self.timeline, self.signalled + 1) }
    }

    fn submit(&mut self, signal: Option<Point>) -> Result<()> {
        // SAFETY: the contracts of `new`, and of the calls that have filled the batch.
        let outcome = unsafe { self.batch.submit(&self.gpu, signal) };
        Ok(outcome.map_err(|cause| format!("vkQueueSubmit failed: {cause}"))?)
    }
}

impl Drop for ComputeQueue {
    fn drop(&mut self) {
        // SAFETY: the contract of `new` and that of the type. A null handle may be destroyed.
        unsafe {
            self.gpu.functions.destroy_command_pool(self.pool, None);
            self.gpu.functions.destroy_semaphore(self.timeline, None);
        }
    }
}
