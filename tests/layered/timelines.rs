//! Unrelated jobs share a bounded number of timelines, and still hold each other up no more than before.

use std::fs::File;
use std::time::Duration;

use sluice::{Buffer, Device, ErrorKind, Point, Weight};
use sluice_test_layer::Session;

use crate::support::*;
use crate::under;

const MANY: usize = 2000;
/// Well under the usual limit of 1,024 descriptors.
pub const MOST_OBJECTS: u64 = 300;

/// Byte `i` of `source` travels on its own, to byte `i` of `buffer`.
struct Bytes<'a> {
    device: &'a Device,
    buffer: Buffer,
    source: Vec<u8>,
}

impl<'a> Bytes<'a> {
    fn new(device: &'a Device) -> Self {
        let source = (0..MANY).map(|i| 1 + (i % 255) as u8).collect();
        Self { device, buffer: filled(device, &[0; MANY]), source }
    }

    fn send(&self, i: usize, after: Point) -> Point {
        upload(self.device, &self.buffer, i, &self.source[i..=i], after)
    }

    fn check(&self, done: &[Point]) {
        let done = self.device.join(done).unwrap();
        assert!(contents(self.device, &self.buffer, done) == self.source);
    }
}

/// Timelines live as long as their device, so the count afterwards is their peak.
#[track_caller]
pub fn assert_bounded(layer: &Session, most: u64, work: impl FnOnce()) {
    let before = layer.count("live_objects");
    work();
    let added = layer.count("live_objects") - before;
    assert!(added <= most, "{added} more objects");
}

/// Lets `enqueue`'s transfers pile up.
fn while_held<T>(layer: &Session, enqueue: impl FnOnce() -> T) -> T {
    layer.set("hold=transfer");
    let outcome = enqueue();
    layer.set("hold=none");
    outcome
}

#[test]
fn unrelated_transfers_and_short_chains_share_timelines() {
    under("", |layer| {
        let device = device();
        let (bytes, mut back) = (Bytes::new(&device), vec![0; MANY]);
        let (copies, gate) = (filled(&device, &[0; MANY]), Gate::new(&device));
        assert_bounded(layer, MOST_OBJECTS, || {
            let done: Vec<_> =
                while_held(layer, || (0..MANY).map(|i| bytes.send(i, NOW)).collect());
            bytes.check(&done);
            let chain = |i: usize| {
                let (to, from) = ((&copies, i as u64), (&bytes.buffer, i as u64));
                let copied = device.copy_from(to, &device, from, 1, bytes.send(i, NOW)).unwrap();
                let allowed = device.join(&[copied, gate.at(1)]).unwrap();
                download(&device, &copies, i, &mut back[i..=i], allowed)
            };
            let done: Vec<_> = while_held(layer, || (0..MANY).map(chain).collect());
            gate.open(1);
            done.iter().for_each(|&point| device.wait(point, LONG).unwrap());
        });
        assert!(back == bytes.source);
    });
}

#[test]
fn streams_share_timelines() {
    under("", |layer| {
        let (device, weights) = (device(), vec![noise(0, 256); 256]);
        assert_bounded(layer, MOST_OBJECTS, || {
            let create = |_| stream_of(&device, &weights, &streaming(1 << 16)).unwrap();
            for stream in while_held(layer, || [(); 8].map(create)) {
                let slots: Vec<_> = (0..256).map(|index| stream.acquire(index).unwrap()).collect();
                let last = &slots[255];
                assert!(read(&device, &last.buffer, last.offset, 256, last.ready) == weights[255]);
            }
        });
    });
}

