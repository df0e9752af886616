//! Buffers.

use std::sync::Arc;

use ash::vk::Handle;

use super::device::{live, sluice_device};
use super::pointers::{self, Versioned, borrow, destroy, write_versioned};
use super::status::{guard, sluice_status};
use crate::{Buffer, Device};

/// A `VkBuffer` on a device.
pub struct sluice_buffer {
    pub(super) device: Arc<Device>,
    pub(super) buffer: Buffer,
    /// A stream's or an expert cache's handle, which the host must not free.
    pub(super) lent: bool,
}

#[repr(C)]
pub struct sluice_buffer_info {
    pub struct_size: u32,
    pub reserved: u32,
    pub size: u64,
    /// The `VkBuffer`, valid while the buffer and its device live.
    pub vk_buffer: u64,
}

// SAFETY: integers, after the size.
unsafe impl Versioned for sluice_buffer_info {}

/// Makes a buffer in GPU memory, with undefined contents: one `VkBuffer` for storage and transfers,
/// shared by all of the device's queue families. A size over `max_buffer_size` is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_buffer_create(
    device: *mut sluice_device,
    size: u64,
    out: *mut *mut sluice_buffer,
) -> sluice_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (device, out) = unsafe { (live(device)?.device.clone(), pointers::out(out, "out")?) };
        out.set_handle(sluice_buffer { buffer: device.create_buffer(size)?, device, lent: false })
    })
}

/// Gives the buffer's size and its Vulkan handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_buffer_get_info(
    buffer: *const sluice_buffer,
    info: *mut sluice_buffer_info,
) -> sluice_status {
    guard(|| {
        // SAFETY: the header's contract.
        let sluice_buffer { device, buffer, .. } = unsafe { borrow(buffer, "buffer") }?;
        device.scheduler().check_usable()?;
        let value = sluice_buffer_info {
            struct_size: 0,
            reserved: 0,
            size: buffer.size(),
            vk_buffer: buffer.raw().as_raw(),
        };
        // SAFETY: the header's contract.
        unsafe { write_versioned(info, "info", value) }
    })
}

/// Gives up the buffer. Its memory is freed once Sluice's work on it is done.
/// On a buffer from `sluice_stream_acquire` or `sluice_experts_get_bank`, this does nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_buffer_destroy(buffer: *mut sluice_buffer) {
    // SAFETY: the header's contract.
    unsafe {
        if borrow(buffer, "buffer").is_ok_and(|handle| !handle.lent) {
            destroy(buffer, |_| {});
        }
    }
}
