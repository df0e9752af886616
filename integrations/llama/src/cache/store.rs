//! One context's expert cache on one GPU, in buffers that ggml allocates so that its kernels can read them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use sluice::{DeviceConfig, ExpertTensor, Experts, ExpertsConfig, Pinned, Readback};

use super::layers::ExpertLayer;
use super::report::Tally;
use crate::failure::Result;
use crate::ggml::{Arena, Device, Ggml, Tensor};
use crate::layer::{ComputeQueue, Evictable, SplitTimer};
use crate::ring::{ALIGNMENT, GpuBuffer};
use crate::{plan, settings};

/// ggml's kernels count a tensor's elements in 32 bits.
const MOST_ELEMENTS: u64 = u32::MAX as u64;
/// The device's own staging goes unused, and the cache takes as much again if it needs it.
const STAGING: u64 = 32 << 20;

/// Where a layer is in the cache.
#[derive(Clone, Copy)]
pub struct Place {
    /// Its number in the library's cache.
    pub index: usize,
    pub slots: u32,
    /// Layers with the same number share their slots.
    pub pool: usize,
}

/// Memory for what passes between a router and the cache. One layer at a time uses it.
pub struct Exchange {
    /// The ids and the next layer's scores, as the GPU copies them out.
    pub readback: Readback,
    /// The slot numbers, and those scores as they are computed.
    pub buffer: GpuBuffer,
}

/// The fields are dropped in this order, so that each outlives its users.
pub struct Store {
    pub experts: Experts,
    _pinned: Vec<Pinned>,
    /// Each is at least twice as large as the last, which a graph of another scheduler may still use.
    pub exchanges: Vec<Exchange>,
    pub timer: Option<SplitTimer>,
    pub device: sluice::Device,
    pub queue: ComputeQueue,
    /// The layer whose fetch has yet to be released.
    pub held: Option<usize>,
    /// For each weight in host memory, the tensor that ops read in its place: a bank, or a bias's copy.
    pub on_gpu: HashMap<Tensor, Tensor>,
    places: HashMap<Tensor, Place>,
    pub expert_bytes: u64,
    _tensors: Arena<'static>,
    buffers: Vec<GpuBuffer>,
    ggml: &'static Ggml,
    ggml_device: Device,
    /// Makes ggml keep the Vulkan device.
    pub anchor: Arc<GpuBuffer>,
}

impl Store {
    /// # Safety
    /// `anchor` must be on `ggml_device`. The layers' weights must outlive all use of the result.
    pub unsafe fn new(
        ggml: &'static Ggml,
        ggml_device: Device,
        anchor: Arc<GpuBuffer>,
        layers: &[&ExpertLayer],
        budget: u64,
        mut config: DeviceConfig,
    ) -> Result<Self> {
        let gpu = anchor.gpu.clone();
        settings::limit_staging(&mut config, STAGING);
        let weights: Vec<_> =
            layers.iter().flat_map(|it| &it.matmuls).map(|op| op.weight).collect();
        let biases: Vec<_> = layers.iter().flat_map(|it| &it.biases).map(|op| op.weight).collect();
        let arena = Arena::with_room(ggml, weights.len() + biases.len()).ok_or("out of memory")?;
        let (mut buffers, mut on_gpu) = (Vec::new(), HashMap::new());
        // SAFETY: the caller's contract. The anchor keeps the device, and the buffers outlive the cache.
        unsafe {
            let (queue, device) = (ComputeQueue::new(&gpu)?, gpu.adopt(&config)?);
            let bias_bytes: u64 = biases.iter().map(|&it| padded_size(ggml, it)).sum();
            let pinned =
                gpu.wrap_all_pinned(weights.iter().map(|&it| ggml.location(it).address), &device)?;
            let tensor = |&weight: &Tensor| ExpertTensor {
                weight: plan::bytes_of(ggml, weight),
                expert_count: ggml.extents(weight)[2] as u64,
            };
            let tensors: Vec<_> = weights.iter().map(tensor).collect();
            let mut config = ExpertsConfig::default();
            config.budget = Some(budget.saturating_sub(bias_bytes));
            config.tensors_per_layer = layers.iter().map(|layer| layer.matmuls.len()).collect();
            config.largest_bank = weights.iter().map(|&it| largest_bank(ggml, it)).min();
            config.allows_padding = true;
            let experts = device.create_experts_in(&tensors, &config, |size| {
                let bank = GpuBuffer::allocate(ggml, ggml_device, size)?;
                // A kernel may read a little of the slot after its own.
                bank.clear();
                buffers.push(bank);
                gpu.wrap(&buffers.last()?.vulkan, &device).ok()
            })?;

            let (mut places, mut weights) = (HashMap::new(), weights.iter().enumerate());
            for (index, layer) in layers.iter().enumerate() {
                for (number, &weight) in weights.by_ref().take(layer.matmuls.len()) {
                    let bank = experts.bank(number)?;
                    if bank.stride != ggml.strides(weight)[2] as u64 {
                        return Err("the budget does not hold an expert of each shape".into());
                    }
                    let pool = buffers.iter().position(|it| it.vulkan.raw == bank.buffer.raw());
                    let pool = pool.ok_or("a bank lies outside its buffers")?;
                    let tensor = arena.like(weight);
                    ggml.set_matrix_count(tensor, bank.slots as usize);
                    ggml.set_location(tensor, buffers[pool].location_at(0));
                    on_gpu.insert(weight, tensor);
                    places.entry(weight).or_insert(Place { index, slots: bank.slots, pool });
                }
            }
            if bias_bytes > 0 {
                let buffer = GpuBuffer::allocate(ggml, ggml_device, bias_bytes);
                let buffer = buffer.ok_or("there is no GPU memory for the experts' biases")?;
                on_gpu.extend(copy_biases(ggml, &arena, &biases, &buffer));
                buffers.push(buffer);
            }
            Ok(Self {
                experts,
                _pinned: pinned,
                exchanges: Vec::new(),
                timer: None,
                device,
                queue,
                held: None,
                on_gpu,
                places,
                expert_bytes: tensors.iter().map(|tensor| tensor.weight.size).sum(),
                _tensors: arena,
                buffers,
                ggml,
                ggml_device,
                anchor,
            })
        }
    }