#[test]
fn copies_between_devices_share_timelines() {
    under("", |layer| {
        let (a, b) = (device(), device());
        let (bytes, on_b) = (Bytes::new(&a), filled(&b, &[0; MANY]));
        let on_a = filled(&a, &bytes.source);
        assert_bounded(layer, 2 * MOST_OBJECTS, || {
            let there_and_back = |i: usize| {
                let [first, middle, last] = [&on_a, &on_b, &bytes.buffer].map(|it| (it, i as u64));
                let there = b.copy_from(middle, &a, first, 1, NOW).unwrap();
                a.copy_from(last, &b, middle, 1, there).unwrap()
            };
            bytes.check(&while_held(layer, || Vec::from_iter((0..MANY).map(there_and_back))));
        });
    });
}

#[test]
fn a_chain_of_copies_between_devices_shares_timelines() {
    for size in [0, 1] {
        under("", |layer| {
            let (a, b) = (device(), device());
            let (on_a, on_b, gate) = (filled(&a, &[7]), filled(&b, &[0]), Gate::new(&a));
            assert_bounded(layer, 2 * MOST_OBJECTS, || {
                let hop = |after, _| b.copy_from((&on_b, 0), &a, (&on_a, 0), size, after).unwrap();
                let done = (0..MANY).fold(gate.at(1), hop);
                gate.open(1);
                assert_eq!(contents(&b, &on_b, done), [7 * size as u8]);
            });
        });
    }
}

/// Upload `i` waits for a value of a gate. Those are reached in a random order, and after each the
/// host waits in Vulkan for all that is free to run.
fn open_in_any_order(
    gate_count: usize,
    most_objects: u64,
    wait_of: impl Fn(usize) -> (usize, u64),
) {
    under("", |layer| {
        let (device, mut rng) = (device(), fastrand::Rng::with_seed(1));
        let (bytes, gates) = (Bytes::new(&device), (0..gate_count).map(|_| Gate::new(&device)));
        let (gates, mut waiting) = (Vec::from_iter(gates), vec![Vec::new(); gate_count]);
        assert_bounded(layer, most_objects, || {
            for (i, (gate, value)) in (0..MANY).map(wait_of).enumerate() {
                waiting[gate].push((value, bytes.send(i, gates[gate].at(value))));
            }
            waiting.iter_mut().for_each(|list| list.sort_by_key(|&(value, _)| !value));
            let (mut reached, mut closed) = (vec![0; gate_count], Vec::from_iter(0..gate_count));
            while let Some(at) = rng.choice(0..closed.len()) {
                let gate = closed[at];
                let (value, done) = waiting[gate].pop().unwrap();
                if std::mem::replace(&mut reached[gate], value) < value {
                    assert!(!reached_in_vulkan(&device, done, Duration::ZERO));
                    gates[gate].open(value);
                }
                assert!(reached_in_vulkan(&device, done, LONG / 4), "gate {gate} at {value}");
                if waiting[gate].is_empty() {
                    closed.swap_remove(at);
                }
            }
            bytes.check(&[]);
        });
    });
}

#[test]
fn uploads_that_wait_for_a_few_timelines_of_the_hosts_share_and_do_not_hang() {
    open_in_any_order(1, MOST_OBJECTS, |i| (0, 1 + i as u64 / 4));
    open_in_any_order(20, MOST_OBJECTS, |i| (i % 20, 1 + i as u64 / 100));
}

#[test]
fn uploads_that_may_be_freed_in_any_order_do_not_hang() {
    open_in_any_order(300, 300 + MOST_OBJECTS, |i| (i % 300, 1));
    open_in_any_order(1, 400 + MOST_OBJECTS, |i| (0, 400 - i as u64 / 5));
}

