//! Starts a scheduler's threads, and ends them.

use std::sync::Arc;

use super::scheduler::Scheduler;
use super::watcher::watch_until_closed;
use crate::error::Result;

impl Scheduler {
    pub fn start(self: &Arc<Self>) -> Result<()> {
        let watcher = self.spawn("sluice-watch", watch_until_closed)?;
        self.threads.lock().push(watcher);
        self.start_queue(self.compute_queue())
    }

    /// Cancels the jobs that have not started, waits for the rest, and ends the threads.
    pub fn close(self: &Arc<Self>) {
        self.update(|graph| graph.closing = true);
        self.bypasses.list().iter().for_each(|bypass| bypass.close());
        self.watcher.wake(&self.gpu);
        self.changed.wait_while(&mut self.graph.lock(), |graph| !graph.is_idle());
        let mut threads = self.threads.lock();
        self.queues.iter().for_each(|queue| queue.set_stopping(true));
        threads.drain(..).for_each(|thread| _ = thread.join());
    }
}
