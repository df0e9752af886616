//! A buffer that frees itself once neither the host nor any work holds it.

use std::any::Any;
use std::sync::Arc;

use ash::vk;

use super::Gpu;
use super::memory::{Made, Placement};
use crate::error::{Result, ensure};
use crate::settings::format_size;

/// Shaders load 16 bytes at a time, so a buffer ends on that boundary.
const PADDING: u64 = 16;

/// A `VkBuffer` for storage and transfers. Clones name the same buffer.
#[derive(Clone)]
pub struct Buffer(Arc<Shared>);

struct Shared {
    gpu: Arc<Gpu>,
    made: Made,
    size: u64,
    capacity: u64,
    /// Imported pages that Sluice owns, freed after the buffer.
    _pages: Option<Arc<dyn Any + Send + Sync>>,
}

impl Buffer {
    pub(crate) fn allocate(gpu: &Arc<Gpu>, size: u64, placement: Placement) -> Result<Self> {
        assert!(!matches!(placement, Placement::Imported(_)), "importing is unsafe");
        // SAFETY: nothing is imported.
        unsafe { Self::make(gpu, size, placement, None) }
            .map_err(|cause| cause.within(format_args!("cannot allocate {}", format_size(size))))
    }

    /// # Safety
    /// The range must be aligned for import, and stay mapped as long as the buffer or `pages` lives.
    pub(crate) unsafe fn import(
        gpu: &Arc<Gpu>,
        address: usize,
        size: u64,
        pages: Option<Arc<dyn Any + Send + Sync>>,
    ) -> Result<Self> {
        // SAFETY: the caller's contract.
        unsafe { Self::make(gpu, size, Placement::Imported(address), pages) }
    }

    /// # Safety
    /// As for `import`, where pages are imported.
    unsafe fn make(
        gpu: &Arc<Gpu>,
        size: u64,
        placement: Placement,
        pages: Option<Arc<dyn Any + Send + Sync>>,
    ) -> Result<Self> {
        let _open = gpu.open()?;
        let limit = gpu.limits.max_allocation;
        ensure!(
            size <= limit,
            InvalidArgument,
            "this device's limit for one allocation is {limit} bytes; use several buffers"
        );
        let capacity = size.max(1).next_multiple_of(PADDING);
        // SAFETY: the device is open, and the rest is the caller's contract.
        let made = unsafe { gpu.make_buffer(capacity, placement) }?;
        Ok(Self(Arc::new(Shared { gpu: gpu.clone(), made, size, capacity, _pages: pages })))
    }

    /// The size in bytes.
    pub fn size(&self) -> u64 {
        self.0.size
    }

    /// The Vulkan handle, valid while this buffer and its device live.
    pub fn raw(&self) -> vk::Buffer {
        self.0.made.raw
    }

    /// The size of the `VkBuffer`, which may be a little more than was asked for.
    pub(crate) fn capacity(&self) -> u64 {
        self.0.capacity
    }

    /// The address at which the CPU can write the buffer, if it can.
    pub(crate) fn mapped(&self) -> Option<usize> {
        self.0.made.mapped
    }

    /// Whether reading through the mapping is fast.
    pub(crate) fn is_cached(&self) -> bool {
        self.0.made.cached
    }

    /// Refuses a range that is not wholly inside a buffer of `gpu`.
    pub(crate) fn check_range(&self, gpu: &Arc<Gpu>, offset: u64, size: u64) -> Result<()> {
        ensure!(
            Arc::ptr_eq(gpu, &self.0.gpu),
            InvalidArgument,
            "the buffer belongs to another device"
        );
        let end = offset.checked_add(size);
        ensure!(end.is_some(), InvalidArgument, "offset {offset} plus size {size} overflows");
        ensure!(
            end <= Some(self.size()),
            InvalidArgument,
            "{size} bytes at offset {offset} run past the end of the buffer, which has {}",
            self.size()
        );
        Ok(())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // A closed device has freed the buffer already.
        if let Ok(_open) = self.gpu.open() {
            // SAFETY: Sluice's work holds a reference while it runs, and the host has ended its own.
            unsafe { self.gpu.memory.destroy(&self.gpu.device, self.made.raw) };
        }
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Buffer({:?}, {} bytes)", self.raw(), self.size())
    }
}
