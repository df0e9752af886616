//! A thread that reads a handle's counters at intervals while a run is under way.

use std::ffi::CString;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use super::counter::{Counter, Counters, Edge, Reading};
use crate::error::{Result, error};
use crate::locks::locked;
use crate::{os, panics, trace};

/// How much a counter rose in a stretch of a run.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct CounterSample {
    /// The run, from 0 for the first that is kept.
    pub run: u64,
    /// When the stretch began, on `CLOCK_MONOTONIC`.
    pub begin_ns: u64,
    /// When it ended.
    pub end_ns: u64,
    /// The rise.
    pub value: f64,
}

/// One counter's samples.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Samples {
    /// The earliest ones, in order.
    pub kept: Vec<CounterSample>,
    /// The number that found no room, or in whose stretch the event had no turn.
    pub dropped: u64,
}

/// A counter to sample, with its index among the handle's results.
pub(super) struct Track {
    index: usize,
    name: CString,
    counter: Counter,
    samples: Samples,
}

/// What the thread samples. It starts without, so that the counters can leave it out.
struct Work {
    region: CString,
    thread: u32,
    counters: Arc<Counters>,
    tracks: Vec<Track>,
    most_kept: usize,
    earlier: Vec<Reading>,
    earlier_ns: u64,
    later: Vec<Reading>,
    /// The run under way, unless it is a warm-up.
    run: Option<u64>,
}

#[derive(Default)]
struct State {
    work: Option<Work>,
    /// When the next sample is due, while a run is under way.
    due_ns: Option<u64>,
    is_asleep: bool,
    is_closing: bool,
}

/// These locks, unlike parking_lot's, never allocate.
#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        locked(self.state.lock())
    }
}

pub(super) struct Sampler {
    shared: Arc<Shared>,
    interval_ns: u64,
    thread: Option<JoinHandle<()>>,
    pub thread_number: u32,
}

impl Track {
    pub fn new(index: usize, name: CString, counter: Counter, most_kept: usize) -> Result<Self> {
        let mut samples = Samples::default();
        samples.kept.try_reserve_exact(most_kept).map_err(|_| {
            error!(OutOfMemory, "there is no memory for {most_kept} samples; keep fewer")
        })?;
        Ok(Self { index, name, counter, samples })
    }
}

impl Work {
    /// Takes the samples that end with `later`. Each stretch ends just after a read, so that its
    /// length suits its count.
    fn record(&mut self, is_last: bool) {
        let (begin_ns, end_ns) = (self.earlier_ns, os::now_ns());
        for Track { name, counter, samples, .. } in &mut self.tracks {
            let value = counter.rise(&self.earlier, &self.later).map(|rise| rise.value).ok();
            match (self.run, value) {
                (Some(run), Some(value)) if samples.kept.len() < self.most_kept => {
                    samples.kept.push(CounterSample { run, begin_ns, end_ns, value });
                }
                (run, _) => samples.dropped += u64::from(run.is_some()),
            }
            if let Some(value) = value.filter(|_| trace::is_on()) {
                let (region, thread, counter) = (&*self.region, self.thread, &**name);
                trace::sample(&trace::Sample {
                    region,
                    thread,
                    counter,
                    begin_ns,
                    end_ns,
                    value,
                    is_last,
                });
            }
        }
        std::mem::swap(&mut self.earlier, &mut self.later);
        self.earlier_ns = end_ns;
    }
}

fn sample_until_closed(shared: &Shared, interval_ns: u64) {
    let mut state = shared.lock();
    while !state.is_closing {
        state.work.iter().for_each(|work| work.counters.leave_out_sampler());
        let now = os::now_ns();
        match state.due_ns {
            None => {
                state.is_asleep = true;
                state = locked(shared.changed.wait(state));
            }
            Some(due) if now < due => {
                state =
                    locked(shared.changed.wait_timeout(state, Duration::from_nanos(due - now))).0;
            }
            Some(due) => {
                if let Some(work) = &mut state.work {
                    work.counters.read(Edge::Sample, &mut work.later);
                    work.record(false);
                }
                // After a late sample it does not hurry, and always leaves the lock free for a while.
                state.due_ns = Some((due + interval_ns).max(os::now_ns() + interval_ns / 2));
            }
        }
    }
}

impl Sampler {
    pub fn spawn(interval: Duration) -> Result<Self> {
        let (shared, (sender, receiver)) = (Arc::<Shared>::default(), mpsc::channel());
        let (theirs, interval_ns) = (shared.clone(), interval.as_nanos() as u64);
        let thread = os::spawn("sluice-sample", move || {
            _ = sender.send(os::thread_number());
            _ = panics::catch(|| sample_until_closed(&theirs, interval_ns));
        })?;
        let thread_number = receiver.recv().unwrap_or_default();
        Ok(Self { shared, interval_ns, thread: Some(thread), thread_number })
    }

    pub fn assign(
        &self,
        region: CString,
        counters: Arc<Counters>,
        tracks: Vec<Track>,
        most_kept: usize,
    ) {
        let (earlier, later) = (counters.snapshot(), counters.snapshot());
        self.shared.lock().work = Some(Work {
            region,
            thread: os::thread_number(),
            counters,
            tracks,
            most_kept,
            earlier,
            earlier_ns: 0,
            later,
            run: None,
        });
    }

    /// Takes a run's first snapshot, and gives the time at which the run starts.
    pub fn start(&self, run: Option<u64>, snapshot: &mut [Reading]) -> u64 {
        let mut state = self.shared.lock();
        // Short runs in a row find it waiting for an earlier time, and so pay for no wake-up.
        if std::mem::take(&mut state.is_asleep) {
            self.shared.changed.notify_one();
        }
        let Some(work) = &mut state.work else { return os::now_ns() };
        work.counters.read(Edge::Start, snapshot);
        work.earlier.copy_from_slice(snapshot);
        let begin_ns = os::now_ns();
        (work.run, work.earlier_ns) = (run, begin_ns);
        // From the run's own start, since the wake-up above can cost this thread its core.
        state.due_ns = Some(begin_ns + self.interval_ns);
        begin_ns
    }

    /// Takes a run's last snapshot, so that its samples add up to it, and gives the time of its end.
    pub fn stop(&self, snapshot: &mut [Reading]) -> u64 {
        let mut state = self.shared.lock();
        state.due_ns = None;
        let Some(work) = &mut state.work else { return os::now_ns() };
        work.counters.read(Edge::Stop, snapshot);
        work.later.copy_from_slice(snapshot);
        work.record(true);
        work.earlier_ns
    }

    pub fn with_samples<T>(&self, index: usize, look: impl FnOnce(&Samples) -> T) -> Option<T> {
        let state = self.shared.lock();
        let track = state.work.as_ref()?.tracks.iter().find(|track| track.index == index);
        track.map(|track| look(&track.samples))
    }

    pub fn reset(&self) {
        for track in self.shared.lock().work.iter_mut().flat_map(|work| &mut work.tracks) {
            track.samples.kept.clear();
            track.samples.dropped = 0;
        }
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.shared.lock().is_closing = true;
        self.shared.changed.notify_one();
        _ = self.thread.take().map(JoinHandle::join);
    }
}
