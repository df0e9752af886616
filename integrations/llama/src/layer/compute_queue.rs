//! The waits and signals that the plug-in puts between two splits on ggml's compute queue.

use std::sync::Arc;

use ash::vk;
use sluice::Point;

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
}

impl ComputeQueue {
    /// # Safety
    /// ggml must keep the device until the result is dropped.
    pub unsafe fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let (pool, barrier, timeline) = Default::default();
        let mut made = Self { gpu: gpu.clone(), pool, barrier, timeline, signalled: 0 };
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
        let barrier = vk::MemoryBarrier::default()
            .src_access_mask(vk::AccessFlags::MEMORY_WRITE)
            .dst_access_mask(vk::AccessFlags::MEMORY_READ | vk::AccessFlags::MEMORY_WRITE);
        let all = vk::PipelineStageFlags::ALL_COMMANDS;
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
    /// The points must be flushed, and their device must live until the queue has passed the wait.
    pub unsafe fn wait_for(&self, points: &[Point]) -> Result<()> {
        let (semaphores, values): (Vec<_>, Vec<_>) =
            points.iter().map(|point| (point.raw(), point.value())).unzip();
        let stages = vec![vk::PipelineStageFlags::ALL_COMMANDS; points.len()];
        let mut values = vk::TimelineSemaphoreSubmitInfo::default().wait_semaphore_values(&values);
        let batch = vk::SubmitInfo::default()
            .wait_semaphores(&semaphores)
            .wait_dst_stage_mask(&stages)
            .command_buffers(std::slice::from_ref(&self.barrier))
            .push_next(&mut values);
        // SAFETY: the caller's contract.
        unsafe { self.gpu.submit(batch) }
    }

    /// Gives the point at which all that ggml has submitted so far is done.
    pub fn signal(&mut self) -> Result<Point> {
        let (semaphores, next) = ([self.timeline], [self.signalled + 1]);
        let mut values = vk::TimelineSemaphoreSubmitInfo::default().signal_semaphore_values(&next);
        let batch = vk::SubmitInfo::default().signal_semaphores(&semaphores).push_next(&mut values);
        // SAFETY: the contract of `new`. The semaphore lives as long as this does.
        unsafe {
            self.gpu.submit(batch)?;
            self.signalled += 1;
            Ok(Point::from_raw(self.timeline, self.signalled))
        }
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
