//! Pools with a slot for every expert: a layer is sent once, whole, and an expert's slot follows from its id.

use std::ops::Range;
use std::sync::Arc;

use super::pools::{Layer, Part, Pools};
use super::types::ExpertStats;
use crate::error::Result;
use crate::gpu::{Buffer, Point};
use crate::order::After;
use crate::ram::KeptInRam;
use crate::transfer::{Direction, Request, Transfers};

pub(crate) struct WholeLayers {
    pub(super) pools: Arc<Pools>,
    pub(super) stats: ExpertStats,
    transfers: Arc<Transfers>,
    first_slots: Vec<u32>,
    /// For each layer that has been sent, when it is there.
    ready: Vec<Option<Point>>,
    /// The pinned memory under the tensors, which the host may give up first.
    pinned: Arc<Vec<Buffer>>,
    _open_files: KeptInRam,
}

impl WholeLayers {
    /// `None` if some pool is too small.
    ///
    /// # Safety
    /// See [`crate::Device::create_experts`].
    pub(super) unsafe fn new(transfers: &Arc<Transfers>, pools: &Arc<Pools>) -> Option<Self> {
        let mut taken = vec![0; pools.banks.len()];
        let take = |layer: &Layer| {
            taken[layer.pool] += layer.experts;
            (taken[layer.pool] <= pools.slots_for(layer)).then(|| taken[layer.pool] - layer.experts)
        };
        let first_slots = pools.layers.iter().map(take).collect::<Option<_>>()?;
        let (mut files, mut pinned) = (KeptInRam::new(&transfers.sources.ram, false), Vec::new());
        for weight in pools.tensors.iter().map(|tensor| tensor.weight) {
            files.open_files(weight.data, weight.size);
            pinned.extend(
                transfers.sources.pinned_parts(weight.data, weight.size).into_iter().map(|it| it.0),
            );
        }
        Some(Self {
            pools: pools.clone(),
            stats: ExpertStats { gpu_bytes: pools.gpu_bytes(), ..ExpertStats::default() },
            transfers: transfers.clone(),
            first_slots,
            ready: vec![None; pools.layers.len()],
            pinned: Arc::new(pinned),
            _open_files: files,
        })
    }

    pub(super) fn slots_of(&self, layer: usize) -> Range<u32> {
        self.first_slots[layer]..self.first_slots[layer] + self.pools.layers[layer].experts
    }

    /// Sends the layer, unless it has been sent and no read has failed. Gives when it is there.
    pub fn send(&mut self, index: usize) -> Result<Point> {
        let (layer, earlier) = (&self.pools.layers[index], self.ready[index]);
        if let Some(ready) = earlier.filter(|&it| self.transfers.scheduler.why_void(it).is_none()) {
            return Ok(ready);
        }
        let part = |(slot, expert)| Part { expert, slot, bytes: 0..layer.expert_size };
        let parts: Vec<_> = self.slots_of(index).zip(0..).map(part).collect();
        let uploads = self.pools.uploads(layer, &parts);
        let request = Request {
            owner: Some(self.pinned.clone() as _),
            reason: After::LastUsers,
            ..Request::new(Direction::Upload, &uploads, earlier.as_slice())
        };
        // SAFETY: the creator keeps the tensors valid and unchanged.
        let ready = unsafe { self.transfers.enqueue(&request) }?;
        self.ready[index] = Some(ready);
        self.stats.misses += u64::from(layer.experts);
        self.stats.copies += uploads.len() as u64;
        self.stats.sent_bytes += u64::from(layer.experts) * layer.expert_size;
        Ok(ready)
    }
}

impl Drop for WholeLayers {
    fn drop(&mut self) {
        if self.transfers.scheduler.gpu.process.is_current() {
            let uploads: Vec<_> = self.ready.iter().flatten().copied().collect();
            self.transfers.scheduler.wind_down(&uploads, &[]);
        }
    }
}
