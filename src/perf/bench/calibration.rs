//! The warm-up, which also finds how many calls make a run.

use std::time::{Duration, Instant};

use super::variant::Variant;
use crate::error::{Result, ensure};
use crate::perf::series::MOST_KEPT;

/// With fewer than eight, no comparison could reach its confidence.
pub(super) const LEAST_ROUNDS: usize = 10;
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
/// Several calls must take this many times as long as one, or noise alone could fill a run.
const LEAST_RISE: f64 = 1.5;
/// No loop that does anything gets through this many in the time of a run.
const MOST_CALLS: u64 = 1_000_000_000_000;

/// What one run of a variant is.
#[derive(Clone, Copy)]
pub(super) struct Batch {
    pub calls: u64,
    /// The untimed calls that go first, to fetch what the other variants have evicted.
    pub priming_calls: u64,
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

/// Warms up the variants, each of which has `seconds` for all `passes`.
pub(super) fn calibrate(
    variants: &mut [Variant<'_>],
    seconds: f64,
    passes: usize,
) -> Result<Vec<Batch>> {
    let timers = variants.iter_mut().map(|Variant { name, function, .. }| {
        let time = |calls| {
            let start = Instant::now();
            function(calls).map(|()| start.elapsed())
        };
        (name.as_str(), time)
    });
    choose_batches(timers.collect(), seconds, passes)
}

/// Each variant is a name, and a function that gives the time of some calls.
fn choose_batches(
    mut variants: Vec<(&str, impl FnMut(u64) -> Result<Duration>)>,
    seconds: f64,
    passes: usize,
) -> Result<Vec<Batch>> {
    let mut setups = Vec::new();
    for (name, time) in &mut variants {
        let mut setup = || time(0).map_err(|cause| cause.within(&name));
        setups.push(setup()?.min(setup()?).min(setup()?));
    }
    // One length for all, since on a busy machine a longer run is more often interrupted.
    let wanted = setups.iter().map(|&it| it * SETUP_FACTOR).fold(shortest_run(seconds), Ord::max);
    let warm_up = Duration::from_secs_f64(seconds * WARM_UP_SHARE);
    let each = variants.iter_mut().zip(&setups).map(|((name, time), &setup)| {
        calls_for(time, setup, wanted, warm_up).map_err(|cause| cause.within(name))
    });
    let found: Vec<_> = each.collect::<Result<_>>()?;

    let (first, _) = found[0];
    let longest_turn = time_for_rounds(seconds) / (LEAST_ROUNDS * passes) as u32;
    let batch = |(&(own, taken), setup): (&(u64, Duration), Duration)| {
        let is_quick = taken < BEYOND_CACHES;
        // Variants of like speed get the same number, so that all else is alike for them too.
        // One call that fills a run may be of any length.
        let is_like_first = is_quick && own > 1 && own <= 2 * first && first <= 2 * own;
        let calls = if is_like_first { first } else { own };
        // A walk through a table needs a whole run to refill the caches. It gets what fits in a
        // turn, beside the run and three set-ups.
        let fitting = longest_turn.saturating_sub(3 * setup).div_duration_f64(taken) * own as f64;
        let priming_calls = (fitting as u64).saturating_sub(calls).clamp(1, calls);
        Batch { calls, priming_calls: if is_quick && found.len() > 1 { priming_calls } else { 0 } }
    };
    Ok(found.iter().zip(setups).map(batch).collect())
}

/// The number of calls that take `wanted` or more beyond the `setup`, and the least that they took.
fn calls_for(
    mut time: impl FnMut(u64) -> Result<Duration>,
    setup: Duration,
    mut wanted: Duration,
    warm_up: Duration,
) -> Result<(u64, Duration)> {
    let (mut calls, mut long_enough, mut spent) = (1, 0, Duration::ZERO);
    let mut least = Duration::MAX;
    loop {
        let whole = time(calls)?;
        let taken = whole.saturating_sub(setup);
        spent += whole;
        if taken >= wanted {
            (long_enough, least) = (long_enough + 1, least.min(taken));
            let needed = if taken < BEYOND_INTERRUPTIONS { 3 } else { 2 };
            if long_enough >= needed && spent >= warm_up {
                return Ok((calls, least));
            }
            continue;
        }
        if calls == 1 {
            wanted = wanted.max(taken.mul_f64(LEAST_RISE));
        }
        ensure!(
            calls < MOST_CALLS,
            InvalidArgument,
            "its time does not grow with the number of calls; it ignores that number, or the \
             compiler has removed the work, whose result then needs a sink such as SLUICE_KEEP"
        );
        // A little more than enough, so that the next try is not just short again.
        let growth = (1.1 * wanted.div_duration_f64(taken)).min(MOST_GROWTH);
        (calls, long_enough, least) = ((calls as f64 * growth).ceil() as u64, 0, Duration::MAX);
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

    /// The calls and the priming calls of variants with these microseconds of set-up and for a call.
    fn batches(costs: &[(u64, u64)], passes: usize) -> Vec<(u64, u64)> {
        let timer = |&(setup, call): &(u64, u64)| {
            ("variant", move |calls| Ok(Duration::from_micros(setup + call * calls)))
        };
        let batches = choose_batches(costs.iter().map(timer).collect(), 0.4, passes).unwrap();
        batches.iter().map(|batch| (batch.calls, batch.priming_calls)).collect()
    }

    #[test]
    fn one_variants_setup_lengthens_the_runs_of_all() {
        for costs in [[(0, 1), (400, 1)], [(400, 1), (0, 1)]] {
            let found = batches(&costs, 1);
            assert!(found[0].0 >= 4000 && found[0].0 == found[1].0, "{found:?}");
        }
    }

    #[test]
    fn a_whole_run_primes_the_caches_unless_that_would_overrun_the_time() {
        assert_eq!(batches(&[(0, 100)], 1), [(3, 0)]);
        let unlike = batches(&[(0, 200), (0, 1), (0, 500_000), (0, 2_000_000)], 1);
        assert_eq!(unlike[..], [(2, 2), (unlike[1].0, unlike[1].0), (1, 1), (1, 0)]);

        // A turn may take 36 ms.
        let (calls, priming_calls) = batches(&[(2000, 10); 2], 1)[0];
        assert!((35_900..=36_000).contains(&(3 * 2000 + 10 * (calls + priming_calls))));
        assert_eq!(batches(&[(2000, 10); 2], 2)[0], (calls, 1));
    }

    #[test]
    fn an_interruption_does_not_pass_for_a_long_run() {
        let mut times = [1, 1, 50].map(Duration::from_millis).into_iter();
        let found =
            calls_for(|_| Ok(times.next().unwrap()), Duration::ZERO, SHORTEST_RUN, Duration::ZERO);
        assert_eq!(found.unwrap(), (1, Duration::from_millis(1)));
    }

    #[test]
    fn noise_does_not_pass_for_time_that_grows_with_the_calls() {
        // One call is just short of a run, and any more are just long enough.
        let time = |calls: u64| Ok(Duration::from_micros([0, 245, 255][calls.min(2) as usize]));
        let refusal = choose_batches(vec![("hoisted", time)], 0.4, 1).err().unwrap();
        assert!(refusal.to_string().contains("hoisted: its time does not grow"), "{refusal}");
    }
}
