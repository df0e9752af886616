//! Loads Vulkan at run time and makes an instance.

use std::sync::OnceLock;

use ash::vk;

use super::During;
use crate::error::{Result, ensure, error};

const INSTALL_A_DRIVER: &str =
    "install your GPU's Vulkan driver, or Mesa's lavapipe to run on the CPU";

pub(crate) struct Instance {
    pub entry: ash::Entry,
    pub raw: ash::Instance,
    /// The highest Vulkan version that may be used through this instance.
    pub api_version: u32,
}

impl Instance {
    pub fn create() -> Result<Self> {
        let entry = loader()?.clone();
        // SAFETY: the call takes no handles.
        let version = unsafe { entry.try_enumerate_instance_version() };
        let version = version.during("vkEnumerateInstanceVersion")?.unwrap_or(vk::API_VERSION_1_0);
        ensure!(
            version >= vk::API_VERSION_1_2,
            NoDevice,
            "the Vulkan loader is older than 1.2; update it (libvulkan1 on Debian and Ubuntu)"
        );
        let api_version = vk::API_VERSION_1_3;
        let application =
            vk::ApplicationInfo::default().engine_name(c"Sluice").api_version(api_version);
        let info = vk::InstanceCreateInfo::default().application_info(&application);
        // SAFETY: `info` and what it points to outlive the call.
        let raw = match unsafe { entry.create_instance(&info, None) } {
            Err(
                vk::Result::ERROR_INCOMPATIBLE_DRIVER | vk::Result::ERROR_INITIALIZATION_FAILED,
            ) => {
                return Err(error!(NoDevice, "no Vulkan driver was found; {INSTALL_A_DRIVER}"));
            }
            other => other.during("vkCreateInstance")?,
        };
        Ok(Self { entry, raw, api_version })
    }

    pub fn physical_devices(&self) -> Result<Vec<vk::PhysicalDevice>> {
        // SAFETY: the instance is alive.
        let devices = match unsafe { self.raw.enumerate_physical_devices() } {
            // The loader's answer when drivers are installed for hardware that is absent.
            Err(vk::Result::ERROR_INITIALIZATION_FAILED) => Vec::new(),
            other => other.during("vkEnumeratePhysicalDevices")?,
        };
        ensure!(!devices.is_empty(), NoDevice, "no Vulkan device was found; {INSTALL_A_DRIVER}");
        Ok(devices)
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // SAFETY: a device's owner destroys it before it drops the instance.
        unsafe { self.raw.destroy_instance(None) };
    }
}

/// The loader stays mapped for good, since drivers leave exit handlers that call into it.
fn loader() -> Result<&'static ash::Entry> {
    static LOADER: OnceLock<ash::Entry> = OnceLock::new();
    if let Some(entry) = LOADER.get() {
        return Ok(entry);
    }
    // SAFETY: this loads the system's Vulkan loader, whose initialisers need nothing from us.
    let entry = unsafe { ash::Entry::load() }.map_err(|cause| {
        error!(
            NoDevice,
            "the Vulkan loader cannot be loaded ({cause}); install it (libvulkan1 on Debian and Ubuntu) and a driver"
        )
    })?;
    Ok(LOADER.get_or_init(|| entry))
}
