//! From a saved JSON report back to a handle.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::json::{Counter, Figures, Region, VERSION};
use crate::error::{Error, Result, ensure, error};
use crate::perf::event::{Event, TIMER, Target, nearest};
use crate::perf::rates;
use crate::perf::region::{Perf, region_name};
use crate::perf::results::{MOST_QUANTITIES, Quantity, Results, Saved};
use crate::perf::series::{MOST_KEPT, Series, Statistics};

/// The share of its size by which rounding may put a statistic outside the values' range.
const ROUNDING: f64 = 1e-9;
const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";
const UTF16_MARKS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];

impl Perf {
    /// One region of a JSON report, which any release may have written. It can only be read.
    /// `region` may be `None` if the report has only one.
    pub fn load(path: &Path, region: Option<&str>) -> Result<Self> {
        let load = || restore(choose(&regions_in(path)?, region)?);
        load().map_err(|cause| cause.within(path.display()))
    }
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    error!(Io, "it cannot be read: {cause}")
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    error!(InvalidArgument, "it is not a JSON report of sluice_perf_report: {cause}")
}

fn regions_in(path: &Path) -> Result<Vec<Value>> {
    // Parsed as it is read, so that a large file of another kind is refused at once.
    let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
    let start = file.fill_buf().map_err(unreadable)?;
    let is_utf16 = UTF16_MARKS.iter().any(|mark| start.starts_with(mark));
    ensure!(!is_utf16, InvalidArgument, "it is in UTF-16; save it as UTF-8");
    if start.starts_with(UTF8_MARK) {
        file.consume(UTF8_MARK.len());
    }
    let mut report: Value = serde_json::from_reader(file)
        .map_err(|cause| if cause.is_io() { unreadable(cause) } else { malformed(cause) })?;
    let version = Option::<u64>::deserialize(&report["version"]);
    let version = version.map_err(|cause| malformed(format!("its version: {cause}")))?.unwrap_or(0);
    ensure!(
        version <= VERSION,
        Unsupported,
        "it has version {version}, and this release reads up to {VERSION}; update Sluice"
    );
    match report.get_mut("regions").map(Value::take) {
        Some(Value::Array(regions)) if !regions.is_empty() => Ok(regions),
        _ => Err(malformed("it has no regions")),
    }
}

fn choose(regions: &[Value], wanted: Option<&str>) -> Result<Region> {
    let name_of = |region: &Value| region["name"].as_str().unwrap_or_default().to_owned();
    let matching = |is_same: fn(&str, &str) -> bool| -> Vec<_> {
        let is_wanted = |it: &&Value| wanted.is_none_or(|wanted| is_same(&name_of(it), wanted));
        regions.iter().filter(is_wanted).collect()
    };
    let mut found = matching(|name, wanted| name == wanted);
    if found.is_empty() {
        found = matching(|name, wanted| name.trim().to_lowercase() == wanted.trim().to_lowercase());
    }
    match (&found[..], wanted) {
        (&[region], _) => Region::deserialize(region).map_err(malformed),
        ([], Some(wanted)) => {
            let hint = nearest(wanted, regions.iter().map(name_of));
            Err(error!(NotEnabled, "it has no region {wanted:?}{hint}"))
        }
        (_, Some(wanted)) => Err(error!(
            InvalidArgument,
            "{} of its regions are named {wanted:?}; give each handle its own name",
            found.len()
        )),
        (_, None) => Err(error!(
            InvalidArgument,
            "it has {} regions; name one, such as {:?}",
            found.len(),
            name_of(&regions[0])
        )),
    }
}

fn restore(Region { name, runs, bench, mut counters, .. }: Region) -> Result<Perf> {
    if counters.first().is_none_or(|timer| timer.name != TIMER || timer.count != runs) {
        return Err(malformed(format!("{name:?} does not start with {TIMER} for its {runs} runs")));
    }
    if counters.len() > 2 * MOST_QUANTITIES {
        return Err(malformed(format!("{name:?} has more counters than any handle")));
    }
    if bench.is_some_and(|bench| bench.calls == 0) {
        return Err(malformed(format!("{name:?} has 0 calls in a run")));
    }
    name_rates_by_their_modes(&mut counters);
    let quantities = counters.into_iter().map(|it| quantity(it, runs)).collect::<Result<_>>()?;
    Ok(Perf::finished(region_name(Some(&name))?, Results::saved(quantities), bench))
}

