//! Measures the choices that differ from machine to machine, and applies the best.

use std::time::{Duration, Instant};

use crate::device::Fixed;
use crate::error::{Result, error};
use crate::gpu::{Buffer, Point, TransferQueue};
use crate::offload::{Matmul, Rates, WeightType, Weights};
use crate::transfer::Region;
use crate::{Device, os};

/// Long against a round trip to the GPU, and short enough for some forty trials in a second.
const TRIAL: Duration = Duration::from_millis(12);
const TRIALS: usize = 3;
const PINNED_BYTES: u64 = 32 << 20;
/// Larger than most caches, which would make few workers look enough.
const ORDINARY_BYTES: u64 = 256 << 20;
const SIDE_BY_SIDE: u64 = 4;
/// A preferred choice is kept unless another beats it by this factor.
const MARGIN: f64 = 1.04;

/// What [`Device::calibrate`] measured and applied.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Calibration {
    /// For each kind of queue, the seconds that one load of uploads and matmuls took together.
    pub queue_seconds: Vec<(TransferQueue, f64)>,
    /// For each number of workers, the GB/s of an upload from ordinary memory.
    pub worker_gbps: Vec<(usize, f64)>,
    /// The GB/s of an upload from pinned memory, on the queue that was applied.
    pub link_gbps: f64,
    /// What a large matmul reaches, in 10^9 operations a second.
    pub matmul_gflops: f64,
    /// The same in full precision.
    pub f32_gflops: f64,
    /// The seconds for an upload of next to nothing, and the wait for it.
    pub round_trip: f64,
    /// The queue that was applied.
    pub transfer_queue: TransferQueue,
    /// The number of workers that was applied.
    pub workers: usize,
}

impl Device {
    /// Times each transfer queue under compute load and several numbers of workers, in about a
    /// second, and applies the best. A queue or a number of workers that was set is kept.
    /// Call it while the GPU is otherwise idle.
    pub fn calibrate(&self) -> Result<Calibration> {
        self.scheduler().check_running()?;
        let before = self.info();
        let outcome = measure(self, self.fixed());
        // A host that only streams would never use it again.
        self.scratch.let_go();
        let (queue, reason, workers) = match &outcome {
            Ok(found) if self.fixed().queue.is_some() => {
                (found.transfer_queue, before.transfer_reason, found.workers)
            }
            Ok(found) => (
                found.transfer_queue,
                "calibration found no faster queue under compute load",
                found.workers,
            ),
            Err(_) => (before.transfer_kind, before.transfer_reason, before.workers),
        };
        let applied =
            self.choose_queue(queue, reason).and(self.transfers().workers.set_count(Some(workers)));
        let found = outcome.and_then(|found| applied.map(|()| found))?;
        *self.rates.lock() = Some(Rates {
            pinned: found.link_gbps * 1e9,
            staged: found.upload_gbps() * 1e9,
            operations: found.matmul_gflops * 1e9,
            operations_in_f32: found.f32_gflops * 1e9,
            round_trip: found.round_trip,
        });
        Ok(found)
    }
}

impl Calibration {
    /// The GB/s of an upload from ordinary memory, with the workers that were applied.
    pub fn upload_gbps(&self) -> f64 {
        let rate = self.worker_gbps.iter().find(|&&(count, _)| count == self.workers);
        rate.map_or(0.0, |&(_, gbps)| gbps)
    }
}

fn measure(device: &Device, fixed: Fixed) -> Result<Calibration> {
    let target = device.create_buffer(PINNED_BYTES.min(device.info().max_buffer_size))?;
    let pinned = device.allocate_pinned(target.size())?;
    let send = |host, size, after| {
        // SAFETY: nothing writes the source meanwhile, and `time` waits for every chain that it starts.
        unsafe { device.upload(&[Region { buffer: &target, offset: 0, host, size }], after) }
    };
    let upload = |after| send(pinned.data(), target.size(), after);
    let load = Load::new(device)?;
    let compute = |after| load.run(device, false, after);
    let (uploads, matmuls) = (repeats(device, &upload)?, repeats(device, &compute)?);

    let mut queue_seconds = Vec::new();
    for kind in fixed.queue.map_or_else(|| device.info().transfer_kinds, |kind| vec![kind]) {
        device.transfers().queue.set(kind)?;
        queue_seconds.push((kind, fastest(device, &[(&upload, uploads), (&compute, matmuls)])?));
    }
    let transfer_queue = first_near_best(&queue_seconds);
    device.transfers().queue.set(transfer_queue)?;
    let link_gbps =
        (uploads * target.size()) as f64 / fastest(device, &[(&upload, uploads)])? / 1e9;
    let round_trip = fastest(device, &[(&|after| send(pinned.data(), 4, after), 1)])?;
    let gflops = |step: Step<'_>| -> Result<f64> {
        let count = repeats(device, step)?;
        Ok(2.0 * (load.size.pow(3) * count) as f64 / fastest(device, &[(step, count)])? / 1e9)
    };
    let (matmul_gflops, f32_gflops) =
        (gflops(&compute)?, gflops(&|after| load.run(device, true, after))?);
    drop((target, pinned, load));

    let (bytes, worker_seconds) = time_workers(device, link_gbps, fixed.workers)?;
    let worker_gbps = worker_seconds
        .iter()
        .map(|&(count, seconds)| (count, bytes as f64 / seconds / 1e9))
        .collect();
    Ok(Calibration {
        queue_seconds,
        worker_gbps,
        link_gbps,
        matmul_gflops,
        f32_gflops,
        round_trip,
        transfer_queue,
        workers: first_near_best(&worker_seconds),
    })
}

