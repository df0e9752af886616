//! Asks a driver to keep subnormal values and to round to the nearest F16, where it can.
//!
//! These are execution modes, which a specialisation constant cannot switch, so they are added to the SPIR-V.

use ash::vk::{self, ShaderFloatControlsIndependence as Independence};

const HEADER_WORDS: usize = 5;
const OP_ENTRY_POINT: u32 = 15;
const OP_EXECUTION_MODE: u32 = 16;
const OP_CAPABILITY: u32 = 17;
/// Each is a capability and its execution mode.
const DENORM_PRESERVE: [u32; 2] = [4464, 4459];
const ROUNDING_MODE_RTE: [u32; 2] = [4467, 4462];
const WIDTHS: [u32; 3] = [16, 32, 64];

/// What a device offers for floats of 16, 32 and 64 bits. It needs no feature to be enabled.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FloatControls {
    keeps_subnormals: [bool; 3],
    rounds_to_nearest: [bool; 3],
}

impl FloatControls {
    pub(super) fn offered(by: &vk::PhysicalDeviceVulkan12Properties<'_>) -> Self {
        let keeps_subnormals = [
            by.shader_denorm_preserve_float16,
            by.shader_denorm_preserve_float32,
            by.shader_denorm_preserve_float64,
        ];
        let rounds_to_nearest = [
            by.shader_rounding_mode_rte_float16,
            by.shader_rounding_mode_rte_float32,
            by.shader_rounding_mode_rte_float64,
        ];
        let mut keeps_subnormals = allowed(keeps_subnormals, by.denorm_behavior_independence);
        let independence = by.rounding_mode_independence;
        let mut rounds_to_nearest = allowed(rounds_to_nearest, independence);
        // The error bound allows any rounding in F32, and asking for one has crashed NVIDIA's compiler.
        rounds_to_nearest[1] &= independence == Independence::NONE;
        // GCN before Vega offers it for F32 but not F16, and then takes two instructions for each product.
        keeps_subnormals[1] &= keeps_subnormals[0];
        Self { keeps_subnormals, rounds_to_nearest }
    }

    pub fn keeps_subnormal_halves(&self) -> bool {
        self.keeps_subnormals[0]
    }

    pub fn rounds_halves_to_nearest(&self) -> bool {
        self.rounds_to_nearest[0]
    }

    /// `code` is one of our shaders, which have one entry point.
    pub(super) fn request_in(&self, code: &mut Vec<u32>) {
        let next = |at: usize| at + (code[at] >> 16) as usize;
        let mut instructions = std::iter::successors(Some(HEADER_WORDS), |&at| Some(next(at)));
        let entry_point = instructions.find(|&at| code[at] & 0xffff == OP_ENTRY_POINT);
        let entry_point = entry_point.expect("the search goes on until it finds one");
        let (function, modes_at) = (code[entry_point + 2], next(entry_point));

        let (mut capabilities, mut modes) = (Vec::new(), Vec::new());
        for ([capability, mode], offered) in
            [(DENORM_PRESERVE, self.keeps_subnormals), (ROUNDING_MODE_RTE, self.rounds_to_nearest)]
        {
            if offered.contains(&true) {
                capabilities.extend([2 << 16 | OP_CAPABILITY, capability]);
            }
            for (width, _) in WIDTHS.into_iter().zip(offered).filter(|&(_, is_offered)| is_offered)
            {
                modes.extend([4 << 16 | OP_EXECUTION_MODE, function, mode, width]);
            }
        }
        code.splice(modes_at..modes_at, modes);
        code.splice(HEADER_WORDS..HEADER_WORDS, capabilities);
    }
}

/// Of the widths that a mode is offered for, those that may have it without the others.
fn allowed(offered: [vk::Bool32; 3], widths: Independence) -> [bool; 3] {
    let [half, single, double] = offered.map(|flag| flag != vk::FALSE);
    // No shader has doubles, so they only follow the halves.
    match widths {
        Independence::ALL => [half, single, false],
        Independence::NONE => [true, true, double].map(|is| is && half && single),
        _ => [half, single, double && half],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widths_that_depend_on_each_other_get_the_same_mode() {
        assert_eq!(allowed([0, 1, 1], Independence::TYPE_32_ONLY), [false, true, false]);
        assert_eq!(allowed([1, 0, 1], Independence::TYPE_32_ONLY), [true, false, true]);
        assert_eq!(allowed([1, 0, 1], Independence::NONE), [false; 3]);
        assert_eq!(allowed([1, 1, 1], Independence::NONE), [true; 3]);
    }

    #[test]
    fn only_what_is_offered_and_needed_is_requested() {
        let header = [0x0723_0203, 0x1_0500, 0, 9, 0];
        // The shader capability, an entry point with the ID 7, and its workgroup size.
        let (start, rest) = ([0x2_0011, 1, 0x4_000f, 5, 7, 0], [0x6_0010, 7, 17, 1, 1, 1]);
        let plain = [&header[..], &start, &rest].concat();
        let mut code = plain.clone();
        FloatControls::default().request_in(&mut code);
        assert_eq!(code, plain);

        let offered = vk::PhysicalDeviceVulkan12Properties::default()
            .shader_denorm_preserve_float16(true)
            .shader_rounding_mode_rte_float16(true)
            .shader_rounding_mode_rte_float32(true)
            .shader_rounding_mode_rte_float64(true)
            .rounding_mode_independence(Independence::ALL);
        FloatControls::offered(&offered).request_in(&mut code);
        let capabilities = [0x2_0011, 4464, 0x2_0011, 4467];
        let modes = [0x4_0010, 7, 4459, 16, 0x4_0010, 7, 4462, 16];
        assert_eq!(code, [&header[..], &capabilities, &start, &modes, &rest].concat());
    }
}
