//! Vulkan as Sluice sees it from inside the layer.
//!
//! The loader never sees the queues and command buffers that Sluice gets here. Layers further down
//! need its mark on them, so that is added.

use std::ffi::{CStr, c_char, c_void};

use ash::vk::{self, Handle};
use sluice_layer_base::raw;

use super::{DEVICES, INSTANCES, erased};

pub unsafe extern "system" fn instance_proc_addr(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: Vulkan's contract for this call. Sluice always names an instance.
    unsafe {
        if CStr::from_ptr(name) == c"vkGetDeviceProcAddr" {
            return erased(device_proc_addr as _);
        }
        (INSTANCES.get(instance).resolve)(instance, name)
    }
}

unsafe extern "system" fn device_proc_addr(
    device: vk::Device,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: Vulkan's contract for this call.
    unsafe {
        match CStr::from_ptr(name).to_bytes() {
            b"vkGetDeviceQueue" => erased(get_queue as _),
            b"vkAllocateCommandBuffers" => erased(allocate_command_buffers as _),
            _ => (DEVICES.get(device).resolve)(device, name),
        }
    }
}

unsafe extern "system" fn get_queue(
    device: vk::Device,
    family: u32,
    index: u32,
    out: *mut vk::Queue,
) {
    // SAFETY: Vulkan's contract for this call, and the queue is this device's.
    unsafe {
        let known = DEVICES.get(device);
        *out = known.functions.get_device_queue(family, index);
        _ = (known.set_loader_data)(device, (*out).as_raw() as *mut c_void);
    }
}

pub unsafe extern "system" fn allocate_command_buffers(
    device: vk::Device,
    info: &vk::CommandBufferAllocateInfo<'_>,
    out: *mut vk::CommandBuffer,
) -> vk::Result {
    // SAFETY: Vulkan's contract for this call, and the command buffers are this device's.
    raw::status(|| unsafe {
        let known = DEVICES.get(device);
        (known.functions.fp_v1_0().allocate_command_buffers)(device, info, out).result()?;
        let made = raw::slice(out, info.command_buffer_count);
        made.iter().try_for_each(|made| {
            (known.set_loader_data)(device, made.as_raw() as *mut c_void).result()
        })
    })
}
