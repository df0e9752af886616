//! The host addresses that a device has pinned.

use std::collections::BTreeMap;
use std::ops::Range;

use parking_lot::{Mutex, RwLock};

use crate::gpu::Buffer;

/// A device's pinned ranges, by address. They never overlap.
#[derive(Default)]
pub(super) struct PinnedRanges {
    pub by_start: RwLock<BTreeMap<usize, Buffer>>,
    /// Held from the check for an overlap until the new range is listed.
    pub importing: Mutex<()>,
}

/// The first stretch of a host range: wholly in one pinned buffer, or wholly outside them.
pub(super) struct Stretch {
    pub size: u64,
    pub pinned: Option<(Buffer, u64)>,
}

impl PinnedRanges {
    pub fn is_clear(&self, range: &Range<usize>) -> bool {
        let first = self.first_stretch(range.start, range.len() as u64);
        first.pinned.is_none() && first.size == range.len() as u64
    }

    pub fn first_stretch(&self, address: usize, size: u64) -> Stretch {
        let ranges = self.by_start.read();
        if let Some((&start, buffer)) = ranges.range(..=address).next_back() {
            let offset = (address - start) as u64;
            if offset < buffer.size() {
                let pinned = Some((buffer.clone(), offset));
                return Stretch { size: size.min(buffer.size() - offset), pinned };
            }
        }
        let gap =
            ranges.range(address..).next().map_or(size, |(&start, _)| (start - address) as u64);
        Stretch { size: size.min(gap), pinned: None }
    }
}
