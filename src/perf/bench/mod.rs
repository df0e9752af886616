//! Benchmarks functions: a warm-up, then alternating rounds, then figures for one call.
//!
//! A *run* is one timed batch of calls, and a *round* is one run of each variant. A *pass* is all
//! rounds for the events that the CPU can count at once.

mod calibration;
mod pass;

use std::time::Duration;

use pass::{Column, Pass, Rounds};

use super::counter::{Opened, Scope, plan_passes};
use super::event::Event;
use super::event_list::parse_events;
use super::region::{BenchRuns, Perf, region_name};
use super::results::Results;
use crate::error::{Result, ensure};

const DEFAULT_SECONDS: f64 = 0.4;
const MOST_SECONDS: f64 = 3600.0;
const WARM_UP_SHARE: f64 = 0.1;

/// Does some work the given number of times, which may be 0.
pub type Loop<'a> = Box<dyn FnMut(u64) -> Result<()> + 'a>;

/// How [`bench`] measures.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct BenchConfig {
    /// As in [`PerfConfig`](super::PerfConfig).
    pub events: Option<String>,
    /// Which threads are counted.
    pub scope: Scope,
    /// The time to spend on each variant. The default is 0.4. There are at least ten rounds.
    pub seconds: Option<f64>,
}

/// One of the functions that [`bench`] compares.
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

    fn amounts(&self) -> impl Iterator<Item = (&'static str, f64)> {
        let amounts = [("bytes", self.bytes), ("flops", self.flops)].into_iter();
        amounts.filter_map(|(name, amount)| Some((name, amount?)))
    }
}

/// Measures the variants in alternating rounds on this thread, and gives a handle for each that can
/// only be read. Its figures are for one call, less the cost of measuring.
pub fn bench(config: &BenchConfig, mut variants: Vec<Variant<'_>>) -> Result<Vec<Perf>> {
    let seconds = config.seconds.unwrap_or(DEFAULT_SECONDS);
    check(seconds, &mut variants)?;
    let events = parse_events(config.events.as_deref())?;
    let passes = plan_passes(&events)?;
    let warm_up = Duration::from_secs_f64(seconds * WARM_UP_SHARE);
    let each_pass = seconds * (1.0 - WARM_UP_SHARE) * variants.len() as f64 / passes.len() as f64;
    let mut rounds = Rounds::Lasting(Duration::from_secs_f64(each_pass));

    let (mut calls, mut opened) = (Vec::new(), vec![Err(String::new()); events.len()]);
    let (mut times, mut counts) =
        (Vec::new(), vec![vec![Vec::new(); events.len()]; variants.len()]);
    for indices in passes {
        let mut pass = Pass::open(indices.iter().map(|&index| &events[index]), config.scope)?;
        if calls.is_empty() {
            // With the counters on, since breakpoints and tracepoints slow the work.
            calls = calibration::choose_calls(&mut variants, warm_up)?;
        }
        let measured = pass.measure(&mut variants, &calls, rounds)?;
        rounds = Rounds::Exactly(measured[0].seconds.len());
        for (counts, measured) in counts.iter_mut().zip(measured) {
            times.extend((times.len() < variants.len()).then_some(measured.seconds));
            indices.iter().zip(measured.events).for_each(|(&index, column)| counts[index] = column);
        }
        indices.iter().zip(pass.opened).for_each(|(&index, counter)| opened[index] = counter);
    }

    // Any reader of JSON can hold 53 bits.
    let id = fastrand::u64(..1 << 53);
    let finish = |(index, variant): (usize, &Variant<'_>)| {
        let results = collect(variant, &events, &opened, &times[index], &counts[index])?;
        let runs = BenchRuns { id, calls: calls[index] };
        Ok(Perf::finished(region_name(Some(&variant.name))?, results, Some(runs)))
    };
    variants.iter().enumerate().map(finish).collect()
}

/// Also gives a name to those that have none.
fn check(seconds: f64, variants: &mut [Variant<'_>]) -> Result<()> {
    ensure!(!variants.is_empty(), InvalidArgument, "a benchmark needs at least one variant");
    ensure!(
        seconds > 0.0 && seconds <= MOST_SECONDS,
        InvalidArgument,
        "the time for each variant is {seconds} s; give more than 0, and at most an hour"
    );
    for variant in variants {
        variant.name = region_name(Some(&variant.name))?.to_string_lossy().into_owned();
        for (what, amount) in variant.amounts() {
            let (name, is_valid) = (&variant.name, amount.is_finite() && amount >= 0.0);
            ensure!(is_valid, InvalidArgument, "the {what} of {name} are {amount}");
        }
    }
    Ok(())
}

fn collect(
    variant: &Variant<'_>,
    events: &[Event],
    opened: &[Opened],
    times: &[f64],
    counts: &[Column],
) -> Result<Results> {
    let mut results = Results::new(events.iter().cloned().zip(opened.iter().cloned()));
    for (round, &seconds) in times.iter().enumerate() {
        variant.amounts().try_for_each(|(name, amount)| results.add(name, amount))?;
        results.end_run(seconds, |event, _| counts[event][round], true);
    }
    Ok(results)
}
