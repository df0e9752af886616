//! What a counter's values measure, and how a table writes them.

use super::bottleneck::HOST_GPU_TIME;
use super::event::{Event, Generic, Target, squashed};
use crate::trace::totals::Total;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    /// A count, a rate, or a value of the host's.
    Plain,
    Seconds,
    Nanoseconds,
    Bytes,
}

impl Unit {
    pub fn of(name: &str) -> Self {
        match Event::parse(name).map(|event| event.target) {
            Ok(Target::Total(Total::UploadedBytes | Total::DownloadedBytes)) => Self::Bytes,
            Ok(Target::Timer | Target::Total(_)) => Self::Seconds,
            Ok(Target::Generic(Generic::CPU_CLOCK | Generic::TASK_CLOCK)) => Self::Nanoseconds,
            _ if squashed(name) == "bytes" => Self::Bytes,
            _ if squashed(name) == squashed(HOST_GPU_TIME) => Self::Seconds,
            _ => Self::Plain,
        }
    }

    pub fn symbol(self) -> Option<&'static str> {
        match self {
            Self::Plain => None,
            Self::Seconds => Some("s"),
            Self::Nanoseconds => Some("ns"),
            Self::Bytes => Some("B"),
        }
    }

    /// To four digits with a metric prefix, but small whole counts as they are.
    pub fn format(self, value: f64) -> String {
        const LARGE: &[(f64, &str)] =
            &[(1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, "")];
        const SMALL: &[(f64, &str)] = &[(1.0, ""), (1e-3, "m"), (1e-6, "u"), (1e-9, "n")];
        let is_whole_below = |limit| value.fract() == 0.0 && value.abs() < limit;
        match self {
            Self::Nanoseconds => Self::Seconds.format(value * 1e-9),
            Self::Seconds if value == 0.0 => "0 s".to_owned(),
            Self::Seconds => with_prefix(value, SMALL, " ") + "s",
            Self::Bytes if is_whole_below(1e3) => format!("{value} B"),
            Self::Bytes => with_prefix(value, LARGE, " ") + "B",
            Self::Plain if is_whole_below(1e6) => value.to_string(),
            Self::Plain => with_prefix(value, LARGE, ""),
        }
    }
}

/// `prefixes` is in falling order.
fn with_prefix(value: f64, prefixes: &[(f64, &str)], gap: &str) -> String {
    // Rounded first, so that 999.96 takes the next prefix.
    let value: f64 = format!("{value:.3e}").parse().unwrap_or(value);
    let fitting = prefixes.iter().find(|&&(least, _)| value.abs() >= least);
    let (unit, prefix) = fitting.copied().unwrap_or(prefixes[prefixes.len() - 1]);
    let scaled = value / unit;
    match scaled.abs() {
        size @ 0.001..1e6 => {
            let decimals = [100.0, 10.0, 0.1, 0.01].iter().filter(|&&step| size < step).count() + 1;
            format!("{scaled:.decimals$}{gap}{prefix}")
        }
        _ => format!("{value:.2e}{gap}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_have_four_digits_and_their_unit() {
        for (name, value, text) in [
            ("cycles", 0.0, "0"),
            ("cycles", 1000.0, "1000"),
            ("cycles", 2_000_024.0, "2.000M"),
            ("ipc", 0.5, "0.500"),
            ("cache-miss-ratio", 0.012_34, "0.0123"),
            ("tokens", -2.5e-7, "-2.50e-7"),
            ("duration_time", 0.012_346, "12.35 ms"),
            ("duration_time", 999.96e-9, "1.000 us"),
            ("duration_time", 2.7e-10, "0.270 ns"),
            ("wait-time", 4000.0, "4000.0 s"),
            ("task-clock:u", 45_000.0, "45.00 us"),
            ("uploaded-bytes", 1.5e9, "1.500 GB"),
            ("bytes", 64.0, "64 B"),
        ] {
            assert_eq!(Unit::of(name).format(value), text);
        }
    }
}
