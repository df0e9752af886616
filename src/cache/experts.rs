//! The expert cache's handle.

use std::sync::Arc;
use std::time::Duration;

use ash::vk::BufferUsageFlags as Usage;
use parking_lot::Mutex;

use super::contents::Contents;
use super::matmul_loader::{MatmulLoader, PlacedExpert, TensorUse};
use super::pools::{Banks, Pools};
use super::residents::Residents;
use super::server::Server;
use super::types::{ExpertBank, ExpertFetch, ExpertStats, ExpertTensor, ExpertsConfig, Fetched};
use crate::error::{Result, error};
use crate::gpu::{Buffer, Point};
use crate::order::{Bypass, Scheduler};
use crate::ram::KeptInRam;
use crate::transfer::Transfers;

const STATS_PATIENCE: Duration = Duration::from_secs(1);

/// Tensors of experts in host memory, and a cache of them in GPU memory.
///
/// Dropping it waits for the copies that can finish without the host. Fetches that cannot be
/// served yet become void.
pub struct Experts {
    pub(super) transfers: Arc<Transfers>,
    pub(super) pools: Arc<Pools>,
    config: ExpertsConfig,
    /// Locked before `contents`.
    users: Mutex<Users>,
    contents: Arc<Mutex<Contents>>,
    last_stats: Mutex<ExpertStats>,
    _kept: KeptInRam,
}

/// The two ways into the cache, of which one at a time holds slots.
struct Users {
    /// Started by the first fetch.
    server: Option<Arc<Server>>,
    loader: MatmulLoader,
    /// The points of Sluice's own jobs that a fetch may wait for, while those are in no queue yet.
    unsubmitted: Vec<Point>,
}

impl Experts {
    /// # Safety
    /// See [`crate::Device::create_experts_in`].
    pub(crate) unsafe fn new(
        transfers: &Arc<Transfers>,
        tensors: &[ExpertTensor],
        config: &ExpertsConfig,
        allocate: &mut dyn FnMut(u64) -> Result<Buffer>,
    ) -> Result<Self> {
        transfers.scheduler.check_usable()?;
        let gpu = &transfers.scheduler.gpu;
        let pools = Pools::new(gpu, tensors, config, Banks::OneForEachTensor, &mut |size| {
            let buffer = allocate(size)?;
            buffer.check_range(gpu, 0, size, Usage::TRANSFER_DST).map(|()| buffer)
        })?;
        // SAFETY: the caller's contract.
        unsafe { Self::in_pools(transfers, Arc::new(pools), config) }
    }

    /// # Safety
    /// As for `new`.
    pub(super) unsafe fn in_pools(
        transfers: &Arc<Transfers>,
        pools: Arc<Pools>,
        config: &ExpertsConfig,
    ) -> Result<Self> {
        let loader = MatmulLoader::new(transfers, &pools, !config.no_resident);
        let mut kept = KeptInRam::new(&transfers.sources.ram, false);
        pools
            .tensors
            .iter()
            .try_for_each(|it| kept.add(it.weight.data, it.weight.size, it.expert_count))?;
        let residents = (kept.has_files() && !config.no_resident)
            .then(|| Residents::new(&transfers.sources.ram, &pools));
        let contents = Contents::new(&pools, residents);
        Ok(Self {
            last_stats: Mutex::new(contents.stats),
            transfers: transfers.clone(),
            config: config.clone(),
            contents: Arc::new(Mutex::new(contents)),
            users: Mutex::new(Users { server: None, loader, unsubmitted: Vec::new() }),
            pools,
            _kept: kept,
        })
    }

    /// What has been sent and saved so far. While the cache's thread is held up, as by a queue that
    /// the caller has locked, it gives the last call's figures.
    pub fn stats(&self) -> Result<ExpertStats> {
        self.transfers.scheduler.check_usable()?;
        let current = self.contents.try_lock_for(STATS_PATIENCE).map(|contents| contents.stats);
        let mut last = self.last_stats.lock();
        *last = current.unwrap_or(*last);
        Ok(*last)
    }

