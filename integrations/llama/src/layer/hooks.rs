//! What ggml's calls do on a device that has Sluice's queues.

use std::ffi::{CStr, c_void};
use std::sync::Arc;

use ash::vk;
use sluice_layer_base::raw::{self, Allocator};

use super::batch;
use super::below::{self, DEVICES, INSTANCES};
use super::gpu::Gpu;
use super::watch;

/// The layer's own function of this name, if it has one.
pub fn device_function(name: &CStr) -> Option<*const ()> {
    Some(match name.to_bytes() {
        b"vkCreateBuffer" => create_buffer as _,
        b"vkDestroyBuffer" => destroy_buffer as _,
        b"vkBindBufferMemory" => bind_buffer_memory as _,
        b"vkAllocateMemory" => allocate_memory as _,
        b"vkFreeMemory" => free_memory as _,
        b"vkMapMemory" => map_memory as _,
        b"vkUnmapMemory" => unmap_memory as _,
        b"vkCmdFillBuffer" => fill_buffer as _,
        b"vkQueueSubmit" => queue_submit as _,
        b"vkQueueSubmit2" => queue_submit2::<false> as _,
        b"vkQueueSubmit2KHR" => queue_submit2::<true> as _,
        b"vkQueueWaitIdle" => queue_wait_idle as _,
        b"vkDeviceWaitIdle" => device_wait_idle as _,
        _ => return None,
    })
}

/// These functions are only given out for a device that is listed.
fn on(gpu: Option<Arc<Gpu>>, call: impl FnOnce(&Arc<Gpu>) -> Result<(), vk::Result>) -> vk::Result {
    raw::status(|| call(&gpu.ok_or(vk::Result::ERROR_UNKNOWN)?))
}

/// ggml's buffers are exclusive, and it would not record its half of an ownership transfer.
unsafe extern "system" fn create_buffer(
    device: vk::Device,
    info: &vk::BufferCreateInfo<'_>,
    allocator: Allocator<'_>,
    out: &mut vk::Buffer,
) -> vk::Result {
    on(Gpu::of(device), |gpu| {
        // SAFETY: Vulkan's contract for this call, and the families are the device's own.
        *out = unsafe { gpu.functions.create_buffer(&gpu.shared(*info), allocator.as_ref()) }?;
        let buffer = gpu.buffers.lock().add(*out, info);
        watch::note(|watched| watched.buffers.push((Arc::downgrade(gpu), buffer)));
        Ok(())
    })
}

unsafe extern "system" fn destroy_buffer(
    device: vk::Device,
    buffer: vk::Buffer,
    allocator: Allocator<'_>,
) {
    let Some(gpu) = Gpu::of(device) else { return };
    gpu.buffers.lock().remove(buffer);
    // SAFETY: Vulkan's contract for this call.
    unsafe { gpu.functions.destroy_buffer(buffer, allocator.as_ref()) };
}

unsafe extern "system" fn bind_buffer_memory(
    device: vk::Device,
    buffer: vk::Buffer,
    memory: vk::DeviceMemory,
    offset: u64,
) -> vk::Result {
    on(Gpu::of(device), |gpu| {
        // SAFETY: Vulkan's contract for this call.
        unsafe { gpu.functions.bind_buffer_memory(buffer, memory, offset) }?;
        gpu.buffers.lock().bind(buffer, memory, offset);
        Ok(())
    })
}

