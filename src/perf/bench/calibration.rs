//! The warm-up, which also finds how many calls make a run.

use std::time::{Duration, Instant};

use super::variant::Variant;
use crate::error::{Result, ensure};
use crate::perf::series::MOST_KEPT;

const WARM_UP_SHARE: f64 = 0.1;
/// Long beside the clock's steps, yet short enough that most runs are not interrupted.
const SHORTEST_RUN: Duration = Duration::from_micros(250);
/// A run is this many times as long as what the function does outside its loop.
const SETUP_FACTOR: u32 = 10;
/// One long run may be a cold start, and two may be interruptions, unless they are this long.
const BEYOND_INTERRUPTIONS: Duration = Duration::from_millis(100);
/// Beside a run this long, it hardly matters what was in the caches.
const BEYOND_CACHES: Duration = Duration::from_secs(1);
const MOST_GROWTH: f64 = 10.0;
/// No loop that does anything gets through this many in the time of a run.
const MOST_CALLS: u64 = 1_000_000_000_000;

/// What one run of a variant is.
#[derive(Clone, Copy)]
pub(super) struct Batch {
    pub calls: u64,
    /// Whether an untimed call goes first, to fetch what the other variants have evicted.
    pub is_primed: bool,
}

impl Batch {
    /// Whether calls of this many seconds make so short a run that the clock's own noise shows.
    pub fn is_too_short_at(self, seconds: f64) -> bool {
        seconds * (self.calls as f64) < SHORTEST_RUN.as_secs_f64() / 10.0
    }
}

/// What the warm-up leaves of a variant's `seconds`.
pub(super) fn time_for_rounds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds * (1.0 - WARM_UP_SHARE))
}

/// A long benchmark has longer runs, since a handle keeps only so many.
fn shortest_run(seconds: f64) -> Duration {
    SHORTEST_RUN.max(Duration::from_secs_f64(2.0 * seconds / MOST_KEPT as f64))
}

/// Warms up the variants, each of which has `seconds` in all.
pub(super) fn calibrate(variants: &mut [Variant<'_>], seconds: f64) -> Result<Vec<Batch>> {
    let each = |variant: &mut Variant<'_>| {
        calls_for(variant, seconds).map_err(|cause| cause.within(&variant.name))
    };
    let found: Vec<_> = variants.iter_mut().map(each).collect::<Result<_>>()?;
    let (first, _) = found[0];
    let batch = |&(own, taken): &(u64, Duration)| {
        let is_quick = taken < BEYOND_CACHES;
        // Variants of like speed get the same number, so that all else is alike for them too.
        let is_like_first = is_quick && own <= 2 * first && first <= 2 * own;
        let calls = if is_like_first { first } else { own };
        Batch { calls, is_primed: is_quick && found.len() > 1 }
    };
    Ok(found.iter().map(batch).collect())
}

/// The number of calls, and the time that they took.
fn calls_for(variant: &mut Variant<'_>, seconds: f64) -> Result<(u64, Duration)> {
    let (began, warm_up) = (Instant::now(), Duration::from_secs_f64(seconds * WARM_UP_SHARE));
    let mut time = |calls| -> Result<Duration> {
        let start = Instant::now();
        (variant.function)(calls)?;
        Ok(start.elapsed())
    };
    let setup = time(0)?.min(time(0)?).min(time(0)?);
    let wanted = shortest_run(seconds).max(setup * SETUP_FACTOR);
    let (mut calls, mut long_enough) = (1, 0);
    loop {
        let taken = time(calls)?.saturating_sub(setup);
        if taken >= wanted {
            long_enough += 1;
            let needed = if taken < BEYOND_INTERRUPTIONS { 3 } else { 2 };
            if long_enough >= needed && began.elapsed() >= warm_up {
                return Ok((calls, taken));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_runs_that_a_handle_keeps_can_fill_any_time_that_is_asked_for() {
        for seconds in [0.4, 20.0, 3600.0] {
            // The first variant's number of calls may halve another's run.
            assert!(shortest_run(seconds) / 2 * MOST_KEPT as u32 >= time_for_rounds(seconds));
        }
        assert_eq!(shortest_run(0.4), SHORTEST_RUN);
    }
}
