//! y = W·x, with W from a stream or from a buffer.

use std::sync::Arc;

use ash::vk;

use super::blocks::{self, Block, Bounds, Shape};
use super::kernels;
use crate::error::{Result, ensure, error};
use crate::gpu::{Buffer, Gpu, GpuWork, Handover, Kernel, Point, Recorder};
use crate::order::{Commands, LaneId, Need, Position, Priority, Scheduler, Ticket, Work};
use crate::stream::Stream;

/// How weights are stored. The numbers are those of the shaders and the C header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WeightType {
    /// IEEE single precision.
    F32 = 1,
    /// IEEE half precision.
    F16 = 2,
    /// Bfloat16.
    Bf16 = 3,
}

impl WeightType {
    /// The bytes of one element.
    pub fn size(self) -> u64 {
        if self == Self::F32 { 4 } else { 2 }
    }

    /// Whether a matmul rounds x to this type on the device, unless it asks for full precision.
    pub(crate) fn is_cooperative(self, gpu: &Gpu) -> bool {
        kernels::cooperative_shape(gpu, self, false).is_some()
    }
}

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
    /// Keeps x in F32, where cooperative matrices would round it to the weights' type.
    pub full_precision: bool,
}

/// A checked range of a buffer.
#[derive(Clone)]
struct Operand {
    buffer: Buffer,
    offset: u64,
    size: u64,
    element: u64,
}

pub(crate) fn enqueue_matmul(
    scheduler: &Arc<Scheduler>,
    op: &Matmul<'_>,
    after: Point,
) -> Result<Point> {
    scheduler.check_point(after)?;
    let gpu = &scheduler.gpu;
    let element = op.weight_type.size();
    let x = Operand::checked(gpu, op.x, [op.batch, op.columns], 4).map_err(|e| e.within("x"))?;
    let y = Operand::checked(gpu, op.y, [op.batch, op.rows], 4).map_err(|e| e.within("y"))?;
    ensure!(!y.overlaps(&x), InvalidArgument, "y overlaps x");
    let run = |at: (&Buffer, u64), after: &[Point], handover: Option<Handover>| {
        let w = Operand::checked(gpu, at, [op.rows, op.columns], element)
            .map_err(|e| e.within("the weights"))?;
        ensure!(!y.overlaps(&w), InvalidArgument, "y overlaps the weights");
        if y.size == 0 && handover.is_none() {
            return scheduler.join(after);
        }
        let job = Dispatches::plan(scheduler, op, [w, x.clone(), y.clone()], handover)?;
        scheduler.enqueue(after, Need::Submitted, Box::new(job))
    };
    match op.weights {
        Weights::Buffer(buffer, offset) => run((buffer, offset), &[after], None),
        Weights::Stream(stream, index) => {
            ensure!(
                Arc::ptr_eq(&stream.mover().scheduler, scheduler),
                InvalidArgument,
                "the stream belongs to another device"
            );
            let (has, needs) =
                (stream.weight_size(index)?, byte_size([op.rows, op.columns], element)?);
            ensure!(
                has == needs,
                InvalidArgument,
                "weight {index} has {has} bytes, and a {} x {} matrix of {:?} has {needs}",
                op.rows,
                op.columns,
                op.weight_type
            );
            let slot = stream.acquire(index)?;
            let handover = slot.buffer.handover_to_owner(slot.offset, slot.size);
            let done = run((&slot.buffer, slot.offset), &[after, slot.ready], handover);
            // A release fails only on a failed device, which waiting for `done` reports.
            _ = stream.release(index, done.clone().unwrap_or_default());
            done
        }
    }
}

fn byte_size([lines, length]: [u64; 2], element: u64) -> Result<u64> {
    let size = lines.checked_mul(length).and_then(|count| count.checked_mul(element));
    size.ok_or_else(|| error!(InvalidArgument, "the size of {lines} x {length} elements overflows"))
}

impl Operand {
    fn checked(
        gpu: &Arc<Gpu>,
        (buffer, offset): (&Buffer, u64),
        shape: [u64; 2],
        element: u64,
    ) -> Result<Self> {
        let size = byte_size(shape, element)?;
        buffer.check_range(gpu, offset, size, vk::BufferUsageFlags::STORAGE_BUFFER)?;
        buffer.check_open_to(gpu.compute_queue().family)?;
        ensure!(
            (offset + size).next_multiple_of(4).max(4) <= buffer.capacity(),
            InvalidArgument,
            "shaders read whole words, so pad the buffer to a multiple of 4 bytes"
        );
        ensure!(
            offset.is_multiple_of(element),
            InvalidArgument,
            "the offset {offset} is not a multiple of {element}"
        );
        Ok(Self { buffer: buffer.clone(), offset, size, element })
    }

