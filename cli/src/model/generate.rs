//! Random weights in the shapes of Llama 8B, in a temporary file.

use std::fs::File;
use std::io::Write;

use anyhow::{Context, Result};
use half::f16;
use indicatif::ProgressBar;
use serde_json::json;

use super::{Model, safetensors};

/// A layer's matrices: name, rows, columns.
const LAYER: [(&str, u64, u64); 7] = [
    ("attn.k", 1024, 4096),
    ("attn.o", 4096, 4096),
    ("attn.q", 4096, 4096),
    ("attn.v", 1024, 4096),
    ("mlp.down", 4096, 14336),
    ("mlp.gate", 14336, 4096),
    ("mlp.up", 14336, 4096),
];
/// The file repeats this many values. It is prime, so that misplaced bytes do not look right.
const POOL: usize = 4_194_301;

/// Both sides of each matrix are divided by `shrink`.
pub fn generate(layers: u32, shrink: u64, progress: &ProgressBar) -> Result<Model> {
    let file = write(layers, shrink, progress).with_context(|| {
        let folder = std::env::temp_dir();
        format!(
            "cannot write generated weights in {}; set TMPDIR, or lower --layers",
            folder.display()
        )
    })?;
    let scale = if shrink == 1 { String::new() } else { format!(" at 1/{shrink} width") };
    let mut model = Model {
        name: format!("generated: {layers} layers of Llama 8B{scale}"),
        ..Model::default()
    };
    safetensors::add_mapping(&mut model, super::map(&file)?, |_| true)?;
    model.matrices.sort_by_key(|matrix| matrix.offset);
    Ok(model)
}

fn write(layers: u32, shrink: u64, progress: &ProgressBar) -> Result<File> {
    let (mut tensors, mut size) = (serde_json::Map::new(), 0);
    for layer in 0..layers {
        for (name, rows, columns) in LAYER {
            let shape = [rows / shrink, columns / shrink];
            let end = size + shape[0] * shape[1] * 2;
            let tensor = json!({"dtype": "F16", "shape": shape, "data_offsets": [size, end]});
            tensors.insert(format!("layers.{layer}.{name}"), tensor);
            size = end;
        }
    }
    let mut header = serde_json::to_vec(&tensors)?;
    header.resize(header.len().next_multiple_of(8), b' ');

    let mut random = fastrand::Rng::with_seed(1);
    let pool: Vec<u8> =
        (0..POOL).flat_map(|_| f16::from_f32((random.f32() - 0.5) / 16.0).to_le_bytes()).collect();
    let mut file = tempfile::tempfile()?;
    file.write_all(&(header.len() as u64).to_le_bytes())?;
    file.write_all(&header)?;
    for written in (0..size).step_by(pool.len()) {
        progress.set_message(format!("generating weights, {}%", written * 100 / size));
        file.write_all(&pool[..pool.len().min((size - written) as usize)])?;
    }
    // Otherwise the kernel would write them out in the middle of the timing.
    file.sync_data()?;
    Ok(file)
}
