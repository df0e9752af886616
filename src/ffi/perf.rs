//! Making a handle, and measuring runs with it.

use std::ffi::c_char;
use std::time::Duration;

use super::pointers::{
    self, Versioned, borrow_mut, destroy, non_zero, read_optional, required_text, text,
};
use super::status::{guard, sluice_status};
use crate::error::error;
use crate::{Perf, PerfConfig, Scope};

/// Counts the thread that creates the handle.
pub const SLUICE_SCOPE_THREAD: u32 = 0;
/// Counts every thread of the process, those made later too.
pub const SLUICE_SCOPE_PROCESS: u32 = 1;

/// Measures a region of code, run by run. It needs no Vulkan. One thread may use it at a time.
/// Handles may nest and overlap.
pub struct sluice_perf(pub(super) Perf);

#[repr(C)]
pub struct sluice_perf_desc {
    pub struct_size: u32,
    /// A comma-separated list in `perf stat`'s spelling; empty items are ignored. NULL gives cycles,
    /// instructions, cache-misses, dTLB-load-misses, branch-misses, page-faults and context-switches.
    pub events: *const c_char,
    /// The region's name in reports and traces. Default: "region".
    pub name: *const c_char,
    /// One of `SLUICE_SCOPE_...`.
    pub scope: u32,
    /// The number of runs to leave out at first, and after each reset.
    pub warm_up_runs: u32,
    /// The time between samples of the events, 10,000 or more. Default: none are taken.
    pub sample_interval_ns: u64,
    /// The most samples to keep of each event. Default: 65,536.
    pub max_samples: u64,
}

// SAFETY: integers and pointers, after the size.
unsafe impl Versioned for sluice_perf_desc {
    // Each field has a default.
    const LEAST_SIZE: usize = 4;
}

/// Makes a handle. The timer is always on. `desc` may be NULL.
///
/// An event that this machine cannot count is no error here: its accessor says so.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_create(
    desc: *const sluice_perf_desc,
    out: *mut *mut sluice_perf,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let (desc, out) = (read_optional(desc, "desc")?, pointers::out(out, "out")?);
        let config = PerfConfig {
            events: text(desc.events, "desc->events")?.map(str::to_owned),
            name: text(desc.name, "desc->name")?.map(str::to_owned),
            scope: match desc.scope {
                SLUICE_SCOPE_THREAD => Scope::Thread,
                SLUICE_SCOPE_PROCESS => Scope::Process,
                other => {
                    return Err(error!(InvalidArgument, "{other} is none of SLUICE_SCOPE_..."));
                }
            },
            warm_up_runs: desc.warm_up_runs,
            sample_interval: non_zero(desc.sample_interval_ns).map(Duration::from_nanos),
            most_samples: non_zero(desc.max_samples.try_into().unwrap_or(usize::MAX)),
        };
        out.set_handle(sluice_perf(Perf::with_config(&config)?))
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

/// Adds to a value of the host's own, for the run under way. It is then read as an event is.
/// `bytes` also gives the rate `GB/s`, and `flops` gives `GFLOP/s`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_add(
    perf: *mut sluice_perf,
    name: *const c_char,
    amount: f64,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe { borrow_mut(perf, "perf")?.0.add(required_text(name, "name")?, amount) })
}

/// Derives `numerator / denominator * scale` in each later run. It is then read as an event is.
/// A term is one of the handle's events or rates, `duration_time`, or a value of the host's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_define_rate(
    perf: *mut sluice_perf,
    name: *const c_char,
    numerator: *const c_char,
    denominator: *const c_char,
    scale: f64,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        borrow_mut(perf, "perf")?.0.define_rate(
            required_text(name, "name")?,
            required_text(numerator, "numerator")?,
            required_text(denominator, "denominator")?,
            scale,
        )
    })
}

/// Forgets all runs and samples. No run may be under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_reset(perf: *mut sluice_perf) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe { borrow_mut(perf, "perf") }?.0.reset())
}

/// Frees the handle and closes its counters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_destroy(perf: *mut sluice_perf) {
    // SAFETY: the header's contract.
    unsafe { destroy(perf, |_| {}) }
}
