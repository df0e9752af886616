//! A buffer that frees itself once neither the host nor any work holds it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ash::vk;

use super::Gpu;
use super::create_info::elements;
use super::feature_chain::find_struct;
use super::memory::{Placement, RawBuffer, USAGE};
use super::sharing::{Handover, Sharing};
use crate::error::{Result, ensure};
use crate::os::Pages;
use crate::settings::format_size;

/// Shaders load 16 bytes at a time, so a buffer ends on that boundary.
const PADDING: u64 = 16;

/// A `VkBuffer` for storage and transfers. Clones name the same buffer.
#[derive(Clone)]
pub struct Buffer(Arc<Shared>);

struct Shared {
    gpu: Arc<Gpu>,
    bound: RawBuffer,
    size: u64,
    capacity: u64,
    usage: vk::BufferUsageFlags,
    sharing: Sharing,
    /// Whether the `VkBuffer` is Sluice's to destroy.
    owned: bool,
    /// Whether the host has ever recorded a release of a range.
    ever_released: AtomicBool,
    /// Sluice's own pages under the buffer, freed after it.
    pages: Option<Arc<Pages>>,
}

impl Buffer {
    pub(crate) fn allocate(gpu: &Arc<Gpu>, size: u64, placement: Placement) -> Result<Self> {
        assert!(placement.address().is_none(), "using given pages is unsafe");
        if placement == Placement::Host
            && let Some(buffer) = Self::in_cached_pages(gpu, size)
        {
            return Ok(buffer);
        }
        // SAFETY: nothing is imported.
        unsafe { Self::make(gpu, size, placement, None) }
            .map_err(|cause| cause.within(format_args!("cannot allocate {}", format_size(size))))
    }

    /// Some drivers have no host memory that is both cached and coherent, and the CPU reads uncached
    /// memory many times slower. Ordinary pages are cached, and coherent once imported.
    fn in_cached_pages(gpu: &Arc<Gpu>, size: u64) -> Option<Self> {
        if gpu.has_cached_host_memory() || !gpu.features.host_import || size > gpu.limits.max_import
        {
            return None;
        }
        let pages = Arc::new(gpu.allocate_pages(size.max(1)).ok()?);
        // SAFETY: the pages are aligned and whole, and the buffer holds them.
        unsafe { Self::make(gpu, size, Placement::Imported(pages.start()), Some(pages)) }.ok()
    }

    /// # Safety
    /// Where the placement has an address, that must be aligned for import, and its whole pages must
    /// stay mapped as long as the buffer or `pages` lives. A placed buffer discards their contents.
    pub(crate) unsafe fn make(
        gpu: &Arc<Gpu>,
        size: u64,
        placement: Placement,
        pages: Option<Arc<Pages>>,
    ) -> Result<Self> {
        let _open = gpu.open()?;
        let limit = gpu.limits.max_allocation;
        ensure!(
            size <= limit,
            InvalidArgument,
            "this device's limit for one allocation is {limit} bytes; use several buffers"
        );
        let padding =
            if placement.address().is_some() { gpu.limits.import_alignment } else { PADDING };
        let capacity = size.max(1).next_multiple_of(padding);
        // SAFETY: the device is open, and the rest is the caller's contract.
        let bound = unsafe { gpu.make_buffer(capacity, placement) }?;
        let (gpu, usage, sharing) = (gpu.clone(), USAGE, Sharing::All);
        Ok(Self(Arc::new(Shared {
            gpu,
            bound,
            size,
            capacity,
            usage,
            sharing,
            owned: true,
            ever_released: false.into(),
            pages,
        })))
    }

