//! Where a model's experts go, and how much GPU memory llama.cpp wants left free.

mod margin;

use std::sync::atomic::{AtomicBool, Ordering};

static HAS_MOVED_EXPERTS: AtomicBool = AtomicBool::new(false);

/// Whether Sluice, and not the user, has kept experts on the host in this process.
pub fn has_moved_experts() -> bool {
    HAS_MOVED_EXPERTS.load(Ordering::Relaxed)
}

/// The bytes that llama.cpp's fitting is told to leave free on a device, such as `Vulkan0`.
pub fn margin(device_name: &str) -> u64 {
    margin::of(device_name)
}
