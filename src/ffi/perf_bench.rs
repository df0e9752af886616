//! Benchmarking functions.

use std::ffi::{c_char, c_void};

use super::perf::{scope_of, sluice_perf};
use super::pointers::{self, Versioned, array, non_zero, read_optional, text};
use super::status::{guard, sluice_status};
use crate::error::{Result, error};
use crate::{BenchConfig, Loop, Variant};

/// Does the work to be measured `calls` times, which may be 0, and returns 0. Any other result ends
/// the benchmark with `SLUICE_ERROR_CANCELLED`. What it does outside its loop is not counted.
pub type sluice_bench_fn = Option<unsafe extern "C" fn(user: *mut c_void, calls: u64) -> i32>;

/// One of the functions that a benchmark compares.
#[repr(C)]
pub struct sluice_bench_variant {
    /// Its name in reports. Default: "region". Variants that share one get " #1", " #2" and so on.
    pub name: *const c_char,
    pub function: sluice_bench_fn,
    pub user: *mut c_void,
    /// What one call moves and computes, for the rates `GB/s` and `GFLOP/s`. Default: no such rate.
    pub bytes: f64,
    pub flops: f64,
}

#[repr(C)]
pub struct sluice_bench_desc {
    pub struct_size: u32,
    /// One of `SLUICE_SCOPE_...`.
    pub scope: u32,
    /// As in `sluice_perf_desc`.
    pub events: *const c_char,
    /// The time to spend on each variant, up to an hour. Default: 0.4. A slow one takes longer,
    /// since there are at least ten rounds.
    pub seconds: f64,
    /// For an interpreter: its loop with nothing in it, whose cost is taken off. It gets the
    /// variant's `user`.
    pub empty_loop: sluice_bench_fn,
}

// SAFETY: numbers and pointers, after the size.
unsafe impl Versioned for sluice_bench_desc {
    // Each field has a default.
    const LEAST_SIZE: usize = 4;
}

/// # Safety
/// The header's contract, for as long as the result lives.
unsafe fn host_loop(function: sluice_bench_fn, user: *mut c_void) -> Option<Loop<'static>> {
    let function = function?;
    // SAFETY: the caller's contract.
    Some(Box::new(move |calls| match unsafe { function(user, calls) } {
        0 => Ok(()),
        result => Err(error!(Cancelled, "its function returned {result}")),
    }))
}

/// Warms up `count` functions, chooses their numbers of calls, and runs them in alternating rounds on
/// this thread. `desc` may be NULL.
///
/// `results` gets a handle for each, which can only be read, and which the caller destroys. Its
/// figures are for one call, less the cost of measuring. Events that the CPU cannot count at once
/// are counted in rounds of their own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_bench(
    desc: *const sluice_bench_desc,
    variants: *const sluice_bench_variant,
    count: usize,
    results: *mut *mut sluice_perf,
) -> sluice_status {
    // SAFETY: the header's contract, for `count` variants and results.
    guard(|| unsafe {
        let desc = read_optional(desc, "desc")?;
        pointers::out(results, "results")?;
        let config = BenchConfig {
            events: text(desc.events, "desc->events")?.map(str::to_owned),
            scope: scope_of(desc.scope)?,
            seconds: non_zero(desc.seconds),
        };
        let convert = |variant: &sluice_bench_variant| {
            Ok(Variant {
                name: text(variant.name, "variants[i].name")?.unwrap_or_default().to_owned(),
                function: host_loop(variant.function, variant.user)
                    .ok_or_else(|| error!(InvalidArgument, "`variants[i].function` is NULL"))?,
                empty_loop: host_loop(desc.empty_loop, variant.user),
                bytes: non_zero(variant.bytes),
                flops: non_zero(variant.flops),
            })
        };
        let variants = array(variants, count, "variants")?.iter().map(convert);
        let perfs = crate::bench(&config, variants.collect::<Result<_>>()?)?;
        for (index, perf) in perfs.into_iter().enumerate() {
            pointers::out(results.add(index), "results")?.set_handle(perf.into())?;
        }
        Ok(())
    })
}
