//! Checks that each Vulkan function that Sluice calls exists: ash fills a missing one with a stub that aborts.

use std::ffi::CString;

use ash::vk;

use crate::error::{Result, ensure};

const OF_INSTANCE: &str = "EnumeratePhysicalDevices EnumerateDeviceExtensionProperties GetDeviceProcAddr \
    GetPhysicalDeviceFeatures2 GetPhysicalDeviceMemoryProperties GetPhysicalDeviceProperties \
    GetPhysicalDeviceMemoryProperties2 GetPhysicalDeviceProperties2 \
    GetPhysicalDeviceQueueFamilyProperties";

/// `names` are separated by spaces, and lack the `vk`.
pub(super) fn check(
    names: &str,
    resolve: impl Fn(&CString) -> vk::PFN_vkVoidFunction,
) -> Result<()> {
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
