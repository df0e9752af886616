//! A handle: start, stop, and the way to the results.

use std::ffi::CString;
use std::sync::Arc;
use std::time::Duration;

use super::counter::{Claim, Counters, Edge, Reading, Scope};
use super::event::TIMER;
use super::event_list::parse_events;
use super::results::{Measurement, Origin, Results};
use super::sampler::{Sampler, Samples, Track};
use super::series::Series;
use crate::error::{Result, ensure, error};
use crate::os::{self, Process};
use crate::trace::{self, Span, SpanKind};

const DEFAULT_MOST_SAMPLES: usize = 1 << 16;
/// Below the first, the sampler would do little but read. The second only keeps times in range.
const SHORTEST_INTERVAL: Duration = Duration::from_micros(10);
const LONGEST_INTERVAL: Duration = Duration::from_secs(86_400);

/// What a [`Perf`] measures.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PerfConfig {
    /// A comma-separated list in `perf stat`'s spelling. `None` gives [`BASIC_EVENTS`](crate::BASIC_EVENTS).
    pub events: Option<String>,
    /// The region's name in reports and traces. The default is `region`.
    pub name: Option<String>,
    /// Which threads are counted.
    pub scope: Scope,
    /// The number of runs to leave out at first, and after each reset.
    pub warm_up_runs: u32,
    /// The time between samples. The default is to take none.
    pub sample_interval: Option<Duration>,
    /// The most samples to keep of each counter. The default is 65,536.
    pub most_samples: Option<usize>,
}

/// Measures a region. Each start and stop is one run.
pub struct Perf {
    process: Process,
    name: CString,
    thread: u32,
    running: Option<Run>,
    warm_up_runs: u32,
    warm_up_left: u32,
    counters: Arc<Counters>,
    at_start: Vec<Reading>,
    at_stop: Vec<Reading>,
    sampler: Option<Sampler>,
    source: Source,
    pub(super) results: Results,
}

/// Where a handle's runs come from.
#[derive(Clone, Copy)]
enum Source {
    StartAndStop,
    /// A benchmark or a saved report. No run can be added.
    Finished(Option<BenchRuns>),
}

/// What the runs of a benchmark's variant were.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(super) struct BenchRuns {
    /// Variants that have the same number took turns, run by run.
    pub id: u64,
    /// The number of calls in a run.
    pub calls: u64,
}

#[derive(Clone, Copy)]
struct Run {
    begin_ns: u64,
    /// The span's number and thread, if it is traced.
    span: Option<(u64, u32)>,
}

impl Run {
    #[inline]
    fn seconds_until(self, end_ns: u64) -> f64 {
        // A signed number converts in one instruction.
        (end_ns - self.begin_ns) as i64 as f64 * 1e-9
    }
}

pub(super) fn region_name(name: Option<&str>) -> Result<CString> {
    CString::new(name.filter(|name| !name.is_empty()).unwrap_or("region"))
        .map_err(|_| error!(InvalidArgument, "the region's name has a NUL in it"))
}

impl Perf {
    /// A handle for this thread. `events` is as in [`PerfConfig`]. The timer is always on.
    pub fn new(events: Option<&str>) -> Result<Self> {
        Self::with_config(&PerfConfig {
            events: events.map(str::to_owned),
            ..PerfConfig::default()
        })
    }

