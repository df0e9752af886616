//! Timestamps round each split on ggml's queue, so that a trace shows its compute too.

use std::sync::Arc;

use ash::vk;
use sluice::{Device, GpuWork, Stopwatch};

use super::below;
use super::gpu::Gpu;
use crate::failure::Result;
use crate::messages;

/// After this many splits in one pass, the CPU waits for the GPU to read their times.
const SLOTS: u32 = 512;

pub struct SplitTimer {
    gpu: Arc<Gpu>,
    stopwatch: Stopwatch,
    pool: vk::CommandPool,
    /// For each slot, the commands that begin it and those that end it.
    marks: Vec<vk::CommandBuffer>,
    /// The slots below this are in the queue.
    used: u32,
}

impl SplitTimer {
    /// `None` unless a trace is being taken.
    ///
    /// # Safety
    /// `device` must have adopted `gpu`, and ggml must keep that until the result is dropped.
    pub unsafe fn if_wanted(gpu: &Arc<Gpu>, device: &Device) -> Option<Self> {
        // SAFETY: the caller's contract.
        let made = Stopwatch::is_wanted().then(|| unsafe { Self::new(gpu, device) })?;
        let warn =
            |cause| messages::say(format_args!("the trace will lack llama.cpp's queue: {cause}"));
        made.map_err(warn).ok()
    }

    /// # Safety
    /// As for `if_wanted`.
    unsafe fn new(gpu: &Arc<Gpu>, device: &Device) -> Result<Self> {
        let stopwatch = device.create_stopwatch(device.info().compute_queue, "llama.cpp", SLOTS)?;
        let functions = &gpu.functions;
        // SAFETY: the caller's contract, and the pool and its buffers are ours alone.
        unsafe {
            let info =
                vk::CommandPoolCreateInfo::default().queue_family_index(gpu.compute_family());
            let pool = functions.create_command_pool(&info, None)?;
            let marks = vec![vk::CommandBuffer::null(); 2 * SLOTS as usize];
            let mut made = Self { gpu: gpu.clone(), stopwatch, pool, marks, used: 0 };
            let wanted = vk::CommandBufferAllocateInfo::default()
                .command_pool(pool)
                .command_buffer_count(2 * SLOTS);
            below::allocate_command_buffers(functions.handle(), &wanted, made.marks.as_mut_ptr())
                .result()?;
            for (number, &commands) in (0..).zip(&made.marks) {
                functions.begin_command_buffer(commands, &Default::default())?;
                match number % 2 {
                    0 => made.stopwatch.record_begin(commands, number / 2),
                    _ => made.stopwatch.record_end(commands, number / 2),
                }
                functions.end_command_buffer(commands)?;
            }
            Ok(made)
        }
    }

    /// Times what `compute` submits.
    pub fn time<T>(&mut self, compute: impl FnOnce() -> T) -> T {
        if self.used == SLOTS {
            self.publish();
        }
        let slot = self.used;
        self.used += 1;
        // SAFETY: slots are only freed on an idle queue.
        unsafe { self.stopwatch.clear(slot) };
        self.submit(2 * slot);
        let outcome = compute();
        self.submit(2 * slot + 1);
        outcome
    }

    /// A failure only leaves a gap in the trace.
    fn submit(&self, mark: u32) {
        let commands = [self.marks[mark as usize]];
        // SAFETY: the contract of `if_wanted`, and the commands are not pending.
        _ = unsafe { self.gpu.submit(vk::SubmitInfo::default().command_buffers(&commands)) };
    }

    /// Waits for the queue, and puts its splits in the trace.
    pub fn publish(&mut self) {
        if self.used > 0 {
            // SAFETY: the contract of `if_wanted`.
            unsafe { self.gpu.wait_for_compute_queue() };
        }
        for slot in 0..std::mem::take(&mut self.used) {
            self.stopwatch.publish(slot, GpuWork::Compute(c"split"), 0);
        }
    }
}

impl Drop for SplitTimer {
    fn drop(&mut self) {
        self.publish();
        // SAFETY: the contract of `if_wanted`, and none of its commands is pending.
        unsafe { self.gpu.functions.destroy_command_pool(self.pool, None) };
    }
}
