//! The expert cache's way in for a host's own kernels.

use std::time::Duration;

use sluice::ErrorKind::{InvalidArgument, InvalidState, OutOfMemory, Timeout, Unsupported};
use sluice::{Device, ExpertFetch, Integers};

use crate::cache::Source::{Mapped, Ordinary, Pinned};
use crate::cache::*;
use crate::support::*;

fn small_model(device: &Device) -> Model {
    Model::new(device, [2, 8], &[100, 37], &[Ordinary, Pinned])
}

#[test]
fn the_slots_have_the_right_bytes_from_any_source() {
    let (device, mut random) = (device(), fastrand::Rng::with_seed(1));
    for sources in [&[Ordinary][..], &[Pinned], &[Mapped], &[Pinned, Mapped, Ordinary]] {
        let model = Model::new(&device, [2, 6], &[300_001, 64], sources);
        let (cache, before) = (Cache::new(&device, &model, 5), device.stats());
        for step in 0..5 {
            let ids: Vec<_> = (0..4).map(|_| random.i32(0..6)).collect();
            let mut routing = Routing::batch(step % 2, 2, &ids);
            routing = if step < 2 { routing.with_hit_slots() } else { routing };
            routing.fetch.early_tensors = step % 3;
            cache.run(routing);
        }
        let (stats, after) = (cache.stats(), device.stats());
        assert!(stats.hits > 0 && stats.misses > 5 && stats.waited > Duration::ZERO, "{stats:?}");
        assert_eq!(stats.sent_bytes, stats.misses * model.expert_size());
        assert_eq!(after.uploaded_bytes - before.uploaded_bytes, stats.sent_bytes);
        assert_eq!(after.direct_bytes > before.direct_bytes, sources.contains(&Pinned));
    }
}

#[test]
fn memory_that_is_no_longer_pinned_is_staged() {
    let device = device();
    let mut model = Model::new(&device, [1, 4], &[4096], &[Ordinary]);
    let mut memory = memmap2::MmapMut::map_anon(4 * 4096).unwrap();
    memory.copy_from_slice(&model.bytes[0]);
    model.tensors[0].weight = sluice::Weight::from(&memory[..]);
    let pinned = unsafe { device.register_pinned(memory.as_mut_ptr(), 4 * 4096) }.unwrap();
    let cache = Cache::new(&device, &model, 2);
    assert_eq!(cache.run(Routing::new(0, &[0, 1])), [0, 2]);
    drop(pinned);
    assert_eq!(cache.run(Routing::new(0, &[2, 3])), [0, 2]);
}

#[test]
fn ids_and_slots_are_mapped_or_in_buffers_and_ids_may_have_gaps() {
    let device = device();
    let model = small_model(&device);
    let cache = Cache::new(&device, &model, 4);
    for (step, places) in (0..).zip([[false, false], [true, false], [false, true], [true, true]]) {
        let mut routing = Routing::batch(1, 2, &[step, 7, 4, step + 1]);
        // The last token has no gap after it.
        let mut spread = [99, step, 7, 99, 4, step + 1];
        let (ids, slots) = (filled(&device, &integers(&spread)), filled(&device, &[0xee; 28]));
        routing.fetch.ids_stride = 3;
        routing.fetch.ids = match places[0] {
            true => Integers::Buffer(ids, 4),
            false => Integers::Mapped(spread[1..].as_mut_ptr()),
        };
        if places[1] {
            routing.fetch.slots = Integers::Buffer(slots.clone(), 8);
        }
        cache.run(routing);
        let bytes = contents(&device, &slots, NOW);
        assert_eq!([&bytes[..8], &bytes[24..]].concat(), [0xee; 12]);
    }
}

