//! The expert cache with its copies held up, and beside a host's own submissions.

use std::time::Duration;

use sluice::ErrorKind::{InvalidArgument, Timeout};
use sluice::{Device, Integers, Weights};
use sluice_test_layer::Session;

use crate::cache::Source::{Ordinary, Pinned};
use crate::cache::*;
use crate::host::Host;
use crate::products::{rotations, square};
use crate::support::*;
use crate::{under, under_waiting_ahead};

/// More than the pieces of a guess that may be in flight.
const LARGE: usize = 5 << 20;

fn small_model(device: &Device) -> Model {
    Model::new(device, [2, 4], &[64], &[Pinned])
}

/// Leaves expert 0 of layer 0 cached, and a guess of expert 1 of layer 1 in the held queue.
fn hold_a_guess(layer: &Session, cache: &Cache<'_>, pieces: u64) {
    cache.run(Routing::new(0, &[0]));
    layer.set("hold=transfer");
    let (routing, before) = (Routing::new(0, &[0]).foreseeing(1, 4), layer.count("submits"));
    cache.device.wait(cache.start(&routing, NOW).ready, LONG).unwrap();
    cache.release(&routing, NOW);
    eventually(|| layer.count("submits") == before + pieces);
}

/// Asserts that the fetch is submitted while the queue is held, and ready only after that.
#[track_caller]
fn check_behind_hold(layer: &Session, cache: &Cache<'_>, routing: Routing) {
    let ready = cache.start(&routing, NOW).ready;
    let early = cache.device.flush(ready, LONG).and_then(|()| cache.device.wait(ready, BRIEF));
    layer.set("hold=none");
    refused(early, Timeout, "not reached");
    cache.check(&routing, ready);
    cache.release(&routing, NOW);
}

#[test]
fn hits_take_no_submission_and_do_not_wait_for_guesses_that_they_do_not_need() {
    under("", |layer| {
        let device = device();
        let model = small_model(&device);
        let (cache, routing) = (Cache::new(&device, &model, 4), Routing::new(0, &[0]));
        hold_a_guess(layer, &cache, 1);
        let before = layer.count("submits");
        let waited = device.wait(cache.start(&routing, NOW).ready, LONG / 10);
        layer.set("hold=none");
        assert_eq!((waited, layer.count("submits")), (Ok(()), before));
    });
}

#[test]
fn hit_slots_come_before_the_misses_and_leave_out_a_guess_that_is_on_its_way() {
    under("", |layer| {
        let device = device();
        let model = small_model(&device);
        let cache = Cache::new(&device, &model, 8);
        cache.run(Routing::new(1, &[3]));
        hold_a_guess(layer, &cache, 1);
        let routing = Routing::batch(1, 2, &[1, 3, 3, 2]).with_hit_slots();
        let fetched = cache.start(&routing, NOW);
        let waited = device.wait(fetched.hits, LONG / 10);
        let (hit_slots, ready) = (routing.hit_slots.clone(), device.wait(fetched.ready, BRIEF));
        layer.set("hold=none");
        waited.unwrap();
        refused(ready, Timeout, "not reached");
        cache.check(&routing, fetched.ready);
        assert_eq!(hit_slots, [-1, routing.slots[1], routing.slots[1], -1]);
    });
}

#[test]
fn hit_slots_do_not_overtake_an_earlier_fetch() {
    under("", |layer| {
        let device = device();
        let model = small_model(&device);
        let cache = Cache::new(&device, &model, 8);
        cache.run(Routing::new(0, &[0]));
        layer.set("hold=transfer");
        let (miss, hit) = (Routing::new(1, &[1]), Routing::new(0, &[0]).with_hit_slots());
        let (earlier, later) = (cache.start(&miss, NOW), cache.start(&hit, NOW));
        let waited =
            device.flush(later.ready, LONG).and_then(|()| device.wait(earlier.ready, BRIEF));
        layer.set("hold=none");
        refused(waited, Timeout, "not reached");
        cache.check(&hit, later.ready);
        assert_eq!(hit.hit_slots, hit.slots);
    });
}

