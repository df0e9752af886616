//! A context's caches: how large each is, and which layers of a graph they serve.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use sluice::format_size;

use super::choice::{Choice, Way};
use super::layers::ExpertLayer;
use super::proof;
use super::store::{Store, StoreCell};
use super::tally::Tally;
use crate::device::ProvenDevice;
use crate::ggml::{Backend, Ggml, Location};
use crate::layer::Tenant;
use crate::ring::GpuBuffer;
use crate::{messages, placement, settings};

/// The batches of one kind since the last report.
#[derive(Clone, Copy, Default)]
struct Batches {
    tokens: u64,
    time: Duration,
    tally: Tally,
}

/// One GPU's cache, which may have yet to be made.
struct OnGpu {
    name: String,
    cell: Arc<StoreCell>,
    device: Arc<ProvenDevice>,
    anchor: Arc<GpuBuffer>,
    has_failed: bool,
    /// Counts the caches that have been made here.
    generation: u64,
    /// Its tally after the last pass.
    counted: Tally,
    prompts: Batches,
    generated: Batches,
}

#[derive(Default)]
pub struct Caches {
    gpus: BTreeMap<Backend, OnGpu>,
    /// By the power of two of the batch size.
    choices: BTreeMap<u32, Choice>,
    on_cpu: Batches,
}

/// What a graph's plan rests on. It has to be planned again when that changes.
#[derive(Clone, Default, PartialEq)]
pub struct Conditions {
    way: Option<Way>,
    generations: Vec<Option<u64>>,
}

/// The size of a batch that llama.cpp would leave to the CPU, or `None` for one that it offloads.
pub fn small_batch(layers: &[ExpertLayer]) -> Option<u32> {
    let is_small =
        layers.iter().any(|it| it.is_at_home) && !layers.iter().any(|it| it.is_offloaded);
    layers.iter().map(|layer| layer.tokens).max().filter(|&tokens| is_small && tokens > 0)
}

/// Whether a GPU could have a cache under `--budget auto`, and would gain from one.
///
/// # Safety
/// The backends must be alive.
pub unsafe fn can_be_served(ggml: &'static Ggml, vulkan: Backend, cpu: Backend) -> bool {
    // SAFETY: the caller's contract, and the anchor keeps the device.
    unsafe {
        let Ok(device) = ProvenDevice::of(ggml, vulkan, cpu) else { return false };
        device.anchor().is_ok_and(|anchor| device.budget.knows_spare_memory(&anchor.gpu))
            && proof::prove(ggml, &device, vulkan, cpu).is_ok()
    }
}

impl Caches {
    fn way_for(&mut self, small_batch: Option<u32>) -> Option<Way> {
        let is_auto = settings::get().is_ok_and(|settings| settings.expert_cache.is_none());
        let class = small_batch.filter(|_| is_auto)?.ilog2();
        let nearest = self.choices.iter().min_by_key(|(other, _)| other.abs_diff(class));
        let start = nearest.map(|(_, choice)| choice.like()).unwrap_or_default();
        Some(self.choices.entry(class).or_insert(start).way())
    }

    pub fn conditions(&mut self, small_batch: Option<u32>) -> Conditions {
        let generation = |gpu: &OnGpu| {
            gpu.anchor.gpu.evict_if_crowded();
            (gpu.cell.bytes() > 0).then_some(gpu.generation)
        };
        let generations = self.gpus.values().map(generation).collect();
        Conditions { way: self.way_for(small_batch), generations }
    }

    pub fn cell_of(&self, backend: Backend) -> Option<Arc<StoreCell>> {
        self.gpus.get(&backend).map(|gpu| gpu.cell.clone())
    }

    /// A place in a buffer of weights on that GPU.
    pub fn place_on(&self, backend: Backend) -> Option<Location> {
        self.gpus.get(&backend).map(|gpu| gpu.anchor.location_at(0))
    }

    /// The layers that would be served if this graph were computed. No cache is made.
    ///
    /// # Safety
    /// The layers' graph must be alive, and `cpu` be its scheduler's.
    pub unsafe fn foresee(
        &mut self,
        ggml: &'static Ggml,
        cpu: Backend,
        layers: &[ExpertLayer],
        shares_budget: bool,
    ) -> Vec<ExpertLayer> {
        let mut served = Vec::new();
        for (backend, own) in by_backend(layers) {
            // SAFETY: the caller's contract.
            unsafe {
                let Some(gpu) = self.on_gpu(ggml, backend, cpu) else { continue };
                let room = gpu.cell.bytes()
                    + gpu.device.budget.for_cache(&gpu.anchor.gpu, shares_budget).0;
                if least_size(ggml, &own) <= room {
                    served.extend(
                        own.into_iter().filter(|it| it.is_at_home || it.is_offloaded).cloned(),
                    );
                }
            }
        }
        served
    }

