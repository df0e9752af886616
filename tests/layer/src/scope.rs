//! What the instances of one test share: live settings, counts and errors.

use std::sync::{Arc, Weak};

use ash::vk;
use parking_lot::Mutex;

use crate::hardware::Heap;
use crate::settings::Settings;

#[derive(Default)]
pub struct Counts {
    pub submits_by_family: [u64; 3],
    pub waits_before_signal: u64,
    pub gpu_waits: u64,
    pub device_wait_idle: u64,
    pub live_objects: u64,
    pub faults: u64,
    pub ownership_transfers: u64,
    device_bytes: u64,
    peak_device_bytes: u64,
    host_bytes: u64,
    peak_host_bytes: u64,
    bar_bytes: u64,
}

impl Counts {
    pub fn named(&self, name: &str) -> Option<u64> {
        Some(match name {
            "submits" => self.submits_by_family.iter().sum(),
            "submits_family_0" => self.submits_by_family[0],
            "submits_family_1" => self.submits_by_family[1],
            "submits_family_2" => self.submits_by_family[2],
            "waits_before_signal" => self.waits_before_signal,
            "gpu_waits" => self.gpu_waits,
            "device_wait_idle" => self.device_wait_idle,
            "live_objects" => self.live_objects,
            "device_bytes" => self.device_bytes,
            "peak_device_bytes" => self.peak_device_bytes,
            "host_bytes" => self.host_bytes,
            "peak_host_bytes" => self.peak_host_bytes,
            "bar_bytes" => self.bar_bytes,
            "faults" => self.faults,
            "ownership_transfers" => self.ownership_transfers,
            _ => return None,
        })
    }

    pub fn bytes_in(&self, heap: Heap) -> u64 {
        match heap {
            Heap::Device => self.device_bytes - self.bar_bytes,
            Heap::Bar => self.bar_bytes,
            Heap::Host => self.host_bytes,
        }
    }

    fn tally(&mut self, heap: Heap, change: impl Fn(u64) -> u64) {
        let total = if heap == Heap::Host { &mut self.host_bytes } else { &mut self.device_bytes };
        *total = change(*total);
        if heap == Heap::Bar {
            self.bar_bytes = change(self.bar_bytes);
        }
        self.peak_device_bytes = self.peak_device_bytes.max(self.device_bytes);
        self.peak_host_bytes = self.peak_host_bytes.max(self.host_bytes);
    }
}

/// A device, as far as a change of settings acts on it.
pub trait Controlled: Send + Sync {
    /// Drops held work and ends the executor. Returns once forwarded work has finished.
    fn lose(&self);

    /// Has the executor look at the settings again.
    fn wake_executor(&self);
}

/// Its locks are leaves: nothing else is locked while one is held.
pub struct Scope {
    settings: Mutex<Settings>,
    pub counts: Mutex<Counts>,
    /// `None` while no session collects them.
    pub errors: Mutex<Option<Vec<String>>>,
    devices: Mutex<Vec<Weak<dyn Controlled>>>,
}

impl Scope {
    pub fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            settings: Mutex::new(settings),
            counts: Mutex::default(),
            errors: Mutex::default(),
            devices: Mutex::default(),
        })
    }

    pub fn settings(&self) -> Settings {
        *self.settings.lock()
    }

    pub fn change(&self, text: &str) -> Result<(), String> {
        let devices: Vec<_> = self.devices.lock().iter().filter_map(Weak::upgrade).collect();
        let mut settings = self.settings.lock();
        *settings = settings.with(text)?;
        // With no device to lose, the fault stays armed for the first submit.
        let lose_now = settings.lose_device.take_if(|n| *n == 0 && !devices.is_empty()).is_some();
        drop(settings);
        self.counts.lock().faults += u64::from(lose_now);
        for device in devices {
            if lose_now { device.lose() } else { device.wake_executor() }
        }
        Ok(())
    }

    pub fn add_device(&self, device: &Arc<impl Controlled + 'static>) {
        let mut devices = self.devices.lock();
        devices.retain(|known| known.strong_count() > 0);
        devices.push(Arc::downgrade(device) as _);
    }

    pub fn error(&self, message: String) {
        match &mut *self.errors.lock() {
            Some(errors) => errors.push(message),
            None => print_error(&message),
        }
    }

    /// Counts one call against a fault, and says whether this is the call that fails.
    pub fn fault_fires(&self, fault: fn(&mut Settings) -> &mut Option<u64>) -> bool {
        let fires = fault(&mut self.settings.lock())
            .take_if(|left| {
                *left = left.saturating_sub(1);
                *left == 0
            })
            .is_some();
        self.counts.lock().faults += u64::from(fires);
        fires
    }

    pub fn allocation_fault(&self) -> Result<(), vk::Result> {
        match self.fault_fires(|settings| &mut settings.fail_allocation) {
            true => Err(vk::Result::ERROR_OUT_OF_HOST_MEMORY),
            false => Ok(()),
        }
    }

    pub fn reserve(&self, heap: Heap, size: u64) -> Result<(), vk::Result> {
        let settings = self.settings();
        let mut counts = self.counts.lock();
        let (used, limit) = match heap {
            Heap::Device | Heap::Bar => (counts.device_bytes, settings.heap_limit),
            Heap::Host => (counts.host_bytes, settings.host_limit),
        };
        if counts.bytes_in(heap).saturating_add(size) > heap.size() || used + size > limit {
            return Err(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY);
        }
        counts.tally(heap, |bytes| bytes + size);
        Ok(())
    }

    pub fn release(&self, heap: Heap, size: u64) {
        self.counts.lock().tally(heap, |bytes| bytes - size);
    }
}

pub fn print_error(message: &str) {
    eprintln!("sluice-test-layer: error: {message}");
}