// The layer reports a signal by the CPU while one is in the queue.
#[test]
fn hit_slots_whose_signal_is_in_the_queue_are_not_overtaken_by_their_own_fetch() {
    under("queues=two", |layer| {
        let device = device();
        let (model, queue) = (small_model(&device), device.info().transfer_queue);
        let cache = Cache::new(&device, &model, 8);
        cache.run(Routing::new(0, &[0]));
        layer.set("hold=universal");
        let (miss, hit) = (Routing::new(1, &[1]), Routing::new(0, &[0]).with_hit_slots());
        let earlier = cache.start(&miss, NOW).ready;
        device.flush(earlier, LONG).unwrap();
        // The earlier fetch ends while the cache's thread waits to submit the signal of `hits`.
        device.lock_queue(queue).unwrap();
        let later = cache.start(&hit, NOW).ready;
        std::thread::sleep(3 * BRIEF);
        layer.set("hold=none");
        let has_ended = reached_in_vulkan(&device, earlier, LONG);
        layer.set("hold=universal");
        device.unlock_queue(queue).unwrap();
        let flushed = device.flush(later, LONG);
        layer.set("hold=none");
        assert_eq!((has_ended, flushed), (true, Ok(())));
        cache.check(&hit, later);
    });
}

#[test]
fn a_hit_waits_for_a_guess_that_is_on_its_way() {
    for source in [Pinned, Ordinary] {
        under("", |layer| {
            let device = device();
            let model = Model::new(&device, [2, 4], &[64], &[source]);
            let cache = Cache::new(&device, &model, 4);
            hold_a_guess(layer, &cache, 1);
            check_behind_hold(layer, &cache, Routing::new(1, &[1]));
            assert_eq!((cache.stats().right_guesses, cache.stats().misses), (1, 1));
        });
    }
}

#[test]
fn a_hit_does_not_overtake_an_earlier_miss() {
    under("", |layer| {
        let device = device();
        let model = small_model(&device);
        let (cache, miss) = (Cache::new(&device, &model, 4), Routing::new(1, &[1]));
        cache.run(Routing::new(0, &[0]));
        layer.set("hold=transfer");
        let ready = cache.start(&miss, NOW).ready;
        check_behind_hold(layer, &cache, Routing::new(0, &[0]));
        cache.check(&miss, ready);
    });
}

// The layer runs a queue in order, where a GPU may overlap its copies. So the wait is counted.
#[test]
fn a_miss_waits_on_the_gpu_for_the_wrong_guess_that_it_overwrites() {
    for source in [Pinned, Ordinary] {
        under("", |layer| {
            let device = device();
            let model = Model::new(&device, [2, 4], &[64], &[source]);
            let cache = Cache::new(&device, &model, 2);
            hold_a_guess(layer, &cache, 1);
            let (routing, before) = (Routing::new(1, &[2, 3]), layer.count("gpu_waits"));
            let ready = cache.start(&routing, NOW).ready;
            let waits = device.flush(ready, LONG).map(|()| layer.count("gpu_waits") - before);
            layer.set("hold=none");
            cache.check(&routing, ready);
            // The other is that of the fetch's signal, for all on the guess's queue.
            assert_eq!(waits, Ok(2));
        });
    }
}