#[test]
fn fetches_return_before_their_ids_are_there_and_are_served_in_order() {
    let device = device();
    let (model, gate) = (small_model(&device), Gate::new(&device));
    let cache = Cache::new(&device, &model, 4);
    let (mut first, second) = (Routing::new(0, &[99, 99]), Routing::new(1, &[2, 5]));
    let points = [cache.start(&first, gate.at(1)).ready, cache.start(&second, NOW).ready];
    assert_pending(&device, points[1]);
    refused(device.flush(points[0], Duration::ZERO), Timeout, "not submitted");
    assert_eq!(first.slots, [UNWRITTEN; 2]);
    first.ids.copy_from_slice(&[6, 1]);
    gate.open(1);
    device.flush(points[1], LONG).unwrap();
    cache.check(&first, points[0]);
    cache.check(&second, points[1]);
}

#[test]
fn repeated_ids_share_a_slot_and_no_tokens_need_none() {
    let device = device();
    let model = small_model(&device);
    let cache = Cache::new(&device, &model, 8);
    assert_eq!(cache.run(Routing::batch(0, 3, &[5, 5, 2, 2, 5, 5])), [0, 2]);
    let mut nothing = Routing::batch(0, 2, &[]);
    nothing.fetch.ids = Integers::Mapped(std::ptr::null_mut());
    nothing.fetch.slots = Integers::Mapped(std::ptr::null_mut());
    assert_eq!(cache.run(nothing), [0, 0]);
    assert_eq!(cache.run(Routing::new(0, &[2, 2])), [1, 0]);
    let mut config = model.config(8);
    config.no_resident = true;
    let forgetful = Cache::with(&device, &model, &config);
    assert_eq!([0, 0].map(|id| forgetful.run(Routing::new(0, &[id]))), [[0, 1]; 2]);
}

#[test]
fn an_id_that_names_no_expert_gets_slot_0_and_makes_the_points_void() {
    let device = device();
    let model = small_model(&device);
    let cache = Cache::new(&device, &model, 4);
    for bad in [8, -1, i32::MIN] {
        let mut routing = Routing::batch(0, 2, &[3, 4, bad, 5]).with_hit_slots();
        routing.fetch.early_tensors = 1;
        let fetched = cache.start(&routing, NOW);
        for point in [fetched.hits, fetched.early, fetched.ready] {
            let cause = format!("token 1 names expert {bad}, and layer 0 has 8");
            refused(device.wait(point, LONG), InvalidArgument, &cause);
            assert!(reached_in_vulkan(&device, point, Duration::ZERO));
        }
        assert_eq!((routing.slots[2], routing.hit_slots[2]), (0, -1));
        cache.release(&routing, NOW);
    }
    assert_eq!(cache.run(Routing::new(0, &[3, 4, 5, 6])), [3, 1]);
}

#[test]
fn padding_gets_no_slot_where_it_is_allowed() {
    let device = device();
    let model = small_model(&device);
    let mut config = model.config(4);
    config.allows_padding = true;
    let cache = Cache::with(&device, &model, &config);
    let (padded, bad) = (Routing::new(0, &[-1, 6, -1]), Routing::new(1, &[-2]));
    device.wait(cache.start(&padded, NOW).ready, LONG).unwrap();
    assert_eq!([padded.slots[0], padded.slots[2]], [-1, -1]);
    cache.check_slots(0, [(6, padded.slots[1])]);
    refused(device.wait(cache.start(&bad, NOW).ready, LONG), InvalidArgument, "expert -2");
}

#[test]
fn what_follows_a_void_fetch_is_void() {
    let device = device();
    let (model, gate) = (small_model(&device), Gate::new(&device));
    let (cache, buffer) = (Cache::new(&device, &model, 4), filled(&device, &[0; 4]));
    let (bad, good) = (Routing::new(0, &[8]), Routing::new(1, &[1]));
    let void = cache.start(&bad, gate.at(1)).ready;
    let followers = [upload(&device, &buffer, 0, &[1; 4], void), cache.start(&good, void).ready];
    gate.open(1);
    for point in followers {
        refused(device.wait(point, LONG), InvalidArgument, "names expert 8");
    }
    refused(device.join(&[void]), InvalidArgument, "names expert 8");
    assert_eq!(contents(&device, &buffer, NOW), [0; 4]);
    // A void reader only frees its slots.
    cache.release(&bad, followers[0]);
    cache.release(&good, followers[1]);
    assert_eq!(cache.run(Routing::new(0, &[0, 1, 2, 3])), [0, 4]);
}

