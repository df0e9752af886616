//! What both ways into the cache change.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::directory::Directory;
use super::pools::{Layer, Pools};
use super::residents::Residents;
use super::types::ExpertStats;
use crate::transfer::Region;

pub(super) struct Contents {
    /// One for each pool.
    pub directories: Vec<Directory>,
    pub stats: ExpertStats,
    /// Whether some slot may lack its expert, since a file could not be read.
    pub has_failed_read: Arc<AtomicBool>,
    /// `None` unless experts come from files.
    residents: Option<Residents>,
}

impl Contents {
    pub fn new(pools: &Pools, residents: Option<Residents>) -> Self {
        let stats = ExpertStats { gpu_bytes: pools.gpu_bytes(), ..ExpertStats::default() };
        Self { directories: pools.directories(), stats, has_failed_read: Arc::default(), residents }
    }

    /// After a failed read, empties the cache. That is rare, and simpler than finding the slots.
    pub fn recover_from_failed_read(&mut self) {
        if self.has_failed_read.swap(false, Ordering::SeqCst) {
            self.directories.iter_mut().for_each(Directory::forget_all);
        }
    }

    pub fn update_residents(&mut self) {
        let sent = self.stats.misses + self.stats.guesses;
        self.residents.iter_mut().for_each(|it| it.update(&self.directories, sent));
    }

    /// An access saves the whole layer, less the misses that are counted after it.
    pub fn count_access(&mut self, layer: &Layer) {
        self.stats.saved_bytes += u64::from(layer.experts) * layer.expert_size;
    }

    pub fn count_uses(&mut self, layer: &Layer, hits: u64, misses: u64) {
        self.stats.hits += hits;
        self.stats.misses += misses;
        self.stats.saved_bytes = self.stats.saved_bytes.saturating_sub(misses * layer.expert_size);
    }

    pub fn count_uploads(&mut self, uploads: &[Region<'_>]) {
        self.stats.copies += uploads.len() as u64;
        self.stats.sent_bytes += uploads.iter().map(|upload| upload.size).sum::<u64>();
    }
}
