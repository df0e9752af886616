//! What the plug-in puts between two splits on ggml's queue.

use std::sync::Arc;

use ash::vk;
use sluice::Point;

use super::{Gpu, below};
use crate::Result;

/// A barrier after all earlier work, which also waits for weights.
pub struct Checkpoint {
    gpu: Arc<Gpu>,
    pool: vk::CommandPool,
    barrier: vk::CommandBuffer,
}

impl Checkpoint {
    /// # Safety
    /// ggml must keep the device until the result is dropped.
    pub unsafe fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let (device, family) = (&gpu.functions, gpu.compute_family());
        let failed = |cause| format!("a command buffer could not be made: {cause}");
        // SAFETY: the caller's contract, and the pool and its buffer are ours alone.
        unsafe {
            let info = vk::CommandPoolCreateInfo::default().queue_family_index(family);
            let pool = device.create_command_pool(&info, None).map_err(failed)?;
            let mut made = Self { gpu: gpu.clone(), pool, barrier: vk::CommandBuffer::null() };
            made.record().map_err(failed)?;
            Ok(made)
        }
    }

    /// # Safety
    /// As for `new`.
    unsafe fn record(&mut self) -> Result<(), vk::Result> {
        let device = &self.gpu.functions;
        let wanted = vk::CommandBufferAllocateInfo::default()
            .command_pool(self.pool)
            .command_buffer_count(1);
        let begin = vk::CommandBufferBeginInfo::default()
            .flags(vk::CommandBufferUsageFlags::SIMULTANEOUS_USE);
        let barrier = vk::MemoryBarrier::default()
            .src_access_mask(vk::AccessFlags::MEMORY_WRITE)
            .dst_access_mask(vk::AccessFlags::MEMORY_READ | vk::AccessFlags::MEMORY_WRITE);
        let all = vk::PipelineStageFlags::ALL_COMMANDS;
        // SAFETY: the caller's contract.
        unsafe {
            below::allocate_command_buffers(device.handle(), &wanted, &raw mut self.barrier)
                .result()?;
            device.begin_command_buffer(self.barrier, &begin)?;
            device.cmd_pipeline_barrier(
                self.barrier,
                all,
                all,
                Default::default(),
                &[barrier],
                &[],
                &[],
            );
            device.end_command_buffer(self.barrier)
        }
    }

    /// Makes all that ggml submits from now on wait for `points`, and for its own earlier work.
    ///
    /// # Safety
    /// The points must be flushed, and their device must live until [`Self::finish`].
    pub unsafe fn submit(&self, points: &[Point]) -> Result<()> {
        let (semaphores, values): (Vec<_>, Vec<_>) =
            points.iter().map(|point| (point.raw(), point.value())).unzip();
        let stages = vec![vk::PipelineStageFlags::ALL_COMMANDS; points.len()];
        let mut values = vk::TimelineSemaphoreSubmitInfo::default().wait_semaphore_values(&values);
        let batch = vk::SubmitInfo::default()
            .wait_semaphores(&semaphores)
            .wait_dst_stage_mask(&stages)
            .command_buffers(std::slice::from_ref(&self.barrier))
            .push_next(&mut values);
        let (queue, device) = (self.gpu.compute_queue(), &self.gpu.functions);
        // SAFETY: the caller's contract, and the queue is held.
        let submit = || unsafe { device.queue_submit(queue, &[batch], vk::Fence::null()) };
        Ok(self
            .gpu
            .holding(queue, submit)
            .map_err(|cause| format!("vkQueueSubmit failed: {cause}"))?)
    }

    /// Waits for all that has been submitted to ggml's queue.
    pub fn finish(&self) {
        // SAFETY: the contract of `new`.
        unsafe { self.gpu.wait_for_compute_queue() };
    }
}

impl Drop for Checkpoint {
    fn drop(&mut self) {
        self.finish();
        // SAFETY: the contract of `new`, and the queue is idle.
        unsafe { self.gpu.functions.destroy_command_pool(self.pool, None) };
    }
}
