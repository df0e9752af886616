//! The process's supply of file descriptors.

/// A quarter of the limit is the host's alone, up to this many.
const MOST_RESERVED: usize = 256;

/// How many of `wanted` more descriptors Sluice may open, and still leave the host its share.
pub(crate) fn spare_descriptors(wanted: usize) -> usize {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the pointer is to a whole `rlimit`, which a failure leaves as it is.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    let limit = libc::c_int::try_from(limit.rlim_cur).unwrap_or(libc::c_int::MAX);
    let reserved = (limit as usize / 4).min(MOST_RESERVED);
    // SAFETY: the call takes no pointer, and only reads the flags of a descriptor if it is open.
    let is_free = |&number: &libc::c_int| unsafe { libc::fcntl(number, libc::F_GETFD) } < 0;
    // The kernel gives out the lowest numbers, so the count is soon complete from the top.
    (0..limit).rev().filter(is_free).skip(reserved).take(wanted).count()
}
