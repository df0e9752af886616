//! Rounds x once for all the rows of a dispatch, into scratch memory that a device's matmuls share.

use std::sync::Arc;

use ash::vk::DescriptorBufferInfo;
use parking_lot::{Mutex, Once};

use super::kernels::{self, PACK_TILE, Problem};
use crate::error::{ErrorKind, Result};
use crate::gpu::{Buffer, Gpu, Kernel, Placement, Recorder};
use crate::log::LogLevel;

/// It is outside every budget. This much holds 512 tokens of a 70B model's longest rows.
const MOST_SCRATCH: u64 = 32 << 20;
const LEAST_SCRATCH: u64 = 1 << 20;

/// Grows as matmuls need it. One buffer serves them all, since they take turns on one queue.
#[derive(Default)]
pub(crate) struct Scratch {
    /// Work that uses a buffer keeps it alive, when it is replaced or let go here.
    held: Mutex<Option<Buffer>>,
    warning: Once,
}

impl Scratch {
    pub fn let_go(&self) {
        *self.held.lock() = None;
    }

    /// If the GPU has no room, it stays as it is.
    fn grown_to(&self, gpu: &Arc<Gpu>, size: u64) -> Result<Option<Buffer>> {
        let mut held = self.held.lock();
        if held.as_ref().is_none_or(|buffer| buffer.size() < size) {
            match Buffer::allocate(gpu, size, Placement::DeviceExact) {
                Err(cause) if cause.kind() == ErrorKind::OutOfMemory => {
                    self.warning.call_once(|| {
                        let message =
                            format!("matmuls run slower, with no room to pack x: {cause}");
                        gpu.log.write(LogLevel::Warning, &message);
                    })
                }
                larger => *held = Some(larger?),
            }
        }
        Ok(held.clone())
    }
}

pub(super) struct Packing {
    kernel: Kernel,
    scratch: Buffer,
    /// Of one dispatch.
    pub most_tokens: u64,
}

impl Packing {
    /// `None` if the matmul is to read x where it is.
    pub fn new(gpu: &Arc<Gpu>, scratch: &Scratch, problem: &Problem) -> Result<Option<Self>> {
        let Some(source) = kernels::pack(gpu, problem) else { return Ok(None) };
        let limit = MOST_SCRATCH.min(gpu.limits.max_storage_range).min(gpu.limits.max_allocation);
        let (token_bytes, tile) = (problem.columns * 2, kernels::WIDEST_TILE);
        let in_whole_tiles = |bytes| bytes / token_bytes / tile * tile;
        let tokens = problem.tokens.next_multiple_of(PACK_TILE.tokens.into());
        let needed = tokens.min(in_whole_tiles(limit)) * token_bytes;
        if needed == 0 {
            return Ok(None);
        }
        let size = needed.next_power_of_two().max(LEAST_SCRATCH).min(limit);
        let Some(scratch) = scratch.grown_to(gpu, size)? else { return Ok(None) };
        let fits = tokens <= scratch.size() / token_bytes;
        let most_tokens = if fits { tokens } else { in_whole_tiles(scratch.size()) };
        if most_tokens == 0 {
            return Ok(None);
        }
        Ok(Some(Self { kernel: gpu.kernel(&source)?, scratch, most_tokens }))
    }

    /// Gives the packed x, for the next dispatch alone.
    ///
    /// # Safety
    /// The recorder must be for the compute queue, and `self` must outlive the work. `x` must cover
    /// `shape`, whose `tokens` and `columns` these are, and have no more than `most_tokens`.
    pub unsafe fn record(
        &self,
        recorder: &mut Recorder<'_>,
        x: DescriptorBufferInfo,
        shape: &[u32],
        [tokens, columns]: [u32; 2],
    ) -> Result<DescriptorBufferInfo> {
        let (buffer, range) = (self.scratch.raw(), self.scratch.size());
        let packed = DescriptorBufferInfo { buffer, offset: 0, range };
        let workgroups = [tokens.div_ceil(PACK_TILE.tokens), columns / PACK_TILE.columns];
        // SAFETY: the caller's contract, and the scratch holds whole tiles of that many tokens.
        unsafe {
            // An earlier matmul may still be reading the scratch, even one that this does not wait for.
            recorder.finish_shaders();
            recorder.dispatch(&self.kernel, &[x, x, packed, x], shape, workgroups)?;
            recorder.finish_shaders();
        }
        Ok(packed)
    }
}
