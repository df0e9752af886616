//! What the Vulkan half needs from the operating system. A port replaces this module.

#[cfg(target_os = "linux")]
mod libraries;
#[cfg(target_os = "linux")]
mod mappings;
#[cfg(target_os = "linux")]
mod process;

#[cfg(target_os = "linux")]
pub(crate) use {
    libraries::keeping_libraries,
    mappings::why_not_pinnable,
    process::{Process, spawn},
};

/// The CPUs that this thread's affinity and the cgroup quota leave to it.
pub(crate) fn usable_cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
