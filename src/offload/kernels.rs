//! Chooses the shader and the tile sizes for a matmul.

use super::{Matmul, WeightType};
use crate::gpu::{Gpu, KernelSource, MatrixShape};

macro_rules! shader {
    ($name:literal) => {
        ($name, include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".spv")) as &[u8])
    };
}

/// Vulkan's least limit on the invocations of a workgroup.
const PORTABLE_WORKGROUP: u32 = 128;
const COOPERATIVE_SUBGROUPS: u32 = 8;
const COOPERATIVE_SHARED_MEMORY: u32 = 28 << 10;

pub(super) struct Choice {
    pub source: KernelSource,
    pub tile_rows: u32,
    pub tile_tokens: u32,
}

/// The cooperative matrix shape that this matmul will use, if any.
pub(super) fn cooperative_shape(
    gpu: &Gpu,
    weight_type: WeightType,
    full_precision: bool,
) -> Option<MatrixShape> {
    let limits = &gpu.limits;
    let fits = limits.max_workgroup_size >= COOPERATIVE_SUBGROUPS * limits.subgroup_size
        && limits.max_shared_memory >= COOPERATIVE_SHARED_MEMORY;
    let shape = match weight_type {
        WeightType::F32 => None,
        WeightType::F16 => gpu.matrix_shapes.float16,
        WeightType::Bf16 => gpu.matrix_shapes.bfloat16,
    };
    shape.filter(|_| fits && !full_precision)
}

/// `aligned` says that every row of the weights and of x allows 16-byte loads.
pub(super) fn choose(gpu: &Gpu, op: &Matmul<'_>, aligned: bool) -> Choice {
    let choice = |(name, spirv),
                  workgroup,
                  [tile_rows, tile_tokens]: [u32; 2],
                  rest: &[u32],
                  subgroup_size| {
        // In the order of the shaders' constant ids.
        let common = [workgroup, op.weight_type as u32, aligned.into(), tile_rows, tile_tokens];
        Choice {
            source: KernelSource {
                name,
                spirv,
                constants: [&common, rest].concat(),
                subgroup_size,
            },
            tile_rows,
            tile_tokens,
        }
    };
    if let Some(MatrixShape { m, n, k }) = cooperative_shape(gpu, op.weight_type, op.full_precision)
    {
        let shader = match op.weight_type {
            WeightType::Bf16 => shader!("matmul_cooperative_bf16"),
            _ => shader!("matmul_cooperative_f16"),
        };
        let (tile, row_groups) = if op.batch <= 32 { ([128, 16], 8) } else { ([128, 128], 4) };
        let subgroup = gpu.limits.subgroup_size;
        let rest = [m, n, k, row_groups, COOPERATIVE_SUBGROUPS / row_groups];
        return choice(shader, COOPERATIVE_SUBGROUPS * subgroup, tile, &rest, Some(subgroup));
    }
    let (tile, patch) = if op.batch <= 16 { ([128, 8], [1, 8]) } else { ([128, 64], [8, 8]) };
    choice(shader!("matmul_tiled"), PORTABLE_WORKGROUP, tile, &patch, None)
}
