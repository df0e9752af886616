//! Chooses the shader and the tile sizes for a matmul.

use super::WeightType;
use crate::gpu::{Gpu, KernelSource, MatrixShape, Registers};

const SHADERS: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/shaders.rs"));

/// Vulkan's least limit on the invocations of a workgroup.
pub(super) const PORTABLE_WORKGROUP: u32 = 128;
/// Up to this many tokens, reading the weights takes longer than multiplying them in F32.
const MOST_VECTOR_TOKENS: u64 = 8;
/// The same for a mean over sorted experts that can have `EXPERT_TILES`.
const MOST_VECTOR_TOKENS_IF_SORTED: u64 = 2;
const COOPERATIVE_SUBGROUPS: u32 = 8;
/// A float for each token of the widest tile.
const SCALING_SHARED_MEMORY: u32 = 4 * WIDEST_TILE as u32;
const COOPERATIVE_SHARED_MEMORY: u32 = (20 << 10) + SCALING_SHARED_MEMORY;
/// For its largest tile. Vulkan's least limit has room for that, but not beside large code tables.
const TILED_SHARED_MEMORY: u32 = (128 + 64) * 80;
/// These would leave half of a large GPU idle.
const FEW_WORKGROUPS: u64 = 64;
/// Rows, tokens and depth, largest first. They count matrices, since registers hold so many of those.
const PACKED_TILES: [[u32; 3]; 4] = [[4, 16, 4], [4, 8, 4], [2, 8, 8], [2, 4, 8]];
/// For experts with few tokens each, smallest first: the tile, and the groups that share its rows and its tokens.
const EXPERT_TILES: [([u32; 3], [u32; 2]); 4] =
    [([8, 1, 4], [4, 1]), ([8, 2, 4], [4, 1]), ([8, 3, 4], [4, 1]), ([8, 6, 4], [2, 2])];
/// In tokens, with the largest matrices. Every other of `PACKED_TILES` divides it.
pub(super) const WIDEST_TILE: u64 = PACKED_TILES[0][1] as u64 * 16;
/// The packed kernel takes rows of whole steps, the shortest of which has this many columns.
const LEAST_PACKED_DEPTH: u32 = 64;

/// What a kernel is chosen for.
#[derive(Clone, Copy)]
pub(super) struct Problem {
    pub weight_type: WeightType,
    pub rows: u64,
    pub columns: u64,
    /// With experts, the mean for each.
    pub tokens: u64,
    /// The number of experts, if the tokens are routed.
    pub experts: Option<u64>,
    /// Whether `sort.comp` routes them.
    pub is_sorted: bool,
    pub full_precision: bool,
    /// Whether x starts on 16 bytes, and whether the weights do.
    pub is_aligned: [bool; 2],
}

pub(super) struct Choice {
    pub source: KernelSource,
    pub tile_rows: u32,
    pub tile_tokens: u32,
}

pub(super) fn is_lavapipe(gpu: &Gpu) -> bool {
    gpu.adapter.driver.starts_with("llvmpipe")
}

/// What the format's code tables leave to a kernel.
fn shared_memory(gpu: &Gpu, weight_type: WeightType) -> u32 {
    gpu.limits.max_shared_memory - weight_type.table_bytes()
}

fn cooperative_shape(gpu: &Gpu, weight_type: WeightType) -> Option<MatrixShape> {
    let limits = &gpu.limits;
    let fits = limits.max_workgroup_size
        >= COOPERATIVE_SUBGROUPS * limits.quirks.matrix_subgroup_size?
        && shared_memory(gpu, weight_type) >= COOPERATIVE_SHARED_MEMORY;
    // The error bound needs both.
    let has_exact_halves =
        limits.quirks.keeps_subnormal_halves && limits.float_controls.rounds_halves_to_nearest();
    let shape = match weight_type {
        WeightType::F32 => None,
        WeightType::Bf16 => gpu.matrix_shapes.bfloat16,
        _ => gpu.matrix_shapes.float16.filter(|_| has_exact_halves),
    };
    shape.filter(|_| fits)
}

