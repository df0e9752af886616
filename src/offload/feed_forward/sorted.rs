//! The block for many tokens: the GPU sorts the choices by expert, and each expert is read once for a tile of them.
//!
//! The ids are not known here, so every dispatch has workgroups for the worst case. Those left over end at once.

use super::call::{Call, Part, first_word};
use super::layer::{Bias, MOST_EXPERTS, Matrix};
use super::steps::{Shape, Step};
use super::workspace::{Arrays, Workspace};
use crate::error::Result;
use crate::gpu::KernelSource;
use crate::offload::WeightType;
use crate::offload::dispatches::most_products;
use crate::offload::kernels::{self, Choice, PORTABLE_WORKGROUP, Problem};
use crate::offload::operand::Binding;
use crate::offload::preparation::{LIMITS_BYTES, PACKED_TOKENS, SCALING_BYTES};

/// The rows that an invocation of `activate.comp` takes.
const ROWS_EACH: u32 = 4;
/// The words of a tile in the routes.
const TILE_WORDS: u64 = 3;

/// One matmul.
struct Projection {
    matrix: Matrix,
    /// Where its products begin in a line of the sums.
    y_start: u64,
    choice: Choice,
    packs: bool,
    prepare: Option<KernelSource>,
    repair: Option<KernelSource>,
    most_products: u64,
    /// Its place in the routes.
    tiles_start: u64,
    tile_count: u64,
}

/// The routes hold the projections' tiles, then two words for each line and one for each choice.
pub(super) struct Sorted {
    pub sizes: Arrays<u64>,
    pub most_products: u64,
    /// Gate and up, together if they can be, and then down.
    projections: Vec<Projection>,
    line_count: u64,
    padding: u64,
    sums_stride: u64,
    lines_start: u64,
}

impl Projection {
    fn new(
        call: &Call<'_>,
        matrix: Matrix,
        y_start: u64,
        choices: u64,
        x_is_aligned: bool,
    ) -> Self {
        let (gpu, Matrix { weight_type, rows, columns, .. }) = (call.gpu, matrix);
        let experts = call.layer.shape.experts.min(choices);
        let problem = Problem {
            weight_type,
            rows,
            columns,
            tokens: choices.div_ceil(experts),
            experts: Some(experts),
            is_sorted: true,
            full_precision: call.full_precision,
            is_aligned: [x_is_aligned, true],
        };
        let packs = kernels::packs(gpu, &problem);
        let choice = kernels::choose(gpu, &problem, packs);
        let has_work = packs || weight_type != WeightType::Bf16;
        let prepare = kernels::prepare(gpu, &problem, packs).filter(|_| has_work);
        let repair = kernels::repair(gpu, &problem, &choice);
        let most_products = most_products(gpu, &problem, repair.is_some());
        // Each expert's last tile may have a single token.
        let tile_count = experts + (choices - experts) / u64::from(choice.tile_tokens);
        let tiles_start = 0;
        Self {
            matrix,
            y_start,
            choice,
            packs,
            prepare,
            repair,
            most_products,
            tiles_start,
            tile_count,
        }
    }
}

impl Sorted {
    pub fn new(call: &Call<'_>, tokens: u64) -> Self {
        let (layer, choices) = (call.layer, tokens * call.per_token);
        let (gate, up, hidden) = (layer.gate, layer.up, layer.shape.hidden);
        let are_one = layer.row_step == 2
            || (gate.weight_type == up.weight_type
                && up.start == gate.start + hidden * gate.row_bytes);
        let of_x = |matrix, y_start| {
            Projection::new(call, matrix, y_start, choices, call.x.offset.is_multiple_of(16))
        };
        let mut projections = match are_one {
            true => vec![of_x(Matrix { rows: 2 * hidden, ..gate }, 0)],
            false => vec![of_x(gate, 0), of_x(up, hidden)],
        };
        projections.push(Projection::new(call, layer.down, 0, choices, true));
        let mut lines_start = 0;
        for projection in &mut projections {
            projection.tiles_start = lines_start;
            lines_start += TILE_WORDS * projection.tile_count;
        }
        // Cooperative matrices load and store whole blocks of lines.
        let has_blocks = projections.iter().any(|it| it.choice.source.subgroup_size.is_some());
        let padding = if has_blocks { PACKED_TOKENS.into() } else { 1 };
        let line_count = choices + (padding - 1) * layer.shape.experts.min(choices);
        let sums_stride = layer.shape.width.max(2 * hidden).next_multiple_of(4);
        let packed = projections.iter().filter(|it| it.packs).map(|it| it.matrix.columns);
        let sizes = Arrays {
            routes: (lines_start + 2 * line_count + choices) * 4,
            sums: line_count * sums_stride * 4,
            hidden: line_count * hidden * 4,
            packed_x: line_count * packed.max().unwrap_or(0) * 2,
            scalings: if has_blocks { LIMITS_BYTES + line_count * SCALING_BYTES } else { 0 },
        };
        let most_products = projections.iter().map(|it| it.most_products).fold(u64::MAX, u64::min);
        Self { sizes, most_products, projections, line_count, padding, sums_stride, lines_start }
    }

    fn slots_at_start(&self) -> u64 {
        self.lines_start + self.line_count
    }

    fn places_start(&self) -> u64 {
        self.slots_at_start() + self.line_count
    }

