//! Reads what each file in `formats` states about itself, and writes `WeightType` into `OUT_DIR`.

use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

/// The macros that give the fields of `Properties`, and the value of one that may be left out.
const FIELDS: [(&str, Option<u32>); 6] = [
    ("GGML_TYPE", None),
    ("BLOCK_WEIGHTS", None),
    ("BLOCK_BYTES", None),
    ("ALIGNMENT", None),
    ("TABLE_BYTES", Some(0)),
    ("PARTNER", Some(0)),
];

struct Format {
    number: u32,
    variant: String,
    summary: String,
    fields: String,
}

fn read(path: &Path) -> Result<Format, Box<dyn Error>> {
    let source = fs::read_to_string(path)?;
    let value_of = |name: &str, default: Option<u32>| {
        let start = format!("#define {name} ");
        let text = source.lines().find_map(|line| line.strip_prefix(&start));
        let value = text.map_or(default, |text| text.trim_end_matches('u').parse().ok());
        value.ok_or_else(|| format!("{} must define {name} as a number", path.display()))
    };
    let mut fields = String::new();
    for (name, default) in FIELDS {
        write!(fields, "{}: {}, ", name.to_lowercase(), value_of(name, default)?)?;
    }
    // `Q4_K` keeps its capitals, and `Bf16` is a word.
    let mut variant = path.file_stem().unwrap_or_default().to_string_lossy().to_uppercase();
    if !variant.contains('_') {
        variant[1..].make_ascii_lowercase();
    }
    let summary = source.lines().next().and_then(|line| line.strip_prefix("// "));
    let summary = summary.ok_or_else(|| format!("{} must begin with a comment", path.display()))?;
    Ok(Format { number: value_of("SLUICE_TYPE", None)?, variant, summary: summary.into(), fields })
}

pub fn write_weight_type() -> Result<(), Box<dyn Error>> {
    let mut formats = Vec::new();
    for entry in fs::read_dir("shaders/formats")? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "glsl") {
            formats.push(read(&path)?);
        }
    }
    formats.sort_by_key(|format| format.number);
    let (mut variants, mut all, mut arms) = (String::new(), String::new(), String::new());
    for Format { number, variant, summary, fields } in formats {
        writeln!(variants, "/// {summary}\n{variant} = {number},")?;
        write!(all, "WeightType::{variant}, ")?;
        writeln!(arms, "WeightType::{variant} => Properties {{ {fields}}},")?;
    }
    let code = format!(
        r#"/// How weights are stored. Quantised types are laid out as in GGUF. The numbers are the C header's.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        #[allow(non_camel_case_types, reason = "these are the formats' names")]
        pub enum WeightType {{ {variants} }}
        const ALL: &[WeightType] = &[{all}];
        fn properties(kind: WeightType) -> Properties {{ match kind {{ {arms} }} }}"#
    );
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("weight_type.rs"), code)?)
}
