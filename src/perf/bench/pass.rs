//! The rounds for one set of events.

use std::time::{Duration, Instant};

use super::calibration::Batch;
use super::variant::{Loop, Variant};
use crate::error::Result;
use crate::os::{self, Process};
use crate::perf::counter::{Claim, Counters, Edge, Opened, Reading, Rise, Scope};
use crate::perf::event::Event;
use crate::perf::series::{MOST_KEPT, median};

/// With fewer than eight, no comparison could reach its confidence.
const LEAST_ROUNDS: usize = 10;

/// An event's value in each run, or why it had none.
pub(super) type Column = Vec<Result<Rise, &'static str>>;

#[derive(Clone, Copy)]
pub(super) enum Rounds {
    Lasting(Duration),
    Exactly(usize),
}

/// What was measured in each of a variant's runs.
#[derive(Clone)]
pub(super) struct Runs {
    pub seconds: Vec<f64>,
    pub events: Vec<Column>,
}

pub(super) struct Pass {
    process: Process,
    counters: Counters,
    pub opened: Vec<Opened>,
    at_start: Vec<Reading>,
    at_stop: Vec<Reading>,
}

impl Pass {
    pub fn open<'a>(events: impl Iterator<Item = &'a Event>, scope: Scope) -> Result<Self> {
        let events: Vec<_> = events.cloned().collect();
        let (counters, opened) = Counters::open(&events, scope, Claim::Pinned, None)?;
        let (at_start, at_stop) = (counters.snapshot(), counters.snapshot());
        Ok(Self { process: Process::current(), counters, opened, at_start, at_stop })
    }

    /// Gives each variant's figures for one call.
    pub fn measure(
        &mut self,
        variants: &mut [Variant<'_>],
        batches: &[Batch],
        rounds: Rounds,
    ) -> Result<Vec<Runs>> {
        let none = Runs { seconds: Vec::new(), events: vec![Vec::new(); self.opened.len()] };
        let mut measured = vec![(none.clone(), none); variants.len()];
        let (mut order, began) = ((0..variants.len()).collect::<Vec<_>>(), Instant::now());
        let goes_on = |&round: &usize| match rounds {
            Rounds::Lasting(time) => round < LEAST_ROUNDS || began.elapsed() < time,
            Rounds::Exactly(count) => round < count,
        };
        for _ in (0..MOST_KEPT).take_while(goes_on) {
            // In any fixed order, something periodic could keep striking the same variant.
            fastrand::shuffle(&mut order);
            for &index in &order {
                let (variant, (full, empty)) = (&mut variants[index], &mut measured[index]);
                self.take_turn(variant, batches[index], full, empty)
                    .map_err(|cause| cause.within(&variant.name))?;
            }
        }
        let each = measured.into_iter().zip(batches);
        Ok(each.map(|((full, empty), batch)| full.for_one_call(&empty, batch.calls)).collect())
    }

    /// A variant's part of a round: a run without the work, and one with it.
    fn take_turn(
        &mut self,
        Variant { function, empty_loop, .. }: &mut Variant<'_>,
        batch: Batch,
        full: &mut Runs,
        empty: &mut Runs,
    ) -> Result<()> {
        if batch.is_primed {
            function(1)?;
        }
        match empty_loop {
            Some(empty_loop) => self.run(empty_loop, batch.calls, empty)?,
            None => self.run(function, 0, empty)?,
        }
        self.run(function, batch.calls, full)
    }

    /// Not inlined, so that full and empty runs pass through the very same instructions.
    #[inline(never)]
    fn run(&mut self, function: &mut Loop<'_>, calls: u64, runs: &mut Runs) -> Result<()> {
        self.counters.read(Edge::Start, &mut self.at_start);
        let begin_ns = os::now_ns();
        function(calls)?;
        let end_ns = os::now_ns();
        self.process.check()?;
        self.counters.read(Edge::Stop, &mut self.at_stop);
        runs.seconds.push((end_ns - begin_ns) as f64 * 1e-9);
        for (column, opened) in runs.events.iter_mut().zip(&self.opened) {
            column.extend(opened.iter().map(|counter| counter.rise(&self.at_start, &self.at_stop)));
        }
        Ok(())
    }
}

impl Runs {
    /// Takes off the median of the empty runs, since a single one may have been interrupted.
    fn for_one_call(mut self, empty: &Self, calls: u64) -> Self {
        let net = |value: &mut f64, cost: f64| *value = (*value - cost).max(0.0) / calls as f64;
        let cost = median(empty.seconds.iter().copied());
        self.seconds.iter_mut().for_each(|seconds| net(seconds, cost));
        for (column, empty) in self.events.iter_mut().zip(&empty.events) {
            // If no empty run had a value this is NaN, and then nothing is taken off.
            let cost = median(empty.iter().flatten().map(|rise| rise.value)).max(0.0);
            column.iter_mut().flatten().for_each(|rise| net(&mut rise.value, cost));
        }
        self
    }
}
