//! Which of the device's queues carries a transfer.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::region::Region;
use crate::error::{Result, error};
use crate::gpu::TransferQueue;
use crate::order::{QueueIndex, Scheduler};

pub(crate) struct QueueSelection {
    scheduler: Arc<Scheduler>,
    current: AtomicUsize,
}

impl QueueSelection {
    pub(super) fn new(scheduler: &Arc<Scheduler>) -> Self {
        Self { scheduler: scheduler.clone(), current: scheduler.compute_queue().into() }
    }

    pub fn current(&self) -> QueueIndex {
        self.current.load(Ordering::Acquire)
    }

    /// Applies to the calls that follow.
    pub fn set(&self, kind: TransferQueue) -> Result<()> {
        let gpu = &self.scheduler.gpu;
        let index =
            gpu.queues.iter().position(|&(offered, _)| offered == kind).ok_or_else(|| {
                let offered: Vec<_> = gpu.queues.iter().map(|(kind, _)| kind.to_string()).collect();
                let is_left_out = kind == TransferQueue::OtherFamily
                    && gpu.queues[0].0 == TransferQueue::Dedicated;
                let hint = if is_left_out {
                    ", and makes a graphics queue only if that is asked for with the device"
                } else {
                    ""
                };
                error!(
                    Unsupported,
                    "{} has no {kind} transfer queue; it offers {}{hint}",
                    gpu.adapter.name,
                    offered.join(", ")
                )
            })?;
        self.scheduler.start_queue(index)?;
        self.current.store(index, Ordering::Release);
        Ok(())
    }

    /// The current queue, or else the best one that all of the host's buffers allow. With `handovers`,
    /// exclusive buffers are borrowed from their queue family.
    pub(super) fn for_regions(
        &self,
        regions: &[Region<'_>],
        handovers: bool,
    ) -> Result<QueueIndex> {
        let (queues, chosen) = (&self.scheduler.gpu.queues, self.current());
        let allowed = |&index: &QueueIndex| {
            let family = queues[index].1.id.family;
            let mut sharings = regions.iter().map(|region| region.buffer.sharing());
            sharings.all(|s| if handovers { s.transfers_on(family) } else { s.is_open_to(family) })
        };
        let Some(index) = [chosen].into_iter().chain(0..queues.len()).find(allowed) else {
            return Err(error!(
                InvalidArgument,
                "no queue of Sluice's may use these buffers together; share them with family {}",
                queues[chosen].1.id.family
            ));
        };
        if index != chosen {
            self.scheduler.start_queue(index)?;
        }
        Ok(index)
    }
}
