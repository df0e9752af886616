//! Experts, and the matmul by those that a router has chosen.

use std::ffi::c_void;
use std::sync::Arc;

use super::buffer::sluice_buffer;
use super::device::{live, sluice_device};
use super::matmul::{SLUICE_MATMUL_FULL_PRECISION, weight_type};
use super::point::{ordering, sluice_point};
use super::pointers::{
    self, Versioned, array, borrow, check_flags, destroy, non_zero, read_versioned, write_versioned,
};
use super::status::{guard, sluice_status};
use crate::{Device, ExpertMatmul, ExpertStats, ExpertTensor, Experts, ExpertsConfig, Weight};

/// Sends every expert for every call, even if it is still there.
pub const SLUICE_EXPERTS_NO_RESIDENT: u32 = 1;

/// For `sluice_expert_matmul`: x is `x[token][choice][k]`, as an earlier one's y is.
pub const SLUICE_MATMUL_X_PER_EXPERT: u32 = 2;

/// Tensors of experts in host memory, and the GPU memory in which the recently used ones stay.
pub struct sluice_experts {
    experts: Experts,
    _device: Arc<Device>,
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
}

/// What the expert matmuls so far have sent and saved. Each call counts an expert once.
#[repr(C)]
pub struct sluice_experts_stats {
    pub struct_size: u32,
    pub reserved: u32,
    /// The GPU memory that was taken.
    pub gpu_bytes: u64,
    /// Experts that were resident.
    pub hits: u64,
    /// Experts that were sent.
    pub misses: u64,
    /// The copies that those took, with neighbours merged.
    pub copies: u64,
    pub sent_bytes: u64,
    /// What sending the whole tensor for each call would have taken beyond that.
    pub saved_bytes: u64,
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
unsafe impl Versioned for sluice_experts_stats {}
// SAFETY: as above.
unsafe impl Versioned for sluice_expert_matmul_desc {}

/// Takes GPU memory within the budget. Nothing is sent until a matmul names it.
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
        check_flags(desc.flags, SLUICE_EXPERTS_NO_RESIDENT)?;
        let tensor = |&sluice_expert_tensor { data, size, expert_count }| ExpertTensor {
            weight: Weight { data: data.cast(), size },
            expert_count,
        };
        let tensors = array(desc.tensors, desc.tensor_count, "desc->tensors")?;
        let tensors: Vec<_> = tensors.iter().map(tensor).collect();
        let no_resident = desc.flags & SLUICE_EXPERTS_NO_RESIDENT != 0;
        let config =
            ExpertsConfig { budget: non_zero(desc.budget), no_resident, ..Default::default() };
        out.set_handle(sluice_experts {
            experts: device.create_experts(&tensors, &config)?,
            _device: device,
        })
    })
}

/// Multiplies each token by its experts. Those that are not resident are sent at once, even before
/// `after`, in place of others. So a call may wait for any earlier one on these
/// experts. If the budget cannot hold all that are in use, they take turns.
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
        let ExpertStats { gpu_bytes, hits, misses, copies, sent_bytes, saved_bytes, .. } =
            borrow(experts, "experts")?.experts.stats()?;
        let (struct_size, reserved) = (0, 0);
        let value = sluice_experts_stats {
            struct_size,
            reserved,
            gpu_bytes,
            hits,
            misses,
            copies,
            sent_bytes,
            saved_bytes,
        };
        write_versioned(stats, "stats", value)
    })
}

/// Waits for the uploads that can finish without the host. Matmuls that were already called still run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_experts_destroy(experts: *mut sluice_experts) {
    // SAFETY: the header's contract.
    unsafe { destroy(experts, |_| {}) }
}
