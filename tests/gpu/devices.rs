//! Copies between buffers, and several devices in one process.

use sluice::{Device, ErrorKind, Weights};

use crate::products::{rotations, square};
use crate::support::*;

#[test]
fn a_copy_on_one_device_is_ordered_and_may_not_overlap() {
    let (device, bytes) = (device(), noise(0, 5001));
    let buffer = device.create_buffer(12_000).unwrap();
    let copy = |to, after| device.copy_from((&buffer, to), &device, (&buffer, 3), 5001, after);
    let done = copy(6001, upload(&device, &buffer, 3, &bytes[..], NOW)).unwrap();
    assert!(read(&device, &buffer, 6001, 5001, done) == bytes);
    refused(copy(5003, NOW), ErrorKind::InvalidArgument, "overlap");
}

#[test]
fn a_copy_between_devices_follows_a_point_of_either() {
    let mut config = config();
    config.staging_size = Some(64 << 20);
    let [a, b] = [(); 2].map(|()| Device::new(&config).unwrap());
    // Three pieces, so that the host memory between the devices is used twice.
    let bytes = noise(1, (65 << 20) + 3);
    let size = bytes.len() as u64;
    let (on_a, on_b) = (a.create_buffer(size).unwrap(), b.create_buffer(size + 5).unwrap());
    let gate = Gate::new(&a);
    let there = b
        .copy_from((&on_b, 5), &a, (&on_a, 0), size, upload(&a, &on_a, 0, &bytes[..], gate.at(1)))
        .unwrap();
    let empty = b.copy_from((&on_b, 0), &a, (&on_a, 0), 0, gate.at(1)).unwrap();
    let again = b.copy_from((&on_b, 0), &a, (&on_a, 9), 5, there).unwrap();
    [there, empty, again].into_iter().for_each(|point| assert_pending(&b, point));
    gate.open(1);
    b.wait(empty, LONG).unwrap();
    assert!(contents(&b, &on_b, again) == [&bytes[9..14], &bytes].concat());
}

#[test]
fn a_copy_whose_source_device_is_destroyed_fails_instead_of_hanging() {
    let (a, b) = (device(), device());
    let (on_a, on_b) = (filled(&a, &[1; 9]), filled(&b, &[0; 9]));
    a.pause(LONG).unwrap();
    let done = b.copy_from((&on_b, 0), &a, (&on_a, 0), 9, NOW).unwrap();
    drop(a);
    refused(b.wait(done, LONG), ErrorKind::DeviceFailed, "other device");
    assert!(reached_in_vulkan(&b, done, LONG));
}

#[test]
fn a_lost_source_device_voids_only_what_needs_the_copy() {
    let (a, b, weights) = (device(), device(), [noise(0, 9), noise(1, 9)]);
    let (on_a, on_b, gate) = (filled(&a, &[1; 9]), filled(&b, &[0; 9]), Gate::new(&b));
    let stream = stream_of(&b, &weights, &streaming(9)).unwrap();
    let after = b.join(&[stream.acquire(0).unwrap().ready, gate.at(1)]).unwrap();
    let done = b.copy_from((&on_b, 0), &a, (&on_a, 0), 9, after).unwrap();
    let later = upload(&b, &on_b, 0, &[2; 9], done);
    stream.release(0, later).unwrap();
    drop(a);
    let slot = stream.acquire(1).unwrap();
    [done, slot.ready].into_iter().for_each(|point| assert_pending(&b, point));
    gate.open(1);
    refused(b.wait(later, LONG), ErrorKind::DeviceFailed, "other device");
    refused(b.join(&[done]), ErrorKind::DeviceFailed, "other device");
    assert_eq!(contents(&b, &on_b, NOW), [0; 9]);
    assert_eq!(contents(&b, &slot.buffer, slot.ready), weights[1]);
}

#[test]
fn a_lost_destination_device_leaves_the_source_working() {
    let (a, b) = (device(), device());
    let (on_a, on_b, gate) = (filled(&a, &[1; 9]), filled(&b, &[0; 9]), Gate::new(&b));
    let after = b.join(&[gate.at(1)]).unwrap();
    b.copy_from((&on_b, 0), &a, (&on_a, 0), 9, after).unwrap();
    b.pause(LONG).unwrap();
    gate.open(1);
    b.wait(after, LONG).unwrap();
    drop((gate, b));
    assert_eq!(contents(&a, &on_a, NOW), [1; 9]);
}

#[test]
fn what_belongs_to_another_device_is_refused() {
    let (a, b, weights) = (device(), device(), rotations(1, 1));
    let (on_a, [x, y]) = (filled(&a, &[1; 4]), [(); 2].map(|()| filled(&b, &[0; 4])));
    let (point, stream) = (a.join(&[]).unwrap(), stream_of(&a, &weights, &streaming(64)).unwrap());
    let wrong = |outcome| refused(outcome, ErrorKind::InvalidArgument, "another device");
    wrong(b.write(&on_a, 0, &[0; 4], NOW));
    wrong(b.write(&x, 0, &[0; 4], point));
    wrong(b.wait(point, LONG));
    wrong(b.matmul(&square(Weights::Stream(&stream, 0), 1, &x, &y), NOW).map(drop));
    wrong(b.matmul(&square(Weights::Buffer(&on_a, 0), 1, &x, &y), NOW).map(drop));
    assert_eq!(contents(&a, &on_a, point), [1; 4]);
    drop(a);
    wrong(b.wait(point, LONG));
    wrong(device().wait(point, LONG));
}

#[test]
fn a_long_chain_between_devices_does_not_overflow_the_stack() {
    let (a, b) = (device(), device());
    let (on_a, on_b, gate) = (filled(&a, &[]), filled(&b, &[]), Gate::new(&a));
    let hop = |after, _| b.copy_from((&on_b, 0), &a, (&on_a, 0), 0, after).unwrap();
    let done = (0..6000).fold(gate.at(1), hop);
    assert_pending(&b, done);
    gate.open(1);
    b.wait(done, LONG).unwrap();
}
