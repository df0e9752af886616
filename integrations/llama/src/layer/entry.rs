//! What the Vulkan loader calls: the making and the end of instances and devices.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use ash::vk;
use sluice_layer_base::loader::{self, Negotiation};
use sluice_layer_base::raw::{self, Allocator};

use super::below::{self, DEVICES, INSTANCES, erased, resolved};
use super::gpu::{Gpu, Wanted};
use super::hooks;
use crate::ggml::{self, Linkage};
use crate::messages::{self, Obstacle};
use crate::settings;

static HAS_SEEN_GGML: AtomicBool = AtomicBool::new(false);
static REFUSAL: OnceLock<String> = OnceLock::new();

pub fn has_seen_ggml() -> bool {
    HAS_SEEN_GGML.load(Ordering::Relaxed)
}

/// Why one of ggml's devices was made without Sluice's queues.
pub fn refusal() -> Option<&'static str> {
    REFUSAL.get().map(String::as_str)
}

#[unsafe(export_name = "vkNegotiateLoaderLayerInterfaceVersion")]
extern "system" fn negotiate(offer: &mut Negotiation) -> vk::Result {
    offer.accept(instance_proc_addr, device_proc_addr)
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
            b"vkGetPhysicalDeviceMemoryProperties2" if INSTANCES.get(instance).ggml.is_some() => {
                hooks::memory_properties as _
            }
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
        let next = (DEVICES.get(device).resolve)(device, name);
        let name = CStr::from_ptr(name);
        match name.to_bytes() {
            b"vkGetDeviceProcAddr" => erased(device_proc_addr as _),
            b"vkDestroyDevice" => erased(destroy_device as _),
            _ if next.is_none() || Gpu::of(device).is_none() => next,
            _ => hooks::device_function(name).map_or(next, |hook| erased(hook)),
        }
    }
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
        let is_ggml = |application: &&vk::ApplicationInfo<'_>| {
            application.application_name_as_c_str() == Some(ggml::VULKAN_APPLICATION)
        };
        // The name is a constant in the backend's own code, so its address says where that is.
        let ggml = (info.p_application_info.as_ref().filter(is_ggml))
            .map(|application| (application.api_version, application.p_application_name as usize));
        HAS_SEEN_GGML.fetch_or(ggml.is_some(), Ordering::Relaxed);
        let memory_properties = resolve(*out, c"vkGetPhysicalDeviceMemoryProperties2".as_ptr());
        let instance = below::Instance { handle: *out, resolve, memory_properties, ggml };
        INSTANCES.insert(*out, Arc::new(instance));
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

/// Where the plug-in will never see a scheduler, this is the only chance to say why.
fn can_stream(address_in_ggml: usize) -> bool {
    match ggml::linkage_of(address_in_ggml) {
        Linkage::Interposed => return settings::get().is_ok(),
        Linkage::Static => messages::give_up(&Obstacle::LinkedStatically),
        Linkage::NotPreloaded => messages::give_up(&Obstacle::NotPreloaded),
    }
    false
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

        // If this fails, ggml gets a plain device, and the user is told once a weight is offloaded.
        let wanted =
            instance.ggml.filter(|&(_, address)| can_stream(address)).and_then(|(version, _)| {
                let wanted = Wanted::new(&instance, version, physical, info);
                wanted.inspect_err(|cause| _ = REFUSAL.set(cause.to_string())).ok()
            });
        let info = wanted.as_ref().map_or(*info, |wanted| *wanted.create_info());
        create(physical, &raw const info, allocator, out).result()?;

        let load = |name: &CStr| resolve(*out, name.as_ptr()).map_or(std::ptr::null(), |f| f as _);
        let functions = ash::Device::load_with(load, *out);
        let device = below::Device { functions: functions.clone(), resolve, set_loader_data };
        DEVICES.insert(*out, Arc::new(device));
        wanted.inspect(|wanted| Gpu::add(wanted, functions));
        Ok(())
    })
}

unsafe extern "system" fn destroy_device(device: vk::Device, allocator: Allocator<'_>) {
    Gpu::remove(device);
    // SAFETY: Vulkan's contract for this call. Whatever Sluice has on the device keeps one of
    // ggml's buffers, and ggml keeps a device as long as it has a buffer there.
    unsafe {
        if let Some(known) = DEVICES.remove(device) {
            known.functions.destroy_device(allocator.as_ref());
        }
    }
}
