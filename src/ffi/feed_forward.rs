//! The feed-forward block.

use std::sync::Arc;

use super::buffer::sluice_buffer;
use super::device::{live, sluice_device};
use super::experts::sluice_experts_stats;
use super::matmul::{SLUICE_MATMUL_FULL_PRECISION, weight_type};
use super::model::{sluice_model, sluice_tensor_info};
use super::point::{ordering, sluice_point};
use super::pointers::{
    self, Versioned, array, borrow, check_flags, destroy, non_zero, read_versioned, text,
    write_versioned,
};
use super::status::{guard, sluice_status};
use crate::error::{Result, ensure, error};
use crate::{
    Activation, Device, FeedForward, FeedForwardBatch, FeedForwardConfig, FeedForwardLayer,
    FeedForwardShape, FeedForwardTensor, Routing, Weight,
};

/// `g * sigmoid(g) * u`, for the gate's value `g` and up's value `u`.
pub const SLUICE_ACTIVATION_SWIGLU: u32 = 1;
/// `gelu(g) * u`, with GELU's tanh form, as in Gemma.
pub const SLUICE_ACTIVATION_GEGLU: u32 = 2;
/// gpt-oss's `g * sigmoid(alpha * g) * (u + 1)`, with `g` at most `limit` and `u` within `limit` of zero.
pub const SLUICE_ACTIVATION_CLAMPED_SWIGLU: u32 = 3;

/// Fused tensors have the gate in their even rows, and up in their odd ones.
pub const SLUICE_FEED_FORWARD_INTERLEAVED: u32 = 1;

/// The feed-forward layers of a model, with a cache of their experts in GPU memory.
pub struct sluice_feed_forward {
    block: FeedForward,
    _device: Arc<Device>,
}

/// One layer's tensors, as `sluice_model_find_tensor` gives them. For one in memory, set `data`, `size`,
/// `weight_type`, `shape` and `dimension_count`, and a `name` for errors if you like.
///
/// Each may have a type of its own. Those of a dense layer may lack the first length.
#[repr(C)]
pub struct sluice_feed_forward_layer {
    /// `[experts][hidden][width]`, or NULL if it is fused into `up`.
    pub gate: *const sluice_tensor_info,
    /// `[experts][hidden][width]`. If fused, `[experts][2 * hidden][width]` with the gate's rows first.
    pub up: *const sluice_tensor_info,
    /// `[experts][width][hidden]`.
    pub down: *const sluice_tensor_info,
    /// Each bias is NULL, or has an F32, F16 or BF16 value for each row of its tensor.
    pub gate_bias: *const sluice_tensor_info,
    pub up_bias: *const sluice_tensor_info,
    pub down_bias: *const sluice_tensor_info,
}

/// Set one of `layers` and `model`.
#[repr(C)]
pub struct sluice_feed_forward_desc {
    pub struct_size: u32,
    /// `SLUICE_FEED_FORWARD_...` bits.
    pub flags: u32,
    /// The bytes of a tensor in memory must stay valid and unchanged until the handle is destroyed and
    /// every call is done. A model's files are kept open.
    pub layers: *const sluice_feed_forward_layer,
    pub layer_count: usize,
    /// A GGUF model. Layer `i` is its block `first_block + i`: `blk.N.ffn_gate_exps`, `ffn_up_exps` or
    /// `ffn_gate_up_exps`, and `ffn_down_exps`, with their biases. A block with no experts gives its
    /// dense tensors.
    pub model: *const sluice_model,
    pub first_block: usize,
    /// The most GPU memory for experts: one or more. Default: 256 MiB, or two of the largest. No more
    /// is taken than holds them all.
    pub budget: u64,
    /// One of `SLUICE_ACTIVATION_...`. Files do not state it. Default: SwiGLU.
    pub activation: u32,
    /// Only for the clamped form. Default: gpt-oss's 1.702.
    pub alpha: f32,
    /// Only for the clamped form. Default: gpt-oss's 7.
    pub limit: f32,
    pub reserved: u32,
}

/// A layer's lengths.
#[repr(C)]
pub struct sluice_feed_forward_shape {
    pub struct_size: u32,
    pub reserved: u32,
    /// 1 for a dense layer.
    pub expert_count: u64,
    /// The length of a token's row of x, and of y.
    pub width: u64,
    /// The length between the activation and down.
    pub hidden: u64,
}