/// Whether a large batch rounds x to 16 bits on the device, unless it asks for full precision.
pub(crate) fn is_cooperative(gpu: &Gpu, weight_type: WeightType) -> bool {
    cooperative_shape(gpu, weight_type).is_some()
}

/// `is_packed` says whether the kernel from [`prepare`] packs x.
pub(super) fn choose(gpu: &Gpu, problem: &Problem, is_packed: bool) -> Choice {
    // Beside the largest tile, these leave a SIMD of GCN with one subgroup.
    let has_large_tables = problem.weight_type.table_bytes() > 4 << 10;
    match problem.matrix_shape(gpu) {
        Some(shape) if is_packed => packed(gpu, problem, shape),
        Some(shape) => cooperative(gpu, problem, shape),
        None if problem.tokens <= MOST_VECTOR_TOKENS => vector(gpu, problem),
        None if shared_memory(gpu, problem.weight_type) < TILED_SHARED_MEMORY => {
            problem.choice(gpu, "tiled", PORTABLE_WORKGROUP, [64, 32], &[2, 8])
        }
        None if problem.tokens <= 32 => {
            problem.choice(gpu, "tiled", PORTABLE_WORKGROUP, [128, 16], &[2, 8])
        }
        None if gpu.limits.quirks.registers == Registers::Few || has_large_tables => {
            problem.choice(gpu, "tiled", PORTABLE_WORKGROUP, [64, 64], &[4, 8])
        }
        None => problem.choice(gpu, "tiled", PORTABLE_WORKGROUP, [128, 64], &[8, 8]),
    }
}

/// The lanes that share a row, and the rows of a workgroup.
fn vector_lanes(gpu: &Gpu, problem: &Problem) -> (u32, u32) {
    // In a step a lane takes a run of 16 weights, or two if the format has a `PARTNER`.
    let runs = if problem.weight_type.has_partners() { 2 } else { 1 };
    // Each lane has two steps or more, since adding up the lanes costs about as much as one.
    let most = u64::from(PORTABLE_WORKGROUP) / runs;
    let lanes = 1 << (problem.columns / (32 * runs)).clamp(16, most).ilog2();
    // Two runs of four rows take all 256 registers of GCN, and spill on Intel's GPUs.
    let is_crowded = runs > 1 && gpu.limits.quirks.registers != Registers::Many;
    let rows_in_lane = if is_crowded { 2 } else { 4 };
    (lanes, PORTABLE_WORKGROUP / lanes * rows_in_lane)
}

fn vector(gpu: &Gpu, problem: &Problem) -> Choice {
    let (lanes, tile_rows) = vector_lanes(gpu, problem);
    let tile = [tile_rows, problem.tokens.next_power_of_two().min(4) as u32];
    problem.choice(gpu, "vector", PORTABLE_WORKGROUP, tile, &[lanes])
}

/// The kernel for a feed-forward block's choices one by one, which has the vector kernel's lanes. `stage`
/// is its `STAGE`. It takes `choices` side by side as far as it can, and gives that number too.
pub(super) fn chosen(gpu: &Gpu, problem: &Problem, stage: u32, choices: u32) -> (Choice, u32) {
    let (lanes, tile_rows) = vector_lanes(gpu, problem);
    let abreast = choices.next_power_of_two().min(PORTABLE_WORKGROUP / lanes);
    let rest = [lanes, stage, abreast];
    (problem.choice(gpu, "chosen", PORTABLE_WORKGROUP, [tile_rows, 1], &rest), abreast)
}

/// A kernel that decodes no weights. `rest` are its constants after the workgroup's size.
pub(super) fn plain(kernel: &str, rest: &[u32]) -> KernelSource {
    let shader = SHADERS.iter().find(|(name, _)| *name == kernel);
    let &(name, spirv) = shader.expect("the build has compiled it");
    let constants = [&[PORTABLE_WORKGROUP], rest].concat();
    KernelSource { name, spirv, constants, subgroup_size: None }
}

