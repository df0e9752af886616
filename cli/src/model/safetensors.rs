//! Reads a safetensors file, or a folder of shards.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use memmap2::Mmap;
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use sluice::WeightType;

use super::{Matrix, Model, Skipped};

const INDEX_SUFFIX: &str = ".safetensors.index.json";

/// `path` is a file, a folder of shards, or their index.
pub fn open(path: &Path) -> Result<Model> {
    let mut model = Model { name: path.display().to_string(), ..Model::default() };
    let Shards { files, promised } = shards(path).with_context(|| model.name.clone())?;
    for shard in files {
        add_file(&mut model, &shard).with_context(|| shard.display().to_string())?;
    }
    let names = model.matrices.iter().map(|m| &m.name).chain(model.skipped.iter().map(|s| &s.name));
    let names: BTreeSet<_> = names.collect();
    if let Some(missing) = promised.iter().find(|name| !names.contains(name)) {
        bail!("{}: the index lists {missing}, which no shard holds", model.name);
    }
    let example = model.skipped.first().map(|s| format!(" ({} is skipped: {})", s.name, s.reason));
    ensure!(
        !model.matrices.is_empty(),
        "{}: there is no F32, F16 or BF16 matrix in it{}",
        model.name,
        example.unwrap_or_default()
    );
    model.matrices.sort_by_cached_key(|matrix| layer_order(&matrix.name));
    Ok(model)
}

fn has_suffix(path: &Path, suffix: &str) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    // macOS leaves a "._" twin beside each file that it copies to a foreign disk.
    name.ends_with(suffix) && !name.starts_with("._")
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
    let files =
        fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<Result<BTreeSet<_>>>()?;
    // The index comes first: it shows a missing shard, and some folders hold the model twice.
    if let Some(index) = files.iter().find(|file| has_suffix(file, INDEX_SUFFIX)) {
        return indexed_shards(index);
    }
    let shards: BTreeSet<_> =
        files.into_iter().filter(|file| has_suffix(file, ".safetensors")).collect();
    ensure!(!shards.is_empty(), "there is no .safetensors file in this folder");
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

fn add_file(model: &mut Model, path: &Path) -> Result<()> {
    // Opening a pipe would wait for its writer.
    ensure!(fs::metadata(path)?.is_file(), "it is not a regular file, so it cannot be mapped");
    add_mapping(model, &File::open(path)?)
}

pub(super) fn add_mapping(model: &mut Model, file: &File) -> Result<()> {
    // SAFETY: the mapping is only read. As with any engine, the file must not change meanwhile.
    let bytes = unsafe { Mmap::map(file) }.context("it cannot be mapped")?;
    let (header_size, metadata) =
        SafeTensors::read_metadata(&bytes).or_else(|cause| explain(cause, &bytes))?;
    for (name, tensor) in metadata.tensors().into_iter().collect::<BTreeMap<_, _>>() {
        match classify(tensor.dtype, &tensor.shape) {
            Ok((weight_type, rows, columns)) => {
                let (file, offset) = (model.files.len(), 8 + header_size + tensor.data_offsets.0);
                model.matrices.push(Matrix { name, weight_type, rows, columns, file, offset });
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
    ensure!(!bytes.starts_with(b"GGUF"), "it is a GGUF file; give a safetensors file");
    ensure!(
        !bytes.starts_with(b"version https://git-lfs"),
        "it is a Git LFS pointer; run `git lfs pull`"
    );
    if bytes.get(8).is_some_and(|&first| first != b'{') {
        bail!("it is not a safetensors file");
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

/// Sorts `layers.2` before `layers.10`.
fn layer_order(name: &str) -> Vec<(Option<u64>, String)> {
    name.split('.').map(|part| (part.parse().ok(), part.to_owned())).collect()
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
