//! Weights as numbers, for the CPU's reference. Each block is read weight by weight.

use half::{bf16, f16};
use sluice::WeightType;

use super::grids;

const IQ4_LEVELS: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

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
            (f64::from(e2m1(nibble(&b[1..], k, 16))) * 2f64.powi(i32::from(b[0]) - 127)) as f32
        }),
        WeightType::Q2_K => decode(kind, bytes, |b, k| {
            let [scale, shift] = [b[k / 16] & 15, b[k / 16] >> 4].map(f32::from);
            half(&b[80..]) * scale * f32::from(two_bits(&b[16..], k, 32)) - half(&b[82..]) * shift
        }),
        WeightType::Q3_K => decode(kind, bytes, |b, k| {
            let scale = nibble(&b[96..], k / 16, 8) | two_bits(&b[104..], k / 16, 4) << 4;
            let code = two_bits(&b[32..], k, 32) | (b[k % 32] >> (k / 32) & 1) << 2;
            half(&b[108..]) * (f32::from(scale) - 32.0) * (f32::from(code) - 4.0)
        }),
        WeightType::Q4_1 => {
            decode(kind, bytes, |b, k| half(b) * f32::from(nibble(&b[4..], k, 16)) + half(&b[2..]))
        }
        WeightType::Q5_0 => decode(kind, bytes, |b, k| half(b) * (five_bits(&b[2..], k) - 16.0)),
        WeightType::Q5_1 => {
            decode(kind, bytes, |b, k| half(b) * five_bits(&b[4..], k) + half(&b[2..]))
        }
        WeightType::IQ4_NL => decode(kind, bytes, |b, k| half(b) * iq4_level(&b[2..], k)),
        WeightType::IQ4_XS => decode(kind, bytes, |b, k| {
            let scale = nibble(&b[4..], k / 32, 1) | two_bits(&b[2..], k / 32, 1) << 4;
            half(b) * (f32::from(scale) - 32.0) * iq4_level(&b[8..], k)
        }),
        WeightType::IQ3_XXS => decode(kind, bytes, |b, k| {
            let (scale, sign) = scale_and_sign(&b[66 + k / 32 * 4..], k);
            grid_factor(b, scale, sign) * grids::IQ3_XXS[usize::from(b[2 + k / 4]) * 4 + k % 4]
        }),
        WeightType::IQ3_S => decode(kind, bytes, |b, k| {
            let point = usize::from(b[2 + k / 4]) | usize::from(bit(&b[66..], k / 4)) << 8;
            grid_factor(b, nibble(&b[106..], k / 32, 1), bit(&b[74..], k))
                * grids::IQ3_S[point * 4 + k % 4]
        }),
        WeightType::IQ2_XXS => decode(kind, bytes, |b, k| {
            let group = &b[2 + k / 32 * 8..];
            let (scale, sign) = scale_and_sign(&group[4..], k);
            grid_factor(b, scale, sign) * grids::IQ2_XXS[usize::from(group[k / 8 % 4]) * 8 + k % 8]
        }),
        WeightType::IQ2_XS => decode(kind, bytes, |b, k| {
            let both = u16::from_le_bytes([b[2 + k / 8 * 2], b[3 + k / 8 * 2]]);
            grid_factor(b, nibble(&b[66..], k / 16, 1), sign_among_seven((both >> 9) as u8, k))
                * grids::IQ2_XS[usize::from(both & 511) * 8 + k % 8]
        }),
        WeightType::IQ2_S => decode(kind, bytes, |b, k| {
            let point = usize::from(b[2 + k / 8]) | usize::from(two_bits(&b[66..], k / 8, 1)) << 8;
            grid_factor(b, nibble(&b[74..], k / 16, 1), bit(&b[34..], k))
                * grids::IQ2_S[point * 8 + k % 8]
        }),
        WeightType::Nvfp4 => {
            decode(kind, bytes, |b, k| e4m3_scale(b[k / 16]) * e2m1(nibble(&b[4..], k, 8)))
        }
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

/// Likewise, with four codes in a byte.
fn two_bits(bytes: &[u8], k: usize, span: usize) -> u8 {
    bytes[k / (4 * span) * span + k % span] >> (k / span % 4 * 2) & 3
}

fn bit(bytes: &[u8], k: usize) -> u8 {
    bytes[k / 8] >> (k % 8) & 1
}

/// Code `k`, where 32 fifth bits come before the lower four.
fn five_bits(bytes: &[u8], k: usize) -> f32 {
    f32::from(nibble(&bytes[4..], k, 16) | bit(bytes, k) << 4)
}

fn e2m1(code: u8) -> f32 {
    let size = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][usize::from(code % 8)];
    if code < 8 { size } else { -size }
}

/// It has no sign, and the one that would be no number stands for zero.
fn e4m3_scale(byte: u8) -> f32 {
    let (exponent, mantissa) = (byte >> 3 & 15, f32::from(byte & 7));
    match exponent {
        _ if byte == 127 => 0.0,
        0 => mantissa / 512.0,
        _ => (8.0 + mantissa) * f32::from(1u16 << exponent) / 1024.0,
    }
}

fn iq4_level(bytes: &[u8], k: usize) -> f32 {
    IQ4_LEVELS[usize::from(nibble(bytes, k, 16))].into()
}

/// The eighth sign makes the number of negative weights even.
fn sign_among_seven(signs: u8, k: usize) -> u8 {
    if k % 8 == 7 { signs.count_ones() as u8 & 1 } else { signs >> (k % 8) & 1 }
}

/// From the word of a group of 32 weights, which has four times 7 signs and then the scale.
fn scale_and_sign(bytes: &[u8], k: usize) -> (u8, u8) {
    let word = u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]);
    (bytes[3] >> 4, sign_among_seven((word >> (k / 8 % 4 * 7) & 127) as u8, k))
}

/// What a coordinate of a grid's point is multiplied by.
fn grid_factor(block: &[u8], scale: u8, sign: u8) -> f32 {
    half(block) * f32::from(2 * scale + 1) * (1.0 - 2.0 * f32::from(sign))
}

fn with_scales(block: &[u8], k: usize, code: u8) -> f32 {
    let (packed, group) = (&block[4..16], k / 32);
    let [scale, shift] = [0, 4].map(|side| match group {
        0..4 => packed[side + group] & 63,
        _ => packed[4 + group] >> side & 15 | packed[side + group - 4] >> 6 << 4,
    });
    half(block) * f32::from(scale) * f32::from(code) - half(&block[2..]) * f32::from(shift)
}
