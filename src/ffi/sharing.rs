//! Sharing a device's handles, queues and buffers with the host.

use std::ffi::c_void;

use ash::vk::{self, Handle};

use super::buffer::sluice_buffer;
use super::device::{live, sluice_device};
use super::host::{sluice_queue, sluice_vk_function, vulkan_struct};
use super::point::timeout;
use super::pointers::{self, Versioned, borrow, write_versioned};
use super::status::{guard, sluice_status};

/// A device's Vulkan objects, valid while it lives. Those that Sluice made are Sluice's to destroy.
#[repr(C)]
pub struct sluice_vulkan_info {
    pub struct_size: u32,
    /// Non-zero if buffers have device addresses.
    pub device_address: u32,
    /// `vkGetInstanceProcAddr`.
    pub get_instance_proc_addr: sluice_vk_function,
    /// The `VkInstance`.
    pub instance: *mut c_void,
    /// The `VkPhysicalDevice`.
    pub physical_device: *mut c_void,
    /// The `VkDevice`.
    pub device: *mut c_void,
}

// SAFETY: integers, pointers and a nullable function pointer, after the size.
unsafe impl Versioned for sluice_vulkan_info {}

/// Gives the Vulkan objects, for the host's own work on the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_device_get_vulkan(
    device: *const sluice_device,
    info: *mut sluice_vulkan_info,
) -> sluice_status {
    // SAFETY: the header's contract, by which the host casts the function back before it calls it.
    guard(|| unsafe {
        let device = &live(device)?.device;
        let handles = device.vulkan();
        let value = sluice_vulkan_info {
            struct_size: 0,
            device_address: device.info().device_address.into(),
            get_instance_proc_addr: std::mem::transmute::<
                vk::PFN_vkGetInstanceProcAddr,
                sluice_vk_function,
            >(handles.get_instance_proc_addr),
            instance: handles.instance.as_raw() as *mut c_void,
            physical_device: handles.physical_device.as_raw() as *mut c_void,
            device: handles.device.as_raw() as *mut c_void,
        };
        write_versioned(info, "info", value)
    })
}

/// Keeps Sluice off one of its queues, and gives the `VkQueue` for the host to submit to.
/// Do not wait for Sluice, or destroy the device, before you unlock it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_device_lock_queue(
    device: *mut sluice_device,
    queue: sluice_queue,
    vk_queue: *mut *mut c_void,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        pointers::out(vk_queue, "vk_queue")?
            .set(live(device)?.device.lock_queue(queue.into())?.as_raw() as *mut c_void)
    })
}

/// Ends a `sluice_device_lock_queue`, on the same thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_device_unlock_queue(
    device: *mut sluice_device,
    queue: sluice_queue,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe { live(device) }?.device.unlock_queue(queue.into()))
}

/// Finishes the work that can run, then submits nothing until `sluice_device_resume`, so that the
/// host may call `vkDeviceWaitIdle`. Calls are still taken meanwhile. Pauses nest.
/// After an error, nothing is paused. Destroying the device ends the pause, and may submit.
///
/// First flush each point that your own submissions wait for. Otherwise its work may be held back,
/// and the device never becomes idle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_device_pause(
    device: *mut sluice_device,
    timeout_ns: u64,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe { live(device) }?.device.pause(timeout(timeout_ns)))
}

/// Ends one `sluice_device_pause`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_device_resume(device: *mut sluice_device) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe { live(device) }?.device.resume())
}

/// Makes a handle for the host's `VkBuffer`, which must be bound to memory and outlive Sluice's
/// work on it. Sluice never destroys it.
///
/// `create_info` is a `VkBufferCreateInfo` with its size, usage and sharing. For an exclusive
/// buffer, `owner_family` is the queue family that the host uses it on: see `sluice_cmd_acquire`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_buffer_wrap(
    device: *mut sluice_device,
    vk_buffer: u64,
    create_info: *const c_void,
    owner_family: u32,
    out: *mut *mut sluice_buffer,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let (device, out) = (live(device)?.device.clone(), pointers::out(out, "out")?);
        let buffer = device.wrap_buffer(
            vk::Buffer::from_raw(vk_buffer),
            vulkan_struct(create_info, "create_info")?,
            owner_family,
        )?;
        out.set_handle(sluice_buffer { device, buffer, lent: false })
    })
}

/// Records the host's half of taking back a range of an exclusive buffer, in a `VkCommandBuffer`
/// of the owner's family whose submission waits for `done` or `ready`.
///
/// Each region of an upload or download, and each stream slot, needs one, with the same offset and
/// size, before its next use. Where no ownership moves, nothing is recorded: so always call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_cmd_acquire(
    vk_command_buffer: *mut c_void,
    buffer: *mut sluice_buffer,
    offset: u64,
    size: u64,
) -> sluice_status {
    let commands = vk::CommandBuffer::from_raw(vk_command_buffer as u64);
    // SAFETY: the header's contract.
    guard(|| unsafe { borrow(buffer, "buffer")?.buffer.record_acquire(commands, offset, size) })
}

/// Records the host's half of lending a range of an exclusive buffer to a download, in a
/// submission that signals the download's `after`. Uploads need none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_cmd_release(
    vk_command_buffer: *mut c_void,
    buffer: *mut sluice_buffer,
    offset: u64,
    size: u64,
) -> sluice_status {
    let commands = vk::CommandBuffer::from_raw(vk_command_buffer as u64);
    // SAFETY: the header's contract.
    guard(|| unsafe { borrow(buffer, "buffer")?.buffer.record_release(commands, offset, size) })
}
