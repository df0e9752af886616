//! `sluice info`.

use std::io::Write;

use anyhow::Result;
use sluice::{AdapterInfo, BASIC_EVENTS, Calibration, Device, Perf, QueueId, format_size, vk};

use crate::device_options::DeviceOptions;

#[derive(clap::Args)]
pub struct Options {
    /// Measure each transfer queue and several numbers of workers, and show the best
    #[arg(long)]
    calibrate: bool,
    #[command(flatten)]
    device: DeviceOptions,
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    // The counters need no Vulkan, so they are shown even where the rest fails.
    let vulkan = vulkan(options, out);
    counters(out)?;
    vulkan
}

fn vulkan(options: &Options, out: &mut impl Write) -> Result<()> {
    let adapters = sluice::adapters()?;
    writeln!(out, "Devices")?;
    for AdapterInfo { index, name, kind, driver, api_version, unusable, .. } in &adapters {
        let (major, minor) =
            (vk::api_version_major(*api_version), vk::api_version_minor(*api_version));
        let note =
            unusable.as_ref().map(|reason| format!("; unusable: {reason}")).unwrap_or_default();
        let kind = format!("{kind:?}").to_lowercase();
        writeln!(out, "  {index}  {name}: {kind}, Vulkan {major}.{minor}, {driver}{note}")?;
    }
    writeln!(out)?;
    let device = options.device.open()?;
    if options.calibrate {
        calibration(&device.calibrate()?, out)?;
    }
    choices(&device, out)?;
    hardware(device.adapter(), out)
}

fn calibration(found: &Calibration, out: &mut impl Write) -> Result<()> {
    writeln!(out, "Calibration")?;
    for (kind, seconds) in &found.queue_seconds {
        writeln!(
            out,
            "  {:<22}{:.1} ms for uploads beside compute",
            format!("{kind} queue"),
            seconds * 1e3
        )?;
    }
    for (count, gbps) in &found.worker_gbps {
        writeln!(out, "  {:<22}{gbps:.1} GB/s from ordinary memory", format!("workers: {count}"))?;
    }
    writeln!(out, "  {:<22}{:.1} GB/s from pinned memory", "link", found.link_gbps)?;
    let (queue, workers) = (found.transfer_queue, found.workers);
    Ok(writeln!(
        out,
        "  {:<22}SLUICE_TRANSFER_QUEUE={queue} SLUICE_WORKERS={workers}\n",
        "to keep the best"
    )?)
}

fn choices(device: &Device, out: &mut impl Write) -> Result<()> {
    let info = device.info();
    let queue = |id: QueueId| format!("family {}, queue {}", id.family, id.index);
    let yes_no = |on| if on { "yes" } else { "no" }.to_owned();
    let list =
        |names: Vec<String>| if names.is_empty() { "none".to_owned() } else { names.join(", ") };
    let types = info.cooperative_types.iter().map(ToString::to_string);
    writeln!(out, "Chosen: {} ({})", device.adapter().index, device.adapter().name)?;
    for (label, value) in [
        ("compute queue", queue(info.compute_queue)),
        ("transfer queue", format!("{} ({})", queue(info.transfer_queue), info.transfer_kind)),
        ("  because", info.transfer_reason.to_owned()),
        ("  offered", list(info.transfer_kinds.iter().map(ToString::to_string).collect())),
        ("workers", format!("{}, copying with {}", info.workers, info.copy_kernel)),
        ("staging", format_size(info.staging_size)),
        ("largest buffer", format_size(info.max_buffer_size)),
        ("unified memory", yes_no(info.unified_memory)),
        ("pins host memory", yes_no(info.host_import)),
        ("cooperative matrices", list(types.collect())),
    ] {
        writeln!(out, "  {label:<22}{value}")?;
    }
    Ok(())
}

fn hardware(adapter: &AdapterInfo, out: &mut impl Write) -> Result<()> {
    let words = |flags: String| flags.to_lowercase().replace(" |", ",").replace('_', " ");
    writeln!(out, "\nQueue families")?;
    for (index, family) in adapter.queue_families.iter().enumerate() {
        writeln!(
            out,
            "  {index}  {:>2} x  {}",
            family.count,
            words(format!("{:?}", family.flags))
        )?;
    }
    writeln!(out, "\nMemory types")?;
    for (index, memory) in adapter.memory_types.iter().enumerate() {
        let (size, flags) = (format_size(memory.heap_size), words(format!("{:?}", memory.flags)));
        writeln!(out, "  {index}  heap {} {size:>11}  {flags}", memory.heap)?;
    }
    Ok(writeln!(out)?)
}

fn counters(out: &mut impl Write) -> Result<()> {
    writeln!(out, "CPU counters")?;
    for event in BASIC_EVENTS {
        // One at a time, so that none is crowded out of the PMU.
        let mut perf = Perf::new(Some(event))?;
        perf.start()?;
        perf.stop()?;
        let state = perf
            .counter(event)
            .map_or_else(|e| e.to_string().replacen(event, "", 1), |_| "works".into());
        writeln!(out, "  {event:<22}{}", state.trim())?;
    }
    Ok(())
}
