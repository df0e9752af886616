//! What `sluice run` hands over in the environment.

use std::env;

use crate::Result;

/// Holds a few of the largest weights of a 70B model, and is about one layer of it.
const DEFAULT_BUDGET: u64 = 512 << 20;

#[derive(Clone, Copy, Default)]
pub struct Settings {
    /// The ring's size on each device that streams.
    pub budget: u64,
    pub report: bool,
}

impl Settings {
    pub fn read() -> Result<Self> {
        let budget = sluice::from_environment("SLUICE_BUDGET", sluice::parse_size)?;
        let report = sluice::from_environment("SLUICE_REPORT", sluice::parse_switch)?;
        Ok(Self { budget: budget.unwrap_or(DEFAULT_BUDGET), report: report.unwrap_or(false) })
    }
}

/// Whether the user chooses devices as `Vulkan0`, so that they must keep those names.
pub fn names_vulkan_devices() -> bool {
    let words = env::args_os().chain(env::var_os("LLAMA_ARG_DEVICE"));
    let words: Vec<_> = words.map(|word| word.to_string_lossy().into_owned()).collect();
    lists_device(&words, "vulkan") && !lists_device(&words, "sluice")
}

/// Whether one of `words` is a list of devices that has `prefix` and a number in it.
fn lists_device(words: &[String], prefix: &str) -> bool {
    let is_list = |word: &&String| word.chars().all(|c| c.is_alphanumeric() || ",/".contains(c));
    let mut names = words.iter().filter(is_list).flat_map(|word| word.split([',', '/']));
    names.any(|name| name.to_lowercase().strip_prefix(prefix).is_some_and(is_number))
}

fn is_number(text: &str) -> bool {
    text.parse::<u32>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_list_of_devices_names_one() {
        let lists = |word: &str| lists_device(&[word.to_owned()], "vulkan");
        assert!(["Vulkan0", "CUDA0,vulkan12", "Vulkan0/Vulkan1"].into_iter().all(lists));
        assert!(
            !["exps=Vulkan0", "/vulkan1/m.gguf", "Vulkan", "on Vulkan0"].into_iter().any(lists)
        );
    }
}
