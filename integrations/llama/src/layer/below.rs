//! Vulkan as it is below the layer, which is how Sluice's own calls see it.
//!
//! The loader never sees the queues and command buffers that Sluice gets here. Layers further down
//! need its mark on them, so that is added.

use std::ffi::{CStr, c_char, c_void};

use ash::vk::{self, Handle};
use sluice_layer_base::loader::{Registry, SetLoaderData};
use sluice_layer_base::raw;

pub struct Instance {
    pub handle: vk::Instance,
    pub resolve: vk::PFN_vkGetInstanceProcAddr,
    /// Resolved as the instance is made. Later on, an old loader answers with the layer's own hook.
    pub memory_properties: vk::PFN_vkVoidFunction,
    /// Only for ggml's instance: its `apiVersion`, and an address in ggml's Vulkan backend.
    pub ggml: Option<(u32, usize)>,
}

pub struct Device {
    pub functions: ash::Device,
    pub resolve: vk::PFN_vkGetDeviceProcAddr,
    pub set_loader_data: SetLoaderData,
}

pub static INSTANCES: Registry<Instance> = Registry::new();
pub static DEVICES: Registry<Device> = Registry::new();

/// # Safety
/// `function` must be a function's address, which Vulkan's callers cast back to its own type.
pub unsafe fn erased(function: *const ()) -> vk::PFN_vkVoidFunction {
    // SAFETY: the caller's contract.
    unsafe { std::mem::transmute(function) }
}

/// # Safety
/// `F` must be the pointer type of the function that was asked for.
pub unsafe fn resolved<F>(function: vk::PFN_vkVoidFunction) -> Result<F, vk::Result> {
    let function = function.ok_or(vk::Result::ERROR_INITIALIZATION_FAILED)?;
    // SAFETY: the caller's contract.
    Ok(unsafe { std::mem::transmute_copy(&function) })
}

pub unsafe extern "system" fn instance_proc_addr(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: Vulkan's contract for this call. Sluice always names an instance.
    unsafe {
        match CStr::from_ptr(name).to_bytes() {
            b"vkGetDeviceProcAddr" => erased(device_proc_addr as _),
            b"vkGetPhysicalDeviceMemoryProperties2" => INSTANCES.get(instance).memory_properties,
            _ => (INSTANCES.get(instance).resolve)(instance, name),
        }
    }
}

unsafe extern "system" fn device_proc_addr(
    device: vk::Device,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: Vulkan's contract for this call.
    unsafe {
        match CStr::from_ptr(name).to_bytes() {
            b"vkGetDeviceQueue2" => erased(get_queue as _),
            b"vkAllocateCommandBuffers" => erased(allocate_command_buffers as _),
            _ => (DEVICES.get(device).resolve)(device, name),
        }
    }
}

pub unsafe extern "system" fn get_queue(
    device: vk::Device,
    info: &vk::DeviceQueueInfo2<'_>,
    out: *mut vk::Queue,
) {
    // SAFETY: Vulkan's contract for this call, and the queue is this device's.
    unsafe {
        let known = DEVICES.get(device);
        *out = known.functions.get_device_queue2(info);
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