/// Tokens for one layer. No array has gaps, offsets are multiples of 4, and y must not overlap the others.
#[repr(C)]
pub struct sluice_feed_forward_batch {
    pub struct_size: u32,
    /// 0 or `SLUICE_MATMUL_FULL_PRECISION`.
    pub flags: u32,
    pub layer: usize,
    /// The number of tokens.
    pub batch: u64,
    /// The choices of each token. For a layer of one expert it may be 0, with no ids and no weights.
    pub experts_per_token: u32,
    pub reserved: u32,
    /// `float[batch][width]`.
    pub x: *mut sluice_buffer,
    pub x_offset: u64,
    /// `int32_t[batch][experts_per_token]`: the experts' numbers. A token may name one twice. The
    /// transfer queue's family must own or share this buffer too.
    pub ids: *mut sluice_buffer,
    pub ids_offset: u64,
    /// `float[batch][experts_per_token]`: the factors for the experts' results.
    pub weights: *mut sluice_buffer,
    pub weights_offset: u64,
    /// `float[batch][width]`.
    pub y: *mut sluice_buffer,
    pub y_offset: u64,
}

// SAFETY: numbers and pointers, after the size.
unsafe impl Versioned for sluice_feed_forward_desc {}
// SAFETY: as above.
unsafe impl Versioned for sluice_feed_forward_shape {}
// SAFETY: as above.
unsafe impl Versioned for sluice_feed_forward_batch {}

/// # Safety
/// The header's contract for `info` and for its bytes. `place` names it if it has no name.
unsafe fn tensor(info: *const sluice_tensor_info, place: &str) -> Result<FeedForwardTensor> {
    // SAFETY: the caller's contract.
    unsafe {
        let info = read_versioned(info, place)?;
        let name = text(info.name, &format!("{place}->name"))?.unwrap_or(place);
        let weight_type = match text(info.type_name, &format!("{place}->type_name"))? {
            Some(lacking) if info.weight_type == 0 => Err(lacking.to_owned()),
            _ => Ok(weight_type(info.weight_type).map_err(|cause| cause.within(name))?),
        };
        let shape = array(info.shape, info.dimension_count, &format!("{place}->shape"))?.to_vec();
        let weight = Weight { data: info.data.cast(), size: info.size };
        Ok(FeedForwardTensor { name: name.to_owned(), weight_type, shape, weight, _file: None })
    }
}

/// # Safety
/// The header's contract for `desc`.
unsafe fn layers(desc: &sluice_feed_forward_desc) -> Result<Vec<FeedForwardLayer>> {
    let &sluice_feed_forward_desc { layers, layer_count, model, first_block, .. } = desc;
    // SAFETY: the caller's contract.
    if let Some(handle) = unsafe { model.as_ref() } {
        ensure!(
            layers.is_null(),
            InvalidArgument,
            "set only one of `desc->layers` and `desc->model`"
        );
        let layer = |index| handle.model.feed_forward_layer(first_block.saturating_add(index));
        return (0..layer_count).map(layer).collect();
    }
    ensure!(first_block == 0, InvalidArgument, "`desc->first_block` is only for a model");
    let layer = |(index, given): (usize, &sluice_feed_forward_layer)| {
        // SAFETY: the caller's contract.
        let required =
            |info, role| unsafe { tensor(info, &format!("desc->layers[{index}].{role}")) };
        let optional = |info: *const sluice_tensor_info, role| {
            (!info.is_null()).then(|| required(info, role)).transpose()
        };
        Ok(FeedForwardLayer {
            gate: optional(given.gate, "gate")?,
            gate_bias: optional(given.gate_bias, "gate_bias")?,
            up_bias: optional(given.up_bias, "up_bias")?,
            down_bias: optional(given.down_bias, "down_bias")?,
            ..FeedForwardLayer::fused(required(given.up, "up")?, required(given.down, "down")?)
        })
    };
    // SAFETY: the caller's contract.
    unsafe { array(layers, layer_count, "desc->layers") }?.iter().enumerate().map(layer).collect()
}

fn activation(desc: &sluice_feed_forward_desc) -> Result<Activation> {
    match (desc.activation, non_zero(desc.alpha), non_zero(desc.limit)) {
        (0 | SLUICE_ACTIVATION_SWIGLU, None, None) => Ok(Activation::SwiGlu),
        (SLUICE_ACTIVATION_GEGLU, None, None) => Ok(Activation::GeGlu),
        (SLUICE_ACTIVATION_CLAMPED_SWIGLU, alpha, limit) => Ok(Activation::clamped(alpha, limit)),
        (..SLUICE_ACTIVATION_CLAMPED_SWIGLU, ..) => Err(error!(
            InvalidArgument,
            "`desc->alpha` and `desc->limit` are only for the clamped activation"
        )),
        (number, ..) => {
            Err(error!(InvalidArgument, "the activation {number} is none of SLUICE_ACTIVATION_..."))
        }
    }
}

