//! How weights are stored. Each format has a row here, and a decoder in `shaders/formats`.

use std::fmt;

use crate::error::{Result, ensure, error};

/// How weights are stored. Quantised types are laid out as in GGUF. The numbers are the C header's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(non_camel_case_types, reason = "these are the formats' names")]
pub enum WeightType {
    /// IEEE single precision.
    F32 = 1,
    /// IEEE half precision.
    F16 = 2,
    /// Bfloat16.
    Bf16 = 3,
    /// 8 bits, with a scale for every 32 weights.
    Q8_0 = 4,
    /// 4 bits, with a scale for every 32 weights.
    Q4_0 = 5,
    /// 4 bits, with a scale and a shift for every 32 weights.
    Q4_K = 6,
    /// 5 bits, likewise.
    Q5_K = 7,
    /// 6 bits, with a scale for every 16 weights.
    Q6_K = 8,
    /// Floats of 4 bits, with an exponent for every 32 weights.
    Mxfp4 = 9,
}

/// Each type in the order of their numbers, with the weights and the bytes of a block.
const BLOCKS: [(WeightType, u64, u64); 9] = [
    (WeightType::F32, 1, 4),
    (WeightType::F16, 1, 2),
    (WeightType::Bf16, 1, 2),
    (WeightType::Q8_0, 32, 34),
    (WeightType::Q4_0, 32, 18),
    (WeightType::Q4_K, 256, 144),
    (WeightType::Q5_K, 256, 176),
    (WeightType::Q6_K, 256, 210),
    (WeightType::Mxfp4, 32, 17),
];

impl WeightType {
    /// Every type.
    pub fn all() -> impl Iterator<Item = Self> {
        BLOCKS.into_iter().map(|(kind, ..)| kind)
    }

    /// The weights in a block. A row has whole blocks.
    pub fn block_length(self) -> u64 {
        BLOCKS[self as usize - 1].1
    }

    /// The bytes of a block.
    pub fn block_size(self) -> u64 {
        BLOCKS[self as usize - 1].2
    }

    /// The bytes of a row.
    pub fn row_size(self, columns: u64) -> Result<u64> {
        let length = self.block_length();
        ensure!(
            columns.is_multiple_of(length),
            InvalidArgument,
            "a row of {self} has a multiple of {length} columns, and not {columns}"
        );
        let size = (columns / length).checked_mul(self.block_size());
        size.ok_or_else(|| error!(InvalidArgument, "the size of {columns} columns overflows"))
    }

    /// What a matrix's offset must be a multiple of.
    pub(super) fn alignment(self) -> u64 {
        if self == Self::F32 { 4 } else { 2 - self.block_size() % 2 }
    }

    /// Whether the decoder loads 16 bytes at once, where the matrix starts on a multiple of that.
    pub(super) fn has_wide_loads(self) -> bool {
        self.block_length() == 1 || self.block_size().is_multiple_of(16)
    }
}

impl fmt::Display for WeightType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_uppercase())
    }
}
