//! Injected failures.

use std::time::Duration;

use ash::vk;

use crate::rig::Step::{Copy, Dispatch};
use crate::rig::*;

const LOST: vk::Result = vk::Result::ERROR_DEVICE_LOST;
const NO_HOST_MEMORY: vk::Result = vk::Result::ERROR_OUT_OF_HOST_MEMORY;

#[test]
fn each_call_that_records_a_dispatch_can_fail() {
    const CALLS: u64 = 10;
    let mut rig = Rig::new("");
    let steps = [Dispatch(rig.buffer_of(0), 0..SIZE)];
    for nth in 1..=CALLS {
        rig.session.set(&format!("fail_allocation={nth}"));
        assert_eq!(rig.try_record(COMPUTE, &steps).err(), Some(NO_HOST_MEMORY), "call {nth}");
    }
    rig.record(COMPUTE, &steps).run();
    rig.close();
    assert_eq!(["faults", "live_objects"].map(|name| rig.session.count(name)), [CALLS, 0]);
    rig.expect_errors(&[]);
}

#[test]
fn devices_memory_buffers_and_semaphores_can_fail() {
    let rig = Rig::new("");
    let buffer = rig.buffer(HOST, &[]);
    let armed = || {
        rig.session.set("fail_allocation=1");
        &rig
    };
    assert_eq!(armed().allocate(HOST, SIZE), Err(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY));
    // SAFETY: none of these calls reaches the driver.
    let failures = unsafe {
        [
            create_device(&armed().instance, rig.physical).err(),
            armed().device.create_buffer(&Default::default(), None).err(),
            armed().device.bind_buffer_memory(buffer.raw, buffer.memory, 0).err(),
            armed().device.map_memory(buffer.memory, 0, SIZE, Default::default()).err(),
            armed().device.create_semaphore(&Default::default(), None).err(),
        ]
    };
    assert_eq!(failures, [Some(NO_HOST_MEMORY); 5]);
}

#[test]
fn a_failed_submit_has_no_effect() {
    let rig = Rig::new("fail_submit=2");
    let done = rig.timeline();
    rig.record(COMPUTE, &[]).submit();
    let work = rig.record(COMPUTE, &[]).signalling(done, 1);
    assert_eq!(work.try_submit(), Err(NO_HOST_MEMORY));
    rig.finish();
    assert_eq!(rig.counter(done), Ok(0));
    work.run();
    assert_eq!((rig.counter(done), rig.session.count("faults")), (Ok(1), 1));
}

#[test]
fn a_loss_drops_held_work_and_ends_waits() {
    for at_a_submit in [false, true] {
        let mut rig = Rig::new("hold=transfer");
        let [source, target] = [1, 0].map(|byte| rig.buffer_of(byte));
        let done = rig.timeline();
        rig.record(TRANSFER, &[Copy(source, target)]).signalling(done, 1).submit();
        std::thread::scope(|threads| {
            let blocked = threads.spawn(|| rig.wait(done, 1));
            std::thread::sleep(Duration::from_millis(30));
            if at_a_submit {
                rig.session.set("lose_device=2");
                rig.record(COMPUTE, &[]).submit();
            } else {
                rig.session.set("lose_device=0");
            }
            assert_eq!(rig.record(COMPUTE, &[]).try_submit(), Err(LOST));
            assert_eq!(blocked.join().unwrap(), Err(LOST));
        });
        rig.session.set("hold=none");
        assert_eq!((rig.counter(done), rig.wait(done, 0)), (Err(LOST), Err(LOST)));
        assert_eq!(rig.read(target), 0);
        rig.close();
        assert_eq!(["faults", "live_objects"].map(|name| rig.session.count(name)), [1, 0]);
        rig.expect_errors(&[]);
    }
}
