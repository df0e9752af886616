//! Benchmarks functions: a warm-up, then alternating rounds, then figures for one call.
//!
//! A *run* is one timed batch of calls, and a *round* is one run of each variant. A *pass* is all
//! rounds for the events that the CPU can count at once.

mod calibration;
mod pass;
mod variant;

use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

use calibration::{Batch, calibrate, time_for_rounds};
use pass::{Column, Pass, Rounds, Runs};
pub use variant::{Loop, Variant};

use super::counter::{Opened, Scope, plan_passes};
use super::event::Event;
use super::event_list::parse_events;
use super::region::{BenchRuns, Perf, region_name};
use super::results::Results;
use super::series::median;
use crate::error::{Result, ensure};

const DEFAULT_SECONDS: f64 = 0.4;
const MOST_SECONDS: f64 = 3600.0;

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

/// Measures the variants in alternating rounds on this thread, and gives a handle for each that can
/// only be read. Its figures are for one call, less the cost of measuring.
pub fn bench(config: &BenchConfig, mut variants: Vec<Variant<'_>>) -> Result<Vec<Perf>> {
    let seconds = config.seconds.unwrap_or(DEFAULT_SECONDS);
    ensure!(
        seconds > 0.0 && seconds <= MOST_SECONDS,
        InvalidArgument,
        "the time for each variant is {seconds} s; give more than 0, and at most an hour"
    );
    variant::prepare(&mut variants)?;
    let events = parse_events(config.events.as_deref())?;
    let passes = plan_passes(&events)?;
    let pass_count = passes.len();

    let (mut batches, mut times) = (Vec::new(), Vec::<Vec<f64>>::new());
    let mut opened = vec![Err(String::new()); events.len()];
    let mut counts = vec![vec![Vec::new(); events.len()]; variants.len()];
    for indices in passes {
        let mut pass = Pass::open(indices.iter().map(|&index| &events[index]), config.scope)?;
        let measured;
        if let Some(first) = times.first() {
            measured = pass.measure(&mut variants, &batches, Rounds::Exactly(first.len()))?;
        } else {
            (batches, measured) =
                warm_up_and_measure(&mut pass, &mut variants, seconds, pass_count)?;
            times = measured.iter().map(|runs| runs.seconds.clone()).collect();
        }
        for (counts, measured) in counts.iter_mut().zip(measured) {
            indices.iter().zip(measured.events).for_each(|(&index, column)| counts[index] = column);
        }
        indices.iter().zip(pass.opened).for_each(|(&index, counter)| opened[index] = counter);
    }

    let id = new_id();
    let finish = |(index, variant): (usize, &Variant<'_>)| {
        let results = collect(variant, &events, &opened, &times[index], &counts[index])?;
        let runs = BenchRuns { id, calls: batches[index].calls };
        Ok(Perf::finished(region_name(Some(&variant.name))?, results, Some(runs)))
    };
    variants.iter().enumerate().map(finish).collect()
}

/// Of 53 bits, which any reader of JSON can hold.
fn new_id() -> u64 {
    // Forked children inherit the state of every generator, so chance alone would give them one id.
    RandomState::new().hash_one((std::process::id(), SystemTime::now())) >> (64 - 53)
}

/// The pass's counters are on during the warm-up, since breakpoints and tracepoints slow the work.
fn warm_up_and_measure(
    pass: &mut Pass,
    variants: &mut [Variant<'_>],
    seconds: f64,
    passes: usize,
) -> Result<(Vec<Batch>, Vec<Runs>)> {
    let rounds =
        Rounds::Lasting(time_for_rounds(seconds).mul_f64(variants.len() as f64 / passes as f64));
    let mut attempt = || -> Result<(Vec<Batch>, Vec<Runs>)> {
        let batches = calibrate(variants, seconds, passes)?;
        let measured = pass.measure(variants, &batches, rounds)?;
        Ok((batches, measured))
    };
    let (batches, measured) = attempt()?;
    // A function that compiles or tunes itself may be slow for longer than the warm-up lasts.
    let has_sped_up = |(batch, runs): (&Batch, &Runs)| {
        batch.is_too_short_at(median(runs.seconds.iter().copied()))
    };
    if batches.iter().zip(&measured).any(has_sped_up) { attempt() } else { Ok((batches, measured)) }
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
