//! The cache's GPU memory, and where each layer's experts come from.

use std::ops::Range;

use super::directory::Directory;
use super::layout::{Shape, lay_out, starts_in_slot};
use super::types::{ExpertBank, ExpertTensor, ExpertsConfig};
use crate::error::{Result, ensure, error};
use crate::gpu::{Buffer, Gpu, Point};
use crate::transfer::{Region, host_range};

const DEFAULT_BUDGET: u64 = 256 << 20;
/// The directory has an entry for each.
const MOST_EXPERTS: u64 = 1 << 24;

/// How a pool's slots are spread over buffers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Banks {
    OneForEachTensor,
    /// A slot holds an expert's tensors one after the other.
    OneForAll,
}

pub(super) struct Layer {
    /// Its part of [`Pools::tensors`].
    pub tensors: Range<usize>,
    pub experts: u32,
    /// One expert's bytes in all of those.
    pub expert_size: u64,
    pub pool: usize,
    /// Its number in the pool's directory.
    pub in_pool: usize,
    /// For each tensor, its bank in the pool, and where in a slot of that it begins.
    places: Vec<(usize, u64)>,
}

/// All that never changes. The tensors lie layer after layer.
pub(super) struct Pools {
    pub tensors: Vec<ExpertTensor>,
    pub layers: Vec<Layer>,
    /// For each pool.
    pub banks: Vec<Vec<ExpertBank>>,
}

fn check_tensor(gpu: &Gpu, &ExpertTensor { weight, expert_count }: &ExpertTensor) -> Result<()> {
    host_range(weight.data, weight.size)?;
    ensure!(
        expert_count > 0 && weight.size > 0 && weight.size.is_multiple_of(expert_count),
        InvalidArgument,
        "it cannot have {expert_count} experts in {} bytes",
        weight.size
    );
    ensure!(
        expert_count <= MOST_EXPERTS,
        Unsupported,
        "its {expert_count} experts are more than the {MOST_EXPERTS} of one layer"
    );
    let (size, limit) = (weight.size / expert_count, gpu.limits.max_allocation);
    ensure!(
        size <= limit,
        InvalidArgument,
        "an expert takes {size} bytes, more than the device's largest buffer of {limit}"
    );
    Ok(())
}

fn group_into_layers(tensors: &[ExpertTensor], counts: &[usize]) -> Result<Vec<Layer>> {
    let (singles, mut start) = (vec![1; tensors.len()], 0);
    let counts = if counts.is_empty() { &singles } else { counts };
    let total = counts.iter().copied().fold(0, usize::saturating_add);
    ensure!(
        total == tensors.len(),
        InvalidArgument,
        "the layers have {total} tensors in all, and {} are given",
        tensors.len()
    );
    let layer = |(index, &count): (usize, &usize)| {
        let (range, own) = (start..start + count, &tensors[start..start + count]);
        start = range.end;
        let first =
            own.first().ok_or_else(|| error!(InvalidArgument, "layer {index} has no tensor"));
        let experts = first?.expert_count;
        ensure!(
            own.iter().all(|tensor| tensor.expert_count == experts),
            InvalidArgument,
            "the tensors of layer {index} differ in their numbers of experts"
        );
        let expert_size = own.iter().map(ExpertTensor::expert_size).sum();
        let (experts, places) = (experts as u32, Vec::new());
        Ok(Layer { tensors: range, experts, expert_size, pool: 0, in_pool: 0, places })
    };
    counts.iter().enumerate().map(layer).collect()
}

impl Pools {
    /// `allocate` makes a bank's buffer, of at least that size.
    pub fn new(
        gpu: &Gpu,
        tensors: &[ExpertTensor],
        config: &ExpertsConfig,
        arrangement: Banks,
        allocate: &mut dyn FnMut(u64) -> Result<Buffer>,
    ) -> Result<Self> {
        for (index, tensor) in tensors.iter().enumerate() {
            check_tensor(gpu, tensor).map_err(|e| e.within(format_args!("tensor {index}")))?;
        }
        let mut layers = group_into_layers(tensors, &config.tensors_per_layer)?;
        let shape = |layer: &mut Layer| {
            let own = tensors[layer.tensors.clone()].iter();
            let mut sizes: Vec<_> = own.map(ExpertTensor::expert_size).collect();
            layer.places = (0..sizes.len()).map(|bank| (bank, 0)).collect();
            if arrangement == Banks::OneForAll {
                let mut starts = starts_in_slot(&sizes);
                sizes = starts.split_off(sizes.len());
                layer.places = starts.into_iter().map(|start| (0, start)).collect();
            }
            Shape { experts: layer.experts, sizes }
        };
        let shapes: Vec<_> = layers.iter_mut().map(shape).collect();
        let largest = shapes.iter().map(|shape| shape.sizes.iter().sum()).max().unwrap_or(0);
        let budget = config.budget.unwrap_or(DEFAULT_BUDGET.max(2 * largest));
        let widest = tensors.iter().map(ExpertTensor::expert_size).max().unwrap_or(0);
        let largest_bank = config.largest_bank.unwrap_or(u64::MAX);
        ensure!(
            widest <= largest_bank,
            InvalidArgument,
            "an expert takes {widest} bytes of one tensor, more than the largest bank of {largest_bank}"
        );
        let binding = gpu.limits.max_allocation.min(gpu.limits.max_storage_range);
        let largest_bank = largest_bank.min(binding);
        let mut banks = Vec::new();
        for (pool, layout) in lay_out(&shapes, budget, largest_bank)?.iter().enumerate() {
            for (in_pool, &layer) in layout.layers.iter().enumerate() {
                (layers[layer].pool, layers[layer].in_pool) = (pool, in_pool);
            }
            let bank = |(size, &stride)| {
                Ok(ExpertBank { buffer: allocate(size)?, stride, slots: layout.slots })
            };
            let made: Result<_> = layout.bank_sizes().zip(&layout.strides).map(bank).collect();
            banks.push(made.map_err(|e| {
                e.within("the experts' budget does not fit in GPU memory; lower it")
            })?);
        }
        Ok(Self { tensors: tensors.to_vec(), layers, banks })
    }