    /// Puts the parts of ggml's splits in the trace, if one is being taken.
    pub fn time_splits(&mut self) {
        // SAFETY: the device has adopted this GPU, which the anchor keeps.
        self.timer = unsafe { SplitTimer::if_wanted(&self.anchor.gpu, &self.device) };
    }

    pub fn gpu_bytes(&self) -> u64 {
        self.buffers.iter().map(|buffer| buffer.vulkan.size).sum()
    }

    /// `None` unless the cache has all of the layer's weights, and slots for its batch.
    pub fn place_of(&self, layer: &ExpertLayer) -> Option<Place> {
        let place = *self.places.get(&layer.key())?;
        let is_here = |weight| self.places.get(weight).is_some_and(|it| it.index == place.index);
        let has_all = layer.matmuls.iter().all(|op| is_here(&op.weight))
            && layer.biases.iter().all(|op| self.on_gpu.contains_key(&op.weight));
        (has_all && layer.most_in_use() <= place.slots).then_some(place)
    }

    /// The number of an exchange whose parts are each at least this large.
    pub fn reserve_exchange(&mut self, size: u64) -> Result<usize> {
        if self.exchanges.last().is_none_or(|it| it.buffer.vulkan.size < size) {
            let size = size.next_power_of_two();
            // SAFETY: the anchor keeps the device.
            let buffer = unsafe { GpuBuffer::allocate(self.ggml, self.ggml_device, size) };
            let buffer = buffer.ok_or("there is no GPU memory for slot numbers")?;
            // After a void fetch, the kernels read what was here before.
            buffer.clear();
            let readback = self.device.create_readback((size / 4).try_into()?)?;
            self.exchanges.push(Exchange { readback, buffer });
        }
        Ok(self.exchanges.len() - 1)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // SAFETY: the anchor keeps the device. Each pass has ended with all its fetches submitted.
        unsafe { self.anchor.gpu.wait_for_compute_queue() };
    }
}

/// # Safety
/// The tensor must be alive.
pub unsafe fn padded_size(ggml: &Ggml, tensor: Tensor) -> u64 {
    // SAFETY: the caller's contract.
    (unsafe { (ggml.nbytes)(tensor) } as u64).next_multiple_of(ALIGNMENT)
}

/// # Safety
/// The tensor must be alive.
unsafe fn largest_bank(ggml: &Ggml, weight: Tensor) -> u64 {
    // SAFETY: the caller's contract.
    let ([columns, rows, ..], bytes) = unsafe { (ggml.extents(weight), ggml.strides(weight)[2]) };
    MOST_ELEMENTS / (columns * rows).max(1) as u64 * bytes as u64
}

/// Biases are small, and are read by the router's own ids, so all of them stay on the GPU.
///
/// # Safety
/// The biases must be in host memory, and the buffer have room for them.
unsafe fn copy_biases(
    ggml: &Ggml,
    arena: &Arena<'_>,
    biases: &[Tensor],
    buffer: &GpuBuffer,
) -> Vec<(Tensor, Tensor)> {
    let mut offset = 0;
    // SAFETY: the caller's contract.
    let copy = |&bias: &Tensor| unsafe {
        let copy = arena.like(bias);
        ggml.set_location(copy, buffer.location_at(offset));
        (ggml.backend_tensor_set)(copy, (ggml.get_data)(bias), 0, (ggml.nbytes)(bias));
        offset += padded_size(ggml, bias);
        (bias, copy)
    };
    biases.iter().map(copy).collect()
}

/// A cache that the layer can take away between passes, when ggml needs its memory.
#[derive(Default)]
pub struct StoreCell {
    pub store: Mutex<Option<Store>>,
    /// What earlier caches in this place have done.
    pub earlier: Mutex<Tally>,
    bytes: AtomicU64,
    least_free: AtomicU64,
}

impl StoreCell {
    /// The cache is to go rather than leave ggml less than `least_free`.
    pub fn put(&self, store: Store, least_free: u64) {
        let mut place = self.store.lock();
        self.least_free.store(least_free, Ordering::Relaxed);
        self.bytes.store(place.insert(store).gpu_bytes(), Ordering::Relaxed);
    }
}

impl Evictable for StoreCell {
    fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    fn least_free(&self) -> u64 {
        self.least_free.load(Ordering::Relaxed)
    }

    fn evict(&self) -> bool {
        let Some(mut store) = self.store.try_lock() else { return false };
        self.bytes.store(0, Ordering::Relaxed);
        store
            .take()
            .iter()
            .for_each(|store| self.earlier.lock().add(&store.experts, &store.device));
        true
    }
}
