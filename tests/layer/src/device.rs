//! A device's state, and the changes to it that several hooks share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ash::vk::{self, Handle};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::batch::Batch;
use crate::hardware::Role;
use crate::loader::Registry;
use crate::resources::Resources;
use crate::schedule::Schedule;
use crate::scope::{Controlled, Scope};
use crate::settings::Settings;

pub static DEVICES: Registry<Device> = Registry::new();

/// What a `VkQueue` of this layer points to.
#[repr(C)]
pub struct VirtualQueue {
    /// The loader writes its dispatch table here.
    pub loader_word: AtomicUsize,
    /// The queue's place among all of the device's.
    pub slot: usize,
    pub family: u32,
    pub index: u32,
    pub flags: vk::DeviceQueueCreateFlags,
    pub role: Role,
    pub threads_inside: AtomicUsize,
}

impl VirtualQueue {
    pub fn handle(&self) -> vk::Queue {
        vk::Queue::from_raw(std::ptr::from_ref(self) as u64)
    }
}

/// `resources` and `schedule` are never locked together.
pub struct Device {
    pub below: ash::Device,
    pub import_below: ash::ext::external_memory_host::DeviceFn,
    pub push_descriptor_below: ash::khr::push_descriptor::DeviceFn,
    pub map_memory2_below: ash::khr::map_memory2::DeviceFn,
    pub proc_addr_below: vk::PFN_vkGetDeviceProcAddr,
    pub scope: Arc<Scope>,
    pub advertised: Settings,
    pub memory: vk::PhysicalDeviceMemoryProperties,
    pub max_storage_range: u64,
    pub queues: Vec<VirtualQueue>,
    pub threads_waiting_idle: AtomicUsize,
    pub threads_submitting: AtomicUsize,
    pub has_refused_import: AtomicBool,
    pub resources: Mutex<Resources>,
    pub schedule: Mutex<Schedule>,
    /// Wakes the executor.
    pub has_work: Condvar,
    /// Wakes the application's waits.
    pub has_progressed: Condvar,
    pub executor: Mutex<Option<JoinHandle<()>>>,
}

impl Device {
    pub fn enqueue(&self, queue: &VirtualQueue, batches: Vec<Batch>) -> Result<(), vk::Result> {
        let mut schedule = self.schedule.lock();
        if schedule.lost {
            self.drain(&mut schedule);
            return Err(vk::Result::ERROR_DEVICE_LOST);
        }
        let (mut unreached, mut before_signal) = (0, false);
        for mut batch in batches {
            for wait in &mut batch.waits {
                let Some(semaphore) = schedule.semaphores.get_mut(&wait.semaphore) else {
                    continue;
                };
                if semaphore.binary {
                    semaphore.binary_waits += 1;
                    wait.value = semaphore.binary_waits;
                }
                unreached += u64::from(semaphore.value < wait.value);
                before_signal |= semaphore.highest_promised() < wait.value;
            }
            for signal in &mut batch.signals {
                let Some(semaphore) = schedule.semaphores.get_mut(&signal.semaphore) else {
                    continue;
                };
                if semaphore.binary {
                    signal.value = semaphore.highest_promised() + 1;
                }
                semaphore.pending.push(signal.value);
            }
            batch.arrived = Instant::now();
            schedule.queues[queue.slot].push_back(batch);
        }
        if !self.scope.settings().starves(queue.role, queue.index) {
            schedule.last_activity = Instant::now();
        }
        let mut counts = self.scope.counts.lock();
        counts.submits_by_family[queue.family as usize] += 1;
        counts.gpu_waits += unreached;
        counts.waits_before_signal += u64::from(before_signal);
        self.has_work.notify_one();
        Ok(())
    }

    pub fn wait_until(
        &self,
        timeout_ns: u64,
        done: impl Fn(&Schedule) -> bool,
    ) -> Result<(), vk::Result> {
        let deadline = Instant::now() + Duration::from_nanos(timeout_ns);
        let mut schedule = self.schedule.lock();
        loop {
            if schedule.lost {
                self.drain(&mut schedule);
                let silent = self.scope.settings().silent_loss;
                return if silent { Ok(()) } else { Err(vk::Result::ERROR_DEVICE_LOST) };
            }
            if done(&schedule) {
                return Ok(());
            }
            if Instant::now() >= deadline {
                return Err(vk::Result::TIMEOUT);
            }
            self.has_progressed.wait_until(&mut schedule, deadline);
        }
    }

    fn drain(&self, schedule: &mut MutexGuard<'_, Schedule>) {
        self.has_progressed.wait_while(schedule, |schedule| schedule.running.is_some());
    }

    /// Reports the end of an object that unfinished batches use. They lose their commands, and
    /// a running one is waited for, so that the driver does not crash before a test can look.
    pub fn check_unused(&self, event: std::fmt::Arguments<'_>, uses: impl Fn(&Batch) -> bool) {
        let mut schedule = self.schedule.lock();
        let mut used = false;
        for batch in schedule.queues.iter_mut().flatten().filter(|batch| uses(batch)) {
            batch.commands.clear();
            used = true;
        }
        if used {
            self.scope.error(format!("{event} while a held or running submit uses it"));
            self.has_progressed.wait_while(&mut schedule, |schedule| {
                schedule.running.is_some_and(|slot| uses(&schedule.queues[slot][0]))
            });
        }
    }

    pub fn note_created<H: Handle>(&self, object: H) {
        self.resources.lock().live.insert((H::TYPE, object.as_raw()));
        self.scope.counts.lock().live_objects += 1;
    }

    /// Says whether there is an object for the driver to destroy.
    pub fn note_destroyed<H: Handle>(&self, object: H) -> bool {
        let raw = object.as_raw();
        let was_alive = self.resources.lock().live.remove(&(H::TYPE, raw));
        if was_alive {
            self.scope.counts.lock().live_objects -= 1;
        } else if raw != 0 {
            self.scope.error(format!("{:?} {raw:#x} was destroyed but is not alive", H::TYPE));
        }
        was_alive
    }
}

impl Controlled for Device {
    fn lose(&self) {
        let mut schedule = self.schedule.lock();
        schedule.discard_held();
        self.has_work.notify_one();
        self.has_progressed.notify_all();
        self.drain(&mut schedule);
    }

    fn wake_executor(&self) {
        let _schedule = self.schedule.lock();
        self.has_work.notify_one();
    }
}
