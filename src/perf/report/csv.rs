//! Reports for spreadsheets.

use super::rows::{Compared, compared_rows, note, rows};
use crate::perf::compare::Comparison;
use crate::perf::region::Perf;
use crate::perf::series::Statistics;
use crate::perf::unit::Unit;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

pub(super) fn regions(regions: &[&Perf]) -> String {
    let mut text = "region,counter,count,mean,stdev,min,median,max,counted_share,user_only,\
        unavailable,p90,p99,unit,meaning,note\r\n"
        .to_owned();
    for perf in regions {
        for (name, measured) in rows(perf) {
            let rest = match measured {
                Err(reason) => format!("0,,,,,,,,{},,,,,", text_cell(&reason)),
                Ok(measured) => {
                    let Statistics { count, mean, stdev, min, median, p90, p99, max } =
                        measured.series.statistics();
                    let (share, user_only) =
                        (measured.counted_share, u8::from(measured.is_user_only));
                    let unit = Unit::of(name).symbol().unwrap_or_default();
                    let meaning = measured.meaning.map(text_cell).unwrap_or_default();
                    let note = note(perf, name).map(text_cell).unwrap_or_default();
                    format!(
                        "{count},{mean},{stdev},{min},{median},{max},{share},{user_only},,\
                         {p90},{p99},{unit},{meaning},{note}"
                    )
                }
            };
            text += &format!("{},{},{rest}\r\n", text_cell(perf.name()), text_cell(name));
        }
    }
    text
}

pub(super) fn comparisons(baseline: &Perf, candidates: &[&Perf], tolerance: Option<f64>) -> String {
    let mut text = "baseline,candidate,counter,baseline_median,candidate_median,ratio,low,high,\
        verdict,unavailable,note,meaning\r\n"
        .to_owned();
    for candidate in candidates {
        for (name, compared) in compared_rows(baseline, candidate, tolerance) {
            let rest = match compared {
                Err(reason) => format!(",,,,,,{},,", text_cell(&reason)),
                Ok(Compared { comparison, meaning, note }) => {
                    let Comparison { baseline, candidate, ratio, low, high, verdict, .. } =
                        comparison;
                    let [note, meaning] =
                        [note.as_deref(), meaning].map(|it| it.map(text_cell).unwrap_or_default());
                    format!(
                        "{baseline},{candidate},{ratio},{low},{high},{verdict},,{note},{meaning}"
                    )
                }
            };
            let names = [baseline.name(), candidate.name(), name].map(text_cell).join(",");
            text += &format!("{names},{rest}\r\n");
        }
    }
    text
}

/// Quotes do not stop a spreadsheet from taking text for a formula, a number or a date.
fn text_cell(text: &str) -> String {
    let lower = text.to_lowercase();
    let mut words = lower.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty());
    let is_month =
        |word: &str| word.len() >= 3 && MONTHS.iter().any(|month| month.starts_with(word));
    let is_date = words.next().is_some_and(is_month)
        && words.all(|word| ["am", "pm"].contains(&word))
        && lower.contains(|c: char| c.is_ascii_digit());
    let is_safe = text.chars().next().is_none_or(char::is_alphabetic)
        && !is_date
        && !["true", "false"].contains(&lower.trim());
    format!("\"{}{}\"", if is_safe { "" } else { "'" }, text.replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spreadsheet_takes_no_name_for_a_formula_a_number_or_a_date() {
        for name in [
            "=1+1", "+a", "-a", "@a", "\t=1", " =1", "007", "1e5", "1/2", "TRUE", "Mar1", "sept 2",
            "'a",
        ] {
            assert_eq!(text_cell(name), format!("\"'{name}\""));
        }
        for name in ["matmul 512", "decode 1", "may", "größe", "a=1", ""] {
            assert_eq!(text_cell(name), format!("\"{name}\""));
        }
    }
}
