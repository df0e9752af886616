//! Whether an op is worth moving to the GPU.

use super::device::{live, sluice_device};
use super::experts::SLUICE_MATMUL_X_PER_EXPERT;
use super::matmul::{SLUICE_MATMUL_FULL_PRECISION, weight_type};
use super::pointers::{Versioned, check_flags, non_zero, read_versioned, write_versioned};
use super::status::{guard, sluice_status};
use crate::error::error;
use crate::{Decision, OffloadQuery, Op, WeightLocation, WeightType};

/// A matmul. Its batch is the tokens.
pub const SLUICE_OP_MATMUL: u32 = 0;
/// An expert matmul. Its batch is the tokens, however many experts each takes.
pub const SLUICE_OP_EXPERT_MATMUL: u32 = 1;
/// Picking rows, as an embedding does. It is never worth it.
pub const SLUICE_OP_ROW_LOOKUP: u32 = 2;
/// Any other op, for a host with kernels of its own. Its batch is the rows of its result.
pub const SLUICE_OP_OTHER: u32 = 3;

/// The weight is in ordinary memory or a mapped file.
pub const SLUICE_LOCATION_HOST: u32 = 0;
/// The weight is in pinned memory.
pub const SLUICE_LOCATION_PINNED: u32 = 1;
/// The weight is in GPU memory.
pub const SLUICE_LOCATION_GPU: u32 = 2;

/// An op whose activations are on the CPU.
#[repr(C)]
pub struct sluice_offload_desc {
    pub struct_size: u32,
    /// One of `SLUICE_OP_...`.
    pub op: u32,
    /// One of `SLUICE_LOCATION_...`.
    pub location: u32,
    /// For either matmul, one of `SLUICE_TYPE_...`, or 0 for a type that Sluice lacks.
    pub weight_type: u32,
    /// Of the weight, or of one expert.
    pub rows: u64,
    pub columns: u64,
    pub batch: u64,
    pub expert_count: u64,
    pub experts_per_token: u32,
    /// The `SLUICE_MATMUL_...` bits that the matmul would have.
    pub flags: u32,
    /// What the host's own matmul reaches, in 10^9 operations per second. Default: the batch decides.
    pub cpu_gflops: f64,
    /// How fast it reads weights, in 10^9 bytes per second. Default: reading is free.
    pub cpu_gbps: f64,
}

#[repr(C)]
pub struct sluice_offload_decision {
    pub struct_size: u32,
    /// 1 if the GPU is worth it, or else 0.
    pub offload: u32,
    /// The times to expect, or 0 where a rule decided.
    pub gpu_seconds: f64,
    pub cpu_seconds: f64,
}

// SAFETY: numbers, after the size.
unsafe impl Versioned for sluice_offload_desc {}
// SAFETY: as above.
unsafe impl Versioned for sluice_offload_decision {}

/// Says whether an op is worth moving to the GPU: from batch 32, or always if its weight is there.
/// After `sluice_device_calibrate`, and with `cpu_gflops`, a matmul goes where it should be faster.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_should_offload(
    device: *const sluice_device,
    desc: *const sluice_offload_desc,
    decision: *mut sluice_offload_decision,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let (device, desc) = (&live(device)?.device, read_versioned(desc, "desc")?);
        check_flags(desc.flags, SLUICE_MATMUL_FULL_PRECISION | SLUICE_MATMUL_X_PER_EXPERT)?;
        let op = match desc.op {
            // The answer is a lookup's: no.
            SLUICE_OP_MATMUL | SLUICE_OP_EXPERT_MATMUL if desc.weight_type == 0 => Op::RowLookup,
            SLUICE_OP_MATMUL => Op::Matmul,
            SLUICE_OP_EXPERT_MATMUL => Op::ExpertMatmul {
                expert_count: desc.expert_count,
                experts_per_token: desc.experts_per_token.into(),
            },
            SLUICE_OP_ROW_LOOKUP => Op::RowLookup,
            SLUICE_OP_OTHER => Op::Other,
            other => return Err(error!(InvalidArgument, "{other} is none of SLUICE_OP_...")),
        };
        let query = OffloadQuery {
            op,
            location: match desc.location {
                SLUICE_LOCATION_HOST => WeightLocation::Host,
                SLUICE_LOCATION_PINNED => WeightLocation::Pinned,
                SLUICE_LOCATION_GPU => WeightLocation::Gpu,
                other => {
                    return Err(error!(InvalidArgument, "{other} is none of SLUICE_LOCATION_..."));
                }
            },
            weight_type: match op {
                Op::RowLookup | Op::Other => WeightType::F32,
                _ => weight_type(desc.weight_type)?,
            },
            rows: desc.rows,
            columns: desc.columns,
            batch: desc.batch,
            full_precision: desc.flags & SLUICE_MATMUL_FULL_PRECISION != 0,
            x_per_expert: desc.flags & SLUICE_MATMUL_X_PER_EXPERT != 0,
            cpu_gflops: non_zero(desc.cpu_gflops),
            cpu_gbps: non_zero(desc.cpu_gbps),
        };
        let Decision { offload, seconds } = device.should_offload(&query)?;
        let ([gpu_seconds, cpu_seconds], offload) = (seconds.unwrap_or_default(), offload.into());
        let value = sluice_offload_decision { struct_size: 0, offload, gpu_seconds, cpu_seconds };
        write_versioned(decision, "decision", value)
    })
}
