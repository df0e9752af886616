//! The feed-forward block with held queues, small limits and failures.
//!
//! One binding spans all slots, so validation would report the copies into those that are not read.

use sluice::WeightType::{Bf16, F32};
use sluice::{Device, ErrorKind, FeedForward, FeedForwardBatch};
use sluice_test_layer::Session;

use crate::layers::*;
use crate::support::*;
use crate::under;

fn compute_family(device: &Device) -> &'static str {
    ["universal", "transfer", "compute"][device.info().compute_queue.family as usize]
}

/// Calls that do not wait for each other, each on the next layer, while no kernel can run.
fn check_while_held(slots: u64, calls: usize, count: usize) {
    for setting in ["hold", "starve"] {
        under("", |session| {
            let device = device();
            let layers: Vec<_> =
                (0..calls as u64).map(|seed| Layer::new(&device, PLAIN, seed)).collect();
            let block = block_of(&device, &Vec::from_iter(&layers), layers[0].room_for(slots));
            let batches: Vec<_> =
                (0..calls).map(|_| Tokens::new(&device, PLAIN, count, 3, 0)).collect();
            // This compiles the kernels.
            batches[0].finish(&device, &block, 0).unwrap();
            batches[0].upload(&device);
            session.set(&format!("{setting}={}", compute_family(&device)));
            let run = |at: usize| block.run(&batches[at].batch(at), NOW).unwrap();
            let points: Vec<_> = (0..calls).map(run).collect();
            std::thread::sleep(3 * BRIEF);
            session.set("hold=none");
            for at in 0..calls {
                batches[at].check(&device, &layers[at], points[at]);
            }
        });
    }
}

#[test]
fn a_slot_is_not_reused_while_an_earlier_call_has_yet_to_read_it() {
    check_while_held(3, 2, 1);
}

#[test]
fn a_slot_is_not_reused_while_an_earlier_turn_has_yet_to_read_it() {
    check_while_held(1, 1, 40);
}

#[test]
fn slot_numbers_are_not_overwritten_before_they_are_read() {
    check_while_held(20, 4, 1);
}

#[test]
fn one_queue_takes_a_chain_of_turns_behind_a_point_of_the_hosts() {
    under("queues=one", |_| {
        let device = device();
        let layer = Layer::new(&device, PLAIN, 1);
        let (block, gate) = (block_of(&device, &[&layer], layer.room_for(2)), Gate::new(&device));
        let batches = [2, 40, 1].map(|count| Tokens::new(&device, PLAIN, count, 3, 0));
        let done =
            batches.iter().fold(gate.at(1), |after, it| block.run(&it.batch(0), after).unwrap());
        assert_pending(&device, done);
        gate.open(1);
        batches.iter().for_each(|tokens| _ = tokens.check(&device, &layer, done));
    });
}

#[test]
fn odd_lengths_offsets_and_numbers_of_choices_are_right() {
    under("", |_| {
        let odd = Form { experts: 13, width: 37, hidden: 21, types: [F32, Bf16, Bf16], ..PLAIN };
        check_form(&device(), Form { biases: Some(Bf16), ..odd }, &[1, 4], 11, 1);
    });
}

#[test]
fn a_dense_layer_is_sent_before_its_input_is_there() {
    under("", |_| {
        let (device, form) = (device(), Form { experts: 1, ..PLAIN });
        let layers = [1, 2, 3].map(|seed| Layer::new(&device, form, seed));
        for (budget, count) in
            [(ALL, 1), (ALL, 20), (layers[0].room_for(2), 1), (layers[0].room_for(2), 20)]
        {
            let (block, gate) = (block_of(&device, &layers.each_ref(), budget), Gate::new(&device));
            let batches = [(); 3].map(|()| Tokens::new(&device, form, count, 0, 0));
            let run = |after, at: usize| block.run(&batches[at].batch(at), after).unwrap();
            let (done, start) = ((0..3).fold(gate.at(1), run), std::time::Instant::now());
            while block.stats().unwrap().misses < 2 {
                assert!(start.elapsed() < LONG, "nothing was sent ahead");
                std::thread::sleep(BRIEF / 10);
            }
            gate.open(1);
            batches.iter().zip(&layers).for_each(|(it, layer)| _ = it.check(&device, layer, done));
        }
    });
}

