//! The weight stream.

use sluice::{Device, ErrorKind, Stream, Weight};

use crate::support::*;

pub fn weights(sizes: &[usize]) -> Vec<Vec<u8>> {
    (0..).zip(sizes).map(|(seed, &size)| noise(seed, size)).collect()
}

/// Queues a read of each weight in `order` before it waits for any, then checks them all.
pub fn check_reads(
    device: &Device,
    stream: &Stream,
    weights: &[Vec<u8>],
    order: impl Iterator<Item = usize>,
) {
    let read = |index: usize| {
        let slot = stream.acquire(index).unwrap();
        let mut back = vec![0; slot.size as usize];
        let done = download(device, &slot.buffer, slot.offset as usize, &mut back[..], slot.ready);
        stream.release(index, done).unwrap();
        (index, back, done)
    };
    let reads: Vec<_> = order.map(read).collect();
    reads.iter().for_each(|&(_, _, done)| device.wait(done, LONG).unwrap());
    for (turn, (index, back, _)) in reads.iter().enumerate() {
        assert!(*back == weights[*index], "weight {index}, in turn {turn}");
    }
}

/// The bytes uploaded, once they have reached `least` and have had time to pass it.
pub fn uploaded(device: &Device, least: u64) -> u64 {
    let start = std::time::Instant::now();
    while device.stats().uploaded_bytes < least && start.elapsed() < LONG {
        std::thread::sleep(BRIEF / 10);
    }
    std::thread::sleep(BRIEF);
    device.stats().uploaded_bytes
}

#[test]
fn passes_repeat_under_any_budget_that_holds_the_largest_weight() {
    let weights = weights(&[70_001, 0, 3, 200_001, 63_999, 150_017]);
    on_each_route(|device| {
        for budget in [200_001, 333_333, 10 << 20] {
            let stream = stream_of(device, &weights, &streaming(budget)).unwrap();
            let info = stream.info();
            assert!(
                info.ring_bytes <= budget
                    && info.resident_bytes == 0
                    && info.bytes_per_pass == 484_021
            );
            check_reads(device, &stream, &weights, (0..6).cycle().take(18));
        }
    });
}

#[test]
fn prefetch_fills_the_budget_and_runs_on_past_the_end_of_a_pass() {
    let (weights, device) = (weights(&[4096; 4]), device());
    let stream = stream_of(&device, &weights, &streaming(3 * 4096)).unwrap();
    assert_eq!(uploaded(&device, 3 * 4096), 3 * 4096);
    check_reads(&device, &stream, &weights, 0..4);
    assert_eq!(uploaded(&device, 7 * 4096), 7 * 4096);
}

#[test]
fn a_stream_that_does_not_wrap_rests_between_passes() {
    let (weights, device, mut config) = (weights(&[4096; 4]), device(), streaming(3 * 4096));
    config.no_wrap = true;
    let stream = stream_of(&device, &weights, &config).unwrap();
    check_reads(&device, &stream, &weights, 0..4);
    assert_eq!(uploaded(&device, 4 * 4096), 4 * 4096);
    check_reads(&device, &stream, &weights, 0..1);
    assert_eq!(uploaded(&device, 8 * 4096), 8 * 4096);
}

#[test]
fn space_is_not_reused_before_the_hosts_release_point() {
    let weights = weights(&[50_000; 2]);
    on_each_route(|device| {
        let gate = Gate::new(device);
        let stream = stream_of(device, &weights, &streaming(50_000)).unwrap();
        let first = stream.acquire(0).unwrap();
        stream.release(0, gate.at(1)).unwrap();
        let second = stream.acquire(1).unwrap();
        assert!(read(device, &first.buffer, first.offset, 50_000, first.ready) == weights[0]);
        assert_pending(device, second.ready);
        assert!(read(device, &first.buffer, first.offset, 50_000, NOW) == weights[0]);
        gate.open(1);
        assert!(read(device, &second.buffer, second.offset, 50_000, second.ready) == weights[1]);
    });
}

#[test]
fn resident_weights_are_sent_once() {
    let weights = weights(&[4096; 8]);
    for (budget, streamed) in [(8, 0), (6, 4)] {
        let (device, mut config) = (device(), streaming(budget * 4096));
        config.no_resident = false;
        config.ring_size = Some(2 * 4096);
        let stream = stream_of(&device, &weights, &config).unwrap();
        let info = stream.info();
        assert_eq!(
            (info.ring_bytes + info.resident_bytes, info.bytes_per_pass),
            (budget * 4096, streamed * 4096)
        );
        check_reads(&device, &stream, &weights, (0..8).cycle().take(24));
        let expected = (8 + 2 * streamed) * 4096 + info.ring_bytes;
        assert_eq!(uploaded(&device, expected), expected);
    }
}

#[test]
fn weights_may_be_skipped_repeated_and_held() {
    let weights = weights(&[30_000, 10_000, 20_000, 30_000, 5_000, 25_000]);
    on_each_route(|device| {
        let stream = stream_of(device, &weights, &streaming(100_000)).unwrap();
        let held = stream.acquire(0).unwrap();
        check_reads(device, &stream, &weights, [2, 2, 5, 1, 3, 4, 5, 1, 2, 3].into_iter());
        assert!(read(device, &held.buffer, held.offset, held.size, held.ready) == weights[0]);
    });
}

