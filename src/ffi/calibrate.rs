//! Calibration.

use super::device::{live, queue_to_c, sluice_device};
use super::pointers::{Versioned, struct_size, write_versioned};
use super::status::{guard, sluice_status};

/// What calibration applied.
#[repr(C)]
pub struct sluice_calibration {
    pub struct_size: u32,
    /// One of `SLUICE_QUEUE_...`.
    pub transfer_queue: u32,
    pub workers: u32,
    pub reserved: u32,
    /// Uploads from pinned memory, in 10^9 bytes per second.
    pub link_gbps: f64,
    /// Uploads from ordinary memory, likewise.
    pub upload_gbps: f64,
    /// A large matmul, in 10^9 operations per second.
    pub matmul_gflops: f64,
}

// SAFETY: numbers, after the size.
unsafe impl Versioned for sluice_calibration {}

/// Times each transfer queue under compute load and several numbers of workers, and applies the
/// best. It blocks for about a second, and takes up to 256 MiB of GPU and of host memory meanwhile.
/// Call it while the GPU is idle, before you wrap exclusive buffers. `result` may be NULL.
///
/// A queue or a number of workers that the host or the environment has set is kept.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_device_calibrate(
    device: *mut sluice_device,
    result: *mut sluice_calibration,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        if result.is_null() {
            return live(device)?.device.calibrate().map(drop);
        }
        let found = struct_size(result, "result").and(live(device))?.device.calibrate()?;
        let value = sluice_calibration {
            struct_size: 0,
            transfer_queue: queue_to_c(found.transfer_queue),
            workers: found.workers as u32,
            reserved: 0,
            link_gbps: found.link_gbps,
            upload_gbps: found.upload_gbps(),
            matmul_gflops: found.matmul_gflops,
        };
        write_versioned(result, "result", value)
    })
}
