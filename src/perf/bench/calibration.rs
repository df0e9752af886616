//! The warm-up, which also finds how many calls make a run.

use std::time::{Duration, Instant};

use super::Variant;
use crate::error::{Result, ensure};

/// Long beside the clock's steps, yet short enough that most runs are not interrupted.
const SHORTEST_RUN: Duration = Duration::from_micros(250);
/// A run is this many times as long as what the function does outside its loop.
const SETUP_FACTOR: u32 = 10;
/// One long run may be a cold start, and two may be interruptions, unless they are this long.
const BEYOND_INTERRUPTIONS: Duration = Duration::from_millis(100);
const MOST_GROWTH: f64 = 10.0;
/// No loop that does anything gets through this many in the time of a run.
const MOST_CALLS: u64 = 1_000_000_000_000;

/// Warms up each variant for `warm_up` at least.
pub(super) fn choose_calls(variants: &mut [Variant<'_>], warm_up: Duration) -> Result<Vec<u64>> {
    let each = |variant: &mut Variant<'_>| {
        calls_for(variant, warm_up).map_err(|cause| cause.within(&variant.name))
    };
    let calls: Vec<_> = variants.iter_mut().map(each).collect::<Result<_>>()?;
    // Variants of like speed get the same number, so that all else is alike for them too.
    let like_first =
        |&own: &u64| if own <= 2 * calls[0] && calls[0] <= 2 * own { calls[0] } else { own };
    Ok(calls.iter().map(like_first).collect())
}

fn calls_for(variant: &mut Variant<'_>, warm_up: Duration) -> Result<u64> {
    let began = Instant::now();
    let mut time = |calls| -> Result<Duration> {
        let start = Instant::now();
        (variant.function)(calls)?;
        Ok(start.elapsed())
    };
    let setup = time(0)?.min(time(0)?).min(time(0)?);
    let wanted = SHORTEST_RUN.max(setup * SETUP_FACTOR);
    let (mut calls, mut long_enough) = (1, 0);
    loop {
        let taken = time(calls)?.saturating_sub(setup);
        if taken >= wanted {
            long_enough += 1;
            let needed = if taken < BEYOND_INTERRUPTIONS { 3 } else { 2 };
            if long_enough >= needed && began.elapsed() >= warm_up {
                return Ok(calls);
            }
            continue;
        }
        ensure!(
            calls < MOST_CALLS,
            InvalidArgument,
            "its time does not grow with the number of calls; it ignores that number, or the \
             compiler has removed the work, whose result then needs a sink such as SLUICE_KEEP"
        );
        // A little more than enough, so that the next try is not just short again.
        let growth = (1.1 * wanted.div_duration_f64(taken)).min(MOST_GROWTH);
        (calls, long_enough) = ((calls as f64 * growth).ceil() as u64, 0);
    }
}
