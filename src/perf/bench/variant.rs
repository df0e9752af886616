//! The functions that a benchmark measures.

use std::collections::HashMap;

use crate::error::{Result, ensure};
use crate::perf::region::region_name;

/// Does some work the given number of times, which may be 0.
pub type Loop<'a> = Box<dyn FnMut(u64) -> Result<()> + 'a>;

/// One of the functions that [`bench`](super::bench) compares.
#[non_exhaustive]
pub struct Variant<'a> {
    /// Its name in reports.
    pub name: String,
    /// The work. What it does outside its loop is not counted.
    pub function: Loop<'a>,
    /// The same loop with nothing in it, if that costs enough to be taken off.
    pub empty_loop: Option<Loop<'a>>,
    /// What one call moves, for the rate `GB/s`.
    pub bytes: Option<f64>,
    /// What one call computes, for the rate `GFLOP/s`.
    pub flops: Option<f64>,
}

impl<'a> Variant<'a> {
    /// A variant that calls `work` in a loop, and keeps its result from being optimised away.
    pub fn new<T>(name: &str, mut work: impl FnMut() -> T + 'a) -> Self {
        let function = Box::new(move |calls| {
            (0..calls).for_each(|_| drop(std::hint::black_box(work())));
            Ok(())
        });
        Self { name: name.to_owned(), function, empty_loop: None, bytes: None, flops: None }
    }

    pub(super) fn amounts(&self) -> impl Iterator<Item = (&'static str, f64)> {
        let amounts = [("bytes", self.bytes), ("flops", self.flops)].into_iter();
        amounts.filter_map(|(name, amount)| Some((name, amount?)))
    }
}

/// Checks the variants, and gives each a name of its own, by which a saved report finds it again.
pub(super) fn prepare(variants: &mut [Variant<'_>]) -> Result<()> {
    ensure!(!variants.is_empty(), InvalidArgument, "a benchmark needs at least one variant");
    let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
    for variant in variants {
        let name = region_name(Some(&variant.name))?.to_string_lossy().into_owned();
        for (what, amount) in variant.amounts() {
            let is_valid = amount.is_finite() && amount >= 0.0;
            ensure!(is_valid, InvalidArgument, "the {what} of {name} are {amount}");
        }
        by_name.entry(name).or_default().push(variant);
    }
    for (name, namesakes) in by_name {
        let is_alone = namesakes.len() == 1;
        for (number, variant) in (1..).zip(namesakes) {
            variant.name = if is_alone { name.clone() } else { format!("{name} #{number}") };
        }
    }
    Ok(())
}
