//! Each token times the experts that a router has chosen for it.

use std::sync::Arc;

use super::WeightType;
use super::blocks::{Block, Shape};
use super::dispatches::{Dispatch, Dispatches};
use super::kernels::Problem;
use super::operand::{self, Operand, byte_size};
use super::routes::{self, Choices, Lines, Tile};
use super::scratch::Scratch;
use crate::cache::{Experts, PlacedExpert, TensorUse};
use crate::error::{Result, ensure};
use crate::gpu::{Buffer, Gpu, Point};
use crate::order::{Scheduler, end_of};

/// Keeps the routes within the least range that a binding may have.
const MOST_CHOICES: usize = 1 << 22;

/// `y[token][choice][row]` is the sum over `k` of `W[ids[token][choice]][row][k] * x[token][k]`.
#[derive(Clone, Copy)]
pub struct ExpertMatmul<'a> {
    /// Where W is.
    pub experts: &'a Experts,
    /// Which of those tensors W is.
    pub tensor: usize,
    /// How W is stored.
    pub weight_type: WeightType,
    /// The rows of one expert.
    pub rows: u64,
    /// The columns of one expert.
    pub columns: u64,
    /// The choices of each token.
    pub experts_per_token: u64,
    /// The choices, token by token.
    pub ids: &'a [i32],
    /// The buffer and offset of x.
    pub x: (&'a Buffer, u64),
    /// Whether x is `x[token][choice][k]`, as an earlier expert matmul's y is.
    pub x_per_expert: bool,
    /// The buffer and offset of y.
    pub y: (&'a Buffer, u64),
    /// Keeps x and the weights in F32, where cooperative matrices would round them to 16 bits.
    pub full_precision: bool,
}

/// A call whose arguments have been checked.
struct Checked<'a> {
    op: &'a ExpertMatmul<'a>,
    x: Operand,
    y: Operand,
    row_bytes: u64,
    y_for_each_x: u64,
    choices: Choices,
}

pub(crate) fn enqueue_expert_matmul(
    scheduler: &Arc<Scheduler>,
    scratch: &Scratch,
    op: &ExpertMatmul<'_>,
    after: Point,
) -> Result<Point> {
    scheduler.check_point(after)?;
    let checked = Checked::new(scheduler, op)?;
    if checked.y.size == 0 {
        return scheduler.join(&[after]);
    }
    let uses = checked.choices.iter().map(|(&id, places)| (id as u32, places.len() as u32));
    let (uses, mut done): (Vec<_>, _) = (uses.collect(), after);
    let tokens = (op.ids.len() as u64 / op.experts_per_token) as u32;
    op.experts.load(&TensorUse { tensor: op.tensor, uses: &uses, tokens }, |placed, ready| {
        let jobs = checked
            .plan(scheduler, scratch, placed)?
            .enqueue(scheduler, &[ready, &[done]].concat())?;
        done = end_of(&jobs);
        Ok(jobs)
    })?;
    Ok(done)
}

impl<'a> Checked<'a> {
    fn new(scheduler: &Arc<Scheduler>, op: &'a ExpertMatmul<'a>) -> Result<Self> {
        let &ExpertMatmul { weight_type, rows, columns, experts_per_token, ids, .. } = op;
        ensure!(
            op.experts.belongs_to(scheduler),
            InvalidArgument,
            "the experts belong to another device"
        );
        ensure!(
            experts_per_token > 0,
            InvalidArgument,
            "the number of experts for each token is 0"
        );
        let lines = ids.len() as u64;
        ensure!(
            lines.is_multiple_of(experts_per_token),
            InvalidArgument,
            "{lines} ids are not {experts_per_token} for each token"
        );
        ensure!(
            ids.len() <= MOST_CHOICES,
            Unsupported,
            "{lines} ids are more than the {MOST_CHOICES} of one call; split the batch"
        );
        let (tensor, row_bytes) = (op.experts.tensor(op.tensor)?, weight_type.row_size(columns)?);
        let (has, needs) = (tensor.expert_size(), byte_size(rows, row_bytes)?);
        ensure!(
            has == needs,
            InvalidArgument,
            "an expert of tensor {} has {has} bytes, and a {rows} x {columns} matrix of {weight_type} has {needs}",
            op.tensor
        );
        let (gpu, y_for_each_x) =
            (&scheduler.gpu, if op.x_per_expert { 1 } else { experts_per_token });
        let x =
            Operand::floats(gpu, op.x, lines / y_for_each_x, columns).map_err(|e| e.within("x"))?;
        let y = Operand::floats(gpu, op.y, lines, rows).map_err(|e| e.within("y"))?;
        ensure!(!y.overlaps(&x), InvalidArgument, "y overlaps x");
        let choices = routes::sort_by_expert(ids, experts_per_token, tensor.expert_count)?;
        Ok(Self { op, x, y, row_bytes, y_for_each_x, choices })
    }

