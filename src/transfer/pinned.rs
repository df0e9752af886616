//! Host memory that the GPU can copy from and to without staging.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ash::vk;
use parking_lot::{Mutex, RwLock};

use super::Mover;
use crate::error::{Result, ensure, error};
use crate::gpu::{Buffer, Placement};
use crate::log::LogLevel;
use crate::os;
use crate::settings::format_size;

const PINNED_ALREADY: &str = "the range overlaps memory that is pinned already";

/// A device's pinned ranges, by address. They never overlap.
#[derive(Default)]
pub(super) struct PinnedRanges {
    by_start: RwLock<BTreeMap<usize, Buffer>>,
    /// Held from the check for an overlap until the new range is listed.
    importing: Mutex<()>,
}

/// The first stretch of a host range: wholly in one pinned buffer, or wholly outside them.
pub(super) struct Stretch {
    pub size: u64,
    pub pinned: Option<(Buffer, u64)>,
}

impl PinnedRanges {
    fn is_clear(&self, range: &Range<usize>) -> bool {
        let first = self.first_stretch(range.start, range.len() as u64);
        first.pinned.is_none() && first.size == range.len() as u64
    }

    pub fn first_stretch(&self, address: usize, size: u64) -> Stretch {
        let ranges = self.by_start.read();
        if let Some((&start, buffer)) = ranges.range(..=address).next_back() {
            let offset = (address - start) as u64;
            if offset < buffer.size() {
                let pinned = Some((buffer.clone(), offset));
                return Stretch { size: size.min(buffer.size() - offset), pinned };
            }
        }
        let gap =
            ranges.range(address..).next().map_or(size, |(&start, _)| (start - address) as u64);
        Stretch { size: size.min(gap), pinned: None }
    }
}

/// Pinned host memory. Transfers recognise it by address, and copy it directly.
pub struct Pinned {
    mover: Arc<Mover>,
    range: Range<usize>,
    parts: Vec<Buffer>,
    refusal: Option<String>,
}

impl Pinned {
    pub(crate) fn allocate(mover: &Arc<Mover>, size: u64) -> Result<Self> {
        mover.scheduler.check_usable()?;
        let gpu = &mover.scheduler.gpu;
        if size > gpu.limits.max_allocation && gpu.features.host_import {
            return Self::allocate_in_parts(mover, size);
        }
        let buffer =
            Buffer::allocate(gpu, size, Placement::Host).map_err(|e| e.within("pinned memory"))?;
        let start = start_of(&buffer);
        Ok(Self::listed(mover, start..start + size as usize, vec![buffer]))
    }

    /// One allocation of the driver's cannot be this large, so we take the pages and import them.
    fn allocate_in_parts(mover: &Arc<Mover>, size: u64) -> Result<Self> {
        let gpu = &mover.scheduler.gpu;
        let no_memory =
            || error!(OutOfMemory, "cannot allocate {} of pinned memory", format_size(size));
        let host_heaps = gpu
            .adapter
            .memory_types
            .iter()
            .filter(|t| t.flags.contains(vk::MemoryPropertyFlags::HOST_VISIBLE));
        if host_heaps.map(|t| t.heap_size).max() < Some(size) {
            return Err(no_memory());
        }
        let alignment = gpu.limits.import_alignment as usize;
        let padded = (size as usize).next_multiple_of(alignment);
        let mut pages = Vec::<u8>::new();
        pages.try_reserve_exact(padded + alignment).map_err(|_| no_memory())?;
        let start = (pages.as_mut_ptr() as usize).next_multiple_of(alignment);
        // SAFETY: the range is aligned and inside `pages`, which every part keeps alive.
        let parts = unsafe { import(mover, start..start + padded, Some(Arc::new(pages))) };
        let parts = parts.map_err(|cause| cause.within(no_memory()))?;
        Ok(Self::listed(mover, start..start + size as usize, parts))
    }

    /// # Safety
    /// See [`crate::Device::register_pinned`].
    pub(crate) unsafe fn register(mover: &Arc<Mover>, data: *mut u8, size: u64) -> Result<Self> {
        mover.scheduler.check_usable()?;
        let range = super::plan::host_range(data, size)?;
        let _importing = mover.pinned.importing.lock();
        let gpu = &mover.scheduler.gpu;
        // Only whole pages inside the range are taken: the rest of an edge page is not ours.
        let alignment = gpu.limits.import_alignment as usize;
        let first_page = range.start.checked_next_multiple_of(alignment).unwrap_or(usize::MAX);
        let pages = first_page..range.end / alignment * alignment;
        // SAFETY: the pages are aligned, and the caller keeps them mapped.
        let attempt = || unsafe { import(mover, pages.clone(), None) };
        match check_importable(mover, &pages).and_then(|()| attempt()) {
            Ok(parts) => Ok(Self::listed(mover, range, parts)),
            Err(cause) => {
                let refusal = format!(
                    "{} at {data:p} is not pinned, and goes through staging: {cause}",
                    format_size(size)
                );
                gpu.log.write(LogLevel::Warning, &refusal);
                Ok(Self { mover: mover.clone(), range, parts: Vec::new(), refusal: Some(refusal) })
            }
        }
    }

