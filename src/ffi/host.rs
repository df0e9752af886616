//! Adopting the host's device.

use std::ffi::c_void;
use std::sync::Arc;

use ash::vk::{self, Handle};

use super::device::{read_config, sluice_device, sluice_device_desc};
use super::pointers::{
    self, Versioned, array, borrow, check_flags, destroy, non_zero, read_versioned, write_versioned,
};
use super::status::{guard, sluice_status};
use crate::error::{Result, ensure, error};
use crate::{Device, HostAdapter, HostDevice, QueueId, QueueLock, Requirements};

/// The host never uses the queues that it gives Sluice, and so needs no lock callbacks.
pub const SLUICE_HOST_UNSHARED_QUEUES: u32 = 1;

/// A Vulkan function, cast to this type.
pub type sluice_vk_function = Option<unsafe extern "C" fn()>;

/// A queue, by its family and its index there. It may have creation flags.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sluice_queue {
    pub family: u32,
    pub index: u32,
}

/// Locks or unlocks one queue. Sluice's threads call it around each `vkQueueSubmit`, on queues that
/// the host does not use too, until the device is destroyed. It must not call Sluice.
pub type sluice_queue_fn = Option<unsafe extern "C" fn(user: *mut c_void, family: u32, index: u32)>;

/// The host's Vulkan objects. Those of an adopted device must outlive its `sluice_device`.
#[repr(C)]
pub struct sluice_host_desc {
    pub struct_size: u32,
    /// The instance's `VkApplicationInfo::apiVersion`. Default: 1.2, which is the least.
    /// Cooperative matrices need 1.3.
    pub api_version: u32,
    /// `vkGetInstanceProcAddr`.
    pub get_instance_proc_addr: sluice_vk_function,
    /// The `VkInstance`.
    pub instance: *mut c_void,
    /// The `VkPhysicalDevice`.
    pub physical_device: *mut c_void,
    /// The queue for Sluice's matmuls and copies, and for transfers if there is no other.
    pub compute_queue: sluice_queue,
    /// The `VkDevice`. This field and those below are read only by `sluice_device_adopt`.
    pub device: *mut c_void,
    /// The `VkDeviceCreateInfo` that made the device. Sluice uses only what it enables.
    pub create_info: *const c_void,
    /// Further queues that Sluice may use for transfers.
    pub transfer_queues: *const sluice_queue,
    pub transfer_queue_count: u32,
    /// `SLUICE_HOST_...` bits.
    pub flags: u32,
    /// The host holds the same lock whenever it uses one of these queues, and never waits for
    /// Sluice while it does. On NVIDIA's GPUs, use one lock for all queues.
    pub lock_queue: sluice_queue_fn,
    pub unlock_queue: sluice_queue_fn,
    /// Passed to both.
    pub queue_user: *mut c_void,
}

/// What to create a device with, so that Sluice runs at its best.
pub struct sluice_requirements {
    requirements: Requirements,
    queues: Vec<sluice_queue>,
}

/// What it points to lives as long as the `sluice_requirements`.
#[repr(C)]
pub struct sluice_requirements_info {
    pub struct_size: u32,
    pub transfer_queue_count: u32,
    /// The queues to give Sluice for transfers, the best first. One of them is the host's too only
    /// if the device has no other of its kind.
    pub transfer_queues: *const sluice_queue,
    /// A `VkDeviceCreateInfo`, to pass to `vkCreateDevice` or to read the wishes from.
    pub create_info: *const c_void,
}

// SAFETY: integers, pointers and nullable function pointers, after the size.
unsafe impl Versioned for sluice_host_desc {}
// SAFETY: as above.
unsafe impl Versioned for sluice_requirements_info {}

impl From<sluice_queue> for QueueId {
    fn from(sluice_queue { family, index }: sluice_queue) -> Self {
        Self { family, index }
    }
}

impl From<QueueId> for sluice_queue {
    fn from(QueueId { family, index }: QueueId) -> Self {
        Self { family, index }
    }
}

struct Callbacks {
    lock: unsafe extern "C" fn(*mut c_void, u32, u32),
    unlock: unsafe extern "C" fn(*mut c_void, u32, u32),
    user: usize,
}

impl QueueLock for Callbacks {
    fn lock(&self, queue: QueueId) {
        // SAFETY: the host keeps its callbacks valid, for any thread, while the device lives.
        unsafe { (self.lock)(self.user as *mut c_void, queue.family, queue.index) }
    }

    fn unlock(&self, queue: QueueId) {
        // SAFETY: as above.
        unsafe { (self.unlock)(self.user as *mut c_void, queue.family, queue.index) }
    }
}

