//! Cuts a matmul into dispatches that keep within the device's binding and grid limits.

use std::ops::Range;

use crate::error::{Result, ensure};

/// The most that one dispatch may cover.
pub(super) struct Bounds {
    /// Bytes in one binding.
    pub bytes: u64,
    pub rows: u64,
    pub tokens: u64,
}

pub(super) struct Shape {
    pub rows: u64,
    pub columns: u64,
    pub tokens: u64,
    pub row_bytes: u64,
    /// The length of a line of y, of which these rows may be a part.
    pub y_stride: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Block {
    pub rows: Range<u64>,
    pub tokens: Range<u64>,
}

impl Block {
    /// From its first row in its first token to its last row in its last.
    pub fn bytes_of_y(&self, stride: u64) -> Range<u64> {
        let Self { rows, tokens } = self;
        (tokens.start * stride + rows.start) * 4..((tokens.end - 1) * stride + rows.end) * 4
    }
}

pub(super) fn cut(shape: &Shape, bounds: &Bounds) -> Result<Vec<Block>> {
    if shape.rows == 0 || shape.tokens == 0 {
        return Ok(Vec::new());
    }
    let floats = bounds.bytes / 4;
    ensure!(
        shape.columns <= floats,
        Unsupported,
        "a row of {} columns is more than this device can bind; the limit is {floats}",
        shape.columns
    );
    let columns = shape.columns.max(1);
    let rows = (bounds.bytes / shape.row_bytes.max(1)).min(floats).min(bounds.rows).min(shape.rows);
    let tokens = (floats / columns).min((floats - rows) / shape.y_stride + 1).min(bounds.tokens);
    let steps = |total: u64, step: u64| {
        (0..total).step_by(step as usize).map(move |at| at..total.min(at + step))
    };
    let in_rows = |rows: Range<u64>| {
        steps(shape.tokens, tokens).map(move |tokens| Block { rows: rows.clone(), tokens })
    };
    Ok(steps(shape.rows, rows).flat_map(in_rows).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn blocks_cover_y_once_and_keep_within_the_bounds(
            rows in 1u64..60, columns in 0u64..30, tokens in 1u64..20, half: bool, bytes in 120u64..2000, most in 1u64..70,
        ) {
            let weight_size = if half { 2 } else { 4 };
            let blocks = cut(&Shape { rows, columns, tokens, row_bytes: columns * weight_size, y_stride: rows }, &Bounds { bytes, rows: most, tokens: most }).unwrap();
            let mut covered = vec![0; (rows * tokens) as usize];
            for block in blocks {
                let (height, width) = (block.rows.end - block.rows.start, block.tokens.end - block.tokens.start);
                prop_assert!(height.max(width) <= most);
                prop_assert!(height * columns * weight_size <= bytes && width * columns * 4 <= bytes);
                prop_assert!(((width - 1) * rows + height) * 4 <= bytes);
                for token in block.tokens {
                    block.rows.clone().for_each(|row| covered[(token * rows + row) as usize] += 1);
                }
            }
            prop_assert!(covered.iter().all(|&times| times == 1));
        }
    }
}
