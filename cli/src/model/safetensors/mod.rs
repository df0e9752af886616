//! Reads a safetensors file, or the shards of a split one.

mod shards;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use memmap2::Mmap;
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use shards::Shards;
use sluice::WeightType;

use super::{Matrix, Model, Skipped, is_stack_of_matrices, map_path};

/// `path` is a whole model, any one shard, an index, or a folder.
pub(super) fn add(model: &mut Model, path: &Path) -> Result<()> {
    let Shards { files, listed } = shards::find(path).with_context(|| model.name.clone())?;
    let mut holders = BTreeMap::new();
    for shard in &files {
        // An index shows that the shards are one model, so a tensor that two of them hold is one.
        let is_wanted = |name: &str| !(listed.contains(name) && holders.contains_key(name));
        let names = map_path(shard)
            .and_then(|bytes| add_mapping(model, bytes, is_wanted))
            .with_context(|| shard.display().to_string())?;
        for name in names {
            if let Some(other) = holders.insert(name.clone(), shard) {
                let [other, shard] = [other, shard].map(|file| file.display());
                bail!("{other} and {shard} both hold {name}, so they are not one model; name one");
            }
        }
    }
    if let Some(missing) = listed.iter().find(|&name| !holders.contains_key(name)) {
        bail!("{}: the index lists {missing}, which no shard holds", model.name);
    }
    model.paths = files.into_iter().collect();
    Ok(())
}

/// Adds the tensors that are wanted, and gives their names.
pub(super) fn add_mapping(
    model: &mut Model,
    bytes: Mmap,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Vec<String>> {
    let (header_size, metadata) =
        SafeTensors::read_metadata(&bytes).or_else(|cause| explain(cause, &bytes))?;
    let tensors: BTreeMap<_, _> =
        metadata.tensors().into_iter().filter(|(name, _)| is_wanted(name)).collect();
    let names = tensors.keys().cloned().collect();
    for (name, tensor) in tensors {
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
            Err(reason) => {
                let is_matrix = holds_matrices(&name, tensor.dtype, &tensor.shape);
                model.skipped.push(Skipped { name, reason, is_matrix });
            }
        }
    }
    model.files.push(bytes);
    Ok(names)
}

fn holds_matrices(name: &str, dtype: Dtype, shape: &[usize]) -> bool {
    // These types hold positions and masks.
    !matches!(dtype, Dtype::I64 | Dtype::BOOL)
        && !shape.contains(&0)
        && (shape.len() == 2 || is_stack_of_matrices(name, shape.len()))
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