    /// The layers to serve in this graph. A GPU's cache is made with the first graph that it can serve.
    ///
    /// # Safety
    /// As for `foresee`, and the layers' weights must outlive the context's graphs.
    pub unsafe fn select(
        &mut self,
        ggml: &'static Ggml,
        cpu: Backend,
        layers: &[ExpertLayer],
        shares_budget: bool,
    ) -> Vec<ExpertLayer> {
        let (way, mut served) = (self.way_for(small_batch(layers)), Vec::new());
        for (backend, own) in by_backend(layers) {
            // SAFETY: the caller's contract.
            let Some(gpu) = (unsafe { self.on_gpu(ggml, backend, cpu) }) else { continue };
            let cell = gpu.cell.clone();
            let Some(mut store) = cell.store.try_lock() else { continue };
            if store.is_none() {
                // SAFETY: the caller's contract.
                *store = unsafe { gpu.make_store(ggml, backend, &own, shares_budget) };
            }
            let Some(store) = &*store else { continue };
            let mut whole_layers = HashMap::new();
            let is_served = |layer: &&ExpertLayer| {
                let place =
                    store.place_of(layer).filter(|_| layer.is_at_home || layer.is_offloaded);
                place.is_some_and(|place| {
                    // Without Sluice, llama.cpp would have had as many whole layers on the GPU.
                    let taken = whole_layers.entry(place.pool).or_insert(0);
                    *taken += layer.experts;
                    way != Some(Way::Cpu)
                        || (placement::has_moved_experts()
                            && *taken <= place.slots + layer.experts / 2)
                })
            };
            served.extend(own.into_iter().filter(is_served).cloned());
        }
        served
    }

    /// `None` if the GPU cannot have a cache.
    ///
    /// # Safety
    /// The backends must be alive.
    unsafe fn on_gpu(
        &mut self,
        ggml: &'static Ggml,
        backend: Backend,
        cpu: Backend,
    ) -> Option<&mut OnGpu> {
        if !self.gpus.contains_key(&backend) {
            // SAFETY: the caller's contract.
            let (name, device, anchor, verdict) = unsafe {
                let device = ProvenDevice::of(ggml, backend, cpu).ok()?;
                let verdict = proof::prove(ggml, &device, backend, cpu);
                (ggml.name_of(backend), device.clone(), device.anchor().ok()?, verdict)
            };
            let cell = Arc::new(StoreCell::default());
            anchor.gpu.add_tenant(Arc::downgrade(&cell) as _);
            let (has_failed, generation, counted, prompts, generated) = Default::default();
            let mut gpu = OnGpu {
                name,
                cell,
                device,
                anchor,
                has_failed,
                generation,
                counted,
                prompts,
                generated,
            };
            verdict.err().iter().for_each(|cause| gpu.give_up(cause));
            self.gpus.insert(backend, gpu);
        }
        self.gpus.get_mut(&backend).filter(|gpu| !gpu.has_failed)
    }

    /// Leaves a GPU's experts to llama.cpp for good.
    pub fn give_up(&mut self, backend: Backend, cause: &str) {
        if let Some(gpu) = self.gpus.get_mut(&backend) {
            gpu.give_up(cause);
            gpu.cell.evict();
        }
    }

    pub fn is_in_use(&self) -> bool {
        self.gpus.values().any(|gpu| gpu.generation > 0)
    }

    /// Takes the time of a graph that was planned under these conditions.
    pub fn note_pass(
        &mut self,
        conditions: &Conditions,
        tokens: u32,
        is_small: bool,
        time: Duration,
    ) {
        if let Some(choice) = conditions.way.and_then(|_| self.choices.get_mut(&tokens.ilog2())) {
            if conditions.generations.iter().any(Option::is_some) {
                choice.note(time.as_secs_f64() / f64::from(tokens));
            }
        }
        if !messages::wants_report() {
            return;
        }
        let is_on_cpu = conditions.way == Some(Way::Cpu);
        let add = |batches: &mut Batches| {
            batches.tokens += u64::from(tokens);
            batches.time += time;
        };
        if is_on_cpu {
            add(&mut self.on_cpu);
        }
        for gpu in self.gpus.values_mut() {
            let now = gpu.tally();
            let batches = if is_small { &mut gpu.generated } else { &mut gpu.prompts };
            batches.tally.add_between(&std::mem::replace(&mut gpu.counted, now), &now);
            if !is_on_cpu {
                add(batches);
            }
        }
    }

