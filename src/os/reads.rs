//! Reads from a file, through the page cache or past it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use memmap2::MmapOptions;
use rustix::fs::{Advice, Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};

use super::fork_gate::without_fork;
use crate::locks::locked;

/// A direct read's address, offset and size are multiples of this, which suits every disk.
pub(crate) const DIRECT_ALIGNMENT: u64 = 4096;

/// How many of a range's pages are in the page cache.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum PagedIn {
    HalfAtMost,
    Most,
    All,
}

/// A regular file. All who open the same one share its two descriptors.
pub(crate) struct OpenFile {
    pub plain: File,
    pub path: PathBuf,
    /// Linux hides the page cache for a file that the user neither owns nor may write.
    shows_page_cache: bool,
    /// Whether its pages are its only copy, as on tmpfs. They could only leave for swap.
    lives_in_ram: bool,
    /// Opened for the first direct read.
    direct: OnceLock<Option<File>>,
    refuses_direct: AtomicBool,
}

/// By device and inode.
static OPEN_FILES: Mutex<BTreeMap<(u64, u64), Weak<OpenFile>>> = Mutex::new(BTreeMap::new());

/// Opens a file to read, without waiting for the writer if it is a pipe.
pub(crate) fn open_to_read(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
    Ok(file)
}

fn link_to(descriptor: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd())
}

fn reopen(descriptor: &impl AsRawFd, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::RDONLY | OFlags::CLOEXEC;
    Ok(rustix::fs::open(link_to(descriptor), flags, Mode::empty())?.into())
}

/// The file's path, or failing that the descriptor's number.
pub(crate) fn name_of(descriptor: BorrowedFd<'_>) -> PathBuf {
    let number = || format!("descriptor {}", descriptor.as_raw_fd()).into();
    std::fs::read_link(link_to(&descriptor)).unwrap_or_else(|_| number())
}

impl OpenFile {
    pub fn of(descriptor: BorrowedFd<'_>) -> io::Result<Arc<Self>> {
        let copy = File::from(descriptor.try_clone_to_owned()?);
        let (about, flags) = (copy.metadata()?, rustix::fs::fcntl_getfl(&copy)?);
        if !about.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        } else if flags.intersects(OFlags::WRONLY | OFlags::PATH) {
            return Err(io::Error::other("it is not open for reading"));
        }
        Ok(without_fork(|| {
            let mut all = locked(OPEN_FILES.lock());
            all.retain(|_, file| file.strong_count() > 0);
            let known = all.entry((about.dev(), about.ino())).or_default();
            let new = || Arc::new(Self::new(copy, name_of(descriptor), about.len()));
            let file = known.upgrade().unwrap_or_else(new);
            *known = Arc::downgrade(&file);
            file
        }))
    }

    fn new(copy: File, path: PathBuf, length: u64) -> Self {
        // A copy would share the host's flags, and the host would share this advice.
        let own = reopen(&copy, OFlags::empty());
        let plain = own.inspect(|it| _ = rustix::fs::fadvise(it, 0, None, Advice::Random));
        let plain = plain.unwrap_or(copy);
        let lives_in_ram =
            rustix::fs::fstatfs(&plain).is_ok_and(|it| it.f_type == libc::TMPFS_MAGIC);
        let shows_page_cache = shows_page_cache(&plain, length);
        let (direct, refuses_direct) = Default::default();
        Self { plain, path, shows_page_cache, lives_in_ram, direct, refuses_direct }
    }

    /// Fills `bytes` through the page cache. Gives how many there were before the file's end.
    pub fn read(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut done = 0;
        while done < bytes.len() {
            let at = offset + done as u64;
            match retry_on_intr(|| rustix::io::pread(&self.plain, &mut bytes[done..], at))? {
                0 => break,
                count => done += count,
            }
        }
        Ok(done)
    }

    /// The same past the page cache, where the file system allows that. All must be aligned.
    pub fn read_direct(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        let direct = self.direct.get_or_init(|| reopen(&self.plain, OFlags::DIRECT).ok());
        let mut done = 0;
        if let Some(file) = direct.as_ref().filter(|_| !self.refuses_direct.load(Ordering::Relaxed))
        {
            match retry_on_intr(|| rustix::io::pread(file, &mut *bytes, offset)) {
                Ok(count) => done = count,
                Err(Errno::INVAL | Errno::FAULT | Errno::OPNOTSUPP) => {
                    self.refuses_direct.store(true, Ordering::Relaxed);
                }
                Err(cause) => return Err(cause.into()),
            }
        }
        // What follows a short read need not be aligned.
        Ok(done + self.read(&mut bytes[done..], offset + done as u64)?)
    }

    /// For its bytes that are mapped at these addresses, if that is known.
    pub fn paged_in(&self, addresses: Range<usize>) -> Option<PagedIn> {
        let found = self.shows_page_cache.then(|| paged_in(addresses));
        found.or(self.lives_in_ram.then_some(PagedIn::All))
    }

    /// Whether the kernel may drop its pages at these addresses, and so counts them as available memory.
    pub fn has_droppable_pages(&self, addresses: Range<usize>) -> bool {
        // One end alone may share its page with a locked neighbour.
        !(self.lives_in_ram || (is_locked(addresses.start) && is_locked(addresses.end - 1)))
    }

    /// Asks the kernel to drop a range from the page cache. It is mapped at `addresses`.
    pub fn drop_from_page_cache(&self, offset: u64, addresses: Range<usize>) {
        if self.lives_in_ram {
            return;
        }
        let (size, pages) = (addresses.len() as u64, whole_pages(addresses));
        // SAFETY: this advice changes the contents of no memory, whatever is mapped there.
        unsafe { libc::madvise(pages.start as _, pages.len(), libc::MADV_PAGEOUT) };
        _ = rustix::fs::fadvise(&self.plain, offset, size.try_into().ok(), Advice::DontNeed);
    }
}

