//! Random weights in the shapes of Llama 8B, in a temporary file.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use half::f16;
use indicatif::ProgressBar;
use sluice::{WeightFile, WeightType};

use super::{Matrix, Model};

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
    let shapes = LAYER.map(|(name, rows, columns)| (name, rows / shrink, columns / shrink));
    let layer_size: u64 = shapes.iter().map(|(_, rows, columns)| rows * columns * 2).sum();
    let file = write(u64::from(layers) * layer_size, progress).with_context(|| {
        let folder = std::env::temp_dir();
        format!(
            "cannot write generated weights in {}; set TMPDIR, or lower --layers",
            folder.display()
        )
    })?;
    let file = WeightFile::new(file.as_fd(), 0, None)?;
    let (mut matrices, mut offset) = (Vec::new(), 0);
    for layer in 0..layers {
        for (name, rows, columns) in shapes {
            let (name, file) = (format!("layers.{layer}.{name}"), file.clone());
            let weight_type = WeightType::F16;
            let matrix = Matrix { name, weight_type, rows, columns, experts: None, file, offset };
            offset += matrix.size();
            matrices.push(matrix);
        }
    }
    let scale = if shrink == 1 { String::new() } else { format!(" at 1/{shrink} width") };
    let name = format!("generated: {layers} layers of Llama 8B{scale}");
    Ok(Model { name, matrices, ..Model::default() })
}

fn write(size: u64, progress: &ProgressBar) -> Result<File> {
    let mut random = fastrand::Rng::with_seed(1);
    let pool: Vec<u8> =
        (0..POOL).flat_map(|_| f16::from_f32((random.f32() - 0.5) / 16.0).to_le_bytes()).collect();
    let mut file = tempfile::tempfile()?;
    for written in (0..size).step_by(pool.len()) {
        progress.set_message(format!("generating weights, {}%", written * 100 / size));
        file.write_all(&pool[..pool.len().min((size - written) as usize)])?;
    }
    // Otherwise the kernel would write them out in the middle of the timing.
    file.sync_data()?;
    Ok(file)
}
