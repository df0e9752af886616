//! The kinds of pass over a model, and how they are timed.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use sluice::{
    AdapterKind, Buffer, Device, ExpertMatmul, ExpertStats, ExpertTensor, Experts, ExpertsConfig,
    Matmul, Perf, PerfConfig, Point, Region, Scope, Series, StreamConfig, StreamInfo,
    TransferQueue, Weight, Weights,
};

use super::activations::Activations;
use super::budget::Budget;
use super::cpu_driver::on_cpu;
use super::verify::Checker;
use super::warm_up::warm_up;
use crate::model::{Matrix, Model};

/// A smaller matrix is gone before the GPU has filled.
const LARGE_MATRIX: u64 = 16 << 20;
/// Of a matrix in a buffer. No device asks for more.
const ALIGNMENT: u64 = 256;
/// An idle H200's clock falls to a sixth, and takes nearly this long to rise again.
const COMPUTE_WARM_UP: Duration = Duration::from_millis(500);

pub struct Passes<'a> {
    pub device: &'a Device,
    pub model: &'a Model,
    /// One for each of the model's matrices.
    pub weights: &'a [Weight],
    pub budget: Budget,
    pub is_resident: bool,
    /// Timed passes of each kind.
    pub count: usize,
    pub progress: &'a ProgressBar,
    /// Whether each pass is a sampled region, for a trace to show.
    pub as_regions: bool,
}

/// Matmuls by the large matrices alone, from GPU memory.
pub struct LargeMatrices {
    pub bytes: u64,
    pub seconds: f64,
    /// Without the gaps between submissions, if the queue has timestamps.
    pub gpu_seconds: Option<f64>,
}

