//! Tiny safetensors files.

use std::fs;
use std::path::{Path, PathBuf};

use half::{bf16, f16};
use safetensors::Dtype;
use serde_json::{Map, json};
use tempfile::TempDir;

pub type Tensor = (&'static str, Dtype, &'static [usize]);

/// The three bytes in front leave every matrix misaligned in the file.
pub const MIXED: [Tensor; 8] = [
    ("quantized", Dtype::I8, &[3]),
    ("layers.0.up", Dtype::F16, &[33, 71]),
    ("layers.1.up", Dtype::F32, &[67, 19]),
    ("layers.2.up", Dtype::BF16, &[5, 129]),
    ("scalar", Dtype::F16, &[1, 1]),
    ("norm", Dtype::F32, &[7]),
    ("convolution", Dtype::F16, &[2, 3, 4]),
    ("hollow", Dtype::F32, &[0, 4]),
];
pub const MIXED_MATRIX_BYTES: u64 = 33 * 71 * 2 + 67 * 19 * 4 + 5 * 129 * 2 + 2;

pub const SHARDS: [&str; 2] = ["model-1-of-2.safetensors", "model-2-of-2.safetensors"];
pub const INDEX: &str = "model.safetensors.index.json";

pub fn encode(tensors: &[Tensor]) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut header, mut data) = (Map::new(), Vec::new());
    for &(name, dtype, shape) in tensors {
        let start = data.len();
        for _ in 0..shape.iter().product::<usize>() {
            let value = random.f32() - 0.5;
            match dtype {
                Dtype::F32 => data.extend(value.to_le_bytes()),
                Dtype::F16 => data.extend(f16::from_f32(value).to_le_bytes()),
                Dtype::BF16 => data.extend(bf16::from_f32(value).to_le_bytes()),
                _ => data.extend(vec![1; dtype.bitsize() / 8]),
            }
        }
        let entry = json!({"dtype": dtype, "shape": shape, "data_offsets": [start, data.len()]});
        header.insert(name.into(), entry);
    }
    with_header(&serde_json::to_string(&header).unwrap(), &data)
}

pub fn with_header(header: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{header:0$}", header.len().next_multiple_of(8));
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

pub const SMALL: [Tensor; 1] = [("w", Dtype::F32, &[3, 5])];

/// A folder that is deleted when dropped.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// `MIXED`, split over `SHARDS`.
    pub fn sharded() -> Self {
        let folder = Self::new();
        for (name, tensors) in SHARDS.into_iter().zip([&MIXED[..2], &MIXED[2..]]) {
            folder.add(name, encode(tensors));
        }
        folder
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn add(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::write(&path, contents).unwrap();
        path
    }

    pub fn add_model(&self, tensors: &[Tensor]) -> PathBuf {
        self.add("model.safetensors", encode(tensors))
    }

    pub fn add_index(&self) -> PathBuf {
        let map = json!({"layers.0.up": SHARDS[0], "layers.1.up": SHARDS[1], "norm": SHARDS[1]});
        self.add(INDEX, json!({"metadata": {}, "weight_map": map}).to_string())
    }
}
