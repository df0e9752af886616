//! Reads a GGUF file, or the parts of a split one.

mod header;
#[cfg(test)]
mod mutations;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use header::{Header, Tensor};
use sluice::WeightType;

use super::{
    ExpertCounts, Matrix, Model, Skipped, files_in, has_suffix, is_stack_of_matrices, map_path,
};

const MOST_PARTS: u64 = 99_999;
const MOST_EXPERTS: u64 = 1 << 16;
/// `-00001-of-00003.gguf`
const PART_SUFFIX_LENGTH: usize = 20;

/// The GGUF file that `path` is, or the one model in that folder. Safetensors go first there.
pub(super) fn find(path: &Path) -> Result<Option<PathBuf>> {
    if !fs::metadata(path)?.is_dir() {
        return Ok(map_path(path)?.starts_with(b"GGUF").then(|| path.into()));
    }
    let files = files_in(path)?;
    if files.iter().any(|file| has_suffix(file, ".safetensors")) {
        return Ok(None);
    }
    let mut files: Vec<_> = files.into_iter().filter(|file| has_suffix(file, ".gguf")).collect();
    files.dedup_by(|a, b| stem_of_parts(a).is_some() && stem_of_parts(a) == stem_of_parts(b));
    if let [first, second, ..] = &files[..] {
        let [first, second] = [first, second].map(|file| file.display());
        bail!(
            "there are {} GGUF models in this folder, such as {first} and {second}; name one",
            files.len()
        );
    }
    Ok(files.pop())
}

fn stem_of_parts(path: &Path) -> Option<&str> {
    let name = path.file_name()?.to_str()?;
    let (stem, suffix) = name.split_at_checked(name.len().checked_sub(PART_SUFFIX_LENGTH)?)?;
    let is_like = |(found, pattern): (u8, u8)| match pattern {
        b'0' => found.is_ascii_digit(),
        _ => found == pattern,
    };
    suffix.bytes().zip(*b"-00000-of-00000.gguf").all(is_like).then_some(stem)
}

/// `path` may be any of the parts.
pub(super) fn add(model: &mut Model, path: &Path) -> Result<()> {
    let read = |path: &Path| {
        let mapped = map_path(path).and_then(|bytes| Ok((header::read(&bytes)?, bytes)));
        mapped.with_context(|| path.display().to_string())
    };
    let (mut parts, mut paths) = (vec![read(path)?], vec![path.to_owned()]);
    if let Some(count) = parts[0].0.parts.filter(|&count| count > 1) {
        let stem = stem_of_parts(path).filter(|_| count <= MOST_PARTS).with_context(|| {
            format!(
                "{}: it is one of {count} parts, but is not named like NAME-00001-of-00002.gguf",
                model.name
            )
        })?;
        (parts, paths) = Default::default();
        for number in 1..=count {
            let name = path.with_file_name(format!("{stem}-{number:05}-of-{count:05}.gguf"));
            ensure!(name.exists(), "part {number} of {count} is missing: {}", name.display());
            let part = read(&name)?;
            ensure!(
                (part.0.part, part.0.parts) == (Some(number - 1), Some(count)),
                "{}: it is not part {number} of {count}",
                name.display()
            );
            parts.push(part);
            paths.push(name);
        }
    }
    let (headers, files): (Vec<_>, _) = parts.into_iter().unzip();
    (model.files, model.paths) = (files, paths);
    add_tensors(model, &headers).with_context(|| model.name.clone())
}

fn add_tensors(model: &mut Model, headers: &[Header]) -> Result<()> {
    let mut names = BTreeSet::new();
    for Tensor { name, .. } in headers.iter().flat_map(|header| &header.tensors) {
        ensure!(names.insert(&**name), "it has {name} twice");
    }
    // A merged file keeps its first part's count, which later tools leave stale. llama.cpp ignores it.
    let promised = headers[0].tensors_in_all.filter(|_| headers.len() > 1);
    if let Some(count) = promised.filter(|&count| count != names.len() as u64) {
        bail!("its parts have {} tensors, and should have {count}", names.len());
    }
    let (has_output, per_token) = (names.contains("output.weight"), headers[0].experts_per_token);
    for (file, header) in headers.iter().enumerate() {
        for tensor in &header.tensors {
            let (name, offset) = (tensor.name.clone(), tensor.offset as usize);
            if let Some(reason) = why_no_matrix(tensor, has_output) {
                model.skipped.push(Skipped { name, reason, is_matrix: false });
                continue;
            }
            match runnable_type(tensor, per_token) {
                Ok(weight_type) => {
                    let experts = expert_counts(tensor, per_token)?;
                    let (columns, rows) = (tensor.shape[0], tensor.shape[1]);
                    model.matrices.push(Matrix {
                        name,
                        weight_type,
                        rows,
                        columns,
                        experts,
                        file,
                        offset,
                    });
                }
                Err(reason) => model.skipped.push(Skipped { name, reason, is_matrix: true }),
            }
        }
    }
    Ok(())
}

fn is_of_experts(tensor: &Tensor) -> bool {
    tensor.shape.len() == 3 && tensor.name.contains("exps")
}

/// What the tensor is, unless an engine multiplies by it.
fn why_no_matrix(Tensor { name, shape, .. }: &Tensor, has_output: bool) -> Option<String> {
    // A model without an output matrix multiplies by its embedding.
    let is_looked_up =
        name.ends_with("_embd.weight") && (has_output || name != "token_embd.weight");
    Some(match shape.len() {
        count if count != 2 && !is_stack_of_matrices(name, count) => format!("{count}-dimensional"),
        _ if shape.contains(&0) => "empty".into(),
        _ if name.ends_with(".bias") => "a bias".into(),
        _ if name.contains("conv1d") => "a convolution".into(),
        _ if is_looked_up => "a row lookup".into(),
        _ => return None,
    })
}

/// A matrix's type, or why the matmul cannot take it.
fn runnable_type(tensor: &Tensor, per_token: Option<u64>) -> Result<WeightType, String> {
    match (tensor.shape.len(), is_of_experts(tensor)) {
        (count @ 3.., false) => Err(format!("{count}-dimensional")),
        (_, true) if per_token.is_none() => Err("experts, with no one expert_used_count".into()),
        _ => tensor.weight_type.clone().map_err(|kind| format!("type {kind}")),
    }
}

fn expert_counts(tensor: &Tensor, per_token: Option<u64>) -> Result<Option<ExpertCounts>> {
    let Some(per_token) = per_token.filter(|_| is_of_experts(tensor)) else { return Ok(None) };
    let (name, in_all) = (&tensor.name, tensor.shape[2]);
    ensure!(
        (1..=in_all).contains(&per_token) && in_all <= MOST_EXPERTS,
        "a token cannot take {per_token} of the {in_all} experts in {name}"
    );
    Ok(Some(ExpertCounts { in_all, per_token }))
}