    /// Where a tensor's cached experts are. That never changes.
    pub fn bank(&self, tensor: usize) -> Result<&ExpertBank> {
        let layer = &self.pools.layers[self.pools.layer_of(tensor)?];
        Ok(&self.pools.banks[layer.pool][tensor - layer.tensors.start])
    }

    /// Once `after` is reached, reads the ids, sends the experts that are absent and writes the slot
    /// numbers. It returns at once. The experts keep their slots until [`Experts::release`].
    ///
    /// Fetches are served in order. An id that names no expert gets slot 0, and makes the points void.
    ///
    /// # Safety
    /// Mapped memory must be valid until `ready` is reached, and from `after` on be used by nothing
    /// else until `hits` is, or for the slot numbers `early`. What the GPU wrote there must be visible to
    /// the host by `after`.
    pub unsafe fn fetch(&self, fetch: &ExpertFetch, after: Point) -> Result<Fetched> {
        let scheduler = &self.transfers.scheduler;
        scheduler.check_point(after)?;
        let server = self.server()?;
        let Users { loader, unsubmitted, .. } = &mut *self.users.lock();
        let earlier =
            if loader.is_idle() { Vec::new() } else { loader.hand_over(&mut self.contents.lock()) };
        let fetched = server.fetch(fetch, None, after, earlier.clone())?;
        // Such a job may need the compute queue, where it must come before a wait for this fetch.
        unsubmitted.extend(earlier.into_iter().chain([after]));
        scheduler.keep_unsubmitted(unsubmitted);
        Ok(Fetched { needs_flush: fetched.needs_flush || !unsubmitted.is_empty(), ..fetched })
    }

    /// Starts it if there is none.
    pub(super) fn server(&self) -> Result<Arc<Server>> {
        let start = || Server::start(&self.transfers, &self.pools, &self.contents, &self.config);
        match &mut self.users.lock().server {
            Some(server) => Ok(server.clone()),
            none => Ok(none.insert(start()?).clone()),
        }
    }

    /// Lets the slots of the layer's oldest fetch be used again from `done` on.
    ///
    /// Any fetch or matmul that is called after this may wait for `done`, so that must not depend on
    /// one. A semaphore of the host's must live as long as the experts.
    pub fn release(&self, layer: usize, done: Point) -> Result<()> {
        self.transfers.scheduler.check_point(done)?;
        self.pools.layer(layer)?;
        let Users { server, unsubmitted, .. } = &mut *self.users.lock();
        match server {
            Some(server) => server.release(layer, done).map(|()| unsubmitted.push(done)),
            None => Err(error!(InvalidState, "layer {layer} has no fetch to release")),
        }
    }

    pub(crate) fn belongs_to(&self, scheduler: &Arc<Scheduler>) -> bool {
        Arc::ptr_eq(&self.transfers.scheduler, scheduler)
    }

    pub(crate) fn tensor(&self, index: usize) -> Result<&ExpertTensor> {
        self.pools.layer_of(index).map(|_| &self.pools.tensors[index])
    }

    /// See [`MatmulLoader::load`].
    pub(crate) fn load(
        &self,
        wanted: &TensorUse<'_>,
        read: impl FnMut(&[PlacedExpert<'_>], &[Point]) -> Result<Vec<Point>>,
    ) -> Result<()> {
        let Users { server, loader, .. } = &mut *self.users.lock();
        if let Some(server) = server {
            loader.inherit(server.hand_over()?);
        }
        loader.load(&mut self.contents.lock(), wanted, read)
    }
}

impl Drop for Experts {
    fn drop(&mut self) {
        if self.transfers.scheduler.gpu.process.is_current() {
            let Users { server, loader, .. } = self.users.get_mut();
            server.iter().for_each(|server| server.close());
            loader.wind_down();
        }
    }
}
