//! The bounded pinned memory that ordinary memory passes through.

use std::sync::Arc;

use crate::error::{ErrorKind, Result, ensure};
use crate::gpu::{Buffer, Gpu, Placement};
use crate::log::LogLevel;
use crate::settings::format_size;

const DEFAULT: u64 = 256 << 20;
/// With unified memory, little passes through staging.
const DEFAULT_IF_UNIFIED: u64 = 32 << 20;
const SMALLEST: u64 = 64 << 10;
/// A piece for each worker to fill, and as many on their way over the link.
const FEWEST_PIECES: u64 = 16;
/// Each submission leaves the link idle for some microseconds, which a piece this long hides.
const LARGEST_PIECE: u64 = 16 << 20;
pub(super) const PAGE: u64 = 4096;

pub(super) struct Staging {
    pub buffer: Buffer,
    pub address: usize,
    pub largest_piece: u64,
}

impl Staging {
    /// Takes less than `size` if that much cannot be pinned.
    pub fn allocate(gpu: &Arc<Gpu>, size: Option<u64>) -> Result<Self> {
        let size =
            size.unwrap_or(if gpu.has_unified_memory() { DEFAULT_IF_UNIFIED } else { DEFAULT });
        ensure!(
            size >= SMALLEST,
            InvalidArgument,
            "a staging size of {size} bytes is too small; the least is {}",
            format_size(SMALLEST)
        );
        let mut attempt = size.min(gpu.limits.max_allocation);
        loop {
            match Buffer::allocate(gpu, attempt / PAGE * PAGE, Placement::Host) {
                Ok(buffer) => {
                    let message = format!("staging is in {}", buffer.describe_memory());
                    gpu.log.write(LogLevel::Info, &message);
                    let address = buffer.mapped().expect("host memory is mapped");
                    let largest_piece = (attempt / FEWEST_PIECES).min(LARGEST_PIECE) / PAGE * PAGE;
                    return Ok(Self { buffer, address, largest_piece });
                }
                Err(cause) if cause.kind() == ErrorKind::OutOfMemory && attempt / 2 >= SMALLEST => {
                    attempt /= 2;
                    let message = format!("staging: {cause}; trying {}", format_size(attempt));
                    gpu.log.write(LogLevel::Warning, &message);
                }
                Err(cause) => return Err(cause.within("staging memory")),
            }
        }
    }
}
