//! A range of a file, and the addresses that stand for it in every call that takes weights.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::{Arc, RwLock, Weak};

use memmap2::{Mmap, MmapOptions};

use crate::error::{Error, Result, ensure, error};
use crate::locks::locked;
use crate::os::{self, OpenFile, without_fork};

/// Every source in the process by its first address, with its end. They never overlap.
static SOURCES: RwLock<BTreeMap<usize, (usize, Weak<Source>)>> = RwLock::new(BTreeMap::new());

/// A range of a file, as a source of weights for any device. Clones name the same range.
///
/// Uploads, streams and expert caches recognise its bytes by their addresses, from [`Self::data`] on.
/// They read those from the file, and keep it open for as long as they need it. The file must not be
/// written meanwhile.
#[derive(Clone)]
pub struct WeightFile(Arc<Source>);

struct Source {
    file: Arc<OpenFile>,
    addresses: Range<usize>,
    /// Of the first address, in the file.
    offset: u64,
    /// `None` where the mapping is the host's.
    mapping: Option<Mmap>,
}

fn cannot_open(path: &Path, cause: &io::Error) -> Error {
    error!(Io, "{} cannot be opened: {cause}", path.display())
}

impl WeightFile {
    /// All of the file at `path`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let file = os::open_to_read(path.as_ref()).map_err(|e| cannot_open(path.as_ref(), &e))?;
        Self::new(file.as_fd(), 0, None)
    }

    /// `size` bytes from `offset` on, or with `None` all the rest. The descriptor may then be closed.
    pub fn new(descriptor: BorrowedFd<'_>, offset: u64, size: Option<u64>) -> Result<Self> {
        let failed = |cause| cannot_open(&os::name_of(descriptor), &cause);
        let file = OpenFile::of(descriptor).map_err(failed)?;
        let length = file.plain.metadata().map_err(failed)?.len();
        let size = size.unwrap_or(length.saturating_sub(offset));
        ensure!(
            offset.checked_add(size).is_some_and(|end| end <= length),
            InvalidArgument,
            "{} has {length} bytes, too few for {size} at offset {offset}",
            file.path.display()
        );
        let mut options = MmapOptions::new();
        // A spare byte keeps the range's end from being the start of another's.
        options.offset(offset).len(size as usize + 1);
        // SAFETY: no reference to the bytes is ever made, so a change to the file harms nothing here.
        let mapping = unsafe { options.map_copy_read_only(&file.plain) }.map_err(failed)?;
        let start = mapping.as_ptr() as usize;
        let addresses = start..start + size as usize;
        Ok(Self::listed(Source { file, addresses, offset, mapping: Some(mapping) }))
    }

    /// The file that the host has mapped around `address`, shared and read-only. `None` if there is
    /// none, and an error if it cannot be opened again.
    ///
    /// Where its bytes are in the page cache, Sluice copies them from the mapping, which is faster
    /// than a read. That is no less safe than the host's own use of the mapping.
    ///
    /// # Safety
    /// The mapping must stay as it is until the result, and all that uses it, has been dropped.
    pub unsafe fn mapped_at(address: *const u8) -> Result<Option<Self>> {
        if let (_, Some(known)) = Self::first_stretch(address as usize, 1) {
            return Ok(Some(known));
        }
        let Some(mapped) = os::MappedFile::at(address as usize) else { return Ok(None) };
        let file = mapped.open().and_then(|file| OpenFile::of(file.as_fd()));
        let file = file.map_err(|cause| cannot_open(&mapped.path, &cause))?;
        let os::MappedFile { addresses, offset, .. } = mapped;
        let is_clear = Self::first_stretch(addresses.start, addresses.len() as u64);
        Ok(matches!(is_clear, (size, None) if size == addresses.len() as u64)
            .then(|| Self::listed(Source { file, addresses, offset, mapping: None })))
    }

    fn listed(source: Source) -> Self {
        let (Range { start, end }, source) = (source.addresses.clone(), Arc::new(source));
        without_fork(|| locked(SOURCES.write()).insert(start, (end, Arc::downgrade(&source))));
        Self(source)
    }

    /// The address of the first byte. It is a read-only mapping, which the host may read too.
    pub fn data(&self) -> *const u8 {
        self.0.addresses.start as *const u8
    }

    /// The size in bytes.
    pub fn size(&self) -> u64 {
        self.0.addresses.len() as u64
    }

    /// The file's path when it was opened.
    pub fn path(&self) -> &Path {
        &self.0.file.path
    }

    /// Fills `bytes` from `offset` into the range. Unlike the mapping, it survives a file cut short.
    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        ensure!(
            offset.checked_add(bytes.len() as u64).is_some_and(|end| end <= self.size()),
            InvalidArgument,
            "{} bytes at offset {offset} run past the {} that were opened of {}",
            bytes.len(),
            self.size(),
            self.path().display()
        );
        let (offset, size) = (self.0.offset + offset, bytes.len() as u64);
        self.check_read(offset, size, self.0.file.read(bytes, offset))
    }

    /// Whether a read at `offset` of the file has given the `needed` bytes.
    pub(super) fn check_read(
        &self,
        offset: u64,
        needed: u64,
        read: io::Result<usize>,
    ) -> Result<()> {
        let path = self.path().display();
        let count =
            read.map_err(|e| error!(Io, "{path} cannot be read at offset {offset}: {e}"))?;
        ensure!(
            count as u64 >= needed,
            Io,
            "{path} has been cut short: it no longer has the bytes at offset {}",
            offset + count as u64
        );
        Ok(())
    }

    /// How much of a host range, from its start, is wholly in one source or wholly outside them.
    pub(crate) fn first_stretch(address: usize, size: u64) -> (u64, Option<Self>) {
        without_fork(|| {
            let sources = locked(SOURCES.read());
            let around =
                sources.range(..=address).next_back().filter(|(_, (end, _))| address < *end);
            if let Some((_, (end, source))) = around {
                return (size.min((end - address) as u64), source.upgrade().map(Self));
            }
            let mut later = sources.range(address.saturating_add(1)..);
            (later.next().map_or(size, |(start, _)| size.min((start - address) as u64)), None)
        })
    }

    /// The source that Sluice itself has mapped at `address`, and how many bytes it has from there on.
    /// That is 0 in the rest of its last page, which may lie past the file's end.
    pub(crate) fn own_mapping_at(address: usize) -> Option<(Self, u64)> {
        let (file, left) = without_fork(|| {
            let sources = locked(SOURCES.read());
            let (&start, (end, source)) = sources.range(..=address).next_back()?;
            let source = os::whole_pages(start..end + 1).contains(&address).then_some(source)?;
            Some((Self(source.upgrade()?), end.saturating_sub(address) as u64))
        })?;
        (!file.is_mapped_by_host()).then_some((file, left))
    }

    /// Whether the file still has the bytes before this address.
    pub(crate) fn reaches(&self, end: usize) -> bool {
        self.0.file.plain.metadata().is_ok_and(|about| about.len() >= self.offset_of(end))
    }

    pub(crate) fn is_mapped_by_host(&self) -> bool {
        self.0.mapping.is_none()
    }

    /// Where in the file one of the source's addresses is.
    pub(crate) fn offset_of(&self, address: usize) -> u64 {
        self.0.offset + (address - self.0.addresses.start) as u64
    }

    pub(crate) fn file(&self) -> &OpenFile {
        &self.0.file
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        without_fork(|| {
            let mut sources = locked(SOURCES.write());
            // A host's mapping may have been listed again since the last clone went.
            if sources.get(&self.addresses.start).is_some_and(|(_, it)| it.strong_count() == 0) {
                sources.remove(&self.addresses.start);
            }
        });
    }
}
