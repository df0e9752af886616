//! The threads that copy on the CPU, and the staging memory that they share.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::{Condvar, Mutex};

use super::CopyKernel;
use super::piece::Piece;
use super::plan::Route;
use super::staging::{FreeSpace, Staging};
use crate::error::Result;
use crate::order::{Priority, Scheduler, Ticket};

/// A piece before its ticket, so that a job has let go of its resources by the time it is done.
type Chore = (Piece, Arc<Ticket>);

pub(super) struct Workers {
    pub staging: Staging,
    pub kernel: CopyKernel,
    state: Mutex<State>,
    has_chores: Condvar,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

#[derive(Default)]
struct State {
    to_finish: VecDeque<Chore>,
    now: VecDeque<Chore>,
    prefetch: VecDeque<Chore>,
    free: FreeSpace,
    /// Threads numbered from here on leave.
    wanted: usize,
}

/// A part of the staging buffer, free again when this is dropped.
pub(super) struct Slot {
    pub range: Range<u64>,
    workers: Arc<Workers>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut state = self.workers.state.lock();
        state.free.give_back(self.range.clone());
        if state.can_begin() {
            self.workers.has_chores.notify_one();
        }
    }
}

enum Step {
    Begin(Chore),
    Finish(Chore),
}

impl Workers {
    pub fn new(staging: Staging, kernel: CopyKernel) -> Arc<Self> {
        let mut state = State::default();
        state.free.give_back(0..staging.buffer.size());
        let state = Mutex::new(state);
        Arc::new(Self {
            staging,
            kernel,
            state,
            has_chores: Condvar::new(),
            threads: Mutex::default(),
        })
    }

    pub fn count(&self) -> usize {
        self.state.lock().wanted
    }

    /// Starts or ends threads. Zero is only for a device with no work left.
    pub fn resize(self: &Arc<Self>, scheduler: &Arc<Scheduler>, count: usize) -> Result<()> {
        let mut threads = self.threads.lock();
        self.state.lock().wanted = count;
        self.has_chores.notify_all();
        let kept = count.min(threads.len());
        threads.drain(kept..).for_each(|thread| _ = thread.join());
        // A thread that left may have taken a wake-up with it.
        self.has_chores.notify_all();
        for number in kept..count {
            let workers = self.clone();
            let thread = scheduler.spawn("sluice-copy", move |_| workers.work(number));
            threads.push(thread.inspect_err(|_| self.state.lock().wanted = number)?);
        }
        Ok(())
    }

    pub fn begin(&self, piece: Piece, ticket: Arc<Ticket>) {
        let mut state = self.state.lock();
        match piece.transfer.priority {
            Priority::Now => state.now.push_back((piece, ticket)),
            Priority::Prefetch => state.prefetch.push_back((piece, ticket)),
        }
        if state.can_begin() {
            self.has_chores.notify_one();
        }
    }

    pub fn finish(&self, piece: Piece, ticket: Arc<Ticket>) {
        self.state.lock().to_finish.push_back((piece, ticket));
        self.has_chores.notify_one();
    }

    fn work(self: &Arc<Self>, number: usize) {
        while let Some(step) = self.next_step(number) {
            match step {
                Step::Begin(chore) | Step::Finish(chore) if chore.1.is_void() => drop(chore),
                Step::Begin((piece, ticket)) => piece.begin_on_cpu(ticket),
                Step::Finish(chore) => chore.0.copy_out(),
            }
        }
    }

    fn next_step(self: &Arc<Self>, number: usize) -> Option<Step> {
        let mut state = self.state.lock();
        while number < state.wanted {
            // Finishing comes first, since it frees a slot.
            let step = match state.to_finish.pop_front() {
                Some(chore) => Step::Finish(chore),
                None if state.can_begin() => {
                    let mut chore = state.now.pop_front().or_else(|| state.prefetch.pop_front())?;
                    if chore.0.spans.route == Route::Staged {
                        let range = state.free.take(chore.0.spans.used);
                        chore.0.slot = range.map(|range| Slot { range, workers: self.clone() });
                    }
                    Step::Begin(chore)
                }
                None => {
                    self.has_chores.wait(&mut state);
                    continue;
                }
            };
            if state.can_begin() {
                self.has_chores.notify_one();
            }
            return Some(step);
        }
        None
    }
}

impl State {
    fn can_begin(&self) -> bool {
        let next = self.now.front().or(self.prefetch.front());
        next.is_some_and(|(piece, _)| {
            piece.spans.route != Route::Staged || self.free.has(piece.spans.used)
        })
    }
}
