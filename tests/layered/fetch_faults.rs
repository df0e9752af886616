//! Whatever fails under a fetch, its points are signalled, no wrong byte is called right, and nothing leaks.

use std::any::Any;

use sluice::{ErrorKind, Integers, Point};

use crate::cache::Source::{Ordinary, Pinned};
use crate::cache::*;
use crate::support::*;
use crate::under;

/// Misses in two stages, a guess, hit slots, and ids and slots in buffers. Gives whether the fault fired.
fn run_with(fault: &str) -> bool {
    let mut fired = false;
    under("", |layer| {
        let device = device();
        let (model, gate) =
            (Model::new(&device, [2, 4], &[64, 64], &[Ordinary, Pinned]), Gate::new(&device));
        let mut routings = [
            Routing::new(0, &[1]).foreseeing(2, 4),
            Routing::new(1, &[2, 3]).with_hit_slots(),
            Routing::new(0, &[0]),
        ];
        routings[0].fetch.early_tensors = 1;
        routings[1].fetch.ids = Integers::Buffer(filled(&device, &integers(&[2, 3])), 0);
        routings[1].fetch.slots = Integers::Buffer(device.create_buffer(8).unwrap(), 0);
        layer.set(fault);
        let create = || unsafe { device.create_experts(&model.tensors, &model.config(4)) };
        let cache = Cache { experts: once_more(create), device: &device, model: &model };
        let start = |routing: &Routing| {
            once_more(|| unsafe { cache.experts.fetch(&routing.fetch, gate.at(1)) }).ready
        };
        let points = routings.each_ref().map(start);
        gate.open(1);
        let verdicts = points.map(|point| device.wait(point, LONG).map_err(|cause| cause.kind()));
        fired = layer.count("faults") > 0;
        layer.set("fail_allocation=none,fail_submit=none,lose_device=none");
        for ((routing, point), verdict) in routings.iter().zip(points).zip(verdicts) {
            assert!(
                matches!(verdict, Ok(()) | Err(ErrorKind::DeviceFailed)),
                "{fault}: {verdict:?}"
            );
            assert!(fault.contains("lose") || reached_in_vulkan(&device, point, LONG), "{fault}");
            if verdicts[2].is_ok() {
                cache.check(routing, point);
            }
        }
        // A kernel that runs all the same must stay inside the banks.
        assert!([0, 2].iter().all(|&at| (0..4).contains(&routings[at].slots[0])), "{fault}");
    });
    fired
}

/// A call that is refused for want of memory leaves all as it was.
fn once_more<T>(call: impl Fn() -> sluice::Result<T>) -> T {
    call().unwrap_or_else(|cause| {
        assert_eq!(cause.kind(), ErrorKind::OutOfMemory, "{cause}");
        call().unwrap()
    })
}

#[test]
fn each_allocation_and_submit_fails_in_turn() {
    for (fault, at_least) in [
        ("fail_allocation", 20),
        ("fail_submit", 5),
        ("lose_device", 5),
        ("loss=silent,lose_device", 5),
    ] {
        let fired = (1..).take_while(|nth| run_with(&format!("{fault}={nth}"))).count();
        assert!(fired >= at_least, "{fault}: only {fired} calls failed");
    }
}

#[test]
fn half_of_a_large_copy_is_waited_for_when_the_other_is_refused() {
    under("starve=transfer", |layer| {
        let device = device();
        let model = Model::new(&device, [1, 2], &[5 << 20], &[Pinned]);
        let (cache, routing) = (Cache::new(&device, &model, 1), Routing::new(0, &[1]));
        layer.set("fail_submit=2");
        let ready = cache.start(&routing, NOW).ready;
        refused(device.wait(ready, LONG), ErrorKind::DeviceFailed, "vkQueueSubmit");
        drop(cache);
        assert_eq!(layer.errors(), [""; 0]);
    });
}

#[test]
fn a_fetch_that_fails_halfway_leaves_the_numbers_of_its_reached_points() {
    for (failing_submit, slots) in [(1, [0, 0]), (2, [1, 2])] {
        under("", |layer| {
            let device = device();
            let model = Model::new(&device, [1, 4], &[64, 64], &[Pinned]);
            let cache = Cache::new(&device, &model, 4);
            cache.run(Routing::new(0, &[0, 1]));
            let mut routing = Routing::new(0, &[1, 2]).with_hit_slots();
            routing.fetch.early_tensors = 1;
            layer.set(&format!("fail_submit={failing_submit}"));
            let ready = cache.start(&routing, NOW).ready;
            refused(device.wait(ready, LONG), ErrorKind::DeviceFailed, "vkQueueSubmit");
            assert_eq!((routing.hit_slots, routing.slots), (vec![1, -1], slots.to_vec()));
        });
    }
}

#[test]
fn a_failure_elsewhere_ends_a_fetch_whose_ids_never_come() {
    under("", |layer| {
        let device = device();
        let (model, gate) = (Model::new(&device, [1, 4], &[64], &[Pinned]), Gate::new(&device));
        let (cache, routing) = (Cache::new(&device, &model, 2), Routing::new(0, &[1]));
        let (ready, buffer) = (cache.start(&routing, gate.at(1)).ready, filled(&device, &[0; 4]));
        std::thread::sleep(BRIEF);
        layer.set("fail_submit=1");
        refused(device.write(&buffer, 0, &[1; 4], NOW), ErrorKind::DeviceFailed, "vkQueueSubmit");
        refused(device.wait(ready, LONG), ErrorKind::DeviceFailed, "vkQueueSubmit");
        // Once the wait has returned, the memory is the host's again.
        assert_eq!(routing.slots, [0]);
        assert!(reached_in_vulkan(&device, ready, LONG));
        let again = unsafe { cache.experts.fetch(&routing.fetch, NOW) };
        refused(again, ErrorKind::DeviceFailed, "can only be destroyed");
    });
}

#[test]
fn handles_are_dropped_in_any_order_with_fetches_pending() {
    for seed in 0..12 {
        under("starve=transfer,quiet_ms=3", |_| {
            let device = device();
            let model = Model::new(&device, [2, 4], &[600_000], &[Ordinary]);
            let (pinned, copy) = pinned_copy(&device, &model.bytes[1]);
            let mut tensors = model.tensors.clone();
            tensors[1].weight = sluice::Weight::from(unsafe { &*copy });
            let experts = unsafe { device.create_experts(&tensors, &model.config(6)) }.unwrap();
            let routings = [0, 1, 0].map(|layer| Routing::new(layer, &[1, 2]));
            let start = |at: usize, after| unsafe { experts.fetch(&routings[at].fetch, after) };
            start(0, NOW).unwrap();
            let ready = start(1, NOW).unwrap().ready;
            let never = unsafe { Point::from_raw(ready.raw(), u64::MAX - 1) };
            start(2, never).unwrap();
            let mut handles: Vec<Box<dyn Any>> =
                vec![Box::new(device), Box::new(pinned), Box::new(experts)];
            fastrand::Rng::with_seed(seed).shuffle(&mut handles);
            drop(handles);
            assert_eq!(routings[2].slots, [0, 0]);
        });
    }
}
