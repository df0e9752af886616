//! Intel's top-down metrics, from Ice Lake on. The kernel's `topdown.txt` has the rules.
//!
//! They are no counters, but fractions of `slots` in one register. So the kernel only opens them in
//! a group that `slots` leads, and only a system call turns them into counts.

use std::ops::RangeInclusive;

use super::machine::{Machine, Pmu};
use super::recipe::{Part, Pool};

/// The kernel's encodings all have event 0, and differ in the unit mask.
const SLOTS: u64 = 0x0400;
const METRICS: RangeInclusive<u64> = 0x8000..=0x8700;

/// What the kernel calls them, on the CPUs that have them.
pub(super) const NAMES: [&str; 9] = [
    "slots",
    "topdown-retiring",
    "topdown-bad-spec",
    "topdown-fe-bound",
    "topdown-be-bound",
    "topdown-heavy-ops",
    "topdown-br-mispredict",
    "topdown-fetch-lat",
    "topdown-mem-bound",
];

/// Moves `part` to the pool of top-down events, if it is one.
pub(super) fn place(machine: &Machine, part: &mut Part) {
    let config = part.config[0];
    let is_encoded_so = config == SLOTS || METRICS.contains(&config) && config & 0xff == 0;
    let has_slots = |pmu: &Pmu| {
        pmu.is_core && pmu.number == part.kind && matches!(pmu.alias("slots"), Ok(Some(_)))
    };
    if is_encoded_so && machine.pmus().unwrap_or_default().iter().any(has_slots) {
        (part.pool, part.leader) = (Pool::TopDown(part.kind), Some(SLOTS));
    }
}
