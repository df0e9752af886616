//! Imports point one way, as `docs/architecture.md` lays out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

const LEAVES: [&str; 7] = ["error", "locks", "log", "os", "panics", "settings", "trace"];
/// Each may use those after it, and the leaves.
const VULKAN_HALF: [&str; 9] =
    ["model", "offload", "cache", "stream", "transfer", "ram", "order", "gpu", "file"];
const ABOVE: [&str; 7] =
    ["ffi", "device", "embedding", "calibrate", "model_weights", "config", "perf"];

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

/// The first names of the paths that follow `prefix`, as in `crate::a::B` or `crate::{a, b::C}`.
fn names_after<'a>(code: &'a str, prefix: &str) -> impl Iterator<Item = &'a str> {
    let paths = code.split(prefix).skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(group) => group.split(';').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.filter_map(|path| path.trim().split(|c: char| !c.is_alphanumeric() && c != '_').next())
}

#[test]
fn no_files_of_the_plug_in_import_each_other_in_a_circle() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("integrations/llama/src");
    for (folder, prefix) in
        [(".", "crate::"), ("cache", "super::"), ("ggml", "super::"), ("layer", "super::")]
    {
        let mut imports = BTreeMap::new();
        for path in source.join(folder).read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let (module, text) = (path.file_stem().unwrap().to_str().unwrap(), text_under(&path));
            let code: String = text.lines().filter(|line| !line.trim().starts_with("//")).collect();
            let others = names_after(&code, prefix).filter(|&name| name != module);
            imports.insert(module.to_owned(), others.map(str::to_owned).collect::<BTreeSet<_>>());
        }
        let is_known = |name| imports.contains_key(name);
        assert!(imports.values().flatten().any(is_known), "no import was found in {folder}");
        // Modules that import none of the others are taken away, until only circles are left.
        while let Some((leaf, _)) =
            imports.iter().find(|(_, names)| !names.iter().any(|name| imports.contains_key(name)))
        {
            imports.remove(&leaf.clone());
        }
        assert!(imports.is_empty(), "{imports:#?}");
    }
}