    /// # Safety
    /// See [`crate::Device::wrap_pinned`].
    pub(crate) unsafe fn wrap(
        mover: &Arc<Mover>,
        raw: vk::Buffer,
        info: &vk::BufferCreateInfo<'_>,
        data: *mut u8,
    ) -> Result<Self> {
        mover.scheduler.check_usable()?;
        ensure!(info.size > 0, InvalidArgument, "the buffer's size is 0");
        let range = super::plan::host_range(data, info.size)?;
        let gpu = &mover.scheduler.gpu;
        let family = gpu.compute_queue().family;
        // SAFETY: the caller's contract.
        let buffer = unsafe { Buffer::wrap(gpu, raw, info, family, family, Some(range.start)) }?;
        for usage in [vk::BufferUsageFlags::TRANSFER_SRC, vk::BufferUsageFlags::TRANSFER_DST] {
            buffer.check_range(gpu, 0, 0, usage)?;
        }
        gpu.queues.iter().try_for_each(|(_, queue)| buffer.check_open_to(queue.id.family))?;
        let _importing = mover.pinned.importing.lock();
        ensure!(mover.pinned.is_clear(&range), InvalidArgument, "{PINNED_ALREADY}");
        Ok(Self::listed(mover, range, vec![buffer]))
    }

    fn listed(mover: &Arc<Mover>, range: Range<usize>, parts: Vec<Buffer>) -> Self {
        mover
            .pinned
            .by_start
            .write()
            .extend(parts.iter().map(|part| (start_of(part), part.clone())));
        Self { mover: mover.clone(), range, parts, refusal: None }
    }

    pub(crate) fn check_usable(&self) -> Result<()> {
        self.mover.scheduler.check_usable()
    }

    /// The first byte. Memory that Sluice allocated is valid while this handle and its device live.
    pub fn data(&self) -> *mut u8 {
        self.range.start as *mut u8
    }

    /// The size in bytes.
    pub fn size(&self) -> u64 {
        self.range.len() as u64
    }

    /// Why a registration fell back to staging, if it did.
    pub fn refusal(&self) -> Option<&str> {
        self.refusal.as_deref()
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if !self.mover.scheduler.gpu.process.is_current() {
            return;
        }
        for part in &self.parts {
            self.mover.pinned.by_start.write().remove(&start_of(part));
        }
        // The host may have seen a point reached in Vulkan, and be about to unmap the pages.
        self.mover.scheduler.catch_up();
    }
}

fn start_of(buffer: &Buffer) -> usize {
    buffer.mapped().expect("pinned memory is mapped")
}

fn check_importable(mover: &Mover, pages: &Range<usize>) -> Result<()> {
    let gpu = &mover.scheduler.gpu;
    ensure!(
        gpu.features.host_import,
        Unsupported,
        "the device does not have VK_EXT_external_memory_host enabled"
    );
    ensure!(!pages.is_empty(), Unsupported, "it does not cover one whole page");
    ensure!(mover.pinned.is_clear(pages), Unsupported, "{PINNED_ALREADY}");
    os::why_not_pinnable(pages.clone())
        .map_or(Ok(()), |reason| Err(error!(Unsupported, "{reason}")))
}

/// # Safety
/// As for [`Buffer::import`].
unsafe fn import(
    mover: &Mover,
    pages: Range<usize>,
    owner: Option<Arc<dyn Any + Send + Sync>>,
) -> Result<Vec<Buffer>> {
    let gpu = &mover.scheduler.gpu;
    let largest = (gpu.limits.max_allocation / gpu.limits.import_alignment
        * gpu.limits.import_alignment) as usize;
    let part = |start: usize| {
        // SAFETY: the caller's contract, and `largest` keeps the alignment.
        unsafe { Buffer::import(gpu, start, largest.min(pages.end - start) as u64, owner.clone()) }
    };
    pages.clone().step_by(largest).map(part).collect()
}
