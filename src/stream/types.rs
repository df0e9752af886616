//! What a host gives to a stream, and gets from it.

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
    /// The indices of the weights that get their room in turn, but no bytes until they are asked for:
    /// see [`super::Stream::request`]. `ring_buffers` must then have concurrent sharing.
    pub on_demand: Vec<usize>,
    /// Empty, or for each weight the bytes of a row, or 0. With that, a large weight streams in
    /// pieces and may exceed the budget. Only a matmul can then take it.
    /// An on-demand weight is never cut.
    pub row_sizes: Vec<u64>,
}

impl StreamConfig {
    /// The defaults under this budget.
    pub fn with_budget(budget: u64) -> Self {
        Self { budget: Some(budget), ..Self::default() }
    }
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
