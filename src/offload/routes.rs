//! Sorts tokens by expert, and lays out the tiles that the shaders' `routes` hold.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::error::{Result, error};

/// For each expert in use, the rising places in `ids` that name it. A place is also a line of y.
pub(super) type Choices = BTreeMap<u64, Vec<u64>>;

pub(super) fn sort_by_expert(ids: &[i32], per_token: u64, expert_count: u64) -> Result<Choices> {
    let mut choices = Choices::new();
    for (place, &id) in (0..).zip(ids) {
        let expert = u64::try_from(id).ok().filter(|&expert| expert < expert_count);
        let expert = expert.ok_or_else(|| {
            let token = place / per_token;
            error!(InvalidArgument, "token {token} names expert {id}, and there are {expert_count}")
        })?;
        choices.entry(expert).or_default().push(place);
    }
    Ok(choices)
}

/// The lines of y that one binding holds, and how they find their lines of x.
pub(super) struct Lines {
    pub of_y: Range<u64>,
    pub y_for_each_x: u64,
}

impl Lines {
    pub fn of_x(&self) -> Range<u64> {
        self.of_y.start / self.y_for_each_x..self.of_y.end.div_ceil(self.y_for_each_x)
    }

    /// Those of the rising `places` that are among these lines.
    pub fn among<'a>(&self, places: &'a [u64]) -> &'a [u64] {
        let [start, end] =
            [self.of_y.start, self.of_y.end].map(|edge| places.partition_point(|&p| p < edge));
        &places[start..end]
    }
}

/// Up to a tile's worth of places, with where their expert's rows begin in the binding.
pub(super) struct Tile<'a> {
    pub w_start: u32,
    pub places: &'a [u64],
}

/// Adds one dispatch's tiles to `words`, and gives where they begin.
pub(super) fn append(words: &mut Vec<u32>, tiles: &[Tile<'_>], lines: &Lines) -> u32 {
    let (start, first_x) = (words.len(), lines.of_x().start);
    let mut tokens_at = start + 3 * tiles.len();
    for Tile { w_start, places } in tiles {
        words.extend([*w_start, tokens_at as u32, places.len() as u32]);
        tokens_at += 2 * places.len();
    }
    for place in tiles.iter().flat_map(|tile| tile.places) {
        words.extend(
            [place / lines.y_for_each_x - first_x, place - lines.of_y.start].map(|n| n as u32),
        );
    }
    start as u32
}
