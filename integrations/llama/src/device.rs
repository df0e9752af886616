//! What the plug-in knows of each of ggml's Vulkan devices, for all of its contexts.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use sluice::TransferQueue;

use crate::budget::Budget;
use crate::ggml::{Arena, Backend, Device, Ggml, Tensor};
use crate::layer::{self, Gpu};
use crate::mapped::{self, RamTier};
use crate::messages::{self, Obstacle};
use crate::ring::GpuBuffer;
use crate::{placement, proof, settings};

const ANCHOR_SIZE: u64 = 256;

/// A device on which the proof has held.
pub struct ProvenDevice {
    ggml: &'static Ggml,
    device: Device,
    pub gpu: Weak<Gpu>,
    pub queue: TransferQueue,
    pub budget: Budget,
}

static VERDICTS: Mutex<BTreeMap<Device, Result<Arc<ProvenDevice>, Obstacle>>> =
    Mutex::new(BTreeMap::new());

/// # Safety
/// The device must be alive.
unsafe fn allocate_anchor(ggml: &'static Ggml, device: Device) -> Result<Arc<GpuBuffer>, Obstacle> {
    // SAFETY: the caller's contract.
    unsafe { GpuBuffer::allocate(ggml, device, ANCHOR_SIZE) }.map(Arc::new).ok_or_else(|| {
        let cause =
            layer::refusal().unwrap_or("a buffer of ggml's cannot be made and found in Vulkan");
        if layer::has_seen_ggml() {
            Obstacle::UnusableDevice(cause.to_owned())
        } else {
            Obstacle::NoLayer
        }
    })
}

impl ProvenDevice {
    /// Runs the proof, the first time that a device is asked for.
    ///
    /// # Safety
    /// The backends must be alive.
    pub unsafe fn of(
        ggml: &'static Ggml,
        vulkan: Backend,
        cpu: Backend,
    ) -> Result<Arc<Self>, Obstacle> {
        // SAFETY: the caller's contract.
        let device = unsafe { (ggml.backend_get_device)(vulkan) };
        let mut verdicts = VERDICTS.lock();
        // A backend that was unloaded and loaded again may have a new device at the same address.
        verdicts.retain(|_, verdict| {
            !verdict.as_ref().is_ok_and(|known| known.gpu.strong_count() == 0)
        });
        // SAFETY: the caller's contract.
        let prove = || unsafe {
            let limit = settings::get().map_err(Obstacle::BadSetting)?.budget;
            let anchor = allocate_anchor(ggml, device)?;
            let gpu = Arc::downgrade(&anchor.gpu);
            let (queue, kind) = proof::prove(ggml, vulkan, cpu, anchor)?;
            let name = ggml.name_of(vulkan);
            let budget = Budget::new(ggml, device, limit, placement::margin(&name), kind);
            messages::tell_doctor(
                "proof",
                "ok",
                format_args!("on {name}, a test graph gives the same bytes through Sluice"),
                None,
            );
            Ok(Arc::new(Self { ggml, device, gpu, queue, budget }))
        };
        verdicts.entry(device).or_insert_with(prove).clone()
    }

    /// # Safety
    /// The device must be alive.
    pub unsafe fn anchor(&self) -> Result<Arc<GpuBuffer>, Obstacle> {
        // SAFETY: the caller's contract.
        unsafe { allocate_anchor(self.ggml, self.device) }
    }

    /// See [`mapped::keep`].
    ///
    /// # Safety
    /// The device and the weights must be alive, and the weights have their bytes.
    pub unsafe fn keep_in_ram(
        &self,
        weights: impl Iterator<Item = Tensor>,
    ) -> Option<Arc<RamTier>> {
        // SAFETY: the caller's contract.
        unsafe { mapped::keep(self.ggml, &self.gpu, || self.anchor(), weights) }
    }

    /// With several GPUs, ggml pins host memory for each only when it first copies from there. So it is
    /// given a few bytes of each of these weights' buffers to copy, and the layer sees what it pins.
    ///
    /// # Safety
    /// The backend must be this device's, and in no other use. The weights must have their bytes.
    pub unsafe fn reveal_pinned_memory(
        &self,
        vulkan: Backend,
        weights: impl Iterator<Item = Tensor>,
    ) -> Result<(), Obstacle> {
        let ggml = self.ggml;
        let Some(arena) = Arena::new(ggml) else { return Ok(()) };
        // SAFETY: the caller's contract, and the copies end before their target goes.
        unsafe {
            let (anchor, target) = (self.anchor()?, arena.floats([1; 4]));
            ggml.set_location(target, anchor.location_at(0));
            let sources: BTreeMap<_, _> =
                weights.map(|weight| (ggml.location(weight).buffer, weight)).collect();
            for source in sources.into_values() {
                let size = (ggml.nbytes)(source).min((ggml.nbytes)(target));
                (ggml.backend_tensor_set_async)(vulkan, target, (ggml.get_data)(source), 0, size);
                (ggml.backend_synchronize)(vulkan);
            }
        }
        Ok(())
    }

    /// Leaves the device to llama.cpp for good.
    pub fn step_aside(&self, obstacle: Obstacle) {
        messages::explain(&obstacle);
        VERDICTS.lock().insert(self.device, Err(obstacle));
    }
}
