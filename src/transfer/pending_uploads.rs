//! Urgent uploads that have yet to be turned into copies, and where each part is copied from.

use std::collections::VecDeque;

use super::Transfers;
use super::region::Region;
use super::sources::Origin;
use crate::file::{Access, Urgency, WeightFile};
use crate::gpu::Buffer;
use crate::ram::{Lease, Reuse, Supply, Tier};

pub(super) enum CopySource {
    Pinned(Buffer, u64),
    /// From a cell of the RAM cache, into which it may still be on its way.
    Cell(Lease),
    /// Through staging memory: by a read of this file, or else by a copy.
    Staged(Option<(WeightFile, Access)>),
}

pub(super) struct PendingUploads<'a> {
    uploads: VecDeque<Region<'a>>,
    /// The bytes at the front that have one source. They are looked up once, however long they wait.
    front: Option<(u64, CopySource)>,
}

impl<'a> PendingUploads<'a> {
    pub fn new(uploads: &[Region<'a>]) -> Self {
        Self { uploads: uploads.iter().copied().collect(), front: None }
    }

    pub fn is_empty(&self) -> bool {
        self.uploads.is_empty()
    }

    /// The first part that has one source.
    pub fn first(
        &mut self,
        transfers: &Transfers,
        reuse: Reuse,
    ) -> Option<(Region<'a>, &CopySource)> {
        let upload = *self.uploads.front()?;
        let (size, source) =
            self.front.get_or_insert_with(|| find_source(transfers, upload, reuse));
        Some((Region { size: *size, ..upload }, source))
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

fn find_source(transfers: &Transfers, upload: Region<'_>, reuse: Reuse) -> (u64, CopySource) {
    let address = upload.host as usize;
    let (size, origin) = transfers.sources.first_stretch(address, upload.size, Some(reuse));
    let (source, tier) = match origin {
        Origin::Pinned(buffer, offset) => return (size, CopySource::Pinned(buffer, offset)),
        Origin::Memory => return (size, CopySource::Staged(None)),
        Origin::Cached(lease) => (CopySource::Cell(lease), Tier::RamCache),
        Origin::File(file) => {
            match transfers.sources.ram.supply(
                &file,
                address..address + size as usize,
                Urgency::Demand,
            ) {
                (Supply::Cell(lease), tier) => (CopySource::Cell(lease), tier),
                (Supply::Mapping, tier) => (CopySource::Staged(None), tier),
                (Supply::Read(access), tier) => (CopySource::Staged(Some((file, access))), tier),
            }
        }
    };
    transfers.stats.lock().count_found(tier, size);
    (size, source)
}
