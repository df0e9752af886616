//! The batches that wait for one Vulkan queue, the submissions in flight on it, and which go next.

use std::collections::VecDeque;

use parking_lot::{Condvar, Mutex};

use super::job::{Batch, Priority, QueueIndex};
use super::timer::{QueueTimer, TimedWork};
use crate::gpu::{CommandPool, Gpu, Point, Queue, TransferQueue};

/// Bounds the command buffers that a queue keeps.
const MOST_IN_FLIGHT: usize = 256;
/// No prefetch is submitted while this many bytes of them are in flight. That keeps the link busy for
/// a few milliseconds, which is also about the longest that an urgent transfer waits behind them.
const PREFETCH_WINDOW: u64 = 128 << 20;
/// Each submission leaves the link idle for some tens of microseconds, so waiting prefetches go
/// together, up to this size.
const MOST_MERGED: u64 = 64 << 20;
/// A submission costs about as much as a short shader, so this many batches of those may share one.
const MOST_BRIEF_MERGED: usize = 32;

/// The batches of one submission.
pub(super) struct Group {
    pub batches: Vec<Batch>,
    /// What they count towards [`PREFETCH_WINDOW`].
    pub prefetch_bytes: u64,
}

/// A submission that has yet to be retired.
pub(super) struct InFlight {
    /// The next point of the queue's own timeline, then the points of the jobs that end here.
    pub signals: Vec<Point>,
    pub command_buffer: usize,
    pub timed: Option<TimedWork>,
    pub group: Group,
}

#[derive(Default)]
struct State {
    urgent: VecDeque<Batch>,
    prefetches: VecDeque<Batch>,
    to_retire: VecDeque<InFlight>,
    /// Submissions begun and not yet retired.
    in_flight: usize,
    prefetch_in_flight: u64,
    /// Command buffers that have finished.
    recyclable: Vec<usize>,
    /// Each submission signals the next value of the queue's own timeline. These are the last that
    /// was submitted, the last that the GPU is known to have reached, and the last that has let go
    /// of its resources.
    submitted: Point,
    finished: Point,
    retired: u64,
    stopping: bool,
}

impl State {
    fn take_urgent(&mut self, queue: QueueIndex) -> Option<Group> {
        let mut batches = vec![self.urgent.pop_front()?];
        // One that waits for another queue would hold up those before it.
        let can_follow = |next: &mut Batch| {
            next.commands.is_brief() && next.guard.waits.iter().all(|&(_, other)| other == queue)
        };
        if batches[0].commands.is_brief() {
            let followers = std::iter::from_fn(|| self.urgent.pop_front_if(can_follow));
            batches.extend(followers.take(MOST_BRIEF_MERGED - 1));
        }
        Some(Group { batches, prefetch_bytes: 0 })
    }

    /// `expects_copies` says that the expert cache's thread may submit an urgent copy at any moment.
    /// Prefetches then go one at a time, so that the copy waits behind one at most.
    fn take_prefetches(&mut self, expects_copies: bool) -> Option<Group> {
        if self.prefetch_in_flight >= if expects_copies { 1 } else { PREFETCH_WINDOW } {
            return None;
        }
        let first = self.prefetches.pop_front()?;
        // On an idle link someone is likely to be waiting for the first, so that goes alone.
        let most = self.prefetch_in_flight.min(MOST_MERGED);
        let mut prefetch_bytes = first.commands.bytes();
        let mut batches = vec![first];
        // One that has to wait would hold up the others.
        while let Some(next) = self.prefetches.pop_front_if(|next| {
            prefetch_bytes + next.commands.bytes() <= most && next.guard.waits.is_empty()
        }) {
            prefetch_bytes += next.commands.bytes();
            batches.push(next);
        }
        Some(Group { batches, prefetch_bytes })
    }
}

pub(super) struct SubmitQueue {
    pub index: QueueIndex,
    pub vulkan: Queue,
    pub timer: QueueTimer,
    state: Mutex<State>,
    can_submit: Condvar,
    can_retire: Condvar,
    has_retired: Condvar,
}

