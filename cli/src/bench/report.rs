//! The results, as a table and as JSON.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};
use sluice::{
    AdapterInfo, AdapterKind, DeviceInfo, ExpertStats, Series, StreamInfo, TransferStats,
    format_size,
};

use super::passes::LargeMatrices;
use super::source::{Source, WarmCache};
use crate::model::Model;

const SKIPPED_NAMES_SHOWN: usize = 4;

/// Seconds per pass, and per copy for the raw link.
pub struct Times {
    pub one_queue: Series,
    pub streamed: Series,
    pub transfer_only: Series,
    pub compute_only: Series,
    pub raw_link: Series,
    /// Streamed, while a trace was taken.
    pub traced: Option<Series>,
}

pub struct Report<'a> {
    pub model: &'a Model,
    pub adapter: AdapterInfo,
    pub info: DeviceInfo,
    pub source: Source,
    pub cache: Option<WarmCache>,
    /// Of the whole run.
    pub transfers: TransferStats,
    pub batch: u64,
    pub stream: StreamInfo,
    /// Before and after one streamed pass, if the model has experts.
    pub experts: Option<[ExpertStats; 2]>,
    /// At batch 1, with the bytes that a copying shader moves in a second.
    pub memory: Option<(LargeMatrices, f64)>,
    pub link_bytes: u64,
    pub times: Times,
    pub checked: u64,
    pub mismatch: Option<String>,
}

fn gbps(bytes: u64, times: &Series) -> f64 {
    bytes as f64 / times.median() / 1e9
}