/// A report without a version says `ipc` even where its terms are `instructions:u` and `cycles:u`.
fn name_rates_by_their_modes(counters: &mut [Counter]) {
    for rate in rates::all() {
        let position = |name: &str| counters.iter().position(|counter| counter.name == name);
        let has = |name: &String| position(name).is_some();
        let counted = rate.in_all_modes().find(|(_, terms)| terms.iter().all(has));
        if let Some((index, (name, _))) = position(rate.name).zip(counted)
            && !has(&name)
        {
            counters[index].name = name;
        }
    }
}

fn quantity(Counter { name, count, unavailable, figures }: Counter, runs: u64) -> Result<Quantity> {
    let damaged =
        |cause| malformed(format!("the figures of {name:?} are missing or damaged: {cause}"));
    let saved = match (unavailable, figures) {
        (Some(reason), _) => Err(reason),
        (None, Some(figures)) => {
            check_figures(&name, count, runs, &figures).map_err(damaged)?;
            Ok(saved(count, figures))
        }
        (None, None) => {
            return Err(damaged(
                "it needs values, counted_share and user_only, and no text for a number".into(),
            ));
        }
    };
    Ok(Quantity::saved(&name, saved))
}

/// A comparison reads the values and a table the statistics, so the two must tell one story.
fn check_figures(name: &str, count: u64, runs: u64, figures: &Figures) -> Result<(), String> {
    let &Figures { mean, stdev, min, median, p90, p99, max, counted_share, ref values, .. } =
        figures;
    if !(1..=runs).contains(&count) {
        return Err(format!("its count is {count}, in {runs} runs"));
    }
    if values.len() as u64 != count.min(MOST_KEPT as u64) {
        return Err(format!("it has {} values for a count of {count}", values.len()));
    }
    if !(0.0..=1.0).contains(&counted_share) {
        return Err(format!("its counted_share is {counted_share}, and not from 0 to 1"));
    }
    if stdev.is_some_and(|stdev| stdev < 0.0) {
        return Err("its stdev is below 0".into());
    }
    // Only an overflowed sum of the host's is null, and then so is the least or the greatest.
    let is_measured = Event::parse(name)
        .is_ok_and(|it| matches!(it.target, Target::Timer | Target::Total(_) | Target::Generic(_)));
    if values.contains(&None) && (is_measured || (min.is_some() && max.is_some())) {
        return Err("a value is null".into());
    }
    let (min, max) = (min.unwrap_or(f64::NEG_INFINITY), max.unwrap_or(f64::INFINITY));
    let [low, high] = [min - min.abs() * ROUNDING, max + max.abs() * ROUNDING];
    let statistics =
        [("its mean", mean), ("its median", median), ("its p90", p90), ("its p99", p99)];
    for (what, figure) in values.iter().map(|&value| ("a value", value)).chain(statistics) {
        if let Some(figure) = figure.filter(|figure| !(low..=high).contains(figure)) {
            return Err(format!("{what} is {figure:?}, outside min {min:?} and max {max:?}"));
        }
    }
    Ok(())
}

/// A statistic that the report lacks is worked out from its values.
fn saved(count: u64, figures: Figures) -> Saved {
    let values: Vec<_> = figures.values.iter().map(|it| it.unwrap_or(f64::INFINITY)).collect();
    let of_values = Series::from_iter(values.iter().copied()).statistics();
    let statistics = Statistics {
        count,
        mean: figures.mean.unwrap_or(of_values.mean),
        stdev: figures.stdev.unwrap_or(of_values.stdev),
        min: figures.min.unwrap_or(of_values.min),
        median: figures.median.unwrap_or(of_values.median),
        p90: figures.p90.unwrap_or(of_values.p90),
        p99: figures.p99.unwrap_or(of_values.p99),
        max: figures.max.unwrap_or(of_values.max),
    };
    let Figures { counted_share, user_only: is_user_only, meaning, .. } = figures;
    Saved { series: Series::saved(values, statistics), counted_share, is_user_only, meaning }
}
