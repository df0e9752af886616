//! The GPU memory that llama.cpp's fitting is told to leave free.

use std::env;

const DEFAULT: u64 = 1024 << 20;

pub fn of(device_name: &str) -> u64 {
    let words: Vec<_> = env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    let option = |flags: [&str; 2], variable| {
        let given = words.windows(2).rfind(|pair| flags.contains(&&*pair[0].replace('_', "-")));
        given.map(|pair| pair[1].clone()).or_else(|| env::var(variable).ok())
    };
    let targets = option(["-fitt", "--fit-target"], "LLAMA_ARG_FIT_TARGET").unwrap_or_default();
    let position = match option(["-dev", "--device"], "LLAMA_ARG_DEVICE") {
        Some(names) => names.split(',').position(|name| name.eq_ignore_ascii_case(device_name)),
        None => device_name.trim_start_matches(char::is_alphabetic).parse().ok(),
    };
    let targets: Vec<_> = targets.split([',', '/']).filter(|text| !text.is_empty()).collect();
    let target = if targets.len() == 1 { Some(0) } else { position };
    target.and_then(|index| bytes(targets.get(index)?)).unwrap_or(DEFAULT)
}

/// Like llama.cpp, this reads MiB and ignores whatever follows the digits.
fn bytes(text: &str) -> Option<u64> {
    let digits = text.trim_start().split(|letter: char| !letter.is_ascii_digit()).next()?;
    Some(digits.parse::<u64>().ok()?.saturating_mul(1 << 20))
}
