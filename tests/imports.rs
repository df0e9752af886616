//! Imports point one way, as `docs/architecture.md` lays out.

use std::path::Path;

const LEAVES: [&str; 7] = ["error", "locks", "log", "os", "panics", "settings", "trace"];
/// Each may use those after it, and the leaves.
const VULKAN_HALF: [&str; 5] = ["offload", "stream", "transfer", "order", "gpu"];
const ABOVE: [&str; 6] = ["ffi", "device", "embedding", "calibrate", "config", "perf"];

fn text_under(path: &Path) -> String {
    let Ok(entries) = path.read_dir() else {
        let file = path.with_extension("rs");
        return std::fs::read_to_string(file).unwrap();
    };
    entries.map(|entry| text_under(&entry.unwrap().path())).collect()
}

#[test]
fn no_module_names_one_above_it() {
    for module in LEAVES.iter().chain(&VULKAN_HALF).chain(&["perf"]) {
        let text = text_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module));
        let code: String =
            text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        let earlier = VULKAN_HALF.iter().take_while(|&other| other != module);
        for above in earlier.chain(&ABOVE).filter(|&other| other != module) {
            assert!(!code.contains(&format!("crate::{above}::")), "{module} uses {above}");
        }
        assert!(!code.contains("crate::Device"), "{module} uses the device");
    }
}