#[test]
fn jobs_that_inherit_many_waits_share_and_do_not_hang() {
    under("", |layer| {
        let device = device();
        let (bytes, gates) = (Bytes::new(&device), [(); 40].map(|()| Gate::new(&device)));
        let halves = [&gates[..20], &gates[20..]];
        let [first, second] = halves
            .map(|half| device.join(&Vec::from_iter(half.iter().map(|it| it.at(1)))).unwrap());
        assert_bounded(layer, MOST_OBJECTS, || {
            // At random, since turns in step with the timelines' would keep the halves apart anyway.
            let (mut rng, mut done) = (fastrand::Rng::with_seed(1), [Vec::new(), Vec::new()]);
            for i in 0..MANY {
                let half = rng.usize(..2);
                done[half].push(bytes.send(i, [first, second][half]));
            }
            for half in [1, 0] {
                halves[half].iter().for_each(|gate| gate.open(1));
                assert!(done[half].iter().all(|&point| reached_in_vulkan(
                    &device,
                    point,
                    LONG / 4
                )));
            }
            bytes.check(&[]);
        });
    });
}

#[test]
fn a_job_does_not_go_behind_one_that_waits_for_more() {
    under("", |_| {
        let device = device();
        let (bytes, gates) = (Bytes::new(&device), [(); 2].map(|()| Gate::new(&device)));
        let both = device.join(&gates.each_ref().map(|gate| gate.at(1))).unwrap();
        let mut done = Vec::from_iter((1..MANY).map(|i| bytes.send(i, both)));
        done.push(bytes.send(0, gates[1].at(1)));
        gates[1].open(1);
        let has_passed = reached_in_vulkan(&device, done[MANY - 1], LONG / 4);
        gates[0].open(1);
        bytes.check(&done);
        assert!(has_passed);
    });
}

#[test]
fn a_point_on_a_shared_timeline_is_not_reached_through_a_later_one() {
    under("", |layer| {
        let device = device();
        // The first is still in staging when the GPU could run all the others.
        let (slow, (_pinned, quick)) = (noise(0, 3 << 20), pinned_copy(&device, &[1]));
        let (large, small) = (filled(&device, &vec![0; 3 << 20]), filled(&device, &[0; 400]));
        let (first, rest) = while_held(layer, || {
            let first = upload(&device, &large, 0, &slow[..], NOW);
            (first, Vec::from_iter((0..400).map(|i| upload(&device, &small, i, quick, NOW))))
        });
        assert!(rest.iter().any(|point| point.raw() == first.raw()), "the test needs sharing");
        assert!(reached_in_vulkan(&device, first, LONG));
        assert!(contents(&device, &large, NOW) == slow);
        assert_eq!(contents(&device, &small, device.join(&rest).unwrap()), [1; 400]);
    });
}

#[test]
fn a_cancelled_job_does_not_signal_the_earlier_points_of_its_timeline() {
    under("", |layer| {
        let (device, weights) = (device(), [noise(0, 8)]);
        let stream = stream_of(&device, &weights, &streaming(8)).unwrap();
        let (gate, (_pinned, byte)) = (Gate::new(&device), pinned_copy(&device, &[1]));
        device.wait(stream.acquire(0).unwrap().ready, LONG).unwrap();
        let (other, sent, is_early) = std::thread::scope(|scope| {
            while_held(layer, || {
                // Only prefetches share a timeline with a prefetch.
                let bytes = [sluice::Weight::from(unsafe { &*byte }); 200];
                let other = unsafe { device.create_stream(&bytes, &streaming(1 << 20)) }.unwrap();
                let sent = Vec::from_iter((0..200).map(|i| other.acquire(i).unwrap().ready));
                sent.iter().for_each(|&point| device.flush(point, LONG).unwrap());
                stream.release(0, gate.at(1)).unwrap();
                scope.spawn(|| drop(stream));
                std::thread::sleep(5 * BRIEF);
                let is_early = any_is_reached(&device, &sent);
                (other, sent, is_early)
            })
        });
        assert!(!is_early);
        device.wait(device.join(&sent).unwrap(), LONG).unwrap();
        drop(other);
    });
}

