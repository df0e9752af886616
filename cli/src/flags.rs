//! Flags that take the same words as their variables.

use std::path::{Path, PathBuf};

use clap::builder::{OsStringValueParser, TypedValueParser};

/// A flag's value, or `None` for `auto`. Clap treats a type that is spelt `Option` specially.
pub type Auto<T> = Option<T>;

/// Reads `auto` and an empty value as `None`, and the rest with `parse`.
pub fn auto_or<T>(
    parse: fn(&str) -> sluice::Result<T>,
) -> impl Fn(&str) -> sluice::Result<Auto<T>> + Clone {
    move |text| sluice::parse_setting(text, parse)
}

/// What `--trace` says. All but `auto` take the place of `SLUICE_TRACE`.
#[derive(Clone, PartialEq)]
pub enum TraceFlag {
    Auto,
    Off,
    File(PathBuf),
}

impl TraceFlag {
    pub fn parser() -> impl TypedValueParser<Value = Self> {
        OsStringValueParser::new().try_map(|text| {
            let is_off = sluice::parse_switch(&text.to_string_lossy()) == Ok(false);
            let without_file = if is_off { Self::Off } else { Self::Auto };
            sluice::parse_output_path(&text).map(|path| path.map_or(without_file, Self::File))
        })
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            Self::Auto | Self::Off => None,
        }
    }
}
