//! The rows of a report, which all its forms share.

use crate::error::Result;
use crate::perf::compare::{Comparison, compare};
use crate::perf::region::Perf;
use crate::perf::results::Measurement;

pub(super) fn rows(perf: &Perf) -> impl Iterator<Item = (&str, Result<Measurement<'_>, String>)> {
    let quantities = perf.results.quantities.iter().enumerate();
    quantities.map(|(index, quantity)| (&*quantity.name, perf.results.measurement(index)))
}

/// The counters that have a value on either side, the candidate's first.
pub(super) fn compared_rows<'a>(
    baseline: &'a Perf,
    candidate: &'a Perf,
    tolerance: Option<f64>,
) -> impl Iterator<Item = (&'a str, Result<Comparison, String>)> {
    let with_values = |perf| rows(perf).filter(|(_, it)| it.is_ok()).map(|(name, _)| name);
    let is_lacking = move |name: &&str| candidate.measurement(name).is_err();
    let names = with_values(candidate).chain(with_values(baseline).filter(is_lacking));
    names.map(move |name| {
        let compared = compare(baseline, candidate, name, tolerance);
        (name, compared.map_err(|cause| cause.to_string()))
    })
}