/// Either call would overwrite what the other has left in the scratch between its submissions.
#[test]
fn a_batch_beyond_a_binding_goes_in_parts_and_keeps_other_calls_out() {
    under("max_storage_range=160K", |_| {
        let device = device();
        let layer = Layer::new(&device, PLAIN, 1);
        let [long, short] = [701, 1].map(|count| Tokens::new(&device, PLAIN, count, 3, 0));
        for order in [[&long, &short], [&short, &long]] {
            let (block, gate) = (block_of(&device, &[&layer], ALL), Gate::new(&device));
            let first = block.run(&order[0].batch(0), gate.at(1)).unwrap();
            let second = block.run(&order[1].batch(0), NOW).unwrap();
            refused(device.flush(second, 3 * BRIEF), ErrorKind::Timeout, "not submitted");
            gate.open(1);
            order[0].check(&device, &layer, first);
            order[1].check(&device, &layer, second);
        }
        long.upload(&device);
        let block = block_of(&device, &[&layer], layer.room_for(4));
        long.check(&device, &layer, block.run(&long.batch(0), NOW).unwrap());
        let wide = Layer::new(&device, Form { experts: 1, hidden: 512, ..PLAIN }, 1);
        let refusal = device.create_feed_forward(&[wide.tensors()], &Default::default());
        refused(refusal, ErrorKind::Unsupported, "an expert of down takes 196608 bytes");
    });
}

#[test]
fn the_first_bad_id_of_a_batch_in_parts_is_named() {
    under("max_storage_range=160K", |_| {
        let device = device();
        let layer = Layer::new(&device, PLAIN, 1);
        let blocks = [ALL, layer.room_for(4)].map(|budget| block_of(&device, &[&layer], budget));
        let mut tokens = Tokens::new(&device, PLAIN, 701, 3, 0);
        for token in [700, 10] {
            tokens.ids[3 * token] = 7;
            tokens.upload(&device);
            let cause = format!("token {token} names expert 7");
            for block in &blocks {
                refused(tokens.finish(&device, block, 0), ErrorKind::InvalidArgument, &cause);
            }
        }
    });
}

#[test]
fn scratch_is_taken_once_and_a_batch_makes_do_with_what_there_is() {
    under("", |session| {
        let device = device();
        let layer = Layer::new(&device, PLAIN, 1);
        let (block, tokens) =
            (block_of(&device, &[&layer], ALL), Tokens::new(&device, PLAIN, 800, 3, 0));
        let before = session.count("device_bytes");
        session.set(&format!("heap_limit={before}"));
        refused(
            tokens.finish(&device, &block, 0),
            ErrorKind::OutOfMemory,
            "one token's scratch for down",
        );
        session.set(&format!("heap_limit={}", before + (1 << 20)));
        tokens.check(&device, &layer, block.run(&tokens.batch(0), NOW).unwrap());
        session.set("heap_limit=none");
        block.run(&FeedForwardBatch { batch: 2, ..tokens.batch(0) }, NOW).unwrap();
        assert_eq!(session.count("device_bytes") - before, 1 << 20);
    });
}

/// Gate and up have more than the 2^30 products that a submission takes on a CPU driver.
#[test]
fn a_long_batch_is_cut_into_submissions() {
    under("memory=native", |session| {
        let (device, form) = (device(), Form { experts: 2048, width: 1024, hidden: 1, ..PLAIN });
        let layer = Layer::new(&device, form, 1);
        let (block, tokens) =
            (block_of(&device, &[&layer], ALL), Tokens::new(&device, form, 260, 64, 0));
        let counter = format!("submits_family_{}", device.info().compute_queue.family);
        device
            .wait(block.run(&FeedForwardBatch { batch: 1, ..tokens.batch(0) }, NOW).unwrap(), LONG)
            .unwrap();
        let before = session.count(&counter);
        tokens.finish(&device, &block, 0).unwrap();
        assert!(session.count(&counter) - before > 1);
        tokens.check(&device, &layer, NOW);
    });
}

/// Gives whether the call was refused.
fn fails_at_allocation(
    session: &Session,
    device: &Device,
    block: &FeedForward,
    tokens: &Tokens,
    nth: usize,
) -> bool {
    let gate = Gate::new(device);
    session.set(&format!("fail_allocation={nth}"));
    let outcome = block.run(&tokens.batch(0), gate.at(1));
    session.set("fail_allocation=none");
    match &outcome {
        Ok(done) => {
            gate.open(1);
            device.wait(*done, LONG).unwrap();
        }
        Err(failure) => assert_eq!(failure.kind(), ErrorKind::OutOfMemory),
    }
    outcome.is_err()
}

#[test]
fn a_call_that_fails_midway_writes_nothing_and_holds_nothing_up() {
    let is_refused = |&nth: &usize| {
        let mut was_refused = false;
        under("", |session| {
            let device = device();
            let layer = Layer::new(&device, PLAIN, 1);
            let block = block_of(&device, &[&layer], layer.room_for(2));
            let [failed, next] = [(); 2].map(|()| Tokens::new(&device, PLAIN, 1, 3, 0));
            was_refused = fails_at_allocation(session, &device, &block, &failed, nth);
            next.check(&device, &layer, block.run(&next.batch(0), NOW).unwrap());
            assert_eq!(failed.y(&device, NOW).iter().all(|&it| it == f32::MAX), was_refused);
        });
        was_refused
    };
    let refusals = (1..).take_while(is_refused).count();
    assert!(refusals >= 4, "only {refusals} calls failed");
}
