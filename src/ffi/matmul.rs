//! The offloaded matmul.

use super::buffer::sluice_buffer;
use super::device::{live, sluice_device};
use super::point::{ordering, sluice_point};
use super::pointers::{Versioned, borrow, check_flags, out, read_versioned};
use super::status::{guard, sluice_status};
use super::stream::sluice_stream;
use crate::error::{Result, ensure, error};
use crate::{Matmul, WeightType, Weights};

/// IEEE single precision.
pub const SLUICE_TYPE_F32: u32 = 1;
/// IEEE half precision.
pub const SLUICE_TYPE_F16: u32 = 2;
/// Bfloat16.
pub const SLUICE_TYPE_BF16: u32 = 3;
/// GGUF's Q8_0: 32 weights in 34 bytes.
pub const SLUICE_TYPE_Q8_0: u32 = 4;
/// GGUF's Q4_0: 32 weights in 18 bytes.
pub const SLUICE_TYPE_Q4_0: u32 = 5;
/// GGUF's Q4_K: 256 weights in 144 bytes.
pub const SLUICE_TYPE_Q4_K: u32 = 6;
/// GGUF's Q5_K: 256 weights in 176 bytes.
pub const SLUICE_TYPE_Q5_K: u32 = 7;
/// GGUF's Q6_K: 256 weights in 210 bytes.
pub const SLUICE_TYPE_Q6_K: u32 = 8;
/// GGUF's MXFP4: 32 weights in 17 bytes.
pub const SLUICE_TYPE_MXFP4: u32 = 9;
/// GGUF's Q2_K: 256 weights in 84 bytes.
pub const SLUICE_TYPE_Q2_K: u32 = 10;
/// GGUF's Q3_K: 256 weights in 110 bytes.
pub const SLUICE_TYPE_Q3_K: u32 = 11;
/// GGUF's Q4_1: 32 weights in 20 bytes.
pub const SLUICE_TYPE_Q4_1: u32 = 12;
/// GGUF's Q5_0: 32 weights in 22 bytes.
pub const SLUICE_TYPE_Q5_0: u32 = 13;
/// GGUF's Q5_1: 32 weights in 24 bytes.
pub const SLUICE_TYPE_Q5_1: u32 = 14;
/// GGUF's IQ4_NL: 32 weights in 18 bytes.
pub const SLUICE_TYPE_IQ4_NL: u32 = 15;
/// GGUF's IQ4_XS: 256 weights in 136 bytes.
pub const SLUICE_TYPE_IQ4_XS: u32 = 16;
/// GGUF's IQ3_XXS: 256 weights in 98 bytes.
pub const SLUICE_TYPE_IQ3_XXS: u32 = 17;
/// GGUF's IQ3_S: 256 weights in 110 bytes.
pub const SLUICE_TYPE_IQ3_S: u32 = 18;
/// GGUF's IQ2_XXS: 256 weights in 66 bytes.
pub const SLUICE_TYPE_IQ2_XXS: u32 = 19;
/// GGUF's IQ2_XS: 256 weights in 74 bytes.
pub const SLUICE_TYPE_IQ2_XS: u32 = 20;
/// GGUF's IQ2_S: 256 weights in 82 bytes.
pub const SLUICE_TYPE_IQ2_S: u32 = 21;
/// GGUF's NVFP4: 64 weights in 36 bytes.
pub const SLUICE_TYPE_NVFP4: u32 = 22;

/// Keeps x and the weights in F32. Without it, cooperative matrices round both to BF16 for BF16
/// weights, and to F16 for F16 and quantised ones. That costs precision, but no range.
pub const SLUICE_MATMUL_FULL_PRECISION: u32 = 1;

/// `y[token][row]` is the sum over `k` of `W[row][k] * x[token][k]`, accumulated in F32.
///
/// All three are dense and row-major, and x and y are F32. Offsets are multiples of 4 for F32,
/// Q2_K, Q4_1, Q5_1, IQ4_XS and NVFP4, of 1 for MXFP4, and otherwise of 2. y must not overlap the
/// others.
#[repr(C)]
pub struct sluice_matmul_desc {
    pub struct_size: u32,
    /// `SLUICE_MATMUL_...` bits.
    pub flags: u32,
    /// One of `SLUICE_TYPE_...`.
    pub weight_type: u32,
    pub reserved: u32,
    pub rows: u64,
    pub columns: u64,
    /// The number of tokens.
    pub batch: u64,
    /// For W in host memory: its stream. The call acquires and releases the weight.
    pub stream: *mut sluice_stream,
    pub weight_index: usize,
    /// For W on the GPU: its buffer. Set either these two or the two above.
    pub weights: *mut sluice_buffer,
    pub weights_offset: u64,
    pub x: *mut sluice_buffer,
    pub x_offset: u64,
    pub y: *mut sluice_buffer,
    pub y_offset: u64,
}

// SAFETY: integers and pointers, after the size.
unsafe impl Versioned for sluice_matmul_desc {}

pub(super) fn weight_type(number: u32) -> Result<WeightType> {
    let unknown = || error!(InvalidArgument, "the weight type {number} is none of SLUICE_TYPE_...");
    WeightType::all().find(|&kind| kind as u32 == number).ok_or_else(unknown)
}

/// Gives the bytes of a row of one of `SLUICE_TYPE_...`. A row must have whole blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_row_size(
    weight_type: u32,
    columns: u64,
    size: *mut u64,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe { out(size, "size") }?.set(self::weight_type(weight_type)?.row_size(columns)?))
}

/// Computes y = W x on the GPU. One matmul's y can be the next one's x, ordered by `done`.
///
/// The first call for a weight type and a class of shapes compiles a pipeline before it returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_matmul(
    device: *mut sluice_device,
    desc: *const sluice_matmul_desc,
    after: *const sluice_point,
    done: *mut sluice_point,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let (device, desc, (after, done)) =
            (&live(device)?.device, read_versioned(desc, "desc")?, ordering(after, done)?);
        check_flags(desc.flags, SLUICE_MATMUL_FULL_PRECISION)?;
        ensure!(desc.reserved == 0, InvalidArgument, "`desc->reserved` is not zero");
        let weights = match (desc.stream.as_ref(), desc.weights.as_ref()) {
            (Some(handle), None) => {
                ensure!(
                    desc.weights_offset == 0,
                    InvalidArgument,
                    "`desc->weights_offset` is only for weights in a buffer"
                );
                Weights::Stream(&handle.stream, desc.weight_index)
            }
            (None, Some(handle)) => {
                ensure!(
                    desc.weight_index == 0,
                    InvalidArgument,
                    "`desc->weight_index` is only for weights in a stream"
                );
                Weights::Buffer(&handle.buffer, desc.weights_offset)
            }
            _ => {
                return Err(error!(
                    InvalidArgument,
                    "set one of `desc->stream` and `desc->weights`, and leave the other NULL"
                ));
            }
        };
        let op = Matmul {
            weights,
            weight_type: weight_type(desc.weight_type)?,
            rows: desc.rows,
            columns: desc.columns,
            batch: desc.batch,
            x: (&borrow(desc.x, "desc->x")?.buffer, desc.x_offset),
            y: (&borrow(desc.y, "desc->y")?.buffer, desc.y_offset),
            full_precision: desc.flags & SLUICE_MATMUL_FULL_PRECISION != 0,
        };
        done.set(device.matmul(&op, after)?.into())
    })
}
