//! `sluice bench`.

mod activations;
mod budget;
mod cpu_driver;
mod passes;
mod report;
mod source;
mod spinner;
mod verify;
mod warm_up;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use indicatif::ProgressBar;
use sluice::{Device, Series, Trace};

use crate::device_options::DeviceOptions;
use crate::flags::{Auto, TraceFlag, auto_or};
use crate::model::{self, Matrix, Model};
use activations::Activations;
use budget::Budget;
use cpu_driver::on_cpu;
use passes::Passes;
use report::{Report, Times};
use source::{HostWeights, Source};
use spinner::Spinner;
use warm_up::warm_up;

const GPU_BATCH: u64 = 512;
const CPU_BATCH: u64 = 8;
/// 4.4 GB.
const LAYERS: u32 = 10;
const CPU_SHRINK: u64 = 8;
/// Larger than any GPU's cache.
const SHADER_COPY: u64 = 512 << 20;
const LARGEST_LINK_COPY: u64 = 256 << 20;
/// An idle GPU copies a fifth slower, until its clocks have risen.
const LINK_WARM_UP: Duration = Duration::from_millis(1500);

#[derive(clap::Args)]
pub struct Options {
    /// A GGUF or safetensors file, or a folder of their parts [default: generated weights in Llama 8B's shapes]
    model: Option<PathBuf>,
    /// Print one JSON object instead of the table
    #[arg(long)]
    json: bool,
    /// Tokens per pass, or "balanced" to make compute take as long as transfer [default: 512; 8 on a CPU driver]
    #[arg(long, value_name = "N")]
    batch: Option<Batch>,
    /// GPU memory for weights, such as 512M [default: half the model, or twice its largest matrix, up to 1G]
    #[arg(long, value_name = "SIZE", default_value = "auto", hide_default_value = true, value_parser = auto_or(sluice::parse_size))]
    budget: Auto<u64>,
    /// Where the weights are sent from
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    source: Source,
    /// Let spare budget keep weights on the GPU between passes
    #[arg(long, overrides_with = "resident")]
    resident: bool,
    /// Timed passes of each kind [default: 7; 3 on a CPU driver]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    passes: Option<u32>,
    /// Layers of generated weights [default: 10]
    #[arg(long, value_name = "N", conflicts_with = "model", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    layers: Option<u32>,
    /// Then repeat the streamed and one-queue passes, and write their timeline for Perfetto
    #[arg(long, value_name = "FILE", default_value = "auto", hide_default_value = true, value_parser = TraceFlag::parser())]
    trace: TraceFlag,
    #[command(flatten)]
    device: DeviceOptions,
}

#[derive(Clone, Copy)]
enum Batch {
    Tokens(u64),
    Balanced,
}

impl FromStr for Batch {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("balanced") {
            return Ok(Self::Balanced);
        }
        let tokens = text.trim().parse().ok().filter(|&tokens| tokens > 0);
        tokens
            .map(Self::Tokens)
            .ok_or_else(|| anyhow!("give a number of tokens from 1 up, or \"balanced\""))
    }
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    if options.trace != TraceFlag::Auto {
        // SAFETY: the program has no other thread yet.
        unsafe { std::env::remove_var("SLUICE_TRACE") };
    }
    let given = options.model.as_deref().map(model::open).transpose()?;
    // Refused now, and not after the benchmark.
    options.trace.path().map(Trace::check_file).transpose()?;
    let device = options.device.open()?;
    let spinner = Spinner::start();
    let shrink = if on_cpu(&device) { CPU_SHRINK } else { 1 };
    let model = given.map_or_else(
        || model::generate(options.layers.unwrap_or(LAYERS), shrink, &spinner.0),
        Ok,
    )?;
    let report = measure(options, &device, &model, &spinner.0);
    // Work that an error left in flight must end before the model is closed.
    drop(device);
    drop(spinner);

    let report = report?;
    if options.json {
        writeln!(out, "{:#}", report.to_json())?;
    } else {
        report.write_table(out)?;
    }
    report.mismatch.map_or(Ok(()), |mismatch| Err(anyhow!("wrong result: {mismatch}")))
}

