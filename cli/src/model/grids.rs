//! The coordinates of the points of IQ2's and IQ3's grids, from the tables in their shaders.

use std::sync::LazyLock;

type Grid = LazyLock<Vec<f32>>;

/// No coordinate has the code 1.
const IQ2_LEVELS: [f32; 4] = [1.0, f32::NAN, 3.125, 5.375];

macro_rules! grid {
    ($format:literal, $bits:literal, $levels:expr) => {
        LazyLock::new(|| {
            unpack(include_str!(concat!("../../../shaders/formats/", $format)), $bits, &$levels)
        })
    };
}

pub(super) static IQ2_XXS: Grid = grid!("iq2_xxs.glsl", 2, IQ2_LEVELS);
pub(super) static IQ2_XS: Grid = grid!("iq2_xs.glsl", 2, IQ2_LEVELS);
pub(super) static IQ2_S: Grid = grid!("iq2_s.glsl", 2, IQ2_LEVELS);
pub(super) static IQ3_XXS: Grid = grid!("iq3_xxs.glsl", 4, iq3_levels(15.5));
pub(super) static IQ3_S: Grid = grid!("iq3_s.glsl", 4, iq3_levels(15.0));

fn iq3_levels(top: f32) -> [f32; 8] {
    [1.0, 3.0, 5.0, 7.0, 9.0, 11.0, 13.0, top]
}

/// The lowest `bits` of all bytes are the first codes, and so on.
fn unpack(shader: &str, bits: usize, levels: &[f32]) -> Vec<f32> {
    let table = shader.split_once("PACKED_GRID").and_then(|(_, rest)| rest.split(';').next());
    let word = |text: &str| u32::from_str_radix(&text[..8], 16).expect("a word has 8 digits");
    let words = table.expect("the shader has a grid").split("0x").skip(1).map(word);
    let bytes: Vec<_> = words.flat_map(u32::to_le_bytes).map(usize::from).collect();
    let part = |shift: usize| bytes.iter().map(move |byte| levels[(byte >> shift) % (1 << bits)]);
    (0..8).step_by(bits).flat_map(part).collect()
}
