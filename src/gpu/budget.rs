//! Keeps allocations within each heap's budget.
//!
//! A driver need not refuse one beyond it. RADV does not, and loses the device at a later submission.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ash::{ext, vk};
use parking_lot::{Mutex, MutexGuard};

use super::AdapterKind;
use super::instance::Instance;
use crate::error::{Result, ensure};
use crate::settings::format_size;

pub(super) struct Budget {
    instance: ash::Instance,
    physical: vk::PhysicalDevice,
    /// Whether the driver gives budgets, which also account for the host and for other processes.
    is_reported: bool,
    /// A CPU driver that gives none makes up a heap's size, such as 2 GiB, and takes what the system has.
    is_cpu: bool,
    host_reserve: u64,
    heaps: [Heap; vk::MAX_MEMORY_HEAPS],
}

#[derive(Default)]
struct Heap {
    /// By Sluice.
    allocated: AtomicU64,
    allocating: Mutex<()>,
}

impl Budget {
    pub fn new(
        instance: &Instance,
        physical: vk::PhysicalDevice,
        kind: AdapterKind,
        host_reserve: u64,
    ) -> Self {
        // SAFETY: `physical` came from this instance.
        let extensions = unsafe { instance.raw.enumerate_device_extension_properties(physical) };
        // It describes the physical device, so it need not be enabled.
        let is_reported = (extensions.unwrap_or_default().iter())
            .any(|extension| extension.extension_name_as_c_str() == Ok(ext::memory_budget::NAME));
        Self {
            instance: instance.raw.clone(),
            physical,
            is_reported,
            is_cpu: kind == AdapterKind::Cpu,
            host_reserve,
            heaps: Default::default(),
        }
    }

    /// Refuses `size` more bytes if they do not fit. Hold the guard until they are allocated and added.
    ///
    /// # Safety
    /// The device must be open.
    pub unsafe fn admit(&self, heap: u32, size: u64) -> Result<MutexGuard<'_, ()>> {
        let index = heap as usize;
        let turn = self.heaps[index].allocating.lock();
        let mut reported = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        let mut query = vk::PhysicalDeviceMemoryProperties2::default();
        if self.is_reported {
            query = query.push_next(&mut reported);
        }
        // SAFETY: the instance lives while the device is open, and the driver knows the chain.
        unsafe { self.instance.get_physical_device_memory_properties2(self.physical, &mut query) };
        let whole = query.memory_properties.memory_heaps[index];
        let mut budget = if self.is_reported { reported.heap_budget[index] } else { whole.size };
        if !whole.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL) {
            budget -= self.host_reserve.min(budget / 8);
        }
        let own = if self.is_cpu { 0 } else { self.heaps[index].allocated.load(Relaxed) };
        let used = reported.heap_usage[index].max(own);
        ensure!(
            used.saturating_add(size) <= budget,
            OutOfMemory,
            "memory heap {heap} has a budget of {}, of which {} is in use",
            format_size(budget),
            format_size(used)
        );
        Ok(turn)
    }

    pub fn add(&self, heap: u32, size: u64) {
        self.heaps[heap as usize].allocated.fetch_add(size, Relaxed);
    }

    pub fn remove(&self, heap: u32, size: u64) {
        self.heaps[heap as usize].allocated.fetch_sub(size, Relaxed);
    }
}
