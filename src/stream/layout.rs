//! Divides a budget between the ring and resident weights: a pure function of the sizes.

use crate::error::{Result, ensure};
use crate::settings::format_size;

/// A ring this large rides out a few milliseconds of uneven compute at PCIe 5 speed.
pub(super) const LEAST_DEFAULT_RING: u64 = 256 << 20;
/// One weight in use, one arriving, and room for what wrapping around leaves unused.
pub(super) const WEIGHTS_IN_DEFAULT_RING: u64 = 3;

pub(super) struct Demand<'a> {
    /// Each weight's size, or zero for one that needs no room.
    pub sizes: &'a [u64],
    /// The host's number for each, where weights have been cut and so the index is not.
    pub numbers: &'a [usize],
    pub budget: Option<u64>,
    /// Whether spare budget may keep weights.
    pub resident: bool,
    pub ring_size: Option<u64>,
    /// The sizes of the host's own ring buffers, if it has any.
    pub given_ring: &'a [u64],
    pub alignment: u64,
    pub largest_buffer: u64,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Layout {
    pub budget: u64,
    pub ring_buffers: Vec<u64>,
    pub resident_buffers: Vec<u64>,
    /// For each weight that is resident, its buffer and offset.
    pub homes: Vec<Option<(usize, u64)>>,
}

impl Demand<'_> {
    /// Where a weight of `size` ends if it is placed after `end`.
    fn append(&self, end: u64, size: u64) -> u64 {
        let start = end.checked_next_multiple_of(self.alignment).unwrap_or(u64::MAX);
        if size == 0 { end } else { start.saturating_add(size) }
    }
}

impl Layout {
    pub fn new(demand: &Demand<'_>) -> Result<Self> {
        let sizes = demand.sizes;
        let largest_buffer = demand.largest_buffer;
        let (biggest, largest) = sizes
            .iter()
            .copied()
            .enumerate()
            .max_by_key(|&(i, size)| (size, !i))
            .unwrap_or_default();
        let biggest = demand.numbers.get(biggest).copied().unwrap_or(biggest);
        let total = sizes.iter().fold(0, |end, &size| demand.append(end, size));
        ensure!(
            largest <= largest_buffer,
            InvalidArgument,
            "weight {biggest} takes {largest} bytes, and this device's limit for one buffer is {largest_buffer}; split it, or give its row size unless it is on demand"
        );
        let given = demand.given_ring.iter().copied().reduce(u64::saturating_add);
        if let Some(given) = given {
            ensure!(
                demand.ring_size.is_none(),
                InvalidArgument,
                "give either a ring size or ring buffers"
            );
            ensure!(
                demand.budget.is_none_or(|budget| given <= budget),
                InvalidArgument,
                "the ring buffers have {given} bytes, more than the budget"
            );
            let smallest = demand.given_ring.iter().copied().min().unwrap_or(0);
            ensure!(
                largest <= smallest,
                InvalidArgument,
                "weight {biggest} takes {largest} bytes, and a ring buffer has only {smallest}"
            );
        }
        let wanted_ring = given
            .or(demand.ring_size)
            .unwrap_or((largest * WEIGHTS_IN_DEFAULT_RING).max(LEAST_DEFAULT_RING));
        let budget = demand.budget.unwrap_or(wanted_ring);
        for (what, limit) in [("budget", budget), ("ring", wanted_ring)] {
            ensure!(
                largest <= limit,
                InvalidArgument,
                "weight {biggest} takes {largest} bytes ({}), more than the {what} of {limit}; raise the {what}, split the weight, or give its row size unless it is on demand",
                format_size(largest)
            );
        }

        let mut layout = Self { budget, homes: vec![None; sizes.len()], ..Self::default() };
        if demand.resident {
            let spare = if total <= budget && given.is_none() {
                total
            } else {
                budget.saturating_sub(wanted_ring).min(total)
            };
            layout.settle(demand, total, spare);
        }
        let resident: u64 = layout.resident_buffers.iter().sum();
        if given.is_some() {
            layout.ring_buffers = demand.given_ring.to_vec();
        } else if sizes.iter().zip(&layout.homes).any(|(&size, home)| size > 0 && home.is_none()) {
            // The stream looks one pass ahead at most, so more room than this would lie idle.
            let useful = total.saturating_sub(resident).saturating_add(2 * largest);
            let limit = demand.ring_size.unwrap_or(u64::MAX).min(budget - resident);
            layout.ring_buffers = split(limit.min(useful), largest, largest_buffer);
        }
        Ok(layout)
    }

