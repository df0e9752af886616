//! The Vulkan functions that the layer replaces.
//!
//! Each hook relies on the application to pass the live handles and valid pointers that the
//! specification demands. "Valid usage" in a safety comment means that.

mod barriers;
mod buffers;
mod command_buffers;
mod commands;
mod descriptors;
mod devices;
mod memory;
mod objects;
mod physical;
mod queues;
mod sync;

use std::ffi::{CStr, c_char};

use ash::vk::{self, Handle};

use crate::device::DEVICES;
use crate::instance::{self, INSTANCES};

/// Makes a look-up by name, checking each hook against the type of the function it replaces.
macro_rules! table {
    ($lookup:ident { $($kind:ident => $hook:path,)* }) => {
        fn $lookup(name: &CStr) -> vk::PFN_vkVoidFunction {
            let core = |name: &'static str| name.trim_start_matches("PFN_").trim_end_matches("KHR");
            let name = name.to_str().ok()?.trim_end_matches("KHR");
            $(if name == core(stringify!($kind)) {
                // SAFETY: the caller casts the pointer back to the type that goes with its name.
                return Some(unsafe {
                    std::mem::transmute::<vk::$kind, unsafe extern "system" fn()>($hook)
                });
            })*
            None
        }
    };
}

table!(instance_hook {
    PFN_vkGetInstanceProcAddr => instance_proc_addr,
    PFN_vkCreateInstance => instance::create,
    PFN_vkDestroyInstance => instance::destroy,
    PFN_vkCreateDevice => devices::create,
    PFN_vkEnumerateDeviceExtensionProperties => physical::extensions,
    PFN_vkGetPhysicalDeviceProperties => physical::properties,
    PFN_vkGetPhysicalDeviceProperties2 => physical::properties2,
    PFN_vkGetPhysicalDeviceQueueFamilyProperties => physical::families,
    PFN_vkGetPhysicalDeviceQueueFamilyProperties2 => physical::families2,
    PFN_vkGetPhysicalDeviceMemoryProperties => physical::memory,
    PFN_vkGetPhysicalDeviceMemoryProperties2 => physical::memory2,
});