    /// A turn writes only the lines of its own experts, so the sums of all turns are there at the last.
    pub fn steps(&self, call: &Call<'_>, part: &Part, workspace: &Workspace) -> Result<Vec<Step>> {
        let (down, gate_and_up) = self.projections.split_last().expect("there are two or three");
        let (layer, mut steps) = (call.layer, vec![self.sort(call, part, workspace)?]);
        for projection in gate_and_up {
            steps.extend(self.multiply(call, part, workspace, projection, Some(part.x))?);
        }
        steps.push(self.finish(call, part, workspace, true, [layer.gate_bias, layer.up_bias])?);
        steps.extend(self.multiply(call, part, workspace, down, None)?);
        if layer.down_bias.is_some() {
            steps.push(self.finish(call, part, workspace, false, [layer.down_bias, None])?);
        }
        if part.is_last_turn {
            let places_start = Some(self.places_start());
            steps.push(Step::combine(call, part, workspace, self.sums_stride, places_start)?);
        }
        Ok(steps)
    }

    fn sort(&self, call: &Call<'_>, part: &Part, workspace: &Workspace) -> Result<Step> {
        let tiles = |it: &Projection| [it.tiles_start, it.tile_count, it.choice.tile_tokens.into()];
        let tiles = [0, 1, 2].map(|at| self.projections.get(at).map_or([0, 0, 1], tiles));
        let constants: [&[u64]; _] = [
            &[part.ids.is_some().into(), first_word(part.ids)],
            &[call.choices(&part.tokens), call.per_token, first_word(part.slots)],
            &call.slot_constants(part),
            &[self.line_count, self.padding],
            &[self.lines_start, self.slots_at_start(), self.places_start()],
            tiles.as_flattened(),
        ];
        let [ids, slots, x] = [part.ids, part.slots, None].map(|it| it.unwrap_or(part.x).0);
        let source = kernels::plain("sort", &[MOST_EXPERTS as u32]);
        let workgroups = [call.layer.shape.experts, 1];
        Step::new(call.gpu, &source, [ids, slots, workspace.routes, x, x], &constants, workgroups)
    }

    /// With no `tokens`, it multiplies the activation's lines.
    fn multiply(
        &self,
        call: &Call<'_>,
        part: &Part,
        &Workspace { routes, sums, hidden, packed_x, scalings }: &Workspace,
        projection: &Projection,
        tokens: Option<Binding>,
    ) -> Result<Vec<Step>> {
        let &Projection { matrix, y_start, ref choice, tiles_start, tile_count, .. } = projection;
        let (gpu, bank, x) = (call.gpu, part.bank.0, tokens.map_or(hidden, |it| it.0));
        let shape = Shape {
            rows: matrix.rows,
            columns: matrix.columns,
            tokens: self.line_count,
            w_start: u64::from(part.bank.1) + matrix.start,
            row_bytes: matrix.row_bytes,
            x_start: first_word(tokens),
            y_start,
            y_stride: self.sums_stride,
            routes_start: 0,
            lines_start: self.lines_start,
            gathers: tokens.is_some(),
        };
        let mut steps = Vec::new();
        if let Some(source) = &projection.prepare {
            let (bindings, workgroups) = ([x, x, packed_x, routes, scalings], [self.line_count, 1]);
            steps.push(Step::new(gpu, source, bindings, &[&shape.words()], workgroups)?);
        }
        let [tile_rows, tile_tokens] = [choice.tile_rows, choice.tile_tokens].map(u64::from);
        let row_tiles = matrix.rows.div_ceil(tile_rows);
        let tile_products = row_tiles * tile_rows * tile_tokens * matrix.columns;
        let most_tiles = (self.most_products / tile_products).max(1);
        for first in (0..tile_count).step_by(most_tiles as usize) {
            let count = most_tiles.min(tile_count - first);
            let words = Shape { routes_start: tiles_start + TILE_WORDS * first, ..shape }.words();
            let step = |source, x| {
                Step::new(
                    gpu,
                    source,
                    [bank, x, sums, routes, scalings],
                    &[&words],
                    [row_tiles, count],
                )
            };
            let matmul = step(&choice.source, if projection.packs { packed_x } else { x })?;
            steps.push(Step { products: count * tile_products, ..matmul });
            steps.extend(projection.repair.as_ref().map(|source| step(source, x)).transpose()?);
        }
        Ok(steps)
    }

    /// Adds the biases of gate and up and applies the activation, or else adds down's bias.
    fn finish(
        &self,
        call: &Call<'_>,
        part: &Part,
        &Workspace { routes, sums, hidden, .. }: &Workspace,
        activates: bool,
        biases: [Option<Bias>; 2],
    ) -> Result<Step> {
        let (shape, row_step) = (call.layer.shape, call.layer.row_step);
        let (rows, row_step) = if activates { (shape.hidden, row_step) } else { (shape.width, 1) };
        let constants: [&[u64]; _] = [
            &[rows, self.sums_stride, if row_step == 2 { 1 } else { rows }],
            &[self.lines_start, self.slots_at_start()],
            &call.gating(part, biases, row_step),
        ];
        let source = kernels::plain("activate", &[ROWS_EACH, activates.into()]);
        let workgroups = [rows.div_ceil((PORTABLE_WORKGROUP * ROWS_EACH).into()), self.line_count];
        let bindings = [part.bank.0, sums, hidden, routes, routes];
        Step::new(call.gpu, &source, bindings, &constants, workgroups)
    }
}
