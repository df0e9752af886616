//! Bugs planted under the layer alone: each must be caught, and its mended twin must pass.

#[path = "planted/checks.rs"]
mod checks;
#[path = "planted/faults.rs"]
mod faults;
#[path = "planted/memory.rs"]
mod memory;
#[path = "planted/ownership.rs"]
mod ownership;
#[path = "planted/queues.rs"]
mod queues;
mod rig;

use rig::{COMPUTE, Rig, Step::Copy, TRANSFER};

const LAYERS_ABOVE: &[&str] = &[];

const STALE: u8 = 0;
const FIRST: u8 = 1;
const SECOND: u8 = 2;

/// The long quiet time keeps a busy machine from ending the starvation between two calls.
fn starving(family: &str) -> Rig {
    Rig::new(&format!("starve={family},quiet_ms=250"))
}

/// What compute reads of an upload that signals 2, when it waits for `value`.
fn read_after(value: Option<u64>) -> u8 {
    let rig = starving("transfer");
    let [staging, slot, result] = [FIRST, STALE, STALE].map(|byte| rig.buffer_of(byte));
    let uploaded = rig.timeline();
    rig.signal(uploaded, 1);
    let read = rig.record(COMPUTE, &[Copy(slot, result)]);
    rig.record(TRANSFER, &[Copy(staging, slot)]).signalling(uploaded, 2).submit();
    value.map_or(read, |value| read.after(uploaded, value)).run();
    rig.expect_errors(&[]);
    rig.read(result)
}

#[test]
fn a_wait_that_is_removed_or_too_low_gives_wrong_bytes() {
    assert_eq!(read_after(None), STALE);
    assert_eq!(read_after(Some(1)), STALE);
    assert_eq!(read_after(Some(2)), FIRST);
}

#[test]
fn a_slot_overwritten_while_it_is_read_gives_wrong_bytes() {
    for (mended, expected) in [(false, SECOND), (true, FIRST)] {
        let rig = starving("compute");
        let [staging, slot, result] = [SECOND, FIRST, STALE].map(|byte| rig.buffer_of(byte));
        let released = rig.timeline();
        let refill = rig.record(TRANSFER, &[Copy(staging, slot)]);
        rig.record(COMPUTE, &[Copy(slot, result)]).signalling(released, 1).submit();
        if mended { refill.after(released, 1) } else { refill }.run();
        assert_eq!(rig.read(result), expected);
    }
}

#[test]
fn staging_reused_early_gives_wrong_bytes() {
    for (mended, expected) in [(false, SECOND), (true, FIRST)] {
        let rig = starving("transfer");
        let [staging, slot] = [FIRST, STALE].map(|byte| rig.buffer_of(byte));
        let uploaded = rig.timeline();
        rig.record(TRANSFER, &[Copy(staging, slot)]).signalling(uploaded, 1).submit();
        if mended {
            rig.wait(uploaded, 1).unwrap();
        }
        rig.write(staging, SECOND);
        rig.finish();
        assert_eq!(rig.read(slot), expected);
    }
}

#[test]
fn a_waiting_thread_does_not_end_starvation() {
    let rig = starving("transfer");
    let [staging, slot, result] = [FIRST, STALE, STALE].map(|byte| rig.buffer_of(byte));
    let uploaded = rig.timeline();
    let read = rig.record(COMPUTE, &[Copy(slot, result)]);
    rig.record(TRANSFER, &[Copy(staging, slot)]).signalling(uploaded, 1).submit();
    std::thread::scope(|threads| {
        threads.spawn(|| rig.wait(uploaded, 1).unwrap());
        std::thread::sleep(std::time::Duration::from_millis(20));
        read.submit();
    });
    rig.finish();
    assert_eq!(rig.read(result), STALE);
}
