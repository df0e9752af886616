//! The clock and the thread numbers that profilers use.

/// Nanoseconds on `CLOCK_MONOTONIC`.
#[inline]
pub(crate) fn now_ns() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC)
}

#[inline]
pub(crate) fn read_clock(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The kernel's number for this thread.
pub(crate) fn thread_number() -> u32 {
    use std::cell::Cell;

    use super::Process;

    thread_local! {
        static KNOWN: Cell<Option<(Process, u32)>> = const { Cell::new(None) };
    }
    let known = KNOWN.get().filter(|(process, _)| process.is_current());
    // SAFETY: the call has no arguments, and cannot fail.
    let ask = || (Process::current(), unsafe { libc::syscall(libc::SYS_gettid) } as u32);
    let known = known.unwrap_or_else(ask);
    KNOWN.set(Some(known));
    known.1
}
