//! A stream's on-demand weights.

use std::ops::Range;

use sluice::{Device, ErrorKind, StreamConfig, WeightSlot, Weights};

use crate::products::{rotations, square};
use crate::stream::{check_reads, uploaded, weights};
use crate::support::*;

fn on_demand(budget: u64, indices: &[usize]) -> StreamConfig {
    let mut config = streaming(budget);
    config.on_demand = indices.to_vec();
    config
}

fn holds(device: &Device, slot: &WeightSlot, weight: &[u8], part: Range<usize>) -> bool {
    let (offset, size) = (slot.offset + part.start as u64, part.len() as u64);
    read(device, &slot.buffer, offset, size, slot.ready) == weight[part]
}

#[test]
fn only_what_is_requested_is_sent_and_each_byte_once() {
    let (weights, device) = (weights(&[9000; 3]), device());
    let stream = stream_of(&device, &weights, &on_demand(19_000, &[0, 1, 2])).unwrap();
    assert_eq!(uploaded(&device, 0), 0);
    // The third has no room yet.
    for index in 0..3 {
        stream.request(index, &[100..1100, 5001..6001, 900..1000]).unwrap();
        stream.request(index, &[600..1600, 0..0, 9000..9000]).unwrap();
    }
    assert_eq!(uploaded(&device, 5000), 5000);
    for (index, weight) in weights.iter().enumerate() {
        let slot = stream.acquire(index).unwrap();
        for part in [100..1600, 5001..6001] {
            assert!(holds(&device, &slot, weight, part), "weight {index}");
        }
        stream.release(index, NOW).unwrap();
    }
    assert_eq!(uploaded(&device, 7500), 7500);
}

#[test]
fn a_weight_with_no_request_comes_whole_in_any_order() {
    let (weights, device) = (weights(&[9000, 0, 7000, 8000, 9000]), device());
    let stream = stream_of(&device, &weights, &on_demand(19_000, &[0, 1, 2, 4, 4])).unwrap();
    stream.request(2, &[0..0, 5..5]).unwrap();
    check_reads(&device, &stream, &weights, (0..5).chain([4, 2, 0, 3, 4, 0, 1, 2]));
}

#[test]
fn requests_outlast_the_prefetches_that_another_order_discards() {
    let (weights, device) = (weights(&[9000; 6]), device());
    let stream = stream_of(&device, &weights, &on_demand(28_000, &[0, 1, 2, 3, 5])).unwrap();
    let (mut random, mut requested) = (fastrand::Rng::with_seed(1), vec![Vec::new(); 6]);
    for _ in 0..300 {
        let (index, start) = (random.usize(..6), random.usize(..8000));
        let part = start..start + random.usize(1..1000);
        stream.request(index, &[part.start as u64..part.end as u64, 0..0]).unwrap();
        requested[index].push(part);

        let index = random.usize(..6);
        let slot = stream.acquire(index).unwrap();
        for part in requested[index].drain(..) {
            assert!(holds(&device, &slot, &weights[index], part), "weight {index}");
        }
        stream.release(index, NOW).unwrap();
    }
}

#[test]
fn requests_wait_for_the_last_user_of_their_room_and_outlive_the_stream() {
    let weights = weights(&[50_000; 2]);
    on_each_route(|device| {
        let gate = Gate::new(device);
        let stream = stream_of(device, &weights, &on_demand(50_000, &[1])).unwrap();
        let first = stream.acquire(0).unwrap();
        stream.release(0, gate.at(1)).unwrap();
        stream.request(1, &[0..100, 200..300]).unwrap();
        stream.request(1, &[100..200, 300..400]).unwrap();
        let second = stream.acquire(1).unwrap();
        drop(stream);
        assert_pending(device, second.ready);
        assert!(holds(device, &first, &weights[0], 0..50_000));
        gate.open(1);
        assert!(holds(device, &second, &weights[1], 0..400));
    });
}

