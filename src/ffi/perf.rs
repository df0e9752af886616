//! The timer and the CPU counters.

use std::ffi::c_char;

use super::pointers::{self, Versioned, borrow, borrow_mut, destroy, read_optional, text};
use super::status::{guard, sluice_status};
use crate::error::{Result, error};
use crate::{Perf, Series};

/// Measures a region of code, run by run. It needs no Vulkan. One thread may use it at a time.
pub struct sluice_perf(Perf);

#[repr(C)]
pub struct sluice_perf_desc {
    pub struct_size: u32,
    /// A comma-separated list in `perf stat`'s spelling; empty items are ignored. NULL gives cycles,
    /// instructions, cache-misses, dTLB-load-misses, branch-misses, page-faults and context-switches.
    pub events: *const c_char,
}

// SAFETY: a pointer, after the size.
unsafe impl Versioned for sluice_perf_desc {
    const LEAST_SIZE: usize = 4;
}

/// Makes a handle whose counters count the calling thread. The timer is always on. `desc` may be NULL.
///
/// An event that this machine cannot count is no error here: its accessor says so.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_create(
    desc: *const sluice_perf_desc,
    out: *mut *mut sluice_perf,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let events = text(read_optional(desc, "desc")?.events, "desc->events")?;
        pointers::out(out, "out")?.set_handle(sluice_perf(Perf::new(events)?))
    })
}

/// Begins a run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_start(perf: *mut sluice_perf) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe { borrow_mut(perf, "perf") }?.0.start())
}

/// Ends the run, and keeps its values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_stop(perf: *mut sluice_perf) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe { borrow_mut(perf, "perf") }?.0.stop())
}

/// # Safety
/// The header's contract.
unsafe fn series<'a>(perf: *const sluice_perf, name: *const c_char) -> Result<&'a Series> {
    // SAFETY: the caller's contract.
    let (perf, name) = unsafe { (borrow(perf, "perf")?, text(name, "name")?) };
    perf.0.counter(name.ok_or_else(|| error!(InvalidArgument, "`name` is NULL"))?)
}

/// Gives the mean and the sample standard deviation (N - 1) of an event over all runs. One run has
/// deviation 0. `stdev` may be NULL. The name `duration_time` is the timer.
///
/// Fails with `SLUICE_ERROR_NOT_ENABLED` for an event that was not asked for, and with
/// `SLUICE_ERROR_UNAVAILABLE` for one that this machine cannot count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_counter(
    perf: *const sluice_perf,
    name: *const c_char,
    mean: *mut f64,
    stdev: *mut f64,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let (mean, series) = (pointers::out(mean, "mean")?, series(perf, name)?);
        mean.set(series.mean())?;
        pointers::out(stdev, "stdev").map_or(Ok(()), |stdev| stdev.set(series.stdev()))
    })
}

/// Gives an event's value in each of the first 65,536 runs. The array is Sluice's, and is valid
/// until the next `sluice_perf_stop`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_values(
    perf: *const sluice_perf,
    name: *const c_char,
    values: *mut *const f64,
    count: *mut usize,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let (values, count) = (pointers::out(values, "values")?, pointers::out(count, "count")?);
        let kept = series(perf, name)?.values();
        values.set(kept.as_ptr())?;
        count.set(kept.len())
    })
}

/// `sluice_perf_counter` for the timer, in seconds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_timer(
    perf: *const sluice_perf,
    mean: *mut f64,
    stdev: *mut f64,
) -> sluice_status {
    // SAFETY: the header's contract.
    unsafe { sluice_perf_counter(perf, c"duration_time".as_ptr(), mean, stdev) }
}

/// `sluice_perf_counter` for `cycles`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_cycles(
    perf: *const sluice_perf,
    mean: *mut f64,
    stdev: *mut f64,
) -> sluice_status {
    // SAFETY: the header's contract.
    unsafe { sluice_perf_counter(perf, c"cycles".as_ptr(), mean, stdev) }
}

/// `sluice_perf_counter` for `instructions`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_instructions(
    perf: *const sluice_perf,
    mean: *mut f64,
    stdev: *mut f64,
) -> sluice_status {
    // SAFETY: the header's contract.
    unsafe { sluice_perf_counter(perf, c"instructions".as_ptr(), mean, stdev) }
}

/// `sluice_perf_counter` for `cache-misses`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_cache_miss(
    perf: *const sluice_perf,
    mean: *mut f64,
    stdev: *mut f64,
) -> sluice_status {
    // SAFETY: the header's contract.
    unsafe { sluice_perf_counter(perf, c"cache-misses".as_ptr(), mean, stdev) }
}

/// `sluice_perf_counter` for `dTLB-load-misses`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_tlb_miss(
    perf: *const sluice_perf,
    mean: *mut f64,
    stdev: *mut f64,
) -> sluice_status {
    // SAFETY: the header's contract.
    unsafe { sluice_perf_counter(perf, c"dTLB-load-misses".as_ptr(), mean, stdev) }
}

/// `sluice_perf_counter` for `branch-misses`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_branch_miss(
    perf: *const sluice_perf,
    mean: *mut f64,
    stdev: *mut f64,
) -> sluice_status {
    // SAFETY: the header's contract.
    unsafe { sluice_perf_counter(perf, c"branch-misses".as_ptr(), mean, stdev) }
}

/// `sluice_perf_counter` for `page-faults`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_page_faults(
    perf: *const sluice_perf,
    mean: *mut f64,
    stdev: *mut f64,
) -> sluice_status {
    // SAFETY: the header's contract.
    unsafe { sluice_perf_counter(perf, c"page-faults".as_ptr(), mean, stdev) }
}

/// `sluice_perf_counter` for `context-switches`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_context_switches(
    perf: *const sluice_perf,
    mean: *mut f64,
    stdev: *mut f64,
) -> sluice_status {
    // SAFETY: the header's contract.
    unsafe { sluice_perf_counter(perf, c"context-switches".as_ptr(), mean, stdev) }
}

/// Frees the handle and closes its counters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_destroy(perf: *mut sluice_perf) {
    // SAFETY: the header's contract.
    unsafe { destroy(perf, |_| {}) }
}