#[test]
fn pinned_weights_are_copied_directly_or_with_unified_memory_not_at_all() {
    let weights = weights(&[40_960; 3]);
    on_each_route(|device| {
        let pinned: Vec<_> = weights.iter().map(|bytes| pinned_copy(device, bytes)).collect();
        let list: Vec<_> =
            pinned.iter().map(|(p, _)| Weight { data: p.data(), size: p.size() }).collect();
        let stream = unsafe { device.create_stream(&list, &streaming(40_960)) }.unwrap();
        check_reads(device, &stream, &weights, (0..3).cycle().take(6));
        drop(stream);
        let stats = device.stats();
        assert_eq!(
            (stats.direct_bytes, stats.uploaded_bytes == 0),
            (stats.uploaded_bytes, device.info().unified_memory)
        );
    });
}

#[test]
fn dropping_a_stream_neither_waits_for_the_host_nor_spoils_reads_that_are_queued() {
    let (weights, device) = (weights(&[9000; 3]), device());
    let (never, later) = (Gate::new(&device), Gate::new(&device));
    let stream = stream_of(&device, &weights, &streaming(20_000)).unwrap();
    stream.acquire(0).unwrap();
    stream.release(0, never.at(1)).unwrap();
    let (slot, mut back) = (stream.acquire(1).unwrap(), vec![0; 9000]);
    let after = device.join(&[slot.ready, later.at(1)]).unwrap();
    let done = download(&device, &slot.buffer, slot.offset as usize, &mut back[..], after);
    stream.release(1, done).unwrap();
    drop((stream, slot, never));
    later.open(1);
    device.wait(done, LONG).unwrap();
    assert!(back == weights[1]);
}

#[test]
fn misuse_is_refused_and_the_stream_goes_on() {
    let (weights, device) = (weights(&[1024, 2048]), device());
    refused(
        stream_of(&device, &weights, &streaming(2047)),
        ErrorKind::InvalidArgument,
        "weight 1 takes 2048 bytes",
    );
    refused(
        stream_of(&device, &[], &streaming(1)).unwrap().acquire(0),
        ErrorKind::InvalidArgument,
        "no weight 0",
    );
    let stream = stream_of(&device, &weights, &streaming(2048)).unwrap();
    refused(stream.release(0, NOW), ErrorKind::InvalidState, "not acquired");
    stream.acquire(0).unwrap();
    refused(stream.acquire(0), ErrorKind::InvalidState, "acquired already");
    refused(stream.acquire(1), ErrorKind::InvalidState, "release one");
    stream.release(0, NOW).unwrap();
    check_reads(&device, &stream, &weights, [1, 0].into_iter());
}

#[test]
fn a_stream_keeps_the_pinned_memory_under_its_weights() {
    let (weights, device) = (weights(&[5 << 20; 2]), device());
    let pinned: Vec<_> = weights.iter().map(|bytes| pinned_copy(&device, bytes)).collect();
    let list: Vec<_> =
        pinned.iter().map(|(p, _)| Weight { data: p.data(), size: p.size() }).collect();
    let stream = unsafe { device.create_stream(&list, &streaming(5 << 20)) }.unwrap();
    drop(pinned);
    let _in_their_place = [(); 2].map(|()| pinned_copy(&device, &vec![0; 5 << 20]));
    check_reads(&device, &stream, &weights, [0, 1, 0].into_iter());
}

#[test]
fn a_stream_dropped_during_a_pause_reads_nothing_afterwards() {
    let (weights, device) = (weights(&[4096; 3]), device());
    device.pause(LONG).unwrap();
    for config in [streaming(8192), Default::default()] {
        drop(stream_of(&device, &weights, &config).unwrap());
    }
    device.resume().unwrap();
    assert_eq!(uploaded(&device, 0), 0);
}

#[test]
fn dropping_a_stream_does_not_let_an_acquired_weight_overwrite_one_in_use() {
    let (weights, device) = (weights(&[4096; 3]), device());
    for next in [1, 2] {
        let (start, released) = (Gate::new(&device), Gate::new(&device));
        let stream = stream_of(&device, &weights, &streaming(4096)).unwrap();
        let (first, mut back) = (stream.acquire(0).unwrap(), vec![0; 4096]);
        let after = device.join(&[first.ready, start.at(1)]).unwrap();
        let done = download(&device, &first.buffer, 0, &mut back[..], after);
        stream.release(0, released.at(1)).unwrap();
        let second = stream.acquire(next).unwrap();
        drop(stream);
        assert_pending(&device, second.ready);
        start.open(1);
        device.wait(done, LONG).unwrap();
        released.open(1);
        assert!(
            back == weights[0] && contents(&device, &second.buffer, second.ready) == weights[next]
        );
    }
}

#[test]
fn an_empty_weight_gives_a_buffer_of_no_bytes() {
    let device = device();
    let slot = stream_of(&device, &[Vec::new()], &streaming(1)).unwrap().acquire(0).unwrap();
    assert_eq!((slot.buffer.size(), slot.size), (0, 0));
}
