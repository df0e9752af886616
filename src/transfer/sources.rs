//! Finds where the bytes at a host address really are: in pinned memory, in a file, or in ordinary memory.

use std::ops::Range;

use super::pinned_ranges::PinnedRanges;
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

pub(crate) struct Sources {
    pub(super) pinned: PinnedRanges,
    pub ram: RamCache,
}

impl Sources {
    /// How much of a host range, from its start, has one origin. With `reuse`, the RAM cache counts
    /// that as a use.
    pub(super) fn first_stretch(
        &self,
        address: usize,
        size: u64,
        reuse: Option<Reuse>,
    ) -> (u64, Origin) {
        let stretch = self.pinned.first_stretch(address, size);
        if let Some((buffer, offset)) = stretch.pinned {
            return (stretch.size, Origin::Pinned(buffer, offset));
        }
        match WeightFile::first_stretch(address, stretch.size) {
            (size, None) => (size, Origin::Memory),
            (size, Some(file)) => {
                let (size, lease) = self.ram.look_up(address, size, reuse);
                (size, lease.map_or(Origin::File(file), Origin::Cached))
            }
        }
    }

    /// Whether a host range could be sent without waiting for a disk.
    pub fn is_in_memory(&self, mut range: Range<usize>) -> bool {
        while !range.is_empty() {
            let (size, origin) = self.first_stretch(range.start, range.len() as u64, None);
            let end = range.start + size as usize;
            if matches!(origin, Origin::File(file) if !self.ram.is_in_page_cache(&file, range.start..end))
            {
                return false;
            }
            range.start = end;
        }
        true
    }

    /// The pinned buffers under a host range, each with the part of it that the range covers.
    pub fn pinned_parts(&self, data: *const u8, size: u64) -> Vec<(Buffer, Range<u64>)> {
        let (mut parts, mut done) = (Vec::new(), 0);
        while done < size {
            let stretch = self.pinned.first_stretch(data as usize + done as usize, size - done);
            parts.extend(stretch.pinned.map(|(buffer, at)| (buffer, at..at + stretch.size)));
            done += stretch.size;
        }
        parts
    }
}
