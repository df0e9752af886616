//! Decides whether mapped experts stay in the page cache, for the CPU, beside their copy in the RAM cache.
//!
//! Where both do not fit, the copy takes the pages' place once the CPU is known to lose. From then on
//! a trial of the CPU would read from the disk, so there is none.

use std::sync::Arc;

use super::layers::ExpertLayer;
use crate::ggml::{Ggml, Tensor};
use crate::mapped::RamTier;
use crate::settings;

/// RAM for this many times the experts holds their pages, their copy and the RAM cache's margin.
const TWICE: f64 = 2.3;

pub struct Pages {
    pub tier: Arc<RamTier>,
    /// Of the layers whose small batches the GPU can take.
    weights: Vec<Tensor>,
    fit_twice: bool,
}

impl Pages {
    /// # Safety
    /// The layers' weights must be alive.
    pub unsafe fn new(ggml: &Ggml, tier: Arc<RamTier>, layers: &[&ExpertLayer]) -> Self {
        let at_home = layers.iter().filter(|layer| layer.is_at_home);
        let weights: Vec<_> = at_home.flat_map(|it| &it.matmuls).map(|op| op.weight).collect();
        // SAFETY: the caller's contract.
        let bytes: usize = weights.iter().map(|&it| unsafe { (ggml.nbytes)(it) }).sum();
        let copies = (sluice::available_ram() + tier.info().pinned_bytes) as f64 / bytes as f64;
        let (is_forced, has_no_copy) = settings::get()
            .map_or((false, true), |it| (it.expert_cache == Some(true), it.ram == Some(0)));
        // Pages that are locked, or on tmpfs, do not count as available.
        if is_forced || (copies < 1.0 && !has_no_copy && !tier.are_in_page_cache(&weights)) {
            tier.set_read_by_cpu(&weights, false);
        }
        Self { tier, weights, fit_twice: copies >= TWICE || has_no_copy }
    }

    /// Whether the pages may have left the page cache, which rules the CPU out.
    pub fn have_left_cpu(&self) -> bool {
        !self.tier.are_read_by_cpu(&self.weights)
    }

    pub fn note_that_cpu_has_lost(&self) {
        if !self.fit_twice && !self.have_left_cpu() {
            self.tier.set_read_by_cpu(&self.weights, false);
        }
    }

    pub fn return_to_cpu(&self) {
        self.tier.set_read_by_cpu(&self.weights, true);
    }
}
