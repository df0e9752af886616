//! What a forked child may use, such as measuring and files, takes the standard library's locks. The
//! table of waiting threads that parking_lot keeps would still list the parent's.

use std::sync::{LockResult, PoisonError, TryLockError, TryLockResult};
use std::time::{Duration, Instant};

/// A panic in one sink's call must not silence the trace, or the sampler that called it.
pub(crate) fn locked<Guard>(result: LockResult<Guard>) -> Guard {
    result.unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn locked_within<Guard>(
    patience: Duration,
    attempt: impl Fn() -> TryLockResult<Guard>,
) -> Option<Guard> {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(guard) => return Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => return Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) if start.elapsed() >= patience => return None,
            Err(TryLockError::WouldBlock) => std::thread::yield_now(),
        }
    }
}
