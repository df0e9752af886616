//! Checks a layer's tensors against each other, and says where each is in an expert's slot.

use std::sync::Arc;

use super::types::{FeedForwardLayer, FeedForwardShape, FeedForwardTensor};
use crate::cache::starts_in_slot;
use crate::error::{Result, ensure, error};
use crate::offload::WeightType;
use crate::offload::operand::byte_size;
use crate::transfer::host_range;

/// `sort.comp` counts them in shared memory.
pub(super) const MOST_EXPERTS: u64 = 2048;
/// With this many rows, the narrowest tiles are within Vulkan's least limit on workgroups.
const MOST_ROWS: u64 = 1 << 16;

/// One expert's rows of a tensor.
#[derive(Clone, Copy)]
pub(super) struct Matrix {
    pub weight_type: WeightType,
    /// In bytes from the slot's start.
    pub start: u64,
    pub rows: u64,
    pub columns: u64,
    pub row_bytes: u64,
}

/// One expert's values of a bias.
#[derive(Clone, Copy)]
pub(super) struct Bias {
    pub weight_type: WeightType,
    pub start: u64,
}

/// A layer whose tensors fit together.
pub(super) struct Layer {
    pub shape: FeedForwardShape,
    /// For messages: the name of its down projection.
    pub name: Arc<str>,
    /// Of one expert with all its tensors.
    pub slot_size: u64,
    /// If they are fused, each is every `row_step`th row of one tensor, and likewise their biases.
    pub gate: Matrix,
    pub up: Matrix,
    pub row_step: u64,
    pub down: Matrix,
    pub gate_bias: Option<Bias>,
    pub up_bias: Option<Bias>,
    pub down_bias: Option<Bias>,
}

impl FeedForwardTensor {
    /// Gives its type, if each of so many experts has these lengths in it. `basis` says why they should.
    fn check(&self, experts: u64, lengths: &[u64], basis: &str) -> Result<WeightType> {
        let Self { name, shape, weight, .. } = self;
        let lacking = |kind| error!(Unsupported, "{name} has the type {kind}, which Sluice lacks");
        let weight_type = self.weight_type.clone().map_err(lacking)?;
        let wanted = [&[experts], lengths].concat();
        ensure!(
            *shape == wanted || (experts == 1 && shape == lengths),
            InvalidArgument,
            "{name} has the shape {shape:?}, and must have {wanted:?} {basis}"
        );
        let (outer, columns) = (&wanted[..lengths.len()], wanted[lengths.len()]);
        let size = host_range(weight.data, weight.size)
            .and_then(|_| weight_type.row_size(columns))
            .and_then(|row| outer.iter().try_fold(row, |size, &count| byte_size(count, size)))
            .map_err(|cause| cause.within(name))?;
        ensure!(
            size == weight.size,
            InvalidArgument,
            "{name} has {} bytes, and {shape:?} of {weight_type} has {size}",
            weight.size
        );
        Ok(weight_type)
    }
}

fn shape_of(down: &FeedForwardTensor) -> Result<FeedForwardShape> {
    let FeedForwardTensor { name, shape, .. } = down;
    let (experts, width, hidden) = match shape[..] {
        [width, hidden] => (1, width, hidden),
        [experts, width, hidden] => (experts, width, hidden),
        _ => (0, 0, 0),
    };
    ensure!(
        ![experts, width, hidden].contains(&0),
        InvalidArgument,
        "{name} has the shape {shape:?}, and must have [experts, width, hidden], none of them 0"
    );
    ensure!(
        experts <= MOST_EXPERTS,
        Unsupported,
        "{name} has {experts} experts, more than the {MOST_EXPERTS} of a feed-forward block"
    );
    ensure!(
        width.max(hidden) <= MOST_ROWS,
        Unsupported,
        "{name} has the shape {shape:?}, and a feed-forward block's lengths are at most {MOST_ROWS}"
    );
    Ok(FeedForwardShape { experts, width, hidden })
}

impl Layer {
    pub fn new(given: &FeedForwardLayer) -> Result<Self> {
        let shape @ FeedForwardShape { experts, width, hidden } = shape_of(&given.down)?;
        let (name, is_fused) = (Arc::from(&*given.down.name), given.gate.is_none());
        given.down.check(experts, &[width, hidden], "")?;
        if let Some(FeedForwardTensor { name, .. }) = given.gate_bias.as_ref().filter(|_| is_fused)
        {
            let up = &given.up.name;
            return Err(error!(
                InvalidArgument,
                "{name} is the bias of a gate that is fused into {up}; fuse their biases too"
            ));
        }
        ensure!(
            is_fused || !given.interleaved,
            InvalidArgument,
            "{} cannot be interleaved with a gate that is a tensor of its own",
            given.up.name
        );
        let fusing = if is_fused { "to hold both gate and up, and " } else { "" };
        let basis = format!("{fusing}to go with {name}, which has {:?}", given.down.shape);
        let up_rows = if is_fused { 2 * hidden } else { hidden };

        let sizes: Vec<_> = given.tensors().map(|tensor| tensor.weight.size / experts).collect();
        let mut starts = starts_in_slot(&sizes).into_iter();
        let mut place = |tensor: &FeedForwardTensor, lengths: &[u64]| {
            let start = starts.next().expect("they come in the order of `tensors`");
            tensor.check(experts, lengths, &basis).map(|weight_type| (weight_type, start))
        };
        let mut matrix = |tensor: &FeedForwardTensor, rows, columns| -> Result<_> {
            let (weight_type, start) = place(tensor, &[rows, columns])?;
            let row_bytes = weight_type.row_size(columns)?;
            Ok(Matrix { weight_type, start, rows, columns, row_bytes })
        };
        let gate = given.gate.as_ref().map(|gate| matrix(gate, hidden, width)).transpose()?;
        let up = Matrix { rows: hidden, ..matrix(&given.up, up_rows, width)? };
        let down = matrix(&given.down, width, hidden)?;
        let mut bias = |tensor: &Option<FeedForwardTensor>, length| {
            let Some(tensor) = tensor else { return Ok(None) };
            let (weight_type, start) = place(tensor, &[length])?;
            ensure!(
                weight_type.block_length() == 1,
                InvalidArgument,
                "{} is {weight_type}, and a bias must be F32, F16 or BF16",
                tensor.name
            );
            Ok(Some(Bias { weight_type, start }))
        };
        let (gate_bias, up_bias) =
            (bias(&given.gate_bias, hidden)?, bias(&given.up_bias, up_rows)?);
        let down_bias = bias(&given.down_bias, width)?;

        let (row_step, first_of_up) =
            if given.interleaved { (2, 1) } else { (1, up_rows - hidden) };
        let later =
            |it: Bias| Bias { start: it.start + first_of_up * it.weight_type.block_size(), ..it };
        Ok(Self {
            shape,
            name,
            slot_size: starts.next().expect("the slot's end comes last"),
            gate: gate.unwrap_or(up),
            up: Matrix { start: up.start + first_of_up * up.row_bytes, ..up },
            row_step,
            down,
            gate_bias: if is_fused { up_bias } else { gate_bias },
            up_bias: up_bias.map(later),
            down_bias,
        })
    }
}
