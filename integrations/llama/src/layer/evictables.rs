//! GPU memory that Sluice keeps between passes, and gives up when ggml needs it.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use ash::vk;
use parking_lot::Mutex;

use super::below::{self, INSTANCES};

/// Such memory, which today is always an expert cache.
pub trait Evictable: Send + Sync {
    fn bytes(&self) -> u64;
    /// It goes rather than leave ggml less free memory than this.
    fn least_free(&self) -> u64;
    /// Frees its memory. `false` if that is in use.
    fn evict(&self) -> bool;
}

thread_local! {
    static IS_OWN: Cell<bool> = const { Cell::new(false) };
}

/// Runs `allocate` without evicting a cache, for memory that was found spare.
pub fn from_spare_memory<T>(allocate: impl FnOnce() -> T) -> T {
    let outer = IS_OWN.replace(true);
    let outcome = allocate();
    IS_OWN.set(outer);
    outcome
}

#[derive(Default)]
pub(super) struct Evictables {
    all: Mutex<Vec<Weak<dyn Evictable>>>,
    /// Whether ggml has asked the driver for its budget, which shows that it has one.
    has_budget: AtomicBool,
    /// Whether one should have gone, but was in use.
    is_crowded: AtomicBool,
}

fn is_local(heap: &vk::MemoryHeap) -> bool {
    heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL)
}

/// The heap that ggml's buffers come from.
fn main_heap(properties: &vk::PhysicalDeviceMemoryProperties) -> Option<usize> {
    let heaps = properties.memory_heaps_as_slice().iter().enumerate();
    heaps.filter(|(_, heap)| is_local(heap)).max_by_key(|(_, heap)| heap.size).map(|(at, _)| at)
}

impl Evictables {
    pub fn add(&self, evictable: Weak<dyn Evictable>) {
        let mut all = self.all.lock();
        all.retain(|other| other.strong_count() > 0);
        all.push(evictable);
    }

    fn present(&self) -> Vec<Arc<dyn Evictable>> {
        self.all.lock().iter().filter_map(Weak::upgrade).filter(|it| it.bytes() > 0).collect()
    }

    pub fn bytes(&self) -> u64 {
        self.present().iter().map(|evictable| evictable.bytes()).sum()
    }

    pub fn knows_free_memory(&self) -> bool {
        self.has_budget.load(Ordering::Relaxed)
    }

    /// Shows evictable memory as free.
    pub fn hide(&self, properties: &vk::PhysicalDeviceMemoryProperties, usage: &mut [u64]) {
        self.has_budget.store(true, Ordering::Relaxed);
        main_heap(properties)
            .into_iter()
            .for_each(|at| usage[at] = usage[at].saturating_sub(self.bytes()));
    }

    /// Whether an allocation has found evictable memory in use since the last call.
    pub fn take_crowded(&self) -> bool {
        self.is_crowded.swap(false, Ordering::Relaxed)
    }

    /// Makes room for an allocation of ggml's, or with `None` for those that found evictable memory in use.
    ///
    /// # Safety
    /// The physical device must be alive.
    pub unsafe fn make_room(
        &self,
        physical: vk::PhysicalDevice,
        wanted: Option<&vk::MemoryAllocateInfo<'_>>,
    ) {
        for evictable in if IS_OWN.get() { Vec::new() } else { self.present() } {
            // SAFETY: the caller's contract.
            let left = unsafe { self.left_after(physical, wanted) };
            if left.is_some_and(|left| left < evictable.least_free() as i64) && !evictable.evict() {
                self.is_crowded.store(true, Ordering::Relaxed);
            }
        }
    }

    /// The main heap's free bytes after an allocation, if that is known and comes from there.
    ///
    /// # Safety
    /// The physical device must be alive.
    unsafe fn left_after(
        &self,
        physical: vk::PhysicalDevice,
        wanted: Option<&vk::MemoryAllocateInfo<'_>>,
    ) -> Option<i64> {
        let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        let mut chain = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
        self.knows_free_memory().then_some(())?;
        // SAFETY: the caller's contract, and the driver knows the struct.
        unsafe {
            let query: vk::PFN_vkGetPhysicalDeviceMemoryProperties2 =
                below::resolved(INSTANCES.get(physical).memory_properties).ok()?;
            query(physical, &raw mut chain);
        }
        let (properties, size) =
            (chain.memory_properties, wanted.map_or(0, |it| it.allocation_size));
        let heap_of = |info: &vk::MemoryAllocateInfo<'_>| {
            properties
                .memory_types
                .get(info.memory_type_index as usize)
                .map(|it| it.heap_index as usize)
        };
        let heap = main_heap(&properties)
            .filter(|&main| wanted.is_none_or(|it| heap_of(it) == Some(main)))?;
        Some(budget.heap_budget[heap] as i64 - budget.heap_usage[heap] as i64 - size as i64)
    }

    /// Evicts all for an allocation that has failed, as one may within the driver's budget too. ggml
    /// also tries heaps that hold no evictable memory. Gives whether any memory was freed.
    ///
    /// # Safety
    /// The physical device must be alive.
    pub unsafe fn evict_for(
        &self,
        physical: vk::PhysicalDevice,
        failed: &vk::MemoryAllocateInfo<'_>,
    ) -> bool {
        // SAFETY: the caller's contract.
        let is_in_main_heap = || unsafe { self.left_after(physical, Some(failed)) }.is_some();
        let may_help = !IS_OWN.get() && (!self.knows_free_memory() || is_in_main_heap());
        may_help && self.present().iter().filter(|evictable| evictable.evict()).count() > 0
    }
}
