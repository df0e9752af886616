//! Reports for people.

use super::rows::{Compared, compared_rows, note, rows};
use crate::perf::bottleneck::Utilization;
use crate::perf::compare::{CONFIDENCE, Comparison, Verdict};
use crate::perf::event::TIMER;
use crate::perf::region::Perf;
use crate::perf::results::Measurement;
use crate::perf::series::Statistics;
use crate::perf::unit::Unit;

pub(super) fn region(perf: &Perf) -> String {
    let runs = perf.results.runs();
    let mut title = format!("{}: {}", printable(perf.name()), counted(runs, "run"));
    if let Some(bench) = perf.bench() {
        title += &format!(" of {}; the figures are for one call", counted(bench.calls, "call"));
    }
    let line = |name, measured: Measurement<'_>| {
        let Statistics { mean, stdev, min, median, p90, p99, max, .. } =
            measured.series.statistics();
        let unit = Unit::of(name);
        let figures = [mean, stdev, min, median, p90, p99, max].map(|value| unit.format(value));
        columns(figures) + &notes(&measured, runs) + &aside(note(perf, name))
    };
    let lines = rows(perf).map(|(name, measured)| (name, measured.map(|it| line(name, it))));
    let header = columns(["mean", "stdev", "min", "median", "p90", "p99", "max"]);
    let bottleneck = Utilization::of(&perf.results).map(|shares| format!("  {shares}\n"));
    layout(&title, &header, lines.collect()) + &bottleneck.unwrap_or_default()
}

fn notes(measured: &Measurement<'_>, runs: u64) -> String {
    let (count, share) = (measured.series.count(), measured.counted_share);
    let notes = [
        (share < 1.0).then(|| format!("  counted {:.0}% of the time", share * 100.0)),
        (count < runs).then(|| format!("  in {}", counted(count, "run"))),
        measured.is_user_only.then(|| "  user mode only".to_owned()),
    ];
    notes.into_iter().flatten().collect::<String>() + &aside(measured.meaning)
}

fn aside(text: Option<&str>) -> String {
    text.map(|text| format!("  ({})", printable(text))).unwrap_or_default()
}

pub(super) fn comparison(baseline: &Perf, candidate: &Perf, tolerance: Option<f64>) -> String {
    let line = |name, Compared { comparison, meaning, note }| {
        let Comparison { baseline, candidate, ratio, low, high, verdict, .. } = comparison;
        let verdict = match verdict {
            Verdict::Lower if name == TIMER => "faster".to_owned(),
            Verdict::Higher if name == TIMER => "slower".to_owned(),
            _ => verdict.to_string(),
        };
        let (unit, interval) = (Unit::of(name), format!("{low:.3} to {high:.3}"));
        let figures =
            columns([unit.format(baseline), unit.format(candidate), format!("{ratio:.3}")]);
        format!("{figures}  {interval:>16}  {verdict}{}{}", aside(meaning), aside(note.as_deref()))
    };
    let lines = compared_rows(baseline, candidate, tolerance)
        .map(|(name, compared)| (name, compared.map(|it| line(name, it))));
    let title = format!("{} against {}", printable(candidate.name()), printable(baseline.name()));
    let interval = format!("{}% interval", CONFIDENCE * 100.0);
    let header = format!("{}  {interval:>16}", columns(["baseline", "candidate", "ratio"]));
    layout(&title, &header, lines.collect())
}

fn columns<const N: usize>(cells: [impl AsRef<str>; N]) -> String {
    cells.map(|cell| format!(" {:>9}", cell.as_ref())).concat()
}

/// Each line has a name, and then its figures or the reason for having none.
fn layout(title: &str, header: &str, lines: Vec<(&str, Result<String, String>)>) -> String {
    let width = lines.iter().map(|(name, _)| printable(name).chars().count()).max().unwrap_or(0);
    let mut text = format!("{title}\n  {:width$}{header}\n", "");
    for (name, rest) in lines {
        let rest = rest.unwrap_or_else(|reason| format!("  unavailable: {}", printable(&reason)));
        text += &format!("  {:<width$}{rest}\n", printable(name));
    }
    text
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Without what would break a line or steer a terminal.
fn printable(text: &str) -> String {
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(escape).collect()
}