#[test]
fn a_refused_call_changes_nothing() {
    let (device, other) = (device(), device());
    let model = small_model(&device);
    let (cache, routing) = (Cache::new(&device, &model, 4), Routing::new(1, &[0, 1]));
    let good = || routing.fetch.clone();
    let buffer = |device: &Device, at| Integers::Buffer(device.create_buffer(8).unwrap(), at);
    let at = |address| Integers::Mapped(std::ptr::without_provenance_mut(address));
    refused(cache.experts.release(1, NOW), InvalidState, "no fetch to release");
    for (bad, cause) in [
        (ExpertFetch { layer: 2, ..good() }, "no layer 2"),
        (ExpertFetch { experts_per_token: 0, ..good() }, "is 0"),
        (
            ExpertFetch { tokens: 3, ..good() },
            "can name 6 experts of layer 1, and the cache holds 4",
        ),
        (ExpertFetch { ids_stride: 1, ..good() }, "a stride of 1"),
        (ExpertFetch { early_tensors: 3, ..good() }, "3 tensors are to come early"),
        (ExpertFetch { next_scores: X.as_ptr(), ..good() }, "layer 1 is the last"),
        (
            ExpertFetch { hit_slots: std::ptr::without_provenance_mut(2), ..good() },
            "hit slots are not aligned",
        ),
        (ExpertFetch { ids: at(0), ..good() }, "ids: the pointer is NULL"),
        (ExpertFetch { slots: at(2), ..good() }, "slots: the address is not"),
        (ExpertFetch { ids: buffer(&device, 2), ..good() }, "ids: offset 2"),
        (ExpertFetch { slots: buffer(&device, 4), ..good() }, "slots: 8 bytes at offset 4"),
        (ExpertFetch { ids: buffer(&other, 0), ..good() }, "another device"),
    ] {
        refused(unsafe { cache.experts.fetch(&bad, NOW) }, InvalidArgument, cause);
    }
    let huge = ExpertFetch { tokens: u32::MAX, experts_per_token: u32::MAX, ..good() };
    refused(unsafe { cache.experts.fetch(&huge, NOW) }, Unsupported, "split the batch");
    let foreign = other.join(&[]).unwrap();
    refused(unsafe { cache.experts.fetch(&good(), foreign) }, InvalidArgument, "another device");
    refused(cache.experts.release(2, NOW), InvalidArgument, "no layer 2");
    refused(cache.experts.release(1, NOW), InvalidState, "no fetch to release");
    refused(cache.experts.bank(4), InvalidArgument, "no tensor 4");

    let held = Routing::new(0, &[0, 1, 2]);
    cache.check(&held, cache.start(&held, NOW).ready);
    refused(unsafe { cache.experts.fetch(&good(), NOW) }, InvalidState, "release one first");
    cache.release(&held, NOW);
    assert_eq!(cache.run(routing), [0, 2]);
}

#[test]
fn layers_must_fit_the_tensors_and_the_limits() {
    let device = device();
    let model = small_model(&device);
    let create = |layers: &[usize], largest_bank| {
        let mut config = model.config(4);
        (config.tensors_per_layer, config.largest_bank) = (layers.to_vec(), largest_bank);
        unsafe { device.create_experts(&model.tensors, &config) }
    };
    refused(create(&[2, 1], None), InvalidArgument, "3 tensors in all, and 4 are given");
    refused(create(&[4, 0], None), InvalidArgument, "layer 1 has no tensor");
    refused(create(&[2, 2], Some(99)), InvalidArgument, "more than the largest bank of 99");
    let split =
        Cache { experts: create(&[2, 2], Some(200)).unwrap(), device: &device, model: &model };
    let banks = [0, 2].map(|tensor| split.experts.bank(tensor).unwrap());
    assert!(banks[0].buffer.raw() != banks[1].buffer.raw() && banks[0].buffer.size() == 200);
    assert_eq!([0, 1, 0].map(|layer| split.run(Routing::new(layer, &[3, 4]))[0]), [0, 0, 2]);
}