    fn overlaps(&self, other: &Self) -> bool {
        let end = (self.offset + self.size).min(other.offset + other.size);
        self.buffer.raw() == other.buffer.raw() && self.offset.max(other.offset) < end
    }

    /// A binding around `count` elements from `first`, and the index of `first` within it.
    fn bind(&self, first: u64, count: u64, alignment: u64) -> (vk::DescriptorBufferInfo, u32) {
        let start = self.offset + first * self.element;
        // A binding may not be empty, even where nothing is read.
        let (offset, end) = match count {
            0 => (0, 4),
            _ => {
                (start / alignment * alignment, (start + count * self.element).next_multiple_of(4))
            }
        };
        let range = end.min(self.buffer.capacity()) - offset;
        let binding = vk::DescriptorBufferInfo { buffer: self.buffer.raw(), offset, range };
        (binding, (start % alignment / self.element) as u32)
    }
}

struct Dispatches {
    lane: LaneId,
    kernel: Kernel,
    list: Vec<Dispatch>,
    /// The weights' return from the transfer queue, where the ring is exclusive.
    handover: Option<Handover>,
    /// Kept alive for the bindings, which name them by handle.
    _operands: [Operand; 3],
}

struct Dispatch {
    bindings: [vk::DescriptorBufferInfo; 3],
    shape: [u32; 7],
    workgroups: [u32; 2],
}

impl Dispatches {
    fn plan(
        scheduler: &Scheduler,
        op: &Matmul<'_>,
        operands: [Operand; 3],
        handover: Option<Handover>,
    ) -> Result<Self> {
        let ([w, x, y], gpu) = (&operands, &scheduler.gpu);
        let (limits, alignment) = (&gpu.limits, gpu.limits.storage_alignment);
        let aligned = op.columns.is_multiple_of(8)
            && w.offset.is_multiple_of(16)
            && x.offset.is_multiple_of(16);
        let choice = kernels::choose(gpu, op, aligned);
        let bounds = Bounds {
            // Less the slack that aligning a binding adds, and within the shaders' 32-bit indices.
            bytes: limits.max_storage_range.min(1 << 31) - 2 * alignment,
            rows: u64::from(limits.max_workgroups) * u64::from(choice.tile_rows),
            tokens: u64::from(limits.max_workgroups) * u64::from(choice.tile_tokens),
        };
        let shape =
            Shape { rows: op.rows, columns: op.columns, tokens: op.batch, weight_size: w.element };
        let dispatch = |block: Block| {
            let (rows, tokens) =
                (block.rows.end - block.rows.start, block.tokens.end - block.tokens.start);
            let (w, w_start) = w.bind(block.rows.start * op.columns, rows * op.columns, alignment);
            let (x, x_start) =
                x.bind(block.tokens.start * op.columns, tokens * op.columns, alignment);
            let (y, y_start) = y.bind(
                block.tokens.start * op.rows + block.rows.start,
                (tokens - 1) * op.rows + rows,
                alignment,
            );
            // A stride too long for 32 bits comes with blocks of one token, which never use it.
            let (rows, tokens, stride) = (rows as u32, tokens as u32, op.rows as u32);
            Dispatch {
                bindings: [w, x, y],
                shape: [rows, op.columns as u32, tokens, w_start, x_start, y_start, stride],
                workgroups: [tokens.div_ceil(choice.tile_tokens), rows.div_ceil(choice.tile_rows)],
            }
        };
        let list = blocks::cut(&shape, &bounds)?.into_iter().map(dispatch).collect();
        Ok(Self {
            lane: scheduler.compute_lane(),
            kernel: gpu.kernel(&choice.source)?,
            list,
            handover,
            _operands: operands,
        })
    }
}

impl Work for Dispatches {
    fn start(self: Box<Self>, ticket: Ticket) {
        ticket.expecting(1, true).submit(self.lane, Priority::Now, self);
    }
}

impl Commands for Dispatches {
    fn work(&self) -> Option<GpuWork> {
        Some(GpuWork::Compute(c"matmul"))
    }

    fn record(&self, recorder: &mut Recorder<'_>, _: Position) -> Result<()> {
        // SAFETY: the range is that of the weights, whose buffer we hold.
        self.handover.into_iter().for_each(|back| unsafe { recorder.hand_over(back) });
        self.list.iter().try_for_each(|dispatch| {
            // SAFETY: the shaders keep within the shape, which the bindings cover; we hold the buffers.
            unsafe {
                recorder.dispatch(
                    &self.kernel,
                    &dispatch.bindings,
                    &dispatch.shape,
                    dispatch.workgroups,
                )
            }
        })
    }
}
