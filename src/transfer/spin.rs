//! How long a thread spins for its next piece of work before it sleeps.

use std::time::{Duration, Instant};

use crate::gpu::{AdapterKind, Gpu};
use crate::os;

/// Longer than a layer, and than the gap between two tokens.
const LONGEST_SPIN: Duration = Duration::from_millis(3);
/// A spinning thread offers its core this often, in case another has work.
const SPINS_PER_YIELD: u32 = 64;
/// Up to about half a microsecond, in which the other thread of the core has it to itself.
const PAUSES_PER_SPIN: u32 = 8;

pub(crate) struct Spinner {
    limit: Duration,
    since: Instant,
    spins: u32,
}

impl Spinner {
    /// It never spins where that would take a core from a CPU driver, or the host's last one.
    pub fn new(gpu: &Gpu) -> Self {
        let has_cores = gpu.adapter.kind != AdapterKind::Cpu && os::usable_cpus() > 2;
        let limit = if has_cores { LONGEST_SPIN } else { Duration::ZERO };
        Self { limit, since: Instant::now(), spins: 0 }
    }

    /// There has just been work.
    pub fn restart(&mut self) {
        self.since = Instant::now();
    }

    /// Spins once, or gives `false` when it is time to sleep.
    pub fn spin(&mut self) -> bool {
        self.spins = self.spins.wrapping_add(1);
        if self.spins.is_multiple_of(SPINS_PER_YIELD) {
            std::thread::yield_now();
        }
        (0..PAUSES_PER_SPIN).for_each(|_| std::hint::spin_loop());
        self.since.elapsed() < self.limit
    }
}