#[test]
fn the_banks_may_be_the_hosts_buffers() {
    let device = device();
    let (model, mut given) = (small_model(&device), Vec::new());
    let config = model.config(2);
    let none = unsafe { device.create_experts_in(&model.tensors, &config, |_| None) };
    refused(none, OutOfMemory, "no buffer of 200 bytes");
    let allocate = |size| device.create_buffer(size + 8).ok().inspect(|it| given.push(it.raw()));
    let experts = unsafe { device.create_experts_in(&model.tensors, &config, allocate) }.unwrap();
    assert_eq!(given, [0, 1].map(|tensor| experts.bank(tensor).unwrap().buffer.raw()));
    let cache = Cache { experts, device: &device, model: &model };
    assert_eq!(cache.run(Routing::new(1, &[7, 0])), [0, 2]);
}

#[test]
fn a_slot_is_not_reused_before_its_release_point() {
    let device = device();
    let (model, gate) = (small_model(&device), Gate::new(&device));
    let cache = Cache::new(&device, &model, 2);
    let (first, second) = (Routing::new(0, &[0, 1]).foreseeing(2, 8), Routing::new(1, &[2, 3]));
    let ready = cache.start(&first, NOW).ready;
    cache.release(&first, gate.at(1));
    cache.check(&first, ready);
    let later = cache.start(&second, NOW).ready;
    assert_pending(&device, later);
    cache.check(&first, ready);
    gate.open(1);
    cache.check(&second, later);
}

#[test]
fn two_fetches_may_be_released_with_one_point_that_follows_both() {
    let device = device();
    let (model, gate) = (small_model(&device), Gate::new(&device));
    let cache = Cache::new(&device, &model, 2);
    let [long, brief, last] = [(0, 0), (1, 1), (1, 2)].map(|(at, id)| Routing::new(at, &[id]));
    let first = cache.start(&long, NOW).ready;
    cache.start(&brief, NOW);
    cache.release(&brief, gate.at(1));
    let ready = cache.start(&last, NOW).ready;
    cache.release(&long, gate.at(2));
    cache.release(&last, gate.at(2));
    assert_pending(&device, ready);
    gate.open(1);
    cache.check(&last, ready);
    cache.check(&long, first);
}

#[test]
fn a_right_guess_is_a_hit_and_a_wrong_one_does_no_harm() {
    let device = device();
    let model = small_model(&device);
    let cache = Cache::new(&device, &model, 3);
    for (guesses, guess, id, counts) in [(1, 5, 5, [1, 0]), (2, 6, 7, [0, 1])] {
        cache.run(Routing::new(0, &[0]).foreseeing(guess, 8));
        eventually(|| cache.stats().guesses == guesses);
        assert_eq!(cache.run(Routing::new(1, &[id])), counts);
        assert_eq!(cache.stats().right_guesses, 1);
    }
    assert_eq!(cache.stats().sent_bytes, 4 * model.expert_size());
}

#[test]
fn guesses_that_are_still_being_staged_spoil_no_fetch() {
    let (device, mut random) = (device(), fastrand::Rng::with_seed(2));
    let model = Model::new(&device, [2, 4], &[400_000], &[Ordinary]);
    let cache = Cache::new(&device, &model, 2);
    for _ in 0..8 {
        let (guess, id) = (random.usize(0..4), random.i32(0..4));
        let (first, second) = (Routing::new(0, &[id]).foreseeing(guess, 4), Routing::new(1, &[id]));
        let ready = cache.start(&first, NOW).ready;
        cache.release(&first, NOW);
        // The guess begins while the first fetch's copies are on their way.
        cache.check(&second, cache.start(&second, ready).ready);
        cache.release(&second, NOW);
    }
}

