//! What a physical device says about itself.

use std::ffi::{CStr, c_char};

use ash::{ext, khr, vk};

use crate::hardware::{Heap, MemoryLayout, Role};
use crate::instance::INSTANCES;
use crate::raw;
use crate::settings::{Import, Settings};

/// These would need the driver to see the queues, semaphores and fences that the layer imitates.
const UNSUPPORTED: [&CStr; 3] =
    [khr::swapchain::NAME, khr::external_semaphore_fd::NAME, khr::external_fence_fd::NAME];

pub fn hides(advertised: &Settings, extension: &CStr) -> bool {
    UNSUPPORTED.contains(&extension)
        || (advertised.import == Import::Absent && extension == ext::external_memory_host::NAME)
}

pub unsafe extern "system" fn extensions(
    physical: vk::PhysicalDevice,
    layer: *const c_char,
    count: *mut u32,
    out: *mut vk::ExtensionProperties,
) -> vk::Result {
    // SAFETY: valid usage.
    raw::status(|| unsafe {
        let instance = INSTANCES.get(physical);
        if !layer.is_null() && *layer != 0 {
            let below = instance.below.fp_v1_0().enumerate_device_extension_properties;
            return below(physical, layer, count, out).result();
        }
        let mut all = instance.below.enumerate_device_extension_properties(physical)?;
        all.retain(|e| {
            !e.extension_name_as_c_str().is_ok_and(|name| hides(&instance.advertised, name))
        });
        raw::enumerate(&all, count, out, |at, extension| at.write(extension)).result()
    })
}

fn disguise(advertised: &Settings, properties: &mut vk::PhysicalDeviceProperties) {
    if advertised.memory != MemoryLayout::Native {
        properties.device_type = vk::PhysicalDeviceType::DISCRETE_GPU;
    }
    properties.vendor_id = advertised.vendor.unwrap_or(properties.vendor_id);
    let range = &mut properties.limits.max_storage_buffer_range;
    *range = advertised.max_storage_range.min(u64::from(*range)) as u32;
    let shared = &mut properties.limits.max_compute_shared_memory_size;
    *shared = advertised.max_shared_memory.min(u64::from(*shared)) as u32;
}

pub unsafe extern "system" fn properties(
    physical: vk::PhysicalDevice,
    out: *mut vk::PhysicalDeviceProperties,
) {
    // SAFETY: valid usage.
    unsafe {
        let instance = INSTANCES.get(physical);
        out.write(instance.below.get_physical_device_properties(physical));
        disguise(&instance.advertised, &mut *out);
    }
}

pub unsafe extern "system" fn properties2(
    physical: vk::PhysicalDevice,
    out: *mut vk::PhysicalDeviceProperties2<'_>,
) {
    // SAFETY: valid usage.
    unsafe {
        let instance = INSTANCES.get(physical);
        (instance.below.fp_v1_1().get_physical_device_properties2)(physical, out);
        disguise(&instance.advertised, &mut (*out).properties);
        let lower = |size: &mut u64| *size = instance.advertised.max_allocation.min(*size);
        raw::edit(out, |p: &mut vk::PhysicalDeviceVulkan11Properties<'_>| {
            lower(&mut p.max_memory_allocation_size)
        });
        raw::edit(out, |p: &mut vk::PhysicalDeviceMaintenance3Properties<'_>| {
            lower(&mut p.max_memory_allocation_size)
        });
        raw::edit(out, |p: &mut vk::PhysicalDeviceVulkan13Properties<'_>| {
            lower(&mut p.max_buffer_size)
        });
        raw::edit(out, |p: &mut vk::PhysicalDeviceMaintenance4Properties<'_>| {
            lower(&mut p.max_buffer_size)
        });
    }
}

unsafe fn virtual_families(physical: vk::PhysicalDevice) -> Vec<vk::QueueFamilyProperties> {
    // SAFETY: the caller passes a live handle.
    let instance = unsafe { INSTANCES.get(physical) };
    // SAFETY: as above.
    let real = unsafe { instance.below.get_physical_device_queue_family_properties(physical) }[0];
    let layout = instance.advertised.queues;
    let describe =
        |role: &Role| real.queue_flags(role.flags()).queue_count(layout.queues_per_family());
    layout.families().iter().map(describe).collect()
}

pub unsafe extern "system" fn families(
    physical: vk::PhysicalDevice,
    count: *mut u32,
    out: *mut vk::QueueFamilyProperties,
) {
    // SAFETY: valid usage.
    _ = unsafe {
        raw::enumerate(&virtual_families(physical), count, out, |at, family| at.write(family))
    };
}

pub unsafe extern "system" fn families2(
    physical: vk::PhysicalDevice,
    count: *mut u32,
    out: *mut vk::QueueFamilyProperties2<'_>,
) {
    // SAFETY: valid usage.
    unsafe {
        let below =
            INSTANCES.get(physical).below.fp_v1_1().get_physical_device_queue_family_properties2;
        _ = raw::enumerate(&virtual_families(physical), count, out, |at, family| {
            // The real family answers for whatever the application has chained on.
            below(physical, &mut 1, at);
            (*at).queue_family_properties = family;
        });
    }
}

pub unsafe extern "system" fn memory(
    physical: vk::PhysicalDevice,
    out: *mut vk::PhysicalDeviceMemoryProperties,
) {
    // SAFETY: valid usage.
    unsafe {
        let instance = INSTANCES.get(physical);
        let native = || instance.below.get_physical_device_memory_properties(physical);
        out.write(instance.advertised.memory.properties().unwrap_or_else(native));
    }
}

pub unsafe extern "system" fn memory2(
    physical: vk::PhysicalDevice,
    out: *mut vk::PhysicalDeviceMemoryProperties2<'_>,
) {
    // SAFETY: valid usage.
    unsafe {
        let instance = INSTANCES.get(physical);
        (instance.below.fp_v1_1().get_physical_device_memory_properties2)(physical, out);
        let Some(memory) = instance.advertised.memory.properties() else { return };
        (*out).memory_properties = memory;
        raw::edit(out, |budget: &mut vk::PhysicalDeviceMemoryBudgetPropertiesEXT<'_>| {
            let most = instance.scope.settings().heap_budget;
            let counts = instance.scope.counts.lock();
            (budget.heap_budget, budget.heap_usage) = Default::default();
            for (index, &heap) in memory.memory_heaps_as_slice().iter().enumerate() {
                let is_lowered = Heap::of(heap) == Heap::Device;
                budget.heap_budget[index] =
                    if is_lowered { heap.size.min(most) } else { heap.size };
                budget.heap_usage[index] = counts.bytes_in(Heap::of(heap));
            }
        });
    }
}
