//! Where the bytes of a host range really are.

use super::pinned::PinnedRanges;
use crate::file::WeightFile;
use crate::gpu::Buffer;
use crate::ram::{Lease, RamCache, Reuse};

pub(super) enum Origin {
    /// At an offset of a pinned buffer.
    Pinned(Buffer, u64),
    /// Of a file, and ready in the RAM cache.
    Cached(Lease),
    File(WeightFile),
    Memory,
}

/// How much of a host range, from its start, has one origin. With `reuse`, it counts as a use.
pub(super) fn first_stretch(
    (pinned, ram): (&PinnedRanges, &RamCache),
    address: usize,
    size: u64,
    reuse: Option<Reuse>,
) -> (u64, Origin) {
    let stretch = pinned.first_stretch(address, size);
    if let Some((buffer, offset)) = stretch.pinned {
        return (stretch.size, Origin::Pinned(buffer, offset));
    }
    match WeightFile::first_stretch(address, stretch.size) {
        (size, None) => (size, Origin::Memory),
        (size, Some(file)) => {
            let (size, lease) = ram.look_up(address, size, reuse);
            (size, lease.map_or(Origin::File(file), Origin::Cached))
        }
    }
}
