//! What one context keeps of Sluice from pass to pass.

use std::sync::Arc;

use sluice::DeviceConfig;

use crate::failure::Result;
use crate::idle::IdleTimer;
use crate::layer::{ComputeQueue, Gpu, SplitTimer};
use crate::mapped::RamTier;
use crate::ring::GpuBuffer;

/// The fields are dropped in this order, so that each outlives its users.
pub struct Uploader {
    pub idle: IdleTimer,
    pub timer: Option<SplitTimer>,
    pub device: sluice::Device,
    pub queue: ComputeQueue,
    pub ram: Option<Arc<RamTier>>,
    /// Makes ggml keep the Vulkan device.
    anchor: Arc<GpuBuffer>,
}

impl Uploader {
    pub fn new(
        anchor: Arc<GpuBuffer>,
        ram: Option<Arc<RamTier>>,
        mut config: DeviceConfig,
    ) -> Result<Self> {
        ram.iter().for_each(|ram| ram.lend_to(&mut config));
        let gpu = &anchor.gpu;
        // SAFETY: the anchor keeps the device, and is dropped last.
        let (queue, device) = unsafe { (ComputeQueue::new(gpu)?, gpu.adopt(&config)?) };
        let idle = IdleTimer::new(gpu.clone())?;
        Ok(Self { idle, timer: None, device, queue, ram, anchor })
    }

    /// Puts ggml's splits in the trace, if one is being taken.
    pub fn time_splits(&mut self) {
        // SAFETY: the device has adopted this GPU, which the anchor keeps.
        self.timer = unsafe { SplitTimer::if_wanted(&self.anchor.gpu, &self.device) };
    }

    pub fn gpu(&self) -> &Arc<Gpu> {
        &self.anchor.gpu
    }
}

impl Drop for Uploader {
    fn drop(&mut self) {
        // SAFETY: the anchor keeps the device.
        unsafe { self.gpu().wait_for_compute_queue() };
        self.gpu().give_back_spare_memory();
    }
}
