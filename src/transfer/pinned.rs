//! Host memory that the GPU can copy from and to without staging.

use std::ops::Range;
use std::sync::Arc;

use ash::vk;

use super::Transfers;
use super::region::host_range;
use crate::error::{Result, ensure, error};
use crate::gpu::{Buffer, Placement};
use crate::log::LogLevel;
use crate::os::{self, Pages};
use crate::settings::format_size;

const PINNED_ALREADY: &str = "the range overlaps memory that is pinned already";
const SLOW_IMPORTS: &str = "with this driver, imported memory slows down every submission";

/// Pinned host memory. Transfers recognise it by address, and copy it directly.
pub struct Pinned {
    transfers: Arc<Transfers>,
    range: Range<usize>,
    parts: Vec<Buffer>,
    refusal: Option<String>,
    /// Memory that Sluice has allocated but could not pin.
    _staged_pages: Option<Arc<Pages>>,
}

impl Pinned {
    pub(crate) fn allocate(transfers: &Arc<Transfers>, size: u64) -> Result<Self> {
        transfers.scheduler.check_usable()?;
        let gpu = &transfers.scheduler.gpu;
        let has_parts = gpu.features.host_import || gpu.limits.quirks.imports_slow_submissions;
        if size > gpu.limits.max_import && has_parts {
            return Self::allocate_in_parts(transfers, size);
        }
        let buffer =
            Buffer::allocate(gpu, size, Placement::Host).map_err(|e| e.within("pinned memory"))?;
        let start = start_of(&buffer);
        Ok(Self::listed(transfers, start..start + size as usize, vec![buffer]))
    }

    /// One allocation of the driver's cannot be this large, so we take the pages. They are imported, or
    /// else several allocations are mapped over them.
    fn allocate_in_parts(transfers: &Arc<Transfers>, size: u64) -> Result<Self> {
        let gpu = &transfers.scheduler.gpu;
        let no_memory = format!("cannot allocate {} of pinned memory", format_size(size));
        let pages = Arc::new(gpu.allocate_pages(size).map_err(|cause| cause.within(&no_memory))?);
        let range = pages.start()..pages.start() + size as usize;
        let placement = match (gpu.features.host_import, gpu.features.placed_mappings) {
            (true, _) => Placement::Imported,
            (_, true) => Placement::Placed,
            _ => return Ok(Self::staged(transfers, range, SLOW_IMPORTS, Some(pages))),
        };
        let end = range.end.next_multiple_of(gpu.limits.import_alignment as usize);
        // SAFETY: the range is aligned and inside `pages`, which every part keeps alive.
        let parts = unsafe { in_parts(transfers, range.start..end, placement, Some(pages)) };
        Ok(Self::listed(transfers, range, parts.map_err(|cause| cause.within(&no_memory))?))
    }

    /// # Safety
    /// See [`crate::Device::register_pinned`].
    pub(crate) unsafe fn register(
        transfers: &Arc<Transfers>,
        data: *mut u8,
        size: u64,
    ) -> Result<Self> {
        transfers.scheduler.check_usable()?;
        let range = host_range(data, size)?;
        let _importing = transfers.sources.pinned.importing.lock();
        let gpu = &transfers.scheduler.gpu;
        // Only whole pages inside the range are taken: the rest of an edge page is not ours.
        let alignment = gpu.limits.import_alignment as usize;
        let first_page = range.start.checked_next_multiple_of(alignment).unwrap_or(usize::MAX);
        let pages = first_page..range.end / alignment * alignment;
        // SAFETY: the pages are aligned, and the caller keeps them mapped.
        let attempt = || unsafe { in_parts(transfers, pages.clone(), Placement::Imported, None) };
        match check_importable(transfers, &pages).and_then(|()| attempt()) {
            Ok(parts) => Ok(Self::listed(transfers, range, parts)),
            Err(cause) => Ok(Self::staged(transfers, range, cause, None)),
        }
    }

