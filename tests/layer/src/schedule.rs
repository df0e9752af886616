//! The virtual queues, semaphores and fences of a device.
//!
//! The driver never sees a wait or a signal. Keeping them here lets one queue block alone, lets
//! a loss end waits that are under way, and avoids lavapipe's spinning wait for any semaphore.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use ash::vk;
use parking_lot::MutexGuard;

use crate::batch::{Batch, Point};
use crate::device::{Device, VirtualQueue};

#[derive(Default)]
pub struct Semaphore {
    pub value: u64,
    pub binary: bool,
    /// A binary semaphore runs as a timeline on which the nth wait needs the nth signal.
    binary_waits: u64,
    /// The values that submits will signal.
    pub pending: Vec<u64>,
    pub waiting_threads: usize,
}

impl Semaphore {
    pub fn new(binary: bool, value: u64) -> Self {
        Self { binary, value, ..Self::default() }
    }

    fn highest_promised(&self) -> u64 {
        self.pending.iter().copied().fold(self.value, u64::max)
    }
}

pub struct Schedule {
    /// By slot. A batch stays at the front of its queue until it has finished.
    pub queues: Vec<VecDeque<Batch>>,
    /// The slot whose first batch the driver has.
    pub running: Option<usize>,
    pub semaphores: HashMap<vk::Semaphore, Semaphore>,
    /// Whether each is signalled.
    pub fences: HashMap<vk::Fence, bool>,
    /// The last event that a starved family must stay behind.
    pub last_activity: Instant,
    pub lost: bool,
}

impl Schedule {
    pub fn new(queues: usize) -> Self {
        Self {
            queues: (0..queues).map(|_| VecDeque::new()).collect(),
            running: None,
            semaphores: HashMap::new(),
            fences: HashMap::new(),
            last_activity: Instant::now(),
            lost: false,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.queues.iter().all(VecDeque::is_empty)
    }

    /// A destroyed semaphore counts as reached, so that the error is not followed by a hang.
    pub fn is_reached(&self, point: &Point) -> bool {
        self.semaphores.get(&point.semaphore).is_none_or(|known| known.value >= point.value)
    }

    /// A loss shows only once the driver is off the application's memory.
    pub fn check_alive(&self) -> Result<(), vk::Result> {
        if self.lost && self.running.is_none() {
            Err(vk::Result::ERROR_DEVICE_LOST)
        } else {
            Ok(())
        }
    }

    pub fn discard_held(&mut self) {
        self.lost = true;
        for (slot, queue) in self.queues.iter_mut().enumerate() {
            queue.truncate(usize::from(self.running == Some(slot)));
        }
    }
}

impl Device {
    pub fn enqueue(&self, queue: &VirtualQueue, batches: Vec<Batch>) -> Result<(), vk::Result> {
        let mut schedule = self.schedule.lock();
        if schedule.lost {
            self.drain(&mut schedule);
            return Err(vk::Result::ERROR_DEVICE_LOST);
        }
        let (mut unreached, mut before_signal) = (0, false);
        for mut batch in batches {
            for wait in &mut batch.waits {
                let Some(semaphore) = schedule.semaphores.get_mut(&wait.semaphore) else {
                    continue;
                };
                if semaphore.binary {
                    semaphore.binary_waits += 1;
                    wait.value = semaphore.binary_waits;
                }
                unreached += u64::from(semaphore.value < wait.value);
                before_signal |= semaphore.highest_promised() < wait.value;
            }
            for signal in &mut batch.signals {
                let Some(semaphore) = schedule.semaphores.get_mut(&signal.semaphore) else {
                    continue;
                };
                if semaphore.binary {
                    signal.value = semaphore.highest_promised() + 1;
                }
                semaphore.pending.push(signal.value);
            }
            batch.arrived = Instant::now();
            schedule.queues[queue.slot].push_back(batch);
        }
        if !self.scope.settings().starves(queue.role, queue.index) {
            schedule.last_activity = Instant::now();
        }
        let mut counts = self.scope.counts.lock();
        counts.submits_by_family[queue.family as usize] += 1;
        counts.gpu_waits += unreached;
        counts.waits_before_signal += u64::from(before_signal);
        self.has_work.notify_one();
        Ok(())
    }

    pub fn wait_until(
        &self,
        timeout_ns: u64,
        done: impl Fn(&Schedule) -> bool,
    ) -> Result<(), vk::Result> {
        let deadline = Instant::now() + Duration::from_nanos(timeout_ns);
        let mut schedule = self.schedule.lock();
        loop {
            if schedule.lost {
                self.drain(&mut schedule);
                let silent = self.scope.settings().silent_loss;
                return if silent { Ok(()) } else { Err(vk::Result::ERROR_DEVICE_LOST) };
            }
            if done(&schedule) {
                return Ok(());
            }
            if Instant::now() >= deadline {
                return Err(vk::Result::TIMEOUT);
            }
            self.has_progressed.wait_until(&mut schedule, deadline);
        }
    }

    /// Drops held work and ends the executor. Returns once forwarded work has finished.
    pub fn lose(&self) {
        let mut schedule = self.schedule.lock();
        schedule.discard_held();
        self.has_work.notify_one();
        self.has_progressed.notify_all();
        self.drain(&mut schedule);
    }

    fn drain(&self, schedule: &mut MutexGuard<'_, Schedule>) {
        self.has_progressed.wait_while(schedule, |schedule| schedule.running.is_some());
    }

    pub fn wake_executor(&self) {
        let _schedule = self.schedule.lock();
        self.has_work.notify_one();
    }

    /// Reports the end of an object that unfinished batches use. They lose their commands, and
    /// a running one is waited for, so that the driver does not crash before a test can look.
    pub fn check_unused(&self, event: std::fmt::Arguments<'_>, uses: impl Fn(&Batch) -> bool) {
        let mut schedule = self.schedule.lock();
        let mut used = false;
        for batch in schedule.queues.iter_mut().flatten().filter(|batch| uses(batch)) {
            batch.commands.clear();
            used = true;
        }
        if used {
            self.scope.error(format!("{event} while a held or running submit uses it"));
            self.has_progressed.wait_while(&mut schedule, |schedule| {
                schedule.running.is_some_and(|slot| uses(&schedule.queues[slot][0]))
            });
        }
    }
}
