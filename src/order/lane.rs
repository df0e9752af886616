//! One queue, with a thread that submits to it and a thread that retires what it has finished.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::timing::{Lap, Timing};
use super::{Scheduler, Ticket};
use crate::error::{ErrorKind, Result};
use crate::gpu::{CommandPool, GpuWork, Point, Queue, Recorder, Submission, TransferQueue};
use crate::log::LogLevel;

/// Bounds the command buffers that a lane keeps.
const MOST_IN_FLIGHT: usize = 256;
/// No prefetch is submitted while this much is in the queue: enough to keep the link busy for a
/// few milliseconds, and so about the longest that a transfer which is needed now waits behind them.
const PREFETCH_WINDOW: u64 = 128 << 20;
/// Each submission leaves the link idle for some tens of microseconds, so waiting prefetches go
/// together, up to this size.
const MOST_MERGED: u64 = 64 << 20;
/// A submission costs about as much as a brief kernel, so waiting ones go together too.
const MOST_BRIEF_MERGED: usize = 32;

/// How often a submission that is held back for urgent copies looks whether they have all gone.
const BYPASS_CHECK: Duration = Duration::from_millis(1);

/// An index into the device's queues.
pub(crate) type LaneId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Priority {
    Now,
    Prefetch,
}

/// Where a batch stands among its job's batches.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    pub first: bool,
    pub last: bool,
}

/// One submission's worth of a job. It owns all that its commands use.
pub(crate) trait Commands: Send {
    fn record(&self, recorder: &mut Recorder<'_>, position: Position) -> Result<()>;

    /// What a trace calls it, unless it only waits and signals.
    fn work(&self) -> Option<GpuWork>;

    /// Whether it only runs shaders, and so briefly that the batch before it may wait for its end.
    fn is_brief(&self) -> bool {
        false
    }

    /// The bytes that cross the link.
    fn bytes(&self) -> u64 {
        0
    }

    /// Called once the GPU has run the commands.
    fn retire(self: Box<Self>, _ticket: &Arc<Ticket>) {}
}

/// The ticket is last, so that a job has let go of its resources by the time it is done.
struct Batch {
    commands: Box<dyn Commands>,
    prefetch_bytes: u64,
    ticket: Arc<Ticket>,
}

struct Flight {
    /// The lane's progress, then the points of the jobs that end here.
    signals: Vec<Point>,
    command_buffer: usize,
    lap: Option<Lap>,
    batches: Vec<Batch>,
}

#[derive(Default)]
struct State {
    now: VecDeque<Batch>,
    prefetch: VecDeque<Batch>,
    flights: VecDeque<Flight>,
    /// Submissions begun and not yet retired.
    in_flight: usize,
    prefetch_in_flight: u64,
    recyclable: Vec<usize>,
    submitted: Point,
    /// Progress that the GPU is known to have made, and the part of it that holds nothing any more.
    finished: Point,
    retired: u64,
    stopping: bool,
}

impl State {
    fn take_urgent(&mut self, lane: LaneId) -> Vec<Batch> {
        let mut batches = Vec::from_iter(self.now.pop_front());
        // One that waits for another queue would hold up those before it.
        let can_follow = |next: &mut Batch| {
            next.commands.is_brief() && next.ticket.waits.iter().all(|&(_, other)| other == lane)
        };
        if batches.first().is_some_and(|first| first.commands.is_brief()) {
            let followers = std::iter::from_fn(|| self.now.pop_front_if(can_follow));
            batches.extend(followers.take(MOST_BRIEF_MERGED - 1));
        }
        batches
    }

    /// While urgent copies may come past the lane, prefetches go one at a time.
    fn take_prefetches(&mut self, expects_copies: bool) -> Vec<Batch> {
        if self.prefetch_in_flight >= if expects_copies { 1 } else { PREFETCH_WINDOW } {
            return Vec::new();
        }
        let Some(first) = self.prefetch.pop_front() else { return Vec::new() };
        // On an idle link someone is likely to be waiting for the first, so that goes alone.
        let most = self.prefetch_in_flight.min(MOST_MERGED);
        let mut bytes = first.prefetch_bytes;
        let mut batches = vec![first];
        // One that has to wait would hold up the others.
        while let Some(next) = self.prefetch.pop_front_if(|next| {
            bytes + next.prefetch_bytes <= most && next.ticket.waits.is_empty()
        }) {
            bytes += next.prefetch_bytes;
            batches.push(next);
        }
        batches
    }
}

fn prefetch_bytes(batches: &[Batch]) -> u64 {
    batches.iter().map(|batch| batch.prefetch_bytes).sum()
}

pub(super) struct Lane {
    id: LaneId,
    queue: Queue,
    timing: Timing,
    state: Mutex<State>,
    can_submit: Condvar,
    can_retire: Condvar,
    has_retired: Condvar,
}

impl Lane {
    pub fn new(id: LaneId, kind: TransferQueue, queue: Queue) -> Self {
        let timing = Timing::new(kind, queue.id, MOST_IN_FLIGHT as u32);
        let [can_submit, can_retire, has_retired] = Default::default();
        Self { id, queue, timing, state: Mutex::default(), can_submit, can_retire, has_retired }
    }

