//! The rates that a handle derives when it has both of their terms.

use super::event::{TIMER, TOTALS, squashed};

/// As events' names end. A rate's name without any finds the first of these that a handle has.
const MODES: [&str; 8] = ["", ":u", ":k", ":uk", ":h", ":uh", ":kh", ":ukh"];

pub(super) struct KnownRate {
    pub name: &'static str,
    pub numerator: &'static str,
    pub denominator: &'static str,
    pub scale: f64,
}

impl KnownRate {
    /// Its name, and those of its terms, with `modes` such as `:u`.
    pub fn in_modes(&self, modes: &str) -> (String, [String; 2]) {
        let with_modes = |name| format!("{name}{modes}");
        (with_modes(self.name), [self.numerator, self.denominator].map(with_modes))
    }

    pub fn in_all_modes(&self) -> impl Iterator<Item = (String, [String; 2])> {
        let count = if self.denominator == TIMER { 1 } else { MODES.len() };
        MODES[..count].iter().map(|modes| self.in_modes(modes))
    }
}

const fn ratio(
    name: &'static str,
    numerator: &'static str,
    denominator: &'static str,
) -> KnownRate {
    KnownRate { name, numerator, denominator, scale: 1.0 }
}

const fn billions_a_second(name: &'static str, numerator: &'static str) -> KnownRate {
    KnownRate { name, numerator, denominator: TIMER, scale: 1e-9 }
}

/// Rates of events, which a list of events may name in place of their terms.
pub(super) const OF_EVENTS: [KnownRate; 6] = [
    ratio("ipc", "instructions", "cycles"),
    ratio("cache-miss-ratio", "cache-misses", "cache-references"),
    ratio("branch-miss-ratio", "branch-misses", "branches"),
    ratio("L1-dcache-miss-ratio", "L1-dcache-load-misses", "L1-dcache-loads"),
    ratio("LLC-miss-ratio", "LLC-load-misses", "LLC-loads"),
    ratio("dTLB-miss-ratio", "dTLB-load-misses", "dTLB-loads"),
];

pub(super) const OF_AMOUNTS: [KnownRate; 4] = [
    billions_a_second("GB/s", "bytes"),
    billions_a_second("GFLOP/s", "flops"),
    billions_a_second("upload-GB/s", "uploaded-bytes"),
    billions_a_second("download-GB/s", "downloaded-bytes"),
];

pub(super) fn all() -> impl Iterator<Item = &'static KnownRate> {
    OF_EVENTS.iter().chain(&OF_AMOUNTS)
}

/// The rate that `name` stands for, and the modes that follow it.
pub(super) fn named(name: &str) -> Option<(&'static KnownRate, &str)> {
    let (name, modes) = name.split_at(name.find(':').unwrap_or(name.len()));
    all().find(|rate| squashed(rate.name) == squashed(name)).map(|rate| (rate, modes))
}

pub(super) fn names() -> impl Iterator<Item = String> {
    OF_EVENTS.iter().map(|rate| rate.name.to_owned())
}

/// The events that an item of a list stands for: a rate's two terms, or else itself.
pub(super) fn terms_of(item: &str) -> Vec<String> {
    match named(item).filter(|(rate, _)| rate.denominator != TIMER) {
        Some((rate, modes)) => rate.in_modes(modes).1.into(),
        None => vec![item.to_owned()],
    }
}

/// A list in which each rate of amounts has given way to its event, before its slash is taken for
/// a PMU's. The host's values need no listing.
pub(super) fn without_slashes(list: &str) -> String {
    let replace = |item| match OF_AMOUNTS.iter().find(|rate| squashed(rate.name) == squashed(item))
    {
        Some(rate) if TOTALS.iter().any(|&(name, _)| name == rate.numerator) => rate.numerator,
        Some(_) => "",
        None => item,
    };
    list.split(',').map(replace).collect::<Vec<_>>().join(",")
}
