//! Keeps Vulkan from a child that was forked while Sluice was using it.
//!
//! The driver's state and parking_lot's table still list the parent's threads there, so even a new
//! device would hang or crash.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::{Error, Result, error};
use crate::os::Process;

/// The number of uses, below the generation of the process that has them. One word, since a lock
/// could be held at the fork.
static USES: AtomicU64 = AtomicU64::new(0);
const COUNT_BITS: u32 = 32;
/// The generation of the first process to have used Vulkan through Sluice.
static FIRST_USER: AtomicU64 = AtomicU64::new(u64::MAX);

pub(super) struct InUse(Process);

impl InUse {
    pub fn begin() -> Result<Self> {
        let process = Process::current();
        let add = |uses: u64| {
            let (owner, count) = (uses >> COUNT_BITS, uses & ((1 << COUNT_BITS) - 1));
            let generation = process.generation();
            (count == 0 || owner == generation).then_some(generation << COUNT_BITS | (count + 1))
        };
        USES.fetch_update(Ordering::AcqRel, Ordering::Acquire, add).map_err(|_| {
            error!(
                InvalidState,
                "this process was forked while a device existed, and so cannot use Vulkan; fork before you create one, or exec"
            )
        })?;
        FIRST_USER.fetch_min(process.generation(), Ordering::Relaxed);
        Ok(Self(process))
    }
}

/// NVIDIA's driver makes no device in the child of a process that has used it, and does not say why.
pub(super) fn mention_fork(cause: Error) -> Error {
    if FIRST_USER.load(Ordering::Relaxed) >= Process::current().generation() {
        return cause;
    }
    cause.within(
        "this process was forked after its parent used Vulkan, which some drivers refuse (fork before that, or exec)",
    )
}

impl Drop for InUse {
    fn drop(&mut self) {
        if self.0.is_current() {
            USES.fetch_sub(1, Ordering::AcqRel);
        }
    }
}
