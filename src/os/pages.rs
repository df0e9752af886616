//! Anonymous pages for a driver to pin.

use std::io;

use super::Process;

/// A child of `fork` does not get them. If it did, the kernel would copy every pinned page, or make the
/// driver wait for the GPU and pin them again.
pub(crate) struct Pages {
    mapping: usize,
    mapped_size: usize,
    start: usize,
    process: Process,
}

impl Pages {
    pub fn new(size: usize, alignment: usize) -> io::Result<Self> {
        let mapped_size = size.checked_add(alignment).ok_or(io::ErrorKind::OutOfMemory)?;
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let at = unsafe { libc::mmap(std::ptr::null_mut(), mapped_size, access, flags, -1, 0) };
        if at == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let (mapping, process) = (at as usize, Process::current());
        let pages =
            Self { mapping, mapped_size, start: mapping.next_multiple_of(alignment), process };
        // SAFETY: the range is the mapping just made.
        match unsafe { libc::madvise(at, mapped_size, libc::MADV_DONTFORK) } {
            0 => Ok(pages),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Has the kernel provide every page now, as huge pages if it can.
    pub fn populate(&self) {
        // SAFETY: the mapping is ours, and is still all zeros.
        unsafe {
            libc::madvise(self.mapping as *mut libc::c_void, self.mapped_size, libc::MADV_HUGEPAGE);
            // One call for all of them would hold up each `mmap` of the host's meanwhile.
            for at in (0..self.mapped_size).step_by(rustix::param::page_size()) {
                ((self.mapping + at) as *mut u8).write_volatile(0);
            }
        }
    }

    /// The aligned address of the first byte.
    pub fn start(&self) -> usize {
        self.start
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // A child may have mapped something else there.
        if self.process.is_current() {
            // SAFETY: the mapping is ours, and whoever uses it holds this value.
            unsafe { libc::munmap(self.mapping as *mut libc::c_void, self.mapped_size) };
        }
    }
}
