//! The way into the cache for the feed-forward block, whose ids are on the GPU.
//!
//! Such a cache keeps all of an expert's tensors in one slot of one bank, so that one binding reaches them.

use std::ops::Range;
use std::sync::Arc;

use super::experts::Experts;
use super::pools::{Banks, Pools};
use super::turns::Turns;
use super::types::{ExpertStats, ExpertTensor, ExpertsConfig};
use super::whole::WholeLayers;
use crate::error::Result;
use crate::gpu::{Buffer, Placement};
use crate::transfer::Transfers;

/// The slots in which a layer's experts can be.
pub(crate) struct Slots {
    pub buffer: Buffer,
    pub bytes: Range<u64>,
    pub stride: u64,
    pub count: u32,
}

pub(crate) enum Supply {
    /// The budget holds every expert, so the CPU need not see the ids.
    Whole(Box<WholeLayers>),
    Fetched(Box<Turns>),
}

impl Supply {
    /// # Safety
    /// See [`crate::Device::create_experts`].
    pub unsafe fn new(
        transfers: &Arc<Transfers>,
        tensors: &[ExpertTensor],
        config: &ExpertsConfig,
    ) -> Result<Self> {
        transfers.scheduler.check_usable()?;
        let gpu = &transfers.scheduler.gpu;
        let mut allocate = |size| Buffer::allocate(gpu, size, Placement::DeviceExact);
        let pools = Arc::new(Pools::new(gpu, tensors, config, Banks::OneForAll, &mut allocate)?);
        // SAFETY: the caller's contract.
        unsafe {
            match WholeLayers::new(transfers, &pools) {
                Some(whole) => Ok(Self::Whole(Box::new(whole))),
                None => Ok(Self::Fetched(Box::new(Turns::new(Experts::in_pools(
                    transfers, pools, config,
                )?)?))),
            }
        }
    }

    pub fn stats(&self) -> Result<ExpertStats> {
        match self {
            Self::Whole(whole) => Ok(whole.stats),
            Self::Fetched(turns) => turns.experts.stats(),
        }
    }

    pub fn slots(&self, index: usize) -> Slots {
        let (pools, slots) = match self {
            Self::Whole(whole) => (&whole.pools, whole.slots_of(index)),
            Self::Fetched(turns) => {
                let pools = &turns.experts.pools;
                (pools, 0..pools.slots_for(&pools.layers[index]))
            }
        };
        let bank = &pools.banks[pools.layers[index].pool][0];
        let [start, end] = [slots.start, slots.end].map(|slot| u64::from(slot) * bank.stride);
        let (buffer, count) = (bank.buffer.clone(), slots.end - slots.start);
        Slots { buffer, bytes: start..end, stride: bank.stride, count }
    }
}
