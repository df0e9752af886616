//! An instance's creation and end.

use std::sync::Arc;

use ash::vk::{self, Handle};

use crate::loader::{self, Registry};
use crate::raw::{Allocator, status};
use crate::scope::{Scope, print_error};
use crate::settings::Settings;

pub static INSTANCES: Registry<Instance> = Registry::new();

pub struct Instance {
    pub below: ash::Instance,
    pub proc_addr_below: vk::PFN_vkGetInstanceProcAddr,
    pub scope: Arc<Scope>,
    /// The settings at creation, since what a device advertises must not change.
    pub advertised: Settings,
}

pub unsafe extern "system" fn create(
    info: *const vk::InstanceCreateInfo<'_>,
    allocator: Allocator<'_>,
    out: *mut vk::Instance,
) -> vk::Result {
    // SAFETY: the loader passes valid arguments, and the function below has its name's type.
    status(|| unsafe {
        let scope = crate::control::scope_for_new_instance().map_err(|cause| {
            print_error(&cause);
            vk::Result::ERROR_INITIALIZATION_FAILED
        })?;
        let kind = vk::StructureType::LOADER_INSTANCE_CREATE_INFO;
        let proc_addr_below = loader::take_link((*info).p_next, kind)?.instance_proc_addr;
        let create: Option<vk::PFN_vkCreateInstance> = std::mem::transmute(proc_addr_below(
            vk::Instance::null(),
            c"vkCreateInstance".as_ptr(),
        ));
        create.ok_or(vk::Result::ERROR_INITIALIZATION_FAILED)?(info, allocator, out).result()?;
        let below =
            ash::Instance::load(&ash::StaticFn { get_instance_proc_addr: proc_addr_below }, *out);
        scope.counts.lock().live_objects += 1;
        let advertised = scope.settings();
        INSTANCES.insert(*out, Arc::new(Instance { below, proc_addr_below, scope, advertised }));
        Ok(())
    })
}

pub unsafe extern "system" fn destroy(handle: vk::Instance, allocator: Allocator<'_>) {
    if handle.is_null() {
        return;
    }
    // SAFETY: the application passes its live instance.
    unsafe {
        let Some(instance) = INSTANCES.remove(handle) else { return };
        instance.scope.counts.lock().live_objects -= 1;
        instance.below.destroy_instance(allocator.as_ref());
    }
}
