//! Follows buffer ranges through descriptor sets to the dispatches that use them.

use ash::vk::{self, DescriptorType as Kind};

use crate::device::{DEVICES, Device};
use crate::raw::{self, Allocator, status};
use crate::resources::{Descriptor, DescriptorSet, Descriptors, Resources};

pub unsafe extern "system" fn destroy_pool(
    handle: vk::Device,
    pool: vk::DescriptorPool,
    allocator: Allocator<'_>,
) {
    // SAFETY: valid usage.
    unsafe {
        let device = DEVICES.get(handle);
        if device.note_destroyed(pool) {
            device.resources.lock().sets.retain(|_, set| set.pool != pool);
            device.below.destroy_descriptor_pool(pool, allocator.as_ref());
        }
    }
}

pub unsafe extern "system" fn reset_pool(
    handle: vk::Device,
    pool: vk::DescriptorPool,
    flags: vk::DescriptorPoolResetFlags,
) -> vk::Result {
    // SAFETY: valid usage.
    status(|| unsafe {
        let device = DEVICES.get(handle);
        device.resources.lock().sets.retain(|_, set| set.pool != pool);
        device.below.reset_descriptor_pool(pool, flags)
    })
}

pub unsafe extern "system" fn allocate(
    handle: vk::Device,
    info: *const vk::DescriptorSetAllocateInfo<'_>,
    out: *mut vk::DescriptorSet,
) -> vk::Result {
    // SAFETY: valid usage.
    status(|| unsafe {
        let (device, pool, count) =
            (DEVICES.get(handle), (*info).descriptor_pool, (*info).descriptor_set_count);
        out.write_bytes(0, count as usize);
        device.scope.allocation_fault()?;
        (device.below.fp_v1_0().allocate_descriptor_sets)(handle, info, out).result()?;
        let blank = |&set| (set, DescriptorSet { pool, descriptors: Descriptors::new() });
        device.resources.lock().sets.extend(raw::slice(out, count).iter().map(blank));
        Ok(())
    })
}

/// The buffer descriptors of a valid write. The layer does not read layouts, so those that run
/// on into later bindings are filed as further elements of the first.
unsafe fn written(
    device: &Device,
    resources: &Resources,
    write: &vk::WriteDescriptorSet<'_>,
) -> Descriptors {
    let (storage, dynamic) = match write.descriptor_type {
        Kind::STORAGE_BUFFER => (true, false),
        Kind::STORAGE_BUFFER_DYNAMIC => (true, true),
        Kind::UNIFORM_BUFFER => (false, false),
        Kind::UNIFORM_BUFFER_DYNAMIC => (false, true),
        _ => return Descriptors::new(),
    };
    // SAFETY: a write of these types has this array.
    let infos = unsafe { raw::slice(write.p_buffer_info, write.descriptor_count) };
    let describe = |(element, info): (u32, &vk::DescriptorBufferInfo)| {
        let span = resources.span(info.buffer, info.offset, info.range)?;
        let (size, limit) =
            (span.bytes.end.saturating_sub(span.bytes.start), device.max_storage_range);
        if storage && size > limit {
            device
                .scope
                .error(format!("a descriptor of {size} bytes exceeds max_storage_range, {limit}"));
        }
        Some(((write.dst_binding, element), Descriptor { span, dynamic }))
    };
    (write.dst_array_element..).zip(infos).filter_map(describe).collect()
}

fn copied(source: &Descriptors, copy: &vk::CopyDescriptorSet<'_>) -> Descriptors {
    let descriptors =
        source.range((copy.src_binding, copy.src_array_element)..).map(|(_, d)| d.clone());
    let places = (copy.dst_array_element..).map(|element| (copy.dst_binding, element));
    places.zip(descriptors).take(copy.descriptor_count as usize).collect()
}

pub unsafe extern "system" fn update(
    handle: vk::Device,
    write_count: u32,
    writes: *const vk::WriteDescriptorSet<'_>,
    copy_count: u32,
    copies: *const vk::CopyDescriptorSet<'_>,
) {
    // SAFETY: valid usage.
    unsafe {
        let device = DEVICES.get(handle);
        let (writes, copies) = (raw::slice(writes, write_count), raw::slice(copies, copy_count));
        device.below.update_descriptor_sets(writes, copies);
        let mut resources = device.resources.lock();
        for write in writes {
            let new = written(&device, &resources, write);
            resources.sets.entry(write.dst_set).and_modify(|set| set.descriptors.extend(new));
        }
        for copy in copies {
            let Some(source) = resources.sets.get(&copy.src_set) else { continue };
            let new = copied(&source.descriptors, copy);
            resources.sets.entry(copy.dst_set).and_modify(|set| set.descriptors.extend(new));
        }
    }
}

pub unsafe extern "system" fn bind(
    commands: vk::CommandBuffer,
    point: vk::PipelineBindPoint,
    layout: vk::PipelineLayout,
    first: u32,
    set_count: u32,
    sets: *const vk::DescriptorSet,
    offset_count: u32,
    offsets: *const u32,
) {
    // SAFETY: valid usage.
    let (device, sets, offsets) = unsafe {
        (DEVICES.get(commands), raw::slice(sets, set_count), raw::slice(offsets, offset_count))
    };
    // SAFETY: valid usage.
    unsafe { device.below.cmd_bind_descriptor_sets(commands, point, layout, first, sets, offsets) };
    if point != vk::PipelineBindPoint::COMPUTE {
        return;
    }
    let resources = &mut *device.resources.lock();
    let Some(known) = resources.command_buffers.get_mut(&commands) else { return };
    let mut offsets = offsets.iter().map(|&offset| u64::from(offset));
    for (number, set) in (first..).zip(sets) {
        let mut descriptors =
            resources.sets.get(set).map(|set| set.descriptors.clone()).unwrap_or_default();
        for (descriptor, offset) in descriptors.values_mut().filter(|d| d.dynamic).zip(&mut offsets)
        {
            descriptor.span.bytes.start += offset;
            descriptor.span.bytes.end += offset;
        }
        known.bound.insert(number, descriptors);
    }
}

pub unsafe extern "system" fn push(
    commands: vk::CommandBuffer,
    point: vk::PipelineBindPoint,
    layout: vk::PipelineLayout,
    number: u32,
    count: u32,
    writes: *const vk::WriteDescriptorSet<'_>,
) {
    // SAFETY: valid usage.
    unsafe {
        let device = DEVICES.get(commands);
        (device.push_descriptor_below.cmd_push_descriptor_set_khr)(
            commands, point, layout, number, count, writes,
        );
        let mut resources = device.resources.lock();
        let new: Descriptors = raw::slice(writes, count)
            .iter()
            .flat_map(|w| written(&device, &resources, w))
            .collect();
        if point == vk::PipelineBindPoint::COMPUTE
            && let Some(known) = resources.command_buffers.get_mut(&commands)
        {
            known.bound.entry(number).or_default().extend(new);
        }
    }
}
