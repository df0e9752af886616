//! The Vulkan layer. It adds Sluice's queues to ggml's device, and leaves other programs' alone.

mod below;
mod checkpoint;
mod device;
mod laps;

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ash::vk;
use sluice_layer_base::loader::{self, Negotiation, Registry};
use sluice_layer_base::raw::{self, Allocator};

pub use checkpoint::Checkpoint;
pub use device::{Gpu, VulkanBuffer, check_environment};
pub use laps::Laps;

struct Instance {
    handle: vk::Instance,
    resolve: vk::PFN_vkGetInstanceProcAddr,
    /// Its `apiVersion`, if it is ggml's.
    ggml_version: Option<u32>,
}

struct Device {
    functions: ash::Device,
    resolve: vk::PFN_vkGetDeviceProcAddr,
    set_loader_data: loader::SetLoaderData,
    /// Only for a device of ggml's that has Sluice's queues.
    gpu: Option<Arc<Gpu>>,
}

static INSTANCES: Registry<Instance> = Registry::new();
static DEVICES: Registry<Device> = Registry::new();
static HAS_SEEN_GGML: AtomicBool = AtomicBool::new(false);

thread_local! {
    static NEWEST_BUFFER: Cell<Option<VulkanBuffer>> = const { Cell::new(None) };
}

pub fn is_in_ggmls_instance() -> bool {
    HAS_SEEN_GGML.load(Ordering::Relaxed)
}

/// Runs `allocate`, and also gives the last `VkBuffer` that it made.
pub fn watching_buffers<T>(allocate: impl FnOnce() -> T) -> (T, Option<VulkanBuffer>) {
    NEWEST_BUFFER.take();
    (allocate(), NEWEST_BUFFER.take())
}

#[unsafe(export_name = "vkNegotiateLoaderLayerInterfaceVersion")]
extern "system" fn negotiate(offer: &mut Negotiation) -> vk::Result {
    offer.accept(instance_proc_addr, device_proc_addr)
}

/// # Safety
/// `function` must be a function's address, which Vulkan's callers cast back to its own type.
unsafe fn erased(function: *const ()) -> vk::PFN_vkVoidFunction {
    // SAFETY: the caller's contract.
    unsafe { std::mem::transmute(function) }
}

unsafe extern "system" fn instance_proc_addr(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: Vulkan's contract for this call.
    unsafe {
        erased(match CStr::from_ptr(name).to_bytes() {
            b"vkGetInstanceProcAddr" => instance_proc_addr as _,
            b"vkGetDeviceProcAddr" => device_proc_addr as _,
            b"vkCreateInstance" => create_instance as _,
            b"vkDestroyInstance" => destroy_instance as _,
            b"vkCreateDevice" => create_device as _,
            _ if instance == vk::Instance::null() => return None,
            _ => return (INSTANCES.get(instance).resolve)(instance, name),
        })
    }
}

unsafe extern "system" fn device_proc_addr(
    device: vk::Device,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: Vulkan's contract for this call.
    unsafe {
        let known = DEVICES.get(device);
        erased(match CStr::from_ptr(name).to_bytes() {
            b"vkGetDeviceProcAddr" => device_proc_addr as _,
            b"vkDestroyDevice" => destroy_device as _,
            b"vkCreateBuffer" if known.gpu.is_some() => create_buffer as _,
            b"vkQueueSubmit" if known.gpu.is_some() => queue_submit as _,
            _ => return (known.resolve)(device, name),
        })
    }
}

/// # Safety
/// `F` must be the pointer type of the function that is named.
unsafe fn resolved<F>(function: vk::PFN_vkVoidFunction) -> Result<F, vk::Result> {
    let function = function.ok_or(vk::Result::ERROR_INITIALIZATION_FAILED)?;
    // SAFETY: the caller's contract.
    Ok(unsafe { std::mem::transmute_copy(&function) })
}

unsafe extern "system" fn create_instance(
    info: &vk::InstanceCreateInfo<'_>,
    allocator: Allocator<'_>,
    out: *mut vk::Instance,
) -> vk::Result {
    // SAFETY: Vulkan's contract for this call, and the loader's for a layer.
    raw::status(|| unsafe {
        let link = loader::take_link(info.p_next, vk::StructureType::LOADER_INSTANCE_CREATE_INFO)?;
        let resolve = link.instance_proc_addr;
        let create: vk::PFN_vkCreateInstance =
            resolved(resolve(vk::Instance::null(), c"vkCreateInstance".as_ptr()))?;
        create(info, allocator, out).result()?;
        let application = info.p_application_info.as_ref();
        let ggml = application.filter(|a| a.application_name_as_c_str() == Some(c"ggml-vulkan"));
        HAS_SEEN_GGML.fetch_or(ggml.is_some(), Ordering::Relaxed);
        let ggml_version = ggml.map(|application| application.api_version);
        INSTANCES.insert(*out, Arc::new(Instance { handle: *out, resolve, ggml_version }));
        Ok(())
    })
}

