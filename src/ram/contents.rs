//! Finds a file's bytes for a transfer: in a cell, in the page cache or on the disk.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::Mutex;

use super::budget::{Allowance, WATCH};
use super::slab::Cell;
use super::table::{Content, EntryId, Reuse, Table};
use crate::file::{Access, PendingRead, Read, Readers, Urgency, WeightFile};
use crate::gpu::Buffer;
use crate::os::PagedIn;

/// What a RAM cache has taken and holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RamInfo {
    /// The pinned memory that it has taken.
    pub pinned_bytes: u64,
    /// The bytes of files that streams and expert caches send again and again.
    pub wanted_bytes: u64,
    /// Those of them that it holds.
    pub cached_bytes: u64,
    /// Whether it is still filling in the background.
    pub is_filling: bool,
}

/// Bytes in a cell, which stay there until this is dropped.
#[derive(Clone)]
pub(crate) struct Lease {
    cell: Arc<Cell>,
    /// In the buffer.
    pub offset: u64,
    pub pending_read: Arc<PendingRead>,
}

impl Lease {
    pub fn buffer(&self) -> &Buffer {
        &self.cell.slab.buffer
    }
}

/// Where a transfer's bytes were found.
#[derive(Clone, Copy)]
pub(crate) enum Tier {
    RamCache,
    PageCache,
    Disk,
}

/// How a transfer gets bytes that were not ready in a cell.
pub(crate) enum Supply {
    /// They are on their way into one.
    Cell(Lease),
    /// It copies them from the host's mapping, like any memory.
    Mapping,
    /// It has them read into its own memory.
    Read(Access),
}

pub(super) struct Contents {
    /// Locked before the readers' state.
    pub table: Mutex<Table>,
    pub readers: Arc<Readers>,
    /// Without cells, the page cache is the only cache, so no read goes past it.
    pub has_cells: bool,
    /// Whether the cache has been denied memory that it wanted.
    pub is_short: AtomicBool,
    /// Whether the page cache has room for what this cache lacks, as under a small limit.
    pub pages_fit: AtomicBool,
    /// The size of the largest file that counts as fitting in RAM, and when that was found.
    /// Locked before the table.
    pub largest_fitting_file: Mutex<Option<(u64, Instant)>>,
}

fn lease(table: &mut Table, id: EntryId, address: usize) -> Option<Lease> {
    let Content { cell, lead, pending_read } = table.entry(id).content.clone()?;
    let offset = cell.offset + lead + (address - table.addresses_of(id).start) as u64;
    Some(Lease { cell, offset, pending_read })
}

impl Contents {
    pub fn is_short(&self) -> bool {
        self.is_short.load(Ordering::Relaxed)
    }

    /// Where the kernel does not say, the bytes are taken to be there unless this cache has crowded them out.
    pub fn is_in_page_cache(&self, file: &WeightFile, part: Range<usize>) -> bool {
        let known = file.file().paged_in(part.clone());
        known.map_or_else(|| self.is_likely_paged_in(part.start), |it| it == PagedIn::All)
    }

    fn is_likely_paged_in(&self, address: usize) -> bool {
        let table = self.table.lock();
        !self.is_short()
            || self.access_without_cell(&table, table.find(address), false) == Access::Buffered
    }

    /// How much of a file's range, from its start, is in one entry or in none, and that part if it is
    /// ready. With `reuse`, it counts as a use.
    pub fn look_up(&self, address: usize, size: u64, reuse: Option<Reuse>) -> (u64, Option<Lease>) {
        let mut table = self.table.lock();
        let Some(id) = table.find(address) else {
            let next = table.extents.range(address..).next();
            return (next.map_or(size, |(start, _)| size.min((start - address) as u64)), None);
        };
        let whole = table.addresses_of(id);
        // An entry that is sent in parts counts once.
        reuse.filter(|_| address == whole.start).inspect(|&reuse| table.count_use(id, reuse));
        let is_ready =
            |it: &Lease| it.pending_read.has_ended() && it.pending_read.failure().is_none();
        (size.min((whole.end - address) as u64), lease(&mut table, id, address).filter(is_ready))
    }

