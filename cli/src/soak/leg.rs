//! One part of a soak run, at whose end nothing is in flight.

use std::sync::atomic::{AtomicU64, Ordering};

use indicatif::ProgressBar;
use sluice::Device;

use super::memory::Pool;

/// What the senders share during a leg.
pub struct Leg<'a> {
    pub device: &'a Device,
    pub pool: &'a Pool,
    /// Counts the bytes that have been compared.
    pub progress: &'a ProgressBar,
    /// The bytes that are still to be sent.
    pub left: AtomicU64,
}

impl Leg<'_> {
    pub fn is_over(&self) -> bool {
        self.left.load(Ordering::Relaxed) == 0
    }

    pub fn end(&self) {
        self.left.store(0, Ordering::Relaxed);
    }

    pub fn count_sent(&self, bytes: u64) {
        let less = |left: u64| Some(left.saturating_sub(bytes));
        _ = self.left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, less);
    }
}
