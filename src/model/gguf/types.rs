//! The types of tensors in GGUF.

use crate::offload::WeightType;

/// A type by its number in ggml: its name, and the weights and the bytes of its block.
pub(super) fn describe(number: u32) -> Option<(String, u64, u64)> {
    if let Some(kind) = WeightType::from_ggml(number) {
        return Some((kind.to_string(), kind.block_length(), kind.block_size()));
    }
    let (name, block_length, block_size) = match number {
        9 => ("Q8_1", 32, 36),
        15 => ("Q8_K", 256, 292),
        19 => ("IQ1_S", 256, 50),
        24 => ("I8", 1, 1),
        25 => ("I16", 1, 2),
        26 => ("I32", 1, 4),
        27 => ("I64", 1, 8),
        28 => ("F64", 1, 8),
        29 => ("IQ1_M", 256, 56),
        34 => ("TQ1_0", 256, 54),
        35 => ("TQ2_0", 256, 66),
        41 => ("Q1_0", 128, 18),
        42 => ("Q2_0", 64, 18),
        43 => ("F8_E4M3", 1, 1),
        _ => return None,
    };
    Some((name.into(), block_length, block_size))
}
