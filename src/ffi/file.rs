//! Files as sources of weights, and the RAM cache that holds them.

use std::ffi::{c_int, c_void};
use std::os::fd::BorrowedFd;

use super::device::{live, sluice_device};
use super::pointers::{self, Versioned, destroy, non_zero, write_versioned};
use super::status::{guard, sluice_status};
use crate::error::ensure;
use crate::{RamInfo, WeightFile};

/// A range of a file. Uploads, streams and expert caches of every device recognise its bytes by
/// their addresses, and read them from the file.
pub struct sluice_file {
    _file: WeightFile,
}

/// Makes a source of `size` bytes from `offset` on in a regular file, or with a size of 0 of all the
/// rest. The descriptor may be closed afterwards. The file must not be written while it is in use.
///
/// `data` gets the address that stands for the first byte. Give it, or an address further in,
/// wherever a call takes weights in host memory. A read that fails makes that work void, with
/// `SLUICE_ERROR_IO`, and the device stays usable. The address is also a read-only mapping of the
/// range, which Sluice never touches.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_file_create(
    descriptor: c_int,
    offset: u64,
    size: u64,
    data: *mut *const c_void,
    out: *mut *mut sluice_file,
) -> sluice_status {
    // SAFETY: the header's contract. A descriptor that is not open is refused by the kernel.
    guard(|| unsafe {
        let (data, out) = (pointers::out(data, "data")?, pointers::out(out, "out")?);
        ensure!(descriptor >= 0, InvalidArgument, "{descriptor} is no file descriptor");
        let file = WeightFile::new(BorrowedFd::borrow_raw(descriptor), offset, non_zero(size))?;
        data.set(file.data().cast())?;
        out.set_handle(sluice_file { _file: file })
    })
}

/// Gives up the addresses. Transfers, streams and expert caches that have them keep the file open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_file_destroy(file: *mut sluice_file) {
    // SAFETY: the header's contract.
    unsafe { destroy(file, |_| {}) }
}

/// What a device's RAM cache has taken and holds.
#[repr(C)]
pub struct sluice_ram_info {
    pub struct_size: u32,
    /// 1 while it is still filling in the background.
    pub is_filling: u32,
    /// The pinned memory that it has taken.
    pub pinned_bytes: u64,
    /// The bytes of files that streams and expert caches send again and again.
    pub wanted_bytes: u64,
    /// Those of them that it holds.
    pub cached_bytes: u64,
}

// SAFETY: integers, after the size.
unsafe impl Versioned for sluice_ram_info {}

/// Says what the RAM cache has taken and holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_device_get_ram_info(
    device: *const sluice_device,
    info: *mut sluice_ram_info,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let RamInfo { pinned_bytes, wanted_bytes, cached_bytes, is_filling } =
            live(device)?.device.ram_cache().info();
        let is_filling = is_filling.into();
        let value = sluice_ram_info {
            struct_size: 0,
            is_filling,
            pinned_bytes,
            wanted_bytes,
            cached_bytes,
        };
        write_versioned(info, "info", value)
    })
}
