//! What a device's transfers have moved.

use crate::ram::Tier;

/// Bytes of the transfers that have started, since the device was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransferStats {
    /// To the GPU.
    pub uploaded_bytes: u64,
    /// From the GPU.
    pub downloaded_bytes: u64,
    /// Of both, those that the GPU copied from or to pinned memory.
    pub direct_bytes: u64,
    /// Of both, those that went through staging.
    pub staged_bytes: u64,
    /// Of both, those that the CPU copied in unified memory.
    pub in_place_bytes: u64,
    /// The uploads from files that were found in the RAM cache.
    pub from_ram_cache: TierStats,
    /// Those that were found in the page cache.
    pub from_page_cache: TierStats,
    /// Those that were read from the disk.
    pub from_disk: TierStats,
}

/// What uploads from files have found in one place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TierStats {
    /// Each is one tensor of an expert, or a piece of a weight.
    pub hits: u64,
    /// Their bytes.
    pub bytes: u64,
}

impl TransferStats {
    pub(super) fn count_uploads(&mut self, direct: u64, staged: u64) {
        self.uploaded_bytes += direct + staged;
        self.direct_bytes += direct;
        self.staged_bytes += staged;
    }

    pub(super) fn count_found(&mut self, tier: Tier, bytes: u64) {
        let counts = match tier {
            Tier::RamCache => &mut self.from_ram_cache,
            Tier::PageCache => &mut self.from_page_cache,
            Tier::Disk => &mut self.from_disk,
        };
        (counts.hits, counts.bytes) = (counts.hits + 1, counts.bytes + bytes);
    }
}
