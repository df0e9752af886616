//! Checks that each Vulkan function we call exists: ash fills a missing one with a stub that aborts.

use std::ffi::CString;

use ash::vk;

use super::features::Features;
use super::instance::Instance;
use crate::error::{Result, ensure};

const OF_INSTANCE: &str = "EnumeratePhysicalDevices EnumerateDeviceExtensionProperties GetDeviceProcAddr \
    GetPhysicalDeviceFeatures2 GetPhysicalDeviceMemoryProperties GetPhysicalDeviceProperties \
    GetPhysicalDeviceMemoryProperties2 GetPhysicalDeviceProperties2 \
    GetPhysicalDeviceQueueFamilyProperties";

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

fn check(names: &str, resolve: impl Fn(&CString) -> vk::PFN_vkVoidFunction) -> Result<()> {
    for name in names.split(' ') {
        let exists = CString::new(format!("vk{name}")).is_ok_and(|name| resolve(&name).is_some());
        ensure!(
            exists,
            Unsupported,
            "the driver does not give vk{name}; Sluice needs an instance and a device of Vulkan 1.2"
        );
    }
    Ok(())
}

/// # Safety
/// `instance` must be valid for `resolve`.
pub(super) unsafe fn check_instance(
    resolve: vk::PFN_vkGetInstanceProcAddr,
    instance: vk::Instance,
    names: Option<&str>,
) -> Result<()> {
    // SAFETY: the caller's contract.
    check(names.unwrap_or(OF_INSTANCE), |name| unsafe { resolve(instance, name.as_ptr()) })
}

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
