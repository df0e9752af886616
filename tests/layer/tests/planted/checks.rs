//! Misuse of queues, families, timelines and lifetimes.

use std::time::Duration;

use ash::vk;

use crate::rig::Step::{Dispatch, Fill};
use crate::rig::*;

/// Submits to a held queue while another thread blocks, until the two are seen to overlap.
fn submit_during(blocking_call: impl Fn(&Rig) + Sync) -> Vec<String> {
    let rig = Rig::new("hold=compute");
    rig.record(COMPUTE, &[]).submit();
    std::thread::scope(|threads| {
        threads.spawn(|| blocking_call(&rig));
        for _ in (0..2000).take_while(|_| rig.session.errors().is_empty()) {
            std::thread::sleep(Duration::from_millis(5));
            rig.record(COMPUTE, &[]).submit();
        }
        rig.session.set("hold=none");
    });
    rig.session.errors()
}

#[test]
fn two_threads_in_one_queue() {
    // SAFETY: the queue is the rig's.
    let errors =
        submit_during(|rig| unsafe { rig.device.queue_wait_idle(rig.queue(COMPUTE, 0)) }.unwrap());
    assert!(errors[0].contains("two threads are in queue 0 of family 2"), "{errors:?}");
}

#[test]
fn a_queue_used_while_the_device_waits_for_idle() {
    let errors = submit_during(Rig::finish);
    assert!(errors[0].contains("during vkDeviceWaitIdle"), "{errors:?}");
}

#[test]
fn work_on_the_wrong_family() {
    let rig = Rig::new("");
    let buffer = rig.buffer(DEVICE_LOCAL, &[UNIVERSAL, TRANSFER]);
    rig.record(TRANSFER, &[Dispatch(buffer, 0..SIZE)]);
    rig.record(TRANSFER, &[]).on(COMPUTE, 0).run();
    rig.record(COMPUTE, &[Fill(buffer, 0..SIZE)]).run();
    rig.expect_errors(&[
        "transfer-only family 1",
        "family 1 was submitted to family 2",
        "lists only [0, 1]",
    ]);
}

#[test]
fn bad_signals() {
    let rig = Rig::new("hold=compute");
    let timeline = rig.timeline();
    rig.signal(timeline, 1);
    rig.signal(timeline, 1);
    rig.record(COMPUTE, &[]).signalling(timeline, 3).submit();
    rig.signal(timeline, 4);
    rig.session.set("hold=none");
    rig.finish();
    rig.expect_errors(&[
        "does not rise from 1",
        "GPU signal pending",
        "GPU signal of 3 does not rise",
    ]);
}

#[test]
fn objects_destroyed_under_a_held_submit() {
    let mut rig = Rig::new("hold=compute");
    let buffer = rig.unmanaged_buffer(DEVICE_LOCAL, &[]);
    let timeline = rig.unmanaged_semaphore(vk::SemaphoreType::TIMELINE);
    rig.record(COMPUTE, &[Dispatch(buffer, 0..SIZE)]).signalling(timeline, 1).submit();
    // SAFETY: the layer keeps the submit from the driver.
    unsafe {
        rig.device.destroy_buffer(buffer.raw, None);
        rig.device.free_memory(buffer.memory, None);
        rig.device.destroy_semaphore(timeline, None);
    }
    rig.close();
    rig.expect_errors(&["buffer 0x", "memory 0x", "semaphore 0x"]);
    assert!(rig.session.errors().iter().all(|error| error.contains("held or running submit")));
}

#[test]
fn a_semaphore_destroyed_under_a_waiting_thread() {
    let rig = Rig::new("");
    let timeline = rig.unmanaged_semaphore(vk::SemaphoreType::TIMELINE);
    let started = std::sync::Barrier::new(2);
    std::thread::scope(|threads| {
        threads.spawn(|| (started.wait(), rig.wait(timeline, 1)));
        started.wait();
        std::thread::sleep(Duration::from_millis(500));
        // SAFETY: the layer keeps the wait from the driver.
        unsafe { rig.device.destroy_semaphore(timeline, None) };
    });
    rig.expect_errors(&["while a thread waits"]);
}

#[test]
fn objects_left_alive() {
    let mut rig = Rig::new("");
    rig.unmanaged_semaphore(vk::SemaphoreType::BINARY);
    rig.timeline();
    assert_eq!(rig.session.count("live_objects"), 4);
    rig.close();
    rig.expect_errors(&["alive at vkDestroyDevice: 1 SEMAPHORE"]);
    assert_eq!(rig.session.count("live_objects"), 1);
}