fn cooperative(gpu: &Gpu, problem: &Problem, shape: MatrixShape) -> Choice {
    let &Problem { rows, tokens, experts, .. } = problem;
    let large_tiles =
        rows.div_ceil(128).saturating_mul(tokens.div_ceil(128) * experts.unwrap_or(1));
    let (tile, row_groups, deepest) = match tokens {
        // Two matrices of sums for each subgroup. More would spill.
        _ if gpu.limits.quirks.registers == Registers::Few => ([2 * shape.n, 8 * shape.m], 2, 32),
        ..=32 => ([64, 32], 4, 128),
        _ if tokens <= 64 || large_tiles <= FEW_WORKGROUPS => ([64, 64], 2, 128),
        _ => ([128, 128], 4, 64),
    };
    let depth = problem.depth(gpu, tile[0] + tile[1], deepest);
    // The kernel's shared memory must hold a block of y for each subgroup, which at depth 32 the
    // smallest tile's does not.
    let tile = if depth == 32 { [tile[0], tile[1].max(64)] } else { tile };
    let groups = [row_groups, COOPERATIVE_SUBGROUPS / row_groups];
    problem.on_matrices(gpu, "cooperative", shape, tile, groups, depth)
}

/// Whether it pays to round x ahead of the matmul.
pub(super) fn packs(gpu: &Gpu, problem: &Problem) -> bool {
    // With few tokens, 16-bit weights are read as fast without it.
    let pays = problem.tokens > 32 || problem.is_quantised();
    let can = problem.matrix_shape(gpu).is_some()
        && (problem.experts.is_none() || problem.is_sorted)
        && problem.has_whole_steps(LEAST_PACKED_DEPTH);
    gpu.limits.quirks.registers == Registers::Many && pays && can
}

/// The kernel that finds each token's scaling, and may pack x. `None` if the matmul stays in F32.
pub(super) fn prepare(gpu: &Gpu, problem: &Problem, packs: bool) -> Option<KernelSource> {
    let MatrixShape { m, n, k } = problem.matrix_shape(gpu)?;
    let weight_type = if problem.is_quantised() { WeightType::F16 } else { problem.weight_type };
    let is_aligned = [problem.is_aligned[0], true];
    let of_x = Problem { weight_type, is_aligned, experts: None, ..*problem };
    let workgroup = COOPERATIVE_SUBGROUPS * gpu.limits.quirks.matrix_subgroup_size?;
    Some(of_x.choice(gpu, "prepare", workgroup, [0, 1], &[m, n, k, packs.into()]).source)
}

/// The kernel that follows `of`, and makes up for the range of F16. `None` if `of` does not round to that.
pub(super) fn repair(gpu: &Gpu, problem: &Problem, of: &Choice) -> Option<KernelSource> {
    let workgroup = COOPERATIVE_SUBGROUPS * of.source.subgroup_size?;
    let tile = [of.tile_rows, of.tile_tokens];
    let has_range = problem.weight_type == WeightType::Bf16;
    (!has_range).then(|| problem.choice(gpu, "repair", workgroup, tile, &[]).source)
}

fn packed(gpu: &Gpu, problem: &Problem, shape: MatrixShape) -> Choice {
    let &Problem { rows, tokens, experts, is_aligned: [_, w_is_aligned], .. } = problem;
    let fills_gpu = |tile: [u32; 2]| {
        let [height, width] = tile.map(u64::from);
        let workgroups =
            rows.div_ceil(height).saturating_mul(tokens.div_ceil(width) * experts.unwrap_or(1));
        tokens > width / 2 && workgroups > 2 * FEW_WORKGROUPS
    };
    let sized =
        |[rows, tokens, depth]: [u32; 3]| ([rows * shape.n, tokens * shape.m], depth * shape.k);
    // The widest leaves too few registers for the loads of 16-bit weights.
    let tiles = &PACKED_TILES[usize::from(!problem.is_quantised())..];
    let largest = tiles.iter().copied().map(sized).find(|&(tile, _)| fills_gpu(tile));
    // An expert that overflows its tile is decoded twice, so the tile leaves room above the mean.
    let has_room = |&((tile, _), _): &(([u32; 2], _), _)| 3 * tokens <= 2 * u64::from(tile[1]);
    let expert_tiles = EXPERT_TILES.map(|(tile, groups)| (sized(tile), groups));
    let ((tile, deepest), groups) = (expert_tiles.into_iter().find(has_room))
        .filter(|_| experts > Some(1))
        .unwrap_or_else(|| (largest.unwrap_or(sized(tiles[tiles.len() - 1])), [1, 4]));
    let depth = problem.depth(gpu, 2 * tile[0], deepest);
    let problem = Problem { is_aligned: [true, w_is_aligned], ..*problem };
    problem.on_matrices(gpu, "packed", shape, tile, groups, depth)
}

