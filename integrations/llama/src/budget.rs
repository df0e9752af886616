//! How much GPU memory the expert cache and the ring may have, and when the ring has it.
//!
//! Nothing is kept back from llama.cpp. The cache takes what is spare beyond llama.cpp's margin, and
//! the layer evicts it if ggml needs that after all. A pass takes its ring out of the memory that is spare just
//! then. Between passes the ring waits in the layer, which frees it as soon as ggml wants memory,
//! and otherwise `crate::idle` does.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use sluice::{AdapterKind, format_size};

use crate::ggml::{Device, Ggml};
use crate::layer::Gpu;
use crate::messages;
use crate::plan::OffloadPlan;
use crate::ring::{ALIGNMENT, RingBuffers};

/// Left free beside the ring, since ggml allocates scratch memory in mid-pass and dies if it cannot.
/// The plan's estimate of that is added.
const HEADROOM: u64 = 256 << 20;
/// Holds a few of the largest weights of a 70B model, and is about one layer of it.
const DEFAULT_RING: u64 = 512 << 20;

/// One device's budget, which its contexts share.
pub struct Budget {
    ggml: &'static Ggml,
    device: Device,
    /// What the user has allowed, or `None` for `auto`.
    limit: Option<u64>,
    /// What llama.cpp's fitting leaves free.
    margin: u64,
    /// Whether its memory is the host's, so that a cache holds experts a second time in the same RAM.
    is_integrated: bool,
    /// The largest ring that is worth trying, which a failed allocation lowers. The pass that has the
    /// ring holds this lock.
    ceiling: Mutex<u64>,
}

/// What a new expert cache may take.
pub struct CacheRoom {
    pub size: u64,
    /// The free memory below which the cache is to be evicted.
    pub least_free: u64,
    pub bound: Bound,
}

/// What keeps a cache from being larger.
#[derive(Clone, Copy, PartialEq)]
pub enum Bound {
    Budget,
    /// Much less is free than the user's budget.
    FreeMemory,
    Margin,
    UnknownMemory,
    Integrated,
}

impl CacheRoom {
    /// Why it is no larger, and what the user can do about that.
    pub fn cause_and_cure(&self) -> (String, &'static str) {
        const GIVE_SIZE: &str = "give --budget a size to have one";
        let size = format_size(self.size);
        match self.bound {
            Bound::Budget => (format!("the budget leaves it {size}"), "raise --budget"),
            Bound::FreeMemory => (
                format!("only {size} of the budget is free"),
                "keep less of the model on the GPU, as with --cpu-moe",
            ),
            Bound::Margin => (
                format!("{size} is free beyond llama.cpp's margin"),
                "lower --fit-target or -c, or keep less of the model on the GPU",
            ),
            Bound::UnknownMemory => ("the driver does not say what is free".into(), GIVE_SIZE),
            Bound::Integrated => ("this GPU's memory is the host's own".into(), GIVE_SIZE),
        }
    }
}

/// The ring, for the length of one pass.
pub struct RingGuard<'a> {
    pub ring: Option<RingBuffers>,
    gpu: Arc<Gpu>,
    _ceiling: MutexGuard<'a, u64>,
}

impl Drop for RingGuard<'_> {
    fn drop(&mut self) {
        *self.gpu.spare.lock() = self.ring.take().map(|ring| Box::new(ring) as _);
    }
}

impl Budget {
    pub fn new(
        ggml: &'static Ggml,
        device: Device,
        limit: Option<u64>,
        margin: u64,
        kind: AdapterKind,
    ) -> Self {
        let is_integrated = kind == AdapterKind::Integrated;
        Self { ggml, device, limit, margin, is_integrated, ceiling: Mutex::new(u64::MAX) }
    }

    /// The most that the ring may take beside the caches.
    pub fn for_ring(&self, gpu: &Gpu) -> u64 {
        self.limit.map_or(DEFAULT_RING, |limit| limit.saturating_sub(gpu.evictable_bytes()))
    }

