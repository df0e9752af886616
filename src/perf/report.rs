//! Handles' results as a table, CSV or JSON.

use serde_json::{Value, json};

use super::region::Perf;
use super::results::Measurement;
use crate::error::Result;

const STATISTICS: [&str; 5] = ["mean", "stdev", "min", "median", "max"];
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

type Row<'a> = (&'a str, Result<Measurement<'a>, String>);

/// Reports every quantity of each handle. One without a value has the reason instead.
pub fn report(regions: &[&Perf], format: ReportFormat) -> Result<String> {
    regions.iter().try_for_each(|perf| perf.check_process())?;
    Ok(match format {
        ReportFormat::Table => regions.iter().map(|p| table(p)).collect::<Vec<_>>().join("\n"),
        ReportFormat::Csv => {
            let columns = STATISTICS.join(",");
            let header =
                format!("region,counter,count,{columns},counted_share,user_only,unavailable\r\n");
            regions.iter().fold(header, |text, perf| text + &csv(perf))
        }
        ReportFormat::Json => {
            format!(
                "{:#}\n",
                json!({"regions": regions.iter().map(|p| json(p)).collect::<Vec<_>>()})
            )
        }
    })
}

fn rows(perf: &Perf) -> impl Iterator<Item = Row<'_>> {
    let quantities = perf.results.quantities.iter().enumerate();
    quantities.map(|(index, quantity)| (&*quantity.name, perf.results.measurement(index)))
}

fn statistics(Measurement { series, .. }: &Measurement<'_>) -> [f64; 5] {
    [series.mean(), series.stdev(), series.min(), series.median(), series.max()]
}

fn json(perf: &Perf) -> Value {
    let counter = |(name, measured): Row<'_>| match measured {
        Err(reason) => json!({"name": name, "count": 0, "unavailable": reason}),
        Ok(measured) => {
            let mut object = json!({
                "name": name,
                "count": measured.series.count(),
                "counted_share": measured.counted_share,
                "user_only": measured.is_user_only,
                "values": measured.series.values(),
            });
            for (key, value) in STATISTICS.into_iter().zip(statistics(&measured)) {
                object[key] = value.into();
            }
            object
        }
    };
    let counters: Vec<_> = rows(perf).map(counter).collect();
    json!({"name": perf.name(), "runs": perf.results.runs(), "counters": counters})
}

fn csv(perf: &Perf) -> String {
    let line = |(name, measured): Row<'_>| {
        let rest = match measured {
            Err(reason) => format!("0,,,,,,,,{}", text_cell(&reason)),
            Ok(measured) => {
                let Measurement { series, counted_share, is_user_only } = measured;
                let values = statistics(&measured).map(|value| value.to_string()).join(",");
                format!("{},{values},{counted_share},{},", series.count(), u8::from(is_user_only))
            }
        };
        format!("{},{},{rest}\r\n", text_cell(perf.name()), text_cell(name))
    };
    rows(perf).map(line).collect()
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

fn table(perf: &Perf) -> String {
    let width = rows(perf).map(|(name, _)| printable(name).chars().count()).max().unwrap_or(0);
    let columns = |cells: [String; 5]| cells.map(|cell| format!("{cell:>10}")).concat();
    let line = |(name, measured): Row<'_>| {
        let rest = match measured {
            Err(reason) => format!("  unavailable: {}", printable(&reason)),
            Ok(measured) => {
                let (count, share) = (measured.series.count(), measured.counted_share);
                let notes = [
                    (share < 1.0).then(|| format!("  counted {:.0}% of the time", share * 100.0)),
                    (count < perf.results.runs()).then(|| format!("  in {count} runs")),
                    measured.is_user_only.then(|| "  user mode only".to_owned()),
                ];
                columns(statistics(&measured).map(short))
                    + &notes.into_iter().flatten().collect::<String>()
            }
        };
        format!("  {:<width$}{rest}\n", printable(name))
    };
    let (name, runs) = (printable(perf.name()), perf.results.runs());
    let (plural, header) =
        (if runs == 1 { "" } else { "s" }, columns(STATISTICS.map(String::from)));
    format!("{name}: {runs} run{plural}\n  {:width$}{header}\n", "")
        + &rows(perf).map(line).collect::<String>()
}

/// Without what would break a line or steer a terminal.
fn printable(text: &str) -> String {
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(escape).collect()
}

/// Small whole numbers as they are, and others to four digits with a metric prefix.
fn short(value: f64) -> String {
    let size = value.abs();
    if value.fract() == 0.0 && size < 1e6 || !value.is_finite() {
        return value.to_string();
    }
    let steps = [
        (1e15, "P"),
        (1e12, "T"),
        (1e9, "G"),
        (1e6, "M"),
        (1e3, "k"),
        (0.1, ""),
        (1e-3, "m"),
        (1e-6, "u"),
        (1e-9, "n"),
    ];
    match steps.into_iter().find(|&(least, _)| size >= least).filter(|_| size < 1e18) {
        None => format!("{value:.2e}"),
        Some((unit, prefix)) => {
            let scaled = if prefix.is_empty() { value } else { value / unit };
            let decimals = 3 - scaled.abs().log10().clamp(0.0, 2.0) as usize;
            format!("{scaled:.decimals$}{prefix}")
        }
    }
}

#[cfg(test)]
mod tests {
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
        assert_eq!(last, ["tokens", "9", "6.245", "4", "7", "16"]);
        assert!(table.contains("context-switches:u  unavailable: it only happens in the kernel"));

        let (csv, region) = (text(ReportFormat::Csv), "\"a \"\"b\"\",\n\u{1b}c\"");
        assert!(
            csv.ends_with(&format!("{region},\"tokens\",3,9,{stdev},4,7,16,1,0,\r\n")),
            "{csv}"
        );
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

    #[test]
    fn numbers_keep_four_digits() {
        let texts = [0.0, 1000.0, 2_000_024.0, 0.5, 0.012_345, -2.5e-7, 1234.5, 3e-12].map(short);
        assert_eq!(
            texts,
            ["0", "1000", "2.000M", "0.500", "12.35m", "-250.0n", "1.234k", "3.00e-12"]
        );
    }
}