#[test]
fn a_half_sent_guess_is_finished_if_it_is_right_and_forgotten_if_not() {
    for (id, later) in [(1, [1, 0]), (2, [0, 1])] {
        under("", |layer| {
            let device = device();
            let model = Model::new(&device, [2, 4], &[LARGE / 2; 2], &[Pinned]);
            let (cache, mut routing) = (Cache::new(&device, &model, 4), Routing::new(1, &[id]));
            hold_a_guess(layer, &cache, 2);
            let guessed = cache.stats().sent_bytes - LARGE as u64;
            routing.fetch.early_tensors = 1;
            check_behind_hold(layer, &cache, routing);
            let wasted = cache.stats().sent_bytes - 2 * LARGE as u64;
            assert!(guessed < LARGE as u64 && wasted == if id == 1 { 0 } else { guessed });
            assert_eq!(cache.run(Routing::new(1, &[1])), later);
        });
    }
}

#[test]
fn a_signal_on_one_queue_waits_for_the_last_signal_on_the_other() {
    under("", |layer| {
        let device = device();
        let model = small_model(&device);
        let cache = Cache::new(&device, &model, 8);
        let (first, second) = (Routing::new(0, &[1]), Routing::new(1, &[2]));
        layer.set("hold=transfer");
        let waits_after = |routing| {
            let ready = cache.start(routing, NOW).ready;
            (ready, device.flush(ready, LONG).map(|()| layer.count("gpu_waits")))
        };
        let ((_, before), (ready, after)) = (waits_after(&first), waits_after(&second));
        layer.set("hold=none");
        cache.check(&second, ready);
        // The other is for the first fetch's copies.
        assert_eq!(after.unwrap() - before.unwrap(), 2);
    });
}

#[test]
fn a_large_miss_goes_on_two_queues_and_is_ready_after_both() {
    under("", |layer| {
        let device = device();
        let model = Model::new(&device, [1, 2], &[LARGE], &[Pinned]);
        let cache = Cache::new(&device, &model, 1);
        let (routing, counts) =
            (Routing::new(0, &[1]), || ["submits", "gpu_waits"].map(|it| layer.count(it)));
        layer.set("hold=transfer");
        let (before, ready) = (counts(), cache.start(&routing, NOW).ready);
        let after = device.flush(ready, LONG).map(|()| counts());
        layer.set("hold=none");
        cache.check(&routing, ready);
        assert_eq!(after, Ok([before[0] + 2, before[1] + 1]));
    });
}

#[test]
fn staging_is_not_reused_before_the_gpu_has_read_it() {
    under("", |layer| {
        let device = device();
        let model = Model::new(&device, [1, 2], &[3 << 20], &[Ordinary]);
        let (cache, routing) = (Cache::new(&device, &model, 1), Routing::new(0, &[1]));
        layer.set("hold=transfer");
        let ready = cache.start(&routing, NOW).ready;
        let submitted = device.flush(ready, 3 * BRIEF);
        layer.set("hold=none");
        cache.check(&routing, ready);
        refused(submitted, Timeout, "not submitted");
    });
}

#[test]
fn a_matmul_waits_for_a_fetchs_copies_and_a_fetch_for_a_matmuls() {
    under("", |layer| {
        let device = device();
        let model = Model::rotating(&device);
        let (cache, routing) = (Cache::new(&device, &model, 4), Routing::new(0, &[2]));
        let [hit, miss] = [2, 3].map(|id| Product::new(&device, 0, id));
        hit.check(&device, hit.start(&Cache::new(&device, &model, 1), NOW).unwrap());
        layer.set("hold=transfer");
        device.flush(cache.start(&routing, NOW).ready, LONG).unwrap();
        cache.release(&routing, NOW);
        let done = hit.start(&cache, NOW).unwrap();
        let early = device.wait(done, 3 * BRIEF);
        layer.set("hold=none");
        refused(early, Timeout, "not reached");
        hit.check(&device, done);

        layer.set("hold=transfer");
        let routing = Routing::new(0, &[3]);
        miss.start(&cache, NOW).unwrap();
        let ready = cache.start(&routing, NOW).ready;
        let early = device.wait(ready, BRIEF);
        layer.set("hold=none");
        refused(early, Timeout, "not reached");
        cache.check(&routing, ready);
    });
}

