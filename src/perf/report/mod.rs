//! Handles' results, and comparisons of them, as a table, CSV or JSON.

mod csv;
mod json;
mod load;
mod rows;
mod table;

use super::compare::check_tolerance;
use super::region::Perf;
use crate::error::{Result, ensure};

/// A report's form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReportFormat {
    /// Aligned columns, for people.
    Table,
    /// A row for each counter of each region.
    Csv,
    /// An object with every run's value too.
    Json,
}

/// Reports every quantity of each handle. One without a value has the reason instead.
pub fn report(regions: &[&Perf], format: ReportFormat) -> Result<String> {
    regions.iter().try_for_each(|perf| perf.check_process())?;
    Ok(match format {
        ReportFormat::Table => paragraphs(regions.iter().map(|perf| table::region(perf))),
        ReportFormat::Csv => csv::regions(regions),
        ReportFormat::Json => json::regions(regions),
    })
}

/// Reports how each later handle differs from the first, as [`compare`](super::compare::compare) finds it.
/// A counter that cannot be compared has the reason instead.
pub fn report_comparison(
    regions: &[&Perf],
    tolerance: Option<f64>,
    format: ReportFormat,
) -> Result<String> {
    let count = regions.len();
    ensure!(count >= 2, InvalidArgument, "a comparison takes two handles or more, not {count}");
    check_tolerance(tolerance)?;
    regions
        .iter()
        .try_for_each(|perf| perf.timer().map(drop).map_err(|e| e.within(perf.name())))?;
    let (baseline, candidates) = (regions[0], &regions[1..]);
    Ok(match format {
        ReportFormat::Table => {
            paragraphs(candidates.iter().map(|perf| table::comparison(baseline, perf, tolerance)))
        }
        ReportFormat::Csv => csv::comparisons(baseline, candidates, tolerance),
        ReportFormat::Json => json::comparisons(baseline, candidates, tolerance),
    })
}

fn paragraphs(texts: impl Iterator<Item = String>) -> String {
    texts.collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::PerfConfig;

    fn measured(name: &str) -> Perf {
        let (name, events) = (Some(name.to_owned()), Some("cs:u".to_owned()));
        let mut perf =
            Perf::with_config(&PerfConfig { name, events, ..Default::default() }).unwrap();
        for tokens in [4.0, 16.0, 7.0] {
            perf.start().unwrap();
            perf.add("tokens", tokens).unwrap();
            perf.stop().unwrap();
        }
        perf
    }

    #[test]
    fn each_form_has_the_statistics_and_the_reason_for_a_gap() {
        let perf = measured("a \"b\",\n\u{1b}c");
        let text = |format| report(&[&perf], format).unwrap();
        let stdev = 39f64.sqrt();

        let table = text(ReportFormat::Table);
        assert!(table.starts_with("a \"b\",\\n\\u{1b}c: 3 runs\n"), "{table}");
        let last: Vec<_> = table.lines().last().unwrap().split_whitespace().collect();
        assert_eq!(last, ["tokens", "9", "6.245", "4", "7", "14.20", "15.82", "16"]);
        assert!(table.contains("context-switches:u  unavailable: it only happens in the kernel"));

        let (csv, region) = (text(ReportFormat::Csv), "\"a \"\"b\"\",\n\u{1b}c\"");
        let row = format!("{region},\"tokens\",3,9,{stdev},4,7,16,1,0,,14.2");
        assert!(csv.contains(&row) && csv.contains(",s,,\r\n"), "{csv}");
        assert!(csv.contains("\"context-switches:u\",0,,,,,,,,\"it only happens"));

        let json: Value = serde_json::from_str(&text(ReportFormat::Json)).unwrap();
        let counters = &json["regions"][0]["counters"];
        assert_eq!(json["regions"][0]["name"], perf.name());
        assert_eq!(
            (&counters[2]["values"], &counters[2]["median"]),
            (&json!([4.0, 16.0, 7.0]), &json!(7.0))
        );
        assert!(counters[1]["unavailable"].is_string() && counters[1].get("mean").is_none());
    }
}