#[test]
fn a_weight_that_is_resident_or_has_a_row_size_stays_whole() {
    let (weights, device) = (weights(&[9000]), device());
    let mut config = on_demand(9000, &[0]);
    config.row_sizes = vec![100];
    check_reads(&device, &stream_of(&device, &weights, &config).unwrap(), &weights, 0..1);
    config.budget = Some(8000);
    let too_large = stream_of(&device, &weights, &config);
    refused(too_large, ErrorKind::InvalidArgument, "row size unless it is on demand");
    (config.budget, config.no_resident) = (Some(1 << 20), false);
    let stream = stream_of(&device, &weights, &config).unwrap();
    stream.request(0, &[0..1, 5..6]).unwrap();
    check_reads(&device, &stream, &weights, 0..1);
}

#[test]
fn a_request_outside_its_weight_is_refused_and_changes_nothing() {
    let (weights, device) = (weights(&[100]), device());
    let missing = stream_of(&device, &weights, &on_demand(100, &[1]));
    refused(missing, ErrorKind::InvalidArgument, "no weight 1");
    let stream = stream_of(&device, &weights, &on_demand(100, &[0])).unwrap();
    refused(stream.request(0, &[0..1, 50..101]), ErrorKind::InvalidArgument, "bytes 50 to 101");
    check_reads(&device, &stream, &weights, 0..1);
}

#[test]
fn ranges_that_overlap_each_other_and_many_earlier_ones_are_sent_once() {
    let (weights, device) = (weights(&[400_000]), device());
    let stream = stream_of(&device, &weights, &on_demand(400_000, &[0])).unwrap();
    let starts = (0..400_000).step_by(8);
    stream.request(0, &Vec::from_iter(starts.clone().map(|start| start..start + 4))).unwrap();
    // To look for the gaps under each of these in turn would take minutes.
    stream.request(0, &Vec::from_iter(starts.map(|start| start..400_000))).unwrap();
    assert!(holds(&device, &stream.acquire(0).unwrap(), &weights[0], 0..400_000));
    assert_eq!(uploaded(&device, 400_000), 400_000);
}

#[test]
fn a_request_for_a_weight_that_is_held_is_for_its_next_acquire() {
    let (weights, device) = (weights(&[9000]), device());
    // With room for the next pass beside the held weight, and without.
    for budget in [19_000, 9000] {
        let stream = stream_of(&device, &weights, &on_demand(budget, &[0])).unwrap();
        stream.request(0, &[0..100, 200..300]).unwrap();
        let first = stream.acquire(0).unwrap();
        stream.request(0, &[250..350, 5000..5100]).unwrap();
        assert!(holds(&device, &first, &weights[0], 200..300));
        stream.release(0, NOW).unwrap();
        let second = stream.acquire(0).unwrap();
        for part in [250..350, 5000..5100] {
            assert!(holds(&device, &second, &weights[0], part));
        }
    }
    assert_eq!(uploaded(&device, 800), 800);
}

#[test]
fn a_matmul_takes_the_requested_rows_or_else_all() {
    let (weights, device) = (rotations(4, 1), device());
    let stream = stream_of(&device, &weights, &on_demand(64, &[0])).unwrap();
    let (x, y) = (filled(&device, &floats(&[1.0, 2.0, 3.0, 4.0])), filled(&device, &[0; 16]));
    let op = square(Weights::Stream(&stream, 0), 4, &x, &y);
    stream.request(0, &[16..32, 32..48]).unwrap();
    assert_eq!(read(&device, &y, 4, 8, device.matmul(&op, NOW).unwrap()), floats(&[3.0, 4.0]));
    let done = device.matmul(&op, NOW).unwrap();
    assert_eq!(contents(&device, &y, done), floats(&[2.0, 3.0, 4.0, 1.0]));
    assert_eq!(uploaded(&device, 128), 32 + 32 + 64);
}
