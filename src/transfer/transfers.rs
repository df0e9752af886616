//! What all of a device's transfers share.

use std::sync::Arc;

use parking_lot::Mutex;

use super::CopyKernel;
use super::pinned_ranges::PinnedRanges;
use super::queue_selection::QueueSelection;
use super::sources::Sources;
use super::staging::Staging;
use super::stats::TransferStats;
use super::workers::Workers;
use crate::error::{Result, ensure};
use crate::order::Scheduler;
use crate::ram::RamCache;

pub(crate) struct TransferOptions {
    pub staging_size: Option<u64>,
    pub kernel: Option<CopyKernel>,
    pub ram_size: Option<u64>,
    /// Another device's, to use in place of one of that size.
    pub ram_cache: Option<RamCache>,
}

pub(crate) struct Transfers {
    pub scheduler: Arc<Scheduler>,
    pub queue: QueueSelection,
    pub workers: Arc<Workers>,
    pub sources: Sources,
    /// Whether the RAM cache is this device's own, and so closes with it.
    owns_ram: bool,
    pub(super) stats: Arc<Mutex<TransferStats>>,
}

impl Transfers {
    /// Starts no thread. The caller sets the queue and the workers next, and must close it.
    pub fn new(scheduler: Arc<Scheduler>, options: TransferOptions) -> Result<Arc<Self>> {
        let (gpu, available) = (&scheduler.gpu, CopyKernel::available());
        let kernel = options.kernel.unwrap_or(available[0]);
        ensure!(available.contains(&kernel), Unsupported, "this CPU cannot run the {kernel} copy");
        ensure!(
            options.ram_cache.as_ref().is_none_or(|it| it.is_on_the_device_of(gpu)),
            InvalidArgument,
            "the RAM cache belongs to another Vulkan device"
        );
        let owns_ram = options.ram_cache.is_none();
        let ram = options.ram_cache.unwrap_or_else(|| RamCache::new(gpu, options.ram_size));
        Ok(Arc::new(Self {
            queue: QueueSelection::new(&scheduler),
            workers: Workers::new(
                &scheduler,
                Staging::allocate(gpu, options.staging_size)?,
                kernel,
            ),
            sources: Sources { pinned: PinnedRanges::default(), ram },
            owns_ram,
            stats: Arc::default(),
            scheduler,
        }))
    }

    /// Cancels the jobs that have not started, waits for the rest, and ends every thread.
    pub fn close(&self) {
        self.scheduler.close();
        self.workers.close();
        if self.owns_ram {
            self.sources.ram.close();
        }
    }

    pub fn stats(&self) -> TransferStats {
        *self.stats.lock()
    }
}
