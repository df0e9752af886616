//! What a host gives to a stream, and gets from it.

use std::ops::Range;

use crate::gpu::{Buffer, Point};

/// A weight in host memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Weight {
    /// Its first byte.
    pub data: *const u8,
    /// Its size in bytes.
    pub size: u64,
}

// SAFETY: a weight is only a description; the unsafe call that takes it answers for the memory.
unsafe impl Send for Weight {}
// SAFETY: as above.
unsafe impl Sync for Weight {}

impl Weight {
    pub(super) fn whole(&self) -> [Range<u64>; 1] {
        [Range { start: 0, end: self.size }]
    }
}

impl From<&[u8]> for Weight {
    fn from(bytes: &[u8]) -> Self {
        Self { data: bytes.as_ptr(), size: bytes.len() as u64 }
    }
}

/// How a stream may use GPU memory.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct StreamConfig {
    /// The most GPU memory to take. The default is the ring's size.
    pub budget: Option<u64>,
    /// The part of the budget that streams. The default is three times the largest weight and at
    /// least 256 MiB, or all of the budget if nothing may stay resident.
    pub ring_size: Option<u64>,
    /// Sends every weight on every pass, even if there is room to keep it.
    pub no_resident: bool,
    /// Prefetches nothing of a pass until its first weight is acquired.
    pub no_wrap: bool,
    /// Offsets are multiples of this power of two, and always fit for a storage buffer binding.
    pub alignment: Option<u64>,
    /// The host's own buffers, to be the whole ring. They count against the budget, and each must
    /// hold the largest weight.
    pub ring_buffers: Vec<Buffer>,
    /// The indices of the weights that get their room in turn, but no bytes until they are asked
    /// for: see [`crate::Stream::request`].
    pub on_demand: Vec<usize>,
    /// Empty, or for each weight the bytes of a row, or 0. With that, a large weight streams in
    /// pieces and may exceed the budget. Only a matmul can then take it.
    pub row_sizes: Vec<u64>,
}

/// Where an acquired weight is, until it is released.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WeightSlot {
    /// The buffer that holds it.
    pub buffer: Buffer,
    /// Its offset in that buffer.
    pub offset: u64,
    /// Its size in bytes.
    pub size: u64,
    /// The point from which it may be read.
    pub ready: Point,
}

/// What a stream has taken and done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamInfo {
    /// The budget in force.
    pub budget: u64,
    /// GPU memory taken by the ring.
    pub ring_bytes: u64,
    /// GPU memory taken by resident weights.
    pub resident_bytes: u64,
    /// The bytes that each pass sends after the first, with on-demand weights counted whole.
    pub bytes_per_pass: u64,
}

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

/// How experts may use GPU memory.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ExpertsConfig {
    /// The most GPU memory to take. The default is 256 MiB, or two of the largest experts.
    pub budget: Option<u64>,
    /// Sends every expert for every call, even if it is still there.
    pub no_resident: bool,
}

/// What the expert matmuls so far have sent and saved. Each call counts an expert once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExpertStats {
    /// The GPU memory that was taken.
    pub gpu_bytes: u64,
    /// Experts that were resident.
    pub hits: u64,
    /// Experts that were sent.
    pub misses: u64,
    /// The copies that those took, with neighbours merged.
    pub copies: u64,
    /// Their bytes.
    pub sent_bytes: u64,
    /// What sending the whole tensor for each call would have taken beyond that.
    pub saved_bytes: u64,
}
