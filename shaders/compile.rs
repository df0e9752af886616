//! Compiles each kernel for each format into `OUT_DIR`, with a table of them in `shaders.rs`.

use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs, thread};

use glslang::include::{IncludeHandler, IncludeResult, IncludeType};
use glslang::{
    Compiler, CompilerOptions, ShaderInput, ShaderSource, ShaderStage, SpirvVersion, Target,
    VulkanVersion,
};

fn kernels_for(format: &str) -> &'static [&'static str] {
    match format {
        "" => &["copy", "readback", "check_ids", "sort", "activate", "combine"],
        // F32 weights are never rounded.
        "f32" => &["vector", "chosen", "tiled"],
        // BF16 has the range of F32, and so nothing to repair.
        "bf16" => &["vector", "chosen", "tiled", "cooperative", "packed", "prepare"],
        // Its pass over x also serves the quantised formats.
        "f16" => &["vector", "chosen", "tiled", "cooperative", "packed", "prepare", "repair"],
        _ => &["vector", "chosen", "tiled", "cooperative", "packed", "repair"],
    }
}

/// The shaders' folder, in which `format.glsl` is this format's file.
struct Folder<'a>(&'a str);

impl IncludeHandler for Folder<'_> {
    fn include(&mut self, _: IncludeType, name: &str, _: &str, _: usize) -> Option<IncludeResult> {
        let name =
            if name == "format.glsl" { format!("formats/{}.glsl", self.0) } else { name.into() };
        let data = fs::read_to_string(Path::new("shaders").join(&name)).ok()?;
        Some(IncludeResult { name, data })
    }
}

fn compile(kernel: &str, format: &str) -> Result<Vec<u8>, Box<dyn Error>> {
    let source = ShaderSource::from(fs::read_to_string(format!("shaders/{kernel}.comp"))?);
    let target =
        Target::Vulkan { version: VulkanVersion::Vulkan1_2, spirv_version: SpirvVersion::SPIRV1_5 };
    let options = CompilerOptions { target, ..CompilerOptions::default() };
    let macros: &[_] = if format == "bf16" { &[("BFLOAT16", Some("1"))] } else { &[] };
    let mut folder = Folder(format);
    let input =
        ShaderInput::new(&source, ShaderStage::Compute, &options, Some(macros), Some(&mut folder))?;
    let words =
        Compiler::acquire().ok_or("glslang did not start")?.create_shader(input)?.compile()?;
    Ok(words.iter().flat_map(|word| word.to_le_bytes()).collect())
}

/// A kernel's name in the table. One that decodes no weights has the empty format.
fn name_of(kernel: &str, format: &str) -> String {
    [kernel, format].join("-").trim_end_matches('-').to_owned()
}

pub fn compile_all() -> Result<(), Box<dyn Error>> {
    let (out, mut table) = (env::var("OUT_DIR")?, String::new());
    let files = fs::read_dir("shaders/formats")?.map(|entry| entry.map(|entry| entry.path()));
    let mut files = files.collect::<Result<Vec<_>, _>>()?;
    files.sort();
    let formats = files.iter().filter_map(|file| file.file_name()?.to_str()?.strip_suffix(".glsl"));
    let with_kernels = |format| kernels_for(format).iter().map(move |&kernel| (kernel, format));
    let shaders: Vec<_> = formats.chain([""]).flat_map(with_kernels).collect();
    let write = |&(kernel, format): &(&str, &str)| {
        let name = name_of(kernel, format);
        let spirv = compile(kernel, format).unwrap_or_else(|cause| panic!("{name}: {cause}"));
        let written = fs::write(Path::new(&out).join(format!("{name}.spv")), spirv);
        written.unwrap_or_else(|cause| panic!("{name}: {cause}"));
    };
    let threads: usize = env::var("NUM_JOBS")?.parse()?;
    thread::scope(|scope| {
        for share in shaders.chunks(shaders.len().div_ceil(threads)) {
            scope.spawn(|| share.iter().for_each(write));
        }
    });
    for name in shaders.iter().map(|(kernel, format)| name_of(kernel, format)) {
        writeln!(table, r#"("{name}", include_bytes!("{name}.spv")),"#)?;
    }
    Ok(fs::write(Path::new(&out).join("shaders.rs"), format!("&[{table}]"))?)
}
