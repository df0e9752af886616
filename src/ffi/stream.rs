//! The weight stream.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::Arc;

use ash::vk::{self, Handle};
use parking_lot::Mutex;

use super::buffer::sluice_buffer;
use super::device::{live, sluice_device};
use super::point::sluice_point;
use super::pointers::{
    self, Versioned, array, borrow, check_flags, destroy, non_zero, optional, read_versioned,
    write_versioned,
};
use super::status::{guard, sluice_status};
use crate::error::Result;
use crate::{Device, Stream, StreamConfig, Weight};

/// Sends every weight on every pass, even if the budget has room to keep it.
pub const SLUICE_STREAM_NO_RESIDENT: u32 = 1;
/// Prefetches nothing of a pass until its first weight is acquired, for a host that needs every
/// core between passes.
pub const SLUICE_STREAM_NO_WRAP: u32 = 2;

/// Weights that pass through a bounded amount of GPU memory, again and again.
pub struct sluice_stream {
    pub(super) stream: Stream,
    device: Arc<Device>,
    /// Boxed, since the host holds their addresses.
    lent: Mutex<HashMap<vk::Buffer, Box<sluice_buffer>>>,
}

/// A weight in host memory: ordinary, mapped from a file, or pinned.
#[repr(C)]
pub struct sluice_weight {
    pub data: *const c_void,
    pub size: u64,
}

#[repr(C)]
pub struct sluice_stream_desc {
    pub struct_size: u32,
    /// `SLUICE_STREAM_...` bits.
    pub flags: u32,
    /// The weights in their order of use. The array is copied. The bytes must stay valid and
    /// unchanged until the stream has ended: see `sluice_stream_destroy`.
    pub weights: *const sluice_weight,
    pub weight_count: usize,
    /// The most GPU memory to take. Default: the ring's size.
    pub budget: u64,
    /// The part of the budget that streams; the rest keeps weights resident. Default: three times
    /// the largest weight and at least 256 MiB, or the whole budget with `SLUICE_STREAM_NO_RESIDENT`.
    pub ring_size: u64,
    /// Offsets are multiples of this power of two. They always suit a storage buffer binding.
    pub alignment: u64,
    /// The host's own buffers, to be the whole ring in place of `ring_size`. They count against the
    /// budget, and each must hold the largest weight. Their `VkBuffer`s must live until the stream has ended.
    pub ring_buffers: *const *mut sluice_buffer,
    pub ring_buffer_count: usize,
    /// The indices of the weights that get their room in turn, but no bytes until they are asked
    /// for: see `sluice_stream_request`. `ring_buffers` must then have concurrent sharing.
    pub on_demand: *const usize,
    pub on_demand_count: usize,
    /// NULL, or for each weight the bytes of a row, or 0. With that, a large weight streams in
    /// pieces and may exceed the budget. Only `sluice_matmul` can then take it.
    /// An on-demand weight is never cut.
    pub row_sizes: *const u64,
}

/// Bytes of a weight.
#[repr(C)]
pub struct sluice_range {
    pub offset: u64,
    pub size: u64,
}

/// Where an acquired weight is, until it is released. Only read it.
#[repr(C)]
pub struct sluice_slot {
    pub struct_size: u32,
    pub reserved: u32,
    /// The stream's own handle, valid as long as the stream.
    pub buffer: *mut sluice_buffer,
    /// The same buffer, as a `VkBuffer`. For a weight that does not stream, it is none of the ring's.
    pub vk_buffer: u64,
    pub offset: u64,
    pub size: u64,
    /// The point from which the weight may be read.
    pub ready: sluice_point,
}

#[repr(C)]
pub struct sluice_stream_info {
    pub struct_size: u32,
    pub reserved: u32,
    /// The budget in force.
    pub budget: u64,
    /// GPU memory taken by the ring.
    pub ring_bytes: u64,
    /// GPU memory taken by resident weights.
    pub resident_bytes: u64,
    /// The bytes that each pass sends after the first, with on-demand weights counted whole.
    pub bytes_per_pass: u64,
}

// SAFETY: integers and pointers, after the size.
unsafe impl Versioned for sluice_stream_desc {}
// SAFETY: as above.
unsafe impl Versioned for sluice_slot {
    // Without `ready`, a host would read the weight before it arrives.
    const LEAST_SIZE: usize = std::mem::offset_of!(Self, ready) + size_of::<sluice_point>();
}
// SAFETY: as above.
unsafe impl Versioned for sluice_stream_info {}