impl sluice_host_desc {
    fn adapter(&self) -> Result<HostAdapter> {
        let resolve = self
            .get_instance_proc_addr
            .ok_or_else(|| error!(InvalidArgument, "`host->get_instance_proc_addr` is NULL"))?;
        Ok(HostAdapter {
            // SAFETY: this undoes the host's cast. Calling the result is unsafe in its turn.
            get_instance_proc_addr: unsafe {
                std::mem::transmute::<unsafe extern "C" fn(), vk::PFN_vkGetInstanceProcAddr>(
                    resolve,
                )
            },
            instance: vk::Instance::from_raw(self.instance as u64),
            api_version: non_zero(self.api_version).unwrap_or(vk::API_VERSION_1_2),
            physical_device: vk::PhysicalDevice::from_raw(self.physical_device as u64),
            compute_queue: self.compute_queue.into(),
        })
    }

    fn queue_lock(&self) -> Result<Option<Arc<dyn QueueLock>>> {
        check_flags(self.flags, SLUICE_HOST_UNSHARED_QUEUES)?;
        match (self.lock_queue, self.unlock_queue) {
            (Some(lock), Some(unlock)) => {
                Ok(Some(Arc::new(Callbacks { lock, unlock, user: self.queue_user as usize })))
            }
            (None, None) if self.flags & SLUICE_HOST_UNSHARED_QUEUES != 0 => Ok(None),
            _ => Err(error!(
                InvalidArgument,
                "set `host->lock_queue` and `host->unlock_queue`, or SLUICE_HOST_UNSHARED_QUEUES if you never use Sluice's queues"
            )),
        }
    }
}

/// # Safety
/// `pointer` is null or points to a Vulkan struct.
pub(super) unsafe fn vulkan_struct<'a, T: vk::TaggedStructure>(
    pointer: *const c_void,
    name: &str,
) -> Result<&'a T> {
    // SAFETY: every Vulkan struct starts with its type, which is checked before the rest is read.
    unsafe {
        let (found, wanted) =
            (*borrow(pointer.cast::<vk::StructureType>(), name)?, T::STRUCTURE_TYPE);
        ensure!(
            found == wanted,
            InvalidArgument,
            "the sType of `{name}` is not VK_STRUCTURE_TYPE_{wanted:?}"
        );
        borrow(pointer.cast(), name)
    }
}

/// Says which extensions, features and queues Sluice wants, before the host creates its device.
/// Only timeline semaphores are a must. `desc`, as for `sluice_device_adopt`, may be NULL.
///
/// `draft` is the host's own `VkDeviceCreateInfo`, or NULL. The result holds all of it, and what it
/// points to must outlive the result. Where its `pNext` chain has the struct of a wanted feature,
/// that feature is switched on there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_requirements_create(
    host: *const sluice_host_desc,
    desc: *const sluice_device_desc,
    draft: *mut c_void,
    out: *mut *mut sluice_requirements,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let (host, config, out) = (
            read_versioned(host, "host")?.adapter()?,
            read_config(desc)?,
            pointers::out(out, "out")?,
        );
        let draft = if draft.is_null() {
            &vk::DeviceCreateInfo::default()
        } else {
            vulkan_struct(draft, "draft")?
        };
        let requirements = Device::requirements(&host, draft, &config)?;
        let queues = requirements.transfer_queues().iter().map(|&queue| queue.into()).collect();
        out.set_handle(sluice_requirements { requirements, queues })
    })
}

/// Gives the create info and the queues.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_requirements_get_info(
    requirements: *const sluice_requirements,
    info: *mut sluice_requirements_info,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let sluice_requirements { requirements, queues } = borrow(requirements, "requirements")?;
        let value = sluice_requirements_info {
            struct_size: 0,
            transfer_queue_count: queues.len() as u32,
            transfer_queues: queues.as_ptr(),
            create_info: std::ptr::from_ref(requirements.create_info()).cast(),
        };
        write_versioned(info, "info", value)
    })
}

/// Frees the requirements. An adopted device does not need them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_requirements_destroy(requirements: *mut sluice_requirements) {
    // SAFETY: the header's contract.
    unsafe { destroy(requirements, |_| {}) }
}

/// Lives inside the host's device, which `sluice_device_destroy` leaves alive.
/// `desc` may be NULL, and its `adapter` is not read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_device_adopt(
    host: *const sluice_host_desc,
    desc: *const sluice_device_desc,
    out: *mut *mut sluice_device,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let (host, config, out) =
            (read_versioned(host, "host")?, read_config(desc)?, pointers::out(out, "out")?);
        let queues = array(
            host.transfer_queues,
            host.transfer_queue_count as usize,
            "host->transfer_queues",
        )?;
        let host = HostDevice {
            adapter: host.adapter()?,
            device: vk::Device::from_raw(host.device as u64),
            create_info: vulkan_struct(host.create_info, "host->create_info")?,
            transfer_queues: &queues.iter().map(|&queue| queue.into()).collect::<Vec<_>>(),
            queue_lock: host.queue_lock()?,
        };
        out.set_handle(sluice_device::new(Device::adopt(&host, &config)?))
    })
}
