//! Tells a RAM cache which bytes of files are sent again and again.

use std::ops::Range;
use std::sync::atomic::Ordering;

use super::RamCache;
use super::budget::READ_BY_HOST;
use super::slab::LARGEST_SLAB;
use crate::error::Result;
use crate::file::WeightFile;
use crate::os::PagedIn;

/// Each entry is a copy of its own, which leaves the link idle for some microseconds.
const LARGEST_ENTRY: u64 = LARGEST_SLAB / 8;
/// Below this, a cell's padding would be much of it.
const SMALLEST_ENTRY: u64 = 32 << 10;
/// A small budget still holds this many entries.
const FEWEST_ENTRIES: u64 = 16;

/// Weights that a RAM cache holds, as far as it has room, until this is dropped. It keeps their files
/// open. Streams and expert caches have one of their own.
pub struct KeptInRam {
    cache: RamCache,
    files: Vec<WeightFile>,
    /// Their first addresses, each as often as it is kept here.
    extents: Vec<usize>,
    is_read_by_host: bool,
}

impl KeptInRam {
    /// `is_read_by_host` is as for [`Self::set_read_by_host`].
    pub fn new(cache: &RamCache, is_read_by_host: bool) -> Self {
        Self { cache: cache.clone(), files: Vec::new(), extents: Vec::new(), is_read_by_host }
    }

    /// Adds what lies in files of the `size` bytes at `data`. They are sent in `parts` of like size,
    /// such as experts, each of which is held or not by itself.
    pub fn add(&mut self, data: *const u8, size: u64, parts: u64) -> Result<()> {
        let part = (size / parts.max(1)).max(1);
        let largest = (self.cache.0.limit / FEWEST_ENTRIES).clamp(SMALLEST_ENTRY, LARGEST_ENTRY);
        let entry_size = match part.div_ceil(largest) {
            1 => part * SMALLEST_ENTRY.div_ceil(part),
            cuts => part.div_ceil(cuts),
        };
        for (file, range) in self.open_files(data, size) {
            if self.cache.has_cells() {
                self.cache.start_filler()?;
                if self.keep(&file, range, entry_size) {
                    self.cache.0.signals.tell(|flags| flags.has_news = true);
                }
            }
        }
        Ok(())
    }

    /// Only keeps the files under these bytes open. Gives each with its part of them.
    pub(crate) fn open_files(
        &mut self,
        data: *const u8,
        size: u64,
    ) -> Vec<(WeightFile, Range<usize>)> {
        let (mut start, end, mut found) =
            (data as usize, (data as usize).saturating_add(size as usize), Vec::new());
        while start < end {
            let (size, file) = WeightFile::first_stretch(start, (end - start) as u64);
            self.files.extend(file.clone());
            found.extend(file.map(|file| (file, start..start + size as usize)));
            start += size as usize;
        }
        found
    }

    pub(crate) fn has_files(&self) -> bool {
        !self.files.is_empty()
    }

    /// What is kept already stays cut as it is. Gives whether any of the range is new.
    fn keep(&mut self, file: &WeightFile, range: Range<usize>, entry_size: u64) -> bool {
        let (mut table, mut covered) = (self.cache.0.contents.table.lock(), range.start);
        let count = table.extents.len();
        for start in table.overlapping(range.clone()).into_iter().chain([range.end]) {
            if covered < start {
                table.add_extent(file, covered..start, entry_size);
            }
            covered = start + table.extents.get(&start).map_or(0, |it| it.size as usize);
        }
        let (starts, is_new) = (table.overlapping(range), table.extents.len() > count);
        starts.iter().for_each(|start| table.extent(*start).keepers += 1);
        drop(table);
        if self.is_read_by_host {
            self.count_host_reader(&starts, 1);
        }
        self.extents.extend(starts);
        is_new
    }

    /// Says whether the host's CPU also reads these weights through their mapping. If so, the cache
    /// leaves room for all of them in the page cache, and does not read past it.
    pub fn set_read_by_host(&mut self, is_read_by_host: bool) {
        if std::mem::replace(&mut self.is_read_by_host, is_read_by_host) != is_read_by_host {
            self.count_host_reader(&self.extents, if is_read_by_host { 1 } else { -1 });
        }
    }

    /// What [`Self::set_read_by_host`] has last been told.
    pub fn is_read_by_host(&self) -> bool {
        self.is_read_by_host
    }

    /// Whether all of these weights are known to be in the page cache just now.
    pub fn is_in_page_cache(&self) -> bool {
        self.extents.iter().all(|&start| {
            let table = self.cache.0.contents.table.lock();
            let (file, size) = (table.extents[&start].file.clone(), table.extents[&start].size);
            drop(table);
            file.file().paged_in(start..start + size as usize) == Some(PagedIn::All)
        })
    }

    fn count_host_reader(&self, extents: &[usize], change: isize) {
        let mut table = self.cache.0.contents.table.lock();
        for &start in extents {
            let extent = table.extent(start);
            let before = extent.host_readers;
            extent.host_readers = before.wrapping_add_signed(change);
            match (before, extent.host_readers) {
                (0, _) => {
                    let addresses = start..start + extent.size as usize;
                    let is_droppable = extent.file.file().has_droppable_pages(addresses);
                    extent.left_to_host = if is_droppable { extent.size } else { 0 };
                    READ_BY_HOST.fetch_add(extent.left_to_host, Ordering::Relaxed);
                }
                (_, 0) => _ = READ_BY_HOST.fetch_sub(extent.left_to_host, Ordering::Relaxed),
                _ => {}
            }
        }
    }
}

impl Drop for KeptInRam {
    fn drop(&mut self) {
        if self.extents.is_empty() || !self.cache.0.gpu.process.is_current() {
            return;
        }
        self.set_read_by_host(false);
        let (mut table, mut is_last) = (self.cache.0.contents.table.lock(), false);
        for &start in &self.extents {
            table.extent(start).keepers -= 1;
            is_last |= table.extent(start).keepers == 0;
        }
        if is_last {
            table.remove_unkept_extents();
            drop(table);
            self.cache.0.signals.tell(|flags| flags.has_news = true);
        }
    }
}
