//! Which of a model's tensors the benchmark multiplies by, and why it leaves the others.

use anyhow::{Result, ensure};
use sluice::{ModelFormat, Tensor, WeightType};

use super::{ExpertCounts, Matrix, Skipped};

const MOST_EXPERTS: u64 = 1 << 16;

pub(super) fn matrices(model: &sluice::Model) -> Result<(Vec<Matrix>, Vec<Skipped>)> {
    let has_output = model.tensor("output.weight").is_ok();
    let used = model.metadata().find(|(key, _)| key.ends_with(".expert_used_count"));
    let per_token = used.and_then(|(_, value)| value.as_u64());
    let (mut matrices, mut skipped) = (Vec::new(), Vec::new());
    for tensor in model.tensors() {
        let verdict = match model.format() {
            ModelFormat::Gguf => judge_gguf(tensor, has_output, per_token),
            _ => judge_safetensors(tensor),
        };
        match verdict {
            Ok(weight_type) => matrices.push(matrix(tensor, weight_type, per_token)?),
            Err(reason) => skipped.push(reason),
        }
    }
    // Its writer puts tensors in the order of their types, which tells a reader nothing.
    if model.format() == ModelFormat::Safetensors {
        skipped.sort_by(|a: &Skipped, b| a.name.cmp(&b.name));
    }
    Ok((matrices, skipped))
}

fn matrix(tensor: &Tensor, weight_type: WeightType, per_token: Option<u64>) -> Result<Matrix> {
    let (name, file, offset) = (tensor.name().to_owned(), tensor.file().clone(), tensor.offset());
    let (experts, rows, columns) = match (tensor.shape(), per_token) {
        (&[in_all, rows, columns], Some(per_token)) => {
            ensure!(
                (1..=in_all).contains(&per_token) && in_all <= MOST_EXPERTS,
                "a token cannot take {per_token} of the {in_all} experts in {name}"
            );
            (Some(ExpertCounts { in_all, per_token }), rows, columns)
        }
        (shape, _) => (None, shape[0], shape[1]),
    };
    Ok(Matrix { name, weight_type, rows, columns, experts, file, offset })
}

fn skip(tensor: &Tensor, reason: &str, is_matrix: bool) -> Skipped {
    Skipped { name: tensor.name().to_owned(), reason: reason.to_owned(), is_matrix }
}

fn dimensional(tensor: &Tensor) -> String {
    format!("{}-dimensional", tensor.shape().len())
}

fn runnable_type(tensor: &Tensor, is_matrix: bool) -> Result<WeightType, Skipped> {
    let lacking = || skip(tensor, &format!("type {}", tensor.type_name()), is_matrix);
    tensor.weight_type().ok_or_else(lacking)
}

/// Whether it is a matrix, or has one for each expert or head. Only its name tells the latter from
/// a convolution.
fn has_matrices(tensor: &Tensor) -> bool {
    let (name, dimensions) = (tensor.name(), tensor.shape().len());
    let is_stack = !name.ends_with("bias")
        && ["experts", "exps", "attn_k_b", "attn_v_b"].iter().any(|part| name.contains(part));
    dimensions == 2 || (dimensions > 2 && is_stack)
}

fn judge_gguf(
    tensor: &Tensor,
    has_output: bool,
    per_token: Option<u64>,
) -> Result<WeightType, Skipped> {
    let (name, shape) = (tensor.name(), tensor.shape());
    // A model without an output matrix multiplies by its embedding.
    let is_looked_up =
        name.ends_with("_embd.weight") && (has_output || name != "token_embd.weight");
    let is_of_experts = shape.len() == 3 && name.contains("exps");
    Err(match shape.len() {
        _ if !has_matrices(tensor) => skip(tensor, &dimensional(tensor), false),
        _ if shape.contains(&0) => skip(tensor, "empty", false),
        _ if name.ends_with(".bias") => skip(tensor, "a bias", false),
        _ if name.contains("conv1d") => skip(tensor, "a convolution", false),
        _ if is_looked_up => skip(tensor, "a row lookup", false),
        3.. if !is_of_experts => skip(tensor, &dimensional(tensor), true),
        3 if per_token.is_none() => skip(tensor, "experts, with no one expert_used_count", true),
        _ => return runnable_type(tensor, true),
    })
}

fn judge_safetensors(tensor: &Tensor) -> Result<WeightType, Skipped> {
    // These types hold positions and masks.
    let is_matrix = !matches!(tensor.type_name(), "I64" | "BOOL")
        && !tensor.shape().contains(&0)
        && has_matrices(tensor);
    let weight_type = runnable_type(tensor, is_matrix)?;
    match tensor.shape() {
        [0, _] | [_, 0] => Err(skip(tensor, "empty", false)),
        [_, _] => Ok(weight_type),
        _ => Err(skip(tensor, &dimensional(tensor), is_matrix)),
    }
}