impl SubmitQueue {
    pub fn new(index: QueueIndex, kind: TransferQueue, vulkan: Queue) -> Self {
        let timer = QueueTimer::new(kind, vulkan.id, MOST_IN_FLIGHT as u32);
        let [can_submit, can_retire, has_retired] = Default::default();
        Self { index, vulkan, timer, state: Mutex::default(), can_submit, can_retire, has_retired }
    }

    /// The last point of its own timeline that was submitted, once it has been given a timeline.
    pub fn last_submitted(&self) -> Option<Point> {
        Some(self.state.lock().submitted).filter(|&point| point != Point::default())
    }

    pub fn last_finished(&self) -> Point {
        self.state.lock().finished
    }

    pub fn set_timeline(&self, origin: Point) {
        self.state.lock().submitted = origin;
    }

    /// While it is set, the queue's threads end once they have no work left.
    pub fn set_stopping(&self, stopping: bool) {
        self.state.lock().stopping = stopping;
        self.can_submit.notify_all();
        self.can_retire.notify_all();
    }

    pub fn push(&self, priority: Priority, batch: Batch) {
        let mut state = self.state.lock();
        match priority {
            Priority::Now => state.urgent.push_back(batch),
            Priority::Prefetch => state.prefetches.push_back(batch),
        }
        self.can_submit.notify_one();
    }

    /// Waits for the next batches to submit, and gives them with the point that they are to signal.
    /// It also returns finished command buffers to `pool`. `None` means stop.
    pub fn next_to_submit(
        &self,
        pool: &mut CommandPool,
        expects_copies: impl Fn() -> bool,
    ) -> Option<(Group, Point)> {
        let mut state = self.state.lock();
        loop {
            if state.in_flight < MOST_IN_FLIGHT
                && let Some(group) = state
                    .take_urgent(self.index)
                    .or_else(|| state.take_prefetches(expects_copies()))
            {
                state.in_flight += 1;
                state.prefetch_in_flight += group.prefetch_bytes;
                // SAFETY: only command buffers that have finished are listed.
                unsafe { pool.recycle(state.recyclable.drain(..)) };
                return Some((group, state.submitted.next()));
            }
            if state.stopping {
                return None;
            }
            self.can_submit.wait(&mut state);
        }
    }

    pub fn mark_submitted(&self, submission: InFlight) {
        let mut state = self.state.lock();
        state.submitted = submission.signals[0];
        state.to_retire.push_back(submission);
        drop(state);
        self.can_retire.notify_one();
    }

    /// For a group whose submission has failed.
    pub fn mark_dropped(&self, group: &Group) {
        self.make_room(&mut self.state.lock(), group.prefetch_bytes);
    }

    /// Waits for the oldest submission that has not been retired. `None` means stop.
    pub fn next_to_retire(&self) -> Option<InFlight> {
        let mut state = self.state.lock();
        self.can_retire.wait_while(&mut state, |s| s.to_retire.is_empty() && !s.stopping);
        state.to_retire.pop_front()
    }

    pub fn mark_finished(&self, progress: Point) {
        self.state.lock().finished = progress;
    }

    /// For a submission that has finished, and has let go of its resources.
    pub fn mark_retired(&self, progress: Point, command_buffer: usize, prefetch_bytes: u64) {
        let mut state = self.state.lock();
        state.recyclable.push(command_buffer);
        state.retired = progress.value;
        self.make_room(&mut state, prefetch_bytes);
    }

    fn make_room(&self, state: &mut State, prefetch_bytes: u64) {
        state.in_flight -= 1;
        state.prefetch_in_flight -= prefetch_bytes;
        if !state.urgent.is_empty() || !state.prefetches.is_empty() {
            self.can_submit.notify_one();
        }
        self.has_retired.notify_all();
    }

    /// Returns once all that the GPU has finished so far has let go of its resources.
    pub fn catch_up(&self, gpu: &Gpu) {
        let Some(Ok(finished)) = self.last_submitted().map(|point| gpu.counter(point)) else {
            return;
        };
        self.has_retired
            .wait_while(&mut self.state.lock(), |s| s.retired < finished && s.in_flight > 0);
    }
}
