//! Uploads and downloads.

use std::ffi::c_void;

use super::buffer::sluice_buffer;
use super::device::{live, sluice_device};
use super::point::{ordering, sluice_point};
use super::pointers::{array, borrow};
use super::status::{guard, sluice_status};
use crate::error::Result;
use crate::{Device, Point, Region};

/// A range of `dst`, and the host memory to fill it from.
#[repr(C)]
pub struct sluice_upload_region {
    pub dst: *mut sluice_buffer,
    pub offset: u64,
    pub src: *const c_void,
    pub size: u64,
}

/// A range of `src`, and the host memory to copy it to.
#[repr(C)]
pub struct sluice_download_region {
    pub src: *mut sluice_buffer,
    pub offset: u64,
    pub dst: *mut c_void,
    pub size: u64,
}

type Transfer = unsafe fn(&Device, &[Region<'_>], Point) -> Result<Point>;
/// The buffer, the offset, the host memory and the size.
type RawRegion = (*mut sluice_buffer, u64, *const c_void, u64);

/// # Safety
/// The header's contract.
unsafe fn one(
    transfer: Transfer,
    name: &str,
    raw: RawRegion,
    after: *const sluice_point,
    done: *mut sluice_point,
) -> Result<()> {
    // SAFETY: the caller's contract.
    unsafe { run(transfer, &borrow(raw.0, name)?.device, name, [raw].into_iter(), after, done) }
}

/// # Safety
/// The header's contract.
unsafe fn run(
    transfer: Transfer,
    device: &Device,
    name: &str,
    regions: impl Iterator<Item = RawRegion>,
    after: *const sluice_point,
    done: *mut sluice_point,
) -> Result<()> {
    let convert = |(index, (buffer, offset, host, size)): (usize, RawRegion)| {
        // SAFETY: the caller's contract.
        let handle = unsafe { borrow(buffer, name) }
            .map_err(|e| e.within(format_args!("region {index}")))?;
        Ok(Region { buffer: &handle.buffer, offset, host: host.cast_mut().cast(), size })
    };
    let regions = regions.enumerate().map(convert).collect::<Result<Vec<_>>>()?;
    // SAFETY: the caller's contract.
    unsafe {
        let (after, done) = ordering(after, done)?;
        done.set(transfer(device, &regions, after)?.into())
    }
}

/// Copies `size` bytes from `src` into `dst` at `offset`. Any size and alignment will do.
///
/// `src` is read only between `after` and `done`, and must not be written then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_upload(
    dst: *mut sluice_buffer,
    offset: u64,
    src: *const c_void,
    size: u64,
    after: *const sluice_point,
    done: *mut sluice_point,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe { one(Device::upload, "dst", (dst, offset, src, size), after, done) })
}

/// Copies `size` bytes from `src` at `offset` into `dst`. Any size and alignment will do.
///
/// `dst` is written only between `after` and `done`, and must not be used then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_download(
    src: *mut sluice_buffer,
    offset: u64,
    dst: *mut c_void,
    size: u64,
    after: *const sluice_point,
    done: *mut sluice_point,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe { one(Device::download, "src", (src, offset, dst, size), after, done) })
}

/// Many uploads with one `after` and one `done`. They run in any order, so no two may write the
/// same bytes. If one is refused, none runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_upload_batch(
    device: *mut sluice_device,
    regions: *const sluice_upload_region,
    count: usize,
    after: *const sluice_point,
    done: *mut sluice_point,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let regions =
            array(regions, count, "regions")?.iter().map(|r| (r.dst, r.offset, r.src, r.size));
        run(Device::upload, &live(device)?.device, "dst", regions, after, done)
    })
}

/// Many downloads, under the rules of `sluice_upload_batch`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_download_batch(
    device: *mut sluice_device,
    regions: *const sluice_download_region,
    count: usize,
    after: *const sluice_point,
    done: *mut sluice_point,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let regions = array(regions, count, "regions")?
            .iter()
            .map(|r| (r.src, r.offset, r.dst.cast_const(), r.size));
        run(Device::download, &live(device)?.device, "src", regions, after, done)
    })
}

/// Copies `size` bytes between buffers, on one device or, through host memory, on two.
///
/// `done` is on `dst`'s device. `after` is a point of Sluice's on either device, or one of the
/// host's on `src`'s. If that device fails or is destroyed first, `done` is void, and so is all that
/// follows it: `sluice_wait`, or a later call after such a point, gives `SLUICE_ERROR_DEVICE_FAILED`.
/// Neither device fails because the other has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_copy(
    dst: *mut sluice_buffer,
    dst_offset: u64,
    src: *mut sluice_buffer,
    src_offset: u64,
    size: u64,
    after: *const sluice_point,
    done: *mut sluice_point,
) -> sluice_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (dst, src, (after, done)) =
            unsafe { (borrow(dst, "dst")?, borrow(src, "src")?, ordering(after, done)?) };
        let (to, from) = ((&dst.buffer, dst_offset), (&src.buffer, src_offset));
        done.set(dst.device.copy_from(to, &src.device, from, size, after)?.into())
    })
}
