//! The interface between the Vulkan loader and a layer.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Arc;

use ash::vk::{self, Handle};
use parking_lot::RwLock;

use crate::raw;

const INTERFACE_VERSION: u32 = 2;
const LINK_INFO: u32 = 0;
const DATA_CALLBACK: u32 = 1;

/// Makes an object that the loader has not seen dispatch like its device.
pub type SetLoaderData = unsafe extern "system" fn(vk::Device, *mut c_void) -> vk::Result;

#[repr(C)]
pub struct Negotiation {
    kind: u32,
    next: *mut c_void,
    version: u32,
    instance_proc_addr: Option<vk::PFN_vkGetInstanceProcAddr>,
    device_proc_addr: Option<vk::PFN_vkGetDeviceProcAddr>,
    physical_device_proc_addr: *const c_void,
}

/// What the loader adds to the chain of an instance's or a device's create info.
#[repr(C)]
struct LoaderInfo {
    kind: vk::StructureType,
    next: *const c_void,
    function: u32,
    payload: *mut c_void,
}

/// The way to the layer or driver below.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Link {
    next: *mut Link,
    pub instance_proc_addr: vk::PFN_vkGetInstanceProcAddr,
    /// Only in a device's link: an instance's has another function here.
    pub device_proc_addr: Option<vk::PFN_vkGetDeviceProcAddr>,
}

impl Negotiation {
    /// A layer's answer to `vkNegotiateLoaderLayerInterfaceVersion`.
    pub fn accept(
        &mut self,
        instance: vk::PFN_vkGetInstanceProcAddr,
        device: vk::PFN_vkGetDeviceProcAddr,
    ) -> vk::Result {
        if self.version < INTERFACE_VERSION {
            return vk::Result::ERROR_INITIALIZATION_FAILED;
        }
        self.version = INTERFACE_VERSION;
        self.instance_proc_addr = Some(instance);
        self.device_proc_addr = Some(device);
        self.physical_device_proc_addr = std::ptr::null();
        vk::Result::SUCCESS
    }
}

unsafe fn loader_info<'a>(
    chain: *const c_void,
    kind: vk::StructureType,
    function: u32,
) -> Result<&'a mut LoaderInfo, vk::Result> {
    // SAFETY: the caller passes a create info's chain, whose loader members layers may change.
    let mut infos =
        unsafe { raw::members::<LoaderInfo>(chain, kind).into_iter().map(|at| &mut *at) };
    infos.find(|info| info.function == function).ok_or(vk::Result::ERROR_INITIALIZATION_FAILED)
}

/// Takes this layer's link from a create info's chain, leaving the next for the layer below.
pub unsafe fn take_link(chain: *const c_void, kind: vk::StructureType) -> Result<Link, vk::Result> {
    // SAFETY: the loader gives every layer a link.
    unsafe {
        let info = loader_info(chain, kind, LINK_INFO)?;
        let link = *info.payload.cast::<Link>();
        info.payload = link.next.cast();
        Ok(link)
    }
}

/// Finds the callback in a device create info's chain.
pub unsafe fn data_callback(chain: *const c_void) -> Result<SetLoaderData, vk::Result> {
    // SAFETY: the caller passes a device create info's chain, where the payload has this type.
    unsafe {
        let info = loader_info(chain, vk::StructureType::LOADER_DEVICE_CREATE_INFO, DATA_CALLBACK)?;
        Ok(std::mem::transmute::<*mut c_void, SetLoaderData>(info.payload))
    }
}

/// Finds an instance or a device from any of its dispatchable handles, which all start with the
/// same word. Every method needs a live handle.
pub struct Registry<T>(RwLock<BTreeMap<usize, Arc<T>>>);

impl<T> Registry<T> {
    #[expect(clippy::new_without_default, reason = "it is only ever a static")]
    pub const fn new() -> Self {
        Self(RwLock::new(BTreeMap::new()))
    }

    unsafe fn key(handle: impl Handle) -> usize {
        // SAFETY: a live dispatchable handle points to the loader's word.
        unsafe { *(handle.as_raw() as *const usize) }
    }

    pub unsafe fn insert(&self, handle: impl Handle, value: Arc<T>) {
        // SAFETY: the handle is live.
        self.0.write().insert(unsafe { Self::key(handle) }, value);
    }

    pub unsafe fn get(&self, handle: impl Handle) -> Arc<T> {
        // SAFETY: the handle is live.
        let key = unsafe { Self::key(handle) };
        self.0.read().get(&key).expect("a handle outlived its instance or device").clone()
    }

    pub unsafe fn remove(&self, handle: impl Handle) -> Option<Arc<T>> {
        // SAFETY: the handle is live.
        self.0.write().remove(&unsafe { Self::key(handle) })
    }
}
