//! The limits of a physical device that Sluice's work must keep to.

use ash::vk;

use super::features::Features;
use super::float_controls::FloatControls;
use super::instance::Instance;
use super::quirks::Quirks;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub max_allocation: u64,
    /// The largest allocation over imported host pages. It is a multiple of `import_alignment`.
    pub max_import: u64,
    pub max_storage_range: u64,
    pub storage_alignment: u64,
    /// The alignment of host pages that are imported, or that an allocation is mapped over.
    pub import_alignment: u64,
    pub max_workgroups: u32,
    pub max_workgroup_size: u32,
    pub max_shared_memory: u32,
    /// Nanoseconds for each tick of a timestamp.
    pub timestamp_period: f64,
    pub float_controls: FloatControls,
    pub quirks: Quirks,
}

pub(super) fn query_limits(
    instance: &Instance,
    physical: vk::PhysicalDevice,
    features: &Features,
    version: u32,
) -> Limits {
    let mut v11 = vk::PhysicalDeviceVulkan11Properties::default();
    let mut v12 = vk::PhysicalDeviceVulkan12Properties::default();
    let mut v13 = vk::PhysicalDeviceVulkan13Properties::default().max_buffer_size(u64::MAX);
    let mut import = vk::PhysicalDeviceExternalMemoryHostPropertiesEXT::default();
    let mut placing = vk::PhysicalDeviceMapMemoryPlacedPropertiesEXT::default();
    let mut chain =
        vk::PhysicalDeviceProperties2::default().push_next(&mut v11).push_next(&mut v12);
    if version >= vk::API_VERSION_1_3 {
        chain = chain.push_next(&mut v13);
    }
    if features.host_import {
        chain = chain.push_next(&mut import);
    }
    if features.placed_mappings {
        chain = chain.push_next(&mut placing);
    }
    // SAFETY: `physical` came from this instance, and knows every struct in the chain.
    unsafe { instance.raw.get_physical_device_properties2(physical, &mut chain) };
    let vk::PhysicalDeviceProperties { limits: core, vendor_id, .. } = chain.properties;
    // Rounded down, so that a driver's padding cannot push a buffer over the limit.
    let max_allocation = v11.max_memory_allocation_size.min(v13.max_buffer_size) & !0xffff;
    let import_alignment = (import.min_imported_host_pointer_alignment)
        .max(placing.min_placed_memory_map_alignment)
        .max(4096);
    Limits {
        max_allocation,
        // ANV allows 4 GiB, but keeps the size of an import in 32 bits.
        max_import: max_allocation.min(0xffff_0000) / import_alignment * import_alignment,
        max_storage_range: core.max_storage_buffer_range.into(),
        storage_alignment: core.min_storage_buffer_offset_alignment.max(16),
        import_alignment,
        max_workgroups: core.max_compute_work_group_count[0]
            .min(core.max_compute_work_group_count[1]),
        max_workgroup_size: core
            .max_compute_work_group_invocations
            .min(core.max_compute_work_group_size[0]),
        max_shared_memory: core.max_compute_shared_memory_size,
        timestamp_period: core.timestamp_period.into(),
        float_controls: FloatControls::offered(&v12),
        quirks: Quirks::of(vendor_id, &v11, &v12, &v13),
    }
}
