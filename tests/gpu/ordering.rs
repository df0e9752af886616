//! The contract of points.

use std::time::Duration;

use sluice::{ErrorKind, Point, vk};

use crate::support::*;

#[test]
fn host_memory_is_touched_only_after_the_hosts_point() {
    on_each_route(|device| {
        for pin in [false, true] {
            let gate = Gate::new(device);
            let (mut ordinary, (_pinned, pinned)) =
                (vec![1u8; 6000], pinned_copy(device, &[1; 6000]));
            let memory = if pin { unsafe { &mut *pinned } } else { &mut ordinary[..] };
            let (source, target) = memory.split_at_mut(3000);
            let (written, kept) = (filled(device, &[0; 3000]), filled(device, &[9; 3000]));
            let up = upload(device, &written, 0, source, gate.at(2));
            let down = download(device, &kept, 0, target, gate.at(2));
            gate.open(1);
            assert_pending(device, up);
            assert_eq!(
                (contents(device, &written, NOW), &*target),
                (vec![0; 3000], &[1; 3000][..])
            );

            source.fill(2);
            gate.open(2);
            device.wait(device.join(&[up, down]).unwrap(), LONG).unwrap();
            assert_eq!(
                (contents(device, &written, NOW), &*target),
                (vec![2; 3000], &[9; 3000][..])
            );
        }
    });
}

#[test]
fn an_upload_reads_what_the_download_before_it_wrote() {
    on_each_route(|device| {
        let bytes = noise(0, 700_000);
        let (from, to) = (filled(device, &bytes), filled(device, &vec![0; 700_000]));
        let (mut ordinary, (_pinned, pinned)) =
            (vec![0; 700_000], pinned_copy(device, &vec![0; 700_000]));
        for between in [&raw mut ordinary[..], pinned] {
            let done = upload(device, &to, 0, between, download(device, &from, 0, between, NOW));
            assert!(contents(device, &to, done) == bytes);
            device.write(&to, 0, &vec![0; 700_000], NOW).unwrap();
        }
    });
}

#[test]
fn of_two_uploads_to_one_region_the_later_wins() {
    on_each_route(|device| {
        let (slow, (_pinned, quick)) = (vec![1; 3 << 20], pinned_copy(device, &[2; 64]));
        let buffer = device.create_buffer(3 << 20).unwrap();
        let end = (3 << 20) - 64;
        let done = upload(device, &buffer, end, quick, upload(device, &buffer, 0, &slow[..], NOW));
        assert_eq!(read(device, &buffer, end as u64 - 1, 2, done), [1, 2]);
    });
}

#[test]
fn blocked_work_holds_up_nothing_else() {
    on_each_route(|device| {
        let (late, early, bytes) = (Gate::new(device), Gate::new(device), noise(1, 4 << 20));
        let buffers = [(); 2].map(|()| device.create_buffer(4 << 20).unwrap());
        // Four times the staging memory, which it must not take while it waits.
        let blocked = upload(device, &buffers[0], 0, &bytes[..], late.at(1));
        let other = upload(device, &buffers[1], 0, &bytes[..], early.at(1));
        early.open(1);
        assert!(contents(device, &buffers[1], other) == bytes);
        assert!(!reached_in_vulkan(device, blocked, Duration::ZERO));
        late.open(1);
        assert!(reached_in_vulkan(device, blocked, LONG));
        assert!(contents(device, &buffers[0], blocked) == bytes);
    });
}

#[test]
fn done_implies_after_at_size_zero_and_through_joins() {
    let device = device();
    let (gate, buffer) = (Gate::new(&device), device.create_buffer(0).unwrap());
    let empty = [
        upload(&device, &buffer, 0, &[], gate.at(1)),
        download(&device, &buffer, 0, &mut [], gate.at(1)),
    ];
    let both = device.join(&[empty[0], empty[1], gate.at(2), NOW]).unwrap();
    let chain = (0..3000).fold(both, |point, _| device.join(&[point]).unwrap());
    empty.iter().for_each(|&point| assert_pending(&device, point));
    gate.open(1);
    empty.iter().for_each(|&point| device.wait(point, LONG).unwrap());
    assert_pending(&device, chain);
    gate.open(2);
    device.wait(chain, LONG).unwrap();
    assert_ne!(device.join(&[]).unwrap().raw(), vk::Semaphore::null());
}

#[test]
fn flush_waits_for_submission_and_times_out_before_it() {
    let device = device();
    let (gate, buffer) = (Gate::new(&device), device.create_buffer(10).unwrap());
    let done = upload(&device, &buffer, 0, &[3; 10], gate.at(1));
    refused(device.flush(done, BRIEF), ErrorKind::Timeout, "not submitted");
    assert_pending(&device, gate.at(1));
    gate.open(1);
    device.flush(done, LONG).unwrap();
    device.wait(gate.at(1), LONG).unwrap();
    assert_eq!(contents(&device, &buffer, done), [3; 10]);
}

#[test]
fn an_old_point_stays_reached_while_its_timeline_serves_blocked_work() {
    let device = device();
    let (gate, buffer) = (Gate::new(&device), device.create_buffer(10).unwrap());
    let old = upload(&device, &buffer, 0, &[4; 10], NOW);
    device.wait(old, LONG).unwrap();
    let blocked = device.join(&[gate.at(1)]).unwrap();
    assert_eq!(blocked.raw(), old.raw(), "the test needs the timeline to be reused");
    device.wait(old, Duration::ZERO).unwrap();
    assert!(reached_in_vulkan(&device, old, Duration::ZERO));
    assert_eq!(contents(&device, &buffer, old), [4; 10]);
    gate.open(1);
    device.wait(blocked, LONG).unwrap();
}

#[test]
fn points_that_could_never_be_reached_are_refused() {
    let device = device();
    let real = device.join(&[]).unwrap();
    let (future, bare) = unsafe {
        (Point::from_raw(real.raw(), real.value() + 9), Point::from_raw(vk::Semaphore::null(), 1))
    };
    refused(device.wait(future, LONG), ErrorKind::InvalidArgument, "never gave out");
    refused(device.join(&[bare]), ErrorKind::InvalidArgument, "no semaphore");
}

#[test]
fn a_chain_shares_one_timeline_and_a_branch_does_not_wait_for_it() {
    let (device, bytes) = (device(), noise(0, 64));
    let (buffer, first, second) =
        (filled(&device, &[0; 64]), Gate::new(&device), Gate::new(&device));
    let start = device.join(&[first.at(1)]).unwrap();
    let mut chain = vec![device.join(&[start, second.at(1)]).unwrap()];
    for turn in 0..500 {
        chain.push(upload(&device, &buffer, 0, &bytes[..], chain[turn]));
    }
    assert!(chain.iter().all(|point| point.raw() == start.raw()));
    let branch = device.join(&[start]).unwrap();
    first.open(1);
    device.wait(branch, LONG).unwrap();
    assert!(!reached_in_vulkan(&device, chain[0], BRIEF));
    second.open(1);
    assert_eq!(contents(&device, &buffer, chain[500]), bytes);
}
