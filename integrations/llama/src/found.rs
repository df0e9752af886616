//! The report's line on where the bytes of mapped weights were found.

use sluice::{TierStats, TransferStats, format_size};

use crate::mapped::RamTier;
use crate::messages;

/// In the RAM cache, in the page cache and on the disk.
#[derive(Clone, Copy, Default)]
pub struct Found([TierStats; 3]);

impl Found {
    pub fn of(stats: &TransferStats) -> Self {
        Self([stats.from_ram_cache, stats.from_page_cache, stats.from_disk])
    }

    /// Adds what has happened from `earlier` to `later`.
    pub fn add_between(&mut self, earlier: &Self, later: &Self) {
        for ((sum, earlier), later) in self.0.iter_mut().zip(earlier.0).zip(later.0) {
            sum.hits += later.hits - earlier.hits;
            sum.bytes += later.bytes - earlier.bytes;
        }
    }

    pub fn say(&self, subject: &str, ram: Option<&RamTier>) {
        let Some(info) = ram.map(RamTier::info) else { return };
        let [ram, pages, disk] = self.0.map(|it| format!("{} hits, {} bytes", it.hits, it.bytes));
        messages::say(format_args!(
            "{subject}: RAM cache {ram}; page cache {pages}; disk {disk}; the RAM cache holds {} of {}",
            format_size(info.cached_bytes),
            format_size(info.wanted_bytes),
        ));
    }
}
