//! The GPU memory that weights pass through. ggml allocates it, so that its kernels can read it.

use std::sync::Arc;

use sluice::WeightSlot;

use crate::ggml::{Buffer, Device, Ggml, Location, Tensor, USAGE_WEIGHTS};
use crate::layer::{self, Gpu, VulkanBuffer, Watched};

/// Kernels load whole cache lines fastest, and no device asks for more.
pub const ALIGNMENT: u64 = 256;

/// A buffer that the plug-in has had ggml allocate. While it lives, ggml keeps the device.
pub struct GpuBuffer {
    ggml: &'static Ggml,
    buffer: Buffer,
    pub gpu: Arc<Gpu>,
    pub vulkan: Arc<VulkanBuffer>,
}

impl GpuBuffer {
    /// `None` if there is no memory, or if the layer does not see the buffer being made.
    ///
    /// # Safety
    /// The device must be alive.
    pub unsafe fn allocate(ggml: &'static Ggml, device: Device, size: u64) -> Option<Self> {
        // SAFETY: the caller's contract.
        let allocate = || unsafe {
            (ggml.backend_buft_alloc_buffer)((ggml.backend_dev_buffer_type)(device), size as usize)
        };
        let (buffer, watched) = layer::watch(|| layer::from_spare_memory(allocate));
        let buffer = buffer?;
        // SAFETY: the buffer is ours. The scheduler runs an op where its weights are.
        unsafe { (ggml.backend_buffer_set_usage)(buffer, USAGE_WEIGHTS) };
        let gpu = watched.buffers.last().and_then(|(gpu, _)| gpu.upgrade());
        let Some((vulkan, gpu)) =
            gpu.and_then(|gpu| Some((watched.buffer_of_size(&gpu, size)?, gpu)))
        else {
            // SAFETY: the buffer is ours, and new.
            unsafe { (ggml.backend_buffer_free)(buffer) };
            return None;
        };
        Some(Self { ggml, buffer, gpu, vulkan })
    }

    pub fn clear(&self) {
        // SAFETY: the buffer is ours.
        unsafe { (self.ggml.backend_buffer_clear)(self.buffer, 0) };
    }

    pub fn location_at(&self, offset: u64) -> Location {
        // SAFETY: the buffer is ours.
        let base = unsafe { (self.ggml.backend_buffer_get_base)(self.buffer) };
        Location { buffer: Some(self.buffer), address: base as usize + offset as usize }
    }
}

impl Drop for GpuBuffer {
    fn drop(&mut self) {
        // SAFETY: the buffer is ours, and keeps the device. Uploads into it end with their pass.
        unsafe {
            self.gpu.wait_for_compute_queue();
            (self.ggml.backend_buffer_free)(self.buffer);
        }
    }
}

/// The Vulkan buffer that holds a tensor, if it is one of those `watched`, and the tensor's offset there.
///
/// # Safety
/// The tensor must be alive.
pub unsafe fn locate(
    ggml: &Ggml,
    tensor: Tensor,
    watched: &Watched,
    gpu: &Arc<Gpu>,
) -> Option<(Arc<VulkanBuffer>, u64)> {
    // SAFETY: the caller's contract.
    unsafe {
        let Location { buffer, address } = ggml.location(tensor);
        let home = buffer.filter(|&it| !(ggml.backend_buffer_is_host)(it))?;
        let vulkan = watched.buffer_of_size(gpu, (ggml.backend_buffer_get_size)(home) as u64)?;
        Some((vulkan, (address - (ggml.backend_buffer_get_base)(home) as usize) as u64))
    }
}

/// Buffers of one size, since a device limits how large each can be.
pub struct RingBuffers {
    pub buffers: Vec<GpuBuffer>,
}

impl RingBuffers {
    /// # Safety
    /// The device must be alive.
    pub unsafe fn allocate(
        ggml: &'static Ggml,
        device: Device,
        size: u64,
        largest_buffer: u64,
    ) -> Option<Self> {
        let count = size.div_ceil(largest_buffer);
        // SAFETY: the caller's contract.
        let buffers =
            (0..count).map(|_| unsafe { GpuBuffer::allocate(ggml, device, size / count) });
        Some(Self { buffers: buffers.collect::<Option<_>>()? })
    }

    pub fn size(&self) -> u64 {
        self.buffers.len() as u64 * self.largest_weight()
    }

    pub fn largest_weight(&self) -> u64 {
        self.buffers.first().map_or(0, |buffer| buffer.vulkan.size)
    }

    pub fn location_of(&self, slot: &WeightSlot) -> Option<Location> {
        let buffer = self.buffers.iter().find(|buffer| buffer.vulkan.raw == slot.buffer.raw())?;
        Some(buffer.location_at(slot.offset))
    }
}
