//! The bounded pinned memory that ordinary memory passes through.

use std::ops::Range;
use std::sync::Arc;

use crate::error::{ErrorKind, Result};
use crate::gpu::{Buffer, Gpu, Placement};
use crate::log::LogLevel;
use crate::settings::format_size;

pub(super) const SMALLEST: u64 = 64 << 10;
/// A piece for each worker to fill, and as many on their way over the link.
const FEWEST_PIECES: u64 = 16;
/// Each submission leaves the link idle for some microseconds, which a piece this long hides.
const LARGEST_PIECE: u64 = 16 << 20;
const PAGE: u64 = 4096;

pub(super) struct Staging {
    pub buffer: Buffer,
    pub address: usize,
    pub largest_piece: u64,
}

impl Staging {
    /// Takes less than `size` if that much cannot be pinned.
    pub fn allocate(gpu: &Arc<Gpu>, size: u64) -> Result<Self> {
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

/// The unused parts of the staging buffer: sorted, and never adjacent.
#[derive(Default)]
pub(super) struct FreeSpace(Vec<Range<u64>>);

impl FreeSpace {
    fn find(&self, size: u64) -> Option<usize> {
        self.0.iter().position(|free| free.end - free.start >= size)
    }

    pub fn has(&self, size: u64) -> bool {
        self.find(size).is_some()
    }

    /// Takes whole pages.
    pub fn take(&mut self, size: u64) -> Option<Range<u64>> {
        let at = self.find(size)?;
        let taken = self.0[at].start..self.0[at].start + size.next_multiple_of(PAGE);
        self.0[at].start = taken.end;
        if self.0[at].is_empty() {
            self.0.remove(at);
        }
        Some(taken)
    }

    pub fn give_back(&mut self, mut range: Range<u64>) {
        let touches = |free: &mut Range<u64>| free.end == range.start || free.start == range.end;
        for neighbour in self.0.extract_if(.., touches).collect::<Vec<_>>() {
            range = range.start.min(neighbour.start)..range.end.max(neighbour.end);
        }
        self.0.insert(self.0.partition_point(|free| free.start < range.start), range);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn space_that_comes_back_out_of_order_is_whole_again() {
        let mut space = FreeSpace::default();
        space.give_back(0..4 * PAGE);
        let [a, b, c] = [1, PAGE + 1, PAGE].map(|size| space.take(size).unwrap());
        assert_eq!((b.clone(), space.take(1)), (PAGE..3 * PAGE, None));
        space.give_back(c);
        space.give_back(a);
        assert!(space.has(PAGE) && !space.has(PAGE + 1));
        space.give_back(b);
        assert_eq!(space.take(4 * PAGE), Some(0..4 * PAGE));
    }
}
