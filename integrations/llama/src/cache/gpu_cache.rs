//! One GPU's cache through a context's life: made when a graph needs it, and again after an eviction.

use std::collections::HashMap;
use std::sync::Arc;

use sluice::format_size;

use super::layers::ExpertLayer;
use super::pages::Pages;
use super::proof;
use super::report::{GpuReport, Tally};
use super::store::{Store, StoreCell, padded_size};
use crate::budget::{Bound, CacheRoom};
use crate::device::ProvenDevice;
use crate::ggml::{Backend, Ggml, Location};
use crate::layer::Evictable;
use crate::ring::GpuBuffer;
use crate::{messages, placement, settings};

pub struct GpuCache {
    ggml: &'static Ggml,
    backend: Backend,
    pub name: String,
    pub cell: Arc<StoreCell>,
    device: Arc<ProvenDevice>,
    anchor: Arc<GpuBuffer>,
    pub has_failed: bool,
    has_explained_size: bool,
    /// How many caches have been made here.
    pub made: u64,
    pub report: GpuReport,
    /// `None` unless the experts are mapped from files. It outlives the cache in the cell.
    pub pages: Option<Pages>,
}

/// Whether a GPU could have a cache under `--budget auto`.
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

impl GpuCache {
    /// `None` for a device that Sluice has left to llama.cpp.
    ///
    /// # Safety
    /// The backends must be alive, and `backend` whenever a cache is made.
    pub unsafe fn new(ggml: &'static Ggml, backend: Backend, cpu: Backend) -> Option<Self> {
        // SAFETY: the caller's contract.
        let (name, device, anchor, verdict) = unsafe {
            let device = ProvenDevice::of(ggml, backend, cpu).ok()?;
            let verdict = proof::prove(ggml, &device, backend, cpu);
            (ggml.name_of(backend), device.clone(), device.anchor().ok()?, verdict)
        };
        let (cell, has_failed, made, report): (Arc<StoreCell>, _, _, _) = Default::default();
        anchor.gpu.add_evictable(Arc::downgrade(&cell) as _);
        let mut cache = Self {
            ggml,
            backend,
            name,
            cell,
            device,
            anchor,
            has_failed,
            has_explained_size: false,
            made,
            report,
            pages: None,
        };
        verdict.err().iter().for_each(|cause| cache.give_up(cause));
        Some(cache)
    }

    /// The number of the cache that is there now, if one is.
    pub fn current(&self) -> Option<u64> {
        self.anchor.gpu.evict_if_crowded();
        (self.cell.bytes() > 0).then_some(self.made)
    }

    /// A place in a buffer of weights on this GPU.
    pub fn any_place(&self) -> Location {
        self.anchor.location_at(0)
    }

    /// Whether the cache that is there, or one made now, would serve these layers.
    ///
    /// # Safety
    /// Their weights must be alive.
    pub unsafe fn has_room_for(&mut self, layers: &[&ExpertLayer], dense_bytes: u64) -> bool {
        // SAFETY: the caller's contract.
        unsafe {
            let spare = self.room(layers, dense_bytes).size;
            least_size(self.ggml, layers, ExpertLayer::most_in_use) <= self.cell.bytes() + spare
        }
    }

    /// The room for a new cache. Tells the user once if there will be none, or much less than was asked for.
    ///
    /// # Safety
    /// The layers' weights must be alive.
    unsafe fn room(&mut self, layers: &[&ExpertLayer], dense_bytes: u64) -> CacheRoom {
        // SAFETY: the caller's contract, and the anchor keeps the device.
        let room = unsafe { self.device.budget.for_cache(&self.anchor.gpu, dense_bytes) };
        let is_off = settings::get().is_ok_and(|settings| settings.budget == Some(0));
        if is_off || self.made > 0 || self.has_explained_size {
            return room;
        }
        let weights = layers.iter().flat_map(|layer| &layer.matmuls);
        // SAFETY: the caller's contract.
        let (least, whole) = unsafe {
            (
                least_size(self.ggml, layers, |layer| layer.experts_per_token),
                weights.map(|op| padded_size(self.ggml, op.weight)).sum(),
            )
        };
        let state = if room.size < least {
            format!("no expert cache, which needs at least {}", format_size(least))
        } else if room.bound == Bound::FreeMemory && room.size < whole {
            "the expert cache is small".to_owned()
        } else {
            return room;
        };
        let (cause, cure) = room.cause_and_cure();
        messages::advise("expert cache", &format!("{}: {state}: {cause}", self.name), cure);
        self.has_explained_size = true;
        room
    }

