//! A model's tensors as the layers of a feed-forward block.

use super::{Model, Tensor};
use crate::error::{Result, ensure};
use crate::offload::{FeedForwardLayer, FeedForwardTensor};

impl From<&Tensor> for FeedForwardTensor {
    fn from(tensor: &Tensor) -> Self {
        Self {
            name: tensor.name().to_owned(),
            weight_type: tensor.weight_type().ok_or_else(|| tensor.type_name().to_owned()),
            shape: tensor.shape().to_vec(),
            weight: tensor.weight(),
            _file: Some(tensor.file().clone()),
        }
    }
}

impl Model {
    /// The tensors that GGUF calls `blk.N.ffn_gate_exps`, `ffn_up_exps` or `ffn_gate_up_exps`, and
    /// `ffn_down_exps`, with their biases. If block N has no experts, it gives its dense ones.
    /// A shared expert is not among them: make that a layer of its own.
    pub fn feed_forward_layer(&self, block: usize) -> Result<FeedForwardLayer> {
        let has = |name: &str| self.tensor(&format!("blk.{block}.ffn_{name}.weight")).is_ok();
        let kind = if has("down") && !has("down_exps") { "" } else { "_exps" };
        let name = |part: &str, suffix: &str| format!("blk.{block}.ffn_{part}{kind}.{suffix}");
        let optional = |part, suffix| self.tensor(&name(part, suffix)).ok().map(Into::into);
        let up = if has(&format!("gate_up{kind}")) { "gate_up" } else { "up" };
        for scale in ["gate", up, "down"].map(|part| name(part, "scale")) {
            ensure!(
                self.tensor(&scale).is_err(),
                Unsupported,
                "the feed-forward block cannot apply the scales in {scale}"
            );
        }
        let required = |part| self.tensor(&name(part, "weight"));
        Ok(FeedForwardLayer {
            gate: optional("gate", "weight"),
            gate_bias: optional("gate", "bias"),
            up_bias: optional(up, "bias"),
            down_bias: optional("down", "bias"),
            ..FeedForwardLayer::fused(required(up)?, required("down")?)
        })
    }
}
