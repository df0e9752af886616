//! A buffer's creation, binding and end.

use std::sync::Arc;

use ash::vk;
use parking_lot::Mutex;

use crate::device::{DEVICES, Device};
use crate::ownership::Owners;
use crate::raw::{self, Allocator, status};
use crate::resources::{Buffer, Sharing};

pub unsafe extern "system" fn create(
    handle: vk::Device,
    info: *const vk::BufferCreateInfo<'_>,
    allocator: Allocator<'_>,
    out: *mut vk::Buffer,
) -> vk::Result {
    // SAFETY: valid usage; going down, the buffer belongs to the driver's one family.
    status(|| unsafe {
        let (device, info) = (DEVICES.get(handle), *info);
        device.scope.allocation_fault()?;
        super::memory::check_size(&device, "a buffer", info.size)?;
        let sharing = match info.sharing_mode {
            vk::SharingMode::CONCURRENT => Sharing::Concurrent(
                raw::slice(info.p_queue_family_indices, info.queue_family_index_count).to_vec(),
            ),
            _ => Sharing::Exclusive(Mutex::new(Owners::new())),
        };
        let info = info.sharing_mode(vk::SharingMode::EXCLUSIVE).queue_family_indices(&[]);
        out.write(device.below.create_buffer(&info, allocator.as_ref())?);
        device.note_created(*out);
        let buffer = Buffer { handle: *out, size: info.size, sharing, memory: Mutex::default() };
        device.resources.lock().buffers.insert(*out, Arc::new(buffer));
        Ok(())
    })
}

pub unsafe extern "system" fn destroy(
    handle: vk::Device,
    buffer: vk::Buffer,
    allocator: Allocator<'_>,
) {
    // SAFETY: valid usage.
    let device = unsafe { DEVICES.get(handle) };
    device.note_destroyed(buffer);
    let Some(known) = device.resources.lock().buffers.remove(&buffer) else { return };
    device.check_unused(format_args!("buffer {buffer:?} was destroyed"), |batch| {
        batch.uses.iter().any(|used| Arc::ptr_eq(&used.span.buffer, &known))
    });
    // SAFETY: the buffer is alive, and no submit will use it.
    unsafe { device.below.destroy_buffer(buffer, allocator.as_ref()) };
}

fn note_bound(device: &Device, buffer: vk::Buffer, memory: vk::DeviceMemory) {
    if let Some(known) = device.resources.lock().buffers.get(&buffer) {
        *known.memory.lock() = memory;
    }
}

pub unsafe extern "system" fn bind(
    handle: vk::Device,
    buffer: vk::Buffer,
    memory: vk::DeviceMemory,
    offset: u64,
) -> vk::Result {
    // SAFETY: valid usage.
    status(|| unsafe {
        let device = DEVICES.get(handle);
        device.scope.allocation_fault()?;
        device.below.bind_buffer_memory(buffer, memory, offset)?;
        note_bound(&device, buffer, memory);
        Ok(())
    })
}

pub unsafe extern "system" fn bind2(
    handle: vk::Device,
    count: u32,
    infos: *const vk::BindBufferMemoryInfo<'_>,
) -> vk::Result {
    // SAFETY: valid usage.
    status(|| unsafe {
        let (device, infos) = (DEVICES.get(handle), raw::slice(infos, count));
        device.scope.allocation_fault()?;
        device.below.bind_buffer_memory2(infos)?;
        infos.iter().for_each(|info| note_bound(&device, info.buffer, info.memory));
        Ok(())
    })
}
