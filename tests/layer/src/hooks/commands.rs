//! Notes which bytes each copy, fill and dispatch will use.

use std::ffi::c_void;

use ash::vk;

use crate::device::{DEVICES, Device};
use crate::hardware::Role;
use crate::ownership::Action;
use crate::raw;
use crate::resources::Use;

pub unsafe extern "system" fn copy(
    commands: vk::CommandBuffer,
    from: vk::Buffer,
    to: vk::Buffer,
    count: u32,
    regions: *const vk::BufferCopy,
) {
    // SAFETY: valid usage.
    unsafe {
        let (device, regions) = (DEVICES.get(commands), raw::slice(regions, count));
        device.below.cmd_copy_buffer(commands, from, to, regions);
        let mut resources = device.resources.lock();
        for region in regions {
            resources.record(commands, Action::Read, from, region.src_offset, region.size);
            resources.record(commands, Action::Write, to, region.dst_offset, region.size);
        }
    }
}

pub unsafe extern "system" fn copy2(
    commands: vk::CommandBuffer,
    info: *const vk::CopyBufferInfo2<'_>,
) {
    // SAFETY: valid usage.
    unsafe {
        let (device, info) = (DEVICES.get(commands), &*info);
        device.below.cmd_copy_buffer2(commands, info);
        let (from, to) = (info.src_buffer, info.dst_buffer);
        let mut resources = device.resources.lock();
        for region in raw::slice(info.p_regions, info.region_count) {
            resources.record(commands, Action::Read, from, region.src_offset, region.size);
            resources.record(commands, Action::Write, to, region.dst_offset, region.size);
        }
    }
}

pub unsafe extern "system" fn fill(
    commands: vk::CommandBuffer,
    buffer: vk::Buffer,
    offset: u64,
    size: u64,
    word: u32,
) {
    // SAFETY: valid usage.
    unsafe {
        let device = DEVICES.get(commands);
        device.resources.lock().record(commands, Action::Write, buffer, offset, size);
        device.below.cmd_fill_buffer(commands, buffer, offset, size, word);
    }
}

pub unsafe extern "system" fn update(
    commands: vk::CommandBuffer,
    buffer: vk::Buffer,
    offset: u64,
    size: u64,
    data: *const c_void,
) {
    // SAFETY: valid usage.
    unsafe {
        let device = DEVICES.get(commands);
        device.resources.lock().record(commands, Action::Write, buffer, offset, size);
        (device.below.fp_v1_0().cmd_update_buffer)(commands, buffer, offset, size, data);
    }
}

fn note_dispatch(device: &Device, commands: vk::CommandBuffer) {
    let mut resources = device.resources.lock();
    let Some(known) = resources.command_buffers.get(&commands) else { return };
    if device.advertised.queues.families().get(known.family as usize) == Some(&Role::Transfer) {
        device
            .scope
            .error(format!("a dispatch was recorded for transfer-only family {}", known.family));
    }
    // A binding that the shader ignores may still name a buffer that is gone.
    let reads: Vec<_> = (known.bound.values().flat_map(|set| set.values()))
        .filter(|descriptor| resources.is_alive(&descriptor.span.buffer))
        .map(|descriptor| Use { span: descriptor.span.clone(), action: Action::Read })
        .collect();
    resources.command_buffers.entry(commands).and_modify(|known| known.uses.extend(reads));
}

pub unsafe extern "system" fn dispatch(commands: vk::CommandBuffer, x: u32, y: u32, z: u32) {
    // SAFETY: valid usage.
    unsafe {
        let device = DEVICES.get(commands);
        note_dispatch(&device, commands);
        device.below.cmd_dispatch(commands, x, y, z);
    }
}

pub unsafe extern "system" fn dispatch_base(
    commands: vk::CommandBuffer,
    base_x: u32,
    base_y: u32,
    base_z: u32,
    x: u32,
    y: u32,
    z: u32,
) {
    // SAFETY: valid usage.
    unsafe {
        let device = DEVICES.get(commands);
        note_dispatch(&device, commands);
        device.below.cmd_dispatch_base(commands, base_x, base_y, base_z, x, y, z);
    }
}

pub unsafe extern "system" fn dispatch_indirect(
    commands: vk::CommandBuffer,
    buffer: vk::Buffer,
    offset: u64,
) {
    let size = size_of::<vk::DispatchIndirectCommand>() as u64;
    // SAFETY: valid usage.
    unsafe {
        let device = DEVICES.get(commands);
        device.resources.lock().record(commands, Action::Read, buffer, offset, size);
        note_dispatch(&device, commands);
        device.below.cmd_dispatch_indirect(commands, buffer, offset);
    }
}

pub unsafe extern "system" fn execute(
    commands: vk::CommandBuffer,
    count: u32,
    secondaries: *const vk::CommandBuffer,
) {
    // SAFETY: valid usage.
    unsafe {
        let (device, secondaries) = (DEVICES.get(commands), raw::slice(secondaries, count));
        device.below.cmd_execute_commands(commands, secondaries);
        let all = &mut device.resources.lock().command_buffers;
        let uses: Vec<_> =
            secondaries.iter().filter_map(|s| all.get(s)).flat_map(|s| s.uses.clone()).collect();
        all.entry(commands).and_modify(|known| known.uses.extend(uses));
    }
}
