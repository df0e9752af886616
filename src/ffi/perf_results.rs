//! Reading what a handle has measured.

use std::cell::RefCell;
use std::ffi::{CString, c_char};

use super::perf::sluice_perf;
use super::pointers::{self, Versioned, array, borrow, c_string, required_text, write_versioned};
use super::status::{guard, sluice_status};
use crate::error::{Result, error};
use crate::{CounterSample, Measurement, ReportFormat, Samples};

/// Kernel mode is left out of the count, because it was not permitted.
pub const SLUICE_PERF_USER_ONLY: u32 = 1;

/// Aligned columns, for people.
pub const SLUICE_REPORT_TABLE: u32 = 0;
/// A header, and a row for each counter of each region.
pub const SLUICE_REPORT_CSV: u32 = 1;
/// One object, which has every run's value too.
pub const SLUICE_REPORT_JSON: u32 = 2;

/// A counter's statistics over the runs in which it had a value.
#[repr(C)]
pub struct sluice_perf_stats {
    pub struct_size: u32,
    /// `SLUICE_PERF_USER_ONLY`, or 0.
    pub flags: u32,
    /// The number of those runs.
    pub count: u64,
    pub mean: f64,
    pub stdev: f64,
    pub min: f64,
    /// Of the first 65,536 runs.
    pub median: f64,
    pub max: f64,
    /// The mean share of a run in which it was really counted. Below 1, events took turns on the
    /// CPU's counters, and the values have been scaled to the whole run.
    pub counted_share: f64,
}

// SAFETY: numbers, after the size.
unsafe impl Versioned for sluice_perf_stats {}

/// How much an event rose in a stretch of a run. Times are on `CLOCK_MONOTONIC`.
#[repr(C)]
pub struct sluice_perf_sample {
    /// From 0 for the first run after the warm-up.
    pub run: u64,
    pub begin_ns: u64,
    pub end_ns: u64,
    pub value: f64,
}

/// # Safety
/// The header's contract.
unsafe fn measurement<'a>(
    perf: *const sluice_perf,
    name: *const c_char,
) -> Result<Measurement<'a>> {
    // SAFETY: the caller's contract.
    unsafe { borrow(perf, "perf")?.0.measurement(required_text(name, "name")?) }
}

/// Gives the mean and the sample standard deviation (N - 1) of an event, a value of the
/// host's or a rate, over all runs. One run has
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
        let (mean, series) = (pointers::out(mean, "mean")?, measurement(perf, name)?.series);
        mean.set(series.mean())?;
        pointers::out(stdev, "stdev").map_or(Ok(()), |stdev| stdev.set(series.stdev()))
    })
}

/// Gives a counter's value in each of the first 65,536 runs. The array is Sluice's, and is valid
/// until the handle is next stopped, reset or destroyed.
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
        let kept = measurement(perf, name)?.series.values();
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

/// As `sluice_perf_counter`, with all statistics.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_get_stats(
    perf: *const sluice_perf,
    name: *const c_char,
    stats: *mut sluice_perf_stats,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        pointers::struct_size(stats, "stats")?;
        let Measurement { series, counted_share, is_user_only } = measurement(perf, name)?;
        let found = sluice_perf_stats {
            struct_size: 0,
            flags: if is_user_only { SLUICE_PERF_USER_ONLY } else { 0 },
            count: series.count(),
            mean: series.mean(),
            stdev: series.stdev(),
            min: series.min(),
            median: series.median(),
            max: series.max(),
            counted_share,
        };
        write_versioned(stats, "stats", found)
    })
}

/// Copies up to `capacity` of an event's samples, the earliest first, and gives the number copied in
/// `count`. With a capacity of 0, it gives the number that are kept. A run's samples add up to its
/// value, unless events took turns.
///
/// `dropped` may be NULL. It gets the number that were not kept, or in which the event had no turn.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_samples(
    perf: *const sluice_perf,
    name: *const c_char,
    samples: *mut sluice_perf_sample,
    capacity: usize,
    count: *mut usize,
    dropped: *mut u64,
) -> sluice_status {
    // SAFETY: the header's contract, for `capacity` samples.
    guard(|| unsafe {
        let count = pointers::out(count, "count")?;
        if capacity > 0 {
            pointers::out(samples, "samples")?;
        }
        let copy = |found: &Samples| {
            for (index, sample) in found.kept.iter().take(capacity).enumerate() {
                let &CounterSample { run, begin_ns, end_ns, value } = sample;
                samples.add(index).write(sluice_perf_sample { run, begin_ns, end_ns, value });
            }
            (found.kept.len(), found.dropped)
        };
        let (kept, lost) =
            borrow(perf, "perf")?.0.with_samples(required_text(name, "name")?, copy)?;
        count.set(if capacity == 0 { kept } else { kept.min(capacity) })?;
        pointers::out(dropped, "dropped").map_or(Ok(()), |dropped| dropped.set(lost))
    })
}

/// Reports every counter of `count` handles, in one of `SLUICE_REPORT_...`. A counter without a
/// value has the reason instead. The text is Sluice's, and is valid until this thread's next report.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_report(
    perfs: *const *mut sluice_perf,
    count: usize,
    format: u32,
    text: *mut *const c_char,
) -> sluice_status {
    thread_local! {
        static LAST_REPORT: RefCell<CString> = RefCell::default();
    }
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let text = pointers::out(text, "text")?;
        let format = match format {
            SLUICE_REPORT_TABLE => ReportFormat::Table,
            SLUICE_REPORT_CSV => ReportFormat::Csv,
            SLUICE_REPORT_JSON => ReportFormat::Json,
            _ => return Err(error!(InvalidArgument, "{format} is none of SLUICE_REPORT_...")),
        };
        let handle = |&perf: &*mut sluice_perf| Ok(&borrow(perf, "perfs[i]")?.0);
        let regions =
            array(perfs, count, "perfs")?.iter().map(handle).collect::<Result<Vec<_>>>()?;
        let mut report = Some(c_string(&crate::report(&regions, format)?));
        let kept = LAST_REPORT.try_with(|last| {
            last.replace(report.take().unwrap_or_default());
            last.borrow().as_ptr()
        });
        // An exit handler finds the variable gone, and is where many hosts report.
        text.set(kept.unwrap_or_else(|_| report.unwrap_or_default().into_raw()))
    })
}