impl Report<'_> {
    fn link_gbps(&self) -> f64 {
        gbps(self.link_bytes, &self.times.raw_link)
    }

    fn upload_gbps(&self) -> f64 {
        gbps(self.stream.bytes_per_pass, &self.times.transfer_only)
    }

    /// `None` if a pass sends nothing.
    fn link_share(&self) -> Option<f64> {
        (self.stream.bytes_per_pass > 0).then(|| self.upload_gbps() / self.link_gbps())
    }

    /// The bytes that uploads found in the RAM cache, in the page cache and on the disk.
    fn found_bytes(&self) -> [u64; 3] {
        let TransferStats { from_ram_cache, from_page_cache, from_disk, .. } = self.transfers;
        [from_ram_cache, from_page_cache, from_disk].map(|tier| tier.bytes)
    }

    /// 1 when the faster of transfer and compute is hidden completely.
    fn overlap(&self) -> f64 {
        let Times { streamed, transfer_only, compute_only, .. } = &self.times;
        transfer_only.median().max(compute_only.median()) / streamed.median()
    }

    fn speedup(&self) -> f64 {
        self.times.one_queue.median() / self.times.streamed.median()
    }

    fn tracing_slowdown(&self) -> Option<f64> {
        Some(self.times.traced.as_ref()?.median() / self.times.streamed.median())
    }

    fn tflops(&self) -> f64 {
        let weights: u64 = self
            .model
            .matrices
            .iter()
            .map(|matrix| matrix.rows * matrix.columns * matrix.lines_per_token())
            .sum();
        2.0 * weights as f64 * self.batch as f64 / self.times.compute_only.median() / 1e12
    }

    /// The hits, misses, copies, bytes sent and bytes saved of one pass.
    fn experts_in_a_pass(&self) -> Option<[u64; 5]> {
        let counts = |s: ExpertStats| [s.hits, s.misses, s.copies, s.sent_bytes, s.saved_bytes];
        let [before, after] = self.experts?.map(counts);
        Some(std::array::from_fn(|index| after[index] - before[index]))
    }

    /// GB/s of a copying shader, of the large matrices, and of those without the gaps between them.
    fn memory_gbps(&self) -> Option<(f64, f64, Option<f64>)> {
        let (large, bandwidth) = self.memory.as_ref()?;
        let rate = |seconds| large.bytes as f64 / seconds / 1e9;
        Some((bandwidth / 1e9, rate(large.seconds), large.gpu_seconds.map(rate)))
    }

    pub fn to_json(&self) -> Value {
        let Times { one_queue, streamed, transfer_only, compute_only, .. } = &self.times;
        let per_pass = |measure: fn(&Series) -> f64| {
            json!({
                "one_queue": measure(one_queue),
                "streamed": measure(streamed),
                "transfer_only": measure(transfer_only),
                "compute_only": measure(compute_only),
            })
        };
        let [ram_cache, page_cache, disk] = self.found_bytes();
        json!({
            "model": self.model.name,
            "matrices": self.model.matrices.len(),
            "matrices_skipped": self.model.matrices_skipped(),
            "files": self.model.paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
            "skipped": self.model.skipped,
            "weight_bytes": self.model.size(),
            "device": self.adapter.name,
            "driver": self.adapter.driver,
            "transfer_queue": self.info.transfer_kind.to_string(),
            "workers": self.info.workers,
            "staging_bytes": self.info.staging_size,
            "source": self.source,
            "ram_cache": self.cache.map(|WarmCache { info, fill_time }| json!({
                "cached_bytes": info.cached_bytes,
                "pinned_bytes": info.pinned_bytes,
                "fill_seconds": fill_time.as_secs_f64(),
            })),
            "found_bytes": {"ram_cache": ram_cache, "page_cache": page_cache, "disk": disk},
            "batch": self.batch,
            "budget_bytes": self.stream.budget,
            "ring_bytes": self.stream.ring_bytes,
            "resident_bytes": self.stream.resident_bytes,
            "bytes_per_pass": self.stream.bytes_per_pass,
            "passes": streamed.count(),
            "seconds": per_pass(Series::median),
            "seconds_mean": per_pass(Series::mean),
            "seconds_stdev": per_pass(Series::stdev),
            "link_gbps": self.link_gbps(),
            "link": {
                "bytes": self.link_bytes,
                "seconds_mean": self.times.raw_link.mean(),
                "seconds_stdev": self.times.raw_link.stdev(),
            },
            "upload_gbps": self.upload_gbps(),
            "link_share": self.link_share(),
            "compute_tflops": self.tflops(),
            "overlap": self.overlap(),
            "experts": self.experts_in_a_pass().map(|[hits, misses, copies, sent, saved]| json!({
                "hits": hits, "misses": misses, "copies": copies, "sent_bytes": sent, "saved_bytes": saved,
            })),
            "memory_gbps": self.memory_gbps().map(|(copy, large, kernels)| json!({
                "copy_shader": copy, "large_matrices": large, "large_matrix_kernels": kernels,
            })),
            "tracing_slowdown": self.tracing_slowdown(),
            "verified": self.mismatch.is_none() && self.model.matrices_skipped() == 0,
            "values_match": self.mismatch.is_none(),
            "values_checked": self.checked,
        })
    }

    pub fn write_table(&self, out: &mut impl Write) -> io::Result<()> {
        let (model, stream, times) = (self.model, &self.stream, &self.times);
        let source = if let Source::Mapped = self.source { "its files" } else { "pinned memory" };
        let [total, budget] = [model.size(), stream.budget].map(format_size);
        let use_of_budget = match self.experts {
            Some([_, experts]) => format!("{} of it for experts", format_size(experts.gpu_bytes)),
            None => format!("{} resident", format_size(stream.resident_bytes)),
        };
        writeln!(
            out,
            "Model    {}: {} matrices, {total}, from {source}",
            model.name,
            model.matrices.len()
        )?;
        self.write_files(out)?;
        self.write_skipped(out)?;
        self.write_cache(out)?;
        let DeviceInfo { transfer_kind, workers, .. } = &self.info;
        writeln!(
            out,
            "Device   {}; transfer queue: {transfer_kind}; workers: {workers}",
            self.adapter.name
        )?;
        writeln!(
            out,
            "Run      batch {}, budget {budget}, {use_of_budget}, passes: {}\n",
            self.batch,
            times.streamed.count()
        )?;

        let compute_rate = match self.tflops() {
            tflops @ 0.1.. => format!("{tflops:.3} TFLOP/s"),
            tflops => format!("{:.2} GFLOP/s", tflops * 1e3),
        };
        let rate = |bytes, times| format!("{:.1} GB/s", gbps(bytes, times));
        writeln!(
            out,
            "{:<26}{:>11}{:>11}{:>11}{:>16}",
            "", "mean ms", "stdev ms", "median ms", "rate"
        )?;
        for (label, series, rate) in [
            ("one queue, no prefetch", &times.one_queue, rate(model.size(), &times.one_queue)),
            ("streamed", &times.streamed, rate(stream.bytes_per_pass, &times.streamed)),
            (
                "transfer only",
                &times.transfer_only,
                rate(stream.bytes_per_pass, &times.transfer_only),
            ),
            ("compute only", &times.compute_only, compute_rate),
            (
                &format!("raw link, {}", format_size(self.link_bytes)),
                &times.raw_link,
                rate(self.link_bytes, &times.raw_link),
            ),
        ] {
            let [mean, stdev, median] =
                [series.mean(), series.stdev(), series.median()].map(|seconds| seconds * 1e3);
            writeln!(out, "{label:<26}{mean:>11.2}{stdev:>11.2}{median:>11.2}{rate:>16}")?;
        }

        writeln!(out)?;
        // There the copies and the kernels compete for the same cores, and no link is crossed.
        if self.adapter.kind == AdapterKind::Cpu {
            writeln!(
                out,
                "This driver runs on the CPU: it shows that results are right, not how fast a GPU is."
            )?;
        } else {
            self.write_speed_ratios(out)?;
        }
        if stream.bytes_per_pass == 0 {
            writeln!(
                out,
                "Nothing is sent in a pass: every weight is resident, or is read in place."
            )?;
        }
        if let Some([hits, misses, copies, _, saved]) = self.experts_in_a_pass() {
            let (percent, saved) =
                (100.0 * hits as f64 / (hits + misses) as f64, format_size(saved));
            writeln!(
                out,
                "Experts in a pass: hit rate {percent:.0}%; {hits} hits, {misses} sent in {copies} copies, {saved} saved."
            )?;
        }
        let (ran, checked) = (model.matrices.len(), self.checked);
        match (&self.mismatch, model.matrices_skipped()) {
            (Some(_), _) => writeln!(out, "NOT VERIFIED"),
            (None, 0) => {
                writeln!(out, "Verified: {checked} values, from every matrix, match the CPU's.")
            }
            (None, skipped) => writeln!(
                out,
                "INCOMPLETE: only {ran} of {} matrices ran, so these are not the model's times. Their {checked} values match the CPU's.",
                ran + skipped
            ),
        }
    }

    fn write_speed_ratios(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{:.2}  one queue / streamed", self.speedup())?;
        writeln!(
            out,
            "{:.2}  slower of transfer and compute / streamed (1 is full overlap)",
            self.overlap()
        )?;
        if let Some(share) = self.link_share() {
            writeln!(out, "{share:.2}  transfer rate / raw link")?;
        }
        if let Some((copy, large, kernels)) = self.memory_gbps() {
            let kernels =
                kernels.map(|rate| format!("; {:.2} without the gaps between them", rate / copy));
            let (share, kernels) = (large / copy, kernels.unwrap_or_default());
            writeln!(
                out,
                "{share:.2}  large matrices / a copying shader's {copy:.0} GB/s{kernels}"
            )?;
        }
        if let Some(slowdown) = self.tracing_slowdown() {
            writeln!(out, "{slowdown:.3} streamed with a trace / without")?;
        }
        Ok(())
    }

    fn write_cache(&self, out: &mut impl Write) -> io::Result<()> {
        let Some(WarmCache { info, fill_time }) = self.cache else { return Ok(()) };
        let held = match info.cached_bytes {
            0 => "nothing cached".to_owned(),
            bytes => format!("{} cached in {:.1} s", format_size(bytes), fill_time.as_secs_f64()),
        };
        let [ram, pages, disk] = self.found_bytes().map(format_size);
        writeln!(
            out,
            "RAM      {held}; sent {ram} from the RAM cache, {pages} from the page cache, {disk} from disk"
        )
    }

    /// Unless they are just the one that was named.
    fn write_files(&self, out: &mut impl Write) -> io::Result<()> {
        match &self.model.paths[..] {
            [only] if only.display().to_string() != self.model.name => {
                writeln!(out, "Files    {}", only.display())
            }
            [first, rest @ ..] if !rest.is_empty() => {
                writeln!(out, "Files    {} and {} more", first.display(), rest.len())
            }
            _ => Ok(()),
        }
    }

    fn write_skipped(&self, out: &mut impl Write) -> io::Result<()> {
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        for skipped in &self.model.skipped {
            by_reason
                .entry(&skipped.reason)
                .or_default()
                .push(skipped.name.escape_debug().to_string());
        }
        for (reason, names) in by_reason {
            let shown = &names[..names.len().min(SKIPPED_NAMES_SHOWN)];
            let more = if shown.len() < names.len() { ", ... (--json lists all)" } else { "" };
            writeln!(out, "Skipped  {}, {reason}: {}{more}", names.len(), shown.join(", "))?;
        }
        Ok(())
    }
}
