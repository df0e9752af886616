//! Queues that have creation flags, and devices that take one submission at a time.

use std::sync::{Arc, Condvar, Mutex};

use sluice::{Device, HostAdapter, HostDevice, QueueId, QueueLock, TransferQueue, vk};

use crate::support::*;
use crate::under;

const INTERNALLY_SYNCHRONIZED: vk::DeviceQueueCreateFlags = vk::DeviceQueueCreateFlags::from_raw(4);
const ROUNDS: usize = 300;

#[derive(Default)]
struct LockForEachQueue(Mutex<Vec<QueueId>>, Condvar);

impl QueueLock for LockForEachQueue {
    fn lock(&self, queue: QueueId) {
        self.1
            .wait_while(self.0.lock().unwrap(), |held| held.contains(&queue))
            .unwrap()
            .push(queue);
    }

    fn unlock(&self, queue: QueueId) {
        self.0.lock().unwrap().retain(|&held| held != queue);
        self.1.notify_all();
    }
}

/// Makes a device for a host that asks for one queue with `flags`, and has Sluice adopt it.
fn with_adopted(flags: vk::DeviceQueueCreateFlags, test: impl FnOnce(&Device)) {
    let loader = unsafe { ash::Entry::load() }.unwrap();
    let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
    let info = vk::InstanceCreateInfo::default().application_info(&application);
    let instance = unsafe { loader.create_instance(&info, None) }.unwrap();
    let adapter = HostAdapter {
        get_instance_proc_addr: loader.static_fn().get_instance_proc_addr,
        instance: instance.handle(),
        api_version: application.api_version,
        physical_device: unsafe { instance.enumerate_physical_devices() }.unwrap()[0],
        compute_queue: QueueId { family: 0, index: 0 },
    };
    let queues = [vk::DeviceQueueCreateInfo::default().flags(flags).queue_priorities(&[1.0])];
    let draft = vk::DeviceCreateInfo::default().queue_create_infos(&queues);
    let wanted = unsafe { Device::requirements(&adapter, &draft, &config()) }.unwrap();
    let (create_info, transfer_queues) = (wanted.create_info(), wanted.transfer_queues());
    let raw =
        unsafe { instance.create_device(adapter.physical_device, create_info, None) }.unwrap();
    let queue_lock = Some(Arc::new(LockForEachQueue::default()) as _);
    let host =
        HostDevice { adapter, device: raw.handle(), create_info, transfer_queues, queue_lock };
    test(&unsafe { Device::adopt(&host, &config()) }.unwrap());
    unsafe {
        raw.destroy_device(None);
        instance.destroy_instance(None);
    }
}

/// Keeps the transfer queue and the compute queue busy, each from a thread of its own.
fn use_both_queues(device: &Device) {
    let [uploaded, from, to] = [1, 2, 3].map(|byte| filled(device, &[byte; 64]));
    std::thread::scope(|scope| {
        scope
            .spawn(|| (0..ROUNDS).for_each(|_| device.write(&uploaded, 0, &[4; 64], NOW).unwrap()));
        for _ in 0..ROUNDS {
            device
                .wait(device.copy_from((&to, 0), device, (&from, 0), 64, NOW).unwrap(), LONG)
                .unwrap();
        }
    });
    assert_eq!([uploaded, to].map(|buffer| contents(device, &buffer, NOW)), [[4; 64], [2; 64]]);
}

#[test]
fn on_nvidia_no_two_threads_submit_at_once() {
    under("vendor=nvidia", |_| {
        let device = device();
        let (functions, queue) = (functions(&device), device.info().compute_queue);
        std::thread::scope(|scope| {
            scope.spawn(|| use_both_queues(&device));
            for _ in 0..ROUNDS {
                let raw = device.lock_queue(queue).unwrap();
                unsafe { functions.queue_submit(raw, &[Default::default()], vk::Fence::null()) }
                    .unwrap();
                device.unlock_queue(queue).unwrap();
                std::thread::yield_now();
            }
        });
    });
}

#[test]
fn on_nvidia_a_host_that_locks_each_queue_apart_is_safe_from_sluices_threads() {
    under("vendor=nvidia", |_| with_adopted(Default::default(), use_both_queues));
}

/// The flag needs an extension that the older lavapipe lacks, so this runs without validation.
mod unvalidated {
    use super::*;

    #[test]
    fn a_hosts_queue_with_creation_flags_is_the_one_that_sluice_uses() {
        for (queues, kind) in [
            ("one", TransferQueue::Compute),
            ("two", TransferQueue::SameFamily),
            ("three", TransferQueue::Dedicated),
        ] {
            under(&format!("queues={queues}"), |_| {
                with_adopted(INTERNALLY_SYNCHRONIZED, |device| {
                    assert_eq!(device.info().transfer_kind, kind);
                    assert_eq!(contents(device, &filled(device, &[7; 8]), NOW), [7; 8]);
                });
            });
        }
    }
}
