//! Compiles the shaders into `OUT_DIR`.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use glslang::include::{IncludeHandler, IncludeResult, IncludeType};
use glslang::{
    Compiler, CompilerOptions, ShaderInput, ShaderSource, ShaderStage, SpirvVersion, Target,
    VulkanVersion,
};

/// The output's name, the source, and the macros to define.
const SHADERS: [(&str, &str, &[&str]); 3] = [
    ("matmul_tiled", "matmul_tiled.comp", &[]),
    ("matmul_cooperative_f16", "matmul_cooperative.comp", &[]),
    ("matmul_cooperative_bf16", "matmul_cooperative.comp", &["BFLOAT16"]),
];

struct ShaderFolder;

impl IncludeHandler for ShaderFolder {
    fn include(&mut self, _: IncludeType, name: &str, _: &str, _: usize) -> Option<IncludeResult> {
        let data = fs::read_to_string(Path::new("shaders").join(name)).ok()?;
        Some(IncludeResult { name: name.to_owned(), data })
    }
}

fn compile(file: &str, macros: &[&str]) -> Result<Vec<u8>, Box<dyn Error>> {
    let source = ShaderSource::from(fs::read_to_string(Path::new("shaders").join(file))?);
    let target =
        Target::Vulkan { version: VulkanVersion::Vulkan1_2, spirv_version: SpirvVersion::SPIRV1_5 };
    let options = CompilerOptions { target, ..CompilerOptions::default() };
    let macros: Vec<_> = macros.iter().map(|&name| (name, Some("1"))).collect();
    let mut folder = ShaderFolder;
    let input = ShaderInput::new(
        &source,
        ShaderStage::Compute,
        &options,
        Some(&macros),
        Some(&mut folder),
    )?;
    let words =
        Compiler::acquire().ok_or("glslang did not start")?.create_shader(input)?.compile()?;
    Ok(words.iter().flat_map(|word| word.to_le_bytes()).collect())
}

pub fn compile_all() -> Result<(), Box<dyn Error>> {
    let out = env::var("OUT_DIR")?;
    for (name, file, macros) in SHADERS {
        let spirv = compile(file, macros).unwrap_or_else(|cause| panic!("shaders/{file}: {cause}"));
        fs::write(Path::new(&out).join(format!("{name}.spv")), spirv)?;
    }
    Ok(())
}
