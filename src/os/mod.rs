//! What Sluice needs from the operating system, CPU counters aside. A port replaces this module.

#[cfg(target_os = "linux")]
mod clock;
#[cfg(target_os = "linux")]
mod descriptors;
#[cfg(target_os = "linux")]
mod files;
#[cfg(all(target_os = "linux", feature = "vulkan"))]
mod fork_gate;
#[cfg(all(target_os = "linux", feature = "vulkan"))]
mod libraries;
#[cfg(all(target_os = "linux", feature = "vulkan"))]
mod mappings;
#[cfg(all(target_os = "linux", feature = "vulkan"))]
mod memory;
#[cfg(all(target_os = "linux", feature = "vulkan"))]
mod pages;
#[cfg(target_os = "linux")]
mod process;
#[cfg(all(target_os = "linux", feature = "vulkan"))]
mod reads;

#[cfg(target_os = "linux")]
pub(crate) use {
    clock::{now_ns, read_clock, thread_number},
    descriptors::spare_descriptors,
    files::is_standard_output,
    process::{Process, at_exit, spawn, thread_name},
};
#[cfg(all(target_os = "linux", feature = "vulkan"))]
pub(crate) use {
    fork_gate::without_fork,
    libraries::keeping_libraries,
    mappings::{MappedFile, why_not_pinnable},
    memory::spare_memory,
    pages::Pages,
    reads::{DIRECT_ALIGNMENT, OpenFile, PagedIn, name_of, open_to_read, whole_pages},
};

/// The CPUs that this thread's affinity and the cgroup quota leave to it.
pub(crate) fn usable_cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