    /// An event that this machine cannot count is no error here; reading it is.
    pub fn with_config(config: &PerfConfig) -> Result<Self> {
        let events = parse_events(config.events.as_deref())?;
        let name = region_name(config.name.as_deref())?;
        if let Some(interval) = config.sample_interval {
            ensure!(
                (SHORTEST_INTERVAL..=LONGEST_INTERVAL).contains(&interval),
                InvalidArgument,
                "the sample interval is {interval:?}; give from {SHORTEST_INTERVAL:?} to a day"
            );
        }
        trace::start_from_environment()?;
        let sampler = config.sample_interval.map(Sampler::spawn).transpose()?;
        let left_out = sampler.as_ref().map(|sampler| sampler.thread_number);
        let (counters, opened) = Counters::open(&events, config.scope, Claim::Shared, left_out)?;
        let mut perf = Self {
            process: Process::current(),
            name,
            thread: os::thread_number(),
            running: None,
            warm_up_runs: config.warm_up_runs,
            warm_up_left: config.warm_up_runs,
            at_start: counters.snapshot(),
            at_stop: counters.snapshot(),
            counters: Arc::new(counters),
            sampler,
            source: Source::StartAndStop,
            results: Results::new(events.into_iter().zip(opened)),
        };
        perf.assign_sampler(config.most_samples.unwrap_or(DEFAULT_MOST_SAMPLES))?;
        // So that the first run does not count the faults of this code and its memory.
        perf.counters.read(Edge::Start, &mut perf.at_start);
        os::now_ns();
        perf.counters.read(Edge::Stop, &mut perf.at_stop);
        Ok(perf)
    }

    /// A handle that only has results, and so holds no counter.
    pub(super) fn finished(name: CString, results: Results, bench: Option<BenchRuns>) -> Self {
        Self {
            process: Process::current(),
            name,
            thread: os::thread_number(),
            running: None,
            warm_up_runs: 0,
            warm_up_left: 0,
            counters: Arc::new(Counters::empty(Scope::Thread, Claim::Shared, 0)),
            at_start: Vec::new(),
            at_stop: Vec::new(),
            sampler: None,
            source: Source::Finished(bench),
            results,
        }
    }

    pub(super) fn bench(&self) -> Option<BenchRuns> {
        match self.source {
            Source::StartAndStop => None,
            Source::Finished(bench) => bench,
        }
    }

    /// The number of calls in each run, if the runs are a benchmark's.
    pub fn calls_per_run(&self) -> Option<u64> {
        self.bench().map(|bench| bench.calls)
    }

    #[inline]
    fn check_can_run(&self) -> Result<()> {
        ensure!(
            matches!(self.source, Source::StartAndStop),
            InvalidState,
            "this handle has the results of a benchmark or a saved report, and can only be read"
        );
        self.process.check()
    }

    fn assign_sampler(&self, most_kept: usize) -> Result<()> {
        let Some(sampler) = &self.sampler else { return Ok(()) };
        let mut tracks = Vec::new();
        for (index, quantity) in self.results.quantities.iter().enumerate() {
            if let Origin::Event(_, Ok(counter)) = &quantity.origin
                && !counter.is_for_owner
            {
                tracks.push(Track::new(
                    index,
                    quantity.c_name.clone(),
                    counter.clone(),
                    most_kept,
                )?);
            }
        }
        sampler.assign(self.name.clone(), self.counters.clone(), tracks, most_kept);
        Ok(())
    }

    /// The region's name.
    pub fn name(&self) -> &str {
        self.name.to_str().unwrap_or_default()
    }

    /// Begins a run.
    #[inline]
    pub fn start(&mut self) -> Result<()> {
        if self.start_plain_timer() { Ok(()) } else { self.start_in_full() }
    }

    /// Begins a run if that takes only a read of the clock, and says whether it did. It cannot panic.
    #[inline(always)]
    pub(crate) fn start_plain_timer(&mut self) -> bool {
        let is_plain = self.is_plain_timer() && self.running.is_none() && !trace::is_on();
        if is_plain {
            self.running = Some(Run { begin_ns: os::now_ns(), span: None });
        }
        is_plain
    }

    /// Whether a run is only two clock reads, beside which the rest would take as long again.
    #[inline(always)]
    fn is_plain_timer(&self) -> bool {
        self.results.quantities.len() == 1
            && self.sampler.is_none()
            && self.warm_up_left == 0
            && matches!(self.source, Source::StartAndStop)
            && self.process.is_current()
    }