    /// For a part that [`Self::look_up`] has not found ready.
    pub fn supply(
        &self,
        file: &WeightFile,
        part: Range<usize>,
        urgency: Urgency,
    ) -> (Supply, Tier) {
        let known = file.file().paged_in(part.clone());
        // On a mere guess, a file that has been cut short would be a SIGBUS. The page with the cut
        // stays in the page cache, and has zeros for the lost bytes.
        if known == Some(PagedIn::All) && file.is_mapped_by_host() && file.reaches(part.end) {
            return (Supply::Mapping, Tier::PageCache);
        }
        let is_paged_in =
            known.map_or_else(|| self.is_likely_paged_in(part.start), |it| it >= PagedIn::Most);
        let tier = if is_paged_in { Tier::PageCache } else { Tier::Disk };
        let mut table = self.table.lock();
        let id = table.find(part.start).filter(|&id| part.end <= table.addresses_of(id).end);
        let Some(id) = id else {
            let access = self.access(&table, None, is_paged_in);
            drop(table);
            // No cell will hold these bytes, so only the page cache can save the next read of them.
            let stays = access == Access::Direct && self.fits_in_ram(file);
            return (Supply::Read(if stays { Access::Buffered } else { access }), tier);
        };
        let has_failed = |it: &Content| it.pending_read.failure().is_some();
        if table.entry(id).content.as_ref().is_some_and(has_failed) {
            table.empty(id);
        }
        if let Some(lease) = lease(&mut table, id, part.start) {
            return (Supply::Cell(lease), Tier::RamCache);
        }
        // What the page cache serves need not take another entry's place.
        if let Some(cell) = table.take_cell(id, !is_paged_in) {
            self.fill(&mut table, (id, cell), is_paged_in, urgency);
        }
        let supply = lease(&mut table, id, part.start).map(Supply::Cell);
        let read = Supply::Read(self.access_without_cell(&table, Some(id), is_paged_in));
        (supply.unwrap_or(read), tier)
    }

    /// Whether there is room for all of the file, and for all that this cache wants. It looks for
    /// itself, since the cache's thread only watches the memory while something is kept.
    fn fits_in_ram(&self, file: &WeightFile) -> bool {
        let mut last = self.largest_fitting_file.lock();
        last.take_if(|(_, time)| time.elapsed() >= WATCH);
        let (largest, _) = last.get_or_insert_with(|| {
            let table = self.table.lock();
            let (held, wanted) = (table.size(), table.wanted_bytes());
            drop(table);
            let Allowance { may_take, pages_fit, .. } = Allowance::now(held, wanted);
            (if pages_fit && may_take > 0 { held + may_take } else { 0 }, Instant::now())
        });
        file.size() <= *largest
    }

    /// Bytes that will be wanted again stay in the page cache, if that has room.
    fn access_without_cell(&self, table: &Table, id: Option<EntryId>, is_paged_in: bool) -> Access {
        let stays = id.is_some() && self.is_short() && self.pages_fit.load(Ordering::Relaxed);
        if stays && !is_paged_in { Access::Buffered } else { self.access(table, id, is_paged_in) }
    }

    fn access(&self, table: &Table, id: Option<EntryId>, is_paged_in: bool) -> Access {
        let is_read_by_host = id.is_some_and(|(start, _)| table.extents[&start].host_readers > 0);
        if is_paged_in {
            Access::Cached
        } else if self.has_cells && !is_read_by_host {
            Access::Direct
        } else {
            Access::Buffered
        }
    }

    /// Starts to read an entry into a cell that the table has just given.
    pub fn fill(
        &self,
        table: &mut Table,
        (id, cell): (EntryId, Arc<Cell>),
        is_paged_in: bool,
        urgency: Urgency,
    ) -> Arc<PendingRead> {
        let (file, whole) = (table.extents[&id.0].file.clone(), table.addresses_of(id));
        let (access, lead) = (self.access(table, Some(id), is_paged_in))
            .into_pages(cell.slab.takes_direct_reads, file.offset_of(whole.start));
        let to = cell.slab.address + (cell.offset + lead) as usize;
        let read = Read { file, from: whole.start, to, size: whole.len() as u64, access };
        // SAFETY: the cell has room for the entry's whole pages, and nothing else has it. The table's
        // lock keeps it until the read does.
        let pending_read = unsafe { self.readers.start(&read, urgency) };
        pending_read.hold(cell.clone());
        table.fill(id, Content { cell, lead, pending_read: pending_read.clone() });
        pending_read
    }

    /// Takes time in line with the number of entries.
    pub fn info(&self) -> RamInfo {
        let table = self.table.lock();
        let (pinned_bytes, wanted_bytes) = (table.size(), table.wanted_bytes());
        let mut info = RamInfo { pinned_bytes, wanted_bytes, ..RamInfo::default() };
        for extent in table.extents.values() {
            let filled = (0..).zip(&extent.entries).filter(|(_, entry)| {
                let pending_read = entry.content.as_ref().map(|content| &content.pending_read);
                pending_read.is_some_and(|it| it.has_ended() && it.failure().is_none())
            });
            let size_of =
                |(at, _): (u64, _)| extent.entry_size.min(extent.size - at * extent.entry_size);
            info.cached_bytes += filled.map(size_of).sum::<u64>();
        }
        info
    }
}
