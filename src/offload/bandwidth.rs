//! The bandwidth of the GPU's memory: the ceiling for a matmul of one token.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::operand::bind;
use crate::error::Result;
use crate::gpu::{Buffer, Gpu, GpuWork, Kernel, KernelSource, Placement, Point, Recorder};
use crate::order::{
    Commands, JobGuard, Position, Priority, QueueIndex, Scheduler, StartWhen, Work,
};

const WORKGROUP: u32 = 128;
const WORKGROUPS_IN_A_ROW: u32 = 1024;
const BYTES_IN_A_ROW: u64 = 16 * (WORKGROUP * WORKGROUPS_IN_A_ROW) as u64;
const COPIES: u32 = 8;

#[derive(Clone)]
struct ShaderCopy {
    gpu: Arc<Gpu>,
    queue: QueueIndex,
    kernel: Kernel,
    buffers: [Buffer; 2],
}

/// Bytes read and written in a second, by a shader that copies about `size` bytes.
pub(crate) fn memory_bandwidth(scheduler: &Arc<Scheduler>, size: u64) -> Result<f64> {
    scheduler.check_running()?;
    let gpu = scheduler.gpu.clone();
    let size =
        size.min(gpu.limits.max_storage_range).min(gpu.limits.max_allocation).max(16) / 16 * 16;
    let spirv = include_bytes!(concat!(env!("OUT_DIR"), "/copy.spv"));
    let source =
        KernelSource { name: "copy", spirv, constants: vec![WORKGROUP], subgroup_size: None };
    let allocate = || Buffer::allocate(&gpu, size, Placement::DeviceExact);
    let queue = scheduler.compute_queue();
    let copy = ShaderCopy {
        queue,
        kernel: gpu.kernel(&source)?,
        buffers: [allocate()?, allocate()?],
        gpu,
    };
    let send = |after, _| scheduler.enqueue(&[after], StartWhen::Submitted, Box::new(copy.clone()));
    let mut fastest = Duration::MAX;
    for _ in 0..3 {
        let start = Instant::now();
        scheduler.wait((0..COPIES).try_fold(Point::REACHED, send)?, Duration::MAX)?;
        fastest = fastest.min(start.elapsed() / COPIES);
    }
    Ok(2.0 * size as f64 / fastest.as_secs_f64())
}

impl Work for ShaderCopy {
    fn start(self: Box<Self>, guard: JobGuard) {
        guard.expecting(1, true).submit(self.queue, Priority::Now, self);
    }
}

impl Commands for ShaderCopy {
    fn work(&self) -> Option<GpuWork> {
        Some(GpuWork::Compute(c"copy"))
    }

    fn record(&self, recorder: &mut Recorder<'_>, _: Position) -> Result<()> {
        let size = self.buffers[0].size();
        let [from, to] = self.buffers.each_ref().map(|buffer| bind(&self.gpu, buffer, 0..size).0);
        let workgroups = [WORKGROUPS_IN_A_ROW, size.div_ceil(BYTES_IN_A_ROW) as u32];
        // SAFETY: the shader keeps within its first two bindings, whose buffers we hold.
        unsafe { recorder.dispatch(&self.kernel, &[from, to, from, from, from], &[], workgroups) }
    }
}
