//! A device's creation and end.

use std::ffi::{CStr, CString, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use ash::vk::{self, Handle};
use parking_lot::{Condvar, Mutex};

use super::physical;
use crate::device::{DEVICES, Device, VirtualQueue};
use crate::instance::INSTANCES;
use crate::loader;
use crate::raw::{self, Allocator, status};
use crate::schedule::Schedule;
use crate::scope::{Controlled, Scope};
use crate::settings::Settings;

pub unsafe extern "system" fn create(
    physical: vk::PhysicalDevice,
    info: *const vk::DeviceCreateInfo<'_>,
    allocator: Allocator<'_>,
    out: *mut vk::Device,
) -> vk::Result {
    // SAFETY: the loader passes valid arguments, and the functions below have their names' types.
    status(|| unsafe {
        let (instance, info) = (INSTANCES.get(physical), &*info);
        let (scope, advertised) = (instance.scope.clone(), instance.advertised);
        scope.allocation_fault()?;
        let extensions = raw::slice(info.pp_enabled_extension_names, info.enabled_extension_count);
        if extensions.iter().any(|&name| physical::hides(&advertised, CStr::from_ptr(name))) {
            return Err(vk::Result::ERROR_EXTENSION_NOT_PRESENT);
        }
        let requests = raw::slice(info.p_queue_create_infos, info.queue_create_info_count);
        let queues = virtual_queues(&scope, &advertised, requests)?;

        let failed = vk::Result::ERROR_INITIALIZATION_FAILED;
        let set_loader_data = loader::data_callback(info.p_next)?;
        let link = loader::take_link(info.p_next, vk::StructureType::LOADER_DEVICE_CREATE_INFO)?;
        let proc_addr_below = link.device_proc_addr.ok_or(failed)?;
        let create: Option<vk::PFN_vkCreateDevice> = std::mem::transmute(
            (link.instance_proc_addr)(instance.below.handle(), c"vkCreateDevice".as_ptr()),
        );
        let one_queue = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
        create.ok_or(failed)?(physical, &info.queue_create_infos(&one_queue), allocator, out)
            .result()?;

        let handle = *out;
        // An application on an older Vulkan has some core functions only under their KHR names.
        let load = |name: &CStr| {
            let khr = CString::new([name.to_bytes(), b"KHR"].concat()).unwrap_or_default();
            let function = proc_addr_below(handle, name.as_ptr())
                .or_else(|| proc_addr_below(handle, khr.as_ptr()));
            function.map_or(std::ptr::null(), |function| function as *const c_void)
        };
        let below = ash::Device::load_with(load, handle);
        let real_queue = below.get_device_queue(0, 0);
        for queue in queues.iter().map(VirtualQueue::handle).chain([real_queue]) {
            _ = set_loader_data(handle, queue.as_raw() as *mut c_void);
        }
        let limits = instance.below.get_physical_device_properties(physical).limits;
        let device = Arc::new(Device {
            below,
            import_below: ash::ext::external_memory_host::DeviceFn::load(load),
            push_descriptor_below: ash::khr::push_descriptor::DeviceFn::load(load),
            map_memory2_below: ash::khr::map_memory2::DeviceFn::load(load),
            proc_addr_below,
            memory: (advertised.memory.properties())
                .unwrap_or_else(|| instance.below.get_physical_device_memory_properties(physical)),
            max_storage_range: advertised
                .max_storage_range
                .min(limits.max_storage_buffer_range.into()),
            schedule: Mutex::new(Schedule::new(queues.len())),
            scope,
            advertised,
            queues,
            threads_waiting_idle: AtomicUsize::new(0),
            threads_submitting: AtomicUsize::new(0),
            has_refused_import: AtomicBool::new(false),
            resources: Mutex::default(),
            has_work: Condvar::new(),
            has_progressed: Condvar::new(),
            executor: Mutex::default(),
        });
        let Ok(executor) = crate::executor::spawn(device.clone(), real_queue) else {
            device.below.destroy_device(allocator.as_ref());
            return Err(vk::Result::ERROR_OUT_OF_HOST_MEMORY);
        };
        *device.executor.lock() = Some(executor);
        device.scope.counts.lock().live_objects += 1;
        device.scope.add_device(&device);
        DEVICES.insert(handle, device);
        Ok(())
    })
}

fn virtual_queues(
    scope: &Scope,
    advertised: &Settings,
    requests: &[vk::DeviceQueueCreateInfo<'_>],
) -> Result<Vec<VirtualQueue>, vk::Result> {
    let mut queues = Vec::new();
    for request in requests {
        let (family, count) = (request.queue_family_index, request.queue_count);
        let of_family = requests.iter().filter(|other| other.queue_family_index == family);
        let (total, flags): (u32, _) =
            (of_family.map(|other| other.queue_count).sum(), request.flags);
        let role = advertised.queues.families().get(family as usize);
        let Some(&role) = role.filter(|_| total <= advertised.queues.queues_per_family()) else {
            scope.error(format!("the device does not have {total} queues of family {family}"));
            return Err(vk::Result::ERROR_INITIALIZATION_FAILED);
        };
        for index in 0..count {
            let (slot, [loader_word, threads_inside]) = (queues.len(), Default::default());
            queues.push(VirtualQueue {
                loader_word,
                slot,
                family,
                index,
                flags,
                role,
                threads_inside,
            });
        }
    }
    Ok(queues)
}

pub unsafe extern "system" fn destroy(handle: vk::Device, allocator: Allocator<'_>) {
    if handle.is_null() {
        return;
    }
    // SAFETY: the application passes its live device.
    let Some(device) = (unsafe { DEVICES.remove(handle) }) else { return };
    if !device.schedule.lock().is_idle() {
        device.scope.error("the device was destroyed with submits held or running".into());
    }
    device.lose();
    if let Some(executor) = device.executor.lock().take() {
        _ = executor.join();
    }
    if let Some(leaks) = device.resources.lock().describe_live_objects() {
        device.scope.error(format!("objects alive at vkDestroyDevice: {leaks}"));
    }
    device.scope.counts.lock().live_objects -= 1;
    // SAFETY: the executor, which alone used the real queue, has ended.
    unsafe { device.below.destroy_device(allocator.as_ref()) };
}
