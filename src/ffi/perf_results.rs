//! Reading what a handle has measured.

use std::ffi::c_char;

use super::perf::{reading, sluice_perf};
use super::pointers::{self, Versioned, required_text, write_versioned};
use super::status::{guard, sluice_status};
use crate::{CounterSample, Measurement, Samples, Statistics};

/// Kernel mode is left out of the count, because it was not permitted.
pub const SLUICE_PERF_USER_ONLY: u32 = 1;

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
    /// Exact for up to 65,536 runs, and within 0.1% for more, before counts are rounded.
    pub median: f64,
    pub max: f64,
    /// The mean share of a run in which it was really counted. Below 1, events took turns on the
    /// CPU's counters, and the values have been scaled to the whole run.
    pub counted_share: f64,
    /// The 90th and 99th percentiles, as exact as the median.
    pub p90: f64,
    pub p99: f64,
    /// The number of calls in each run of `sluice_bench`, whose figures are for one call. Else 0.
    pub calls_per_run: u64,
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
        let (mean, perf) = (pointers::out(mean, "mean")?, reading(perf, "perf")?);
        let series = perf.counter(required_text(name, "name")?)?;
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
        let perf = reading(perf, "perf")?;
        let kept = perf.counter(required_text(name, "name")?)?.values();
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
        let perf = reading(perf, "perf")?;
        let Measurement { series, counted_share, is_user_only, .. } =
            perf.measurement(required_text(name, "name")?)?;
        let Statistics { count, mean, stdev, min, median, p90, p99, max } = series.statistics();
        let found = sluice_perf_stats {
            struct_size: 0,
            flags: if is_user_only { SLUICE_PERF_USER_ONLY } else { 0 },
            count,
            mean,
            stdev,
            min,
            median,
            max,
            counted_share,
            p90,
            p99,
            calls_per_run: perf.calls_per_run().unwrap_or(0),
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
            reading(perf, "perf")?.with_samples(required_text(name, "name")?, copy)?;
        count.set(if capacity == 0 { kept } else { kept.min(capacity) })?;
        pointers::out(dropped, "dropped").map_or(Ok(()), |dropped| dropped.set(lost))
    })
}
