//! y = W·x, with W from a stream or from a buffer.

use std::ops::Range;
use std::sync::Arc;

use super::WeightType;
use super::blocks::{Block, Shape};
use super::dispatches::{Dispatch, Dispatches};
use super::kernels::Problem;
use super::operand::{Operand, byte_size};
use super::scratch::Scratch;
use crate::error::{Result, ensure};
use crate::gpu::{Buffer, Handover, Point};
use crate::order::{Scheduler, Transaction, end_of};
use crate::stream::Stream;

/// Where a matmul finds W.
#[derive(Clone, Copy)]
pub enum Weights<'a> {
    /// In host memory, as this weight of a stream. The matmul acquires and releases it.
    Stream(&'a Stream, usize),
    /// On the GPU, at this offset.
    Buffer(&'a Buffer, u64),
}

/// `y[token][row]` is the sum over `k` of `W[row][k] * x[token][k]`. All are dense; x and y are F32.
#[derive(Clone, Copy)]
pub struct Matmul<'a> {
    /// W.
    pub weights: Weights<'a>,
    /// How W is stored.
    pub weight_type: WeightType,
    /// The rows of W.
    pub rows: u64,
    /// The columns of W.
    pub columns: u64,
    /// The number of tokens.
    pub batch: u64,
    /// The buffer and offset of x.
    pub x: (&'a Buffer, u64),
    /// The buffer and offset of y.
    pub y: (&'a Buffer, u64),
    /// Keeps x and the weights in F32, where cooperative matrices would round them to 16 bits.
    pub full_precision: bool,
}

/// A call whose x and y have been checked.
struct Checked<'a> {
    scheduler: &'a Arc<Scheduler>,
    scratch: &'a Scratch,
    op: &'a Matmul<'a>,
    x: Operand,
    y: Operand,
    row_bytes: u64,
}

pub(crate) fn enqueue_matmul(
    scheduler: &Arc<Scheduler>,
    scratch: &Scratch,
    op: &Matmul<'_>,
    after: Point,
) -> Result<Point> {
    scheduler.check_point(after)?;
    let (gpu, row_bytes) = (&scheduler.gpu, op.weight_type.row_size(op.columns)?);
    let x = Operand::floats(gpu, op.x, op.batch, op.columns).map_err(|e| e.within("x"))?;
    let y = Operand::floats(gpu, op.y, op.batch, op.rows).map_err(|e| e.within("y"))?;
    ensure!(!y.overlaps(&x), InvalidArgument, "y overlaps x");
    let checked = Checked { scheduler, scratch, op, x, y, row_bytes };
    match op.weights {
        Weights::Buffer(buffer, offset) => {
            checked.run((buffer, offset), 0..op.rows, &[after], None).map(|jobs| end_of(&jobs))
        }
        Weights::Stream(stream, index) => checked.run_streamed(stream, index, after),
    }
}

impl Checked<'_> {
    fn run_streamed(&self, stream: &Stream, index: usize, after: Point) -> Result<Point> {
        let (&Matmul { weight_type, rows, columns, .. }, row_bytes) = (self.op, self.row_bytes);
        ensure!(
            Arc::ptr_eq(&stream.transfers().scheduler, self.scheduler),
            InvalidArgument,
            "the stream belongs to another device"
        );
        let pieces = stream.pieces(index)?;
        let (has, needs) =
            (pieces.iter().map(|piece| piece.1).sum::<u64>(), byte_size(rows, row_bytes)?);
        ensure!(
            has == needs,
            InvalidArgument,
            "weight {index} has {has} bytes, and a {rows} x {columns} matrix of {weight_type} has {needs}"
        );
        ensure!(
            pieces.iter().all(|&(_, size)| size.is_multiple_of(row_bytes)),
            InvalidArgument,
            "weight {index} was given another row size than this matmul's {row_bytes} bytes"
        );
        let _turn = stream.matmul_turn.lock();
        let mut transaction =
            (pieces.len() > 1).then(|| Transaction::new(self.scheduler)).transpose()?;
        let gate = transaction.as_ref().map_or(Point::REACHED, |transaction| transaction.gate);
        let (mut done, mut first_row) = (after, 0);
        for (entry, size) in pieces {
            let end_row = first_row + size.checked_div(row_bytes).unwrap_or(rows);
            let slot = stream.acquire_entry(entry)?;
            let handover = slot.buffer.handover_to_owner(slot.offset, slot.size);
            let ran = self.run(
                (&slot.buffer, slot.offset),
                first_row..end_row,
                &[done, slot.ready, gate],
                handover,
            );
            // A release fails only on a failed device, which waiting for `done` reports.
            _ = stream.release_entry(entry, ran.as_deref().map_or(Point::REACHED, end_of));
            let jobs = ran?;
            (done, first_row) = (end_of(&jobs), end_row);
            transaction.iter_mut().for_each(|transaction| transaction.add(&jobs));
        }
        transaction.into_iter().for_each(Transaction::commit);
        Ok(done)
    }

    /// Multiplies by these rows of W, which begin at `at`. Gives the chain of jobs that do so.
    fn run(
        &self,
        at: (&Buffer, u64),
        rows: Range<u64>,
        after: &[Point],
        handover: Option<Handover>,
    ) -> Result<Vec<Point>> {
        let &Self { scheduler, scratch, op, row_bytes, ref x, ref y } = self;
        let &Matmul { weight_type, columns, batch: tokens, full_precision, .. } = op;
        let (gpu, first_row, rows) = (&scheduler.gpu, rows.start, rows.end - rows.start);
        let w = byte_size(rows, row_bytes)
            .and_then(|size| Operand::checked(gpu, at, size, weight_type.alignment()))
            .map_err(|e| e.within("the weights"))?;
        ensure!(!y.overlaps(&w), InvalidArgument, "y overlaps the weights");
        if y.size == 0 && handover.is_none() {
            return scheduler.join(after).map(|done| vec![done]);
        }
        let is_aligned = [x.offset, w.offset].map(|offset| offset.is_multiple_of(16));
        let problem = Problem {
            weight_type,
            rows,
            columns,
            tokens,
            experts: None,
            is_sorted: false,
            full_precision,
            is_aligned,
        };
        let mut job = Dispatches::new(scheduler, scratch, problem)?;
        let dispatch = |block: Block| {
            let (in_y, tokens) = (block.bytes_of_y(op.rows), block.tokens.end - block.tokens.start);
            Dispatch {
                w: w.bind(gpu, block.rows.start * row_bytes..block.rows.end * row_bytes),
                x: x.bind(gpu, block.tokens.start * columns * 4..block.tokens.end * columns * 4),
                y: y.bind(gpu, first_row * 4 + in_y.start..first_row * 4 + in_y.end),
                rows: block.rows.end - block.rows.start,
                columns,
                tokens,
                row_bytes,
                y_stride: op.rows,
                routes_start: 0,
                token_tiles: tokens.div_ceil(job.choice.tile_tokens.into()) as u32,
            }
        };
        let blocks = job.blocks(&Shape { rows, columns, tokens, row_bytes, y_stride: op.rows })?;
        job.list = blocks.into_iter().map(dispatch).collect();
        job.handover = handover;
        job.buffers = [&w, x, y].map(|operand| operand.buffer.clone()).into();
        job.enqueue(scheduler, after)
    }
}
