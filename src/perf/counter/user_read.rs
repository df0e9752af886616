//! Reads a core's counter without a system call, as `perf_event_open(2)` describes.

use std::os::fd::RawFd;
use std::ptr::NonNull;
use std::sync::atomic::{Ordering, compiler_fence};

use super::Reading;
use crate::os::Process;

/// The bits of `config1` that ask for it. Arm's driver also needs `kernel.perf_user_access=1`.
pub(super) const REQUEST: u64 = if cfg!(target_arch = "aarch64") { 2 } else { 0 };

const CAN_READ_COUNTER: u64 = 1 << 2;
const CAN_READ_TIME: u64 = 1 << 3;
const TIME_IS_SHORT: u64 = 1 << 5;
/// Intel's top-down metrics have this bit in their index. Their register holds eight fractions of
/// `slots`, from which only the kernel can make counts.
const METRICS_REGISTER: u32 = 1 << 29;
/// Each try fails only if the thread is interrupted.
const TRIES: usize = 8;

/// The start of `struct perf_event_mmap_page`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Fields {
    versions: [u32; 2],
    lock: u32,
    index: u32,
    offset: i64,
    time_enabled: u64,
    time_running: u64,
    capabilities: u64,
    width: u16,
    time_shift: u16,
    time_multiplier: u32,
    time_offset: u64,
    time_zero: u64,
    sizes: [u32; 2],
    time_cycles: u64,
    time_mask: u64,
}

pub(super) struct Page {
    fields: NonNull<Fields>,
    process: Process,
}

// SAFETY: the mapping is read-only, and the whole process has it.
unsafe impl Send for Page {}
// SAFETY: as above.
unsafe impl Sync for Page {}

impl Fields {
    /// Without the time, a turn that the event has missed could not be told.
    fn allows_reading(&self) -> bool {
        let needed = CAN_READ_COUNTER | CAN_READ_TIME;
        self.capabilities & needed == needed && (1..=64).contains(&self.width)
    }

    /// The register that holds the event's count, if it has one now and this thread may read it.
    fn register(&self) -> Option<u32> {
        let index = self.index.checked_sub(1).filter(|_| self.allows_reading())?;
        (index & METRICS_REGISTER == 0).then_some(index)
    }

    fn reading(&self, register: u64, mut cycles: u64) -> Reading {
        let unused = 64 - self.width;
        let count = self.offset.wrapping_add(((register << unused) as i64) >> unused) as u64;
        if self.capabilities & TIME_IS_SHORT != 0 {
            let since = cycles.wrapping_sub(self.time_cycles) & self.time_mask;
            cycles = self.time_cycles.wrapping_add(since);
        }
        let time = (u128::from(cycles) * u128::from(self.time_multiplier)) >> self.time_shift;
        let since_update = self.time_offset.wrapping_add(time as u64);
        Reading {
            count,
            enabled: self.time_enabled.wrapping_add(since_update),
            running: self.time_running.wrapping_add(since_update),
            failure: None,
        }
    }
}

impl Page {
    /// `None` unless the kernel lets this thread read the event's counter.
    pub fn map(event: RawFd) -> Option<Self> {
        let (size, null) = (size_of::<Fields>(), std::ptr::null_mut());
        // SAFETY: this makes a new mapping, which the kernel rounds up to a page.
        let address =
            unsafe { libc::mmap(null, size, libc::PROT_READ, libc::MAP_SHARED, event, 0) };
        let fields = NonNull::new(address.cast()).filter(|_| address != libc::MAP_FAILED)?;
        let page = Self { fields, process: Process::current() };
        // SAFETY: it has just been mapped.
        (processor::IS_KNOWN && unsafe { fields.read_volatile() }.allows_reading()).then_some(page)
    }

    /// `None` while the event waits for its turn.
    ///
    /// # Safety
    /// This must be the thread that the event counts.
    #[inline]
    pub unsafe fn read(&self) -> Option<Reading> {
        // SAFETY: the page is mapped, and the kernel writes it at any time.
        let lock = || unsafe { (&raw const (*self.fields.as_ptr()).lock).read_volatile() };
        for _ in 0..TRIES {
            let before = lock();
            // The kernel writes on this very CPU, so only the compiler could reorder.
            compiler_fence(Ordering::SeqCst);
            // SAFETY: as above.
            let fields = unsafe { self.fields.read_volatile() };
            let index = fields.register()?;
            // SAFETY: the kernel has just said that this thread may read that counter.
            let (register, cycles) = unsafe { processor::read(index) }?;
            compiler_fence(Ordering::SeqCst);
            if lock() == before {
                return Some(fields.reading(register, cycles));
            }
        }
        None
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // A forked child does not get the mapping, and may have something else there.
        if self.process.is_current() {
            // SAFETY: the mapping is ours.
            unsafe { libc::munmap(self.fields.as_ptr().cast(), size_of::<Fields>()) };
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod processor {
    pub(super) const IS_KNOWN: bool = true;

    /// A counter and the clock's cycles.
    ///
    /// # Safety
    /// The kernel must have allowed both.
    #[inline]
    pub unsafe fn read(index: u32) -> Option<(u64, u64)> {
        let (low, high): (u32, u32);
        // SAFETY: the caller's contract. The fence keeps earlier work out of the count that follows.
        unsafe {
            std::arch::asm!("lfence", "rdpmc", in("ecx") index, out("eax") low, out("edx") high, options(nostack));
            Some((u64::from(high) << 32 | u64::from(low), std::arch::x86_64::_rdtsc()))
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod processor {
    pub(super) const IS_KNOWN: bool = true;

    /// A counter and the clock's cycles.
    ///
    /// # Safety
    /// The kernel must have allowed both.
    #[inline]
    pub unsafe fn read(index: u32) -> Option<(u64, u64)> {
        macro_rules! register {
            ($($name:tt)+) => {{
                let value: u64;
                // SAFETY: the caller's contract.
                unsafe { std::arch::asm!(concat!("mrs {}, ", $($name),+), out(reg) value, options(nostack)) };
                value
            }};
        }
        macro_rules! counter {
            ($($number:literal)+) => {
                match index {
                    $($number => register!("pmevcntr" $number "_el0"),)+
                    31 => register!("pmccntr_el0"),
                    _ => return None,
                }
            };
        }
        let count = counter!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30);
        Some((count, register!("cntvct_el0")))
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod processor {
    pub(super) const IS_KNOWN: bool = false;

    /// # Safety
    /// None is needed, since no counter is read.
    pub unsafe fn read(_: u32) -> Option<(u64, u64)> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The page of an x86 event whose counter `rdpmc` knows by the number `register`.
    fn page_for(register: u32) -> Fields {
        // SAFETY: the struct is all integers.
        let zeros = unsafe { std::mem::zeroed() };
        Fields { index: register + 1, capabilities: 0x1e, width: 48, ..zeros }
    }

    #[test]
    fn the_fractions_of_top_down_metrics_are_not_taken_for_a_count() {
        let (general, fixed_cycles, metrics) = (2, 1 << 30 | 1, 1 << 29);
        assert_eq!(page_for(general).register(), Some(general));
        assert_eq!(page_for(fixed_cycles).register(), Some(fixed_cycles));
        assert_eq!(page_for(metrics).register(), None);
    }
}