/// The bytes of one round of uploads, and the seconds that it takes with each number of workers.
fn time_workers(
    device: &Device,
    link_gbps: f64,
    fixed: Option<usize>,
) -> Result<(u64, Vec<(usize, f64)>)> {
    let mut size = ((link_gbps * 1e9 * TRIAL.as_secs_f64()) as u64)
        .clamp(1 << 20, ORDINARY_BYTES)
        .min(device.info().max_buffer_size);
    let target = loop {
        match device.create_buffer(size) {
            Err(cause) if cause.kind() == crate::ErrorKind::OutOfMemory && size > PINNED_BYTES => {
                size /= 2
            }
            other => break other?,
        }
    };
    let mut source = Vec::new();
    source
        .try_reserve_exact(size as usize)
        .map_err(|_| error!(OutOfMemory, "no host memory to calibrate with"))?;
    source.resize(size as usize, 0x5a_u8);
    // Uploads side by side keep both the workers and the link busy, as a stream does.
    let (part, source) = (size / SIDE_BY_SIDE, source.as_mut_ptr());
    let uploads = (0..SIDE_BY_SIDE).map(|index| {
        let (offset, buffer) = (index * part, &target);
        let region =
            Region { buffer, offset, host: source.wrapping_add(offset as usize), size: part };
        // SAFETY: nothing writes the source meanwhile, and `time` waits for every chain that it starts.
        move |after| unsafe { device.upload(&[region], after) }
    });
    let uploads: Vec<_> = uploads.collect();

    let most = os::usable_cpus().min(16);
    let mut seconds = Vec::new();
    let counts = [1, 2, 4, 6, 8, 12].into_iter().filter(|&count| count < most).chain([most]);
    for count in fixed.map_or_else(|| counts.collect(), |count| vec![count]) {
        device.transfers().workers.set_count(Some(count))?;
        let rounds = (count as u64 / 2).clamp(1, 3);
        let chains: Vec<_> = uploads.iter().map(|upload| (upload as Step<'_>, rounds)).collect();
        seconds.push((count, fastest(device, &chains)? / rounds as f64));
    }
    Ok((part * SIDE_BY_SIDE, seconds))
}

fn first_near_best<T: Copy>(seconds: &[(T, f64)]) -> T {
    let best = seconds.iter().map(|&(_, time)| time).fold(f64::INFINITY, f64::min);
    seconds.iter().find(|&&(_, time)| time <= best * MARGIN).unwrap_or(&seconds[0]).0
}

type Step<'a> = &'a dyn Fn(Point) -> Result<Point>;

/// Runs chains of steps side by side.
fn time(device: &Device, chains: &[(Step<'_>, u64)]) -> Result<f64> {
    let start = Instant::now();
    let mut ends = vec![Point::REACHED; chains.len()];
    let longest = chains.iter().map(|&(_, count)| count).max().unwrap_or(0);
    let queued = (0..longest).try_for_each(|turn| {
        let mut due = chains.iter().zip(&mut ends).filter(|((_, count), _)| turn < *count);
        due.try_for_each(|((step, _), end)| step(*end).map(|done| *end = done))
    });
    let waited: Vec<_> = ends.into_iter().map(|end| device.wait(end, Duration::MAX)).collect();
    waited.into_iter().fold(queued, Result::and).map(|()| start.elapsed().as_secs_f64())
}

fn fastest(device: &Device, chains: &[(Step<'_>, u64)]) -> Result<f64> {
    (0..TRIALS).try_fold(f64::INFINITY, |best, _| Ok(best.min(time(device, chains)?)))
}

/// How many steps take one trial's time.
fn repeats(device: &Device, step: Step<'_>) -> Result<u64> {
    Ok(((TRIAL.as_secs_f64() / fastest(device, &[(step, 1)])?) as u64).clamp(1, 200))
}

/// A matmul that fills the GPU.
struct Load {
    size: u64,
    inputs: Buffer,
    output: Buffer,
}

impl Load {
    /// Grows until one matmul is a fair part of a trial.
    fn new(device: &Device) -> Result<Self> {
        let mut size = 64;
        loop {
            let bytes = size * size * 4;
            let load = Self {
                size,
                inputs: device.create_buffer(bytes)?,
                output: device.create_buffer(bytes)?,
            };
            // What fresh memory holds could be subnormal, which some devices are slow at.
            device.write(&load.inputs, 0, &vec![0x3c; bytes as usize], Point::REACHED)?;
            let long_enough = fastest(device, &[(&|after| load.run(device, false, after), 1)])?
                > TRIAL.as_secs_f64() / 16.0;
            if long_enough || size == 4096 || 4 * bytes > device.info().max_buffer_size {
                return Ok(load);
            }
            size *= 2;
        }
    }

    fn run(&self, device: &Device, full_precision: bool, after: Point) -> Result<Point> {
        let (size, weights, x, y) =
            (self.size, Weights::Buffer(&self.inputs, 0), (&self.inputs, 0), (&self.output, 0));
        let op = Matmul {
            weights,
            weight_type: WeightType::F16,
            rows: size,
            columns: size,
            batch: size,
            x,
            y,
            full_precision,
        };
        device.matmul(&op, after)
    }
}

#[cfg(test)]
mod tests {
    use super::first_near_best;

    #[test]
    fn a_preferred_choice_gives_way_only_to_a_clearly_faster_one() {
        assert_eq!(first_near_best(&[('a', 1.02), ('b', 1.0)]), 'a');
        assert_eq!(first_near_best(&[('a', 1.9), ('b', 1.01), ('c', 1.0)]), 'b');
    }
}
