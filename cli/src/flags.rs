//! Flags that take the same words as their variables.

use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};

/// A flag's value, or `None` for `auto`. Clap treats a type that is spelt `Option` specially.
pub type Auto<T> = Option<T>;

/// Reads `auto` and an empty value as `None`, and the rest with `parse`.
pub fn auto_or<T>(
    parse: fn(&str) -> sluice::Result<T>,
) -> impl Fn(&str) -> sluice::Result<Auto<T>> + Clone {
    move |text| sluice::parse_setting(text, parse)
}

/// Reads a file's name, or `None` for `auto` and `off`.
pub fn output_path() -> impl TypedValueParser<Value = Auto<PathBuf>> {
    OsStringValueParser::new().try_map(|text| sluice::parse_output_path(&text))
}
