//! Opens or generates the model that the benchmark runs.

mod choose;
mod decode;
mod generate;
mod grids;
mod matrices;

use std::path::Path;

use anyhow::{Context, Result, ensure};

pub use generate::generate;
pub use matrices::{ExpertCounts, Matrix, Model, Skipped};

/// `path` is a safetensors or GGUF file, a part or the index of one, or a folder of such.
pub fn open(path: &Path) -> Result<Model> {
    let (opened, name) = (sluice::Model::open(path)?, path.display().to_string());
    let (matrices, skipped) = choose::matrices(&opened).with_context(|| name.clone())?;
    let mut model = Model { name, matrices, skipped, paths: opened.paths().to_vec() };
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

#[cfg(test)]
mod tests {
    #[test]
    fn layers_sort_by_number() {
        let mut names = ["layers.10.up", "layers.2.up", "embed", "layers.2.down"];
        names.sort_by_key(|name| super::layer_order(name));
        assert_eq!(names, ["embed", "layers.2.down", "layers.2.up", "layers.10.up"]);
    }
}
