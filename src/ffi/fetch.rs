//! The expert cache's calls for a host's own kernels.

use super::buffer::sluice_buffer;
use super::experts::sluice_experts;
use super::point::sluice_point;
use super::pointers::{
    self, Versioned, borrow, check_flags, optional, read_versioned, write_versioned,
};
use super::status::{guard, sluice_status};
use crate::error::{Result, ensure};
use crate::{ExpertFetch, Fetched, Integers};

/// One router's choices for a batch, which the GPU may have yet to compute.
///
/// Ids and slot numbers are each either in coherent memory that the CPU has mapped, which is faster,
/// or in a buffer that the transfer queue's family owns or shares.
#[repr(C)]
pub struct sluice_fetch_desc {
    pub struct_size: u32,
    /// None are defined.
    pub flags: u32,
    /// Whose router it is.
    pub layer: usize,
    /// The tokens.
    pub batch: u32,
    /// The choices of each token.
    pub experts_per_token: u32,
    /// The choices, token by token: at most 2^22, gaps included. What the GPU writes here must be
    /// visible to the host by `after`.
    pub ids: *const i32,
    pub ids_buffer: *mut sluice_buffer,
    /// A multiple of 4.
    pub ids_offset: u64,
    /// Gets each id's slot, with no gaps.
    pub slots: *mut i32,
    pub slots_buffer: *mut sluice_buffer,
    /// A multiple of 4.
    pub slots_offset: u64,
    /// The integers from one token's ids to the next's. Default: no gaps.
    pub ids_stride: u32,
    /// How many of the layer's tensors are sent first, and are there at `early`. Default: all.
    pub early_tensors: u32,
    /// NULL, or in mapped memory a score for each token and each expert of the next layer, such as
    /// that layer's router gives for this layer's input. The best are sent while the link is idle.
    pub next_scores: *const f32,
    /// NULL, or mapped memory like `slots` and apart from it. By `hits` it gets the slot of each id whose
    /// expert is on the GPU already, and -1 for the others.
    pub hit_slots: *mut i32,
}

/// When a fetch's experts may be read.
#[repr(C)]
pub struct sluice_fetch_result {
    pub struct_size: u32,
    /// 1 if a point must be flushed before you submit a wait for it. That is so where the copies share
    /// the compute queue, and while the fetch follows work of Sluice's that is in no queue yet.
    pub needs_flush: u32,
    /// The slot numbers and all tensors are there.
    pub ready: sluice_point,
    /// The slot numbers and the early tensors are there.
    pub early: sluice_point,
    /// `hit_slots` is written, and its experts are there. Without that, it is `early`.
    pub hits: sluice_point,
}

// SAFETY: integers and pointers, after the size.
unsafe impl Versioned for sluice_fetch_desc {}
// SAFETY: as above.
unsafe impl Versioned for sluice_fetch_result {
    // Without `ready`, a host would read the experts before they arrive.
    const LEAST_SIZE: usize = std::mem::offset_of!(Self, ready) + size_of::<sluice_point>();
}

/// # Safety
/// `buffer` is null or valid.
unsafe fn integers(
    name: &str,
    mapped: *mut i32,
    buffer: *mut sluice_buffer,
    offset: u64,
) -> Result<Integers> {
    // SAFETY: the caller's contract.
    let Some(handle) = (unsafe { buffer.as_ref() }) else {
        ensure!(offset == 0, InvalidArgument, "`desc->{name}_offset` is only for a buffer");
        return Ok(Integers::Mapped(mapped));
    };
    ensure!(
        mapped.is_null(),
        InvalidArgument,
        "set only one of `desc->{name}` and `desc->{name}_buffer`"
    );
    Ok(Integers::Buffer(handle.buffer.clone(), offset))
}

/// Once `after` is reached, a thread of Sluice's reads the ids, sends the experts that are absent and
/// writes the slot numbers. The call returns at once. The experts keep their slots until the release.
///
/// Fetches are served in order. Mapped memory must be valid until `ready`. It is Sluice's alone from
/// `after` until `hits`, and `slots` until `early`.
///
/// A batch is refused if its ids could name more experts than the layer has slots, beside those of
/// fetches that are not released. An id that names no expert gets slot 0, and `sluice_wait` gives an
/// error for all of the fetch's points.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_experts_fetch(
    experts: *mut sluice_experts,
    desc: *const sluice_fetch_desc,
    after: *const sluice_point,
    result: *mut sluice_fetch_result,
) -> sluice_status {
    // SAFETY: the header's contract. The output is checked first, so that a refusal holds nothing.
    guard(|| unsafe {
        pointers::struct_size(result, "result")?;
        let (handle, desc) = (borrow(experts, "experts")?, read_versioned(desc, "desc")?);
        check_flags(desc.flags, 0)?;
        let fetch = ExpertFetch {
            layer: desc.layer,
            tokens: desc.batch,
            experts_per_token: desc.experts_per_token,
            ids: integers("ids", desc.ids.cast_mut(), desc.ids_buffer, desc.ids_offset)?,
            ids_stride: desc.ids_stride,
            slots: integers("slots", desc.slots, desc.slots_buffer, desc.slots_offset)?,
            early_tensors: desc.early_tensors as usize,
            next_scores: desc.next_scores,
            hit_slots: desc.hit_slots,
        };
        let Fetched { hits, early, ready, needs_flush } =
            handle.experts.fetch(&fetch, optional(after).to_rust())?;
        let (needs_flush, [ready, early, hits]) =
            (needs_flush.into(), [ready, early, hits].map(Into::into));
        let value = sluice_fetch_result { struct_size: 0, needs_flush, ready, early, hits };
        write_versioned(result, "result", value)
    })
}

/// Gives back the layer's oldest fetch. Its slots are reused once `after` is reached, so pass the point
/// at which their last reader is done. A semaphore of the host's must live as long as the experts.
///
/// Any fetch or matmul that is called after this may wait for `after`, so that must not depend on one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_experts_release(
    experts: *mut sluice_experts,
    layer: usize,
    after: *const sluice_point,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        borrow(experts, "experts")?.experts.release(layer, optional(after).to_rust())
    })
}
