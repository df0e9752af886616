//! The process's supply of file descriptors.

use std::os::fd::{FromRawFd, OwnedFd};

/// A quarter of the limit is the host's alone, up to this many.
const MOST_RESERVED: libc::rlim_t = 256;

/// Whether the next descriptor to be opened would be one of those that are left to the host.
pub(crate) fn is_short_of_descriptors() -> bool {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the pointer is to a whole `rlimit`, which a failure leaves as it is.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    // The kernel gives out the lowest free number, so all below it are taken.
    // SAFETY: the call takes no pointer.
    let lowest_free = unsafe { libc::eventfd(0, libc::EFD_CLOEXEC) };
    let Ok(taken) = libc::rlim_t::try_from(lowest_free) else {
        return std::io::Error::last_os_error().raw_os_error() == Some(libc::EMFILE);
    };
    // SAFETY: the descriptor is open, and nothing else knows it.
    drop(unsafe { OwnedFd::from_raw_fd(lowest_free) });
    taken >= limit.rlim_cur - (limit.rlim_cur / 4).min(MOST_RESERVED)
}
