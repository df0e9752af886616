//! Event names, in `perf stat`'s spelling.

use crate::error::{Result, error};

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

/// What the kernel is asked to count, in the numbers of `perf_event_open(2)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Event {
    Hardware(u64),
    Software(u64),
    Cache(u64),
}

/// Each event's names, at the index that is its number.
const HARDWARE: [&[&str]; 10] = [
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];
const SOFTWARE: [&[&str]; 7] = [
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
];
const CACHES: [&str; 7] = ["l1-dcache", "l1-icache", "llc", "dtlb", "itlb", "branch", "node"];
/// Each operation's name for all accesses, and for misses.
const CACHE_OPERATIONS: [&[&str]; 3] =
    [&["loads", "load-misses"], &["stores", "store-misses"], &["prefetches", "prefetch-misses"]];

impl Event {
    pub const PAGE_FAULTS: Self = Self::Software(2);
    pub const CONTEXT_SWITCHES: Self = Self::Software(3);
    pub const MIGRATIONS: Self = Self::Software(4);
    pub const MINOR_FAULTS: Self = Self::Software(5);
    pub const MAJOR_FAULTS: Self = Self::Software(6);

    pub fn parse(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        let number = |table: &[&[&str]]| {
            (0..).zip(table).find(|(_, names)| names.contains(&&*name)).map(|(n, _)| n)
        };
        (number(&HARDWARE).map(Self::Hardware))
            .or_else(|| number(&SOFTWARE).map(Self::Software))
            .or_else(|| Self::parse_cache(&name))
            .ok_or_else(|| {
                let examples = BASIC_EVENTS.join(", ");
                error!(
                    InvalidArgument,
                    "{:?} is not a known event; events are spelled like {examples}",
                    text.trim()
                )
            })
    }

    fn parse_cache(name: &str) -> Option<Self> {
        let (cache, rest) = (0..)
            .zip(CACHES)
            .find_map(|(n, cache)| Some((n, name.strip_prefix(cache)?.strip_prefix('-')?)))?;
        (0..).zip(CACHE_OPERATIONS).find_map(|(operation, names)| {
            let result = names.iter().position(|&known| known == rest)? as u64;
            Some(Self::Cache(cache | operation << 8 | result << 16))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_give_the_kernels_numbers() {
        assert_eq!(Event::parse(" CPU-Cycles "), Ok(Event::Hardware(0)));
        assert_eq!(Event::parse("branch-misses"), Ok(Event::Hardware(5)));
        assert_eq!(Event::parse("cs"), Ok(Event::CONTEXT_SWITCHES));
        assert_eq!(Event::parse("dTLB-load-misses"), Ok(Event::Cache(0x1_0003)));
        assert_eq!(Event::parse("LLC-stores"), Ok(Event::Cache(0x0102)));
        assert!(Event::parse("cylces").unwrap_err().to_string().contains("\"cylces\""));
    }
}