unsafe extern "system" fn destroy_instance(instance: vk::Instance, allocator: Allocator<'_>) {
    // SAFETY: Vulkan's contract for this call. The loader passes no null handle down.
    unsafe {
        let Some(known) = INSTANCES.remove(instance) else { return };
        let destroy = (known.resolve)(instance, c"vkDestroyInstance".as_ptr());
        _ = resolved(destroy)
            .map(|destroy: vk::PFN_vkDestroyInstance| destroy(instance, allocator));
    }
}

unsafe extern "system" fn create_device(
    physical: vk::PhysicalDevice,
    info: &vk::DeviceCreateInfo<'_>,
    allocator: Allocator<'_>,
    out: *mut vk::Device,
) -> vk::Result {
    // SAFETY: Vulkan's contract for this call, and the loader's for a layer.
    raw::status(|| unsafe {
        let instance = INSTANCES.get(physical);
        let link = loader::take_link(info.p_next, vk::StructureType::LOADER_DEVICE_CREATE_INFO)?;
        let resolve = link.device_proc_addr.ok_or(vk::Result::ERROR_INITIALIZATION_FAILED)?;
        let set_loader_data = loader::data_callback(info.p_next)?;
        let create: vk::PFN_vkCreateDevice =
            resolved((link.instance_proc_addr)(instance.handle, c"vkCreateDevice".as_ptr()))?;

        let version = instance.ggml_version.filter(|_| crate::has_taken_over());
        // If this fails, ggml gets a plain device, and the user is told once a weight is offloaded.
        let wanted =
            version.and_then(|v| device::Wanted::new(instance.handle, v, physical, info).ok());
        let info = wanted.as_ref().map_or(info, device::Wanted::create_info);
        create(physical, info, allocator, out).result()?;

        let load = |name: &CStr| resolve(*out, name.as_ptr()).map_or(std::ptr::null(), |f| f as _);
        let functions = ash::Device::load_with(load, *out);
        let gpu = wanted.map(|wanted| Gpu::new(&wanted, functions.clone(), set_loader_data));
        DEVICES.insert(*out, Arc::new(Device { functions, resolve, set_loader_data, gpu }));
        Ok(())
    })
}

unsafe extern "system" fn destroy_device(device: vk::Device, allocator: Allocator<'_>) {
    // SAFETY: Vulkan's contract for this call. ggml keeps a device as long as a backend has it.
    unsafe {
        if let Some(known) = DEVICES.remove(device) {
            known.functions.destroy_device(allocator.as_ref());
        }
    }
}

/// ggml's buffers are exclusive, and it would not record its half of an ownership transfer.
unsafe extern "system" fn create_buffer(
    device: vk::Device,
    info: &vk::BufferCreateInfo<'_>,
    allocator: Allocator<'_>,
    out: *mut vk::Buffer,
) -> vk::Result {
    // SAFETY: Vulkan's contract for this call, and the families are the device's own.
    raw::status(|| unsafe {
        let gpu = DEVICES.get(device).gpu.clone().ok_or(vk::Result::ERROR_UNKNOWN)?;
        *out = gpu.functions.create_buffer(&gpu.shared(*info), allocator.as_ref())?;
        NEWEST_BUFFER.set(Some(VulkanBuffer {
            gpu,
            raw: *out,
            size: info.size,
            usage: info.usage,
        }));
        Ok(())
    })
}

unsafe extern "system" fn queue_submit(
    queue: vk::Queue,
    count: u32,
    batches: *const vk::SubmitInfo<'_>,
    fence: vk::Fence,
) -> vk::Result {
    // SAFETY: Vulkan's contract for this call.
    raw::status(|| unsafe {
        let gpu = DEVICES.get(queue).gpu.clone().ok_or(vk::Result::ERROR_UNKNOWN)?;
        gpu.holding(queue, || gpu.functions.queue_submit(queue, raw::slice(batches, count), fence))
    })
}
