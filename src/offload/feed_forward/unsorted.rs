//! The block for a few tokens: each choice reads its expert for itself, and two dispatches do it all.

use super::call::{Call, Part, first_word};
use super::layer::{Bias, Matrix};
use super::steps::{Shape, Step};
use super::workspace::{Arrays, Workspace};
use crate::error::Result;
use crate::offload::dispatches::most_products;
use crate::offload::kernels::{self, Problem};
use crate::offload::operand::Binding;

/// The `STAGE` of `chosen.comp`.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Product,
    GateAndUp,
    UpAfterGate,
    WeightedSum,
}

/// A matmul's operands, beside its weights.
#[derive(Clone, Copy)]
struct Operands {
    x: Binding,
    y: Binding,
    /// Whether x has a line for each token, and not for each choice.
    gathers: bool,
    row_step: u64,
}

pub(super) struct Unsorted {
    pub sizes: Arrays<u64>,
    pub most_products: u64,
}

fn problem(matrix: &Matrix, x_is_aligned: bool) -> Problem {
    let &Matrix { weight_type, rows, columns, .. } = matrix;
    Problem {
        weight_type,
        rows,
        columns,
        tokens: 1,
        experts: None,
        is_sorted: false,
        full_precision: true,
        is_aligned: [x_is_aligned, true],
    }
}

impl Unsorted {
    /// `None` if so many tokens have enough experts in common that sorting pays, or would take too long.
    pub fn new(call: &Call<'_>, tokens: u64) -> Option<Self> {
        let (shape, choices) = (call.layer.shape, tokens * call.per_token);
        let most_products = most_products(call.gpu, &problem(&call.layer.down, true), false);
        let is_short = 2 * choices * shape.width * shape.hidden <= most_products;
        let [sums, hidden] = [shape.width, shape.hidden].map(|length| choices * length * 4);
        (tokens == 1 || (choices <= shape.experts && is_short))
            .then_some(Self { sizes: Arrays { sums, hidden, ..Arrays::default() }, most_products })
    }

    pub fn steps(call: &Call<'_>, part: &Part, workspace: &Workspace) -> Result<Vec<Step>> {
        let (layer, hidden) = (call.layer, (workspace.hidden, 0));
        let first = Operands { x: part.x, y: hidden, gathers: true, row_step: layer.row_step };
        let step =
            |stage, matrix, biases, operands| matmul(call, part, stage, matrix, biases, operands);
        let mut steps = if layer.gate.weight_type == layer.up.weight_type {
            vec![step(Stage::GateAndUp, &layer.gate, [layer.gate_bias, layer.up_bias], first)?]
        } else {
            vec![
                step(Stage::Product, &layer.gate, [layer.gate_bias, None], first)?,
                step(Stage::UpAfterGate, &layer.up, [layer.up_bias, None], first)?,
            ]
        };
        // Of several turns, none has all of a token's experts.
        let is_only_turn = part.is_first_turn && part.is_last_turn;
        let (stage, y) = match is_only_turn {
            true => (Stage::WeightedSum, part.y),
            false => (Stage::Product, (workspace.sums, 0)),
        };
        let last = Operands { x: hidden, y, gathers: false, row_step: 1 };
        steps.push(step(stage, &layer.down, [layer.down_bias, None], last)?);
        if part.is_last_turn && !is_only_turn {
            steps.push(Step::combine(call, part, workspace, layer.shape.width, None)?);
        }
        Ok(steps)
    }
}

fn matmul(
    call: &Call<'_>,
    part: &Part,
    stage: Stage,
    matrix: &Matrix,
    biases: [Option<Bias>; 2],
    Operands { x, y, gathers, row_step }: Operands,
) -> Result<Step> {
    let (&Matrix { rows, columns, .. }, bank_start) = (matrix, u64::from(part.bank.1));
    let problem = problem(matrix, !gathers || call.x.offset.is_multiple_of(16));
    let summed = if stage == Stage::WeightedSum { call.per_token } else { 1 };
    let (choice, abreast) = kernels::chosen(call.gpu, &problem, stage as u32, summed as u32);
    let matrices = if stage == Stage::GateAndUp { 2 } else { 1 };
    let shape = Shape {
        rows,
        columns,
        tokens: call.per_token,
        w_start: bank_start + matrix.start,
        row_bytes: matrix.row_bytes * row_step,
        x_start: first_word(x),
        y_start: first_word(y),
        y_stride: rows,
        routes_start: first_word(part.slots),
        lines_start: 0,
        gathers,
    };
    let constants: [&[u64]; _] = [
        &shape.words(),
        &[bank_start + call.layer.up.start],
        &call.slot_constants(part),
        &[part.weights.is_some().into(), first_word(part.weights)],
        &call.gating(part, biases, row_step),
    ];
    let bindings = [part.bank, x, y, part.slots.unwrap_or(x), part.weights.unwrap_or(x)];
    let choices = call.choices(&part.tokens);
    let workgroups =
        [rows.div_ceil((choice.tile_rows / matrices / abreast).into()), choices / summed];
    let step =
        Step::new(call.gpu, &choice.source, bindings.map(|it| it.0), &constants, workgroups)?;
    Ok(Step { products: choices * u64::from(matrices) * rows * columns, ..step })
}
