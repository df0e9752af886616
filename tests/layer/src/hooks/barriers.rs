//! Notes ownership transfers, and hides their families from the driver.

use ash::vk;

use crate::device::DEVICES;
use crate::ownership::Action;
use crate::raw;

/// Not ignored, external or foreign.
fn is_virtual(family: u32) -> bool {
    family < vk::QUEUE_FAMILY_FOREIGN_EXT
}

/// Maps a barrier's families to the driver's, and says what it does to ownership.
fn lower(source: &mut u32, destination: &mut u32) -> Option<Action> {
    let (from, to) = (*source, *destination);
    [source, destination]
        .into_iter()
        .filter(|family| is_virtual(**family))
        .for_each(|family| *family = 0);
    (from != to && is_virtual(from) && is_virtual(to)).then_some(Action::Barrier { from, to })
}

/// Both generations of barrier structures have the same field names.
macro_rules! lower_all {
    ($device:ident, $commands:ident, $buffers:ident, $images:ident) => {
        for b in &mut $buffers {
            if let Some(action) =
                lower(&mut b.src_queue_family_index, &mut b.dst_queue_family_index)
            {
                $device.resources.lock().record($commands, action, b.buffer, b.offset, b.size);
            }
        }
        for image in &mut $images {
            lower(&mut image.src_queue_family_index, &mut image.dst_queue_family_index);
        }
    };
}

pub unsafe extern "system" fn barrier(
    commands: vk::CommandBuffer,
    before: vk::PipelineStageFlags,
    after: vk::PipelineStageFlags,
    flags: vk::DependencyFlags,
    global_count: u32,
    globals: *const vk::MemoryBarrier<'_>,
    buffer_count: u32,
    buffers: *const vk::BufferMemoryBarrier<'_>,
    image_count: u32,
    images: *const vk::ImageMemoryBarrier<'_>,
) {
    // SAFETY: valid usage.
    unsafe {
        let (device, globals) = (DEVICES.get(commands), raw::slice(globals, global_count));
        let mut buffers = raw::slice(buffers, buffer_count).to_vec();
        let mut images = raw::slice(images, image_count).to_vec();
        lower_all!(device, commands, buffers, images);
        device
            .below
            .cmd_pipeline_barrier(commands, before, after, flags, globals, &buffers, &images);
    }
}

pub unsafe extern "system" fn barrier2(
    commands: vk::CommandBuffer,
    info: *const vk::DependencyInfo<'_>,
) {
    // SAFETY: valid usage.
    unsafe {
        let (device, info) = (DEVICES.get(commands), *info);
        let mut buffers =
            raw::slice(info.p_buffer_memory_barriers, info.buffer_memory_barrier_count).to_vec();
        let mut images =
            raw::slice(info.p_image_memory_barriers, info.image_memory_barrier_count).to_vec();
        lower_all!(device, commands, buffers, images);
        let info = info.buffer_memory_barriers(&buffers).image_memory_barriers(&images);
        device.below.cmd_pipeline_barrier2(commands, &info);
    }
}
