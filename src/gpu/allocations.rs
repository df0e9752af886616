//! A device's live buffers with their memory, so that closing the device can free them all.

use std::collections::HashMap;

use ash::{ext, khr, vk};
use gpu_allocator::vulkan::{self as pooled, Allocator, AllocatorCreateDesc};
use gpu_allocator::{AllocationSizes, AllocatorDebugSettings};
use parking_lot::Mutex;

use super::budget::Budget;
use super::features::Features;
use super::instance::Instance;
use super::{AdapterInfo, memory_choice};

/// The size of each allocation that small buffers share.
pub(super) const POOL_BLOCK: u64 = 16 << 20;

pub(super) enum Backing {
    Own(vk::DeviceMemory),
    Pooled(pooled::Allocation),
}

/// A buffer's memory, and what it adds to a heap's total.
pub(super) struct Allocation {
    pub backing: Backing,
    pub heap: u32,
    pub size: u64,
    pub has_placed_mapping: bool,
}

pub(super) struct Allocations {
    /// Whether device buffers are mapped, so that the CPU can fill them in place.
    pub unified: bool,
    pub import: Option<ext::external_memory_host::Device>,
    pub placing: Option<khr::map_memory2::Device>,
    pub pool: Mutex<Option<Allocator>>,
    pub live: Mutex<HashMap<vk::Buffer, Option<Allocation>>>,
    pub budget: Budget,
}

impl Allocations {
    pub fn new(
        instance: &Instance,
        physical: vk::PhysicalDevice,
        device: &ash::Device,
        adapter: &AdapterInfo,
        features: &Features,
        unified: bool,
        host_reserve: u64,
    ) -> Self {
        let types = &adapter.memory_types;
        let mappable = |index: u32| memory_choice::is_mappable(&types[index as usize]);
        let mut debug_settings = AllocatorDebugSettings::default();
        debug_settings.log_leaks_on_shutdown = false;
        let pool = Allocator::new(&AllocatorCreateDesc {
            instance: instance.raw.clone(),
            device: device.clone(),
            physical_device: physical,
            debug_settings,
            buffer_device_address: features.device_address,
            allocation_sizes: AllocationSizes::new(POOL_BLOCK, POOL_BLOCK),
        });
        let import = || ext::external_memory_host::Device::new(&instance.raw, device);
        let placing = || khr::map_memory2::Device::new(&instance.raw, device);
        Self {
            unified: unified && memory_choice::for_device(types, !0, true).is_some_and(mappable),
            import: features.host_import.then(import),
            placing: features.placed_mappings.then(placing),
            // Without the pool every buffer has an allocation of its own.
            pool: Mutex::new(pool.ok()),
            live: Mutex::default(),
            budget: Budget::new(instance, physical, adapter.kind, host_reserve),
        }
    }

    /// # Safety
    /// Nothing may use the buffer any more.
    pub unsafe fn destroy(&self, device: &ash::Device, buffer: vk::Buffer) {
        let Some(allocation) = self.live.lock().remove(&buffer) else { return };
        // SAFETY: the caller's contract, and the entry just removed made us the only owner.
        unsafe { device.destroy_buffer(buffer, None) };
        let Some(Allocation { backing, heap, size, has_placed_mapping }) = allocation else {
            return;
        };
        match backing {
            // SAFETY: its one buffer is gone.
            Backing::Own(memory) => unsafe {
                if let Some(placing) = self.placing.as_ref().filter(|_| has_placed_mapping) {
                    // The addresses stay taken, since they belong to pages that are unmapped later.
                    let keep = vk::MemoryUnmapFlagsKHR::RESERVE_EXT;
                    let info = vk::MemoryUnmapInfoKHR::default().memory(memory).flags(keep);
                    _ = (placing.fp().unmap_memory2_khr)(device.handle(), &info);
                }
                device.free_memory(memory, None);
            },
            Backing::Pooled(part) => _ = self.pool.lock().as_mut().map(|pool| pool.free(part)),
        }
        self.budget.remove(heap, size);
    }

    /// # Safety
    /// Nothing may use any buffer any more.
    pub unsafe fn destroy_all(&self, device: &ash::Device) {
        let buffers: Vec<_> = self.live.lock().keys().copied().collect();
        for buffer in buffers {
            // SAFETY: the caller's contract.
            unsafe { self.destroy(device, buffer) };
        }
        self.pool.lock().take();
    }
}