#[test]
fn a_join_on_one_queue_does_not_signal_an_earlier_one_on_the_other() {
    under("", |layer| {
        let device = device();
        let (bytes, gate) = (Bytes::new(&device), Gate::new(&device));
        let buffer = &bytes.buffer;
        let copy =
            |to, after| device.copy_from((buffer, to), &device, (buffer, 9), 1, after).unwrap();
        let ends_on_compute = copy(0, bytes.send(1, gate.at(2)));
        let earlier = Vec::from_iter((0..200).map(|_| device.join(&[ends_on_compute]).unwrap()));
        let copied = copy(2, gate.at(1));
        let ends_on_transfer = bytes.send(3, device.join(&[copied, gate.at(3)]).unwrap());
        let later = device.join(&[ends_on_transfer]).unwrap();
        gate.open(1);
        device.wait(copied, LONG).unwrap();
        layer.set("hold=compute");
        gate.open(2);
        earlier.iter().for_each(|&point| device.flush(point, LONG).unwrap());
        gate.open(3);
        let is_early =
            reached_in_vulkan(&device, later, 5 * BRIEF) || any_is_reached(&device, &earlier);
        layer.set("hold=none");
        device.wait(device.join(&[&earlier[..], &[later]].concat()).unwrap(), LONG).unwrap();
        assert!(earlier.iter().any(|point| point.raw() == later.raw()), "the test needs sharing");
        assert!(!is_early);
    });
}

fn any_is_reached(device: &Device, points: &[Point]) -> bool {
    points.iter().any(|&point| reached_in_vulkan(device, point, Duration::ZERO))
}

#[test]
fn sharing_puts_no_transfer_behind_the_other_queue_or_a_prefetch() {
    under("", |layer| {
        let device = device();
        let (bytes, from) = (Bytes::new(&device), filled(&device, &[0; MANY]));
        layer.set("hold=compute");
        for i in 0..300 {
            let copied = device.copy_from((&bytes.buffer, i), &device, (&from, i), 1, NOW).unwrap();
            bytes.send(i as usize, copied);
        }
        let passed = device.wait(bytes.send(300, NOW), LONG / 10);
        layer.set("hold=none");
        passed.and(device.pause(LONG)).unwrap();
    });
    under("", |layer| {
        let device = device();
        let (bytes, pinned) = (Bytes::new(&device), device.allocate_pinned(1 << 20).unwrap());
        let weights = [Weight { data: pinned.data(), size: pinned.size() }; 256];
        while_held(layer, || {
            // Half of these wait for room in the queue.
            let stream = unsafe { device.create_stream(&weights, &streaming(256 << 20)) }.unwrap();
            let urgent = Vec::from_iter((0..200).map(|i| bytes.send(i, NOW)));
            let ready = Vec::from_iter((0..256).map(|k| stream.acquire(k).unwrap().ready.raw()));
            let is_apart = urgent.iter().all(|point| !ready.contains(&point.raw()));
            layer.set("hold=none");
            assert!(is_apart);
        });
        device.pause(LONG).unwrap();
    });
}

#[test]
fn the_last_descriptors_are_left_to_the_host() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    assert_eq!(unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) }, 0);
    limit.rlim_cur = 1024;
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
    under("vendor=nvidia", |_| {
        let device = device();
        let (bytes, gate) = (Bytes::new(&device), Gate::new(&device));
        // Each of these may have to finish before all earlier ones.
        let falling = |i: u64| device.join(&[gate.at(1000 - i)]);
        let mut done = Vec::from_iter((0..200).map(|i| falling(i).unwrap()));
        let files = Vec::from_iter((0..800).map(|_| File::open("/dev/null").unwrap()));
        // Another test may close a file meanwhile.
        let refusal = (200..400).try_for_each(|i| falling(i).map(drop));
        refused(refusal, ErrorKind::OutOfMemory, "short of file descriptors");
        done.push(device.join(&[gate.at(1001)]).expect("this one can share"));
        drop(files);
        done.extend((0..MANY).map(|i| bytes.send(i, NOW)));
        gate.open(1001);
        bytes.check(&done);
    });
}
