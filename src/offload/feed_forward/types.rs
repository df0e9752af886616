//! What a host gives to the feed-forward block, and gets from it.

use std::fmt;

use crate::file::WeightFile;
use crate::gpu::Buffer;
use crate::offload::WeightType;
use crate::stream::Weight;

/// A matrix or a bias for each of a layer's experts. A model's [`Tensor`](crate::Tensor) converts
/// to one with `into`.
#[derive(Clone)]
pub struct FeedForwardTensor {
    pub(crate) name: String,
    /// Its type, or the name of one that Sluice lacks.
    pub(crate) weight_type: Result<WeightType, String>,
    pub(crate) shape: Vec<u64>,
    pub(crate) weight: Weight,
    /// Keeps the addresses of a model's tensor valid.
    pub(crate) _file: Option<WeightFile>,
}

impl FeedForwardTensor {
    /// A tensor in the host's memory. `shape` has the outermost length first, and errors quote `name`.
    ///
    /// # Safety
    /// The bytes must stay valid and unchanged for as long as a [`FeedForward`](crate::FeedForward)
    /// is made from them or lives, and until each of its calls is done.
    pub unsafe fn new(name: &str, weight: Weight, weight_type: WeightType, shape: &[u64]) -> Self {
        let (name, shape) = (name.to_owned(), shape.to_vec());
        Self { name, weight_type: Ok(weight_type), shape, weight, _file: None }
    }
}

impl fmt::Debug for FeedForwardTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.name, self.shape)
    }
}

/// One layer's tensors, each of which may have a type of its own. Those of a dense layer may lack
/// the first length. [`Model::feed_forward_layer`](crate::Model::feed_forward_layer) finds them in a
/// GGUF file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FeedForwardLayer {
    /// `[experts, hidden, width]`, or `None` if it is fused into `up`.
    pub gate: Option<FeedForwardTensor>,
    /// `[experts, hidden, width]`. If fused, `[experts, 2 * hidden, width]` with the gate's rows first.
    pub up: FeedForwardTensor,
    /// `[experts, width, hidden]`.
    pub down: FeedForwardTensor,
    /// `[experts, hidden]`. Biases are F32, F16 or BF16. A fused gate has its bias in `up_bias`.
    pub gate_bias: Option<FeedForwardTensor>,
    /// A value for each row of `up`.
    pub up_bias: Option<FeedForwardTensor>,
    /// `[experts, width]`.
    pub down_bias: Option<FeedForwardTensor>,
    /// Whether a fused tensor has the gate in its even rows instead, and up in its odd ones.
    pub interleaved: bool,
}

impl FeedForwardLayer {
    /// A layer of three matrices, with no biases.
    pub fn new(
        gate: impl Into<FeedForwardTensor>,
        up: impl Into<FeedForwardTensor>,
        down: impl Into<FeedForwardTensor>,
    ) -> Self {
        Self { gate: Some(gate.into()), ..Self::fused(up, down) }
    }

    /// A layer whose gate and up are one tensor, with no biases.
    pub fn fused(
        gate_up: impl Into<FeedForwardTensor>,
        down: impl Into<FeedForwardTensor>,
    ) -> Self {
        let (up, down) = (gate_up.into(), down.into());
        let (gate, gate_bias, up_bias, down_bias) = Default::default();
        Self { gate, up, down, gate_bias, up_bias, down_bias, interleaved: false }
    }

    /// The bytes of all its tensors.
    pub fn size(&self) -> u64 {
        self.tensors().map(|tensor| tensor.weight.size).fold(0, u64::saturating_add)
    }

    /// In the order in which a slot holds them.
    pub(super) fn tensors(&self) -> impl Iterator<Item = &FeedForwardTensor> {
        let biases = [&self.gate_bias, &self.up_bias, &self.down_bias].into_iter().flatten();
        self.gate.iter().chain([&self.up, &self.down]).chain(biases)
    }
}

/// What joins the gate's value `g` and up's value `u`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// `g * sigmoid(g) * u`.
    #[default]
    SwiGlu,
    /// `gelu(g) * u`, with GELU's tanh form, as in Gemma.
    GeGlu,
    /// `g * sigmoid(alpha * g) * (u + 1)`, with `g` at most `limit` and `u` within `limit` of zero.
    ClampedSwiGlu {
        /// Positive.
        alpha: f32,
        /// Positive.
        limit: f32,
    },
}

impl Activation {
    /// The clamped form with gpt-oss's constants.
    pub const GPT_OSS: Self = Self::clamped(None, None);

    pub(crate) const fn clamped(alpha: Option<f32>, limit: Option<f32>) -> Self {
        Self::ClampedSwiGlu {
            alpha: if let Some(alpha) = alpha { alpha } else { 1.702 },
            limit: if let Some(limit) = limit { limit } else { 7.0 },
        }
    }
}

/// What all layers of a [`FeedForward`](crate::FeedForward) share.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FeedForwardConfig {
    /// The most GPU memory for experts: one or more. The default is 256 MiB, or two of the largest.
    /// No more is taken than holds them all.
    pub budget: Option<u64>,
    /// The model's activation. Files do not state it.
    pub activation: Activation,
}

impl FeedForwardConfig {
    /// SwiGLU under this budget.
    pub fn with_budget(budget: u64) -> Self {
        Self { budget: Some(budget), ..Self::default() }
    }
}

/// A layer's lengths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FeedForwardShape {
    /// The number of experts: 1 for a dense layer.
    pub experts: u64,
    /// The length of a token's row of x, and of y.
    pub width: u64,
    /// The length between the activation and down.
    pub hidden: u64,
}

/// A router's choices, in GPU buffers. Both arrays are `[batch][experts_per_token]`, with no gaps.
#[derive(Clone, Copy, Debug)]
pub struct Routing<'a> {
    /// The choices of each token.
    pub experts_per_token: u32,
    /// The buffer and offset of the experts' numbers, as `i32`. A token may name one twice.
    pub ids: (&'a Buffer, u64),
    /// The buffer and offset of the factors for the experts' results, as `f32`.
    pub weights: (&'a Buffer, u64),
}

/// Tokens for one layer. Offsets are multiples of 4, and y must not overlap the other arrays.
#[derive(Clone, Copy, Debug)]
pub struct FeedForwardBatch<'a> {
    /// Its place among the layers that the block was made with.
    pub layer: usize,
    /// The number of tokens.
    pub batch: u64,
    /// The buffer and offset of x: `[batch][width]`, as `f32`.
    pub x: (&'a Buffer, u64),
    /// A layer of one expert needs none.
    pub routing: Option<Routing<'a>>,
    /// The buffer and offset of y, which is like x.
    pub y: (&'a Buffer, u64),
    /// Keeps all values in F32, where cooperative matrices would round them to 16 bits.
    pub full_precision: bool,
}
