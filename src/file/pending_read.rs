//! The end of a read, for those who need its bytes.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::error::{Error, Result};

pub(crate) struct PendingRead {
    pieces_left: AtomicUsize,
    failure: OnceLock<Error>,
    held: Mutex<Vec<Arc<dyn Send + Sync>>>,
    ended: Condvar,
}

impl PendingRead {
    pub(super) fn of_pieces(count: usize) -> Arc<Self> {
        let (failure, held, ended) = Default::default();
        Arc::new(Self { pieces_left: count.into(), failure, held, ended })
    }

    pub(super) fn end_piece(&self, outcome: Result<()>) {
        _ = outcome.map_err(|cause| self.failure.set(cause));
        if self.pieces_left.fetch_sub(1, Ordering::AcqRel) == 1 {
            let held = std::mem::take(&mut *self.held.lock());
            self.ended.notify_all();
            drop(held);
        }
    }

    /// Whether nothing more will be written, for better or worse.
    pub fn has_ended(&self) -> bool {
        self.pieces_left.load(Ordering::Acquire) == 0
    }

    /// Why the bytes are not to be used. `None` only counts once the read has ended.
    pub fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }

    /// Keeps `value` until the read has ended, so that its drop can be what happens next.
    pub fn hold(&self, value: Arc<dyn Send + Sync>) {
        let mut held = self.held.lock();
        if !self.has_ended() {
            held.push(value);
        }
    }

    pub fn wait_for(&self, timeout: Duration) {
        self.ended.wait_while_for(&mut self.held.lock(), |_| !self.has_ended(), timeout);
    }

    pub fn wait(&self) {
        self.ended.wait_while(&mut self.held.lock(), |_| !self.has_ended());
    }
}