    #[inline(never)]
    pub(crate) fn start_in_full(&mut self) -> Result<()> {
        self.check_can_run()?;
        ensure!(
            self.running.is_none(),
            InvalidState,
            "a run has been started already; stop it first"
        );
        let span = trace::begin(SpanKind::Region, &self.name, 0).map(|span| (span.id, span.thread));
        // The clock is innermost, so that the time leaves out the counters' system calls.
        let begin_ns = match &self.sampler {
            Some(sampler) => {
                let run = (self.warm_up_left == 0).then(|| self.results.runs());
                sampler.start(run, &mut self.at_start)
            }
            None => {
                self.counters.read(Edge::Start, &mut self.at_start);
                os::now_ns()
            }
        };
        self.running = Some(Run { begin_ns, span });
        Ok(())
    }

    /// Ends the run, and keeps its values.
    #[inline]
    pub fn stop(&mut self) -> Result<()> {
        let end_ns = os::now_ns();
        if self.stop_plain_timer(end_ns) { Ok(()) } else { self.stop_in_full(end_ns) }
    }

    /// As `start_plain_timer`, for the run's end.
    #[inline(always)]
    pub(crate) fn stop_plain_timer(&mut self, end_ns: u64) -> bool {
        let Some(run @ Run { span: None, .. }) = self.running else { return false };
        let is_plain = run.begin_ns <= end_ns
            && self.is_plain_timer()
            && self.results.try_end_timer_run(run.seconds_until(end_ns));
        if is_plain {
            self.running = None;
        }
        is_plain
    }

    /// The caller may have read `end_ns` before it had the handle to itself.
    #[inline(never)]
    pub(crate) fn stop_in_full(&mut self, mut end_ns: u64) -> Result<()> {
        self.process.check()?;
        let run = self.running.ok_or_else(|| error!(InvalidState, "no run has been started"))?;
        ensure!(
            run.begin_ns <= end_ns,
            InvalidState,
            "another thread started a run during this stop; give each thread its own handle"
        );
        self.running = None;
        match &self.sampler {
            Some(sampler) => end_ns = sampler.stop(&mut self.at_stop),
            None => self.counters.read(Edge::Stop, &mut self.at_stop),
        }
        let seconds = run.seconds_until(end_ns);
        let (from, to) = (&self.at_start, &self.at_stop);
        self.results.end_run(seconds, |_, counter| counter.rise(from, to), self.warm_up_left == 0);
        self.warm_up_left = self.warm_up_left.saturating_sub(1);
        if run.span.is_some() {
            self.end_span(run, end_ns);
            self.trace_unsampled(run.begin_ns, end_ns);
        }
        Ok(())
    }

    fn end_span(&self, Run { begin_ns, span }: Run, end_ns: u64) {
        if let Some((id, thread)) = span {
            let (kind, name) = (SpanKind::Region, &*self.name);
            trace::end(&Span { id, kind, name, queue: None, thread, begin_ns, end_ns, bytes: 0 });
        }
    }

    fn trace_unsampled(&self, begin_ns: u64, end_ns: u64) {
        for quantity in &self.results.quantities {
            let is_unsampled = match &quantity.origin {
                Origin::Event(_, Ok(counter)) => self.sampler.is_none() || counter.is_for_owner,
                origin => matches!(origin, Origin::Host(_)),
            };
            if let (Ok(rise), true) = (quantity.latest, is_unsampled) {
                let (region, counter, value) = (&*self.name, &*quantity.c_name, rise.value);
                trace::sample(&trace::Sample {
                    region,
                    thread: self.thread,
                    counter,
                    begin_ns,
                    end_ns,
                    value,
                    is_last: true,
                });
            }
        }
    }

    /// Adds to a value of the host's own, such as `bytes` or `flops`, for the run under way.
    pub fn add(&mut self, name: &str, amount: f64) -> Result<()> {
        self.process.check()?;
        ensure!(
            self.running.is_some(),
            InvalidState,
            "no run has been started; add {name} between start and stop"
        );
        self.results.add(name, amount)
    }