    /// Starts the lane's threads, unless they run already. The caller serialises this.
    pub fn start(&self, scheduler: &Arc<Scheduler>) -> Result<Vec<std::thread::JoinHandle<()>>> {
        if self.state.lock().submitted != Point::default() {
            return Ok(Vec::new());
        }
        let mut pool = CommandPool::new(&scheduler.gpu, self.queue.id.family)?;
        let origin = scheduler.gpu.create_timeline()?;
        let id = self.id;
        let retirer =
            scheduler.spawn("sluice-retire", move |s| s.lane(id).retire_until_stopped(s))?;
        match scheduler
            .spawn("sluice-submit", move |s| s.lane(id).submit_until_stopped(s, &mut pool))
        {
            Ok(submitter) => {
                self.state.lock().submitted = origin;
                Ok(vec![retirer, submitter])
            }
            Err(cause) => {
                self.stop();
                _ = retirer.join();
                self.state.lock().stopping = false;
                Err(cause)
            }
        }
    }

    /// Only for a lane with no work left.
    pub fn stop(&self) {
        self.state.lock().stopping = true;
        self.can_submit.notify_all();
        self.can_retire.notify_all();
    }

    pub fn push(&self, ticket: Arc<Ticket>, priority: Priority, commands: Box<dyn Commands>) {
        let mut state = self.state.lock();
        match priority {
            Priority::Now => state.now.push_back(Batch { commands, prefetch_bytes: 0, ticket }),
            Priority::Prefetch => {
                state.prefetch.push_back(Batch {
                    prefetch_bytes: commands.bytes(),
                    commands,
                    ticket,
                });
            }
        }
        self.can_submit.notify_one();
    }

    /// Returns once all that the GPU has finished so far has let go of its resources.
    pub fn catch_up(&self, scheduler: &Scheduler) {
        let progress = self.state.lock().submitted;
        if progress == Point::default() {
            return;
        }
        let Ok(finished) = scheduler.gpu.counter(progress) else { return };
        self.has_retired
            .wait_while(&mut self.state.lock(), |s| s.retired < finished && s.in_flight > 0);
    }

    fn submit_until_stopped(&self, scheduler: &Arc<Scheduler>, pool: &mut CommandPool) {
        while let Some((batches, progress)) = self.next_batches(scheduler, pool) {
            // Held until the submission is on record, so that no job can end before that.
            let tickets: Vec<_> = batches.iter().map(|batch| batch.ticket.clone()).collect();
            let outcome = crate::panics::catch(|| self.submit(scheduler, pool, &batches, progress));
            match outcome.flatten() {
                Ok((signals, command_buffer, lap)) => {
                    let ends = |done: &Point| tickets.iter().find(|ticket| ticket.done == *done);
                    let jobs: Vec<_> = signals.iter().filter_map(ends).map(|t| t.job).collect();
                    let mut state = self.state.lock();
                    state.submitted = progress;
                    state.flights.push_back(Flight { signals, command_buffer, lap, batches });
                    drop(state);
                    self.can_retire.notify_one();
                    if !jobs.is_empty() {
                        scheduler.update(|graph| {
                            jobs.into_iter().for_each(|job| graph.mark_submitted(job, self.id))
                        });
                    }
                }
                Err(cause) => {
                    scheduler.fail(cause);
                    self.vacate(&mut self.state.lock(), prefetch_bytes(&batches));
                }
            }
        }
        let has_submitted = self.state.lock().submitted.value > 0;
        if has_submitted && let Err(cause) = self.queue.outwait_driver(&scheduler.gpu) {
            scheduler.gpu.log.write(LogLevel::Warning, &format!("closing: {cause}"));
        }
    }

    fn next_batches(
        &self,
        scheduler: &Scheduler,
        pool: &mut CommandPool,
    ) -> Option<(Vec<Batch>, Point)> {
        let mut state = self.state.lock();
        loop {
            if state.in_flight < MOST_IN_FLIGHT {
                let batches = if state.now.is_empty() {
                    state.take_prefetches(scheduler.bypasses.expect_copies())
                } else {
                    state.take_urgent(self.id)
                };
                if !batches.is_empty() {
                    state.in_flight += 1;
                    state.prefetch_in_flight += prefetch_bytes(&batches);
                    // SAFETY: the retiring thread lists only command buffers that have finished.
                    unsafe { pool.recycle(state.recyclable.drain(..)) };
                    return Some((batches, state.submitted.next()));
                }
            }
            if state.stopping {
                return None;
            }
            self.can_submit.wait(&mut state);
        }
    }

