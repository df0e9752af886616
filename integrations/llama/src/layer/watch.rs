//! Shows what ggml did in Vulkan during a call, so that none of its own structs need be read.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use super::buffers::VulkanBuffer;
use super::gpu::Gpu;

/// What one thread has done on the devices that have Sluice's queues.
#[derive(Default)]
pub struct Watched {
    /// The buffers that it has made, in order.
    pub buffers: Vec<(Weak<Gpu>, Weak<VulkanBuffer>)>,
    /// Whether its last submission of commands went to the compute queue, if it made one.
    pub submitted_to_compute: Option<bool>,
}

thread_local! {
    static WATCHES: RefCell<Vec<Watched>> = const { RefCell::new(Vec::new()) };
}

pub fn watch<T>(call: impl FnOnce() -> T) -> (T, Watched) {
    /// Ends the watch also when an exception passes.
    struct End;
    impl Drop for End {
        fn drop(&mut self) {
            WATCHES.with_borrow_mut(Vec::pop);
        }
    }

    WATCHES.with_borrow_mut(|watches| watches.push(Watched::default()));
    let _end = End;
    let outcome = call();
    (
        outcome,
        WATCHES
            .with_borrow_mut(|watches| watches.last_mut().map(std::mem::take))
            .unwrap_or_default(),
    )
}

/// A thread that is ending has no watches any more, though ggml's destructors may still run on it.
pub(super) fn note(change: impl FnOnce(&mut Watched)) {
    _ = WATCHES.try_with(|watches| watches.borrow_mut().last_mut().map(change));
}

impl Watched {
    /// The only buffer of this size that was made on `gpu` and is still there.
    pub fn buffer_of_size(&self, gpu: &Arc<Gpu>, size: u64) -> Option<Arc<VulkanBuffer>> {
        let here = self.buffers.iter().filter(|(owner, _)| owner.as_ptr() == Arc::as_ptr(gpu));
        let mut matches =
            here.filter_map(|(_, buffer)| buffer.upgrade()).filter(|b| b.size == size);
        matches.next().filter(|_| matches.next().is_none())
    }

    /// Takes in a later watch, and forgets the buffers that are gone.
    pub fn add(&mut self, later: Self) {
        self.buffers.retain(|(_, buffer)| buffer.strong_count() > 0);
        self.buffers.extend(later.buffers);
    }
}
