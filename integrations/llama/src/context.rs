//! What belongs to one of llama.cpp's contexts: its uploader, its line at start-up and its report.
//!
//! A context replaces its scheduler now and then, but keeps its backends. So it is known by its
//! first backend, and ends with the last scheduler that has this.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use parking_lot::Mutex;

use crate::cache::Caches;
use crate::device::ProvenDevice;
use crate::ggml::Backend;
use crate::mapped::{self, RamTier};
use crate::messages::{self, Obstacle};
use crate::report::Report;
use crate::settings;
use crate::uploader::Uploader;

/// After each router the link rests until the first pieces are staged, and this keeps those small.
const STAGING_FOR_EXPERTS: u64 = 64 << 20;

static CONTEXTS: Mutex<BTreeMap<Backend, Weak<Mutex<Context>>>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
pub struct Context {
    /// The name of its Vulkan device.
    name: String,
    pub uploader: Option<Uploader>,
    pub report: Report,
    pub caches: Caches,
    last_report: Option<Instant>,
    /// Whether a cache serves its graphs, or is expected to.
    expects_cache: bool,
    /// What was said at start-up. A context that only sizes a model says nothing.
    said: Option<Result<(), Obstacle>>,
    /// Whether llama.cpp keeps experts on the GPU itself, which makes its own copies of them cheap.
    pub has_own_expert_cache: bool,
    /// Whether the layer has been shown which of the weights are pinned.
    pub has_found_pinned_memory: bool,
}

impl Context {
    pub fn of(backend: Backend, name: String) -> Arc<Mutex<Self>> {
        let mut all = CONTEXTS.lock();
        all.retain(|_, context| context.strong_count() > 0);
        all.get(&backend).and_then(Weak::upgrade).unwrap_or_else(|| {
            let context = Arc::new(Mutex::new(Self::default()));
            context.lock().name = name;
            all.insert(backend, Arc::downgrade(&context));
            context
        })
    }

    pub fn has_said_anything(&self) -> bool {
        self.said.is_some() || (self.expects_cache && !self.has_own_expert_cache)
    }

    pub fn expect_cache(&mut self) {
        self.expects_cache = true;
        end_all_at_exit();
    }

    pub fn has_announced_work(&self) -> bool {
        self.said == Some(Ok(()))
    }

    /// Gives the report this cause, unless bytes have moved.
    pub fn note_failure(&mut self, obstacle: Obstacle) {
        self.said = Some(Err(obstacle));
    }

    pub fn announce(&mut self, work: &str) {
        messages::announce(&format!("{}: {work}", self.name));
        self.said = Some(Ok(()));
        end_all_at_exit();
    }

    /// Lets a program that runs for long show its report as it goes.
    pub fn report_if_due(&mut self) {
        let Some(interval) = settings::get().ok().and_then(|it| it.report_interval) else { return };
        if self.last_report.get_or_insert_with(Instant::now).elapsed() >= interval {
            self.last_report = Some(Instant::now());
            self.caches.report();
        }
    }

    /// The graphs that llama.cpp's expert cache serves have none of its experts in host memory.
    fn true_cause(&self, obstacle: Obstacle) -> Obstacle {
        let is_idle = matches!(obstacle, Obstacle::NoHostWeights | Obstacle::NothingOffloaded);
        if is_idle && self.has_own_expert_cache { Obstacle::OwnExpertCache } else { obstacle }
    }

    pub fn explain(&mut self, obstacle: Obstacle) {
        let obstacle = self.true_cause(obstacle);
        messages::explain(&obstacle);
        self.said = Some(Err(obstacle));
        end_all_at_exit();
    }

    /// Starts Sluice's threads and takes its staging memory, unless that has been done.
    ///
    /// # Safety
    /// The device must be alive, and be this context's.
    pub unsafe fn prepare(
        &mut self,
        device: &ProvenDevice,
        is_for_experts: bool,
        ram: Option<Arc<RamTier>>,
    ) -> Result<(), Obstacle> {
        if self.uploader.is_none() {
            let mut config = settings::device_config();
            if is_for_experts {
                settings::limit_staging(&mut config, STAGING_FOR_EXPERTS);
            }
            // SAFETY: the caller's contract.
            let made = Uploader::new(unsafe { device.anchor() }?, ram, config);
            let made = made.map_err(|cause| Obstacle::UnusableDevice(cause.to_string()))?;
            self.uploader.insert(made).time_splits();
        }
        Ok(())
    }

    fn end(&mut self) {
        let (uploader, report) = (self.uploader.take(), std::mem::take(&mut self.report));
        let mut caches = std::mem::take(&mut self.caches);
        if caches.is_in_use() {
            caches.report();
        } else if std::mem::take(&mut self.expects_cache) {
            self.said.get_or_insert(Ok(()));
        }
        let Some(said) = self.said.take() else { return };
        match uploader.filter(|uploader| uploader.device.stats().uploaded_bytes > 0) {
            Some(uploader) if messages::wants_report() => {
                uploader.gpu().give_back_spare_memory();
                report.say(&self.name, &uploader.device, uploader.ram.as_deref());
            }
            Some(_) => {}
            None if caches.is_in_use() => {}
            None => {
                let idle = match report.passes {
                    0 => Obstacle::NothingOffloaded,
                    _ => Obstacle::NoRoomToPrefetch,
                };
                messages::report_nothing_moved(&self.true_cause(said.err().unwrap_or(idle)));
            }
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.end();
    }
}

/// Ends Sluice's threads before the exit handlers that are known by now take the driver away.
fn end_all_at_exit() {
    static PROCESS: OnceLock<u32> = OnceLock::new();
    extern "C" fn end_all() {
        // A forked child has neither those threads nor the use of the GPU.
        if PROCESS.get() != Some(&std::process::id()) {
            return;
        }
        // A lock that is held may be this thread's own, if it exits from a signal handler.
        let all = CONTEXTS.try_lock().map(|all| all.values().filter_map(Weak::upgrade).collect());
        let all: Vec<_> = all.unwrap_or_default();
        all.iter().filter_map(|context| context.try_lock()).for_each(|mut context| context.end());
        mapped::forget_all();
    }
    if PROCESS.set(std::process::id()).is_ok() {
        // SAFETY: the library is never unloaded.
        unsafe { libc::atexit(end_all) };
    }
}
