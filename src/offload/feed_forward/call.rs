//! A call whose arguments have been checked, and the bindings for some of its tokens.

use std::ops::Range;
use std::sync::Arc;

use super::layer::{Bias, Layer};
use super::types::{Activation, FeedForwardBatch, Routing};
use crate::cache::{Demand, Slots};
use crate::error::{Error, Result, ensure};
use crate::gpu::{Buffer, Gpu};
use crate::offload::operand::{self, Binding, Operand};

/// One workgroup may take all of a token's choices in turn.
const MOST_EXPERTS_PER_TOKEN: u32 = 64;

pub(super) struct Call<'a> {
    pub gpu: &'a Arc<Gpu>,
    pub layer: &'a Layer,
    pub slots: Slots,
    pub batch: u64,
    pub per_token: u64,
    pub full_precision: bool,
    pub x: Operand,
    y: Operand,
    /// The ids and the weights.
    routing: Option<[Operand; 2]>,
    activation: Activation,
}

/// What the kernels get for some of the tokens, in one turn of their experts.
pub(super) struct Part {
    pub tokens: Range<u64>,
    pub bank: Binding,
    pub x: Binding,
    pub y: Binding,
    pub ids: Option<Binding>,
    pub weights: Option<Binding>,
    /// Each choice's slot, or a dense layer's one. `None` if that is the layer's first.
    pub slots: Option<Binding>,
    pub is_first_turn: bool,
    pub is_last_turn: bool,
}

impl<'a> Call<'a> {
    pub fn new(
        gpu: &'a Arc<Gpu>,
        layer: &'a Layer,
        slots: Slots,
        activation: Activation,
        given: &FeedForwardBatch<'_>,
    ) -> Result<Self> {
        let (&FeedForwardBatch { batch, full_precision, .. }, Layer { name, shape, .. }) =
            (given, layer);
        let array = |role: &str, at, length| {
            Operand::floats(gpu, at, batch, length).map_err(|cause: Error| {
                cause.within(format_args!("{role}, which must be {batch} x {length} for {name}"))
            })
        };
        let (x, y) = (array("x", given.x, shape.width)?, array("y", given.y, shape.width)?);
        let (per_token, routing) = match given.routing {
            Some(Routing { experts_per_token: count, ids, weights }) => {
                ensure!(count > 0, InvalidArgument, "the number of experts for each token is 0");
                ensure!(
                    count <= MOST_EXPERTS_PER_TOKEN,
                    Unsupported,
                    "{count} experts for each token are more than the limit of {MOST_EXPERTS_PER_TOKEN}"
                );
                let count = count.into();
                (count, Some([array("ids", ids, count)?, array("weights", weights, count)?]))
            }
            None => (1, None),
        };
        ensure!(
            routing.is_some() || shape.experts == 1,
            InvalidArgument,
            "{name} has {} experts, so the call needs ids and weights",
            shape.experts
        );
        for (role, input) in ["x", "the ids", "the weights"]
            .iter()
            .zip([&x].into_iter().chain(routing.iter().flatten()))
        {
            ensure!(!y.overlaps(input), InvalidArgument, "y overlaps {role}");
        }
        Ok(Self { gpu, layer, slots, batch, per_token, full_precision, x, y, routing, activation })
    }

    /// All that the bindings name.
    pub fn buffers(&self) -> impl Iterator<Item = Buffer> {
        let operands = [&self.x, &self.y].into_iter().chain(self.routing.iter().flatten());
        operands.map(|it| &it.buffer).chain([&self.slots.buffer]).cloned()
    }

    pub fn choices(&self, tokens: &Range<u64>) -> u64 {
        (tokens.end - tokens.start) * self.per_token
    }

    /// `None` for a dense layer.
    pub fn demand(&self, tokens: &Range<u64>) -> Option<Demand<'_>> {
        self.routing.as_ref().map(|[ids, _]| Demand {
            ids: (&ids.buffer, ids.offset + tokens.start * self.per_token * 4),
            first_token: tokens.start,
            tokens: (tokens.end - tokens.start) as u32,
            experts_per_token: self.per_token as u32,
        })
    }

    /// These tokens in a single turn, with each expert in the slot of its number.
    pub fn part(&self, tokens: Range<u64>) -> Part {
        let bind = |operand: &Operand, length: u64| {
            operand.bind(self.gpu, tokens.start * length * 4..tokens.end * length * 4)
        };
        let [x, y] = [&self.x, &self.y].map(|operand| bind(operand, self.layer.shape.width));
        let [ids, weights] =
            [0, 1].map(|at| self.routing.as_ref().map(|both| bind(&both[at], self.per_token)));
        let bank = operand::bind(self.gpu, &self.slots.buffer, self.slots.bytes.clone());
        Part {
            tokens,
            bank,
            x,
            y,
            ids,
            weights,
            slots: ids,
            is_first_turn: true,
            is_last_turn: true,
        }
    }

    /// The shaders' `slot_stride`, `slot_count`, `has_slots` and `slots_step`.
    pub fn slot_constants(&self, part: &Part) -> [u64; 4] {
        let Slots { stride, count, .. } = self.slots;
        [stride, count.into(), part.slots.is_some().into(), part.ids.is_some().into()]
    }

    /// The shaders' `Gating`.
    pub fn gating(&self, part: &Part, biases: [Option<Bias>; 2], row_step: u64) -> [u64; 8] {
        let words = |it: Bias| [it.weight_type as u64, u64::from(part.bank.1) + it.start];
        let [[first_type, first], [second_type, second]] =
            biases.map(|it| it.map_or([0; 2], words));
        let (kind, constants) = match self.activation {
            Activation::SwiGlu => (1, [0.0; 2]),
            Activation::GeGlu => (2, [0.0; 2]),
            Activation::ClampedSwiGlu { alpha, limit } => (3, [alpha, limit]),
        };
        let [alpha, limit] = constants.map(|value| value.to_bits().into());
        [first_type, first, second_type, second, row_step, kind, alpha, limit]
    }
}

/// Where a binding's range begins, in words, or 0 if there is none.
pub(super) fn first_word(binding: impl Into<Option<Binding>>) -> u64 {
    binding.into().map_or(0, |(_, slack)| u64::from(slack / 4))
}
