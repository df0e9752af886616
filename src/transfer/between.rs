//! Copies from one buffer to another, on one device or between two.

use std::sync::Arc;

use ash::vk;

use super::gpu_copy::GpuCopy;
use super::{Direction, Region, Request, Transfers};
use crate::error::{Result, ensure, error};
use crate::gpu::{Buffer, Point};
use crate::order::StartWhen;

/// A copy between devices goes through host memory in pieces of this size. One is downloaded while
/// the one before it is uploaded.
const BOUNCE: u64 = 32 << 20;

/// One end of a copy.
#[derive(Clone, Copy)]
pub(crate) struct End<'a> {
    pub transfers: &'a Transfers,
    pub buffer: &'a Buffer,
    pub offset: u64,
}

/// The point given back is on the destination's device.
pub(crate) fn enqueue_copy(from: End<'_>, to: End<'_>, size: u64, after: Point) -> Result<Point> {
    from.check(size, vk::BufferUsageFlags::TRANSFER_SRC).map_err(|e| e.within("the source"))?;
    to.check(size, vk::BufferUsageFlags::TRANSFER_DST).map_err(|e| e.within("the destination"))?;
    let scheduler = &to.transfers.scheduler;
    if !Arc::ptr_eq(&from.transfers.scheduler, scheduler) {
        return through_host(from, to, size, after);
    }
    let apart = from.buffer.raw() != to.buffer.raw() || from.offset.abs_diff(to.offset) >= size;
    ensure!(apart, InvalidArgument, "the source and the destination overlap");
    if size == 0 {
        return scheduler.join(&[after]);
    }
    let range = vk::BufferCopy { src_offset: from.offset, dst_offset: to.offset, size };
    // It runs on the compute queue, since a DMA engine is several times slower within GPU memory.
    let copy = GpuCopy {
        from: from.buffer.clone(),
        to: to.buffer.clone(),
        range,
        queue: scheduler.compute_queue(),
    };
    scheduler.enqueue(&[after], StartWhen::Submitted, Box::new(copy))
}

fn through_host(from: End<'_>, to: End<'_>, size: u64, after: Point) -> Result<Point> {
    let (source, target) = (&from.transfers.scheduler, &to.transfers.scheduler);
    let [start, on_target] =
        if target.owns(after) { target.fork(after, source)? } else { [after, Point::REACHED] };
    // The target waits for a point of its own too, since a source that is lost stops waiting. That point
    // is named first, so that a chain of copies stays on its timeline.
    if size == 0 {
        return target.join(&[on_target, source.forward(start, target)?]);
    }
    let mut bounce = Vec::<u8>::new();
    bounce
        .try_reserve_exact(size.min(2 * BOUNCE) as usize)
        .map_err(|_| error!(OutOfMemory, "no host memory for a copy between devices"))?;
    let (address, bounce) = (bounce.as_mut_ptr(), Arc::new(bounce));
    // For each half of the bounce memory, the upload that last read it.
    let mut uploads = [on_target; 2];
    for (number, at) in (0..size).step_by(BOUNCE as usize).enumerate() {
        let half = number % 2;
        let send = |end: End<'_>, direction, after: &[Point]| {
            let host = address.wrapping_add(half * BOUNCE as usize);
            let regions = [Region {
                buffer: end.buffer,
                offset: end.offset + at,
                host,
                size: BOUNCE.min(size - at),
            }];
            let request = Request {
                owner: Some(bounce.clone()),
                handovers: false,
                ..Request::new(direction, &regions, after)
            };
            // SAFETY: the job owns the memory, and the points order every use of each half.
            unsafe { end.transfers.enqueue(&request) }
        };
        let step = || {
            let free =
                if number < 2 { Point::REACHED } else { target.forward(uploads[half], source)? };
            let arrived =
                source.forward(send(from, Direction::Download, &[start, free])?, target)?;
            send(to, Direction::Upload, &[uploads[1 - half], arrived])
        };
        uploads[half] = match step() {
            Ok(upload) => upload,
            Err(cause) if number == 0 => return Err(cause),
            // Earlier pieces will still be written, so the host needs their point.
            Err(cause) => {
                target.make_void(uploads[1 - half], cause.within("a copy between devices"));
                return Ok(uploads[1 - half]);
            }
        };
    }
    Ok(uploads[(size.div_ceil(BOUNCE) as usize - 1) % 2])
}

impl End<'_> {
    fn check(&self, size: u64, usage: vk::BufferUsageFlags) -> Result<()> {
        let scheduler = &self.transfers.scheduler;
        scheduler.check_usable()?;
        self.buffer.check_range(&scheduler.gpu, self.offset, size, usage)?;
        self.buffer.check_open_to(scheduler.gpu.compute_queue().family)
    }
}
