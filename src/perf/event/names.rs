//! The names that mean the same on every machine.

use std::fmt;

use crate::trace::totals::Total;

/// The events that are counted when none are named.
pub const BASIC_EVENTS: [&str; 7] = [
    "cycles",
    "instructions",
    "cache-misses",
    "dTLB-load-misses",
    "branch-misses",
    "page-faults",
    "context-switches",
];

/// The names that stand for several events in a list.
pub const SETS: [(&str, &[&str]); 2] = [
    ("default", &BASIC_EVENTS),
    (
        "gpu",
        &[
            "gpu-transfer-time",
            "gpu-compute-time",
            "wait-time",
            "uploaded-bytes",
            "downloaded-bytes",
        ],
    ),
];

pub const TIMER: &str = "duration_time";

/// Sluice's own counters.
pub const TOTALS: [(&str, Total); 6] = [
    ("uploaded-bytes", Total::UploadedBytes),
    ("downloaded-bytes", Total::DownloadedBytes),
    ("gpu-busy-time", Total::GpuBusyNs),
    ("gpu-transfer-time", Total::GpuTransferNs),
    ("gpu-compute-time", Total::GpuComputeNs),
    ("wait-time", Total::WaitNs),
];

/// An event of the kernel's own, in the numbers of `perf_event_open(2)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generic {
    Hardware(u64),
    Software(u64),
    Cache(u64),
}

/// Each entry's names, at the index that is its number.
type Table = &'static [&'static [&'static str]];

const HARDWARE: Table = &[
    &["cycles", "cpu-cycles", "PAPI_TOT_CYC"],
    &["instructions", "PAPI_TOT_INS"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions", "PAPI_BR_INS"],
    &["branch-misses", "PAPI_BR_MSP"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles", "PAPI_REF_CYC"],
];
const SOFTWARE: Table = &[
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
    &[],
    &[],
    &["cgroup-switches"],
];
const CACHES: Table = &[
    &["L1-dcache", "l1d", "l1-data"],
    &["L1-icache", "l1i", "l1-instruction"],
    &["LLC"],
    &["dTLB", "data-tlb"],
    &["iTLB", "instruction-tlb"],
    &["branch", "bpu", "btb"],
    &["node"],
];
/// The first is for all accesses, and the second goes before a result.
const OPERATIONS: Table =
    &[&["loads", "load", "read"], &["stores", "store", "write"], &["prefetches", "prefetch"]];
const RESULTS: Table = &[&["", "refs", "access", "ops"], &["misses", "miss"]];

/// A name without its letter case and its separators.
pub fn squashed(name: &str) -> String {
    let kept = name.chars().filter(|c| !c.is_whitespace() && !"-_".contains(*c));
    kept.flat_map(char::to_lowercase).collect()
}

fn numbered(table: Table) -> impl Iterator<Item = (u64, String)> {
    (0..).zip(table).flat_map(|(number, names)| names.iter().map(move |n| (number, squashed(n))))
}

/// Each way in which `text` starts with a name of the table, and what follows it.
fn prefixes(table: Table, text: &str) -> impl Iterator<Item = (u64, &str)> {
    numbered(table).filter_map(|(number, name)| Some((number, text.strip_prefix(&name)?)))
}

impl Generic {
    pub const CPU_CLOCK: Self = Self::Software(0);
    pub const TASK_CLOCK: Self = Self::Software(1);
    pub const PAGE_FAULTS: Self = Self::Software(2);
    pub const CONTEXT_SWITCHES: Self = Self::Software(3);
    pub const MINOR_FAULTS: Self = Self::Software(5);
    pub const MAJOR_FAULTS: Self = Self::Software(6);

    pub fn named(name: &str) -> Option<Self> {
        let name = squashed(name);
        let number = |table, name: &str| numbered(table).find(|(_, known)| known == name);
        let cache = || {
            prefixes(CACHES, &name).find_map(|(cache, rest)| {
                // With no operation, loads are meant.
                let bare = (!rest.is_empty()).then_some((0, rest));
                prefixes(OPERATIONS, rest).chain(bare).find_map(|(operation, rest)| {
                    Some(Self::Cache(cache | operation << 8 | number(RESULTS, rest)?.0 << 16))
                })
            })
        };
        (number(HARDWARE, &name).map(|(number, _)| Self::Hardware(number)))
            .or_else(|| number(SOFTWARE, &name).map(|(number, _)| Self::Software(number)))
            .or_else(cache)
    }

    /// Whether it only happens in the kernel, so that a count of user mode would be a silent zero.
    pub fn is_kernel_only(self) -> bool {
        matches!(self, Self::Software(3 | 4 | 11))
    }
}

impl fmt::Display for Generic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Hardware(number) => f.write_str(HARDWARE[number as usize][0]),
            Self::Software(number) => f.write_str(SOFTWARE[number as usize][0]),
            Self::Cache(number) => {
                let [cache, operation, is_miss, ..] = number.to_le_bytes().map(usize::from);
                let result = if is_miss == 1 { "-misses" } else { "" };
                write!(f, "{}-{}{result}", CACHES[cache][0], OPERATIONS[operation][is_miss])
            }
        }
    }
}

pub fn generic_events() -> impl Iterator<Item = Generic> {
    let numbers = |table: Table| (0..).zip(table).filter(|(_, n)| !n.is_empty()).map(|(n, _)| n);
    let caches = numbers(CACHES).flat_map(move |cache| {
        numbers(OPERATIONS).flat_map(move |op| [0, 1].map(|miss| cache | op << 8 | miss << 16))
    });
    (numbers(HARDWARE).map(Generic::Hardware))
        .chain(numbers(SOFTWARE).map(Generic::Software))
        .chain(caches.map(Generic::Cache))
}

/// Every name that needs no look at the machine.
pub fn fixed_names() -> impl Iterator<Item = String> {
    let aliases = HARDWARE.iter().chain(SOFTWARE).flat_map(|names| names.iter().skip(1).copied());
    let own = TOTALS.iter().map(|&(name, _)| name).chain([TIMER]).chain(SETS.map(|set| set.0));
    generic_events().map(|event| event.to_string()).chain(aliases.chain(own).map(str::to_owned))
}

/// "; did you mean X?" for the nearest of `known`, or nothing if none is near.
pub fn nearest(name: &str, known: impl IntoIterator<Item = String>) -> String {
    // One wrong letter in three is still a slip.
    const LEAST_CLOSENESS: f64 = 0.66;
    // Long enough for any name, and the comparison's cost grows with it.
    let name: String = squashed(name).chars().take(100).collect();
    if ["time", "timer", "seconds"].contains(&&*name) {
        return format!("; did you mean {TIMER}?");
    }
    let closeness = |known: &String| {
        let known = squashed(known);
        let is_part = name.len() > 3 && known.contains(&name);
        strsim::normalized_damerau_levenshtein(&name, &known) + if is_part { 0.2 } else { 0.0 }
    };
    let scored = known.into_iter().map(|known| (closeness(&known), known));
    let best = scored.filter(|near| near.0 >= LEAST_CLOSENESS).min_by(|a, b| b.0.total_cmp(&a.0));
    best.map(|(_, known)| format!("; did you mean {known}?")).unwrap_or_default()
}
