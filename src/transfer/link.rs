//! Measures the link between host memory and the GPU.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ash::vk;

use super::gpu_copy::GpuCopy;
use crate::error::{Result, ensure};
use crate::gpu::{Buffer, Placement, Point};
use crate::order::{QueueIndex, Scheduler, StartWhen};

/// Times `runs` single copies of `size` bytes from pinned memory, after one to warm up.
pub(crate) fn time_raw_link(
    scheduler: &Arc<Scheduler>,
    queue: QueueIndex,
    size: u64,
    runs: usize,
) -> Result<Vec<Duration>> {
    scheduler.check_running()?;
    ensure!(size > 0, InvalidArgument, "the link cannot be timed on 0 bytes");
    let gpu = &scheduler.gpu;
    let from = Buffer::allocate(gpu, size, Placement::Host)?;
    let to = Buffer::allocate(gpu, size, Placement::DeviceExact)?;
    let copy = GpuCopy { from, to, range: vk::BufferCopy::default().size(size), queue };
    if let Some(address) = copy.from.mapped() {
        // SAFETY: the buffer is new and ours. Pages never written would all be one page of zeros.
        unsafe { (address as *mut u8).write_bytes(0x5a, size as usize) };
    }
    let send = |after| scheduler.enqueue(&[after], StartWhen::Submitted, Box::new(copy.clone()));
    let mut running = send(Point::default())?;
    let mut ends = Vec::new();
    for run in 0..=runs {
        // The next copy is always queued, so that no time includes a round trip to the CPU.
        let next = if run < runs { send(running)? } else { running };
        scheduler.wait(running, Duration::MAX)?;
        ends.push(Instant::now());
        running = next;
    }
    Ok(ends.windows(2).map(|pair| pair[1] - pair[0]).collect())
}
