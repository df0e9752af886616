//! Making a handle, and measuring runs with it.

use std::ffi::c_char;
use std::time::Duration;

use atomic_refcell::{AtomicRef, AtomicRefCell, AtomicRefMut};

use super::pointers::{
    self, Versioned, borrow, destroy, non_zero, read_optional, required_text, text,
};
use super::status::{SLUICE_OK, guard, sluice_status};
use crate::error::{Error, Result, error};
use crate::{Perf, PerfConfig, Scope, os};

/// Counts the thread that creates the handle.
pub const SLUICE_SCOPE_THREAD: u32 = 0;
/// Counts every thread of the process, those made later too.
pub const SLUICE_SCOPE_PROCESS: u32 = 1;

/// Measures a region of code, run by run. It needs no Vulkan. Handles may nest and overlap.
///
/// One thread may use it at a time. A call that meets another thread's is refused with
/// `SLUICE_ERROR_INVALID_STATE`, unless both only read.
pub struct sluice_perf(AtomicRefCell<Perf>);

impl From<Perf> for sluice_perf {
    fn from(perf: Perf) -> Self {
        Self(perf.into())
    }
}

#[cold]
fn in_use<T>(_: T) -> Error {
    error!(InvalidState, "another thread is using this handle; give each thread its own")
}

/// # Safety
/// The header's contract.
pub(super) unsafe fn reading<'a>(
    perf: *const sluice_perf,
    name: &str,
) -> Result<AtomicRef<'a, Perf>> {
    // SAFETY: the caller's contract.
    unsafe { borrow(perf, name) }?.0.try_borrow().map_err(in_use)
}

/// # Safety
/// The header's contract.
unsafe fn changing<'a>(perf: *mut sluice_perf) -> Result<AtomicRefMut<'a, Perf>> {
    // SAFETY: the caller's contract.
    unsafe { borrow(perf, "perf") }?.0.try_borrow_mut().map_err(in_use)
}

/// A start or a stop. `quick` cannot panic, and so goes without the guard, which would add a tenth
/// to the cost of a timer.
///
/// # Safety
/// The header's contract.
#[inline(always)]
unsafe fn run_edge(
    perf: *mut sluice_perf,
    quick: impl FnOnce(&mut Perf) -> bool,
    full: impl FnOnce(&mut Perf) -> Result<()>,
) -> sluice_status {
    #[inline(never)]
    fn guarded(body: impl FnOnce() -> Result<()>) -> sluice_status {
        guard(body)
    }
    // SAFETY: the caller's contract.
    let Some(handle) = (unsafe { perf.as_ref() }) else {
        // SAFETY: it is NULL, which this refuses.
        return guarded(move || unsafe { borrow(perf, "perf") }.map(drop));
    };
    match handle.0.try_borrow_mut() {
        Ok(mut perf) => {
            if quick(&mut perf) {
                SLUICE_OK
            } else {
                guarded(move || full(&mut perf))
            }
        }
        Err(refusal) => guarded(move || Err(in_use(refusal))),
    }
}

pub(super) fn scope_of(scope: u32) -> Result<Scope> {
    match scope {
        SLUICE_SCOPE_THREAD => Ok(Scope::Thread),
        SLUICE_SCOPE_PROCESS => Ok(Scope::Process),
        other => Err(error!(InvalidArgument, "{other} is none of SLUICE_SCOPE_...")),
    }
}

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
            scope: scope_of(desc.scope)?,
            warm_up_runs: desc.warm_up_runs,
            sample_interval: non_zero(desc.sample_interval_ns).map(Duration::from_nanos),
            most_samples: non_zero(desc.max_samples.try_into().unwrap_or(usize::MAX)),
        };
        out.set_handle(Perf::with_config(&config)?.into())
    })
}

/// Begins a run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_start(perf: *mut sluice_perf) -> sluice_status {
    // SAFETY: the header's contract.
    unsafe { run_edge(perf, Perf::start_plain_timer, Perf::start_in_full) }
}

/// Ends the run, and keeps its values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_stop(perf: *mut sluice_perf) -> sluice_status {
    // First, so that the run's time leaves out the taking of the handle.
    let end_ns = os::now_ns();
    // SAFETY: the header's contract.
    unsafe { run_edge(perf, |it| it.stop_plain_timer(end_ns), move |it| it.stop_in_full(end_ns)) }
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
    guard(|| unsafe { changing(perf)?.add(required_text(name, "name")?, amount) })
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
        changing(perf)?.define_rate(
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
    guard(|| unsafe { changing(perf) }?.reset())
}

/// Frees the handle and closes its counters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_perf_destroy(perf: *mut sluice_perf) {
    // SAFETY: the header's contract.
    unsafe { destroy(perf, |_| {}) }
}
