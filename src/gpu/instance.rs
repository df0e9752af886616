//! An instance: one made through a loader that is found at run time, or the host's.

use std::sync::OnceLock;

use ash::vk;
use parking_lot::Mutex;

use super::first_user::claim_vulkan;
use super::{During, functions};
use crate::error::{Result, ensure, error};
use crate::os;

const INSTALL_A_DRIVER: &str =
    "install your GPU's Vulkan driver, or Mesa's lavapipe to run on the CPU";

pub(crate) struct Instance {
    pub entry: ash::Entry,
    pub raw: ash::Instance,
    /// The highest Vulkan version that may be used through this instance.
    pub api_version: u32,
    /// Whether Sluice made it, and the device on it, and so destroys both.
    pub owned: bool,
}

impl Instance {
    pub fn create() -> Result<Self> {
        claim_vulkan()?;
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
        let raw = match one_at_a_time(|| unsafe { entry.create_instance(&info, None) }) {
            Err(
                vk::Result::ERROR_INCOMPATIBLE_DRIVER | vk::Result::ERROR_INITIALIZATION_FAILED,
            ) => {
                return Err(error!(NoDevice, "no Vulkan driver was found; {INSTALL_A_DRIVER}"));
            }
            other => other.during("vkCreateInstance")?,
        };
        let instance = Self { entry, raw, api_version, owned: true };
        // SAFETY: the instance was just made through this function.
        unsafe {
            functions::check_instance(
                instance.entry.static_fn().get_instance_proc_addr,
                instance.raw.handle(),
                None,
            )
        }?;
        Ok(instance)
    }

    /// # Safety
    /// `raw` must be an instance that `resolve` knows, and must outlive the result.
    pub unsafe fn adopt(
        resolve: vk::PFN_vkGetInstanceProcAddr,
        raw: vk::Instance,
        api_version: u32,
    ) -> Result<Self> {
        claim_vulkan()?;
        ensure!(raw != vk::Instance::null(), InvalidArgument, "the VkInstance is NULL");
        ensure!(
            api_version >= vk::API_VERSION_1_2,
            Unsupported,
            "the instance's apiVersion is below 1.2; raise it"
        );
        let functions = ash::StaticFn { get_instance_proc_addr: resolve };
        // SAFETY: the caller's contract.
        let raw = unsafe {
            functions::check_instance(resolve, raw, None)?;
            ash::Instance::load(&functions, raw)
        };
        // We make no instance through it, so it is not asked for those functions.
        let none = |_: &_| std::ptr::null();
        let entry = ash::Entry::from_parts_1_1(
            functions,
            ash::EntryFnV1_0::load(none),
            ash::EntryFnV1_1::load(none),
        );
        Ok(Self { entry, raw, api_version, owned: false })
    }

    pub fn physical_devices(&self) -> Result<Vec<vk::PhysicalDevice>> {
        // SAFETY: the instance is alive.
        let enumerate = || unsafe { self.raw.enumerate_physical_devices() };
        let devices = match if self.owned { one_at_a_time(enumerate) } else { enumerate() } {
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
        if self.owned {
            // SAFETY: a device's owner destroys it before it drops the instance.
            one_at_a_time(|| unsafe { self.raw.destroy_instance(None) });
        }
    }
}

/// Wraps each call that makes or destroys an instance or a device. It runs them one at a time and
/// keeps the driver loaded: NVIDIA's survives neither two at once nor some thirty reloads.
pub(super) fn one_at_a_time<T>(call: impl FnOnce() -> T) -> T {
    static LOCK: Mutex<()> = Mutex::new(());
    let _guard = LOCK.lock();
    os::keeping_libraries(call)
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