    /// The room for a new cache. `dense_bytes` are those of the other weights, which need a ring.
    ///
    /// # Safety
    /// The device must be alive, and be `gpu`.
    pub unsafe fn for_cache(&self, gpu: &Gpu, dense_bytes: u64) -> CacheRoom {
        // SAFETY: the caller's contract.
        let (free, is_known) = unsafe { self.free_memory(gpu) };
        let Some(limit) = self.limit else {
            let margin = self.margin.max(HEADROOM);
            let (size, bound) = match (self.is_integrated, is_known) {
                (true, _) => (0, Bound::Integrated),
                (false, false) => (0, Bound::UnknownMemory),
                (false, true) => (free.saturating_sub(margin), Bound::Margin),
            };
            return CacheRoom { size, least_free: margin / 2, bound };
        };
        let ring = dense_bytes.min(DEFAULT_RING).min(limit / 2);
        let allowed = limit.saturating_sub(ring + gpu.evictable_bytes());
        let size = allowed.min(free.saturating_sub(ring + HEADROOM));
        let bound = if size < allowed - allowed / 4 { Bound::FreeMemory } else { Bound::Budget };
        CacheRoom { size, least_free: HEADROOM / 2, bound }
    }

    /// Whether `auto` can give a cache any memory.
    ///
    /// # Safety
    /// The device must be alive, and be `gpu`.
    pub unsafe fn knows_spare_memory(&self, gpu: &Gpu) -> bool {
        // SAFETY: the caller's contract.
        !self.is_integrated && unsafe { self.free_memory(gpu) }.1
    }

    /// Also gives whether the driver has said it. Otherwise ggml takes all memory for free.
    ///
    /// # Safety
    /// The device must be alive, and be `gpu`.
    unsafe fn free_memory(&self, gpu: &Gpu) -> (u64, bool) {
        // SAFETY: the caller's contract.
        let (shown, hidden) = (unsafe { self.ggml.free_memory(self.device) }, gpu.hidden_bytes());
        (shown.saturating_sub(hidden.unwrap_or(gpu.evictable_bytes())), hidden.is_some())
    }

    /// The largest ring that there is room for now, with `held` bytes in a ring already.
    ///
    /// # Safety
    /// The device must be alive, and be `gpu`.
    pub unsafe fn room(&self, gpu: &Gpu, held: u64, scratch: u64) -> u64 {
        // SAFETY: the caller's contract.
        let (free, _) = unsafe { self.free_memory(gpu) };
        let headroom = HEADROOM + scratch;
        self.for_ring(gpu).min(free.saturating_add(held).saturating_sub(headroom))
    }

    /// `None` while another context's pass has the ring.
    ///
    /// # Safety
    /// The device must be alive, and be `gpu`.
    pub unsafe fn lend(
        &self,
        gpu: &Arc<Gpu>,
        plan: &OffloadPlan,
        largest_buffer: u64,
    ) -> Option<RingGuard<'_>> {
        let mut ceiling = self.ceiling.try_lock()?;
        let spare = gpu.spare.lock().take();
        let mut ring =
            spare.and_then(|spare| spare.downcast::<RingBuffers>().ok()).map(|ring| *ring);
        let held = ring.as_ref().map_or(0, RingBuffers::size);
        // SAFETY: the caller's contract.
        let room = unsafe { self.room(gpu, held, plan.scratch) }.min(*ceiling);
        let for_experts = plan.is_mostly_experts();
        let sizes = plan
            .offloads
            .iter()
            .filter(|it| it.experts.is_some() == for_experts)
            .map(|it| it.bytes.size);
        let fitting = sizes.clone().filter(|&size| size <= room);
        let wanted = room.min(fitting.map(|size| size.next_multiple_of(ALIGNMENT)).sum());
        // Free memory wavers, and a new ring takes time, so one of about the right size is kept.
        if held < wanted - wanted / 8 || held > room + HEADROOM / 4 {
            drop(ring.take());
            // SAFETY: the caller's contract.
            ring = unsafe { RingBuffers::allocate(self.ggml, self.device, wanted, largest_buffer) };
            if ring.is_none() {
                *ceiling = wanted / 2;
            }
        }
        if let Some(largest) =
            sizes.max().filter(|&largest| largest > room && self.limit != Some(0))
        {
            let cure = if largest > self.for_ring(gpu) {
                "raise --budget"
            } else {
                "keep less of the model on the GPU"
            };
            messages::say_once(format_args!(
                "a weight of {} does not fit in the ring, so it is not prefetched; {cure}",
                format_size(largest)
            ));
        }
        Some(RingGuard { ring, gpu: gpu.clone(), _ceiling: ceiling })
    }
}
