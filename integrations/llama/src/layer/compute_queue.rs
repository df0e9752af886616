//! The waits and signals that the plug-in puts between two splits on ggml's compute queue.

use std::sync::Arc;

use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};
use sluice::Point;

use super::below;
use super::gpu::Gpu;
use crate::failure::Result;

/// The recording thread gets no more routers ahead of the GPU than this. A driver's queue could
/// otherwise fill up behind a wait, and block a submission under a lock that the signal needs.
const MOST_AHEAD: usize = 8;

/// A range of a buffer to copy into one in host memory.
pub struct HostCopy {
    from: vk::Buffer,
    to: vk::Buffer,
    range: vk::BufferCopy,
}

impl HostCopy {
    pub fn new(from: (vk::Buffer, u64), to: (vk::Buffer, u64), size: u64) -> Self {
        let range = vk::BufferCopy { src_offset: from.1, dst_offset: to.1, size };
        Self { from: from.0, to: to.0, range }
    }
}

/// All that it has submitted must have finished before it is dropped.
pub struct ComputeQueue {
    gpu: Arc<Gpu>,
    pool: vk::CommandPool,
    barrier: vk::CommandBuffer,
    /// For [`Self::publish`], the least recently used first, each with the value that ends its work.
    publishers: [(vk::CommandBuffer, u64); MOST_AHEAD],
    timeline: vk::Semaphore,
    signalled: u64,
}

impl ComputeQueue {
    /// # Safety
    /// ggml must keep the device until the result is dropped.
    pub unsafe fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let (pool, barrier, publishers, timeline) = Default::default();
        let mut made = Self { gpu: gpu.clone(), pool, barrier, publishers, timeline, signalled: 0 };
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
        let pool = vk::CommandPoolCreateInfo::default()
            .flags(vk::CommandPoolCreateFlags::RESET_COMMAND_BUFFER)
            .queue_family_index(self.gpu.compute_family());
        let begin = vk::CommandBufferBeginInfo::default()
            .flags(vk::CommandBufferUsageFlags::SIMULTANEOUS_USE);
        // SAFETY: the caller's contract, and the pool and its buffer are ours alone.
        unsafe {
            self.timeline = device
                .create_semaphore(&vk::SemaphoreCreateInfo::default().push_next(&mut kind), None)?;
            self.pool = device.create_command_pool(&pool, None)?;
            let wanted = vk::CommandBufferAllocateInfo::default()
                .command_pool(self.pool)
                .command_buffer_count(1);
            for commands in
                self.publishers.iter_mut().map(|it| &mut it.0).chain([&mut self.barrier])
            {
                below::allocate_command_buffers(device.handle(), &wanted, commands).result()?;
            }
            device.begin_command_buffer(self.barrier, &begin)?;
            // The CPU may write slot numbers after the wait has been submitted.
            let writes =
                (Stage::ALL_COMMANDS | Stage::HOST, Access::MEMORY_WRITE | Access::HOST_WRITE);
            let uses = (Stage::ALL_COMMANDS, Access::MEMORY_READ | Access::MEMORY_WRITE);
            record_barrier(device, self.barrier, writes, uses);
            device.end_command_buffer(self.barrier)
        }
    }

    /// Makes all that ggml submits from now on wait for `points`, and for its own earlier work.
    ///
    /// # Safety
    /// The points must be flushed, unless their work is for another queue. Their device must live
    /// until the queue has passed the wait.
    pub unsafe fn wait_for(&self, points: &[Point]) -> Result<()> {
        let (semaphores, values): (Vec<_>, Vec<_>) =
            points.iter().map(|point| (point.raw(), point.value())).unzip();
        let stages = vec![Stage::ALL_COMMANDS; points.len()];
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
        self.signal_after(&[])
    }

    /// Gives the point at which that is done, and the CPU can read these copies of its results.
    ///
    /// # Safety
    /// The ranges must be inside their buffers, which must outlive the work.
    pub unsafe fn publish(&mut self, copies: &[HostCopy]) -> Result<Point> {
        let (device, (commands, last_use)) = (&self.gpu.functions, self.publishers[0]);
        let (semaphores, values) = ([self.timeline], [last_use]);
        let wait = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
        let begin = vk::CommandBufferBeginInfo::default()
            .flags(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT);
        // SAFETY: the caller's contract and that of `new`. After the wait the commands are not pending.
        let record = || unsafe {
            if device.get_semaphore_counter_value(self.timeline)? < last_use {
                device.wait_semaphores(&wait, u64::MAX)?;
            }
            device.begin_command_buffer(commands, &begin)?;
            let copying = (Stage::TRANSFER, Access::TRANSFER_READ | Access::TRANSFER_WRITE);
            record_barrier(device, commands, (Stage::ALL_COMMANDS, Access::MEMORY_WRITE), copying);
            copies
                .iter()
                .for_each(|it| device.cmd_copy_buffer(commands, it.from, it.to, &[it.range]));
            record_barrier(device, commands, copying, (Stage::HOST, Access::HOST_READ));
            device.end_command_buffer(commands)
        };
        record().map_err(|cause| format!("a router's choices could not be copied: {cause}"))?;
        let point = self.signal_after(&[commands])?;
        self.publishers[0].1 = point.value();
        self.publishers.rotate_left(1);
        Ok(point)
    }

    fn signal_after(&mut self, commands: &[vk::CommandBuffer]) -> Result<Point> {
        let (semaphores, next) = ([self.timeline], [self.signalled + 1]);
        let mut values = vk::TimelineSemaphoreSubmitInfo::default().signal_semaphore_values(&next);
        let batch = vk::SubmitInfo::default()
            .command_buffers(commands)
            .signal_semaphores(&semaphores)
            .push_next(&mut values);
        // SAFETY: the contract of `new`. The semaphore lives as long as this does.
        unsafe {
            self.gpu.submit(batch)?;
            self.signalled += 1;
            Ok(Point::from_raw(self.timeline, self.signalled))
        }
    }
}

/// # Safety
/// `commands` must be recording.
unsafe fn record_barrier(
    device: &ash::Device,
    commands: vk::CommandBuffer,
    from: (Stage, Access),
    to: (Stage, Access),
) {
    let barrier = vk::MemoryBarrier::default().src_access_mask(from.1).dst_access_mask(to.1);
    // SAFETY: the caller's contract.
    unsafe {
        device.cmd_pipeline_barrier(
            commands,
            from.0,
            to.0,
            Default::default(),
            &[barrier],
            &[],
            &[],
        )
    };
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
