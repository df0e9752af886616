//! Looks up the Vulkan functions that Sluice needs of a device, given its features.

use std::ffi::CString;

use ash::vk;

use super::features::Features;
use super::functions::{check, check_instance};
use super::instance::Instance;
use crate::error::Result;

const OF_DEVICE: &str = "AllocateCommandBuffers AllocateDescriptorSets AllocateMemory \
    BeginCommandBuffer BindBufferMemory CmdBindDescriptorSets CmdBindPipeline CmdCopyBuffer \
    CmdDispatch CmdPipelineBarrier CmdPushConstants CmdUpdateBuffer CreateBuffer CreateCommandPool \
    CreateComputePipelines CreateDescriptorPool CreateDescriptorSetLayout CreateFence \
    CreatePipelineLayout CreateSemaphore CreateShaderModule DestroyBuffer DestroyCommandPool \
    DestroyDescriptorPool DestroyDescriptorSetLayout DestroyFence DestroyPipeline \
    DestroyPipelineLayout DestroySemaphore DestroyShaderModule EndCommandBuffer FreeMemory \
    GetBufferMemoryRequirements GetDeviceQueue2 GetSemaphoreCounterValue MapMemory QueueSubmit \
    ResetDescriptorPool SignalSemaphore UnmapMemory UpdateDescriptorSets WaitForFences \
    WaitSemaphores";

/// # Safety
/// `device` must have been made from `instance`.
pub(super) unsafe fn check_device(
    instance: &Instance,
    device: vk::Device,
    features: &Features,
) -> Result<()> {
    // SAFETY: the caller's contract.
    let resolve =
        |name: &CString| unsafe { instance.raw.get_device_proc_addr(device, name.as_ptr()) };
    if features.host_import {
        check("GetMemoryHostPointerPropertiesEXT", resolve)?;
    }
    if features.placed_mappings {
        check("MapMemory2KHR UnmapMemory2KHR", resolve)?;
    }
    if features.host_query_reset {
        check(
            "CmdCopyQueryPoolResults CmdWriteTimestamp CreateQueryPool DestroyQueryPool \
                GetQueryPoolResults ResetQueryPool",
            resolve,
        )?;
    }
    if features.matrices {
        let names = Some("GetPhysicalDeviceCooperativeMatrixPropertiesKHR");
        // SAFETY: the instance is alive.
        unsafe {
            check_instance(
                instance.entry.static_fn().get_instance_proc_addr,
                instance.raw.handle(),
                names,
            )
        }?;
    }
    check(OF_DEVICE, resolve)
}

/// The function that reads the GPU's clock, if the device has one.
pub(super) fn clock_reader(
    instance: &Instance,
    device: &ash::Device,
    features: &Features,
) -> Option<vk::PFN_vkGetCalibratedTimestampsKHR> {
    let is_khr = features.clock_extension? == ash::khr::calibrated_timestamps::NAME;
    let name =
        if is_khr { c"vkGetCalibratedTimestampsKHR" } else { c"vkGetCalibratedTimestampsEXT" };
    // SAFETY: the device is this instance's, and both names have this type.
    unsafe {
        std::mem::transmute(instance.raw.get_device_proc_addr(device.handle(), name.as_ptr()))
    }
}
