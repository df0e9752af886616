//! Host memory of each kind that transfers tell apart.

use std::ops::Range;

use memmap2::{MmapMut, MmapRaw};
use sluice::{Device, Pinned};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Ordinary,
    Pinned,
    Registered,
}

pub const KINDS: [Kind; 3] = [Kind::Ordinary, Kind::Pinned, Kind::Registered];

pub struct HostMemory {
    data: *mut u8,
    // In this order, so that pages are unpinned before they are unmapped.
    _pinned: Option<Pinned>,
    _mapping: Option<MmapRaw>,
}

impl HostMemory {
    pub fn new(device: &Device, kind: Kind, bytes: &[u8]) -> Self {
        let size = bytes.len();
        let mapping =
            (kind != Kind::Pinned).then(|| MmapRaw::from(MmapMut::map_anon(size).unwrap()));
        let (data, pinned) = match mapping.as_ref().map(MmapRaw::as_mut_ptr) {
            None => {
                let pinned = device.allocate_pinned(size as u64).unwrap();
                (pinned.data(), Some(pinned))
            }
            Some(data) if kind == Kind::Registered => {
                // Only the middle, so that some transfers are partly direct and partly staged.
                let (start, length) = (data.wrapping_add(size / 8 + 1), size as u64 * 3 / 4);
                (data, Some(unsafe { device.register_pinned(start, length) }.unwrap()))
            }
            Some(data) => (data, None),
        };
        unsafe { data.copy_from(bytes.as_ptr(), size) };
        Self { data, _pinned: pinned, _mapping: mapping }
    }

    pub fn slice(&self, range: &Range<usize>) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.data.wrapping_add(range.start), range.len())
    }
}
