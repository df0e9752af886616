//! Records which timeline semaphores Sluice has made, and on which device.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use ash::vk::{self, Handle};
use parking_lot::Mutex;

use super::Point;

/// Every timeline that Sluice has made in this process, as (semaphore, device).
static EVERY_TIMELINE: Mutex<BTreeSet<(u64, u64)>> = Mutex::new(BTreeSet::new());

/// A device's timelines. They live as long as it does, so that an old point stays valid.
pub(crate) struct Semaphores {
    device: u64,
    number: u64,
    pub made: Mutex<Vec<vk::Semaphore>>,
}

impl Semaphores {
    pub fn new(device: vk::Device) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self {
            device: device.as_raw(),
            number: NEXT.fetch_add(1, Ordering::Relaxed),
            made: Mutex::default(),
        }
    }

    /// Records a new semaphore, and gives its point of value zero.
    pub fn add(&self, raw: vk::Semaphore) -> Point {
        self.made.lock().push(raw);
        EVERY_TIMELINE.lock().insert((raw.as_raw(), self.device));
        Point { semaphore: raw.as_raw(), value: 0, device_number: self.number }
    }

    /// Whether the point itself says that another of Sluice's devices gave it out. One that came
    /// through the C interface, or from the host, does not say.
    pub fn names_another_device(&self, point: Point) -> bool {
        ![0, self.number].contains(&point.device_number)
    }

    /// Whether Sluice made the point's semaphore on a different `VkDevice`.
    pub fn is_from_another_device(&self, point: Point) -> bool {
        if self.names_another_device(point) {
            return true;
        }
        let every = EVERY_TIMELINE.lock();
        !every.contains(&(point.semaphore, self.device))
            && every.range((point.semaphore, 0)..=(point.semaphore, u64::MAX)).next().is_some()
    }

    /// # Safety
    /// Nothing may use the semaphores any more.
    pub unsafe fn destroy_all(&self, device: &ash::Device) {
        for semaphore in self.made.lock().drain(..) {
            EVERY_TIMELINE.lock().remove(&(semaphore.as_raw(), self.device));
            // SAFETY: the caller's contract.
            unsafe { device.destroy_semaphore(semaphore, None) };
        }
    }
}
