//! Keeps Vulkan from a child that was forked while Sluice was using it.
//!
//! The driver's state and parking_lot's table still list the parent's threads there, so even a new
//! device would hang or crash.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::{Result, error};
use crate::os::Process;

/// The number of uses, below the generation of the process that has them. One word, since a lock
/// could be held at the fork.
static USES: AtomicU64 = AtomicU64::new(0);
const COUNT_BITS: u32 = 32;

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
        Ok(Self(process))
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        if self.0.is_current() {
            USES.fetch_sub(1, Ordering::AcqRel);
        }
    }
}
