//! Cuts large matrices into pieces of whole rows, which then stream as weights of their own.

use std::collections::HashSet;

use super::layout::{LEAST_DEFAULT_RING, WEIGHTS_IN_DEFAULT_RING};
use super::types::{StreamConfig, Weight};
use crate::error::{Result, ensure};

/// Pieces of a multiple of this many rows leave no tile of a kernel half empty.
const TILE_ROWS: u64 = 128;

/// The pieces of all weights in order, each with its weight's index. On-demand weights stay whole.
pub(super) fn cut(
    weights: &[Weight],
    config: &StreamConfig,
    largest_buffer: u64,
) -> Result<Vec<(usize, Weight)>> {
    ensure!(
        [0, weights.len()].contains(&config.row_sizes.len()),
        InvalidArgument,
        "there are {} row sizes for {} weights",
        config.row_sizes.len(),
        weights.len()
    );
    let given = config.ring_buffers.iter().map(crate::Buffer::size).chain(config.ring_size).min();
    // Otherwise the ring is made to suit the pieces, and leaves the rest to resident weights.
    let ring = given.or(config.budget.filter(|_| config.no_resident)).unwrap_or(LEAST_DEFAULT_RING);
    let limit =
        largest_buffer.min(ring.min(config.budget.unwrap_or(ring)) / WEIGHTS_IN_DEFAULT_RING);
    let on_demand: HashSet<_> = config.on_demand.iter().collect();
    let mut pieces = Vec::with_capacity(weights.len());
    for (index, &Weight { data, size }) in weights.iter().enumerate() {
        let row = config.row_sizes.get(index).copied().unwrap_or(0);
        ensure!(
            row == 0 || size.is_multiple_of(row),
            InvalidArgument,
            "weight {index} has {size} bytes, which are not whole rows of {row}"
        );
        if row == 0 || size <= limit || on_demand.contains(&index) {
            pieces.push((index, weights[index]));
            continue;
        }
        let step = rows_in_a_piece(size / row, limit / row) * row;
        let piece =
            |at: u64| Weight { data: data.wrapping_add(at as usize), size: step.min(size - at) };
        pieces.extend((0..size).step_by(step as usize).map(|at| (index, piece(at))));
    }
    Ok(pieces)
}

/// Makes the pieces about equal, so that the last is no sliver.
fn rows_in_a_piece(rows: u64, most: u64) -> u64 {
    let unit = if most >= TILE_ROWS { TILE_ROWS } else { 1 };
    let most = (most / unit * unit).max(1);
    rows.div_ceil(rows.div_ceil(most)).next_multiple_of(unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_are_even_and_within_their_limit() {
        assert_eq!(
            [(1000, 900), (1000, 130), (10, 9), (10, 0)].map(|(r, m)| rows_in_a_piece(r, m)),
            [512, 128, 5, 1]
        );
    }

    #[test]
    fn pieces_leave_most_of_a_large_budget_to_resident_weights() {
        let weights = [Weight { data: std::ptr::null(), size: 200 << 20 }];
        let config =
            StreamConfig { budget: Some(600 << 20), row_sizes: vec![4096], ..Default::default() };
        let count = |config: &StreamConfig| cut(&weights, config, u64::MAX).unwrap().len();
        assert_eq!([count(&config), count(&StreamConfig { no_resident: true, ..config })], [3, 1]);
    }
}
