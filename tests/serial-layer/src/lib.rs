//! Synchronization validation 1.4.341 corrupts its heap when one thread signals a semaphore while
//! another submits. This layer goes above it, and lets one such call through at a time.

use std::ffi::{CStr, c_char};
use std::mem::transmute;
use std::sync::Arc;

use ash::vk::{self, Handle};
use parking_lot::Mutex;
use sluice_layer_base::loader::{self, Registry};
use sluice_layer_base::raw::{Allocator, status};

static INSTANCES: Registry<(vk::Instance, vk::PFN_vkGetInstanceProcAddr)> = Registry::new();
static DEVICES: Registry<Device> = Registry::new();

struct Device {
    below: ash::Device,
    proc_addr_below: vk::PFN_vkGetDeviceProcAddr,
    turn: Mutex<()>,
}

#[unsafe(export_name = "vkNegotiateLoaderLayerInterfaceVersion")]
extern "system" fn negotiate(offer: &mut loader::Negotiation) -> vk::Result {
    offer.accept(instance_proc_addr, device_proc_addr)
}

/// # Safety
/// `function` must be a function, which the caller casts back to its own type.
unsafe fn erased(function: *const ()) -> vk::PFN_vkVoidFunction {
    // SAFETY: the caller's contract.
    unsafe { transmute(function) }
}

unsafe extern "system" fn instance_proc_addr(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: the loader passes a name, and a live instance or none.
    unsafe {
        match CStr::from_ptr(name).to_bytes() {
            b"vkGetInstanceProcAddr" => erased(instance_proc_addr as _),
            b"vkCreateInstance" => erased(create_instance as _),
            b"vkCreateDevice" => erased(create_device as _),
            _ if instance.is_null() => None,
            _ => INSTANCES.get(instance).1(instance, name),
        }
    }
}

unsafe extern "system" fn device_proc_addr(
    device: vk::Device,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: the loader passes a name and a live device.
    unsafe {
        match CStr::from_ptr(name).to_bytes() {
            b"vkGetDeviceProcAddr" => erased(device_proc_addr as _),
            b"vkQueueSubmit" => erased(submit as _),
            b"vkSignalSemaphore" => erased(signal as _),
            _ => (DEVICES.get(device).proc_addr_below)(device, name),
        }
    }
}

unsafe extern "system" fn create_instance(
    info: *const vk::InstanceCreateInfo<'_>,
    allocator: Allocator<'_>,
    out: *mut vk::Instance,
) -> vk::Result {
    // SAFETY: the loader passes valid arguments.
    status(|| unsafe {
        let kind = vk::StructureType::LOADER_INSTANCE_CREATE_INFO;
        let below = loader::take_link((*info).p_next, kind)?.instance_proc_addr;
        let load = |name: &CStr| transmute(below(vk::Instance::null(), name.as_ptr()));
        let create: Option<vk::PFN_vkCreateInstance> = load(c"vkCreateInstance");
        create.ok_or(vk::Result::ERROR_INITIALIZATION_FAILED)?(info, allocator, out).result()?;
        INSTANCES.insert(*out, Arc::new((*out, below)));
        Ok(())
    })
}

unsafe extern "system" fn create_device(
    physical: vk::PhysicalDevice,
    info: *const vk::DeviceCreateInfo<'_>,
    allocator: Allocator<'_>,
    out: *mut vk::Device,
) -> vk::Result {
    // SAFETY: the loader passes valid arguments, and each function below has its name's type.
    status(|| unsafe {
        let missing = vk::Result::ERROR_INITIALIZATION_FAILED;
        let link = loader::take_link((*info).p_next, vk::StructureType::LOADER_DEVICE_CREATE_INFO)?;
        let proc_addr_below = link.device_proc_addr.ok_or(missing)?;
        let create =
            (link.instance_proc_addr)(INSTANCES.get(physical).0, c"vkCreateDevice".as_ptr());
        let create: Option<vk::PFN_vkCreateDevice> = transmute(create);
        create.ok_or(missing)?(physical, info, allocator, out).result()?;
        let load =
            |name: &CStr| proc_addr_below(*out, name.as_ptr()).map_or(std::ptr::null(), |f| f as _);
        let below = ash::Device::load_with(load, *out);
        DEVICES.insert(*out, Arc::new(Device { below, proc_addr_below, turn: Mutex::new(()) }));
        Ok(())
    })
}

unsafe extern "system" fn submit(
    queue: vk::Queue,
    count: u32,
    batches: *const vk::SubmitInfo<'_>,
    fence: vk::Fence,
) -> vk::Result {
    // SAFETY: the application's valid arguments are passed on.
    unsafe {
        let device = DEVICES.get(queue);
        let _turn = device.turn.lock();
        (device.below.fp_v1_0().queue_submit)(queue, count, batches, fence)
    }
}

unsafe extern "system" fn signal(
    handle: vk::Device,
    info: *const vk::SemaphoreSignalInfo<'_>,
) -> vk::Result {
    // SAFETY: the application's valid arguments are passed on.
    unsafe {
        let device = DEVICES.get(handle);
        let _turn = device.turn.lock();
        (device.below.fp_v1_2().signal_semaphore)(handle, info)
    }
}
