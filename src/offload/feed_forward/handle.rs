//! The block's handle: its layers, the cache of their experts, and its calls.

use std::sync::Arc;

use parking_lot::Mutex;

use super::call::Call;
use super::layer::Layer;
use super::queue::Queue;
use super::types::{
    Activation, FeedForwardBatch, FeedForwardConfig, FeedForwardLayer, FeedForwardShape,
};
use crate::cache::{ExpertStats, ExpertTensor, ExpertsConfig, Supply};
use crate::error::{Result, ensure, error};
use crate::gpu::Point;
use crate::offload::dispatches::most_bytes;
use crate::order::Scheduler;
use crate::transfer::Transfers;

/// The feed-forward layers of a model, with a cache of their experts in GPU memory.
///
/// Dropping it voids the calls whose experts cannot be fetched yet, so wait for the last one first.
///
/// ```no_run
/// use sluice::{Device, FeedForwardBatch, FeedForwardConfig, Model, Point, Routing};
///
/// let (device, model) = (Device::new(&Default::default())?, Model::open("model.gguf")?);
/// let layers = [model.feed_forward_layer(0)?, model.feed_forward_layer(1)?];
/// let block = device.create_feed_forward(&layers, &FeedForwardConfig::with_budget(64 << 20))?;
/// let row = 4 * block.shape(0)?.width;
/// let (x, y) = (device.create_buffer(row)?, device.create_buffer(row)?);
/// let (ids, weights) = (device.create_buffer(4 * 8)?, device.create_buffer(4 * 8)?);
/// // Fill x, ids and weights here.
/// let routing = Some(Routing { experts_per_token: 8, ids: (&ids, 0), weights: (&weights, 0) });
/// let (x, y) = ((&x, 0), (&y, 0));
/// let batch = FeedForwardBatch { layer: 0, batch: 1, x, routing, y, full_precision: false };
/// device.wait(block.run(&batch, Point::REACHED)?, std::time::Duration::MAX)?;
/// # Ok::<(), sluice::Error>(())
/// ```
pub struct FeedForward {
    scheduler: Arc<Scheduler>,
    layers: Vec<Layer>,
    activation: Activation,
    queue: Mutex<Queue>,
}

impl FeedForward {
    pub(crate) fn new(
        transfers: &Arc<Transfers>,
        given: &[FeedForwardLayer],
        &FeedForwardConfig { budget, activation }: &FeedForwardConfig,
    ) -> Result<Self> {
        ensure!(!given.is_empty(), InvalidArgument, "a feed-forward block needs a layer");
        if let Activation::ClampedSwiGlu { alpha, limit } = activation {
            ensure!(
                [alpha, limit].iter().all(|it| it.is_finite() && *it > 0.0),
                InvalidArgument,
                "the activation's alpha is {alpha} and its limit {limit}; both must be positive and finite"
            );
        }
        let scheduler = transfers.scheduler.clone();
        let layers = given.iter().map(Layer::new).collect::<Result<Vec<_>>>()?;
        let largest_bank = most_bytes(&scheduler.gpu).min(scheduler.gpu.limits.max_allocation);
        for Layer { name, slot_size, .. } in &layers {
            let takes =
                || format!("an expert of {name} takes {slot_size} bytes with all its tensors");
            ensure!(
                *slot_size <= largest_bank,
                Unsupported,
                "{}, more than the {largest_bank} that this device can bind",
                takes()
            );
            if let Some(budget) = budget.filter(|budget| budget < slot_size) {
                return Err(error!(
                    InvalidArgument,
                    "{}, more than the budget of {budget}",
                    takes()
                ));
            }
        }
        let tensors = given.iter().zip(&layers).flat_map(|(given, layer)| {
            let expert_count = layer.shape.experts;
            given.tensors().map(move |it| ExpertTensor { weight: it.weight, expert_count })
        });
        let tensors: Vec<_> = tensors.collect();
        let tensors_per_layer = given.iter().map(|layer| layer.tensors().count()).collect();
        let largest_bank = Some(largest_bank);
        let config =
            ExpertsConfig { budget, tensors_per_layer, largest_bank, ..Default::default() };
        // SAFETY: a tensor holds its file, which the cache keeps open, or its maker has promised.
        let supply = unsafe { Supply::new(transfers, &tensors, &config) }?;
        Ok(Self { scheduler, layers, activation, queue: Mutex::new(Queue::new(supply)) })
    }

    fn layer(&self, index: usize) -> Result<&Layer> {
        let count = self.layers.len();
        let missing = || error!(InvalidArgument, "there is no layer {index}; there are {count}");
        self.layers.get(index).ok_or_else(missing)
    }

    /// The number of layers.
    pub fn layer_count(&self) -> usize {
        self.layers.len()
    }

    /// A layer's lengths.
    pub fn shape(&self, layer: usize) -> Result<FeedForwardShape> {
        self.layer(layer).map(|layer| layer.shape)
    }

    /// What its cache has sent and saved so far. Hits are not counted if the budget holds every expert.
    pub fn stats(&self) -> Result<ExpertStats> {
        self.scheduler.check_usable()?;
        self.queue.lock().supply.stats()
    }

    /// Once `after` is reached, sends the chosen experts that are absent, and writes each token's sum
    /// of `weight * down(activation(gate(x), up(x)))`. It returns at once, with the point at which y
    /// is written. The input must stay as it is until then.
    ///
    /// A call may wait for any earlier one, so an earlier call's `after` must not depend on it.
    /// An id that names no expert makes the point void.
    pub fn run(&self, batch: &FeedForwardBatch<'_>, after: Point) -> Result<Point> {
        self.scheduler.check_point(after)?;
        let (layer, mut queue) = (self.layer(batch.layer)?, self.queue.lock());
        let slots = queue.supply.slots(batch.layer);
        let call = Call::new(&self.scheduler.gpu, layer, slots, self.activation, batch)?;
        if call.batch == 0 {
            return self.scheduler.join(&[after]);
        }
        queue.run(&self.scheduler, &call, batch.layer, after)
    }
}
