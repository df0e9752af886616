//! The pass over x that comes before a kernel on cooperative matrices: it finds the power of two that
//! fits each token into F16, and where that pays it also packs x as 16-bit values.

use std::sync::Arc;

use ash::vk::DescriptorBufferInfo;

use super::WeightType;
use super::kernels::{self, Problem};
use super::operand::bind_whole;
use super::scratch::Scratch;
use crate::error::Result;
use crate::gpu::{Buffer, Gpu, Kernel, Recorder};

/// This much holds 512 tokens of a 70B model's longest rows.
const MOST_PACKED_BYTES: u64 = 32 << 20;
const LEAST_PACKED_BYTES: u64 = 1 << 20;
/// A whole number of the blocks that packed x is made of.
pub(super) const PACKED_TOKENS: u32 = 16;
/// The size of the shaders' `Scaling`.
pub(super) const SCALING_BYTES: u64 = 8;
/// The shaders' `weight_limits`, which come before the scalings.
pub(super) const LIMITS_BYTES: u64 = 1 << 10;
const MOST_SCALINGS_BYTES: u64 = 256 << 10;

pub(super) struct Preparation {
    kernel: Kernel,
    scalings: Option<Buffer>,
    packed_x: Option<Buffer>,
    /// Of one dispatch.
    pub most_tokens: u64,
}

impl Preparation {
    /// `None` if the matmul needs none. With no room for the scalings, `problem` goes to full precision.
    pub fn new(gpu: &Arc<Gpu>, scratch: &Scratch, problem: &mut Problem) -> Result<Option<Self>> {
        if problem.matrix_shape(gpu).is_none() {
            return Ok(None);
        }
        let largest = gpu.limits.max_storage_range.min(gpu.limits.max_allocation);
        let scalings_bytes = MOST_SCALINGS_BYTES.min(largest);
        let most_scaled = (scalings_bytes - LIMITS_BYTES) / SCALING_BYTES;
        let mut scalings = None;
        if problem.weight_type != WeightType::Bf16 {
            scalings = scratch.scalings.grown_to(gpu, scalings_bytes, "scale x")?;
            problem.full_precision = scalings.is_none();
        }
        let packed = room_to_pack(gpu, scratch, problem, largest)?;
        let (packed_x, most_packed) = packed.unzip();
        let source = kernels::prepare(gpu, problem, packed_x.is_some());
        let Some(source) = source.filter(|_| scalings.is_some() || packed_x.is_some()) else {
            return Ok(None);
        };
        let most_tokens = most_scaled.min(most_packed.unwrap_or(u64::MAX));
        Ok(Some(Self { kernel: gpu.kernel(&source)?, scalings, packed_x, most_tokens }))
    }

    pub fn scalings(&self) -> Option<DescriptorBufferInfo> {
        self.scalings.as_ref().map(bind_whole)
    }

    pub fn packed_x(&self) -> Option<DescriptorBufferInfo> {
        self.packed_x.as_ref().map(bind_whole)
    }

    /// What it writes lasts until the next preparation, which may be another submission's.
    ///
    /// # Safety
    /// The recorder must be for the compute queue, and `self` must outlive the work. `x` must cover
    /// `shape`, whose `tokens` these are, and have no more than `most_tokens`.
    pub unsafe fn record(
        &self,
        recorder: &mut Recorder<'_>,
        x: DescriptorBufferInfo,
        shape: &[u32],
        tokens: u32,
    ) -> Result<()> {
        // The kernel leaves alone the binding that it has no buffer for.
        let [packed_x, scalings] =
            [self.packed_x().or(self.scalings()), self.scalings().or(self.packed_x())]
                .map(|binding| binding.expect("a preparation has something to write"));
        let workgroups = [tokens.next_multiple_of(PACKED_TOKENS), 1];
        // SAFETY: the caller's contract, and the buffers hold whole blocks of that many tokens.
        unsafe {
            // An earlier matmul may still be reading the scratch, even one that this does not wait for.
            recorder.finish_shaders();
            recorder.dispatch(&self.kernel, &[x, x, packed_x, x, scalings], shape, workgroups)?;
            recorder.finish_shaders();
        }
        Ok(())
    }
}

/// A buffer of at most `largest` bytes, and the tokens that one dispatch may pack into it.
fn room_to_pack(
    gpu: &Arc<Gpu>,
    scratch: &Scratch,
    problem: &Problem,
    largest: u64,
) -> Result<Option<(Buffer, u64)>> {
    if !kernels::packs(gpu, problem) {
        return Ok(None);
    }
    let limit = MOST_PACKED_BYTES.min(largest);
    let (token_bytes, tile) = (problem.columns * 2, kernels::WIDEST_TILE);
    let in_whole_tiles = |bytes| bytes / token_bytes / tile * tile;
    let tokens = problem.tokens.next_multiple_of(PACKED_TOKENS.into());
    let needed = tokens.min(in_whole_tiles(limit)) * token_bytes;
    if needed == 0 {
        return Ok(None);
    }
    let size = needed.next_power_of_two().max(LEAST_PACKED_BYTES).min(limit);
    let Some(buffer) = scratch.packed_x.grown_to(gpu, size, "pack x")? else { return Ok(None) };
    let fits = tokens <= buffer.size() / token_bytes;
    let most_tokens = if fits { tokens } else { in_whole_tiles(buffer.size()) };
    Ok((most_tokens > 0).then_some((buffer, most_tokens)))
}
