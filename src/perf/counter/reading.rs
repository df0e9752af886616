//! From two snapshots to a count.

use std::ops::Range;

/// Two reads of one run are a little apart, so times that agree this well mean no turn was missed.
const WHOLE_SHARE: f64 = 0.995;

#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub count: u64,
    /// Nanoseconds for which the event was wanted, and for which it had a counter.
    pub enabled: u64,
    pub running: u64,
    pub failure: Option<&'static str>,
}

/// Where an event is in a snapshot.
#[derive(Clone, Debug)]
pub struct Counter {
    /// One for each kind of core.
    pub(super) slots: Range<usize>,
    /// A slot whose rise shows that GPU work went untimed.
    pub(super) gap: Option<usize>,
    pub(super) scale: f64,
    /// Whether kernel mode was left out because it was not permitted.
    pub is_user_only: bool,
    /// Whether only the counted thread can read it.
    pub is_for_owner: bool,
    /// What it counts on this CPU, where its name does not say.
    pub meaning: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rise {
    pub value: f64,
    /// The share of the time in which it was really counted.
    pub share: f64,
}

impl Counter {
    pub(super) fn new(slots: Range<usize>, scale: f64) -> Self {
        Self { slots, gap: None, scale, is_user_only: false, is_for_owner: false, meaning: None }
    }

    /// The count between two snapshots, scaled up if the event took turns with others.
    pub fn rise(&self, from: &[Reading], to: &[Reading]) -> Result<Rise, &'static str> {
        if self.gap.is_some_and(|slot| from[slot].count != to[slot].count) {
            return Err(
                "a queue has no timestamps, or its device lacks hostQueryReset; enable that",
            );
        }
        let (mut count, mut share) = (0, 0.0);
        for (from, to) in from[self.slots.clone()].iter().zip(&to[self.slots.clone()]) {
            from.failure.or(to.failure).map_or(Ok(()), Err)?;
            count += to.count.saturating_sub(from.count);
            let enabled = to.enabled.saturating_sub(from.enabled);
            let running = to.running.saturating_sub(from.running);
            share += if enabled == 0 || running == enabled {
                1.0
            } else {
                running as f64 / enabled as f64
            };
        }
        if share == 0.0 {
            return Err(
                "the CPU had no counter free for it; count fewer events, or a longer region",
            );
        }
        // Most counts need no division, which would be a part of each stop's cost.
        let value = count as f64 * self.scale;
        Ok(if share < WHOLE_SHARE {
            Rise { value: value / share, share }
        } else {
            Rise { value, share: 1.0 }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rise(parts: &[(u64, u64, u64)]) -> Result<Rise, &'static str> {
        let from = Reading { count: 100, enabled: 10, running: 10, failure: None };
        let to = |&(count, enabled, running)| Reading {
            count: 100 + count,
            enabled: 10 + enabled,
            running: 10 + running,
            failure: None,
        };
        let to: Vec<_> = parts.iter().map(to).collect();
        Counter::new(0..parts.len(), 1.0).rise(&vec![from; parts.len()], &to)
    }

    #[test]
    fn a_shared_counter_is_scaled_and_a_starved_one_is_no_zero() {
        assert_eq!(rise(&[(50, 40, 10)]), Ok(Rise { value: 200.0, share: 0.25 }));
        assert!(rise(&[(0, 40, 0)]).is_err());
    }

    #[test]
    fn kinds_of_core_are_summed_before_any_scaling() {
        assert_eq!(rise(&[(30, 40, 10), (70, 40, 30)]), Ok(Rise { value: 100.0, share: 1.0 }));
        assert_eq!(rise(&[(0, 44, 0), (70, 40, 40)]), Ok(Rise { value: 70.0, share: 1.0 }));
        assert_eq!(rise(&[(30, 40, 10), (20, 40, 10)]), Ok(Rise { value: 100.0, share: 0.5 }));
    }
}
