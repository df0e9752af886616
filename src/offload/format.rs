//! How weights are stored. Each format is a file in `shaders/formats`.

use std::fmt;

use crate::error::{Result, ensure, error};

/// The macros of a format's file, which `docs/matmul.md` describes.
struct Properties {
    ggml_type: u32,
    block_weights: u64,
    block_bytes: u64,
    alignment: u64,
    table_bytes: u32,
    partner: u32,
}

// `WeightType`, `ALL` and `properties`, from `shaders/properties.rs`.
include!(concat!(env!("OUT_DIR"), "/weight_type.rs"));

impl WeightType {
    /// Every type, in the order of their numbers.
    pub fn all() -> impl Iterator<Item = Self> {
        ALL.iter().copied()
    }

    /// The type that has this number in ggml and in GGUF files, if Sluice has it.
    pub fn from_ggml(number: u32) -> Option<Self> {
        Self::all().find(|&kind| properties(kind).ggml_type == number)
    }

    /// The weights in a block. A row has whole blocks.
    pub fn block_length(self) -> u64 {
        properties(self).block_weights
    }

    /// The bytes of a block.
    pub fn block_size(self) -> u64 {
        properties(self).block_bytes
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
        properties(self).alignment
    }

    /// Whether the decoder loads 8 or 16 bytes at once, where the matrix starts on a multiple of 16.
    pub(super) fn has_wide_loads(self) -> bool {
        self.block_length() == 1 || self.block_size().is_multiple_of(8)
    }

    /// The shared memory that the decoder's code tables take in every kernel.
    pub(super) fn table_bytes(self) -> u32 {
        properties(self).table_bytes
    }

    /// Whether the decoder's runs come in pairs that share their loads.
    pub(super) fn has_partners(self) -> bool {
        properties(self).partner != 0
    }
}

impl fmt::Display for WeightType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_uppercase())
    }
}
