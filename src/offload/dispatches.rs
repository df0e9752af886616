//! A matmul's dispatches, in submissions that are short enough for a driver's watchdog.

use std::ops::Range;
use std::sync::Arc;

use super::blocks::{self, Block, Bounds, Shape};
use super::kernels::{self, Choice, Problem};
use super::operand::{Binding, bind_whole};
use super::preparation::Preparation;
use super::scratch::Scratch;
use crate::error::{Result, ensure};
use crate::gpu::{AdapterKind, Buffer, Gpu, GpuWork, Handover, Kernel, Placement, Point, Recorder};
use crate::order::{Commands, JobGuard, Position, QueueIndex, Scheduler, StartWhen, Work};

/// A few tokens by a large matrix: under half a millisecond on a large GPU.
const MOST_PRODUCTS_IF_BRIEF: u64 = 1 << 29;
/// It silently ends a shader's loops after 65,535 rounds in all.
const LONGEST_ROW_ON_LAVAPIPE: u64 = 1 << 17;

pub(super) struct Dispatches {
    queue: QueueIndex,
    kernel: Kernel,
    preparation: Option<Preparation>,
    repair: Option<Kernel>,
    pub choice: Choice,
    pub bounds: Bounds,
    /// Of one dispatch.
    pub most_token_tiles: u64,
    /// Of one submission.
    most_products: u64,
    pub list: Vec<Dispatch>,
    /// The shaders' `routes`, and the buffer that they go into.
    routes: Option<(Vec<u32>, Buffer)>,
    /// The weights' return from the transfer queue, where the ring is exclusive.
    pub handover: Option<Handover>,
    /// Kept alive for the bindings, which name them by handle.
    pub buffers: Vec<Buffer>,
}

/// The fields that are not bindings are those of the shaders' `Shape`.
pub(super) struct Dispatch {
    pub w: Binding,
    pub x: Binding,
    pub y: Binding,
    pub rows: u64,
    pub columns: u64,
    /// The lines of x.
    pub tokens: u64,
    pub row_bytes: u64,
    pub y_stride: u64,
    pub routes_start: u32,
    pub token_tiles: u32,
}

/// Some of the dispatches.
struct Submission {
    matmul: Arc<Dispatches>,
    range: Range<usize>,
}

/// The products of one submission. amdgpu may reset a GPU that spends 2 s on one, and the slowest
/// GPUs of each kind should need a tenth of that.
pub(super) fn most_products(gpu: &Gpu, problem: &Problem, has_repair: bool) -> u64 {
    // A repair may compute everything again in F32, in the same submission.
    let may_be_slow = has_repair && gpu.limits.quirks.has_short_watchdog;
    let is_cooperative = problem.matrix_shape(gpu).is_some() && !may_be_slow;
    match gpu.adapter.kind {
        AdapterKind::Discrete if is_cooperative => 1 << 37,
        AdapterKind::Discrete => 1 << 35,
        AdapterKind::Cpu => 1 << 30,
        _ if is_cooperative => 1 << 34,
        _ => 1 << 33,
    }
}

/// Whether a submission may go together with others. As many as 32 brief ones do.
pub(super) fn is_brief(products: u64, most_products: u64) -> bool {
    products <= MOST_PRODUCTS_IF_BRIEF.min(most_products / 32)
}

/// The bytes of one binding: less the slack that aligning it adds, and within the shaders' 32-bit indices.
pub(super) fn most_bytes(gpu: &Gpu) -> u64 {
    gpu.limits.max_storage_range.min(1 << 31) - 2 * gpu.limits.storage_alignment
}

impl Dispatches {
    pub fn new(scheduler: &Scheduler, scratch: &Scratch, mut problem: Problem) -> Result<Self> {
        ensure!(
            problem.columns <= LONGEST_ROW_ON_LAVAPIPE || !kernels::is_lavapipe(&scheduler.gpu),
            Unsupported,
            "lavapipe cannot sum a row of {} columns; its limit is {LONGEST_ROW_ON_LAVAPIPE}",
            problem.columns
        );
        let preparation = Preparation::new(&scheduler.gpu, scratch, &mut problem)?;
        let is_packed = preparation.as_ref().is_some_and(|pass| pass.packed_x().is_some());
        let choice = kernels::choose(&scheduler.gpu, &problem, is_packed);
        let limits = &scheduler.gpu.limits;
        let most_prepared = preparation.as_ref().map_or(u64::MAX, |pass| pass.most_tokens);
        let repair = kernels::repair(&scheduler.gpu, &problem, &choice);
        let most_products = most_products(&scheduler.gpu, &problem, repair.is_some());
        let [tile_rows, tile_tokens, grid] =
            [choice.tile_rows, choice.tile_tokens, limits.max_workgroups].map(u64::from);
        let tiles = most_products / (tile_rows * tile_tokens) / problem.columns.max(1);
        let row_tiles = problem.rows.div_ceil(tile_rows).min(tiles).clamp(1, grid);
        let most_token_tiles = (tiles / row_tiles).clamp(1, grid);
        // The tokens of experts are cut once they are sorted into tiles.
        let token_tiles = if problem.experts.is_some() { grid } else { most_token_tiles };
        let bounds = Bounds {
            bytes: most_bytes(&scheduler.gpu),
            rows: row_tiles * tile_rows,
            tokens: most_prepared.min(token_tiles * tile_tokens),
        };
        let (queue, kernel) = (scheduler.compute_queue(), scheduler.gpu.kernel(&choice.source)?);
        let repair = repair.map(|source| scheduler.gpu.kernel(&source)).transpose()?;
        let (list, buffers) = Default::default();
        Ok(Self {
            queue,
            kernel,
            preparation,
            repair,
            choice,
            bounds,
            most_token_tiles,
            most_products,
            list,
            routes: None,
            handover: None,
            buffers,
        })
    }