    /// The dispatches for some of the experts, which are in the order of their places.
    fn plan(
        &self,
        scheduler: &Scheduler,
        scratch: &Scratch,
        placed: &[PlacedExpert<'_>],
    ) -> Result<Dispatches> {
        let &ExpertMatmul { weight_type, rows, columns, full_precision, ids, .. } = self.op;
        // From the whole call, so that no result depends on which experts were resident.
        let (lines, experts) = (ids.len() as u64, self.choices.len() as u64);
        let w_is_aligned = (rows * self.row_bytes).is_multiple_of(16);
        let problem = Problem {
            weight_type,
            rows,
            columns,
            tokens: lines.div_ceil(experts),
            experts: Some(experts),
            is_sorted: false,
            full_precision,
            is_aligned: [self.x.offset.is_multiple_of(16), w_is_aligned],
        };
        let (mut job, mut words) = (Dispatches::new(scheduler, scratch, problem)?, Vec::new());
        for block in job.blocks(&Shape {
            rows,
            columns,
            tokens: lines,
            row_bytes: self.row_bytes,
            y_stride: rows,
        })? {
            let (mut rest, block_bytes) =
                (placed, (block.rows.end - block.rows.start) * self.row_bytes);
            while let Some(first) = rest.first() {
                let is_in_reach = |expert: &&PlacedExpert<'_>| {
                    expert.buffer.raw() == first.buffer.raw()
                        && expert.offset - first.offset + block_bytes <= job.bounds.bytes
                };
                let (window, later) = rest.split_at(rest.iter().take_while(is_in_reach).count());
                self.add_dispatches(&scheduler.gpu, &mut job, &mut words, &block, window);
                job.buffers.push(first.buffer.clone());
                rest = later;
            }
        }
        job.buffers.extend([self.x.buffer.clone(), self.y.buffer.clone()]);
        job.set_routes(&scheduler.gpu, words).map(|()| job)
    }

    /// One binding holds the block's rows of all the experts in `window`.
    fn add_dispatches(
        &self,
        gpu: &Gpu,
        job: &mut Dispatches,
        words: &mut Vec<u32>,
        block: &Block,
        window: &[PlacedExpert<'_>],
    ) {
        let (&ExpertMatmul { rows, columns, .. }, row_bytes) = (self.op, self.row_bytes);
        let (first, last) = (&window[0], &window[window.len() - 1]);
        let reach =
            first.offset + block.rows.start * row_bytes..last.offset + block.rows.end * row_bytes;
        let (w, lines) = (
            operand::bind(gpu, first.buffer, reach),
            Lines { of_y: block.tokens.clone(), y_for_each_x: self.y_for_each_x },
        );
        let tiles_of = |expert: &PlacedExpert<'_>| {
            let w_start = w.1 + (expert.offset - first.offset) as u32;
            let tiles =
                lines.among(&self.choices[&expert.id]).chunks(job.choice.tile_tokens as usize);
            tiles.map(move |places| Tile { w_start, places })
        };
        let tiles: Vec<_> = window.iter().flat_map(tiles_of).collect();
        for tiles in tiles.chunks(job.most_token_tiles as usize) {
            job.list.push(Dispatch {
                w,
                x: self
                    .x
                    .bind(gpu, lines.of_x().start * columns * 4..lines.of_x().end * columns * 4),
                y: self.y.bind(gpu, block.bytes_of_y(rows)),
                rows: block.rows.end - block.rows.start,
                columns,
                tokens: lines.of_x().end - lines.of_x().start,
                row_bytes,
                y_stride: rows,
                routes_start: routes::append(words, tiles, &lines),
                token_tiles: tiles.len() as u32,
            });
        }
    }
}