    /// An exclusive buffer belongs to `owner`, and its transfers always run on `borrower`.
    /// `mapped` is given only for one that stands for pinned memory.
    ///
    /// # Safety
    /// See [`crate::Device::wrap_buffer`].
    pub(crate) unsafe fn wrap(
        gpu: &Arc<Gpu>,
        raw: vk::Buffer,
        info: &vk::BufferCreateInfo<'_>,
        owner: u32,
        borrower: u32,
        mapped: Option<usize>,
    ) -> Result<Self> {
        ensure!(raw != vk::Buffer::null(), InvalidArgument, "the VkBuffer is NULL");
        let sharing = if info.sharing_mode == vk::SharingMode::EXCLUSIVE {
            ensure!(
                gpu.families.contains(&owner),
                InvalidArgument,
                "the owner, family {owner}, has no queue on this device"
            );
            Sharing::Exclusive { owner, borrower }
        } else {
            // SAFETY: the caller's contract.
            Sharing::Concurrent(
                unsafe { elements(info.p_queue_family_indices, info.queue_family_index_count) }
                    .to_vec(),
            )
        };
        // SAFETY: the caller's contract.
        let newer = unsafe { find_struct::<vk::BufferUsageFlags2CreateInfoKHR<'_>>(info.p_next) };
        // That struct replaces `usage`, and has the same bits at its low end.
        let usage = newer.map_or(info.usage, |newer| {
            vk::BufferUsageFlags::from_raw(newer.usage.as_raw() as u32)
        });
        let (gpu, bound, size) =
            (gpu.clone(), RawBuffer { raw, mapped, memory_type: None }, info.size);
        Ok(Self(Arc::new(Shared {
            gpu,
            bound,
            size,
            capacity: size,
            usage,
            sharing,
            owned: false,
            ever_released: false.into(),
            pages: None,
        })))
    }

    /// Records the host's half of taking back a range that Sluice has transferred. It does nothing
    /// unless the buffer is exclusive to another family than the one that transfers.
    ///
    /// # Safety
    /// `commands` must be recording, for a queue of the buffer's owner.
    pub unsafe fn record_acquire(
        &self,
        commands: vk::CommandBuffer,
        offset: u64,
        size: u64,
    ) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.record_owners_half(commands, offset, size, |back| back) }
    }

    /// Records the host's half of lending a range that Sluice will download.
    ///
    /// # Safety
    /// As for [`Buffer::record_acquire`].
    pub unsafe fn record_release(
        &self,
        commands: vk::CommandBuffer,
        offset: u64,
        size: u64,
    ) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.record_owners_half(commands, offset, size, Handover::reversed) }?;
        self.0.ever_released.store(true, Ordering::Relaxed);
        Ok(())
    }

    pub(crate) fn was_ever_released(&self) -> bool {
        self.0.ever_released.load(Ordering::Relaxed)
    }

    /// # Safety
    /// As for [`Buffer::record_acquire`].
    unsafe fn record_owners_half(
        &self,
        commands: vk::CommandBuffer,
        offset: u64,
        size: u64,
        turn: fn(Handover) -> Handover,
    ) -> Result<()> {
        let gpu = &self.0.gpu;
        let _open = gpu.open()?;
        ensure!(
            commands != vk::CommandBuffer::null(),
            InvalidArgument,
            "the VkCommandBuffer is NULL"
        );
        self.check_range(gpu, offset, size, vk::BufferUsageFlags::empty())?;
        if let Some(back) = self.handover_to_owner(offset, size) {
            // SAFETY: the caller's contract, and the range is checked.
            unsafe { turn(back).record(&gpu.device, commands, back.to) };
        }
        Ok(())
    }

    /// The move that ends a transfer of this range, if it needs one.
    pub(crate) fn handover_to_owner(&self, offset: u64, size: u64) -> Option<Handover> {
        match self.0.sharing {
            Sharing::Exclusive { owner, borrower } if owner != borrower && size > 0 => {
                Some(Handover { buffer: self.raw(), offset, size, from: borrower, to: owner })
            }
            _ => None,
        }
    }

    pub(crate) fn is_owned(&self) -> bool {
        self.0.owned
    }

    pub(crate) fn sharing(&self) -> &Sharing {
        &self.0.sharing
    }

    pub(crate) fn check_open_to(&self, family: u32) -> Result<()> {
        ensure!(
            self.0.sharing.is_open_to(family),
            InvalidArgument,
            "this runs on queue family {family}, which neither owns nor shares the buffer"
        );
        Ok(())
    }

    /// The size in bytes.
    pub fn size(&self) -> u64 {
        self.0.size
    }

    /// The Vulkan handle, valid while this buffer and its device live.
    pub fn raw(&self) -> vk::Buffer {
        self.0.bound.raw
    }

    /// The size of the `VkBuffer`, which may be a little more than was asked for.
    pub(crate) fn capacity(&self) -> u64 {
        self.0.capacity
    }

    /// The address at which the CPU can write the buffer, if it can.
    pub(crate) fn mapped(&self) -> Option<usize> {
        self.0.bound.mapped
    }

    /// Whether reading through the mapping is fast.
    pub(crate) fn is_cached(&self) -> bool {
        self.memory_flags().contains(vk::MemoryPropertyFlags::HOST_CACHED)
    }

    /// Its index in the adapter's memory types, unless the buffer is the host's.
    pub fn memory_type(&self) -> Option<u32> {
        self.0.bound.memory_type
    }

    fn memory_flags(&self) -> vk::MemoryPropertyFlags {
        let flags = |index| self.0.gpu.adapter.memory_types[index as usize].flags;
        self.memory_type().map(flags).unwrap_or_default()
    }

    /// Where its bytes are, for the log.
    pub(crate) fn describe_memory(&self) -> String {
        match (&self.0.pages, self.memory_type()) {
            (None, Some(index)) => format!("memory type {index} ({:?})", self.memory_flags()),
            _ => "imported pages".into(),
        }
    }

    /// Refuses a range that is not wholly inside a buffer of `gpu` that allows `usage`.
    pub(crate) fn check_range(
        &self,
        gpu: &Arc<Gpu>,
        offset: u64,
        size: u64,
        usage: vk::BufferUsageFlags,
    ) -> Result<()> {
        ensure!(
            Arc::ptr_eq(gpu, &self.0.gpu),
            InvalidArgument,
            "the buffer belongs to another device"
        );
        ensure!(
            self.0.usage.contains(usage),
            InvalidArgument,
            "the buffer was created without the {usage:?} usage"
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
        if self.owned
            && let Ok(_open) = self.gpu.open()
        {
            // SAFETY: Sluice's work holds a reference while it runs, and the host has ended its own.
            unsafe { self.gpu.memory.destroy(&self.gpu.device, self.bound.raw) };
        }
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Buffer({:?}, {} bytes)", self.raw(), self.size())
    }
}