    pub fn blocks(&self, shape: &Shape) -> Result<Vec<Block>> {
        blocks::cut(shape, &self.bounds)
    }

    pub fn set_routes(&mut self, gpu: &Arc<Gpu>, words: Vec<u32>) -> Result<()> {
        let buffer = Buffer::allocate(gpu, words.len() as u64 * 4, Placement::Device)?;
        self.routes = Some((words, buffer));
        Ok(())
    }

    /// Gives the point of each submission, in order. There is at least one.
    pub fn enqueue(self, scheduler: &Arc<Scheduler>, after: &[Point]) -> Result<Vec<Point>> {
        let matmul = Arc::new(self);
        let enqueue_from = |start, after: &[Point]| {
            let range = start..matmul.end_of_submission(start);
            let (end, work) = (range.end, Box::new(Submission { matmul: matmul.clone(), range }));
            scheduler
                .enqueue(after, StartWhen::QueuedOn(matmul.queue), work)
                .map(|done| (end, done))
        };
        let (mut next, mut done) = enqueue_from(0, after)?;
        let mut jobs = vec![done];
        while next < matmul.list.len() {
            (next, done) = enqueue_from(next, &[done])?;
            jobs.push(done);
        }
        Ok(jobs)
    }

    fn end_of_submission(&self, start: usize) -> usize {
        let mut products = 0u64;
        let fits = |dispatch: &&Dispatch| {
            products = products.saturating_add(self.products(dispatch));
            products <= self.most_products
        };
        let count = self.list[start..].iter().take_while(fits).count();
        (start + count.max(1)).min(self.list.len())
    }

    /// A tile costs the same however little of it is inside y.
    fn products(&self, dispatch: &Dispatch) -> u64 {
        let rows = dispatch.rows.next_multiple_of(self.choice.tile_rows.into());
        let tokens = u64::from(dispatch.token_tiles) * u64::from(self.choice.tile_tokens);
        (rows * dispatch.columns).saturating_mul(tokens)
    }

    fn record(&self, recorder: &mut Recorder<'_>, range: Range<usize>) -> Result<()> {
        if range.start == 0 {
            // SAFETY: the range is that of the weights, whose buffer we hold.
            self.handover.into_iter().for_each(|back| unsafe { recorder.hand_over(back) });
            if let Some((words, buffer)) = &self.routes {
                // SAFETY: the buffer is ours alone, and has room for the words.
                unsafe { recorder.write_for_shaders(buffer.raw(), words) };
            }
        }
        let routes = self.routes.as_ref().map(|(_, buffer)| bind_whole(buffer));
        let preparation = self.preparation.as_ref();
        let packed_x = preparation.and_then(Preparation::packed_x);
        let scalings = preparation.and_then(Preparation::scalings);
        self.list[range].iter().try_for_each(|dispatch| {
            let &Dispatch { w, x, y, rows, columns, tokens, row_bytes, y_stride, .. } = dispatch;
            // A stride too long for 32 bits comes with blocks of one token, which never use it.
            let [rows, columns, tokens, row_bytes, y_stride] =
                [rows, columns, tokens, row_bytes, y_stride].map(|count| count as u32);
            let shape = [
                rows,
                columns,
                tokens,
                w.1,
                row_bytes,
                x.1 / 4,
                y.1 / 4,
                y_stride,
                dispatch.routes_start,
            ];
            let workgroups = [dispatch.token_tiles, rows.div_ceil(self.choice.tile_rows)];
            if let Some(preparation) = preparation {
                // SAFETY: this is the compute queue, and the dispatch is within the bounds.
                unsafe { preparation.record(recorder, x.0, &shape, tokens) }?;
            }
            // The kernel does not read a binding that it has no buffer for.
            let with = |input| [w.0, input, y.0, routes.unwrap_or(x.0), scalings.unwrap_or(x.0)];
            // SAFETY: the shaders keep within the shape, which the bindings cover; we hold the buffers.
            unsafe {
                recorder.dispatch(
                    &self.kernel,
                    &with(packed_x.unwrap_or(x.0)),
                    &shape,
                    workgroups,
                )?;
                let Some(repair) = &self.repair else { return Ok(()) };
                recorder.finish_shaders();
                recorder.dispatch(repair, &with(x.0), &shape, workgroups)
            }
        })
    }
}

impl Work for Submission {
    fn start(self: Box<Self>, guard: JobGuard) {
        guard.submit_whole(self.matmul.queue, self);
    }
}

impl Commands for Submission {
    fn work(&self) -> Option<GpuWork> {
        Some(GpuWork::Compute(c"matmul"))
    }

    fn is_brief(&self) -> bool {
        let Self { matmul, range } = self;
        let products = matmul.list[range.clone()].iter().map(|dispatch| matmul.products(dispatch));
        is_brief(products.fold(0, u64::saturating_add), matmul.most_products)
    }

    fn record(&self, recorder: &mut Recorder<'_>, _: Position) -> Result<()> {
        self.matmul.record(recorder, self.range.clone())
    }
}
