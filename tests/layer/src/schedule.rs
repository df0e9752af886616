//! The virtual queues, semaphores and fences of a device.
//!
//! The driver never sees a wait or a signal. Keeping them here lets one queue block alone, lets
//! a loss end waits that are under way, and avoids lavapipe's spinning wait for any semaphore.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use ash::vk;

use crate::batch::{Batch, Point};

#[derive(Default)]
pub struct Semaphore {
    pub value: u64,
    pub binary: bool,
    /// A binary semaphore runs as a timeline on which the nth wait needs the nth signal.
    pub binary_waits: u64,
    /// The values that submits will signal.
    pub pending: Vec<u64>,
    pub waiting_threads: usize,
}

impl Semaphore {
    pub fn new(binary: bool, value: u64) -> Self {
        Self { binary, value, ..Self::default() }
    }

    pub fn highest_promised(&self) -> u64 {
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
