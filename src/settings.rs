//! Settings as people type them.

use std::ffi::OsStr;
use std::path::PathBuf;

use crate::error::{Result, ensure, error};

const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

/// Reads a size such as `4096`, `512M`, `512 MiB` or `0.5g`. Every unit is a power of 1024, and
/// `off` is 0.
pub fn parse_size(text: &str) -> Result<u64> {
    if is_off(text) {
        return Ok(0);
    }
    let not_a_size =
        || error!(InvalidArgument, "{text:?} is not a size; write it like 512M, 512 MiB or 0.5g");
    let lower = text.trim().to_ascii_lowercase();
    let digits = lower.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(lower.len());
    let (number, unit) = lower.split_at(digits);
    let power = match unit.trim_start() {
        "" | "b" => 0,
        "k" | "kb" | "ki" | "kib" => 1,
        "m" | "mb" | "mi" | "mib" => 2,
        "g" | "gb" | "gi" | "gib" => 3,
        "t" | "tb" | "ti" | "tib" => 4,
        _ => return Err(not_a_size()),
    };
    let scale = 1u64 << (10 * power);
    let bytes = match number.parse::<u64>() {
        Ok(whole) => whole.checked_mul(scale),
        Err(_) => {
            let bytes = number.parse::<f64>().map_err(|_| not_a_size())? * scale as f64;
            ensure!(
                power > 0 || bytes.fract() == 0.0,
                InvalidArgument,
                "{text:?} is not a whole number of bytes; add a unit, as in 1.5G"
            );
            (bytes < u64::MAX as f64).then_some(bytes.round() as u64)
        }
    };
    bytes.ok_or_else(|| error!(InvalidArgument, "{text:?} is too large a size"))
}

/// Writes a size for people to read, such as `1.50 GiB`.
pub fn format_size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    let (scale, unit) = (1u64 << (10 * power), UNITS[power as usize]);
    if bytes.is_multiple_of(scale) {
        format!("{} {unit}", bytes / scale)
    } else {
        format!("{:.2} {unit}", bytes as f64 / scale as f64)
    }
}

/// Reads `1`, `on`, `true` or `yes`, or their opposites.
pub fn parse_switch(text: &str) -> Result<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "on" | "true" | "yes" => Ok(true),
        "0" | "off" | "false" | "no" => Ok(false),
        _ => Err(error!(InvalidArgument, "{text:?} is neither on nor off")),
    }
}

pub(crate) fn is_off(text: &str) -> bool {
    parse_switch(text) == Ok(false)
}

pub(crate) fn is_auto(text: &str) -> bool {
    text.trim().is_empty() || text.trim().eq_ignore_ascii_case("auto")
}

/// Reads a number of things of which there must be at least one.
pub fn parse_count(text: &str) -> Result<usize> {
    let count = if is_off(text) { Ok(0) } else { text.trim().parse() };
    let count = count.map_err(|_| error!(InvalidArgument, "{text:?} is not a whole number"))?;
    ensure!(count > 0, InvalidArgument, "{text:?} means none; give 1 or more, or auto");
    Ok(count)
}

/// Reads the name of a file that is only written on request. `off` and `auto` give `None`.
pub fn parse_output_path(name: &OsStr) -> Result<Option<PathBuf>> {
    let text = name.to_string_lossy();
    ensure!(
        parse_switch(&text) != Ok(true),
        InvalidArgument,
        "{text:?} is a switch, and this setting names a file, such as trace.json"
    );
    Ok((!is_auto(&text) && !is_off(&text)).then(|| name.into()))
}

/// The value that `parse` reads, or `None` where the text is empty or `auto`.
pub fn parse_setting<T>(text: &str, parse: fn(&str) -> Result<T>) -> Result<Option<T>> {
    if is_auto(text) { Ok(None) } else { parse(text).map(Some) }
}

/// The variable's value, or `None` where it is unset, empty or `auto`.
pub fn from_environment<T>(name: &str, parse: fn(&str) -> Result<T>) -> Result<Option<T>> {
    let value = std::env::var_os(name).unwrap_or_default();
    parse_setting(&value.to_string_lossy(), parse).map_err(|failure| failure.within(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_in_every_spelling() {
        for text in ["512M", "512 MiB", "0.5g", " 512mb ", ".5 GIB", "536870912", "524288k"] {
            assert_eq!(parse_size(text), Ok(512 << 20), "{text}");
        }
        assert_eq!(parse_size("18446744073709551615"), Ok(u64::MAX));
    }

    #[test]
    fn a_bad_size_is_named() {
        for text in ["", "M", "-1", "1.5", "1,5G", "1.2.3M", "12 parsecs", "99999999T", "1e3"] {
            let message = parse_size(text).unwrap_err().to_string();
            assert!(message.contains(&format!("{text:?}")), "{message}");
        }
    }

    #[test]
    fn sizes_are_written_short() {
        assert_eq!(format_size(0), "0 B");
        assert_eq!(format_size(3 << 29), "1.50 GiB");
        assert_eq!(format_size(256 << 20), "256 MiB");
    }

    #[test]
    fn switches_in_every_spelling() {
        for text in ["0", "off", "FALSE", " No"] {
            assert_eq!(parse_switch(text), Ok(false));
            assert_eq!(parse_size(text), Ok(0));
        }
        assert_eq!(parse_switch("On"), Ok(true));
        assert!(parse_switch("maybe").unwrap_err().to_string().contains("maybe"));
    }
}
