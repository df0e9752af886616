//! Wakes the watcher thread, whether it sleeps on a condition variable or in a Vulkan wait.

use parking_lot::{Condvar, Mutex};

use crate::error::Result;
use crate::gpu::{Gpu, Point};

pub(super) struct WatcherWakeup {
    /// A timeline that the thread's Vulkan waits include, at its current value.
    interrupt: Mutex<Point>,
    /// The thread waits for this, with the graph's lock, while it has nothing to watch.
    pub has_watches: Condvar,
}

impl WatcherWakeup {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        Ok(Self { interrupt: Mutex::new(gpu.create_timeline()?), has_watches: Condvar::new() })
    }

    /// The point that the next wake-up signals.
    pub fn next_interrupt(&self) -> Point {
        self.interrupt.lock().next()
    }

    /// Has the thread look at the graph again. Call it after the change.
    pub fn wake(&self, gpu: &Gpu) {
        if self.has_watches.notify_one() {
            return;
        }
        let mut interrupt = self.interrupt.lock();
        if gpu.signal(interrupt.next()).is_ok() {
            *interrupt = interrupt.next();
        }
    }
}
