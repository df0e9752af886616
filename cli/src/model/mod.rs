//! A model's matrices, mapped from its files.

mod decode;
mod generate;
mod gguf;
mod safetensors;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use memmap2::Mmap;
use serde::Serialize;
use sluice::WeightType;

pub use generate::generate;

#[derive(Default)]
pub struct Model {
    pub name: String,
    /// In the order of use.
    pub matrices: Vec<Matrix>,
    pub skipped: Vec<Skipped>,
    /// The files that were read. Generated weights have none.
    pub paths: Vec<PathBuf>,
    files: Vec<Mmap>,
}

/// One matrix, or a tensor of experts that each have this shape.
pub struct Matrix {
    pub name: String,
    pub weight_type: WeightType,
    pub rows: u64,
    pub columns: u64,
    pub experts: Option<ExpertCounts>,
    file: usize,
    offset: usize,
}

#[derive(Clone, Copy)]
pub struct ExpertCounts {
    pub in_all: u64,
    pub per_token: u64,
}

/// A tensor that the matmul cannot take.
#[derive(Serialize)]
pub struct Skipped {
    pub name: String,
    pub reason: String,
    /// Whether an engine multiplies by it, so that the benchmark lacks a part of the model's work.
    pub is_matrix: bool,
}

/// `path` is a safetensors or GGUF file, a part or the index of one, or a folder of such.
pub fn open(path: &Path) -> Result<Model> {
    let mut model = Model { name: path.display().to_string(), ..Model::default() };
    match gguf::find(path).with_context(|| model.name.clone())? {
        Some(file) => gguf::add(&mut model, &file)?,
        None => safetensors::add(&mut model, path)?,
    }
    let example = model.skipped.iter().min_by_key(|skipped| !skipped.is_matrix);
    let example = example.map(|s| format!(" ({} is skipped: {})", s.name, s.reason));
    ensure!(
        !model.matrices.is_empty(),
        "{}: there is no matrix in it of a type that Sluice has{}",
        model.name,
        example.unwrap_or_default()
    );
    model.matrices.sort_by_cached_key(|matrix| layer_order(&matrix.name));
    Ok(model)
}

/// Sorts `layers.2` before `layers.10`.
fn layer_order(name: &str) -> Vec<(Option<u64>, String)> {
    name.split('.').map(|part| (part.parse().ok(), part.to_owned())).collect()
}

/// Whether a tensor has a matrix for each expert or head. Only its name tells it from a convolution.
fn is_stack_of_matrices(name: &str, dimensions: usize) -> bool {
    dimensions > 2
        && !name.ends_with("bias")
        && ["experts", "exps", "attn_k_b", "attn_v_b"].iter().any(|part| name.contains(part))
}

fn has_suffix(path: &Path, suffix: &str) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    // macOS leaves a "._" twin beside each file that it copies to a foreign disk.
    name.ends_with(suffix) && !name.starts_with("._")
}

fn files_in(folder: &Path) -> Result<BTreeSet<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

fn map_path(path: &Path) -> Result<Mmap> {
    // Opening a pipe would wait for its writer.
    ensure!(fs::metadata(path)?.is_file(), "it is not a regular file, so it cannot be mapped");
    map(&File::open(path)?)
}

fn map(file: &File) -> Result<Mmap> {
    // SAFETY: the mapping is only read. As with any engine, the file must not change meanwhile.
    unsafe { Mmap::map(file) }.context("it cannot be mapped")
}

impl Matrix {
    pub fn row_size(&self) -> u64 {
        self.columns / self.weight_type.block_length() * self.weight_type.block_size()
    }

    /// Of one expert, or else of all.
    pub fn matrix_size(&self) -> u64 {
        self.rows * self.row_size()
    }

    pub fn size(&self) -> u64 {
        self.matrix_size() * self.experts.map_or(1, |experts| experts.in_all)
    }

    /// The lines of y that each token gives.
    pub fn lines_per_token(&self) -> u64 {
        self.experts.map_or(1, |experts| experts.per_token)
    }
}

impl Model {
    pub fn bytes(&self, matrix: &Matrix) -> &[u8] {
        &self.files[matrix.file][matrix.offset..][..matrix.size() as usize]
    }

    /// Rows are counted through all experts.
    pub fn row(&self, matrix: &Matrix, row: u64) -> Vec<f32> {
        let size = matrix.row_size() as usize;
        decode::row(matrix.weight_type, &self.bytes(matrix)[row as usize * size..][..size])
    }

    pub fn size(&self) -> u64 {
        self.matrices.iter().map(Matrix::size).sum()
    }

    /// The matrices of the model that do not run.
    pub fn matrices_skipped(&self) -> usize {
        self.skipped.iter().filter(|skipped| skipped.is_matrix).count()
    }

    /// The largest value of `measure` over the matrices.
    pub fn most(&self, measure: impl Fn(&Matrix) -> u64) -> u64 {
        self.matrices.iter().map(measure).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn layers_sort_by_number() {
        let mut names = ["layers.10.up", "layers.2.up", "embed", "layers.2.down"];
        names.sort_by_key(|name| super::layer_order(name));
        assert_eq!(names, ["embed", "layers.2.down", "layers.2.up", "layers.10.up"]);
    }
}
