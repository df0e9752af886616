//! The bounded pinned memory that ordinary memory passes through.

use std::sync::Arc;

use crate::error::{ErrorKind, Result};
use crate::gpu::{Buffer, Gpu, Placement};
use crate::log::LogLevel;
use crate::settings::format_size;

pub(super) const SMALLEST: u64 = 64 << 10;
/// A slot for each worker to fill, and as many on their way over the link.
const FEWEST_SLOTS: u64 = 16;

/// One buffer, cut into equal slots.
pub(super) struct Staging {
    pub buffer: Buffer,
    pub address: usize,
    pub slot_size: u64,
}

impl Staging {
    /// Takes less than `size` if that much cannot be pinned.
    pub fn allocate(gpu: &Arc<Gpu>, size: u64) -> Result<Self> {
        let largest_slot = (super::copy::tune("T_SLOT", 8192) as u64) << 10;
        let mut attempt = size.min(gpu.limits.max_allocation);
        loop {
            let slot_size = (attempt / FEWEST_SLOTS).min(largest_slot) & !0xfff;
            match Buffer::allocate(gpu, attempt / slot_size * slot_size, Placement::Host) {
                Ok(buffer) => {
                    let address = buffer.mapped().expect("host memory is mapped");
                    return Ok(Self { buffer, address, slot_size });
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

    pub fn slot_offsets(&self) -> impl Iterator<Item = u64> {
        (0..self.buffer.size() / self.slot_size).map(|slot| slot * self.slot_size)
    }
}