table!(device_hook {
    PFN_vkGetDeviceProcAddr => device_proc_addr,
    PFN_vkDestroyDevice => devices::destroy,

    PFN_vkGetDeviceQueue => queues::get,
    PFN_vkGetDeviceQueue2 => queues::get2,
    PFN_vkQueueSubmit => queues::submit,
    PFN_vkQueueSubmit2 => queues::submit2,
    PFN_vkQueueWaitIdle => queues::wait_idle,
    PFN_vkDeviceWaitIdle => queues::wait_device_idle,
    PFN_vkQueueBindSparse => queues::bind_sparse,
    PFN_vkQueueBeginDebugUtilsLabelEXT => queues::ignore_label,
    PFN_vkQueueInsertDebugUtilsLabelEXT => queues::ignore_label,
    PFN_vkQueueEndDebugUtilsLabelEXT => queues::ignore_label_end,
    PFN_vkSetDebugUtilsObjectNameEXT => queues::ignore_name,
    PFN_vkSetDebugUtilsObjectTagEXT => queues::ignore_tag,

    PFN_vkCreateSemaphore => sync::create_semaphore,
    PFN_vkDestroySemaphore => sync::destroy_semaphore,
    PFN_vkGetSemaphoreCounterValue => sync::counter,
    PFN_vkSignalSemaphore => sync::signal,
    PFN_vkWaitSemaphores => sync::wait_semaphores,
    PFN_vkCreateFence => sync::create_fence,
    PFN_vkDestroyFence => sync::destroy_fence,
    PFN_vkResetFences => sync::reset_fences,
    PFN_vkGetFenceStatus => sync::fence_status,
    PFN_vkWaitForFences => sync::wait_fences,

    PFN_vkAllocateMemory => memory::allocate,
    PFN_vkFreeMemory => memory::free,
    PFN_vkMapMemory => memory::map,
    PFN_vkMapMemory2KHR => memory::map2,
    PFN_vkGetMemoryHostPointerPropertiesEXT => memory::host_pointer_properties,
    PFN_vkGetBufferMemoryRequirements => memory::buffer_needs,
    PFN_vkGetBufferMemoryRequirements2 => memory::buffer_needs2,
    PFN_vkGetDeviceBufferMemoryRequirements => memory::planned_buffer_needs,
    PFN_vkGetImageMemoryRequirements => memory::image_needs,
    PFN_vkGetImageMemoryRequirements2 => memory::image_needs2,
    PFN_vkGetDeviceImageMemoryRequirements => memory::planned_image_needs,

    PFN_vkCreateBuffer => buffers::create,
    PFN_vkDestroyBuffer => buffers::destroy,
    PFN_vkBindBufferMemory => buffers::bind,
    PFN_vkBindBufferMemory2 => buffers::bind2,

    PFN_vkCreateCommandPool => command_buffers::create_pool,
    PFN_vkDestroyCommandPool => command_buffers::destroy_pool,
    PFN_vkAllocateCommandBuffers => command_buffers::allocate,
    PFN_vkFreeCommandBuffers => command_buffers::free,
    PFN_vkBeginCommandBuffer => command_buffers::begin,
    PFN_vkEndCommandBuffer => command_buffers::end,

    PFN_vkCmdCopyBuffer => commands::copy,
    PFN_vkCmdCopyBuffer2 => commands::copy2,
    PFN_vkCmdFillBuffer => commands::fill,
    PFN_vkCmdUpdateBuffer => commands::update,
    PFN_vkCmdDispatch => commands::dispatch,
    PFN_vkCmdDispatchBase => commands::dispatch_base,
    PFN_vkCmdDispatchIndirect => commands::dispatch_indirect,
    PFN_vkCmdExecuteCommands => commands::execute,
    PFN_vkCmdPipelineBarrier => barriers::barrier,
    PFN_vkCmdPipelineBarrier2 => barriers::barrier2,

    PFN_vkCreateDescriptorPool => objects::create_descriptor_pool,
    PFN_vkDestroyDescriptorPool => descriptors::destroy_pool,
    PFN_vkResetDescriptorPool => descriptors::reset_pool,
    PFN_vkAllocateDescriptorSets => descriptors::allocate,
    PFN_vkUpdateDescriptorSets => descriptors::update,
    PFN_vkCmdBindDescriptorSets => descriptors::bind,
    PFN_vkCmdPushDescriptorSetKHR => descriptors::push,

    PFN_vkCreateDescriptorSetLayout => objects::create_descriptor_set_layout,
    PFN_vkDestroyDescriptorSetLayout => objects::destroy_descriptor_set_layout,
    PFN_vkCreatePipelineLayout => objects::create_pipeline_layout,
    PFN_vkDestroyPipelineLayout => objects::destroy_pipeline_layout,
    PFN_vkCreateShaderModule => objects::create_shader_module,
    PFN_vkDestroyShaderModule => objects::destroy_shader_module,
    PFN_vkCreatePipelineCache => objects::create_pipeline_cache,
    PFN_vkDestroyPipelineCache => objects::destroy_pipeline_cache,
    PFN_vkCreateQueryPool => objects::create_query_pool,
    PFN_vkDestroyQueryPool => objects::destroy_query_pool,
    PFN_vkCreateEvent => objects::create_event,
    PFN_vkDestroyEvent => objects::destroy_event,
    PFN_vkCreateComputePipelines => objects::create_compute_pipelines,
    PFN_vkCreateGraphicsPipelines => objects::create_graphics_pipelines,
    PFN_vkDestroyPipeline => objects::destroy_pipeline,
});

pub unsafe extern "system" fn instance_proc_addr(
    handle: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: valid usage.
    unsafe {
        let text = CStr::from_ptr(name);
        let hook = instance_hook(text);
        if hook.is_some() || handle.is_null() {
            return hook;
        }
        let below = (INSTANCES.get(handle).proc_addr_below)(handle, name)?;
        device_hook(text).or(Some(below))
    }
}

pub unsafe extern "system" fn device_proc_addr(
    handle: vk::Device,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: valid usage.
    unsafe {
        // A function that the driver lacks must stay missing.
        let below = (DEVICES.get(handle).proc_addr_below)(handle, name)?;
        device_hook(CStr::from_ptr(name)).or(Some(below))
    }
}
