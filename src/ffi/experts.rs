//! The expert cache, and the matmul by the experts that a router has chosen.

use std::ffi::c_void;
use std::sync::Arc;

use ash::vk::Handle;

use super::buffer::sluice_buffer;
use super::device::{live, sluice_device};
use super::matmul::{SLUICE_MATMUL_FULL_PRECISION, weight_type};
use super::point::{ordering, sluice_point};
use super::pointers::{
    self, Versioned, array, borrow, check_flags, destroy, non_zero, read_versioned, write_versioned,
};
use super::status::{guard, sluice_status};
use crate::error::Result;
use crate::{Device, ExpertMatmul, ExpertStats, ExpertTensor, Experts, ExpertsConfig, Weight};

/// Sends every expert for every call, even if it is still there.
pub const SLUICE_EXPERTS_NO_RESIDENT: u32 = 1;
/// In a fetch, an id of -1 stands for no expert, and gets the slot -1.
pub const SLUICE_EXPERTS_ALLOW_PADDING: u32 = 2;

/// For `sluice_expert_matmul`: x is `x[token][choice][k]`, as an earlier one's y is.
pub const SLUICE_MATMUL_X_PER_EXPERT: u32 = 2;

/// Tensors of experts in host memory, and a cache of them in GPU memory.
pub struct sluice_experts {
    pub(super) experts: Experts,
    /// Each tensor's bank, whose address the host may hold.
    banks: Vec<sluice_buffer>,
    device: Arc<Device>,
}

/// Matrices of one shape, one after the other, in ordinary, mapped or pinned memory.
#[repr(C)]
pub struct sluice_expert_tensor {
    pub data: *const c_void,
    /// The bytes of all of them.
    pub size: u64,
    pub expert_count: u64,
}

#[repr(C)]
pub struct sluice_experts_desc {
    pub struct_size: u32,
    /// `SLUICE_EXPERTS_...` bits.
    pub flags: u32,
    /// The array is copied. The bytes must stay valid and unchanged until the handle is destroyed
    /// and every matmul that uses it is done.
    pub tensors: *const sluice_expert_tensor,
    pub tensor_count: usize,
    /// The most GPU memory to take: one expert or more. Default: 256 MiB, or two of the largest.
    pub budget: u64,
    /// For each layer, how many of the tensors in a row are its own. One router chooses for all of
    /// them, and an expert is cached with all its tensors. Default: each tensor is a layer.
    pub tensors_per_layer: *const usize,
    pub layer_count: usize,
    /// The most bytes that one bank may have. Default: what a storage buffer binding can.
    pub largest_bank: u64,
}

/// Where one tensor's cached experts are: slot `n` begins `n * stride` bytes into the buffer. Only
/// read it. Layers of like shape share a bank.
#[repr(C)]
pub struct sluice_expert_bank {
    pub struct_size: u32,
    /// The same for all of a layer's tensors.
    pub slot_count: u32,
    /// The cache's own handle, valid as long as the experts.
    pub buffer: *mut sluice_buffer,
    /// The same buffer, as a `VkBuffer` that all of the device's queue families share.
    pub vk_buffer: u64,
    pub size: u64,
    /// The size of one expert, unless the budget is too small for one of each shape.
    pub stride: u64,
}

/// What the fetches and matmuls so far have sent and saved. Each call counts an expert once.
#[repr(C)]
pub struct sluice_experts_stats {
    pub struct_size: u32,
    pub reserved: u32,
    /// The GPU memory that was taken.
    pub gpu_bytes: u64,
    /// Experts that were resident, or on their way, when they were asked for.
    pub hits: u64,
    /// Experts that were sent then.
    pub misses: u64,
    /// The copies that were made, with neighbours merged.
    pub copies: u64,
    pub sent_bytes: u64,
    /// What sending all of the layer's experts for each call would have taken beyond the misses.
    pub saved_bytes: u64,
    /// Experts that were sent on a guess.
    pub guesses: u64,
    /// Those of them that the next fetch asked for. They are among the hits.
    pub right_guesses: u64,
    /// The time from each fetch's ids being there until its experts were.
    pub waited_ns: u64,
}

impl From<ExpertStats> for sluice_experts_stats {
    fn from(counted: ExpertStats) -> Self {
        Self {
            struct_size: 0,
            reserved: 0,
            gpu_bytes: counted.gpu_bytes,
            hits: counted.hits,
            misses: counted.misses,
            copies: counted.copies,
            sent_bytes: counted.sent_bytes,
            saved_bytes: counted.saved_bytes,
            guesses: counted.guesses,
            right_guesses: counted.right_guesses,
            waited_ns: counted.waited.as_nanos() as u64,
        }
    }
}

/// `y[token][choice][row]` is the sum over `k` of `W[ids[token][choice]][row][k] * x[token][k]`.
/// The fields that `sluice_matmul_desc` has mean the same here.
#[repr(C)]
pub struct sluice_expert_matmul_desc {
    pub struct_size: u32,
    pub flags: u32,
    pub weight_type: u32,
    /// The choices of each token.
    pub experts_per_token: u32,
    /// Of one expert.
    pub rows: u64,
    pub columns: u64,
    pub batch: u64,
    pub experts: *mut sluice_experts,
    pub tensor_index: usize,
    /// `batch * experts_per_token` ids with no gaps, at most 2^22, in host memory. Each must name an
    /// expert. They are read during the call.
    pub ids: *const i32,
    pub x: *mut sluice_buffer,
    pub x_offset: u64,
    pub y: *mut sluice_buffer,
    pub y_offset: u64,
}

