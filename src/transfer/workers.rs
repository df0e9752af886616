//! The threads that copy on the CPU, and the staging memory that they share.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::{Condvar, Mutex};
use range_alloc::RangeAllocator;

use super::CopyKernel;
use super::staging::{PAGE, Staging};
use crate::error::{Result, ensure};
use crate::log::LogLevel;
use crate::order::{Priority, Scheduler};
use crate::os;

/// Enough to fill a PCIe 5 link. More only take cores from the host.
const MOST_WORKERS_BY_DEFAULT: usize = 8;

/// Something for a worker to do.
pub(super) struct Task {
    /// The staging memory that must be free before it starts. It gets that as a slot, unless it is 0.
    pub staging_bytes: u64,
    pub run: Box<dyn FnOnce(Option<StagingSlot>) + Send>,
}

pub(crate) struct Workers {
    scheduler: Arc<Scheduler>,
    pub(super) staging: Staging,
    pub kernel: CopyKernel,
    state: Mutex<State>,
    has_tasks: Condvar,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

struct State {
    /// Tasks run in the order of these three. Those that free staging memory come first.
    freeing: VecDeque<Task>,
    urgent: VecDeque<Task>,
    prefetches: VecDeque<Task>,
    staging: RangeAllocator<u64>,
    /// Threads numbered from here on end.
    wanted: usize,
}

/// A part of the staging buffer, free again when this is dropped.
pub(super) struct StagingSlot {
    pub range: Range<u64>,
    workers: Arc<Workers>,
}

impl Drop for StagingSlot {
    fn drop(&mut self) {
        let mut state = self.workers.state.lock();
        state.staging.free_range(self.range.clone());
        self.workers.wake_for_next(&mut state);
    }
}

impl State {
    /// The first task, and its staging memory, if that is free. Later tasks never overtake it.
    fn reserve_for_next(&mut self) -> Option<(&mut VecDeque<Task>, Option<Range<u64>>)> {
        let lists = [&mut self.freeing, &mut self.urgent, &mut self.prefetches];
        let list = lists.into_iter().find(|list| !list.is_empty())?;
        let size = list[0].staging_bytes.next_multiple_of(PAGE);
        let range = (size > 0).then(|| self.staging.allocate_range(size)).transpose().ok()?;
        Some((list, range))
    }
}

impl Workers {
    pub(super) fn new(
        scheduler: &Arc<Scheduler>,
        staging: Staging,
        kernel: CopyKernel,
    ) -> Arc<Self> {
        let (freeing, urgent, prefetches, has_tasks, threads) = Default::default();
        let ranges = RangeAllocator::new(0..staging.buffer.size());
        let state = Mutex::new(State { freeing, urgent, prefetches, staging: ranges, wanted: 0 });
        Arc::new(Self { scheduler: scheduler.clone(), staging, kernel, state, has_tasks, threads })
    }

    pub fn count(&self) -> usize {
        self.state.lock().wanted
    }

    pub fn staging_size(&self) -> u64 {
        self.staging.buffer.size()
    }

    /// `None` leaves one CPU to the host. There are never more workers than usable CPUs.
    pub fn set_count(self: &Arc<Self>, wanted: Option<usize>) -> Result<()> {
        self.scheduler.check_usable()?;
        let cpus = os::usable_cpus();
        let wanted = wanted.unwrap_or((cpus - 1).clamp(1, MOST_WORKERS_BY_DEFAULT));
        ensure!(wanted > 0, InvalidArgument, "the number of workers is 0; at least one is needed");
        if wanted > cpus {
            let message =
                format!("{wanted} workers were asked for, but only {cpus} CPUs are usable");
            self.scheduler.gpu.log.write(LogLevel::Warning, &message);
        }
        self.resize(wanted.min(cpus))
    }

    /// Ends the threads. No work may be left.
    pub(super) fn close(self: &Arc<Self>) {
        _ = self.resize(0);
    }

    fn resize(self: &Arc<Self>, count: usize) -> Result<()> {
        let mut threads = self.threads.lock();
        self.state.lock().wanted = count;
        self.has_tasks.notify_all();
        let kept = count.min(threads.len());
        threads.drain(kept..).for_each(|thread| _ = thread.join());
        // A thread that has ended may have been the one that was woken for a task.
        self.has_tasks.notify_all();
        for number in kept..count {
            let workers = self.clone();
            let thread = self.scheduler.spawn("sluice-copy", move |_| workers.work(number));
            threads.push(thread.inspect_err(|_| self.state.lock().wanted = number)?);
        }
        Ok(())
    }

    pub(super) fn add(&self, priority: Priority, task: Task) {
        let mut state = self.state.lock();
        match priority {
            Priority::Now => state.urgent.push_back(task),
            Priority::Prefetch => state.prefetches.push_back(task),
        }
        self.wake_for_next(&mut state);
    }

    /// Adds a task that frees staging memory, ahead of those that need some.
    pub(super) fn add_freeing(&self, task: Task) {
        self.state.lock().freeing.push_back(task);
        self.has_tasks.notify_one();
    }

    /// Wakes a thread if the first task could start.
    fn wake_for_next(&self, state: &mut State) {
        if let Some((_, range)) = state.reserve_for_next() {
            range.into_iter().for_each(|range| state.staging.free_range(range));
            self.has_tasks.notify_one();
        }
    }

    fn work(self: &Arc<Self>, number: usize) {
        while let Some((task, range)) = self.next_task(number) {
            (task.run)(range.map(|range| StagingSlot { range, workers: self.clone() }));
        }
    }

    fn next_task(&self, number: usize) -> Option<(Task, Option<Range<u64>>)> {
        let mut state = self.state.lock();
        while number < state.wanted {
            if let Some((list, range)) = state.reserve_for_next() {
                let task = list.pop_front()?;
                self.wake_for_next(&mut state);
                return Some((task, range));
            }
            self.has_tasks.wait(&mut state);
        }
        None
    }
}