#[test]
fn a_prompt_sends_only_what_is_absent_and_sends_the_next_layer_ahead() {
    let device = device();
    let model = small_model(&device);
    let cache = Cache::new(&device, &model, 16);
    cache.run(Routing::new(0, &[1, 2]));
    cache.run(Routing::new(1, &[3, 4]));
    let ids: Vec<_> = (0..8).cycle().take(128).collect();
    assert_eq!(cache.run(Routing::batch(0, 2, &ids)), [2, 6]);
    eventually(|| cache.stats().guesses == 6);
    assert_eq!(cache.run(Routing::batch(1, 2, &ids)), [8, 0]);
    assert_eq!(cache.stats().sent_bytes, 16 * model.expert_size());
}

#[test]
fn a_matmul_finds_what_was_fetched_and_replaces_nothing_before_its_release_point() {
    let device = device();
    let (model, gate) = (Model::rotating(&device), Gate::new(&device));
    let (cache, routing) = (Cache::new(&device, &model, 1), Routing::new(0, &[2]));
    let (hit, miss) = (Product::new(&device, 0, 2), Product::new(&device, 1, 0));
    let ready = cache.start(&routing, NOW).ready;
    cache.check(&routing, ready);
    refused(hit.start(&cache, NOW), InvalidState, "a fetch is still under way");
    cache.release(&routing, gate.at(1));
    hit.check(&device, hit.start(&cache, NOW).unwrap());
    assert_eq!(cache.stats().hits, 1);
    let done = miss.start(&cache, NOW).unwrap();
    assert_pending(&device, done);
    cache.check(&routing, ready);
    gate.open(1);
    miss.check(&device, done);
}

#[test]
fn a_matmul_between_two_fetches_does_not_end_the_first_ones_hold() {
    let device = device();
    let (model, gate) = (Model::rotating(&device), Gate::new(&device));
    let (cache, hit) = (Cache::new(&device, &model, 1), Product::new(&device, 0, 2));
    let (first, second) = (Routing::new(0, &[2]), Routing::new(0, &[3]));
    cache.check(&first, cache.start(&first, NOW).ready);
    cache.release(&first, gate.at(1));
    hit.check(&device, hit.start(&cache, NOW).unwrap());
    let ready = cache.start(&second, NOW).ready;
    assert_pending(&device, ready);
    gate.open(1);
    cache.check(&second, ready);
}

#[test]
fn a_fetch_finds_what_a_matmul_sent_and_replaces_nothing_that_one_has_yet_to_read() {
    let device = device();
    let (model, gate) = (Model::rotating(&device), Gate::new(&device));
    let (cache, product) = (Cache::new(&device, &model, 1), Product::new(&device, 0, 2));
    product.start(&cache, NOW).unwrap();
    assert_eq!(cache.run(Routing::new(0, &[2])), [1, 0]);
    let (done, routing) = (product.start(&cache, gate.at(1)).unwrap(), Routing::new(1, &[0]));
    let fetched = cache.start(&routing, NOW);
    // A wait for it on the compute queue would keep the matmul out.
    assert!(fetched.needs_flush);
    assert_pending(&device, fetched.ready);
    gate.open(1);
    product.check(&device, done);
    cache.check(&routing, fetched.ready);
}

#[test]
fn a_pause_finishes_the_fetches_that_can_run_and_holds_the_rest() {
    let device = device();
    let (model, gate) = (small_model(&device), Gate::new(&device));
    let cache = Cache::new(&device, &model, 4);
    let (first, second) = (Routing::new(0, &[0, 1]), Routing::new(1, &[2, 3]));
    let points = [cache.start(&first, NOW).ready, cache.start(&second, gate.at(1)).ready];
    device.pause(LONG).unwrap();
    device.wait(points[0], Duration::ZERO).unwrap();
    gate.open(1);
    device.pause(LONG).and_then(|()| device.resume()).unwrap();
    assert_pending(&device, points[1]);
    device.resume().unwrap();
    cache.check(&second, points[1]);
}

#[test]
fn dropping_the_experts_makes_waiting_fetches_void() {
    let device = device();
    let (model, gate) = (small_model(&device), Gate::new(&device));
    // The second cache takes over the first one's timelines.
    for _ in 0..2 {
        let cache = Cache::new(&device, &model, 4);
        let (due, waiting) = (Routing::new(0, &[0, 1]), Routing::new(1, &[2, 3]));
        let points = [cache.start(&due, NOW).ready, cache.start(&waiting, gate.at(1)).ready];
        drop(cache);
        device.wait(points[0], Duration::ZERO).unwrap();
        refused(device.wait(points[1], Duration::ZERO), InvalidState, "destroyed before");
        assert_eq!(waiting.slots, [0, 0]);
    }
}

