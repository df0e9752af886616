//! Weights as numbers, for the CPU's reference. Each block is read weight by weight.

use half::{bf16, f16};
use sluice::WeightType;

pub(super) fn row(kind: WeightType, bytes: &[u8]) -> Vec<f32> {
    match kind {
        WeightType::F32 => decode(kind, bytes, |b, _| f32::from_le_bytes([b[0], b[1], b[2], b[3]])),
        WeightType::F16 => decode(kind, bytes, |b, _| half(b)),
        WeightType::Bf16 => decode(kind, bytes, |b, _| bf16::from_le_bytes([b[0], b[1]]).to_f32()),
        WeightType::Q8_0 => decode(kind, bytes, |b, k| half(b) * f32::from(b[2 + k] as i8)),
        WeightType::Q4_0 => {
            decode(kind, bytes, |b, k| half(b) * (f32::from(nibble(&b[2..], k, 16)) - 8.0))
        }
        WeightType::Q4_K => decode(kind, bytes, |b, k| with_scales(b, k, nibble(&b[16..], k, 32))),
        WeightType::Q5_K => decode(kind, bytes, |b, k| {
            with_scales(b, k, nibble(&b[48..], k, 32) | (b[16 + k % 32] >> (k / 32) & 1) << 4)
        }),
        WeightType::Q6_K => decode(kind, bytes, |b, k| {
            let upper = b[128 + k / 128 * 32 + k % 32] >> (k / 32 % 4 * 2) & 3;
            let code = f32::from(nibble(b, k, 64) | upper << 4) - 32.0;
            half(&b[208..]) * f32::from(b[192 + k / 16] as i8) * code
        }),
        WeightType::Mxfp4 => decode(kind, bytes, |b, k| {
            let code = usize::from(nibble(&b[1..], k, 16));
            let size = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][code % 8]
                * 2f64.powi(i32::from(b[0]) - 127);
            (if code < 8 { size } else { -size }) as f32
        }),
        other => unreachable!("no reader gives {other}"),
    }
}

/// `weight` takes a block and a column in it.
fn decode(kind: WeightType, bytes: &[u8], weight: impl Fn(&[u8], usize) -> f32) -> Vec<f32> {
    let (blocks, length) = (bytes.chunks(kind.block_size() as usize), kind.block_length() as usize);
    let mut row = Vec::with_capacity(blocks.len() * length);
    blocks.for_each(|block| row.extend((0..length).map(|k| weight(block, k))));
    row
}

fn half(bytes: &[u8]) -> f32 {
    f16::from_le_bytes([bytes[0], bytes[1]]).to_f32_const()
}

/// Code `k`, where each `span` bytes hold that many codes in their lower halves, and then as many.
fn nibble(bytes: &[u8], k: usize, span: usize) -> u8 {
    bytes[k / (2 * span) * span + k % span] >> (k / span % 2 * 4) & 15
}

fn with_scales(block: &[u8], k: usize, code: u8) -> f32 {
    let (packed, group) = (&block[4..16], k / 32);
    let [scale, shift] = [0, 4].map(|side| match group {
        0..4 => packed[side + group] & 63,
        _ => packed[4 + group] >> side & 15 | packed[side + group - 4] >> 6 << 4,
    });
    half(block) * f32::from(scale) * f32::from(code) - half(&block[2..]) * f32::from(shift)
}
