//! What a host gives to the expert cache, and gets from it.

use std::time::Duration;

use crate::gpu::{Buffer, Point};
use crate::stream::Weight;

/// Matrices of one shape, one after the other, of which a router chooses a few for each token.
#[derive(Clone, Copy, Debug)]
pub struct ExpertTensor {
    /// All of them.
    pub weight: Weight,
    /// Their number.
    pub expert_count: u64,
}

impl ExpertTensor {
    pub(crate) fn expert_size(&self) -> u64 {
        self.weight.size / self.expert_count
    }
}

/// How tensors make up layers, and how their experts may use GPU memory.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ExpertsConfig {
    /// The most GPU memory to take. The default is 256 MiB, or two of the largest experts.
    pub budget: Option<u64>,
    /// Sends every expert for every call, even if it is still there.
    pub no_resident: bool,
    /// For each layer, how many of the tensors in a row are its own. One router chooses for all of
    /// them, and an expert is cached with all its tensors. By default each tensor is a layer.
    pub tensors_per_layer: Vec<usize>,
    /// The most bytes that one bank may have, where kernels reach less than a storage binding does.
    pub largest_bank: Option<u64>,
    /// Whether an id of -1 stands for no expert, and gets the slot -1.
    pub allows_padding: bool,
}

/// Where one tensor's cached experts are: slot `n` begins `n * stride` bytes into the buffer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExpertBank {
    /// Layers of like shape share it.
    pub buffer: Buffer,
    /// The size of one expert, unless the budget is too small for one of each shape.
    pub stride: u64,
    /// The number of slots, which is the same for all of a layer's tensors.
    pub slots: u32,
}

/// Where 32-bit integers begin.
#[derive(Clone, Debug)]
pub enum Integers {
    /// In coherent memory that the CPU has mapped, which saves a copy.
    Mapped(*mut i32),
    /// In a buffer, at an offset that is a multiple of 4.
    Buffer(Buffer, u64),
}

// SAFETY: it is only a description; the unsafe call that takes it answers for the memory.
unsafe impl Send for Integers {}
// SAFETY: as above.
unsafe impl Sync for Integers {}

/// One router's choices for a batch, which may have yet to be computed.
#[derive(Clone, Debug)]
pub struct ExpertFetch {
    /// Whose router it is.
    pub layer: usize,
    /// The batch.
    pub tokens: u32,
    /// The choices of each token.
    pub experts_per_token: u32,
    /// The choices.
    pub ids: Integers,
    /// The integers from one token's ids to the next's, or 0 if there are no gaps.
    pub ids_stride: u32,
    /// Gets each id's slot, with no gaps.
    pub slots: Integers,
    /// How many of the layer's tensors are sent first, and are there at [`Fetched::early`].
    pub early_tensors: usize,
    /// Null, or in mapped memory a score for each token and each expert of the next layer, such as
    /// that layer's router gives for this layer's input. The best are sent while the link is idle.
    pub next_scores: *const f32,
    /// Null, or mapped memory like `slots` and apart from it. By [`Fetched::hits`] it gets the slot of
    /// each id whose expert is on the GPU already, and -1 for the others.
    pub hit_slots: *mut i32,
}

// SAFETY: as for `Integers`.
unsafe impl Send for ExpertFetch {}
// SAFETY: as above.
unsafe impl Sync for ExpertFetch {}

/// When a fetch's experts may be read.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Fetched {
    /// The hit slots are written, and their experts are there. With no hit slots it is `early`.
    pub hits: Point,
    /// The slot numbers and the early tensors are there. With no early tensors it is `ready`.
    pub early: Point,
    /// Everything is there.
    pub ready: Point,
    /// Whether to flush a point before submitting a wait for it. That is so where the copies share
    /// the compute queue, and while the fetch follows work of Sluice's that is in no queue yet.
    pub needs_flush: bool,
}

/// What the calls so far have sent and saved. Each call counts an expert once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExpertStats {
    /// The GPU memory that was taken.
    pub gpu_bytes: u64,
    /// Experts that were resident, or on their way, when they were asked for.
    pub hits: u64,
    /// Experts that were sent then.
    pub misses: u64,
    /// The copies that were made, with neighbours merged.
    pub copies: u64,
    /// Their bytes.
    pub sent_bytes: u64,
    /// What sending all of the layer's experts for each call would have taken beyond the misses.
    pub saved_bytes: u64,
    /// Experts that were sent on a guess.
    pub guesses: u64,
    /// Those of them that the next fetch asked for. They are among the hits.
    pub right_guesses: u64,
    /// The time from each fetch's ids being there until its experts were.
    pub waited: Duration,
}
