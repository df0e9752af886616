//! The virtual queues, and sessions.

use std::time::{Duration, Instant};

use ash::vk;
use sluice_test_layer::Session;

use crate::rig::{Step::Copy, *};

#[test]
fn each_layout_has_its_families() {
    for (layout, expected) in [("three", &[2, 2, 2][..]), ("two", &[2]), ("one", &[1])] {
        let rig = Rig::new(&format!("queues={layout}"));
        let mut families = vec![vk::QueueFamilyProperties2::default(); expected.len()];
        // SAFETY: the physical device is the instance's.
        unsafe {
            assert_eq!(
                rig.instance.get_physical_device_queue_family_properties2_len(rig.physical),
                expected.len()
            );
            rig.instance.get_physical_device_queue_family_properties2(rig.physical, &mut families);
        }
        let counts: Vec<_> =
            families.iter().map(|f| f.queue_family_properties.queue_count).collect();
        assert_eq!(counts, expected);
    }
}

#[test]
fn a_wait_before_its_signal_blocks_only_its_own_queue() {
    let rig = Rig::new("");
    let [gate, behind, beside] = [(); 3].map(|()| rig.timeline());
    rig.record(COMPUTE, &[]).after(gate, 1).submit();
    rig.record(COMPUTE, &[]).signalling(behind, 1).submit();
    rig.record(COMPUTE, &[]).on(COMPUTE, 1).signalling(beside, 1).submit();
    rig.wait(beside, 1).unwrap();
    rig.record(TRANSFER, &[]).after(behind, 1).submit();
    assert_eq!(rig.counter(behind), Ok(0));
    rig.signal(gate, 1);
    rig.finish();
    assert_eq!(rig.counter(behind), Ok(1));
    let names = [
        "submits",
        "submits_family_1",
        "submits_family_2",
        "waits_before_signal",
        "gpu_waits",
        "device_wait_idle",
    ];
    assert_eq!(names.map(|name| rig.session.count(name)), [4, 1, 3, 1, 2, 1]);
    rig.expect_errors(&[]);
}

#[test]
fn binary_semaphores_and_fences_follow_held_work() {
    let rig = Rig::new("");
    let [source, middle, result] = [0; 3].map(|byte| rig.buffer_of(byte));
    let binary = rig.semaphore(vk::SemaphoreType::BINARY);
    for round in 1..=2 {
        rig.session.set("hold=transfer");
        rig.write(source, round);
        // SAFETY: the fence is this device's, and is destroyed after it is signalled.
        unsafe {
            let fence = rig.device.create_fence(&Default::default(), None).unwrap();
            rig.record(TRANSFER, &[Copy(source, middle)]).signalling(binary, 0).submit();
            rig.record(COMPUTE, &[Copy(middle, result)]).after(binary, 0).submit2(fence);
            assert_eq!(
                rig.device.wait_for_fences(&[fence], true, 30_000_000),
                Err(vk::Result::TIMEOUT)
            );
            rig.session.set("hold=none");
            rig.device.wait_for_fences(&[fence], true, PATIENCE_NS).unwrap();
            rig.device.reset_fences(&[fence]).unwrap();
            assert_eq!(rig.device.get_fence_status(fence), Ok(false));
            rig.device.queue_submit(rig.queue(COMPUTE, 0), &[], fence).unwrap();
            rig.device.queue_wait_idle(rig.queue(COMPUTE, 0)).unwrap();
            assert_eq!(rig.device.get_fence_status(fence), Ok(true));
            rig.device.destroy_fence(fence, None);
        }
        assert_eq!(rig.read(result), round);
    }
    rig.expect_errors(&[]);
}

#[test]
fn starvation_ends_on_a_device_that_is_never_quiet() {
    let rig = Rig::new("starve=universal,quiet_ms=400");
    let [done, noise] = [(); 2].map(|()| rig.timeline());
    let start = Instant::now();
    rig.record(UNIVERSAL, &[]).signalling(done, 1).submit();
    for value in (1..2000).take_while(|_| rig.counter(done) == Ok(0)) {
        rig.signal(noise, value);
        std::thread::sleep(Duration::from_millis(5));
    }
    assert_eq!(rig.counter(done), Ok(1));
    assert!(start.elapsed() >= Duration::from_millis(500));
}

#[test]
#[should_panic(expected = "\"strave=compute\": unknown key")]
fn an_unknown_key_is_refused() {
    entry();
    Session::new("strave=compute");
}

#[test]
#[should_panic(expected = "expected one of three, two, one")]
fn an_unknown_value_is_refused() {
    entry();
    Session::new("queues=four");
}