    /// Makes the cache for these layers, if there is none and it could serve their batch.
    ///
    /// # Safety
    /// The backend must be in no other use, and the weights outlive the context's graphs.
    pub unsafe fn provide(&mut self, layers: &[&ExpertLayer], dense_bytes: u64) {
        let (ggml, backend) = (self.ggml, self.backend);
        if self.cell.bytes() > 0 || !layers.iter().any(|layer| layer.may_use_gpu()) {
            return;
        }
        // SAFETY: the caller's contract, and the anchor keeps the device.
        let (made, least_free) = unsafe {
            let CacheRoom { size, least_free, .. } = self.room(layers, dense_bytes);
            let weights = layers.iter().flat_map(|layer| &layer.matmuls).map(|op| op.weight);
            if size < least_size(ggml, layers, ExpertLayer::most_in_use)
                || self.device.reveal_pinned_memory(backend, weights.clone()).is_err()
            {
                return;
            }
            let (device, anchor) = ((ggml.backend_get_device)(backend), self.anchor.clone());
            let (mut config, tier) = (settings::device_config(), self.device.keep_in_ram(weights));
            tier.iter().for_each(|tier| tier.lend_to(&mut config));
            self.pages = tier.map(|tier| Pages::new(ggml, tier, layers));
            (Store::new(ggml, device, anchor, layers, size, config), least_free)
        };
        match made {
            Ok(mut store) => {
                store.time_splits();
                self.announce(&store);
                self.made += 1;
                self.cell.put(store, least_free);
            }
            Err(cause) => self.give_up(&cause.to_string()),
        }
    }

    fn announce(&self, store: &Store) {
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
    }

    /// Leaves this GPU's experts to llama.cpp for good.
    pub fn give_up(&mut self, cause: &str) {
        self.has_failed = true;
        self.cell.evict();
        self.pages.iter().for_each(Pages::return_to_cpu);
        let name = &self.name;
        messages::say_once(format_args!(
            "{name}: {cause}; llama.cpp goes on without the expert cache"
        ));
    }

    /// What all the caches here have done.
    pub fn tally(&self) -> Tally {
        let store = self.cell.store.lock();
        let mut tally = *self.cell.earlier.lock();
        store.iter().for_each(|store| tally.add(&store.experts, &store.device));
        tally
    }
}

impl Drop for GpuCache {
    /// A planned graph shares the cell, and at an exit it outlives the driver.
    fn drop(&mut self) {
        self.cell.evict();
    }
}

/// The GPU memory that it takes to serve a batch at all: for each shape, the experts that a layer has `in_use`.
///
/// # Safety
/// The layers' weights must be alive.
unsafe fn least_size(ggml: &Ggml, layers: &[&ExpertLayer], in_use: fn(&ExpertLayer) -> u32) -> u64 {
    let (mut largest, mut biases) = (HashMap::new(), 0);
    for layer in layers {
        // SAFETY: the caller's contract.
        unsafe {
            let sizes = layer.expert_sizes(ggml);
            let bytes = sizes.iter().sum::<u64>() * u64::from(in_use(layer).max(1));
            largest
                .entry(sizes)
                .and_modify(|most: &mut u64| *most = bytes.max(*most))
                .or_insert(bytes);
            biases += layer.biases.iter().map(|op| padded_size(ggml, op.weight)).sum::<u64>();
        }
    }
    biases + largest.values().sum::<u64>()
}