    fn submit(
        &self,
        scheduler: &Scheduler,
        pool: &mut CommandPool,
        batches: &[Batch],
        progress: Point,
    ) -> Result<(Vec<Point>, usize, Option<Lap>)> {
        scheduler.check()?;
        let (mut signals, mut lap) = (vec![progress], None);
        let bytes = batches.iter().map(|batch| batch.commands.bytes()).sum();
        let work = batches[0].commands.work().map(|work| (work, bytes));
        let is_inside = |point: Point| batches.iter().any(|batch| batch.ticket.done == point);
        let record_all = |recorder: &mut Recorder<'_>| {
            batches.iter().try_for_each(|Batch { commands, ticket, .. }| {
                if ticket.waits.iter().any(|&(point, _)| is_inside(point)) {
                    // SAFETY: only brief batches follow others of their submission, and they compute.
                    unsafe { recorder.finish_shaders() };
                }
                let position = ticket.next_position();
                // A signal covers all that came before it on its queue, so the job's other batches too.
                if position.last && ticket.gpu_signals {
                    signals.push(ticket.done);
                }
                commands.record(recorder, position)
            })
        };
        let (commands, number) = pool.record(|recorder| {
            self.timing.record(&scheduler.gpu, recorder, work, record_all).map(|timed| lap = timed)
        })?;
        // What has finished is ordered already, by the CPU. But synchronization validation can miss a
        // wait on another thread, and would report hazards to the host; these waits never block.
        let finished = scheduler
            .lanes()
            .map(|lane| lane.state.lock().finished)
            .filter(|point| point.value > 0);
        let waits = batches.iter().flat_map(|batch| &batch.ticket.waits);
        let waits: Vec<_> = waits
            .map(|&(point, _)| point)
            .filter(|&point| !is_inside(point))
            .chain(finished)
            .collect();
        // Work on the compute queue may be behind a host's wait for a copy that has yet to come
        // through this queue. A wait for that work here would keep the copy out for good.
        if self.id != scheduler.compute_lane() && !waits.is_empty() {
            while scheduler.bypasses.expect_copies()
                && !scheduler.gpu.wait_for_all(&waits, BYPASS_CHECK)?
            {}
        }
        // A chain shares a timeline, whose highest value signals the rest.
        let is_highest = |point: &Point| {
            !signals.iter().any(|other| other.raw() == point.raw() && other.value > point.value)
        };
        let highest: Vec<_> = signals.iter().copied().filter(is_highest).collect();
        let work = Submission { waits: &waits, commands, signals: &highest };
        // SAFETY: the batches live until they are retired.
        unsafe { self.queue.submit(&scheduler.gpu.device, &[work]) }?;
        Ok((signals, number, lap))
    }

    fn retire_until_stopped(&self, scheduler: &Arc<Scheduler>) {
        while let Some(Flight { signals, command_buffer, lap, batches }) = self.next_flight() {
            let prefetch_bytes = prefetch_bytes(&batches);
            let ran = wait_out(scheduler, &signals);
            // Before the batch frees what it holds, for the next user of its staging memory.
            self.state.lock().finished = signals[0];
            // Before the jobs end, so that whoever has waited for them finds their time counted.
            if let Some(lap) = lap.filter(|_| ran) {
                _ = crate::panics::catch(|| self.timing.publish(lap));
            }
            let retire = |Batch { commands, ticket, .. }| {
                if ran && let Err(cause) = crate::panics::catch(|| commands.retire(&ticket)) {
                    scheduler.fail(cause);
                }
                ticket
            };
            // The jobs end last, once the lane's state says that they have let go.
            let _tickets: Vec<_> = batches.into_iter().map(retire).collect();
            let mut state = self.state.lock();
            state.recyclable.push(command_buffer);
            state.retired = signals[0].value;
            self.vacate(&mut state, prefetch_bytes);
        }
    }

    fn next_flight(&self) -> Option<Flight> {
        let mut state = self.state.lock();
        self.can_retire.wait_while(&mut state, |s| s.flights.is_empty() && !s.stopping);
        state.flights.pop_front()
    }

    fn vacate(&self, state: &mut State, prefetch_bytes: u64) {
        state.in_flight -= 1;
        state.prefetch_in_flight -= prefetch_bytes;
        if !state.now.is_empty() || !state.prefetch.is_empty() {
            self.can_submit.notify_one();
        }
        self.has_retired.notify_all();
    }
}

/// Returns once the GPU is off a submission, with whether it ran.
fn wait_out(scheduler: &Arc<Scheduler>, signals: &[Point]) -> bool {
    // A wait that fails says nothing about the GPU, which may still be using the memory.
    let mut tries_left = 5000;
    loop {
        match scheduler.gpu.wait_for_all(signals, Duration::from_secs(1)) {
            Ok(true) => return true,
            Ok(false) => {}
            Err(cause) => {
                let lost = cause.kind() == ErrorKind::DeviceFailed;
                scheduler.fail(cause);
                tries_left -= 1;
                if lost || tries_left == 0 {
                    return false;
                }
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }
}