// SAFETY: integers and pointers, after the size.
unsafe impl Versioned for sluice_experts_desc {}
// SAFETY: as above.
unsafe impl Versioned for sluice_expert_bank {}
// SAFETY: as above.
unsafe impl Versioned for sluice_experts_stats {}
// SAFETY: as above.
unsafe impl Versioned for sluice_expert_matmul_desc {}

/// Takes GPU memory within the budget. Nothing is sent until a fetch or a matmul names it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_experts_create(
    device: *mut sluice_device,
    desc: *const sluice_experts_desc,
    out: *mut *mut sluice_experts,
) -> sluice_status {
    // SAFETY: the header's contract, which also covers the tensors' lifetime.
    guard(|| unsafe {
        let (device, desc, out) = (
            live(device)?.device.clone(),
            read_versioned(desc, "desc")?,
            pointers::out(out, "out")?,
        );
        check_flags(desc.flags, SLUICE_EXPERTS_NO_RESIDENT | SLUICE_EXPERTS_ALLOW_PADDING)?;
        let tensor = |&sluice_expert_tensor { data, size, expert_count }| ExpertTensor {
            weight: Weight { data: data.cast(), size },
            expert_count,
        };
        let tensors = array(desc.tensors, desc.tensor_count, "desc->tensors")?;
        let tensors: Vec<_> = tensors.iter().map(tensor).collect();
        let layers = array(desc.tensors_per_layer, desc.layer_count, "desc->tensors_per_layer")?;
        let config = ExpertsConfig {
            budget: non_zero(desc.budget),
            no_resident: desc.flags & SLUICE_EXPERTS_NO_RESIDENT != 0,
            tensors_per_layer: layers.to_vec(),
            largest_bank: non_zero(desc.largest_bank),
            allows_padding: desc.flags & SLUICE_EXPERTS_ALLOW_PADDING != 0,
        };
        let experts = device.create_experts(&tensors, &config)?;
        let lend = |index| {
            let buffer = experts.bank(index)?.buffer.clone();
            Ok(sluice_buffer { device: device.clone(), buffer, lent: true })
        };
        let banks = (0..tensors.len()).map(lend).collect::<Result<_>>()?;
        out.set_handle(sluice_experts { experts, banks, device })
    })
}

/// Says where a tensor's cached experts are. That never changes, so ask once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_experts_get_bank(
    experts: *const sluice_experts,
    tensor_index: usize,
    bank: *mut sluice_expert_bank,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let handle = borrow(experts, "experts")?;
        handle.device.scheduler().check_usable()?;
        let found = handle.experts.bank(tensor_index)?;
        let value = sluice_expert_bank {
            struct_size: 0,
            slot_count: found.slots,
            buffer: (&raw const handle.banks[tensor_index]).cast_mut(),
            vk_buffer: found.buffer.raw().as_raw(),
            size: found.buffer.size(),
            stride: found.stride,
        };
        write_versioned(bank, "bank", value)
    })
}

/// Multiplies each token by its experts. Those that are not resident are sent at once, even before
/// `after`, in place of others. So a call may wait for any earlier one on these
/// experts. If the budget cannot hold all that are in use, they take turns.
///
/// Every fetch must have been released, and the last one flushed or reached.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_expert_matmul(
    device: *mut sluice_device,
    desc: *const sluice_expert_matmul_desc,
    after: *const sluice_point,
    done: *mut sluice_point,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let (device, desc, (after, done)) =
            (&live(device)?.device, read_versioned(desc, "desc")?, ordering(after, done)?);
        check_flags(desc.flags, SLUICE_MATMUL_FULL_PRECISION | SLUICE_MATMUL_X_PER_EXPERT)?;
        let id_count = desc.batch.saturating_mul(desc.experts_per_token.into());
        let op = ExpertMatmul {
            experts: &borrow(desc.experts, "desc->experts")?.experts,
            tensor: desc.tensor_index,
            weight_type: weight_type(desc.weight_type)?,
            rows: desc.rows,
            columns: desc.columns,
            experts_per_token: desc.experts_per_token.into(),
            ids: array(desc.ids, id_count.try_into().unwrap_or(usize::MAX), "desc->ids")?,
            x: (&borrow(desc.x, "desc->x")?.buffer, desc.x_offset),
            x_per_expert: desc.flags & SLUICE_MATMUL_X_PER_EXPERT != 0,
            y: (&borrow(desc.y, "desc->y")?.buffer, desc.y_offset),
            full_precision: desc.flags & SLUICE_MATMUL_FULL_PRECISION != 0,
        };
        done.set(device.expert_matmul(&op, after)?.into())
    })
}

/// Gives the hits, and the bytes sent and saved.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_experts_get_stats(
    experts: *const sluice_experts,
    stats: *mut sluice_experts_stats,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        write_versioned(stats, "stats", borrow(experts, "experts")?.experts.stats()?.into())
    })
}

/// Waits for the uploads that can finish without the host. Matmuls that were already called still
/// run, and fetches that cannot be served yet become void. The host first completes its own
/// submissions that read the banks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_experts_destroy(experts: *mut sluice_experts) {
    // SAFETY: the header's contract.
    unsafe { destroy(experts, |_| {}) }
}
