//! The calls for a host that has Vulkan objects of its own.

use std::time::Duration;

use ash::vk;

use crate::error::Result;
use crate::gpu::{Buffer, Gpu, HostAdapter, HostDevice, QueueId, Requirements, VulkanHandles};
use crate::{Device, DeviceConfig, Pinned};

impl Device {
    /// What to create a device with: all of `draft`, and the extensions, features and queues that
    /// Sluice wants under `config`.
    ///
    /// # Safety
    /// The handles must be valid, and so must `draft`, though it may have no queue. What it points
    /// to must outlive the result. Features are switched on in the structs of its `pNext` chain.
    pub unsafe fn requirements(
        host: &HostAdapter,
        draft: &vk::DeviceCreateInfo<'_>,
        config: &DeviceConfig,
    ) -> Result<Requirements> {
        // SAFETY: the caller's contract.
        unsafe { host.requirements(draft, &config.resolve()?.gpu) }
    }

    /// Lives inside the host's device, and never destroys it.
    ///
    /// # Safety
    /// `host` must describe a device truly, and the device must outlive the result. The host must
    /// hold `host.queue_lock` whenever it uses one of the queues that it names.
    pub unsafe fn adopt(host: &HostDevice<'_>, config: &DeviceConfig) -> Result<Self> {
        // SAFETY: the caller's contract.
        Self::start(config, |_, options| unsafe { Gpu::adopt(host, options) })
    }

    /// The Vulkan objects, for the host's own work on this device.
    pub fn vulkan(&self) -> VulkanHandles {
        self.gpu().handles
    }

    /// Keeps Sluice off a queue until [`Device::unlock_queue`], and gives its handle. Do not wait
    /// for Sluice meanwhile.
    pub fn lock_queue(&self, id: QueueId) -> Result<vk::Queue> {
        self.gpu().queue(id)?.lock_for_host()
    }

    /// Ends a [`Device::lock_queue`], on the same thread.
    pub fn unlock_queue(&self, id: QueueId) -> Result<()> {
        self.gpu().queue(id)?.unlock_for_host()
    }

    /// Finishes the work that can run, then submits nothing until [`Device::resume`] or the drop.
    /// Pauses nest.
    pub fn pause(&self, timeout: Duration) -> Result<()> {
        self.scheduler().pause(timeout)
    }

    /// Ends one [`Device::pause`].
    pub fn resume(&self) -> Result<()> {
        self.scheduler().resume()
    }

    /// Uses the host's buffer, which was created with `info`. If that is exclusive, `owner` is the
    /// queue family that the host uses it on.
    ///
    /// # Safety
    /// The buffer must be of this device, be bound to memory, and outlive all work on it.
    pub unsafe fn wrap_buffer(
        &self,
        raw: vk::Buffer,
        info: &vk::BufferCreateInfo<'_>,
        owner: u32,
    ) -> Result<Buffer> {
        self.scheduler().check_usable()?;
        let borrower = self.info().transfer_queue.family;
        // SAFETY: the caller's contract.
        unsafe { Buffer::wrap(self.gpu(), raw, info, owner, borrower, None) }
    }

    /// Treats the host's buffer, which is mapped at `data`, as pinned memory. Every family that
    /// Sluice has a queue in must share it.
    ///
    /// # Safety
    /// The buffer must be of this device, and be bound to coherent memory. It must stay mapped as
    /// for [`Device::register_pinned`].
    pub unsafe fn wrap_pinned(
        &self,
        raw: vk::Buffer,
        info: &vk::BufferCreateInfo<'_>,
        data: *mut u8,
    ) -> Result<Pinned> {
        // SAFETY: the caller's contract.
        unsafe { Pinned::wrap(self.transfers(), raw, info, data) }
    }
}
