//! `sluice soak`.

mod checker;
mod footprint;
mod leg;
mod memory;
mod traffic;

use std::io::{self, Write};
use std::sync::atomic::AtomicU64;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sluice::{Device, format_size};

use crate::device_options::DeviceOptions;
use footprint::{ALLOWED_GROWTH, Footprint};
use leg::Leg;
use memory::Pool;
use traffic::Sender;

/// The footprint is sampled between legs, when nothing is in flight, so that samples compare.
const LEGS: u64 = 16;
const WARM_UP_LEGS: u64 = 4;
/// Twice the piece in which Sluice copies pinned memory.
const LARGEST_TRANSFER: u64 = 64 << 20;
/// Enough to compare at the speed of a PCIe 5 link.
const MOST_SENDERS: usize = 6;

#[derive(clap::Args)]
pub struct Options {
    /// The least amount to send to the GPU and check
    #[arg(long, value_name = "SIZE", default_value = "1T", value_parser = parse_amount)]
    bytes: u64,
    /// Chooses the data, sizes and offsets
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    #[command(flatten)]
    device: DeviceOptions,
}

fn parse_amount(text: &str) -> Result<u64> {
    let bytes = sluice::parse_size(text)?;
    ensure!(bytes > 0, "give a size above zero, such as 64M");
    Ok(bytes)
}

impl Leg<'_> {
    fn run(&self, senders: &mut [Sender]) -> Result<()> {
        let send = |sender: &mut Sender| sender.run(self).inspect_err(|_| self.end());
        thread::scope(|scope| {
            let start = |sender| thread::Builder::new().spawn_scoped(scope, move || send(sender));
            let threads: io::Result<Vec<_>> = senders.iter_mut().map(start).collect();
            let threads =
                threads.inspect_err(|_| self.end()).context("cannot start a sender's thread")?;
            threads
                .into_iter()
                .try_for_each(|t| t.join().map_err(|_| anyhow!("a thread panicked"))?)
        })
    }
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let largest = (options.bytes / 256).clamp(4096, LARGEST_TRANSFER) as usize;
    let device = options.device.open()?;
    memory::make_staging_resident(&device)?;
    let mut rng = fastrand::Rng::with_seed(options.seed);
    let pool = Pool::new(&device, 4 * largest, &mut rng)?;
    let cpus = thread::available_parallelism().map_or(1, usize::from);
    let mut senders = (0..(cpus / 2).clamp(2, MOST_SENDERS))
        .map(|_| Sender::new(&device, largest, rng.fork()))
        .collect::<Result<Vec<_>>>()?;
    let outcome = soak(options, &device, &pool, &mut senders, out);
    // Work that an error left in flight must end before the host memory is freed.
    drop(device);
    outcome
}

fn soak(
    options: &Options,
    device: &Device,
    pool: &Pool,
    senders: &mut [Sender],
    out: &mut impl Write,
) -> Result<()> {
    let (name, queue, seed) = (&device.adapter().name, device.info().transfer_kind, options.seed);
    writeln!(out, "device   {name}, {queue} queue, {} senders, seed {seed}", senders.len())?;
    // Drawn on stderr, and only if that is a terminal.
    let style = ProgressStyle::with_template("{bar:30} {bytes} checked, {eta} left  {msg}")?;
    let progress =
        ProgressBar::new(options.bytes).with_style(style).with_finish(ProgressFinish::AndClear);
    let mut run_legs = |count| -> Result<Footprint> {
        let mut footprint = Footprint::default();
        for _ in 0..count {
            let left = AtomicU64::new(options.bytes.div_ceil(LEGS));
            Leg { device, pool, progress: &progress, left }.run(senders).with_context(|| {
                format!("seed {seed}, after {}", format_size(progress.position()))
            })?;
            footprint = Footprint::now()?;
            progress.set_message(footprint.to_string());
        }
        Ok(footprint)
    };
    let start = Instant::now();
    let warm = run_legs(WARM_UP_LEGS)?;
    let warm_mark = progress.position();
    let end = run_legs(LEGS - WARM_UP_LEGS)?;
    let (checked, seconds) = (progress.position(), start.elapsed().as_secs_f64());
    progress.finish_and_clear();

    writeln!(out, "checked  {checked} bytes ({}), none wrong", format_size(checked))?;
    let rate = checked as f64 / seconds / 1e9;
    writeln!(out, "rate     {rate:.2} GB/s each way, for {seconds:.1} s")?;
    writeln!(out, "warm     {warm} (after {})", format_size(warm_mark))?;
    writeln!(out, "end      {end} (memory may grow by {})", format_size(ALLOWED_GROWTH))?;
    end.check_against(&warm)
}
