//! Queue family ownership of exclusive buffers.

use crate::rig::Step::{Barrier, Barrier2, Copy, Dispatch, Fill};
use crate::rig::*;

const HANDOVER: [u32; 2] = [TRANSFER, COMPUTE];
const HALF: u64 = SIZE / 2;

/// An exclusive buffer that the transfer family has written.
fn uploaded() -> (Rig, Buffer) {
    let rig = Rig::new("");
    let slot = rig.buffer(DEVICE_LOCAL, &[]);
    rig.record(TRANSFER, &[Fill(slot, 0..SIZE)]).run();
    (rig, slot)
}

#[test]
fn a_read_without_a_transfer_is_an_error() {
    let (rig, slot) = uploaded();
    rig.record(COMPUTE, &[Copy(slot, rig.buffer_of(0))]).run();
    rig.record(UNIVERSAL, &[Dispatch(slot, 0..HALF)]).run();
    rig.expect_errors(&[
        "without an ownership transfer: family 1",
        "without an ownership transfer: family 2",
    ]);
}

#[test]
fn a_transfer_covers_its_range_and_no_more() {
    let (rig, slot) = uploaded();
    rig.record(TRANSFER, &[Barrier(slot, 0..HALF, HANDOVER)]).run();
    rig.record(COMPUTE, &[Barrier2(slot, 0..HALF, HANDOVER), Dispatch(slot, 0..HALF)]).run();
    rig.expect_errors(&[]);
    assert_eq!(rig.session.count("ownership_transfers"), 1);
    rig.record(COMPUTE, &[Dispatch(slot, 0..HALF + 4)]).run();
    rig.expect_errors(&["without an ownership transfer"]);
}

#[test]
fn ownership_follows_execution_and_not_submission() {
    let (rig, slot) = uploaded();
    let released = rig.timeline();
    rig.record(COMPUTE, &[Barrier(slot, 0..SIZE, HANDOVER)]).after(released, 1).submit();
    rig.record(TRANSFER, &[Barrier(slot, 0..SIZE, HANDOVER)]).signalling(released, 1).run();
    rig.expect_errors(&[]);
}

#[test]
fn a_transfer_write_takes_ownership() {
    let (rig, slot) = uploaded();
    rig.record(COMPUTE, &[Fill(slot, HALF..SIZE), Dispatch(slot, HALF..SIZE)]).run();
    rig.expect_errors(&[]);
}

#[test]
fn a_use_between_release_and_acquire_is_an_error() {
    let (rig, slot) = uploaded();
    rig.record(TRANSFER, &[Barrier(slot, 0..SIZE, HANDOVER)]).run();
    rig.record(COMPUTE, &[Dispatch(slot, 0..4)]).run();
    rig.expect_errors(&["between release and acquire"]);
}

#[test]
fn a_write_between_release_and_acquire_voids_the_release() {
    let (rig, slot) = uploaded();
    rig.record(TRANSFER, &[Barrier(slot, 0..SIZE, HANDOVER), Fill(slot, 0..4)]).run();
    rig.expect_errors(&[]);
    rig.record(COMPUTE, &[Barrier(slot, 0..SIZE, HANDOVER)]).run();
    rig.expect_errors(&["without a matching release"]);
}

#[test]
fn an_acquire_must_match_a_release() {
    for release in [None, Some((0..SIZE, HANDOVER)), Some((0..HALF, [TRANSFER, UNIVERSAL]))] {
        let (rig, slot) = uploaded();
        let release = release.map(|(bytes, families)| Barrier(slot, bytes, families));
        rig.record(TRANSFER, release.as_slice()).run();
        rig.record(COMPUTE, &[Barrier(slot, 0..HALF, HANDOVER)]).run();
        rig.expect_errors(&["without a matching release"]);
        assert_eq!(rig.session.count("ownership_transfers"), 0);
    }
}

#[test]
fn only_the_owner_may_release() {
    let (rig, slot) = uploaded();
    rig.record(COMPUTE, &[Barrier(slot, 0..SIZE, [COMPUTE, UNIVERSAL])]).run();
    rig.expect_errors(&["release by a non-owner"]);
}