    /// Spreads the resident weights evenly over the pass, so that the link has work all along.
    fn settle(&mut self, demand: &Demand<'_>, total: u64, spare: u64) {
        let (mut passed, mut kept) = (0, 0);
        for (home, &size) in self.homes.iter_mut().zip(demand.sizes) {
            passed = demand.append(passed, size);
            let earned = u128::from(passed) * u128::from(spare) / u128::from(total.max(1));
            if size == 0 || u128::from(demand.append(kept, size)) > earned {
                continue;
            }
            kept = demand.append(kept, size);
            if self
                .resident_buffers
                .last()
                .is_none_or(|&end| demand.append(end, size) > demand.largest_buffer)
            {
                self.resident_buffers.push(0);
            }
            let buffer = self.resident_buffers.len() - 1;
            let end = &mut self.resident_buffers[buffer];
            *end = demand.append(*end, size);
            *home = Some((buffer, *end - size));
        }
    }
}

/// Cuts the ring into buffers that each hold the largest weight.
fn split(size: u64, largest_weight: u64, largest_buffer: u64) -> Vec<u64> {
    let count = size.div_ceil(largest_buffer);
    let even = size / count;
    if even >= largest_weight {
        vec![even; count as usize]
    } else {
        vec![largest_buffer; count as usize - 1]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn demand(sizes: &[u64], budget: u64) -> Demand<'_> {
        Demand {
            sizes,
            numbers: &[],
            budget: Some(budget),
            resident: true,
            ring_size: None,
            given_ring: &[],
            alignment: 16,
            largest_buffer: 1 << 32,
        }
    }

    #[test]
    fn weights_that_all_fit_need_no_ring() {
        let layout = Layout::new(&demand(&[32, 0, 64], 96)).unwrap();
        assert_eq!(layout.homes, [Some((0, 0)), None, Some((0, 32))]);
        assert!(layout.ring_buffers.is_empty());
    }

    #[test]
    fn spare_budget_keeps_weights_from_all_over_the_pass() {
        let layout = Layout::new(&Demand { ring_size: Some(48), ..demand(&[16; 12], 96) }).unwrap();
        let resident: Vec<_> = (0..12).filter(|&i| layout.homes[i].is_some()).collect();
        assert_eq!((resident, layout.ring_buffers), (vec![3, 7, 11], vec![48]));
    }

    #[test]
    fn a_ring_past_the_allocation_limit_spans_buffers() {
        let sizes = [1 << 30; 40];
        let layout = Layout::new(&Demand { resident: false, ..demand(&sizes, 9 << 30) }).unwrap();
        assert_eq!(layout.ring_buffers, [3 << 30; 3]);
    }

    #[test]
    fn a_weight_over_the_budget_is_named() {
        let message = Layout::new(&demand(&[16, 128, 16], 100)).unwrap_err().to_string();
        assert!(
            message.contains("weight 1 takes 128 bytes") && message.contains("budget of 100"),
            "{message}"
        );
    }

    proptest! {
        #[test]
        fn the_budget_holds_and_every_weight_has_room(
            sizes in prop::collection::vec(0u64..640, 0..30),
            extra in 0u64..9000, ring_extra in prop::option::of(0u64..2000), resident: bool, limit in 640u64..3000,
        ) {
            let largest = sizes.iter().copied().max().unwrap_or(0);
            let ring_size = ring_extra.map(|extra| largest + extra);
            let layout = Layout::new(&Demand { resident, ring_size, largest_buffer: limit, ..demand(&sizes, largest + extra) }).unwrap();
            let buffers = [&layout.ring_buffers[..], &layout.resident_buffers[..]].concat();
            prop_assert!(buffers.iter().sum::<u64>() <= largest + extra);
            prop_assert!(buffers.iter().all(|&size| size <= limit));
            for (&size, home) in sizes.iter().zip(&layout.homes) {
                prop_assert!(home.is_none_or(|(buffer, at)| at % 16 == 0 && at + size <= layout.resident_buffers[buffer]));
                prop_assert!(size == 0 || home.is_some() || layout.ring_buffers.first() >= Some(&size));
            }
        }
    }
}
