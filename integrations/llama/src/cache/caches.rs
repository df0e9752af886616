//! A context's caches, and which layers of a graph they serve.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::choice::{Choice, Way};
use super::gpu_cache::GpuCache;
use super::layers::{ExpertLayer, by_backend, small_batch};
use super::pages::Pages;
use super::report::{BatchKind, Batches};
use crate::ggml::{Backend, Ggml};
use crate::{messages, placement, settings};

#[derive(Default)]
pub struct Caches {
    gpus: BTreeMap<Backend, GpuCache>,
    /// By the power of two of the batch size.
    choices: BTreeMap<u32, Choice>,
    /// Since the last report, the batches that `auto` has left to the CPU.
    on_cpu: Batches,
}

/// What a graph's plan rests on. It has to be planned again when that changes.
#[derive(Clone, Default, PartialEq)]
pub struct Conditions {
    /// `None` where there is nothing to choose.
    way: Option<Way>,
    caches: Vec<Option<u64>>,
}

impl Caches {
    fn pages(&self) -> impl Iterator<Item = &Pages> {
        self.gpus.values().flat_map(|gpu| &gpu.pages)
    }

    fn way_for(&mut self, small_batch: Option<u32>) -> Option<Way> {
        let is_auto = settings::get().is_ok_and(|settings| settings.expert_cache.is_none());
        let has_cache = self.gpus.values().any(|gpu| gpu.made > 0 && !gpu.has_failed);
        let has_left_cpu = self.pages().any(Pages::have_left_cpu);
        let class = small_batch.filter(|_| is_auto && has_cache && !has_left_cpu)?.ilog2();
        let nearest = self.choices.iter().min_by_key(|(other, _)| other.abs_diff(class));
        let start = nearest.map(|(_, choice)| choice.like()).unwrap_or_default();
        Some(self.choices.entry(class).or_insert(start).way())
    }

    pub fn conditions(&mut self, small_batch: Option<u32>) -> Conditions {
        let caches = self.gpus.values().map(GpuCache::current).collect();
        Conditions { way: self.way_for(small_batch), caches }
    }

    pub fn on(&self, backend: Backend) -> Option<&GpuCache> {
        self.gpus.get(&backend)
    }

    /// `None` if the GPU cannot have a cache.
    ///
    /// # Safety
    /// The backends must be the context's.
    unsafe fn usable_on(
        &mut self,
        ggml: &'static Ggml,
        backend: Backend,
        cpu: Backend,
    ) -> Option<&mut GpuCache> {
        let gpu = match self.gpus.entry(backend) {
            Entry::Occupied(known) => known.into_mut(),
            // SAFETY: the caller's contract.
            Entry::Vacant(place) => place.insert(unsafe { GpuCache::new(ggml, backend, cpu) }?),
        };
        (!gpu.has_failed).then_some(gpu)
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
        dense_bytes: u64,
    ) -> Vec<ExpertLayer> {
        let mut served = Vec::new();
        for (backend, own) in by_backend(layers) {
            // SAFETY: the caller's contract.
            if unsafe {
                self.usable_on(ggml, backend, cpu)
                    .is_some_and(|it| it.has_room_for(&own, dense_bytes))
            } {
                served.extend(own.into_iter().filter(|layer| layer.may_use_gpu()).cloned());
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
        dense_bytes: u64,
    ) -> Vec<ExpertLayer> {
        let groups = by_backend(layers);
        for (&backend, own) in &groups {
            // SAFETY: the caller's contract.
            unsafe {
                self.usable_on(ggml, backend, cpu)
                    .into_iter()
                    .for_each(|it| it.provide(own, dense_bytes))
            };
        }
        let (way, mut served) = (self.way_for(small_batch(layers)), Vec::new());
        for (backend, own) in groups {
            let Some(store) = self.gpus.get(&backend).map(|gpu| gpu.cell.store.lock()) else {
                continue;
            };
            let mut taken = HashMap::new();
            let is_served = |layer: &&ExpertLayer| {
                let Some(place) = store.as_ref().and_then(|it| it.place_of(layer)) else {
                    return false;
                };
                // Where the CPU is faster, as many whole layers stay as llama.cpp would have put here.
                let slots = taken
                    .entry(place.pool)
                    .and_modify(|it| *it += layer.experts)
                    .or_insert(layer.experts);
                let stays =
                    placement::has_moved_experts() && *slots <= place.slots + layer.experts / 2;
                way != Some(Way::Cpu) || stays
            };
            served.extend(
                own.into_iter().filter(|layer| layer.may_use_gpu()).filter(is_served).cloned(),
            );
        }
        served
    }

    pub fn give_up(&mut self, backend: Backend, cause: &str) {
        self.gpus.get_mut(&backend).into_iter().for_each(|gpu| gpu.give_up(cause));
    }

    pub fn is_in_use(&self) -> bool {
        self.gpus.values().any(|gpu| gpu.made > 0)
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
            choice.note(time.as_secs_f64() / f64::from(tokens));
            if choice.has_cpu_lost() {
                self.pages().for_each(Pages::note_that_cpu_has_lost);
            }
        }
        if settings::get().is_ok_and(|settings| settings.report_interval.is_some()) {
            let batch = Batches { tokens: tokens.into(), time };
            let kind = match conditions.way {
                Some(Way::Cpu) => {
                    self.on_cpu.add(batch);
                    BatchKind::BesideCpu
                }
                _ if is_small => BatchKind::Generation,
                _ => BatchKind::Prompt,
            };
            for gpu in self.gpus.values_mut().filter(|gpu| gpu.made > 0) {
                let tally = gpu.tally();
                gpu.report.add(kind, batch, tally);
            }
        }
    }

    /// Says what has happened since the last report.
    pub fn report(&mut self) {
        self.gpus
            .values_mut()
            .for_each(|gpu| gpu.report.say(&gpu.name, gpu.pages.as_ref().map(|it| &*it.tier)));
        let on_cpu = std::mem::take(&mut self.on_cpu);
        if on_cpu.tokens > 0 {
            let verdict = match self.choices.values().next().map(Choice::way) {
                Some(Way::Cpu) => "which is in use now",
                _ => "for comparison",
            };
            messages::say(format_args!("generation with experts on the CPU, {verdict}: {on_cpu}"));
        }
    }
}
