//! The uploads that the express path has yet to turn into copies, and the way that each part takes.

use std::collections::VecDeque;

use super::Mover;
use super::origin::Origin;
use super::plan::Region;
use crate::file::{Access, Urgency, WeightFile};
use crate::gpu::Buffer;
use crate::ram::{Lease, Reuse, Supply, Tier};

pub(super) enum Way {
    Pinned(Buffer, u64),
    /// From a cell of the RAM cache, into which it may still be on its way.
    Cell(Lease),
    /// Through staging memory: by a read of this file, or else by a copy.
    Staged(Option<(WeightFile, Access)>),
}

pub(super) struct Unposted<'a> {
    uploads: VecDeque<Region<'a>>,
    /// The bytes at the front that go one way. They are looked up once, however long they wait.
    front: Option<(u64, Way)>,
}

impl<'a> Unposted<'a> {
    pub fn new(uploads: &[Region<'a>]) -> Self {
        Self { uploads: uploads.iter().copied().collect(), front: None }
    }

    pub fn is_empty(&self) -> bool {
        self.uploads.is_empty()
    }

    /// The first part that goes one way.
    pub fn first(&mut self, mover: &Mover, reuse: Reuse) -> Option<(Region<'a>, &Way)> {
        let upload = *self.uploads.front()?;
        let (size, way) = self.front.get_or_insert_with(|| choose_way(mover, upload, reuse));
        Some((Region { size: *size, ..upload }, way))
    }

    /// Takes bytes off the first part. Only one that is staged may be taken in several steps.
    pub fn advance(&mut self, size: u64) {
        if let Some((upload, (left, _))) = self.uploads.front_mut().zip(self.front.as_mut()) {
            upload.host = upload.host.wrapping_add(size as usize);
            (upload.offset, upload.size, *left) =
                (upload.offset + size, upload.size - size, *left - size);
        }
        self.front.take_if(|(left, _)| *left == 0);
        self.uploads.pop_front_if(|upload| upload.size == 0);
    }
}

fn choose_way(mover: &Mover, upload: Region<'_>, reuse: Reuse) -> (u64, Way) {
    let address = upload.host as usize;
    let (size, origin) = mover.first_stretch(address, upload.size, Some(reuse));
    let (way, tier) = match origin {
        Origin::Pinned(buffer, offset) => return (size, Way::Pinned(buffer, offset)),
        Origin::Memory => return (size, Way::Staged(None)),
        Origin::Cached(lease) => (Way::Cell(lease), Tier::RamCache),
        Origin::File(file) => {
            match mover.ram.supply(&file, address..address + size as usize, Urgency::Demand) {
                (Supply::Cell(lease), tier) => (Way::Cell(lease), tier),
                (Supply::Mapping, tier) => (Way::Staged(None), tier),
                (Supply::Read(access), tier) => (Way::Staged(Some((file, access))), tier),
            }
        }
    };
    mover.stats.lock().count_found(tier, size);
    (size, way)
}