    /// Derives `numerator / denominator * scale` in each later run.
    pub fn define_rate(
        &mut self,
        name: &str,
        numerator: &str,
        denominator: &str,
        scale: f64,
    ) -> Result<()> {
        self.check_can_run()?;
        self.results.define_rate(name, [numerator, denominator], scale)
    }

    /// Forgets all runs and samples.
    pub fn reset(&mut self) -> Result<()> {
        self.check_can_run()?;
        ensure!(self.running.is_none(), InvalidState, "a run is under way; stop it first");
        self.results.reset();
        self.sampler.iter().for_each(Sampler::reset);
        self.warm_up_left = self.warm_up_runs;
        Ok(())
    }

    /// The runs' times in seconds.
    pub fn timer(&self) -> Result<&Series> {
        self.counter(TIMER)
    }

    /// The runs' values of an event, of a value of the host's or of a rate.
    pub fn counter(&self, name: &str) -> Result<&Series> {
        self.measurement(name).map(|measurement| measurement.series)
    }

    /// As [`Perf::counter`], with how well it was counted.
    pub fn measurement(&self, name: &str) -> Result<Measurement<'_>> {
        let index = self.find_countable(name)?;
        self.check_has_runs()?;
        self.results.measurement(index).map_err(|reason| {
            error!(Unavailable, "{} has no value: {reason}", self.results.quantities[index].name)
        })
    }

    /// An event's samples so far. Those of a run add up to its value, unless events took turns.
    pub fn samples(&self, name: &str) -> Result<Samples> {
        self.with_samples(name, Samples::clone)
    }

    pub(crate) fn with_samples<T>(
        &self,
        name: &str,
        look: impl FnOnce(&Samples) -> T,
    ) -> Result<T> {
        let index = self.find_countable(name)?;
        let sampler = self.sampler.as_ref();
        let sampler = sampler.ok_or_else(|| error!(NotEnabled, "no sample interval was given"))?;
        let quantity = &self.results.quantities[index];
        sampler.with_samples(index, look).ok_or_else(|| match quantity.origin {
            Origin::Event(..) => error!(
                Unavailable,
                "{} comes from getrusage here, which another thread cannot sample; count the whole process, or lower kernel.perf_event_paranoid to 1",
                quantity.name
            ),
            _ => error!(InvalidArgument, "{} is not an event, and so is not sampled", quantity.name),
        })
    }

    fn find_countable(&self, name: &str) -> Result<usize> {
        self.process.check()?;
        let index = self.results.find(name)?;
        self.results.obstacle(index).map_or(Ok(index), |(event, reason)| {
            Err(error!(Unavailable, "{event} cannot be counted: {reason}"))
        })
    }

    pub(super) fn check_process(&self) -> Result<()> {
        self.process.check()
    }

    fn check_has_runs(&self) -> Result<()> {
        let beyond = if self.warm_up_runs > 0 { " beyond the warm-up" } else { "" };
        ensure!(
            self.results.runs() > 0,
            InvalidState,
            "no run has finished yet{beyond}; start and stop one first"
        );
        Ok(())
    }
}

impl Drop for Perf {
    fn drop(&mut self) {
        if !self.process.is_current() {
            // A forked child has no such thread to end.
            std::mem::forget(self.sampler.take());
        } else if trace::is_on() {
            self.sampler = None;
            self.running.into_iter().for_each(|run| self.end_span(run, os::now_ns()));
            trace::flush_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stop_that_read_the_clock_before_the_start_leaves_the_run_under_way() {
        let mut perf = Perf::new(Some("")).unwrap();
        let too_early = os::now_ns() - 1;
        perf.start().unwrap();
        assert!(!perf.stop_plain_timer(too_early));
        assert!(perf.stop_in_full(too_early).unwrap_err().to_string().contains("another thread"));
        perf.stop().unwrap();
        assert_eq!(perf.timer().unwrap().count(), 1);
    }
}
