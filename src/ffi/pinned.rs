//! Pinned host memory.

use std::ffi::{CString, c_char, c_void};

use ash::vk::{self, Handle};

use super::device::{live, sluice_device};
use super::host::vulkan_struct;
use super::pointers::{self, Versioned, borrow, c_string, destroy, write_versioned};
use super::status::{guard, sluice_status};
use crate::Pinned;

/// Host memory that the GPU copies directly. Its device's transfers and streams recognise it by
/// address. To any other device it is ordinary memory, which the host must keep alive.
pub struct sluice_pinned {
    pinned: Pinned,
    refusal: Option<CString>,
}

#[repr(C)]
pub struct sluice_pinned_info {
    pub struct_size: u32,
    pub reserved: u32,
    pub data: *mut c_void,
    pub size: u64,
    /// NULL if the memory is pinned. Otherwise why it is not, for as long as the handle lives.
    pub refusal: *const c_char,
}

// SAFETY: integers and pointers, after the size.
unsafe impl Versioned for sluice_pinned_info {}

impl From<Pinned> for sluice_pinned {
    fn from(pinned: Pinned) -> Self {
        Self { refusal: pinned.refusal().map(c_string), pinned }
    }
}

/// Allocates pinned memory with undefined contents, and gives its address in `data`.
/// It is valid until the handle or the device is destroyed, and not in a child of `fork`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_pinned_create(
    device: *mut sluice_device,
    size: u64,
    data: *mut *mut c_void,
    out: *mut *mut sluice_pinned,
) -> sluice_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (handle, data, out) =
            unsafe { (live(device)?, pointers::out(data, "data")?, pointers::out(out, "out")?) };
        let pinned = handle.device.allocate_pinned(size)?;
        data.set(pinned.data().cast())?;
        out.set_handle(pinned.into())
    })
}

/// Pins the whole pages of the host's own memory. The range must stay mapped until the handle is
/// destroyed, and all of it until each transfer and stream that uses a part of it has ended.
///
/// Memory that cannot be pinned, such as a mapped file, is no error: it goes through staging, and
/// both the log and `sluice_pinned_get_info` say why.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_pinned_register(
    device: *mut sluice_device,
    data: *mut c_void,
    size: u64,
    out: *mut *mut sluice_pinned,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        pointers::out(out, "out")?
            .set_handle(live(device)?.device.register_pinned(data.cast(), size)?.into())
    })
}

/// Treats the host's `VkBuffer`, which is mapped at `data`, as pinned memory. It must be bound to
/// coherent memory, and stay mapped as for `sluice_pinned_register`. Sluice never destroys it.
///
/// `create_info` is its `VkBufferCreateInfo`. It needs both transfer usages, and must be shared
/// with the family of each queue that Sluice was given.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_pinned_wrap(
    device: *mut sluice_device,
    vk_buffer: u64,
    create_info: *const c_void,
    data: *mut c_void,
    out: *mut *mut sluice_pinned,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let (device, out) = (&live(device)?.device, pointers::out(out, "out")?);
        let info = vulkan_struct(create_info, "create_info")?;
        out.set_handle(
            device.wrap_pinned(vk::Buffer::from_raw(vk_buffer), info, data.cast())?.into(),
        )
    })
}

/// Gives the range, and whether it is pinned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_pinned_get_info(
    pinned: *const sluice_pinned,
    info: *mut sluice_pinned_info,
) -> sluice_status {
    guard(|| {
        // SAFETY: the header's contract.
        let sluice_pinned { pinned, refusal } = unsafe { borrow(pinned, "pinned") }?;
        pinned.check_usable()?;
        let refusal = refusal.as_ref().map_or(std::ptr::null(), |text| text.as_ptr());
        let value = sluice_pinned_info {
            struct_size: 0,
            reserved: 0,
            data: pinned.data().cast(),
            size: pinned.size(),
            refusal,
        };
        // SAFETY: the header's contract.
        unsafe { write_versioned(info, "info", value) }
    })
}

/// Gives up the memory. It is freed or unpinned once the transfers and streams that use it have
/// ended. A stream that goes on reads it through staging.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_pinned_destroy(pinned: *mut sluice_pinned) {
    // SAFETY: the header's contract.
    unsafe { destroy(pinned, |_| {}) }
}