fn measure<'a>(
    options: &Options,
    device: &Device,
    model: &'a Model,
    progress: &ProgressBar,
) -> Result<Report<'a>> {
    let (default_batch, default_passes) =
        if on_cpu(device) { (CPU_BATCH, 3) } else { (GPU_BATCH, 7) };
    let (info, budget) = (device.info(), Budget::new(options.budget, model)?);
    let too_large = |m: &&Matrix| m.experts.is_none() && m.size() > info.max_buffer_size;
    if let Some(Matrix { name, .. }) = model.matrices.iter().find(too_large) {
        bail!(
            "{name} is larger than a buffer of this device, which the passes without a stream need for it"
        );
    }
    let host = HostWeights::load(device, model, options.source, progress)?;
    let count = options.passes.unwrap_or(default_passes) as usize;
    let (weights, is_resident, as_regions) = (&host.weights[..], options.resident, false);
    let passes =
        Passes { device, model, weights, budget, is_resident, count, progress, as_regions };

    let link_bytes = LARGEST_LINK_COPY.min(budget.total).min(model.size());
    let time_link = || -> Result<Series> {
        progress.set_message("raw link");
        Ok(device.time_raw_link(link_bytes, 3 * count)?.iter().map(Duration::as_secs_f64).collect())
    };
    let wanted = options.batch.unwrap_or(Batch::Tokens(default_batch));
    let batch = if let Batch::Tokens(batch) = wanted { batch } else { default_batch };
    let mut activations = Activations::new(device, model, batch)?;
    let link_before = if on_cpu(device) { time_link() } else { warm_up(LINK_WARM_UP, time_link) }?;
    let (mut transfer_only, mut stream) = passes.transfer_only(&activations)?;
    // The link's speed drifts. Taking the faster side never flatters the transfers.
    let raw_link =
        std::cmp::min_by(link_before, time_link()?, |a, b| a.median().total_cmp(&b.median()));

    if let Batch::Balanced = wanted {
        activations = Activations::new(device, model, balance(&passes, &transfer_only, batch)?)?;
        // Another batch uses other experts.
        if budget.for_experts > 0 {
            (transfer_only, stream) = passes.transfer_only(&activations)?;
        }
    }
    let batch = activations.batch;
    let large = if batch == 1 { passes.large_matrices(&activations)? } else { None };
    let memory = large.map(|large| device.memory_bandwidth(SHADER_COPY).map(|rate| (large, rate)));
    // Before the reference, during which an idle GPU lowers its clocks.
    let compute_only = passes.compute_only(&activations)?;
    progress.set_message("computing the reference");
    let mut checker = verify::Checker::new(device, model, &activations)?;
    let (streamed, experts) = passes.streamed(&activations, Some(&mut checker))?;
    let one_queue = passes.one_queue(&activations, Some(&mut checker))?;
    let traced = options.trace.path().map(|path| trace(path, passes, &activations)).transpose()?;
    Ok(Report {
        model,
        adapter: device.adapter().clone(),
        info,
        source: options.source,
        cache: host.cache,
        transfers: device.stats(),
        batch,
        stream,
        experts: (budget.for_experts > 0).then_some(experts),
        memory: memory.transpose()?,
        link_bytes,
        times: Times { one_queue, streamed, transfer_only, compute_only, raw_link, traced },
        checked: checker.checked,
        mismatch: checker.mismatch,
    })
}

/// Traces passes of their own, so that the table is not touched, and gives the streamed ones' times.
fn trace(path: &Path, passes: Passes<'_>, activations: &Activations) -> Result<Series> {
    let (trace, passes) = (Trace::to_file(path)?, Passes { as_regions: true, ..passes });
    let (streamed, _) = passes.streamed(activations, None)?;
    passes.one_queue(activations, None)?;
    trace.flush()?;
    Ok(streamed)
}

/// Finds the batch at which compute takes as long as transfer: the hardest case to overlap.
fn balance(passes: &Passes<'_>, transfer: &Series, mut batch: u64) -> Result<u64> {
    let mut best = (f64::INFINITY, batch);
    for _ in 0..5 {
        let compute =
            passes.compute_only(&Activations::new(passes.device, passes.model, batch)?)?;
        let ratio = transfer.median() / compute.median();
        if ratio.ln().abs() < best.0 {
            best = (ratio.ln().abs(), batch);
        }
        if best.0 < 0.015 {
            break;
        }
        batch = ((batch as f64 * ratio.min(8.0)).round() as u64).clamp(1, 1 << 15);
    }
    Ok(best.1)
}
