//! Cuts large matrices into pieces of whole rows, which then stream as weights of their own.

use super::types::{StreamConfig, Weight};
use crate::error::{Result, ensure};

/// One piece in use, one arriving, and room for what wrapping around leaves unused.
const PIECES_IN_RING: u64 = 3;
/// Pieces of a multiple of this many rows leave no tile of a kernel half empty.
const TILE_ROWS: u64 = 128;

/// The pieces of all weights in order, each with its weight's index.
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
    let given = config.ring_buffers.iter().map(crate::Buffer::size);
    let ring = given.chain(config.ring_size).chain(config.budget).min();
    let limit = ring.map_or(largest_buffer, |ring| largest_buffer.min(ring / PIECES_IN_RING));
    let mut pieces = Vec::with_capacity(weights.len());
    for (index, &Weight { data, size }) in weights.iter().enumerate() {
        let row = config.row_sizes.get(index).copied().unwrap_or(0);
        ensure!(
            row == 0 || size.is_multiple_of(row),
            InvalidArgument,
            "weight {index} has {size} bytes, which are not whole rows of {row}"
        );
        if row == 0 || size <= limit || config.on_demand.contains(&index) {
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
    use super::rows_in_a_piece;

    #[test]
    fn pieces_are_even_and_within_their_limit() {
        assert_eq!(
            [(1000, 900), (1000, 130), (10, 9), (10, 0)].map(|(r, m)| rows_in_a_piece(r, m)),
            [512, 128, 5, 1]
        );
    }
}
