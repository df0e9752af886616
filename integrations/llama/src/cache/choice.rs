//! `--expert-cache auto`: times real batches with and without the cache, and keeps the faster way.
//!
//! The way in use earns credit for the time that it saves, and is left when that runs out. The other
//! is tried again now and then, since routing changes and a first trial finds everything cold.

/// The first batch after a change may compile kernels or fault pages in, and is not counted.
const UNCOUNTED: u32 = 1;
/// The CPU has nothing to warm up, so a trial of it takes just this many.
const CPU_TRIAL: u32 = 3;
/// In batches of the other way: what the cache may lose while it first fills, and the most credit.
const FIRST_CREDIT: f64 = 8.0;
const MOST_CREDIT: f64 = 64.0;
/// The share of all time that later trials may lose.
const TRIAL_SHARE: f64 = 0.01;
const CLEAR_LEAD: f64 = 1.25;
/// Each batch moves an estimate by this much of the difference.
const SMOOTHING: f64 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Cpu,
    Cache,
}

/// For batches of about one size. All times are seconds for each token.
#[derive(Clone)]
pub struct Choice {
    way: Way,
    /// The recent time of each way, once it has been measured.
    estimates: [Option<f64>; 2],
    /// The batches and the time since the way was changed.
    batches: u32,
    elapsed: f64,
    credit: f64,
    /// Each trial waits twice as long as the last, and lets the cache warm up for longer.
    trials: i32,
}

impl Default for Choice {
    fn default() -> Self {
        Self {
            way: Way::Cpu,
            estimates: [None; 2],
            batches: 0,
            elapsed: 0.0,
            credit: 0.0,
            trials: 0,
        }
    }
}

impl Choice {
    pub fn way(&self) -> Way {
        self.way
    }

    /// Whether the cache has been so much faster, for so long, that no trial could turn that round.
    pub fn has_cpu_lost(&self) -> bool {
        let [Some(cpu), Some(cache)] = self.estimates else { return false };
        self.way == Way::Cache && cpu > CLEAR_LEAD * cache && self.credit > MOST_CREDIT / 2.0 * cpu
    }

    /// A start for batches of another size.
    pub fn like(&self) -> Self {
        Self { batches: 0, elapsed: 0.0, trials: 0, ..*self }
    }

    /// Takes the time of a batch that went the current way.
    pub fn note(&mut self, seconds: f64) {
        self.batches += 1;
        if self.batches <= UNCOUNTED {
            return;
        }
        let (counted, is_cpu) = (self.batches - UNCOUNTED, self.way == Way::Cpu);
        let estimate = self.estimates[self.way as usize].filter(|_| counted > 1);
        let own = estimate.map_or(seconds, |known| known + SMOOTHING * (seconds - known));
        self.estimates[self.way as usize] = Some(own);
        self.elapsed += seconds;
        if is_cpu && counted < CPU_TRIAL {
            return;
        }
        let Some(other) = self.estimates[usize::from(is_cpu)] else {
            return self.change(FIRST_CREDIT * own);
        };
        self.credit = (self.credit + other - seconds).min(MOST_CREDIT * other);
        let patience = 2f64.powi(self.trials);
        let grant = if is_cpu { patience * FIRST_CREDIT * own } else { 0.0 };
        let trial_cost =
            f64::from(UNCOUNTED + CPU_TRIAL) * (other - own).max(0.0) + FIRST_CREDIT * own;
        if own > other && self.credit < own - other {
            self.change(FIRST_CREDIT * other);
        } else if TRIAL_SHARE * self.elapsed > patience * trial_cost {
            self.trials += 1;
            self.change(grant);
        }
    }

    fn change(&mut self, credit: f64) {
        self.way = if self.way == Way::Cpu { Way::Cache } else { Way::Cpu };
        (self.batches, self.elapsed, self.credit) = (0, 0.0, credit);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mean time of a token. `cache` takes the tokens in all, and those that went through it.
    fn mean_time(tokens: u32, cpu: impl Fn(u32) -> f64, cache: impl Fn(u32, u32) -> f64) -> f64 {
        let (mut choice, mut cached, mut total) = (Choice::default(), 0, 0.0);
        for token in 0..tokens {
            cached += u32::from(choice.way() == Way::Cache);
            let seconds = if choice.way() == Way::Cpu { cpu(token) } else { cache(token, cached) };
            choice.note(seconds);
            total += seconds;
        }
        total / f64::from(tokens)
    }

    #[test]
    fn a_cache_that_loses_costs_little() {
        for slower in [1.02, 1.1, 1.5, 3.0, 8.0] {
            for tokens in [600, 5000, 100_000] {
                assert!(mean_time(tokens, |_| 1.0, |_, _| slower) < 1.03, "{slower} {tokens}");
            }
        }
    }

    #[test]
    fn a_cache_that_wins_is_kept_through_slow_tokens() {
        let bursty = |token: u32, _| if token % 100 > 94 { 3.0 } else { 0.2 };
        assert!(mean_time(10_000, |_| 1.0, bursty) < 1.03 * 0.34);
    }

    #[test]
    fn a_cache_that_wins_only_once_it_is_warm_is_found() {
        let warming = |_, cached: u32| 0.6 + 1.4 * (-f64::from(cached) / 30.0).exp();
        assert!(mean_time(20_000, |_| 1.0, warming) < 0.7);
    }

    #[test]
    fn a_cpu_that_was_only_slow_at_first_is_found() {
        assert!(mean_time(50_000, |token| if token < 5 { 5.0 } else { 1.0 }, |_, _| 1.5) < 1.05);
    }

    #[test]
    fn the_cpu_has_only_lost_to_a_clear_and_lasting_lead() {
        let has_lost = |(cache, tokens)| {
            let mut choice = Choice::default();
            (0..tokens)
                .for_each(|_| choice.note(if choice.way() == Way::Cpu { 1.0 } else { cache }));
            choice.has_cpu_lost()
        };
        assert_eq!([(0.5, 20), (0.5, 100), (0.9, 600)].map(has_lost), [false, true, false]);
    }

    #[test]
    fn a_cache_that_begins_to_lose_is_left() {
        let worsening = |token, _| if token < 1000 { 0.9 } else { 2.0 };
        assert!(mean_time(5000, |_| 1.0, worsening) < 1.02);
    }
}
