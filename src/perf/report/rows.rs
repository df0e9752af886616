//! The rows of a report, which all its forms share.

use crate::error::Result;
use crate::perf::compare::{Comparison, compare};
use crate::perf::event::TIMER;
use crate::perf::region::Perf;
use crate::perf::results::Measurement;

/// An empty loop takes a cycle for each call, which is less than this from 1.7 GHz up.
const SECONDS_OF_AN_EMPTY_LOOP: f64 = 0.6e-9;
const NO_WORK: &str = "about one cycle or less, so the compiler may have removed the work";

/// A comparison, and what a report says beside it.
pub(super) struct Compared<'a> {
    pub comparison: Comparison,
    pub meaning: Option<&'a str>,
    pub note: Option<String>,
}

pub(super) fn rows(perf: &Perf) -> impl Iterator<Item = (&str, Result<Measurement<'_>, String>)> {
    let quantities = perf.results.quantities.iter().enumerate();
    quantities.map(|(index, quantity)| (&*quantity.name, perf.results.measurement(index)))
}

/// What a reader must know to trust the counter `name`.
pub(super) fn note(perf: &Perf, name: &str) -> Option<&'static str> {
    let is_time_of_a_call = name == TIMER && perf.bench().is_some();
    (is_time_of_a_call && perf.timer().ok()?.median() < SECONDS_OF_AN_EMPTY_LOOP).then_some(NO_WORK)
}

/// The counters of either side, the candidate's first.
pub(super) fn compared_rows<'a>(
    baseline: &'a Perf,
    candidate: &'a Perf,
    tolerance: Option<f64>,
) -> impl Iterator<Item = (&'a str, Result<Compared<'a>, String>)> {
    let names = |perf| rows(perf).map(|(name, _)| name);
    let is_lacking = move |name: &&str| candidate.results.find(name).is_err();
    let names = names(candidate).chain(names(baseline).filter(is_lacking));
    names.map(move |name| (name, compared(baseline, candidate, name, tolerance)))
}

fn compared<'a>(
    baseline: &'a Perf,
    candidate: &'a Perf,
    name: &str,
    tolerance: Option<f64>,
) -> Result<Compared<'a>, String> {
    let reason = |perf: &Perf| perf.results.measurement(perf.results.find(name).ok()?).err();
    let comparison = compare(baseline, candidate, name, tolerance).map_err(|cause| {
        let of_both = reason(baseline).filter(|it| reason(candidate).as_ref() == Some(it));
        of_both.unwrap_or_else(|| cause.to_string())
    })?;
    let meaning =
        [candidate, baseline].iter().find_map(|perf| perf.measurement(name).ok()?.meaning);
    let of_sides = match [baseline, candidate].map(|perf| note(perf, name)) {
        [Some(note), Some(_)] => Some(format!("both take {note}")),
        [Some(note), None] => Some(format!("the baseline takes {note}")),
        [None, note] => note.map(|note| format!("the candidate takes {note}")),
    };
    let notes = comparison.note.map(str::to_owned).into_iter().chain(of_sides);
    Ok(Compared { comparison, meaning, note: notes.reduce(|first, next| first + "; " + &next) })
}
