//! Start, stop, and the results.

use std::time::Instant;

use super::counter::{Counter, Reading};
use super::event::{BASIC_EVENTS, Event};
use super::series::Series;
use crate::error::{Result, ensure, error};
use crate::os::Process;

/// Measures a region. Each start and stop is one run. Counters count the thread that made this.
pub struct Perf {
    process: Process,
    started: Option<Instant>,
    timer: Series,
    tallies: Vec<Tally>,
}

struct Tally {
    name: String,
    event: Event,
    /// The counter, or why this machine has none.
    counter: Result<Counter, String>,
    at_start: Result<Reading, &'static str>,
    /// The latest run's count, or why it had none.
    value: Result<f64, &'static str>,
    series: Series,
}

impl Perf {
    /// `events` is a comma-separated list. `None` gives [`BASIC_EVENTS`]. The timer is always on.
    ///
    /// An event that this machine cannot count is no error here; reading it is.
    pub fn new(events: Option<&str>) -> Result<Self> {
        let names =
            events.map_or(BASIC_EVENTS.to_vec(), |list| list.split(',').map(str::trim).collect());
        let mut tallies: Vec<Tally> = Vec::new();
        for name in names.into_iter().filter(|name| !name.is_empty() && !is_timer(name)) {
            let event = Event::parse(name)?;
            if tallies.iter().all(|tally| tally.event != event) {
                let (name, counter) = (name.to_owned(), Counter::open(event));
                tallies.push(Tally {
                    name,
                    event,
                    counter,
                    at_start: Err(""),
                    value: Err(""),
                    series: Series::default(),
                });
            }
        }
        Ok(Self { process: Process::current(), started: None, timer: Series::default(), tallies })
    }

    /// Begins a run.
    pub fn start(&mut self) -> Result<()> {
        self.process.check()?;
        ensure!(
            self.started.is_none(),
            InvalidState,
            "a run has been started already; stop it first"
        );
        for tally in &mut self.tallies {
            if let Ok(counter) = &mut tally.counter {
                tally.at_start = counter.read();
            }
        }
        // The clock is innermost, so that the time leaves out the counters' system calls.
        self.started = Some(Instant::now());
        Ok(())
    }

    /// Ends the run, and keeps its values.
    pub fn stop(&mut self) -> Result<()> {
        let now = Instant::now();
        self.process.check()?;
        let started =
            self.started.take().ok_or_else(|| error!(InvalidState, "no run has been started"))?;
        // All are read before any is stored, since storing may allocate and fault.
        for tally in self.tallies.iter_mut().rev() {
            if let Ok(counter) = &mut tally.counter {
                tally.value = counter.read().and_then(|end| end.since(tally.at_start?));
            }
        }
        for tally in &mut self.tallies {
            if let Ok(value) = tally.value {
                tally.series.push(value);
            }
        }
        self.timer.push(now.duration_since(started).as_secs_f64());
        Ok(())
    }

    /// The runs' times in seconds.
    pub fn timer(&self) -> Result<&Series> {
        self.process.check()?;
        ensure!(
            self.timer.count() > 0,
            InvalidState,
            "no run has finished yet; start and stop one first"
        );
        Ok(&self.timer)
    }

    /// The runs' counts of one event, by any of its names. `duration_time` is the timer.
    ///
    /// Runs in which the event could not be counted are left out.
    pub fn counter(&self, name: &str) -> Result<&Series> {
        if is_timer(name) {
            return self.timer();
        }
        let event = Event::parse(name)?;
        let tally = self.tallies.iter().find(|tally| tally.event == event);
        let tally = tally.ok_or_else(|| {
            error!(NotEnabled, "{} was not asked for; add it to the events", name.trim())
        })?;
        let unavailable =
            |reason: &str| error!(Unavailable, "{} cannot be counted: {reason}", tally.name);
        tally.counter.as_ref().map_err(|reason| unavailable(reason))?;
        self.timer()?;
        match tally.value {
            Err(reason) if tally.series.count() == 0 => Err(unavailable(reason)),
            _ => Ok(&tally.series),
        }
    }
}

fn is_timer(name: &str) -> bool {
    name.trim().eq_ignore_ascii_case("duration_time")
}
