//! The four kinds of pass over a model, and how they are timed.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use sluice::{
    Buffer, Device, Matmul, Perf, PerfConfig, Point, Region, Scope, Series, Stream, StreamConfig,
    StreamInfo, TransferQueue, Weight, Weights,
};

use super::verify::Checker;
use crate::model::{Matrix, Model};

/// One x and one y, large enough for every matrix.
pub struct Activations {
    pub batch: u64,
    pub values: Vec<f32>,
    x: Buffer,
    pub y: Buffer,
}

impl Activations {
    pub fn new(device: &Device, model: &Model, batch: u64) -> Result<Self> {
        let buffer = |length: u64| {
            let size = length.saturating_mul(batch).saturating_mul(4);
            device.create_buffer(size).with_context(|| format!("batch {batch} is too large"))
        };
        let (x, y) = (buffer(model.most(|m| m.columns))?, buffer(model.most(|m| m.rows))?);
        // Eight significant bits, which every weight type holds exactly, so the check can be tight.
        let mut random = fastrand::Rng::with_seed(2);
        let values: Vec<_> = (0..x.size() / 4).map(|_| f32::from(random.i8(..)) / 64.0).collect();
        let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_ne_bytes()).collect();
        device.write(&x, 0, &bytes, Point::default())?;
        Ok(Self { batch, values, x, y })
    }
}

pub struct Passes<'a> {
    pub device: &'a Device,
    pub model: &'a Model,
    pub weights: &'a [Weight],
    pub config: StreamConfig,
    /// Timed passes of each kind.
    pub count: usize,
    pub progress: &'a ProgressBar,
    /// Whether each pass is a sampled region, for a trace to show.
    pub as_regions: bool,
}

impl Passes<'_> {
    /// The stream's uploads, with each weight released as it arrives.
    pub fn transfer_only(&self) -> Result<(Series, StreamInfo)> {
        let stream = self.stream()?;
        let times = self.time("transfer only", |index, after| {
            let ready = stream.acquire(index)?.ready;
            stream.release(index, Point::default())?;
            Ok(self.device.join(&[after, ready])?)
        })?;
        Ok((times, stream.info()))
    }

    /// The matmuls, on as much of the model as the budget holds, which stands in for the rest.
    pub fn compute_only(&self, activations: &Activations) -> Result<Series> {
        let limit = self.config.budget.unwrap_or(u64::MAX).min(self.device.info().max_buffer_size);
        let arena = self.device.create_buffer(limit.min(self.model.size()))?;
        let (mut offsets, mut end, mut filled) = (Vec::new(), 0u64, 0);
        for matrix in &self.model.matrices {
            let offset = Some(end.next_multiple_of(256))
                .filter(|at| at + matrix.size() <= arena.size())
                .unwrap_or(0);
            end = offset + matrix.size();
            if end > filled {
                self.device.write(&arena, offset, self.model.bytes(matrix), Point::default())?;
                filled = end;
            }
            offsets.push(offset);
        }
        self.time("compute only", |index, after| {
            self.matmul(index, Weights::Buffer(&arena, offsets[index]), activations, after)
        })
    }

    pub fn streamed(
        &self,
        activations: &Activations,
        checker: Option<&mut Checker<'_>>,
    ) -> Result<Series> {
        let stream = self.stream()?;
        let step =
            |index, after| self.matmul(index, Weights::Stream(&stream, index), activations, after);
        let times = self.time("streamed", step)?;
        self.progress.set_message("checking results");
        checker.map(|checker| checker.check_pass("streamed", step)).transpose()?;
        Ok(times)
    }

    /// What an engine does without Sluice's stream: upload, compute, upload, on the compute queue.
    pub fn one_queue(
        &self,
        activations: &Activations,
        checker: Option<&mut Checker<'_>>,
    ) -> Result<Series> {
        let slot = self.device.create_buffer(self.model.most(Matrix::size))?;
        let step = |index: usize, after| {
            let Weight { data, size } = self.weights[index];
            // SAFETY: the weights outlive the work, and nothing writes them.
            let ready = unsafe {
                self.device.upload(
                    &[Region { buffer: &slot, offset: 0, host: data.cast_mut(), size }],
                    after,
                )
            }?;
            self.matmul(index, Weights::Buffer(&slot, 0), activations, ready)
        };
        let chosen = self.device.info().transfer_kind;
        self.device.set_transfer_queue(TransferQueue::Compute)?;
        let times = self.time("one queue", step)?;
        self.progress.set_message("checking results");
        checker.map(|checker| checker.check_pass("one queue", step)).transpose()?;
        self.device.set_transfer_queue(chosen)?;
        Ok(times)
    }

    fn stream(&self) -> Result<Stream> {
        // SAFETY: the weights outlive the stream and the device's work, and nothing writes them.
        Ok(unsafe { self.device.create_stream(self.weights, &self.config) }?)
    }

    fn matmul(
        &self,
        index: usize,
        weights: Weights<'_>,
        activations: &Activations,
        after: Point,
    ) -> Result<Point> {
        let &Matrix { weight_type, rows, columns, ref name, .. } = &self.model.matrices[index];
        let Activations { batch, x, y, .. } = activations;
        let op = Matmul {
            weights,
            weight_type,
            rows,
            columns,
            batch: *batch,
            x: (x, 0),
            y: (y, 0),
            full_precision: false,
        };
        self.device.matmul(&op, after).with_context(|| name.clone())
    }

    /// Runs passes back to back, and times from the end of one to the end of the next. So there is
    /// no pause in which a prefetch could get ahead unseen. The first pass only warms up.
    fn time(&self, label: &str, step: impl Fn(usize, Point) -> Result<Point>) -> Result<Series> {
        let pass =
            |after| (0..self.weights.len()).try_fold(after, |after, index| step(index, after));
        let mut region = self.as_regions.then(|| region(label)).transpose()?;
        let mut running = pass(Point::default())?;
        let mut ends = Vec::new();
        for number in 0..=self.count {
            self.progress.set_message(format!("{label}, pass {number} of {}", self.count));
            region.as_mut().map(Perf::start).transpose()?;
            // One more follows the last timed pass, so that it runs under the same load as the rest.
            let next = pass(running)?;
            self.device.wait(running, Duration::MAX)?;
            ends.push(Instant::now());
            region.as_mut().map(Perf::stop).transpose()?;
            running = next;
        }
        self.device.wait(running, Duration::MAX)?;
        Ok(ends.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64()).collect())
    }
}

fn region(name: &str) -> Result<Perf> {
    let mut config = PerfConfig::default();
    config.name = Some(name.to_owned());
    config.events = Some("uploaded-bytes,task-clock,cache-misses".to_owned());
    config.scope = Scope::Process;
    config.sample_interval = Some(Duration::from_millis(2));
    Ok(Perf::with_config(&config)?)
}