    pub fn gpu_bytes(&self) -> u64 {
        self.banks.iter().flatten().map(|bank| bank.buffer.size()).sum()
    }

    pub fn layer(&self, index: usize) -> Result<&Layer> {
        let count = self.layers.len();
        let missing = || error!(InvalidArgument, "there is no layer {index}; there are {count}");
        self.layers.get(index).ok_or_else(missing)
    }

    /// The index of the layer that has this tensor.
    pub fn layer_of(&self, tensor: usize) -> Result<usize> {
        let count = self.tensors.len();
        ensure!(
            tensor < count,
            InvalidArgument,
            "there is no tensor {tensor}; the experts have {count}"
        );
        Ok(self.layers.partition_point(|layer| layer.tensors.end <= tensor))
    }

    pub fn slots_for(&self, layer: &Layer) -> u32 {
        self.banks[layer.pool][0].slots
    }

    /// An empty directory for each pool.
    pub fn directories(&self) -> Vec<Directory> {
        let mut experts = vec![Vec::new(); self.banks.len()];
        self.layers.iter().for_each(|layer| experts[layer.pool].push(layer.experts));
        let pools = experts.iter().zip(&self.banks);
        pools.map(|(experts, banks)| Directory::new(experts, banks[0].slots)).collect()
    }

    /// The bytes of one expert in the layer's first `count` tensors.
    pub fn bytes_of_first(&self, layer: &Layer, count: usize) -> u64 {
        self.tensors[layer.tensors.clone()][..count].iter().map(ExpertTensor::expert_size).sum()
    }

    /// Where one expert is in each of its layer's tensors.
    pub fn addresses_of(&self, layer: &Layer, expert: u32) -> impl Iterator<Item = Range<usize>> {
        self.tensors[layer.tensors.clone()].iter().map(move |tensor| {
            let size = tensor.expert_size() as usize;
            let start = tensor.weight.data as usize + expert as usize * size;
            start..start + size
        })
    }

    /// A value for each pool and slot.
    pub fn for_each_slot<T: Clone>(&self, value: T) -> Vec<Vec<T>> {
        self.banks.iter().map(|banks| vec![value.clone(); banks[0].slots as usize]).collect()
    }

    /// The uploads for these parts of a layer's experts, tensor by tensor, with neighbours merged.
    pub fn uploads(&self, layer: &Layer, parts: &[Part]) -> Vec<Region<'_>> {
        let (mut uploads, mut start) = (Vec::new(), 0);
        for (tensor, &(bank, in_slot)) in
            self.tensors[layer.tensors.clone()].iter().zip(&layer.places)
        {
            let bank = &self.banks[layer.pool][bank];
            let (data, size) = (tensor.weight.data.cast_mut(), tensor.expert_size());
            let region = |Part { expert, slot, bytes }: &Part| {
                let [from, to] =
                    [bytes.start, bytes.end].map(|at| at.saturating_sub(start).min(size));
                let host = data.wrapping_add((u64::from(*expert) * size + from) as usize);
                let offset = u64::from(*slot) * bank.stride + in_slot + from;
                (from < to).then(|| Region { buffer: &bank.buffer, offset, host, size: to - from })
            };
            let mut regions: Vec<_> = parts.iter().filter_map(region).collect();
            regions.dedup_by(|next, last| {
                let follows = next.offset == last.offset + last.size
                    && next.host == last.host.wrapping_add(last.size as usize);
                last.size += if follows { next.size } else { 0 };
                follows
            });
            uploads.append(&mut regions);
            start += size;
        }
        uploads
    }
}

/// What fetches may still be doing with any slot, when the matmul takes over.
#[derive(Default)]
pub(super) struct Pending {
    pub writes: Vec<Point>,
    pub reads: Vec<Point>,
}

/// Some of an expert's bytes, counted through its tensors in turn, and the slot that they are for.
#[derive(Clone)]
pub(super) struct Part {
    pub expert: u32,
    pub slot: u32,
    pub bytes: Range<u64>,
}
