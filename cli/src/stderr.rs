//! The program's warnings and errors.

use std::io::{self, Write};

/// One line on stderr, whatever the message holds.
pub fn complain(message: &str) {
    let words: Vec<_> = message.split_whitespace().collect();
    _ = writeln!(io::stderr(), "sluice: {}", words.join(" ").replace(char::is_control, "?"));
}
