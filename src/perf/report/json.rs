//! Reports for programs. Users keep them, so `load` must go on reading every version.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::rows::{Compared, compared_rows, note, rows};
use crate::perf::bottleneck::Utilization;
use crate::perf::compare::{CONFIDENCE, Comparison};
use crate::perf::region::{BenchRuns, Perf};
use crate::perf::results::Measurement;
use crate::perf::series::Statistics;
use crate::perf::unit::Unit;

/// It rises when a field goes or changes its meaning. The first release wrote none, and that counts
/// as 0: it lacks the percentiles, and its median is of `values` alone.
pub(super) const VERSION: u64 = 1;

#[derive(Serialize)]
struct Report {
    version: u64,
    regions: Vec<Region>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Region {
    pub name: String,
    pub runs: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bench: Option<BenchRuns>,
    #[serde(skip_serializing_if = "Option::is_none", skip_deserializing)]
    utilization: Option<Value>,
    pub counters: Vec<Counter>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Counter {
    pub name: String,
    pub count: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<String>,
    #[serde(flatten)]
    pub figures: Option<Figures>,
}

/// JSON has no infinity, so a sum that has overflowed is null.
#[derive(Serialize, Deserialize)]
pub(super) struct Figures {
    #[serde(skip_serializing_if = "Option::is_none", skip_deserializing)]
    unit: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meaning: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none", skip_deserializing)]
    note: Option<&'static str>,
    pub mean: Option<f64>,
    pub stdev: Option<f64>,
    pub min: Option<f64>,
    pub median: Option<f64>,
    pub p90: Option<f64>,
    pub p99: Option<f64>,
    pub max: Option<f64>,
    pub counted_share: f64,
    pub user_only: bool,
    pub values: Vec<Option<f64>>,
}

fn counter(perf: &Perf, (name, measured): (&str, Result<Measurement<'_>, String>)) -> Counter {
    let figures = |&Measurement { series, counted_share, is_user_only, meaning, .. }| {
        let Statistics { mean, stdev, min, median, p90, p99, max, .. } = series.statistics();
        let [mean, stdev, min, median, p90, p99, max] =
            [mean, stdev, min, median, p90, p99, max].map(Some);
        Figures {
            unit: Unit::of(name).symbol(),
            meaning: meaning.map(str::to_owned),
            note: note(perf, name),
            mean,
            stdev,
            min,
            median,
            p90,
            p99,
            max,
            counted_share,
            user_only: is_user_only,
            values: series.values().iter().copied().map(Some).collect(),
        }
    };
    Counter {
        name: name.to_owned(),
        count: measured.as_ref().map_or(0, |measured| measured.series.count()),
        figures: measured.as_ref().ok().map(figures),
        unavailable: measured.err(),
    }
}

pub(super) fn regions(regions: &[&Perf]) -> String {
    let utilization = |shares @ Utilization { link, gpu, neither }| json!({"link": link, "gpu": gpu, "neither": neither, "limit": shares.bottleneck()});
    let region = |perf: &&Perf| Region {
        name: perf.name().to_owned(),
        runs: perf.results.runs(),
        bench: perf.bench(),
        utilization: Utilization::of(&perf.results).map(utilization),
        counters: rows(perf).map(|row| counter(perf, row)).collect(),
    };
    pretty(&Report { version: VERSION, regions: regions.iter().map(region).collect() })
}

pub(super) fn comparisons(baseline: &Perf, candidates: &[&Perf], tolerance: Option<f64>) -> String {
    let counter = |(name, compared): (&str, Result<Compared<'_>, String>)| match compared {
        Err(reason) => json!({"name": name, "unavailable": reason}),
        Ok(Compared { comparison, meaning, note }) => {
            let Comparison { baseline, candidate, ratio, low, high, tolerance, verdict, .. } =
                comparison;
            json!({
                "name": name, "baseline_median": baseline, "candidate_median": candidate,
                "ratio": ratio, "low": low, "high": high,
                "tolerance": tolerance, "verdict": verdict.to_string(), "note": note,
                "meaning": meaning,
            })
        }
    };
    let comparison = |candidate: &&Perf| {
        let counters: Vec<_> = compared_rows(baseline, candidate, tolerance).map(counter).collect();
        json!({"baseline": baseline.name(), "candidate": candidate.name(), "counters": counters})
    };
    let comparisons: Vec<_> = candidates.iter().map(comparison).collect();
    pretty(&json!({"version": VERSION, "confidence": CONFIDENCE, "comparisons": comparisons}))
}

fn pretty(report: &impl Serialize) -> String {
    // It fails only for keys that are no strings.
    serde_json::to_string_pretty(report).unwrap_or_default() + "\n"
}