/// Takes GPU memory within the budget and starts to prefetch. After the last weight comes the
/// first again. A weight larger than the budget, or than `max_buffer_size`, needs a row size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_stream_create(
    device: *mut sluice_device,
    desc: *const sluice_stream_desc,
    out: *mut *mut sluice_stream,
) -> sluice_status {
    // SAFETY: the header's contract, which also covers the weights' lifetime.
    guard(|| unsafe {
        let (device, desc, out) = (
            live(device)?.device.clone(),
            read_versioned(desc, "desc")?,
            pointers::out(out, "out")?,
        );
        check_flags(desc.flags, SLUICE_STREAM_NO_RESIDENT | SLUICE_STREAM_NO_WRAP)?;
        let weights = array(desc.weights, desc.weight_count, "desc->weights")?;
        let weights: Vec<_> =
            weights.iter().map(|w| Weight { data: w.data.cast(), size: w.size }).collect();
        let ring = array(desc.ring_buffers, desc.ring_buffer_count, "desc->ring_buffers")?;
        let unwrap = |&handle: &*mut sluice_buffer| {
            Ok(borrow(handle, "desc->ring_buffers[i]")?.buffer.clone())
        };
        let row_count = if desc.row_sizes.is_null() { 0 } else { desc.weight_count };
        let config = StreamConfig {
            row_sizes: array(desc.row_sizes, row_count, "desc->row_sizes")?.to_vec(),
            on_demand: array(desc.on_demand, desc.on_demand_count, "desc->on_demand")?.to_vec(),
            budget: non_zero(desc.budget),
            ring_size: non_zero(desc.ring_size),
            no_resident: desc.flags & SLUICE_STREAM_NO_RESIDENT != 0,
            no_wrap: desc.flags & SLUICE_STREAM_NO_WRAP != 0,
            alignment: non_zero(desc.alignment),
            ring_buffers: ring.iter().map(unwrap).collect::<Result<_>>()?,
        };
        out.set_handle(sluice_stream {
            stream: device.create_stream(&weights, &config)?,
            device,
            lent: Mutex::default(),
        })
    })
}

/// Starts to send these ranges of the on-demand weight at `index`, for its next acquire: some rows
/// of an embedding table, say. Never blocks. The array is copied.
///
/// Requests add up. The rest of the slot is undefined, unless no byte was requested: then the
/// acquire sends all. Weights that are resident, or not on demand, are whole anyway.
///
/// The bytes go once the weight has its room in the ring. They go again only if another order
/// takes that room, or after a failed read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_stream_request(
    stream: *mut sluice_stream,
    index: usize,
    ranges: *const sluice_range,
    range_count: usize,
) -> sluice_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (handle, ranges) =
            unsafe { (borrow(stream, "stream")?, array(ranges, range_count, "ranges")?) };
        let bytes = |range: &sluice_range| range.offset..range.offset.saturating_add(range.size);
        handle.stream.request(index, &ranges.iter().map(bytes).collect::<Vec<_>>())
    })
}

/// Takes the weight at `index`, which may still be on its way: wait for `slot->ready`. Never blocks.
///
/// The order given at creation is the fast one, and a small deviation from it costs little. No order
/// sends more than twice the bytes that are acquired, beyond one fill of the budget.
///
/// Several weights may be held at once. If those leave no room for this one, the call fails with
/// `SLUICE_ERROR_INVALID_STATE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_stream_acquire(
    stream: *mut sluice_stream,
    index: usize,
    slot: *mut sluice_slot,
) -> sluice_status {
    guard(|| {
        // SAFETY: the header's contract. The output is checked first, so that a refusal holds nothing.
        let handle = unsafe { pointers::struct_size(slot, "slot").and(borrow(stream, "stream")) }?;
        let crate::WeightSlot { buffer, offset, size, ready } = handle.stream.acquire(index)?;
        let raw = buffer.raw();
        let mut lent = handle.lent.lock();
        let buffer = lent.entry(raw).or_insert_with(|| {
            Box::new(sluice_buffer { device: handle.device.clone(), buffer, lent: true })
        });
        let buffer = (&raw const **buffer).cast_mut();
        let value = sluice_slot {
            struct_size: 0,
            reserved: 0,
            buffer,
            vk_buffer: raw.as_raw(),
            offset,
            size,
            ready: ready.into(),
        };
        // SAFETY: the header's contract.
        unsafe { write_versioned(slot, "slot", value) }
    })
}

/// Gives the weight at `index` back. Its space is reused once `after` is reached, so pass the point
/// at which its last reader is done. A semaphore of the host's must live until the stream has ended.
///
/// Release only after you have submitted the work that signals `after`, since any later `ready` may
/// wait for it. To put several weights in one submission, hold them all: when an acquire finds no
/// room, submit, release them, and acquire again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_stream_release(
    stream: *mut sluice_stream,
    index: usize,
    after: *const sluice_point,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe { borrow(stream, "stream")?.stream.release(index, optional(after).to_rust()) })
}

/// Says what the stream has taken of its budget, and what a pass sends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_stream_get_info(
    stream: *const sluice_stream,
    info: *mut sluice_stream_info,
) -> sluice_status {
    guard(|| {
        // SAFETY: the header's contract.
        let handle = unsafe { borrow(stream, "stream") }?;
        handle.device.scheduler().check_usable()?;
        let crate::StreamInfo { budget, ring_bytes, resident_bytes, bytes_per_pass } =
            handle.stream.info();
        let value = sluice_stream_info {
            struct_size: 0,
            reserved: 0,
            budget,
            ring_bytes,
            resident_bytes,
            bytes_per_pass,
        };
        // SAFETY: the header's contract.
        unsafe { write_versioned(info, "info", value) }
    })
}

/// Cancels the prefetches that have not started, and waits for the uploads that can finish without
/// the host. Calls that were already given its weights still run. The host first completes its own
/// submissions that read them.
///
/// The stream has ended once this has returned, every `ready` that it gave out is reached, and
/// every matmul that uses it is done. Only work that is blocked, by a point of the host's, a pause
/// or another device, can make that later than the return.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_stream_destroy(stream: *mut sluice_stream) {
    // SAFETY: the header's contract.
    unsafe { destroy(stream, |_| {}) }
}