impl Passes<'_> {
    /// A stream of the bytes that a pass needs, with each piece released as it arrives.
    pub fn transfer_only(&self, activations: &Activations) -> Result<(Series, StreamInfo)> {
        // A piece that lost its matrix's alignment would be sent where the matrix is lent in place.
        let third = self.budget.total / 3;
        let most = if third < ALIGNMENT { third.max(1) } else { third / ALIGNMENT * ALIGNMENT };
        let mut pieces = Vec::new();
        for (index, Weight { data, .. }) in self.weights.iter().enumerate() {
            for bytes in activations.bytes_in_use(self.model, index) {
                let piece = |at: u64| Weight {
                    data: data.wrapping_add(at as usize),
                    size: most.min(bytes.end - at),
                };
                pieces.extend(bytes.clone().step_by(most as usize).map(piece));
            }
        }
        // SAFETY: the weights outlive the stream and the device's work, and nothing writes them.
        let stream =
            unsafe { self.device.create_stream(&pieces, &self.stream_config(self.budget.total)) }?;
        let times = self.time("transfer only", pieces.len(), |index, after| {
            let ready = stream.acquire(index)?.ready;
            stream.release(index, Point::default())?;
            Ok(self.device.join(&[after, ready])?)
        })?;
        Ok((times, stream.info()))
    }

    /// The matmuls, on as much of the model as the budget holds, which stands in for the rest.
    pub fn compute_only(&self, activations: &Activations) -> Result<Series> {
        let (arena, offsets) = self.fill_arena()?;
        let matrices = &self.model.matrices;
        let first_like = |matrix: &Matrix| {
            let form = |m: &Matrix| (m.weight_type, m.rows, m.columns, m.experts.map(|e| e.in_all));
            matrices.iter().position(|other| form(other) == form(matrix)).unwrap_or(0)
        };
        let stand_ins: Vec<_> = matrices.iter().map(first_like).collect();
        let kept = self.indices(true).filter(|&index| stand_ins[index] == index);
        let room = kept.map(|index| {
            matrices[index].size() + 16 * matrices[index].experts.map_or(0, |e| e.in_all)
        });
        let experts = self.experts(room.sum(), true)?;
        let step = |index: usize, after| match matrices[index].experts {
            Some(_) => self.expert_matmul(stand_ins[index], &experts, activations, after),
            None => self.matmul(index, Weights::Buffer(&arena, offsets[index]), activations, after),
        };
        self.raise_clocks(matrices.len(), step)?;
        self.time("compute only", matrices.len(), step)
    }

    /// `None` if there is no large matrix.
    pub fn large_matrices(&self, activations: &Activations) -> Result<Option<LargeMatrices>> {
        let size = |&index: &usize| self.weights[index].size;
        let large: Vec<_> =
            self.indices(false).filter(|index| size(index) >= LARGE_MATRIX).collect();
        if large.is_empty() {
            return Ok(None);
        }
        let (arena, offsets) = self.fill_arena()?;
        let step = |step: usize, after| {
            self.matmul(
                large[step],
                Weights::Buffer(&arena, offsets[large[step]]),
                activations,
                after,
            )
        };
        self.raise_clocks(large.len(), step)?;
        let seconds = self.time("large matrices", large.len(), step)?.median();
        let mut perf = Perf::new(Some("gpu-compute-time"))?;
        for _ in 0..self.count {
            perf.start()?;
            self.device.wait(chain(large.len(), step, Point::REACHED)?, Duration::MAX)?;
            perf.stop()?;
        }
        let gpu_seconds = perf.counter("gpu-compute-time").ok().map(Series::median);
        Ok(Some(LargeMatrices { bytes: large.iter().map(size).sum(), seconds, gpu_seconds }))
    }

    /// A buffer with as many dense matrices as the budget holds, and a place in it for each.
    ///
    /// The others borrow the bytes of one of their own type. Another type's would decode to huge
    /// weights, which take a slower path.
    fn fill_arena(&self) -> Result<(Buffer, Vec<u64>)> {
        let matrices = &self.model.matrices;
        let can_lend = |lender: usize, index: usize| {
            matrices[lender].weight_type == matrices[index].weight_type
                && matrices[lender].size() >= matrices[index].size()
        };
        let mut order: Vec<_> = self.indices(false).collect();
        order.sort_by_key(|&index| Reverse(matrices[index].size()));
        // The largest of each type comes first, and is placed whatever the budget.
        let is_largest =
            |&index: &usize| order.iter().find(|&&other| can_lend(other, index)) == Some(&index);
        let (largest, others): (Vec<_>, Vec<_>) = self.indices(false).partition(is_largest);
        let limit = self.budget.total.min(self.device.info().max_buffer_size);
        let (mut offsets, mut placed, mut end) = (vec![0; matrices.len()], Vec::new(), 0u64);
        for &index in largest.iter().chain(&others) {
            let start = end.next_multiple_of(ALIGNMENT);
            let lenders: Vec<_> =
                placed.iter().copied().filter(|&lender| can_lend(lender, index)).collect();
            if lenders.is_empty() || start + matrices[index].size() <= limit {
                (offsets[index], end) = (start, start + matrices[index].size());
                placed.push(index);
            } else {
                // In turn, so that the GPU's cache does not hold them.
                offsets[index] = offsets[lenders[index % lenders.len()]];
            }
        }
        let arena = self.device.create_buffer(end)?;
        for index in placed {
            let Weight { data, size } = self.weights[index];
            let region =
                Region { buffer: &arena, offset: offsets[index], host: data.cast_mut(), size };
            // SAFETY: the weights outlive the wait, and nothing writes them.
            let uploaded = unsafe { self.device.upload(&[region], Point::default()) }?;
            self.device.wait(uploaded, Duration::MAX)?;
        }
        Ok((arena, offsets))
    }

    /// Also gives what the experts sent and saved in the pass that was checked.
    pub fn streamed(
        &self,
        activations: &Activations,
        checker: Option<&mut Checker<'_>>,
    ) -> Result<(Series, [ExpertStats; 2])> {
        let dense: Vec<_> = self.indices(false).collect();
        let mut config = self.stream_config(self.budget.total - self.budget.for_experts);
        config.row_sizes =
            dense.iter().map(|&index| self.model.matrices[index].row_size()).collect();
        let weights: Vec<_> = dense.iter().map(|&index| self.weights[index]).collect();
        // SAFETY: the weights outlive the stream and the device's work, and nothing writes them.
        let stream = unsafe { self.device.create_stream(&weights, &config) }?;
        let experts = self.experts(self.budget.for_experts, self.is_resident)?;
        let step = |index, after| match dense.binary_search(&index) {
            Ok(place) => self.matmul(index, Weights::Stream(&stream, place), activations, after),
            Err(_) => self.expert_matmul(index, &experts, activations, after),
        };
        let (times, before) = (self.time("streamed", self.weights.len(), step)?, experts.stats()?);
        self.progress.set_message("checking results");
        checker.map(|checker| checker.check_pass("streamed", step)).transpose()?;
        Ok((times, [before, experts.stats()?]))
    }

    /// What an engine does without Sluice's stream: upload, compute, upload, on the compute queue.
    pub fn one_queue(
        &self,
        activations: &Activations,
        checker: Option<&mut Checker<'_>>,
    ) -> Result<Series> {
        let largest = self.indices(false).map(|index| self.weights[index].size).max();
        let slot = self.device.create_buffer(largest.unwrap_or(0))?;
        let experts = self.experts(self.budget.for_experts, false)?;
        let step = |index: usize, after| {
            if self.model.matrices[index].experts.is_some() {
                return self.expert_matmul(index, &experts, activations, after);
            }
            let Weight { data, size } = self.weights[index];
            let region = Region { buffer: &slot, offset: 0, host: data.cast_mut(), size };
            // SAFETY: the weights outlive the work, and nothing writes them.
            let ready = unsafe { self.device.upload(&[region], after) }?;
            self.matmul(index, Weights::Buffer(&slot, 0), activations, ready)
        };
        let chosen = self.device.info().transfer_kind;
        self.device.set_transfer_queue(TransferQueue::Compute)?;
        let times = self.time("one queue", self.weights.len(), step)?;
        self.progress.set_message("checking results");
        checker.map(|checker| checker.check_pass("one queue", step)).transpose()?;
        self.device.set_transfer_queue(chosen)?;
        Ok(times)
    }

    /// The indices of the tensors of experts, or of the others.
    fn indices(&self, of_experts: bool) -> impl Iterator<Item = usize> {
        (0..self.weights.len())
            .filter(move |&i| self.model.matrices[i].experts.is_some() == of_experts)
    }

    fn stream_config(&self, budget: u64) -> StreamConfig {
        let mut config = StreamConfig::default();
        (config.budget, config.no_resident) = (Some(budget), !self.is_resident);
        config
    }

    fn experts(&self, budget: u64, is_resident: bool) -> Result<Experts> {
        let tensor = |(matrix, &weight): (&Matrix, &Weight)| {
            Some(ExpertTensor { weight, expert_count: matrix.experts?.in_all })
        };
        let tensors: Vec<_> =
            self.model.matrices.iter().zip(self.weights).filter_map(tensor).collect();
        let mut config = ExpertsConfig::default();
        (config.budget, config.no_resident) = (Some(budget), !is_resident);
        // SAFETY: the weights outlive the experts and the device's work, and nothing writes them.
        Ok(unsafe { self.device.create_experts(&tensors, &config) }?)
    }

    fn matmul(
        &self,
        index: usize,
        weights: Weights<'_>,
        activations: &Activations,
        after: Point,
    ) -> Result<Point> {
        let &Matrix { weight_type, rows, columns, ref name, .. } = &self.model.matrices[index];
        let (batch, x, y) = (activations.batch, (&activations.x, 0), (&activations.y, 0));
        let op = Matmul { weights, weight_type, rows, columns, batch, x, y, full_precision: false };
        self.device.matmul(&op, after).with_context(|| name.clone())
    }

    fn expert_matmul(
        &self,
        index: usize,
        experts: &Experts,
        activations: &Activations,
        after: Point,
    ) -> Result<Point> {
        let matrix = &self.model.matrices[index];
        let op = ExpertMatmul {
            experts,
            tensor: self.indices(true).take_while(|&earlier| earlier < index).count(),
            weight_type: matrix.weight_type,
            rows: matrix.rows,
            columns: matrix.columns,
            experts_per_token: matrix.lines_per_token(),
            ids: &activations.ids[index],
            x: (&activations.x, 0),
            x_per_expert: false,
            y: (&activations.y, 0),
            full_precision: false,
        };
        self.device.expert_matmul(&op, after).with_context(|| matrix.name.clone())
    }

    fn raise_clocks(
        &self,
        steps: usize,
        step: impl Fn(usize, Point) -> Result<Point>,
    ) -> Result<()> {
        if on_cpu(self.device) {
            return Ok(());
        }
        let mut running = Point::REACHED;
        warm_up(COMPUTE_WARM_UP, || {
            let next = chain(steps, &step, running)?;
            Ok(self.device.wait(std::mem::replace(&mut running, next), Duration::MAX)?)
        })?;
        Ok(self.device.wait(running, Duration::MAX)?)
    }

    /// Runs passes back to back, and times from the end of one to the end of the next. So there is
    /// no pause in which a prefetch could get ahead unseen. The first pass only warms up.
    fn time(
        &self,
        label: &str,
        steps: usize,
        step: impl Fn(usize, Point) -> Result<Point>,
    ) -> Result<Series> {
        let pass = |after| -> Result<Point> {
            let last = chain(steps, &step, after)?;
            // Without the join, brief kernels of two passes share a submission and end together.
            Ok(self.device.join(&[last])?)
        };
        // Lavapipe gives a timestamp only once it is idle, so a traced pass would end with the next.
        let is_queued_ahead = self.device.adapter().kind != AdapterKind::Cpu;
        let mut region = self.as_regions.then(|| region(label)).transpose()?;
        let mut running = pass(Point::default())?;
        let mut ends = Vec::new();
        for number in 0..=self.count {
            self.progress.set_message(format!("{label}, pass {number} of {}", self.count));
            region.as_mut().map(Perf::start).transpose()?;
            // One more follows the last timed pass, so that it runs under the same load as the rest.
            let next = is_queued_ahead.then(|| pass(running)).transpose()?;
            self.device.wait(running, Duration::MAX)?;
            ends.push(Instant::now());
            region.as_mut().map(Perf::stop).transpose()?;
            running = next.map_or_else(|| pass(running), Ok)?;
        }
        self.device.wait(running, Duration::MAX)?;
        Ok(ends.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64()).collect())
    }
}

/// Enqueues each step after the one before it.
fn chain(
    steps: usize,
    step: impl Fn(usize, Point) -> Result<Point>,
    after: Point,
) -> Result<Point> {
    (0..steps).try_fold(after, |after, index| step(index, after))
}

fn region(name: &str) -> Result<Perf> {
    let mut config = PerfConfig::default();
    config.name = Some(name.to_owned());
    config.events = Some("uploaded-bytes,task-clock,cache-misses".to_owned());
    config.scope = Scope::Process;
    config.sample_interval = Some(Duration::from_millis(2));
    Ok(Perf::with_config(&config)?)
}