/// Spare memory goes back before the attempt, since some drivers never refuse an allocation, and
/// put it in slow memory instead.
unsafe extern "system" fn allocate_memory(
    device: vk::Device,
    info: &vk::MemoryAllocateInfo<'_>,
    allocator: Allocator<'_>,
    out: &mut vk::DeviceMemory,
) -> vk::Result {
    on(Gpu::of(device), |gpu| {
        let neighbours = Gpu::all_on(gpu.physical_device());
        neighbours.iter().for_each(|it| it.give_back_spare_memory());
        // SAFETY: Vulkan's contract for this call.
        *out = unsafe {
            neighbours
                .iter()
                .for_each(|it| it.evictables.make_room(gpu.physical_device(), Some(info)));
            let allocate = || gpu.functions.allocate_memory(info, allocator.as_ref());
            let mut outcome = allocate();
            for neighbour in &neighbours {
                if outcome.is_err() && neighbour.evictables.evict_for(gpu.physical_device(), info) {
                    outcome = allocate();
                }
            }
            outcome
        }?;
        // SAFETY: as above, by which the chain is valid.
        let import = unsafe { raw::find::<vk::ImportMemoryHostPointerInfoEXT<'_>>(info.p_next) };
        import.inspect(|import| gpu.buffers.lock().map(*out, import.p_host_pointer as usize));
        Ok(())
    })
}

unsafe extern "system" fn free_memory(
    device: vk::Device,
    memory: vk::DeviceMemory,
    allocator: Allocator<'_>,
) {
    let Some(gpu) = Gpu::of(device) else { return };
    gpu.buffers.lock().unmap(memory);
    // SAFETY: Vulkan's contract for this call.
    unsafe { gpu.functions.free_memory(memory, allocator.as_ref()) };
}

unsafe extern "system" fn map_memory(
    device: vk::Device,
    memory: vk::DeviceMemory,
    offset: u64,
    size: u64,
    flags: vk::MemoryMapFlags,
    out: &mut *mut c_void,
) -> vk::Result {
    on(Gpu::of(device), |gpu| {
        // SAFETY: Vulkan's contract for this call.
        *out = unsafe { gpu.functions.map_memory(memory, offset, size, flags) }?;
        if offset == 0 && size == vk::WHOLE_SIZE {
            gpu.buffers.lock().map(memory, *out as usize);
        }
        Ok(())
    })
}

unsafe extern "system" fn unmap_memory(device: vk::Device, memory: vk::DeviceMemory) {
    let Some(gpu) = Gpu::of(device) else { return };
    gpu.buffers.lock().unmap(memory);
    // SAFETY: Vulkan's contract for this call.
    unsafe { gpu.functions.unmap_memory(memory) };
}

/// # Safety
/// `may_join` must be empty, or be all that `call` submits.
unsafe fn submit(
    queue: vk::Queue,
    has_commands: bool,
    may_join: &[vk::SubmitInfo<'_>],
    call: impl FnOnce(&Gpu) -> Result<(), vk::Result>,
) -> vk::Result {
    on(Gpu::of_queue(queue), |gpu| {
        if has_commands {
            watch::note(|watched| {
                watched.submitted_to_compute = Some(queue == gpu.compute_queue())
            });
        }
        // SAFETY: the caller's contract.
        match unsafe { batch::before_use(queue, may_join) }? {
            true => Ok(()),
            false => gpu.submitting(queue, || call(gpu)),
        }
    })
}

/// ggml begins each graph with a small fill, and the cuts make each layer a graph. While the link is busy,
/// a fill holds NVIDIA's compute queue up for some 30 microseconds, and an update of the same bytes does not.
unsafe extern "system" fn fill_buffer(
    commands: vk::CommandBuffer,
    buffer: vk::Buffer,
    offset: u64,
    size: u64,
    word: u32,
) {
    const LARGEST_UPDATE: u64 = 4096;
    // SAFETY: Vulkan's contract for this call. An update has the same conditions and the same stage.
    unsafe {
        let functions = &DEVICES.get(commands).functions;
        if size <= LARGEST_UPDATE && batch::is_joining() {
            let bytes = word.to_ne_bytes().repeat(size as usize / 4);
            functions.cmd_update_buffer(commands, buffer, offset, &bytes);
        } else {
            functions.cmd_fill_buffer(commands, buffer, offset, size, word);
        }
    }
}

unsafe extern "system" fn queue_submit(
    queue: vk::Queue,
    count: u32,
    batches: *const vk::SubmitInfo<'_>,
    fence: vk::Fence,
) -> vk::Result {
    // SAFETY: Vulkan's contract for this call.
    unsafe {
        let batches = raw::slice(batches, count);
        let has_commands = batches.iter().any(|batch| batch.command_buffer_count > 0);
        let may_join = if fence == vk::Fence::null() { batches } else { &[] };
        submit(queue, has_commands, may_join, |gpu| {
            gpu.functions.queue_submit(queue, batches, fence)
        })
    }
}

unsafe extern "system" fn queue_submit2<const FROM_EXTENSION: bool>(
    queue: vk::Queue,
    count: u32,
    batches: *const vk::SubmitInfo2<'_>,
    fence: vk::Fence,
) -> vk::Result {
    let name = if FROM_EXTENSION { c"vkQueueSubmit2KHR" } else { c"vkQueueSubmit2" };
    // SAFETY: Vulkan's contract for this call, and both names have this type.
    unsafe {
        let has_commands =
            raw::slice(batches, count).iter().any(|b| b.command_buffer_info_count > 0);
        submit(queue, has_commands, &[], |gpu| {
            let device = gpu.functions.handle();
            let next: vk::PFN_vkQueueSubmit2 =
                below::resolved((DEVICES.get(device).resolve)(device, name.as_ptr()))?;
            next(queue, count, batches, fence).result()
        })
    }
}

unsafe extern "system" fn queue_wait_idle(queue: vk::Queue) -> vk::Result {
    // SAFETY: Vulkan's contract for this call.
    on(Gpu::of_queue(queue), |gpu| unsafe {
        batch::before_use(queue, &[])?;
        gpu.wait_for_queue(queue)
    })
}

unsafe extern "system" fn device_wait_idle(device: vk::Device) -> vk::Result {
    // SAFETY: Vulkan's contract for this call.
    on(Gpu::of(device), |gpu| unsafe {
        batch::before_use(gpu.compute_queue(), &[])?;
        gpu.wait_for_each_queue()
    })
}

/// This is how ggml learns how much memory is free, by which llama.cpp places a model.
pub unsafe extern "system" fn memory_properties(
    physical: vk::PhysicalDevice,
    out: *mut vk::PhysicalDeviceMemoryProperties2<'_>,
) {
    let gpus = Gpu::all_on(physical);
    gpus.iter().for_each(|gpu| gpu.give_back_spare_memory());
    // SAFETY: Vulkan's contract for this call.
    unsafe {
        let next = INSTANCES.get(physical).memory_properties;
        _ = below::resolved(next)
            .map(|next: vk::PFN_vkGetPhysicalDeviceMemoryProperties2| next(physical, out));
        let properties = (*out).memory_properties;
        raw::edit(out, |budget: &mut vk::PhysicalDeviceMemoryBudgetPropertiesEXT<'_>| {
            gpus.iter().for_each(|gpu| gpu.evictables.hide(&properties, &mut budget.heap_usage));
        });
    }
}