impl Problem {
    fn is_quantised(&self) -> bool {
        self.weight_type.block_length() > 1
    }

    fn has_whole_steps(&self, depth: u32) -> bool {
        self.columns > 0 && self.columns.is_multiple_of(depth.into())
    }

    /// `None` if the matmul stays in F32.
    pub fn matrix_shape(&self, gpu: &Gpu) -> Option<MatrixShape> {
        let has_expert_tiles = self.is_sorted
            && self.experts > Some(1)
            && self.is_quantised()
            && gpu.limits.quirks.registers == Registers::Many;
        let most = if has_expert_tiles { MOST_VECTOR_TOKENS_IF_SORTED } else { MOST_VECTOR_TOKENS };
        let may_round = self.tokens > most && !self.full_precision;
        cooperative_shape(gpu, self.weight_type).filter(|_| may_round)
    }

    /// The columns of a step, for a kernel that keeps `lines` of them in shared memory.
    fn depth(&self, gpu: &Gpu, lines: u32, deepest: u32) -> u32 {
        let bytes = |depth| lines * (depth + 8) * 2 + SCALING_SHARED_MEMORY;
        let fits = |depth| depth <= deepest && bytes(depth) <= shared_memory(gpu, self.weight_type);
        [128, 64]
            .into_iter()
            .find(|&depth| fits(depth) && self.has_whole_steps(depth))
            .unwrap_or(32)
    }

    /// The subgroups share the tile's rows, and its tokens, between so many groups.
    fn on_matrices(
        &self,
        gpu: &Gpu,
        kernel: &str,
        MatrixShape { m, n, k }: MatrixShape,
        tile: [u32; 2],
        [row_groups, token_groups]: [u32; 2],
        depth: u32,
    ) -> Choice {
        let (whole_steps, equal_barriers) =
            (self.has_whole_steps(depth).into(), is_lavapipe(gpu).into());
        let rest = [m, n, k, row_groups, token_groups, depth, whole_steps, equal_barriers];
        let subgroup = gpu.limits.quirks.matrix_subgroup_size.expect("it has a matrix shape");
        let mut choice =
            self.choice(gpu, kernel, row_groups * token_groups * subgroup, tile, &rest);
        choice.source.subgroup_size = Some(subgroup);
        choice
    }

    /// `rest` are the kernel's own constants.
    fn choice(
        &self,
        gpu: &Gpu,
        kernel: &str,
        workgroup: u32,
        tile: [u32; 2],
        rest: &[u32],
    ) -> Choice {
        let wanted = format!("{kernel}-{}", self.weight_type).to_lowercase();
        let shader = SHADERS.iter().find(|(name, _)| *name == wanted);
        let &(name, spirv) = shader.expect("every format has a decoder");
        let ([tile_rows, tile_tokens], [x_is_aligned, w_is_aligned]) = (tile, self.is_aligned);
        let aligned = self.columns.is_multiple_of(16)
            && x_is_aligned
            && (w_is_aligned || !self.weight_type.has_wide_loads());
        let bytes_as_halves = gpu.limits.quirks.converts_bytes_as_halves;
        // In the order of the shaders' constant ids.
        let common = [
            workgroup,
            aligned.into(),
            if self.is_sorted { 2 } else { self.experts.is_some().into() },
            tile_rows,
            tile_tokens,
            (bytes_as_halves || gpu.limits.float_controls.keeps_subnormal_halves()).into(),
            bytes_as_halves.into(),
        ];
        let source =
            KernelSource { name, spirv, constants: [&common, rest].concat(), subgroup_size: None };
        Choice { source, tile_rows, tile_tokens }
    }
}
