//! The rounds for one set of events.

use std::time::{Duration, Instant};

use super::calibration::{Batch, LEAST_ROUNDS};
use super::variant::{Loop, Variant};
use crate::error::Result;
use crate::os::{self, Process};
use crate::perf::counter::{Claim, Counters, Edge, Opened, Reading, Rise, Scope};
use crate::perf::event::Event;
use crate::perf::series::{MOST_KEPT, median};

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

/// A variant's runs with the work, and those that show what else is in them.
#[derive(Clone)]
struct Turns {
    full: Runs,
    without_calls: Runs,
    empty_loop: Runs,
    empty_loop_without_calls: Runs,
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
        let none = Turns {
            full: none.clone(),
            without_calls: none.clone(),
            empty_loop: none.clone(),
            empty_loop_without_calls: none,
        };
        let mut measured = vec![none; variants.len()];
        let (mut order, began) = ((0..variants.len()).collect::<Vec<_>>(), Instant::now());
        let goes_on = |&round: &usize| match rounds {
            Rounds::Lasting(time) => round < LEAST_ROUNDS || began.elapsed() < time,
            Rounds::Exactly(count) => round < count,
        };
        for _ in (0..MOST_KEPT).take_while(goes_on) {
            // In any fixed order, something periodic could keep striking the same variant.
            fastrand::shuffle(&mut order);
            for &index in &order {
                let variant = &mut variants[index];
                self.take_turn(variant, batches[index], &mut measured[index])
                    .map_err(|cause| cause.within(&variant.name))?;
            }
        }
        let each = measured.into_iter().zip(batches);
        Ok(each.map(|(turns, batch)| turns.for_one_call(batch.calls)).collect())
    }

    /// A variant's part of a round: runs without the work, and one with it.
    fn take_turn(
        &mut self,
        Variant { function, empty_loop, .. }: &mut Variant<'_>,
        batch: Batch,
        turns: &mut Turns,
    ) -> Result<()> {
        if batch.priming_calls > 0 {
            function(batch.priming_calls)?;
        }
        if let Some(empty_loop) = empty_loop {
            self.run(empty_loop, batch.calls, &mut turns.empty_loop)?;
            self.run(empty_loop, 0, &mut turns.empty_loop_without_calls)?;
        }
        self.run(function, 0, &mut turns.without_calls)?;
        self.run(function, batch.calls, &mut turns.full)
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

impl Turns {
    /// Takes off medians, since a single run may have been interrupted.
    fn for_one_call(self, calls: u64) -> Runs {
        let Self { mut full, without_calls, empty_loop, empty_loop_without_calls } = self;
        let cost_by = |median_of: &dyn Fn(&Runs) -> f64| {
            // Both functions' runs have the cost of measuring, which must go only once.
            let looping = median_of(&empty_loop) - median_of(&empty_loop_without_calls);
            // The median of no values is NaN, for which nothing is taken off.
            median_of(&without_calls).max(0.0) + looping.max(0.0)
        };
        let net = |value: &mut f64, cost: f64| *value = (*value - cost).max(0.0) / calls as f64;
        let cost = cost_by(&|runs| median(runs.seconds.iter().copied()));
        full.seconds.iter_mut().for_each(|seconds| net(seconds, cost));
        for (event, column) in full.events.iter_mut().enumerate() {
            let cost =
                cost_by(&|runs| median(runs.events[event].iter().flatten().map(|rise| rise.value)));
            column.iter_mut().flatten().for_each(|rise| net(&mut rise.value, cost));
        }
        full
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_starts_with_all_its_priming_calls() {
        let mut asked = Vec::new();
        let function = Box::new(|calls| {
            asked.push(calls);
            Ok(())
        });
        let variant = Variant { function, ..Variant::new("walk", || ()) };
        let batch = Batch { calls: 9, priming_calls: 7 };
        let mut pass = Pass::open([].iter(), Scope::Thread).unwrap();
        pass.measure(&mut [variant], &[batch], Rounds::Exactly(2)).unwrap();
        assert_eq!(asked, [7, 0, 9, 7, 0, 9]);
    }
}
