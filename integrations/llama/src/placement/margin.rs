//! The GPU memory that llama.cpp's fitting is told to leave free.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use parking_lot::Mutex;

const DEFAULT: u64 = 1024 << 20;
/// The option's names, which a configuration file has without their dashes.
const FLAGS: [&str; 2] = ["-fitt", "--fit-target"];
const VARIABLE: &str = "LLAMA_ARG_FIT_TARGET";

/// A list of margins follows the main model's devices, which need not start with `Vulkan0`.
static DEVICES: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Takes a scheduler's devices. A draft model or a projector may have fewer than the main model.
pub fn note_devices(names: Vec<String>) {
    let mut known = DEVICES.lock();
    if names.len() > known.len() {
        *known = names;
    }
}

pub fn of(device_name: &str) -> u64 {
    static TEXTS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let home = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        let own = home("XDG_CONFIG_HOME").or_else(|| Some(home("HOME")?.join(".config")));
        let files = [Some("/etc".into()), own].into_iter().flatten().filter_map(|folder| {
            in_file(&fs::read_to_string(folder.join("llama.cpp/config.ini")).ok()?)
        });
        let words = env::args_os().map(|word| word.to_string_lossy().into_owned());
        files.chain(env::var(VARIABLE)).chain(in_arguments(&words.collect::<Vec<_>>())).collect()
    });
    let position = DEVICES.lock().iter().position(|name| name == device_name);
    at(position.unwrap_or(0), &TEXTS)
}

/// A later text wins, for the devices that it covers. A single number covers all.
fn at(position: usize, texts: &[String]) -> u64 {
    let in_text = |text: &String| {
        let list: Vec<_> = text.split([',', '/']).filter(|item| !item.is_empty()).collect();
        let item = list.get(if list.len() == 1 { 0 } else { position })?;
        // llama.cpp ignores whatever follows the digits.
        let mut parts = item.trim_start_matches([' ', '+']).split(|c: char| !c.is_ascii_digit());
        Some(parts.next()?.parse::<u64>().ok()?.saturating_mul(1 << 20))
    };
    texts.iter().rev().find_map(in_text).unwrap_or(DEFAULT)
}

fn in_arguments(words: &[String]) -> Vec<String> {
    let given = words.windows(2).filter(|pair| FLAGS.contains(&&*pair[0].replace('_', "-")));
    given.map(|pair| pair[1].clone()).collect()
}

/// The default section wins over `[*]`. The others are for a router, which passes them on as flags.
fn in_file(text: &str) -> Option<String> {
    let (mut section, mut default, mut general) = ("default", None, None);
    for line in text.lines().filter_map(|line| line.split([';', '#']).next()).map(str::trim) {
        if let Some(name) = line.strip_prefix('[') {
            section = name.trim_end_matches(']').trim();
        } else if let Some((key, value)) = line.split_once('=').map(|(k, v)| (k.trim(), v.trim()))
            && (key == VARIABLE || FLAGS.iter().any(|flag| flag.trim_start_matches('-') == key))
        {
            match section {
                "default" => default = Some(value),
                "*" => general = Some(value),
                _ => {}
            }
        }
    }
    default.or(general).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mebibytes(command: &str) -> [u64; 3] {
        let texts = in_arguments(&command.split(' ').map(str::to_owned).collect::<Vec<_>>());
        [0, 1, 2].map(|position| at(position, &texts) >> 20)
    }

    #[test]
    fn flags_are_read_as_llama_cpp_reads_them() {
        assert_eq!(mebibytes("llama-server -m model.gguf -fitt"), [1024; 3]);
        assert_eq!(mebibytes("llama-server -fitt 0"), [0; 3]);
        assert_eq!(mebibytes("llama-server --fit_target 512MiB"), [512; 3]);
        assert_eq!(mebibytes("llama-server --fit-target 100,200"), [100, 200, 1024]);
        assert_eq!(mebibytes("llama-server -fitt 7 -fitt 100/200"), [100, 200, 7]);
        assert_eq!(mebibytes("llama-server -fitt lots"), [1024; 3]);
    }

    #[test]
    fn a_file_counts_in_its_general_sections() {
        let read = |text| in_file(text).unwrap_or_default();
        assert_eq!(read("fit-target = 1,2 ; why\r\n[*]\nfitt=3"), "1,2");
        assert_eq!(read("[*]\nLLAMA_ARG_FIT_TARGET=3\n[model]\nfitt=4"), "3");
        assert_eq!(read("# fitt = 3\nfit = on"), "");
    }
}