#[test]
fn the_buffer_for_the_slots_lives_until_they_are_written() {
    under("", |layer| {
        let device = device();
        let model = small_model(&device);
        let (cache, mut routing) = (Cache::new(&device, &model, 4), Routing::new(0, &[1]));
        routing.fetch.slots = Integers::Buffer(device.create_buffer(4).unwrap(), 0);
        layer.set("hold=transfer");
        let ready = cache.start(&routing, NOW).ready;
        device.flush(ready, LONG).unwrap();
        drop(routing);
        std::thread::sleep(BRIEF);
        layer.set("hold=none");
        device.wait(ready, LONG).unwrap();
        assert_eq!(layer.errors(), [""; 0]);
    });
}

#[test]
fn a_pause_times_out_on_copies_that_do_not_end() {
    under("", |layer| {
        let device = device();
        let model = small_model(&device);
        let (cache, routing) = (Cache::new(&device, &model, 4), Routing::new(0, &[1]));
        layer.set("hold=transfer");
        let ready = cache.start(&routing, NOW).ready;
        let paused = device.pause(BRIEF);
        layer.set("hold=none");
        refused(paused, Timeout, "nothing is paused");
        cache.check(&routing, ready);
        assert_eq!(cache.run(Routing::new(1, &[1])), [0, 1]);
    });
}

#[test]
fn a_flush_is_needed_on_one_queue_and_behind_work_that_is_in_no_queue() {
    for (queues, is_shared) in [("three", false), ("two", false), ("one", true)] {
        under(&format!("queues={queues}"), |_| {
            let device = device();
            let (model, gate) = (small_model(&device), Gate::new(&device));
            let (cache, routing) = (Cache::new(&device, &model, 4), Routing::batch(0, 1, &[]));
            let needs_flush = |after| cache.start(&routing, after).needs_flush;
            assert_eq!(needs_flush(gate.at(1)), is_shared);
            let [router, reader] = [1, 2].map(|value| device.join(&[gate.at(value)]).unwrap());
            assert!(needs_flush(router) && needs_flush(NOW));
            gate.open(1);
            device.flush(router, LONG).unwrap();
            assert_eq!(needs_flush(NOW), is_shared);
            cache.release(&routing, reader);
            assert!(needs_flush(NOW));
            gate.open(2);
            device.wait(reader, LONG).unwrap();
        });
    }
}

#[test]
fn a_buffer_that_the_transfer_queue_may_not_use_is_refused() {
    under("", |_| {
        let host = Host::new(&config());
        let model = small_model(host.device());
        let (cache, mut routing) = (Cache::new(host.device(), &model, 4), Routing::new(0, &[1]));
        routing.fetch.slots = Integers::Buffer(host.buffer(4), 0);
        let outcome = unsafe { cache.experts.fetch(&routing.fetch, NOW) };
        refused(outcome, InvalidArgument, "slots: this runs on queue family 1");
    });
}

/// With one slot, each step's expert must arrive after the last one was read, and before it is read.
#[test]
fn a_host_submits_a_whole_pass_before_the_first_router_has_run() {
    const IDS: [i32; 6] = [3, 0, 0, 2, 1, 2];
    for settings in ["starve=transfer,quiet_ms=3", "starve=universal,quiet_ms=3", "queues=two"] {
        under_waiting_ahead(settings, |layer| {
            let host = Host::new(&config());
            let (device, gate) = (host.device(), Gate::new(host.device()));
            let model = Model::new(device, [2, 4], &[64], &[Ordinary, Pinned]);
            let cache = Cache::new(device, &model, 1);
            let (choices, ids) = (filled(device, &integers(&IDS)), filled(device, &[0xee; 4]));
            let (bank, seen) = (&cache.experts.bank(0).unwrap().buffer, filled(device, &[0; 384]));
            let (slots, mut done) = (device.create_buffer(4).unwrap(), gate.at(1));
            for step in 0..IDS.len() as u64 {
                let routed = host.submit_unflushed(|commands| {
                    host.record_copy(commands, (&choices, 4 * step), (&ids, 0), 4);
                    done
                });
                let mut routing = Routing::new(step as usize / 3, &[0]);
                routing.fetch.ids = Integers::Buffer(ids.clone(), 0);
                routing.fetch.slots = Integers::Buffer(slots.clone(), 0);
                let fetched = cache.start(&routing, routed);
                assert!(!fetched.needs_flush);
                done = host.submit_unflushed(|commands| {
                    host.record_copy(commands, (bank, 0), (&seen, 64 * step), 64);
                    fetched.ready
                });
                cache.release(&routing, done);
            }
            assert_eq!(layer.count("waits_before_signal"), 1 + IDS.len() as u64);
            gate.open(1);
            let expected =
                (0..).zip(IDS).flat_map(|(step, id)| model.expert(step / 3, id).to_vec());
            assert!(contents(device, &seen, done).into_iter().eq(expected));
        });
    }
}

