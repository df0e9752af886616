//! Finds the files behind a model's mapped weights, and gives each GPU a RAM cache for them.
//!
//! Contexts come and go, and filling takes seconds. So the cache lasts until ggml frees the model's
//! buffers, and the devices of all contexts share it.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use sluice::{DeviceConfig, KeptInRam, Log, LogLevel, RamInfo, WeightFile};

use crate::failure::Result;
use crate::ggml::{Buffer, Ggml, Tensor};
use crate::layer::Gpu;
use crate::messages::Obstacle;
use crate::ring::GpuBuffer;
use crate::{messages, plan, settings};

/// One of ggml's buffers that lies in a file's mapping.
struct MappedBuffer {
    /// They keep its weights.
    tiers: Vec<Arc<RamTier>>,
    _file: WeightFile,
}

static BUFFERS: Mutex<BTreeMap<Buffer, MappedBuffer>> = Mutex::new(BTreeMap::new());

/// One GPU's RAM cache. The fields are dropped in this order, so that each outlives its users.
pub struct RamTier {
    kept: Mutex<HashMap<Tensor, (Buffer, KeptInRam)>>,
    /// It only owns the cache, and moves nothing.
    owner: sluice::Device,
    /// Makes ggml keep the Vulkan device.
    anchor: Arc<GpuBuffer>,
}

/// Has those of the weights that are mapped from files kept in the GPU's RAM cache, beside their
/// pages, which llama.cpp's CPU reads. `None` if there are none, or they stay ordinary memory.
///
/// # Safety
/// The weights must be alive, and have their bytes.
pub unsafe fn keep(
    ggml: &Ggml,
    gpu: &Weak<Gpu>,
    new_anchor: impl Fn() -> Result<Arc<GpuBuffer>, Obstacle>,
    weights: impl Iterator<Item = Tensor>,
) -> Option<Arc<RamTier>> {
    let (mut buffers, mut unmapped, mut found) = (BUFFERS.lock(), Vec::new(), None);
    for weight in weights {
        // SAFETY: the caller's contract. llama.cpp keeps a mapping for as long as its buffers.
        unsafe {
            let (Some(buffer), bytes) =
                (ggml.location(weight).buffer, plan::bytes_of(ggml, weight))
            else {
                continue;
            };
            if !buffers.contains_key(&buffer) && !unmapped.contains(&buffer) {
                let file = WeightFile::mapped_at(bytes.data).map_err(warn).unwrap_or_default();
                match file.filter(|_| ggml.on_free(buffer, forget)) {
                    Some(_file) => {
                        _ = buffers.insert(buffer, MappedBuffer { tiers: vec![], _file })
                    }
                    None => unmapped.push(buffer),
                }
            }
            if !buffers.contains_key(&buffer) {
                continue;
            }
            let tier = match found.take().or_else(|| RamTier::find(&buffers, gpu)) {
                Some(tier) => tier,
                None => RamTier::new(new_anchor().map_err(warn).ok()?).map_err(warn).ok()?,
            };
            let tiers = &mut buffers.get_mut(&buffer)?.tiers;
            if !tiers.iter().any(|known| Arc::ptr_eq(known, &tier)) {
                tiers.push(tier.clone());
            }
            if let Entry::Vacant(place) = tier.kept.lock().entry(weight) {
                let mut kept = KeptInRam::new(tier.owner.ram_cache(), true);
                _ = kept.add(bytes.data, bytes.size, ggml.extents(weight)[2] as u64).map_err(warn);
                place.insert((buffer, kept));
            }
            found = Some(tier);
        }
    }
    found
}

fn warn(cause: impl std::fmt::Display) {
    messages::say_once(format_args!("{cause}; mapped weights go on without a RAM cache"));
}

extern "C" fn forget(buffer: Buffer) {
    // A tier's end frees a buffer too, so it comes after the lock's.
    let mapped = BUFFERS.lock().remove(&buffer);
    for tier in mapped.iter().flat_map(|mapped| &mapped.tiers) {
        tier.kept.lock().retain(|_, (own, _)| *own != buffer);
    }
}

/// Ends the caches' threads, for an exit.
pub fn forget_all() {
    let all = BUFFERS.try_lock().map(|mut all| std::mem::take(&mut *all));
    drop(all);
}

impl RamTier {
    fn find(buffers: &BTreeMap<Buffer, MappedBuffer>, gpu: &Weak<Gpu>) -> Option<Arc<Self>> {
        let mut all = buffers.values().flat_map(|buffer| &buffer.tiers);
        all.find(|tier| Arc::as_ptr(&tier.anchor.gpu) == gpu.as_ptr()).cloned()
    }

    fn new(anchor: Arc<GpuBuffer>) -> Result<Arc<Self>> {
        let (mut config, is_made) = (settings::small_device(), Arc::new(AtomicBool::new(false)));
        (config.ram_size, config.host_import) = (settings::get()?.ram, None);
        let shows_progress = is_made.clone();
        // Once it is made, an idle device has nothing to say but how its cache fills.
        config.log = Log::new(move |level, message| {
            if level != LogLevel::Info || shows_progress.load(Ordering::Relaxed) {
                messages::say_once(message);
            }
        });
        // SAFETY: the anchor keeps the device.
        let owner = unsafe { anchor.gpu.adopt(&config) }?;
        is_made.store(true, Ordering::Relaxed);
        Ok(Arc::new(Self { kept: Mutex::default(), owner, anchor }))
    }

    /// Has a device use this cache. The tier must outlive that device.
    pub fn lend_to(&self, config: &mut DeviceConfig) {
        config.ram_cache = Some(self.owner.ram_cache().clone());
    }

    pub fn info(&self) -> RamInfo {
        self.owner.ram_cache().info()
    }

    /// Says whether the CPU may still compute with these weights. If not, the cache may take the place
    /// of their pages.
    pub fn set_read_by_cpu(&self, weights: &[Tensor], is_read: bool) {
        let mut all = self.kept.lock();
        for weight in weights {
            all.get_mut(weight).into_iter().for_each(|(_, kept)| kept.set_read_by_host(is_read));
        }
    }

    /// For weights that [`Self::set_read_by_cpu`] is given together.
    pub fn are_read_by_cpu(&self, weights: &[Tensor]) -> bool {
        let all = self.kept.lock();
        weights.iter().find_map(|it| all.get(it)).is_none_or(|(_, kept)| kept.is_read_by_host())
    }

    pub fn are_in_page_cache(&self, weights: &[Tensor]) -> bool {
        let all = self.kept.lock();
        weights.iter().filter_map(|it| all.get(it)).all(|(_, kept)| kept.is_in_page_cache())
    }
}
