//! Command pools, and the life of a command buffer.

use ash::vk;

use crate::device::{DEVICES, Device};
use crate::raw::{self, Allocator, status};
use crate::resources::CommandBuffer;

pub unsafe extern "system" fn create_pool(
    handle: vk::Device,
    info: *const vk::CommandPoolCreateInfo<'_>,
    allocator: Allocator<'_>,
    out: *mut vk::CommandPool,
) -> vk::Result {
    // SAFETY: valid usage, with the driver's one family.
    status(|| unsafe {
        let (device, info) = (DEVICES.get(handle), *info);
        device.scope.allocation_fault()?;
        out.write(
            device.below.create_command_pool(&info.queue_family_index(0), allocator.as_ref())?,
        );
        device.note_created(*out);
        device.resources.lock().pool_families.insert(*out, info.queue_family_index);
        Ok(())
    })
}

fn check_not_pending(device: &Device, event: &str, buffers: &[vk::CommandBuffer]) {
    device.check_unused(format_args!("a command buffer was {event}"), |batch| {
        batch.commands.iter().any(|commands| buffers.contains(commands))
    });
}

pub unsafe extern "system" fn destroy_pool(
    handle: vk::Device,
    pool: vk::CommandPool,
    allocator: Allocator<'_>,
) {
    // SAFETY: valid usage.
    let device = unsafe { DEVICES.get(handle) };
    if !device.note_destroyed(pool) {
        return;
    }
    let mut resources = device.resources.lock();
    resources.pool_families.remove(&pool);
    let freed = resources.command_buffers.extract_if(|_, known| known.pool == pool);
    let freed: Vec<_> = freed.map(|(commands, _)| commands).collect();
    drop(resources);
    check_not_pending(&device, "destroyed with its pool", &freed);
    // SAFETY: the pool is alive, and no submit will use it.
    unsafe { device.below.destroy_command_pool(pool, allocator.as_ref()) };
}

pub unsafe extern "system" fn allocate(
    handle: vk::Device,
    info: *const vk::CommandBufferAllocateInfo<'_>,
    out: *mut vk::CommandBuffer,
) -> vk::Result {
    // SAFETY: valid usage.
    status(|| unsafe {
        let (device, pool, count) =
            (DEVICES.get(handle), (*info).command_pool, (*info).command_buffer_count);
        out.write_bytes(0, count as usize);
        device.scope.allocation_fault()?;
        (device.below.fp_v1_0().allocate_command_buffers)(handle, info, out).result()?;
        let mut resources = device.resources.lock();
        let family = resources.pool_families[&pool];
        for &commands in raw::slice(out, count) {
            let blank = CommandBuffer { pool, family, uses: Vec::new(), bound: Default::default() };
            resources.command_buffers.insert(commands, blank);
        }
        Ok(())
    })
}

pub unsafe extern "system" fn free(
    handle: vk::Device,
    pool: vk::CommandPool,
    count: u32,
    buffers: *const vk::CommandBuffer,
) {
    // SAFETY: valid usage.
    unsafe {
        let (device, buffers) = (DEVICES.get(handle), raw::slice(buffers, count));
        check_not_pending(&device, "freed", buffers);
        for commands in buffers {
            device.resources.lock().command_buffers.remove(commands);
        }
        device.below.free_command_buffers(pool, buffers);
    }
}

pub unsafe extern "system" fn begin(
    commands: vk::CommandBuffer,
    info: *const vk::CommandBufferBeginInfo<'_>,
) -> vk::Result {
    // SAFETY: valid usage.
    status(|| unsafe {
        let device = DEVICES.get(commands);
        device.scope.allocation_fault()?;
        check_not_pending(&device, "recorded again", &[commands]);
        if let Some(known) = device.resources.lock().command_buffers.get_mut(&commands) {
            known.uses.clear();
            known.bound.clear();
        }
        device.below.begin_command_buffer(commands, &*info)
    })
}

pub unsafe extern "system" fn end(commands: vk::CommandBuffer) -> vk::Result {
    // SAFETY: valid usage.
    status(|| unsafe {
        let device = DEVICES.get(commands);
        // A failed end still ends the recording.
        device.below.end_command_buffer(commands)?;
        device.scope.allocation_fault()
    })
}