pub(crate) fn whole_pages(addresses: Range<usize>) -> Range<usize> {
    let page = rustix::param::page_size();
    addresses.start / page * page..addresses.end.next_multiple_of(page)
}

/// Whether the process has locked this page in RAM, as with `mlock`.
fn is_locked(address: usize) -> bool {
    let page = whole_pages(address..address + 1);
    // SAFETY: with this flag alone Linux changes nothing. It only refuses a page that is locked.
    let is_refused = unsafe { libc::msync(page.start as _, page.len(), libc::MS_INVALIDATE) } != 0;
    is_refused && io::Error::last_os_error().raw_os_error() == Some(libc::EBUSY)
}

/// Where the kernel hides it, it calls every page resident, even one far past the end.
fn shows_page_cache(file: &File, length: u64) -> bool {
    // SAFETY: the mapping is never read.
    let mapped =
        unsafe { MmapOptions::new().offset(length + (1 << 30)).len(1).map_copy_read_only(file) };
    mapped.is_ok_and(|page| {
        paged_in(page.as_ptr() as usize..page.as_ptr() as usize + 1) != PagedIn::All
    })
}

fn paged_in(addresses: Range<usize>) -> PagedIn {
    let (page, pages, mut states) =
        (rustix::param::page_size(), whole_pages(addresses), [0u8; 1024]);
    let mut missing = 0;
    for start in pages.clone().step_by(states.len() * page) {
        let size = (pages.end - start).min(states.len() * page);
        // SAFETY: there is a byte for each page, and the kernel checks the addresses.
        let is_known = unsafe { libc::mincore(start as _, size, states.as_mut_ptr()) } == 0;
        missing += states[..size / page].iter().filter(|&state| state & 1 == 0).count();
        if !is_known || 2 * missing >= pages.len() / page {
            return PagedIn::HalfAtMost;
        }
    }
    if missing == 0 { PagedIn::All } else { PagedIn::Most }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn a_file_on_tmpfs_is_known_to_live_in_ram() {
        let in_ram = rustix::fs::memfd_create("weights", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
        let elsewhere = File::open("/proc/version").unwrap();
        let lives_in_ram = |descriptor| OpenFile::of(descriptor).unwrap().lives_in_ram;
        assert_eq!([in_ram.as_fd(), elsewhere.as_fd()].map(lives_in_ram), [true, false]);
    }
}