    /// Says what has happened since the last report.
    pub fn report(&mut self) {
        let each = |time: Duration, tokens: u64| 1e3 * time.as_secs_f64() / tokens.max(1) as f64;
        for gpu in self.gpus.values_mut().filter(|gpu| gpu.generation > 0) {
            let kinds = [("prompts", &mut gpu.prompts), ("generation", &mut gpu.generated)];
            for (kind, Batches { tokens, time, tally }) in
                kinds.map(|(kind, it)| (kind, std::mem::take(it)))
            {
                if tokens > 0 || tally.moved_bytes > 0 {
                    messages::say(format_args!(
                        "{}: {kind}: {tokens} tokens at {:.2} ms each, {:.2} of them waiting for experts; {tally}",
                        gpu.name,
                        each(time, tokens),
                        each(tally.waited, tokens),
                    ));
                }
            }
        }
        let Batches { tokens, time, .. } = std::mem::take(&mut self.on_cpu);
        if tokens > 0 && self.is_in_use() {
            let verdict = match self.choices.values().next().map(Choice::way) {
                Some(Way::Cpu) => "which is in use now",
                _ => "for comparison",
            };
            messages::say(format_args!(
                "generation with experts on the CPU, {verdict}: {tokens} tokens at {:.2} ms each",
                each(time, tokens)
            ));
        }
    }
}

impl OnGpu {
    fn tally(&self) -> Tally {
        let store = self.cell.store.lock();
        let mut tally = *self.cell.earlier.lock();
        store.iter().for_each(|store| tally.add(&store.experts, &store.device));
        tally
    }

    fn give_up(&mut self, cause: &str) {
        self.has_failed = true;
        messages::say_once(format_args!(
            "{}: {cause}; llama.cpp goes on without the expert cache",
            self.name
        ));
    }

    /// # Safety
    /// As for [`Caches::select`].
    unsafe fn make_store(
        &mut self,
        ggml: &'static Ggml,
        backend: Backend,
        layers: &[&ExpertLayer],
        shares_budget: bool,
    ) -> Option<Store> {
        // SAFETY: the caller's contract, and the anchor keeps the device.
        let (made, least_free) = unsafe {
            let (size, least_free) = self.device.budget.for_cache(&self.anchor.gpu, shares_budget);
            if size < least_size(ggml, layers) {
                return None;
            }
            let weights = layers.iter().flat_map(|layer| &layer.matmuls).map(|op| op.weight);
            self.device.reveal_pinned_memory(backend, weights).ok()?;
            (
                Store::new(
                    ggml,
                    (ggml.backend_get_device)(backend),
                    self.anchor.clone(),
                    layers,
                    size,
                    settings::device_config(),
                ),
                least_free,
            )
        };
        let store = made.map_err(|cause| self.give_up(&cause.to_string())).ok()?;
        self.cell.set_claim(store.gpu_bytes(), least_free);
        self.generation += 1;
        let cached = store.experts.stats().map_or(0, |stats| stats.gpu_bytes);
        let origin = if placement::has_moved_experts() { "that Sluice keeps " } else { "" };
        messages::announce(&format!(
            "{}: caches {:.0}% of the {} of experts {origin}in host memory, in {} of GPU memory, on the {} queue",
            self.name,
            100.0 * cached as f64 / store.expert_bytes as f64,
            format_size(store.expert_bytes),
            format_size(store.gpu_bytes()),
            self.device.queue,
        ));
        Some(store)
    }
}

pub(super) fn by_backend(layers: &[ExpertLayer]) -> BTreeMap<Backend, Vec<&ExpertLayer>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    layers.iter().for_each(|layer| groups.entry(layer.backend).or_default().push(layer));
    groups
}

/// The GPU memory that it takes to serve this batch at all: one layer's worth of each shape.
///
/// # Safety
/// The layers' weights must be alive.
unsafe fn least_size(ggml: &Ggml, layers: &[&ExpertLayer]) -> u64 {
    let (mut slots, mut biases) = (HashMap::new(), 0);
    for layer in layers {
        // SAFETY: the caller's contract.
        unsafe {
            let most = slots.entry(layer.expert_sizes(ggml)).or_insert(1);
            *most = layer.most_in_use().max(*most);
            biases += layer.biases.iter().map(|op| (ggml.nbytes)(op.weight) as u64).sum::<u64>();
        }
    }
    biases
        + slots
            .iter()
            .map(|(sizes, &slots)| sizes.iter().sum::<u64>() * u64::from(slots))
            .sum::<u64>()
}
