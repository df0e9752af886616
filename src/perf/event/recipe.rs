//! What the kernel is asked to count for an event, and on which PMU.

use super::machine::Pmu;
use crate::error::{Result, ensure};

pub(super) const TYPE_HARDWARE: u32 = 0;
pub(super) const TYPE_SOFTWARE: u32 = 1;
pub(super) const TYPE_TRACEPOINT: u32 = 2;
pub(super) const TYPE_CACHE: u32 = 3;
pub(super) const TYPE_RAW: u32 = 4;
pub(super) const TYPE_BREAKPOINT: u32 = 5;

/// What to open for one event. Its count is the sum of the parts, times the scale.
#[derive(Debug, PartialEq)]
pub struct Recipe {
    /// One for each kind of core.
    pub parts: Vec<Part>,
    pub scale: f64,
    pub is_kernel_only: bool,
    /// What it counts on this CPU, where its name does not say.
    pub meaning: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub kind: u32,
    pub config: [u64; 3],
    pub breakpoint_access: u32,
    pub pool: Pool,
    /// The `config` of an event of the same kind that must lead its group.
    pub leader: Option<u64>,
    /// Counts only on this CPU, which is how tests stand in for a kind of core.
    pub cpu: Option<usize>,
}

/// Where an event's counter comes from. Only events of one pool can be read together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pool {
    Software,
    Other(u32),
    /// Intel's register of top-down metrics, on the PMU of that number.
    TopDown(u32),
    KindOfCore(u32),
    AllCores,
}

impl Part {
    pub fn new(kind: u32, config: u64, pool: Pool) -> Self {
        Self { kind, config: [config, 0, 0], breakpoint_access: 0, pool, leader: None, cpu: None }
    }

    pub fn is_breakpoint(&self) -> bool {
        self.kind == TYPE_BREAKPOINT
    }
}

impl Recipe {
    pub fn of(parts: Vec<Part>) -> Self {
        Self { parts, scale: 1.0, is_kernel_only: false, meaning: None }
    }

    /// Whether it counts time, which runs in every mode.
    pub fn is_clock(&self) -> bool {
        self.parts.iter().all(|part| part.kind == TYPE_SOFTWARE && part.config[0] <= 1)
    }
}

pub(super) fn pool_of(pmu: &Pmu, all: &[Pmu]) -> Pool {
    match all.iter().filter(|pmu| pmu.is_core).count() {
        _ if !pmu.is_core => Pool::Other(pmu.number),
        1 => Pool::AllCores,
        _ => Pool::KindOfCore(pmu.number),
    }
}

pub(super) fn check_counts_threads(pmu: &Pmu) -> Result<()> {
    ensure!(
        !pmu.is_uncore,
        Unavailable,
        "the PMU {} counts for a whole socket, not for threads; use perf stat -a",
        pmu.name
    );
    Ok(())
}
