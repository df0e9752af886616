//! Keeps Vulkan from a child that was forked after Sluice had used it.
//!
//! The child shares the driver's files with its parent, and lacks its threads. NVIDIA's driver makes
//! no device there, and after a child had tried, the parent's next one was reported lost.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::{Result, ensure};
use crate::os::Process;

/// The generation of the first process to use Vulkan. One word, since a lock could be held at the fork.
static FIRST_USER: AtomicU64 = AtomicU64::new(u64::MAX);

/// Comes before the first call into the driver.
pub(super) fn claim_vulkan() -> Result<()> {
    let generation = Process::current().generation();
    ensure!(
        FIRST_USER.fetch_min(generation, Ordering::AcqRel) >= generation,
        InvalidState,
        "this process was forked after its parent used Vulkan, and so cannot use it; fork before you list or create devices, or exec"
    );
    Ok(())
}
