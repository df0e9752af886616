//! Reads a safetensors file, or a folder of shards.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use memmap2::Mmap;
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use sluice::WeightType;

use super::{Matrix, Model, Skipped, files_in, has_suffix, map_path};

const INDEX_SUFFIX: &str = ".safetensors.index.json";

/// `path` is a file, a folder of shards, or their index.
pub(super) fn add(model: &mut Model, path: &Path) -> Result<()> {
    let Shards { files, promised } = shards(path).with_context(|| model.name.clone())?;
    for shard in files {
        map_path(&shard)
            .and_then(|bytes| add_mapping(model, bytes))
            .with_context(|| shard.display().to_string())?;
    }
    let names = model.matrices.iter().map(|m| &m.name).chain(model.skipped.iter().map(|s| &s.name));
    let names: BTreeSet<_> = names.collect();
    if let Some(missing) = promised.iter().find(|name| !names.contains(name)) {
        bail!("{}: the index lists {missing}, which no shard holds", model.name);
    }
    Ok(())
}

struct Shards {
    files: BTreeSet<PathBuf>,
    /// The tensors that an index lists.
    promised: Vec<String>,
}

fn shards(path: &Path) -> Result<Shards> {
    if !fs::metadata(path)?.is_dir() {
        return if has_suffix(path, INDEX_SUFFIX) {
            indexed_shards(path)
        } else {
            Ok(Shards { files: [path.into()].into(), promised: Vec::new() })
        };
    }
    let files = files_in(path)?;
    // The index comes first: it shows a missing shard, and some folders hold the model twice.
    if let Some(index) = files.iter().find(|file| has_suffix(file, INDEX_SUFFIX)) {
        return indexed_shards(index);
    }
    let shards: BTreeSet<_> =
        files.into_iter().filter(|file| has_suffix(file, ".safetensors")).collect();
    ensure!(!shards.is_empty(), "there is no .safetensors or .gguf file in this folder");
    Ok(Shards { files: shards, promised: Vec::new() })
}

fn indexed_shards(index: &Path) -> Result<Shards> {
    #[derive(serde::Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let text = fs::read_to_string(index)?;
    let parsed: Index = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .context("the shard index is malformed")?;
    let files = parsed.weight_map.values().map(|name| index.with_file_name(name)).collect();
    Ok(Shards { files, promised: parsed.weight_map.into_keys().collect() })
}

pub(super) fn add_mapping(model: &mut Model, bytes: Mmap) -> Result<()> {
    let (header_size, metadata) =
        SafeTensors::read_metadata(&bytes).or_else(|cause| explain(cause, &bytes))?;
    for (name, tensor) in metadata.tensors().into_iter().collect::<BTreeMap<_, _>>() {
        match classify(tensor.dtype, &tensor.shape) {
            Ok((weight_type, rows, columns)) => {
                let (file, offset) = (model.files.len(), 8 + header_size + tensor.data_offsets.0);
                model.matrices.push(Matrix {
                    name,
                    weight_type,
                    rows,
                    columns,
                    experts: None,
                    file,
                    offset,
                });
            }
            Err(reason) => model.skipped.push(Skipped { name, reason }),
        }
    }
    model.files.push(bytes);
    Ok(())
}

fn classify(dtype: Dtype, shape: &[usize]) -> Result<(WeightType, u64, u64), String> {
    let weight_type = match dtype {
        Dtype::F32 => WeightType::F32,
        Dtype::F16 => WeightType::F16,
        Dtype::BF16 => WeightType::Bf16,
        other => return Err(format!("type {other:?}")),
    };
    match *shape {
        [0, _] | [_, 0] => Err("empty".into()),
        [rows, columns] => Ok((weight_type, rows as u64, columns as u64)),
        _ => Err(format!("{}-dimensional", shape.len())),
    }
}

fn explain<T>(cause: SafeTensorError, bytes: &[u8]) -> Result<T> {
    let size = bytes.len();
    ensure!(
        !bytes.starts_with(b"version https://git-lfs"),
        "it is a Git LFS pointer; run `git lfs pull`"
    );
    if bytes.get(8).is_some_and(|&first| first != b'{') {
        bail!("it is not a safetensors file, nor a GGUF one");
    }
    Err(match cause {
        SafeTensorError::HeaderTooSmall | SafeTensorError::InvalidHeaderLength => {
            anyhow!("it is cut off inside its header, at {size} bytes; download it again")
        }
        SafeTensorError::MetadataIncompleteBuffer => {
            anyhow!(
                "it is cut off or has bytes added: its {size} bytes are not what its header describes; download it again"
            )
        }
        other => anyhow!("its header is malformed: {other}"),
    })
}