/// Checks the layers' shapes and types, and takes GPU memory within the budget. Nothing is sent until a
/// layer runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_feed_forward_create(
    device: *mut sluice_device,
    desc: *const sluice_feed_forward_desc,
    out: *mut *mut sluice_feed_forward,
) -> sluice_status {
    // SAFETY: the header's contract, which also covers the tensors' lifetime.
    guard(|| unsafe {
        let (device, desc, out) = (
            live(device)?.device.clone(),
            read_versioned(desc, "desc")?,
            pointers::out(out, "out")?,
        );
        check_flags(desc.flags, SLUICE_FEED_FORWARD_INTERLEAVED)?;
        ensure!(desc.reserved == 0, InvalidArgument, "`desc->reserved` is not zero");
        let mut layers = layers(&desc)?;
        for layer in &mut layers {
            layer.interleaved = desc.flags & SLUICE_FEED_FORWARD_INTERLEAVED != 0;
        }
        let config =
            FeedForwardConfig { budget: non_zero(desc.budget), activation: activation(&desc)? };
        let block = device.create_feed_forward(&layers, &config)?;
        out.set_handle(sluice_feed_forward { block, _device: device })
    })
}

/// Gives a layer's lengths.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_feed_forward_get_shape(
    feed_forward: *const sluice_feed_forward,
    layer: usize,
    shape: *mut sluice_feed_forward_shape,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let FeedForwardShape { experts: expert_count, width, hidden } =
            borrow(feed_forward, "feed_forward")?.block.shape(layer)?;
        let value =
            sluice_feed_forward_shape { struct_size: 0, reserved: 0, expert_count, width, hidden };
        write_versioned(shape, "shape", value)
    })
}

/// Sends the chosen experts that are absent, and writes each token's sum of
/// `weight * down(activation(gate(x), up(x)))` to y. If the budget cannot hold all that a batch
/// chooses, they take turns. The input must stay as it is until `done`.
///
/// A call may wait for any earlier one on this handle, so an earlier call's `after` must not depend on
/// it. An id that names no expert makes `done` void.
///
/// The first call for a weight type and a class of shapes compiles pipelines before it returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_feed_forward_run(
    feed_forward: *mut sluice_feed_forward,
    batch: *const sluice_feed_forward_batch,
    after: *const sluice_point,
    done: *mut sluice_point,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let (handle, given, (after, done)) = (
            borrow(feed_forward, "feed_forward")?,
            read_versioned(batch, "batch")?,
            ordering(after, done)?,
        );
        check_flags(given.flags, SLUICE_MATMUL_FULL_PRECISION)?;
        ensure!(given.reserved == 0, InvalidArgument, "`batch->reserved` is not zero");
        let at = |buffer: *mut sluice_buffer, offset, name| {
            borrow(buffer, name).map(|handle| (&handle.buffer, offset))
        };
        let routing = match (given.experts_per_token, given.ids.is_null(), given.weights.is_null())
        {
            (0, true, true) => None,
            (experts_per_token, ..) => Some(Routing {
                experts_per_token,
                ids: at(given.ids, given.ids_offset, "batch->ids")?,
                weights: at(given.weights, given.weights_offset, "batch->weights")?,
            }),
        };
        let batch = FeedForwardBatch {
            layer: given.layer,
            batch: given.batch,
            x: at(given.x, given.x_offset, "batch->x")?,
            routing,
            y: at(given.y, given.y_offset, "batch->y")?,
            full_precision: given.flags & SLUICE_MATMUL_FULL_PRECISION != 0,
        };
        done.set(handle.block.run(&batch, after)?.into())
    })
}

/// Gives what its cache has sent and saved. Hits are not counted if the budget holds every expert.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_feed_forward_get_stats(
    feed_forward: *const sluice_feed_forward,
    stats: *mut sluice_experts_stats,
) -> sluice_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        write_versioned(stats, "stats", borrow(feed_forward, "feed_forward")?.block.stats()?.into())
    })
}

/// Waits for the uploads that can finish without the host. Calls whose experts cannot be fetched yet
/// become void, so wait for the last one first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_feed_forward_destroy(feed_forward: *mut sluice_feed_forward) {
    // SAFETY: the header's contract.
    unsafe { destroy(feed_forward, |_| {}) }
}