    fn staged(
        transfers: &Arc<Transfers>,
        range: Range<usize>,
        cause: impl std::fmt::Display,
        pages: Option<Arc<Pages>>,
    ) -> Self {
        let (size, start) = (format_size(range.len() as u64), range.start);
        let refusal =
            format!("{size} at {start:#x} is not pinned, and goes through staging: {cause}");
        transfers.scheduler.gpu.log.write(LogLevel::Warning, &refusal);
        let (transfers, parts) = (transfers.clone(), Vec::new());
        Self { transfers, range, parts, refusal: Some(refusal), _staged_pages: pages }
    }

    /// # Safety
    /// See [`crate::Device::wrap_pinned`].
    pub(crate) unsafe fn wrap(
        transfers: &Arc<Transfers>,
        raw: vk::Buffer,
        info: &vk::BufferCreateInfo<'_>,
        data: *mut u8,
    ) -> Result<Self> {
        transfers.scheduler.check_usable()?;
        ensure!(info.size > 0, InvalidArgument, "the buffer's size is 0");
        let range = host_range(data, info.size)?;
        let gpu = &transfers.scheduler.gpu;
        let family = gpu.compute_queue().family;
        // SAFETY: the caller's contract.
        let buffer = unsafe { Buffer::wrap(gpu, raw, info, family, family, Some(range.start)) }?;
        for usage in [vk::BufferUsageFlags::TRANSFER_SRC, vk::BufferUsageFlags::TRANSFER_DST] {
            buffer.check_range(gpu, 0, 0, usage)?;
        }
        gpu.queues.iter().try_for_each(|(_, queue)| buffer.check_open_to(queue.id.family))?;
        let _importing = transfers.sources.pinned.importing.lock();
        ensure!(transfers.sources.pinned.is_clear(&range), InvalidArgument, "{PINNED_ALREADY}");
        Ok(Self::listed(transfers, range, vec![buffer]))
    }

    fn listed(transfers: &Arc<Transfers>, range: Range<usize>, parts: Vec<Buffer>) -> Self {
        transfers
            .sources
            .pinned
            .by_start
            .write()
            .extend(parts.iter().map(|part| (start_of(part), part.clone())));
        Self { transfers: transfers.clone(), range, parts, refusal: None, _staged_pages: None }
    }

    pub(crate) fn check_usable(&self) -> Result<()> {
        self.transfers.scheduler.check_usable()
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
        if !self.transfers.scheduler.gpu.process.is_current() {
            return;
        }
        for part in &self.parts {
            self.transfers.sources.pinned.by_start.write().remove(&start_of(part));
        }
        // The host may have seen a point reached in Vulkan, and be about to unmap the pages.
        self.transfers.scheduler.catch_up();
    }
}

fn start_of(buffer: &Buffer) -> usize {
    buffer.mapped().expect("pinned memory is mapped")
}

fn check_importable(transfers: &Transfers, pages: &Range<usize>) -> Result<()> {
    let gpu = &transfers.scheduler.gpu;
    ensure!(!gpu.limits.quirks.imports_slow_submissions, Unsupported, "{SLOW_IMPORTS}");
    ensure!(
        gpu.features.host_import,
        Unsupported,
        "the device does not have VK_EXT_external_memory_host enabled"
    );
    ensure!(!pages.is_empty(), Unsupported, "it does not cover one whole page");
    ensure!(transfers.sources.pinned.is_clear(pages), Unsupported, "{PINNED_ALREADY}");
    os::why_not_pinnable(pages.clone())
        .map_or(Ok(()), |reason| Err(error!(Unsupported, "{reason}")))
}

/// # Safety
/// As for [`Buffer::make`].
unsafe fn in_parts(
    transfers: &Transfers,
    pages: Range<usize>,
    placement: fn(usize) -> Placement,
    owner: Option<Arc<Pages>>,
) -> Result<Vec<Buffer>> {
    let gpu = &transfers.scheduler.gpu;
    let largest = gpu.limits.max_import as usize;
    let part = |start: usize| {
        let size = largest.min(pages.end - start) as u64;
        // SAFETY: the caller's contract, and `largest` keeps the alignment.
        unsafe { Buffer::make(gpu, size, placement(start), owner.clone()) }
    };
    pages.clone().step_by(largest).map(part).collect()
}
