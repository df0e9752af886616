//! The committed header must be what cbindgen makes of `src/ffi`, arranged by topic.

use std::path::Path;

/// The files of `src/ffi` in the order of reading, each under its heading or the one before.
const TOPICS: &[(&str, &str)] = &[
    ("version", "Version"),
    ("status", "Errors"),
    ("adapter", "Devices"),
    ("device", ""),
    ("calibrate", ""),
    ("point", "Points"),
    ("buffer", "Memory"),
    ("pinned", ""),
    ("file", "Files"),
    ("model", "Models"),
    ("transfer", "Transfers"),
    ("stream", "The weight stream"),
    ("matmul", "Matmuls"),
    ("decision", ""),
    ("experts", "The expert cache"),
    ("fetch", ""),
    ("feed_forward", "The feed-forward block"),
    ("host", "Living in a host's Vulkan device"),
    ("sharing", ""),
    ("perf", "Measuring"),
    ("perf_results", ""),
    ("perf_reports", ""),
    ("perf_events", ""),
    ("perf_bench", "Benchmarks"),
    ("trace", "Traces"),
];

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

fn code_of(paragraph: &str) -> String {
    paragraph
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"))
        .collect::<Vec<_>>()
        .join("\n")
}

/// The name that a paragraph of the header declares.
fn declared(paragraph: &str) -> Option<String> {
    let code = code_of(paragraph);
    let head = match code.split_once("(*") {
        _ if code.starts_with("#define") => code.split(' ').nth(1)?,
        _ if code.starts_with("typedef struct") => &code,
        Some((_, name)) => name.split(')').next()?,
        None => code.split('(').next()?,
    };
    words(head).last().map(str::to_owned)
}

/// The public items of a source file, in order.
fn items(source: &str) -> Vec<String> {
    let name = |line: &str| {
        words(line).find(|word| word.to_lowercase().starts_with("sluice_")).map(str::to_owned)
    };
    source.lines().filter(|line| line.starts_with("pub ")).filter_map(name).collect()
}

/// Without `struct` before each use, and on one line where that fits.
fn tidy(paragraph: &str) -> String {
    const KEPT: &str = "typedef struct ";
    let text =
        paragraph.replace(KEPT, "\0").replace("struct sluice_", "sluice_").replace('\0', KEPT);
    // A name reads better than twenty digits.
    let text = text.replace(&format!("{}ull", u64::MAX), "UINT64_MAX");
    let code = code_of(&text);
    let line = code.split_whitespace().collect::<Vec<_>>().join(" ");
    if !code.contains('{') && line.len() <= 100 { text.replace(&code, &line) } else { text }
}

fn arrange(generated: &str, ffi: &Path) -> String {
    let (preamble, rest) = generated.split_once("#include <stdint.h>\n").unwrap();
    let is_frame =
        |paragraph: &&str| paragraph.starts_with("#ifdef") || paragraph.starts_with("#endif");
    let mut paragraphs: Vec<_> =
        rest.split("\n\n").map(str::trim).filter(|p| !p.is_empty() && !is_frame(p)).collect();
    let mut text =
        format!("{preamble}#include <stdint.h>\n\n#ifdef __cplusplus\nextern \"C\" {{\n#endif\n");
    for (file, heading) in TOPICS {
        if !heading.is_empty() {
            text += &format!("\n// {:-<97}\n", format!("---- {heading} "));
        }
        for name in items(&std::fs::read_to_string(ffi.join(format!("{file}.rs"))).unwrap()) {
            let at =
                paragraphs.iter().position(|paragraph| declared(paragraph).as_ref() == Some(&name));
            let paragraph =
                tidy(paragraphs.remove(at.unwrap_or_else(|| panic!("{name} is missing"))));
            // A list of constants reads better without gaps.
            let is_constant =
                |line: Option<&str>| line.is_some_and(|line| line.starts_with("#define"));
            let family = |line: Option<&str>| {
                line.and_then(|line| line.split('_').nth(1))
                    .map(|word| words(word).next().map(str::to_owned))
            };
            let (last, next) = (text.lines().last(), paragraph.lines().last());
            let is_listed = is_constant(last) && is_constant(next) && family(last) == family(next);
            text += &format!("{}{paragraph}\n", if is_listed { "" } else { "\n" });
        }
        // Macros have no counterpart in Rust.
        if let Ok(macros) = std::fs::read_to_string(ffi.join(format!("{file}.h"))) {
            text += &format!("\n{macros}");
        }
    }
    assert_eq!(paragraphs, [""; 0], "add their file to TOPICS");
    text + "\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n"
}

#[test]
fn the_header_matches_the_source() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let builder =
        cbindgen::Builder::new().with_config(config).with_src(root.join("src/ffi/mod.rs"));
    let mut generated = Vec::new();
    builder.generate().unwrap().write(&mut generated);
    let generated = arrange(&String::from_utf8(generated).unwrap(), &root.join("src/ffi"));

    let path = root.join("include/sluice.h");
    if std::env::var_os("SLUICE_WRITE_HEADER").is_some() {
        std::fs::write(&path, &generated).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == generated,
        "include/sluice.h is stale: run ./dev header"
    );
}
