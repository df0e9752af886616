//! How much GPU memory the ring may have, and when it has it.
//!
//! Nothing is kept back from llama.cpp. A pass takes its ring out of the memory that is spare just
//! then. Between passes the ring waits in the layer, which frees it as soon as ggml wants memory,
//! and otherwise `crate::idle` does.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use sluice::format_size;

use crate::ggml::{Device, Ggml};
use crate::layer::Gpu;
use crate::messages;
use crate::plan::Plan;
use crate::ring::Ring;
use crate::uploads::ALIGNMENT;

/// Left free beside the ring, since ggml allocates scratch memory in mid-pass and dies if it cannot.
/// The plan's estimate of that is added.
const HEADROOM: u64 = 256 << 20;

/// One device's budget, which its contexts share.
pub struct Budget {
    ggml: &'static Ggml,
    device: Device,
    pub bytes: u64,
    /// The largest ring that is worth trying, which a failed allocation lowers. The pass that has the
    /// ring holds this lock.
    ceiling: Mutex<u64>,
}

/// The ring, for the length of one pass.
pub struct Loan<'a> {
    pub ring: Option<Ring>,
    gpu: Arc<Gpu>,
    _ceiling: MutexGuard<'a, u64>,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        *self.gpu.spare.lock() = self.ring.take().map(|ring| Box::new(ring) as _);
    }
}

impl Budget {
    pub fn new(ggml: &'static Ggml, device: Device, bytes: u64) -> Self {
        Self { ggml, device, bytes, ceiling: Mutex::new(bytes) }
    }

    /// The largest ring that there is room for now, with `held` bytes in a ring already.
    ///
    /// # Safety
    /// The device must be alive.
    pub unsafe fn room(&self, held: u64, scratch: u64) -> u64 {
        // SAFETY: the caller's contract.
        let free = unsafe { self.ggml.free_memory(self.device) };
        let headroom = HEADROOM + scratch;
        self.bytes.min(free.saturating_add(held).saturating_sub(headroom))
    }

    /// `None` while another context's pass has the ring.
    ///
    /// # Safety
    /// The device must be alive, and be `gpu`.
    pub unsafe fn lend(
        &self,
        gpu: &Arc<Gpu>,
        plan: &Plan,
        largest_buffer: u64,
    ) -> Option<Loan<'_>> {
        let mut ceiling = self.ceiling.try_lock()?;
        let spare = gpu.spare.lock().take();
        let mut ring = spare.and_then(|spare| spare.downcast::<Ring>().ok()).map(|ring| *ring);
        let held = ring.as_ref().map_or(0, Ring::size);
        // SAFETY: the caller's contract.
        let room = unsafe { self.room(held, plan.scratch) }.min(*ceiling);
        let sizes = plan.offloads.iter().map(|offload| offload.bytes.size);
        let fitting = sizes.clone().filter(|&size| size <= room);
        let wanted = room.min(fitting.map(|size| size.next_multiple_of(ALIGNMENT)).sum());
        // Free memory wavers, and a new ring takes time, so one of about the right size is kept.
        if held < wanted - wanted / 8 || held > room + HEADROOM / 4 {
            drop(ring.take());
            // SAFETY: the caller's contract.
            ring = unsafe { Ring::allocate(self.ggml, self.device, wanted, largest_buffer) };
            if ring.is_none() {
                *ceiling = wanted / 2;
            }
        }
        if let Some(largest) = sizes.max().filter(|&largest| largest > room && self.bytes > 0) {
            let cure = if largest > self.bytes {
                "raise --budget"
            } else {
                "keep less of the model on the GPU"
            };
            messages::say_once(format_args!(
                "a weight of {} does not fit in the ring, so it is not prefetched; {cure}",
                format_size(largest)
            ));
        }
        Some(Loan { ring, gpu: gpu.clone(), _ceiling: ceiling })
    }
}
