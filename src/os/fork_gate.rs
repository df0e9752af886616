//! Keeps a `fork` from falling inside a change to a table that the child may use too.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{RwLock, RwLockWriteGuard};

use crate::locks::locked;

static GATE: RwLock<()> = RwLock::new(());

thread_local! {
    /// Set while this thread forks. With no destructor, it is there even while the thread ends.
    static CLOSED: ManuallyDrop<Cell<Option<RwLockWriteGuard<'static, ()>>>> =
        const { ManuallyDrop::new(Cell::new(None)) };
}

/// Any `fork` waits until `work` has ended, so no child inherits the locks that it takes. Calls must
/// not nest.
pub(crate) fn without_fork<T>(work: impl FnOnce() -> T) -> T {
    extern "C" fn close() {
        CLOSED.with(|closed| closed.set(closed.take().or_else(|| Some(locked(GATE.write())))));
    }
    extern "C" fn open() {
        CLOSED.with(|closed| closed.set(None));
    }
    // A `Once` could itself be inherited half run. The handlers may be registered twice.
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    if !IS_REGISTERED.load(Ordering::Acquire) {
        // SAFETY: the handlers only take and free a lock, and the library is never unloaded.
        unsafe { libc::pthread_atfork(Some(close), Some(open), Some(open)) };
        IS_REGISTERED.store(true, Ordering::Release);
    }
    let _open = locked(GATE.read());
    work()
}
