//! The bytes of a tensor that a router's choices need, for experts that no cache serves.

use std::ops::Range;

use crate::ggml::EXPERT_PADDING;

/// For each expert, whether a router has chosen it for any token.
pub struct Chosen(Vec<bool>);

impl Chosen {
    /// Reads a tensor of 32-bit numbers, with a row for each token. A number that is none of the
    /// `count` experts' is left to the kernel, as it is with weights on the GPU.
    pub fn read(bytes: &[u8], extents: [usize; 4], strides: [usize; 4], count: usize) -> Self {
        let mut chosen = vec![false; count];
        for row in 0..extents[1] {
            for column in 0..extents[0] {
                let number = bytes
                    .get(row * strides[1] + column * strides[0]..)
                    .and_then(<[u8]>::first_chunk);
                if let Some(expert) =
                    number.and_then(|&n| chosen.get_mut(u32::from_ne_bytes(n) as usize))
                {
                    *expert = true;
                }
            }
        }
        Self(chosen)
    }

    /// The bytes of these experts, in a tensor of `size` bytes. The runs rise, and do not overlap.
    pub fn runs(&self, bytes_each: u64, size: u64) -> Vec<Range<u64>> {
        let (mut runs, mut start) = (Vec::new(), 0);
        for neighbours in self.0.chunk_by(|this, next| this == next) {
            let end = start + neighbours.len() as u64 * bytes_each;
            if neighbours[0] {
                runs.push(start.min(size)..(end + bytes_each.min(EXPERT_PADDING)).min(size));
            }
            start = end;
        }
        runs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_share_a_run_and_its_padding() {
        // Two choices of each row of three are in use, as in a view of sorted scores.
        let numbers = [0, 3, 5, 7, 2, 6, -1, 8].map(i32::to_ne_bytes).concat();
        let chosen = Chosen::read(&numbers, [2, 3, 1, 1], [4, 12, 36, 36], 8);
        assert_eq!(chosen.runs(3000, 24_000), [0..3512, 6000..12_512, 21_000..24_000]);
        assert_eq!(chosen.runs(10, 80), [0..20, 20..50, 70..80]);
    }
}