#[test]
fn a_transfer_that_waits_for_compute_does_not_keep_a_fetchs_copies_out() {
    under_waiting_ahead("", |layer| {
        let host = Host::new(&config());
        let (device, gate) = (host.device(), Gate::new(host.device()));
        let model = small_model(device);
        let (cache, routing) = (Cache::new(device, &model, 1), Routing::new(0, &[1]));
        let [w, x, y] =
            [&rotations(4, 1)[0], &floats(&X[..4]), &vec![0; 16]].map(|it| filled(device, it));
        let (_pinned, target) = pinned_copy(device, &[0; 16]);
        let ready = cache.start(&routing, gate.at(1)).ready;
        host.submit_unflushed(|_| ready);
        // This stands behind the host's wait, and the download waits for it in turn.
        let product = device.matmul(&square(Weights::Buffer(&w, 0), 4, &x, &y), NOW).unwrap();
        device.flush(product, LONG).unwrap();
        let done = download(device, &y, 0, target, product);
        let submitted = device.flush(done, BRIEF);
        if submitted.is_ok() {
            // Nothing else ends the deadlock, and the test would hang instead of failing.
            layer.set("lose_device=0");
        }
        gate.open(1);
        refused(submitted, Timeout, "not submitted");
        device.wait(done, LONG).unwrap();
        assert_eq!(unsafe { &*target }, floats(&[1., 2., 3., 0.]));
        cache.check(&routing, ready);
    });
}

/// It reads what has yet to be written, which validation would report.
mod unvalidated {
    use super::*;

    #[test]
    fn the_early_tensors_can_be_read_while_the_rest_are_on_their_way() {
        under_waiting_ahead("", |_| {
            let host = Host::new(&config());
            let (device, gate) = (host.device(), Gate::new(host.device()));
            let model = Model::new(device, [1, 2], &[64; 3], &[Pinned, Ordinary]);
            let (cache, seen) = (Cache::new(device, &model, 1), filled(device, &[0; 192]));
            cache.run(Routing::new(0, &[0]));
            let mut routing = Routing::new(0, &[1]);
            routing.fetch.early_tensors = 2;
            let fetched = cache.start(&routing, gate.at(1));
            // The layer runs the oldest submission that can run, so this comes between the two copies.
            let done = host.submit_unflushed(|commands| {
                for tensor in 0..3 {
                    let bank = &cache.experts.bank(tensor).unwrap().buffer;
                    host.record_copy(commands, (bank, 0), (&seen, 64 * tensor as u64), 64);
                }
                fetched.early
            });
            assert!(!reached_in_vulkan(device, fetched.early, Duration::ZERO));
            gate.open(1);
            let expected = [model.expert(0, 1), model.expert(1, 1), model.expert(2, 0)].concat();
            assert!(contents(device, &seen, done) == expected);
            cache.check(&routing, fetched.ready);
        });
    }
}
