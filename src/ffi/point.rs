//! Points: waiting, flushing and joining.

use std::time::Duration;

use ash::vk::{self, Handle};

use super::device::{live, sluice_device};
use super::pointers::{Out, array, borrow, optional, out};
use super::status::{guard, sluice_status};
use crate::Point;
use crate::error::Result;

/// A timeout that never runs out.
pub const SLUICE_FOREVER: u64 = 0xffff_ffff_ffff_ffff;

/// A timeline `VkSemaphore` and a value on it. All zero is a point that is already reached.
///
/// Sluice's own points always have a semaphore, and stay valid until their device is destroyed.
/// Wait on them in your own submissions, but never signal or compare them.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct sluice_point {
    pub semaphore: u64,
    pub value: u64,
}

impl sluice_point {
    /// # Safety
    /// The point is as the header describes.
    pub(super) unsafe fn to_rust(self) -> Point {
        // SAFETY: the caller's contract.
        unsafe { Point::from_raw(vk::Semaphore::from_raw(self.semaphore), self.value) }
    }
}

impl From<Point> for sluice_point {
    fn from(point: Point) -> Self {
        Self { semaphore: point.raw().as_raw(), value: point.value() }
    }
}

/// Reads `after` and checks `done`, which may be the same variable.
///
/// # Safety
/// Both are null or valid.
pub(super) unsafe fn ordering(
    after: *const sluice_point,
    done: *mut sluice_point,
) -> Result<(Point, Out<sluice_point>)> {
    // SAFETY: the caller's contract.
    unsafe { Ok((optional(after).to_rust(), out(done, "done")?)) }
}

pub(super) fn timeout(nanoseconds: u64) -> Duration {
    if nanoseconds == SLUICE_FOREVER { Duration::MAX } else { Duration::from_nanos(nanoseconds) }
}

/// Waits until `point`, Sluice's or the host's, is reached. A timeout of 0 only asks.
///
/// A failed device signals its points so that nothing hangs. Call this before you trust a result:
/// it gives `SLUICE_ERROR_DEVICE_FAILED` for such a point, once its memory is no longer touched.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_wait(
    device: *mut sluice_device,
    point: *const sluice_point,
    timeout_ns: u64,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        live(device)?.device.wait(borrow(point, "point")?.to_rust(), timeout(timeout_ns))
    })
}

/// Waits until the work behind `point` is in a queue, or is done if the CPU ends it.
///
/// Calls return before they submit. So flush a point before you wait for it on a queue that you
/// share with Sluice, before you present, and before you wait for a queue or the device to be idle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_flush(
    device: *mut sluice_device,
    point: *const sluice_point,
    timeout_ns: u64,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        live(device)?.device.flush(borrow(point, "point")?.to_rust(), timeout(timeout_ns))
    })
}

/// Gives a point that is reached once all `count` points are. `done` may be one of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_join(
    device: *mut sluice_device,
    points: *const sluice_point,
    count: usize,
    done: *mut sluice_point,
) -> sluice_status {
    // SAFETY: the header's contract. The points are copied before `done` is written.
    guard(|| unsafe {
        let points: Vec<_> =
            array(points, count, "points")?.iter().map(|point| point.to_rust()).collect();
        out(done, "done")?.set(live(device)?.device.join(&points)?.into())
    })
}
