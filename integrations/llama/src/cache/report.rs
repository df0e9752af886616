//! What a cache has done, for `--report`.

use std::fmt;
use std::time::Duration;

use sluice::{Device, Experts};

use crate::found::Found;
use crate::mapped::RamTier;
use crate::messages;

#[derive(Clone, Copy, Default)]
pub struct Tally {
    moved_bytes: u64,
    pinned_bytes: u64,
    hits: u64,
    misses: u64,
    guesses: u64,
    right_guesses: u64,
    waited: Duration,
    found: Found,
}

impl Tally {
    pub fn add(&mut self, experts: &Experts, device: &Device) {
        let (stats, transfers) = (experts.stats().unwrap_or_default(), device.stats());
        self.moved_bytes += transfers.uploaded_bytes;
        self.pinned_bytes += transfers.direct_bytes;
        self.hits += stats.hits;
        self.misses += stats.misses;
        self.guesses += stats.guesses;
        self.right_guesses += stats.right_guesses;
        self.waited += stats.waited;
        self.found.add_between(&Found::default(), &Found::of(&transfers));
    }

    /// Adds what has happened from `earlier` to `later`.
    fn add_between(&mut self, earlier: &Self, later: &Self) {
        self.moved_bytes += later.moved_bytes - earlier.moved_bytes;
        self.pinned_bytes += later.pinned_bytes - earlier.pinned_bytes;
        self.hits += later.hits.saturating_sub(earlier.hits);
        self.misses += later.misses.saturating_sub(earlier.misses);
        self.guesses += later.guesses.saturating_sub(earlier.guesses);
        self.right_guesses += later.right_guesses.saturating_sub(earlier.right_guesses);
        self.waited += later.waited.saturating_sub(earlier.waited);
        self.found.add_between(&earlier.found, &later.found);
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let percent = |count: u64| 100.0 * count as f64 / (self.hits + self.misses).max(1) as f64;
        write!(
            f,
            "moved {} bytes ({} from pinned memory); {:.1}% of the experts were cached, {:.1}% came on a guess and {:.1}% were missed; {} of {} guesses were right",
            self.moved_bytes,
            self.pinned_bytes,
            percent(self.hits.saturating_sub(self.right_guesses)),
            percent(self.right_guesses),
            percent(self.misses),
            self.right_guesses,
            self.guesses,
        )
    }
}

#[derive(Clone, Copy, Default)]
pub struct Batches {
    pub tokens: u64,
    /// From the start of each until its last experts were on their way.
    pub time: Duration,
}

impl Batches {
    pub fn add(&mut self, other: Self) {
        self.tokens += other.tokens;
        self.time += other.time;
    }

    fn milliseconds_each(&self, time: Duration) -> f64 {
        1e3 * time.as_secs_f64() / self.tokens.max(1) as f64
    }
}

impl fmt::Display for Batches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} tokens at {:.2} ms each", self.tokens, self.milliseconds_each(self.time))
    }
}

/// The batches that have a line of their own.
#[derive(Clone, Copy)]
pub enum BatchKind {
    Prompt,
    Generation,
    /// `auto` has left it to the CPU, but for the whole layers that stay on the GPU.
    BesideCpu,
}

const KIND_NAMES: [&str; 3] = ["prompts", "generation", "whole layers beside the CPU"];

/// One GPU's prompts and generation since the last report.
#[derive(Default)]
pub struct GpuReport {
    kinds: [(Batches, Tally); KIND_NAMES.len()],
    /// The tally after the last pass.
    counted: Tally,
}

impl GpuReport {
    pub fn add(&mut self, kind: BatchKind, batch: Batches, tally: Tally) {
        let (batches, sum) = &mut self.kinds[kind as usize];
        batches.add(batch);
        sum.add_between(&std::mem::replace(&mut self.counted, tally), &tally);
    }

    pub fn say(&mut self, name: &str, ram: Option<&RamTier>) {
        for (kind, (batches, tally)) in KIND_NAMES.iter().zip(std::mem::take(&mut self.kinds)) {
            if tally.hits + tally.misses > 0 {
                let waited = batches.milliseconds_each(tally.waited);
                messages::say(format_args!(
                    "{name}: {kind}: {batches}, {waited:.2} of them waiting for experts; {tally}"
                ));
                tally.found.say(&format!("{name}: {kind}"), ram);
            }
        }
    }
}