#[test]
fn hit_slots_go_with_padding_stages_slots_in_a_buffer_and_no_tokens() {
    let device = device();
    let model = small_model(&device);
    for no_resident in [false, true] {
        let mut config = model.config(4);
        (config.allows_padding, config.no_resident) = (true, no_resident);
        let cache = Cache::with(&device, &model, &config);
        cache.run(Routing::new(0, &[5]));
        cache.run(Routing::batch(0, 2, &[]).with_hit_slots());
        let (mut routing, numbers) =
            (Routing::new(0, &[2, -1, 5]).with_hit_slots(), filled(&device, &[0xee; 12]));
        routing.fetch.slots = Integers::Buffer(numbers.clone(), 0);
        routing.fetch.early_tensors = 1;
        let bytes = contents(&device, &numbers, cache.start(&routing, NOW).ready);
        let slots: Vec<_> = bytes.as_chunks().0.iter().copied().map(i32::from_ne_bytes).collect();
        cache.check_slots(0, [(2, slots[0]), (5, slots[2])]);
        assert_eq!(slots[1], -1);
        assert_eq!(routing.hit_slots, [-1, -1, if no_resident { -1 } else { slots[2] }]);
    }
}

#[test]
fn a_cancelled_fetch_has_no_hits() {
    let device = device();
    let (model, gate) = (Model::new(&device, [1, 4], &[64], &[Pinned]), Gate::new(&device));
    let (cache, routing) =
        (Cache::new(&device, &model, 4), Routing::new(0, &[1, 2]).with_hit_slots());
    let hits = cache.start(&routing, gate.at(1)).hits;
    drop(cache);
    refused(device.wait(hits, Duration::ZERO), InvalidState, "destroyed before");
    assert_eq!(routing.hit_slots, [-1, -1]);
}

#[test]
fn threads_share_a_cache() {
    let device = device();
    let model = Model::new(&device, [3, 8], &[64], &[Ordinary]);
    let (experts, bytes) = (Cache::new(&device, &model, 3).experts, &model.bytes);
    let visit = |layer: usize, id: usize| {
        let routing = Routing::new(layer, &[id as i32]);
        let ready = unsafe { experts.fetch(&routing.fetch, NOW) }.unwrap().ready;
        device.wait(ready, LONG).unwrap();
        let (bank, offset) = (experts.bank(layer).unwrap(), 64 * routing.slots[0] as u64);
        assert!(read(&device, &bank.buffer, offset, 64, ready) == bytes[layer][64 * id..][..64]);
        experts.release(layer, NOW).unwrap();
    };
    std::thread::scope(|scope| {
        for layer in 0..3 {
            scope.spawn(move || (0..6).for_each(|id| visit(layer, id)));
        }
    });
}

#[test]
fn statistics_do_not_hang_a_host_that_has_locked_the_queue() {
    let device = device();
    let (model, queue) = (small_model(&device), device.info().transfer_queue);
    let (cache, routing) = (Cache::new(&device, &model, 4), Routing::new(0, &[1, 2]));
    cache.run(Routing::new(0, &[0]));
    device.lock_queue(queue).unwrap();
    let ready = cache.start(&routing, NOW).ready;
    // The cache's thread now gets as far as the queue's lock.
    assert!(device.wait(ready, Duration::from_millis(200)).is_err());
    let (experts, (sender, receiver)) = (&cache.experts, std::sync::mpsc::channel());
    std::thread::scope(|scope| {
        scope.spawn(move || sender.send(experts.stats().unwrap().misses));
        let misses = receiver.recv_timeout(LONG);
        device.unlock_queue(queue).unwrap();
        assert_eq!(misses, Ok(1));
    });
    cache.check(&routing, ready);
    assert_eq!(cache.stats().misses, 3);
}
