//! Staging for copies that are waited for: small chunks, and threads that spin between them.
//!
//! Waking a thread takes about as long as it takes to stage one expert, so these stay awake while
//! tokens are being generated.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};

use super::CopyKernel;
use super::spin::Spinner;
use crate::error::Result;
use crate::gpu::{Buffer, Gpu};
use crate::os;
use crate::ram::Slab;

/// Small enough that all threads share one expert.
pub(super) const CHUNK: u64 = 128 << 10;

/// One chunk's place in staging memory. Chunks are numbered, and take the slots in turn.
#[derive(Default)]
#[repr(align(64))]
struct ChunkSlot {
    source: AtomicUsize,
    size: AtomicU64,
    /// One more than the number of the last chunk that was copied here.
    filled: AtomicU64,
}

struct Shared {
    memory: Arc<Slab>,
    kernel: CopyKernel,
    slots: Vec<ChunkSlot>,
    /// The number of chunks that have been posted, and of those that a thread has claimed.
    posted: AtomicU64,
    claimed: AtomicU64,
    sleepers: AtomicUsize,
    stopping: AtomicBool,
}

pub(super) struct UrgentStaging {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

impl Shared {
    fn slot_of(&self, chunk: u64) -> usize {
        (chunk % self.slots.len() as u64) as usize
    }

    fn has_work(&self) -> bool {
        self.claimed.load(SeqCst) < self.posted.load(SeqCst)
    }

    fn copy_one(&self) -> bool {
        let claim = |next| (next < self.posted.load(SeqCst)).then_some(next + 1);
        let Ok(chunk) = self.claimed.fetch_update(SeqCst, SeqCst, claim) else { return false };
        let index = self.slot_of(chunk);
        let (slot, to) = (&self.slots[index], self.memory.address + index * CHUNK as usize);
        // SAFETY: the contract of `post`, and the claim has made the slot this thread's.
        unsafe {
            self.kernel.copy(slot.source.load(SeqCst) as _, to as _, slot.size.load(SeqCst) as _);
        }
        slot.filled.store(chunk + 1, SeqCst);
        true
    }

    fn work(&self, mut spinner: Spinner) {
        while !self.stopping.load(SeqCst) {
            if self.copy_one() {
                spinner.restart();
            } else if !spinner.spin() {
                self.sleepers.fetch_add(1, SeqCst);
                if !self.has_work() {
                    thread::park();
                }
                self.sleepers.fetch_sub(1, SeqCst);
                spinner.restart();
            }
        }
    }
}

impl UrgentStaging {
    /// The caller is one of the `copiers`.
    pub fn start(gpu: &Arc<Gpu>, size: u64, kernel: CopyKernel, copiers: usize) -> Result<Self> {
        let slots = (size / CHUNK).max(2);
        let memory =
            Slab::allocate(gpu, slots * CHUNK).map_err(|cause| cause.within("staging memory"))?;
        let (posted, claimed, sleepers, stopping) = Default::default();
        let shared = Arc::new(Shared {
            slots: (0..slots).map(|_| ChunkSlot::default()).collect(),
            memory,
            kernel,
            posted,
            claimed,
            sleepers,
            stopping,
        });
        let mut staging = Self { shared, threads: Vec::new() };
        for _ in 1..copiers {
            let (shared, spinner) = (staging.shared.clone(), Spinner::new(gpu));
            staging.threads.push(os::spawn("sluice-stage", move || shared.work(spinner))?);
        }
        Ok(staging)
    }

    pub fn capacity(&self) -> u64 {
        self.shared.slots.len() as u64
    }

    pub fn takes_direct_reads(&self) -> bool {
        self.shared.memory.takes_direct_reads
    }

    pub fn posted(&self) -> u64 {
        self.shared.posted.load(SeqCst)
    }

    /// Where a chunk is staged.
    pub fn place_of(&self, chunk: u64) -> (&Buffer, u64) {
        (&self.shared.memory.buffer, self.shared.slot_of(chunk) as u64 * CHUNK)
    }

    /// Has up to [`CHUNK`] bytes staged, and gives the chunk's number.
    ///
    /// # Safety
    /// The bytes must be valid until the chunk is staged. The GPU must be done with the chunk that
    /// came [`Self::capacity`] before it.
    pub unsafe fn post(&mut self, source: usize, size: u64) -> u64 {
        let chunk = self.posted();
        let slot = &self.shared.slots[self.shared.slot_of(chunk)];
        slot.source.store(source, SeqCst);
        slot.size.store(size, SeqCst);
        self.shared.posted.store(chunk + 1, SeqCst);
        chunk
    }

    /// Takes the next `count` slots for a read to fill, and gives the first one's chunk and address.
    /// They must be free, and lie [side by side](Self::side_by_side).
    pub fn reserve(&mut self, count: u64) -> (u64, usize) {
        let first = self.posted();
        let address = self.shared.memory.address + self.place_of(first).1 as usize;
        // SAFETY: no byte is copied.
        (0..count).for_each(|_| _ = unsafe { self.post(address, 0) });
        (first, address)
    }

    /// How many of the next slots follow each other in memory.
    pub fn side_by_side(&self) -> u64 {
        self.capacity() - self.shared.slot_of(self.posted()) as u64
    }

    pub fn wake(&self) {
        if self.shared.sleepers.load(SeqCst) > 0 {
            self.threads.iter().for_each(|thread| thread.thread().unpark());
        }
    }

    pub fn is_staged(&self, chunk: u64) -> bool {
        self.shared.slots[self.shared.slot_of(chunk)].filled.load(SeqCst) > chunk
    }

    /// Whether there is no thread to copy but the caller.
    pub fn is_alone(&self) -> bool {
        self.threads.is_empty()
    }

    /// Stages one chunk on this thread, if any is waiting.
    pub fn help(&self) -> bool {
        self.shared.copy_one()
    }

    /// Returns once no source is being read any more.
    pub fn drain(&self) {
        while self.help() {}
        let recent = self.posted().saturating_sub(self.capacity())..self.posted();
        while !recent.clone().all(|chunk| self.is_staged(chunk)) {
            thread::yield_now();
        }
    }
}

impl Drop for UrgentStaging {
    fn drop(&mut self) {
        self.shared.stopping.store(true, SeqCst);
        for thread in self.threads.drain(..) {
            thread.thread().unpark();
            _ = thread.join();
        }
    }
}
