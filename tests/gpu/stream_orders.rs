//! What a stream sends when its weights are acquired out of order.

use sluice::{Device, Stream, StreamConfig};

use crate::stream::{uploaded, weights};
use crate::support::*;

const SIZE: u64 = 4096;
const COUNT: usize = 96;
/// The weights that the ring holds.
const RING: u64 = 24;

struct Host {
    stream: Stream,
    device: Device,
    weights: Vec<Vec<u8>>,
}

impl Host {
    fn new(sizes: &[usize], config: &StreamConfig) -> Self {
        let (device, weights) = (device(), weights(sizes));
        Self { stream: stream_of(&device, &weights, config).unwrap(), device, weights }
    }

    fn with_equal_weights() -> Self {
        Self::new(&[SIZE as usize; COUNT], &streaming(RING * SIZE))
    }

    /// Checks each weight before it takes the next, so every prefetch has time to be sent.
    fn use_weights(&self, order: impl IntoIterator<Item = usize>) {
        for index in order {
            let slot = self.stream.acquire(index).unwrap();
            let seen = read(&self.device, &slot.buffer, slot.offset, slot.size, slot.ready);
            assert!(seen == self.weights[index], "weight {index}");
            self.stream.release(index, NOW).unwrap();
        }
    }

    /// How many more weights are sent, once that is `least` or more.
    fn sent_during(&self, least: u64, work: impl FnOnce()) -> u64 {
        let before = uploaded(&self.device, 0);
        work();
        (uploaded(&self.device, before + least * SIZE) - before) / SIZE
    }
}

/// The weights that are sent for `order`, beyond the first fill of the ring.
fn cost(order: &[usize]) -> usize {
    let host = Host::with_equal_weights();
    uploaded(&host.device, RING * SIZE);
    host.sent_during(0, || host.use_weights(order.iter().copied())) as usize
}

fn passes(order: impl Iterator<Item = usize>) -> Vec<usize> {
    order.collect::<Vec<_>>().repeat(3)
}

#[test]
fn weights_that_change_places_nearby_are_sent_once() {
    let swapped = passes((0..COUNT).map(|k| if k % 8 < 6 { k } else { k ^ 1 }));
    let reversed_in_eights = passes((0..COUNT).map(|k| k ^ 7));
    let one_late = passes((0..COUNT).map(|k| k / 4 * 4 + (k + 1) % 4));
    let one_early = passes([20].into_iter().chain((0..COUNT).filter(|&k| k != 20)));
    for order in [swapped, reversed_in_eights, one_late, one_early] {
        assert!(cost(&order) <= order.len(), "{:?}", &order[..8]);
    }
}

#[test]
fn a_weight_from_far_away_costs_one_more() {
    let shared = passes((0..COUNT).flat_map(|k| [k].into_iter().chain((k == 30).then_some(2))));
    let repeated = passes((0..COUNT).flat_map(|k| [k].into_iter().chain((k == 30).then_some(k))));
    for order in [shared, repeated] {
        assert_eq!(cost(&order), order.len() + 3);
    }
}

#[test]
fn no_order_sends_more_than_twice_its_bytes() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut random_runs = |length| -> Vec<_> {
        let starts = std::iter::repeat_with(|| rng.usize(..COUNT - length));
        starts.flat_map(|start| start..start + length).take(3 * COUNT).collect()
    };
    let strides = [2, 3, 5].map(|stride| passes((0..COUNT).step_by(stride)));
    let runs = [1, 2, 5].map(&mut random_runs);
    for order in [passes((0..COUNT).rev())].into_iter().chain(strides).chain(runs) {
        assert!(cost(&order) <= 2 * order.len(), "{:?}", &order[..8]);
    }
}

#[test]
fn the_first_acquire_of_a_pass_fills_the_ring() {
    let mut config = streaming(RING * SIZE);
    config.no_wrap = true;
    let host = Host::new(&[SIZE as usize; COUNT], &config);
    // The second pass comes after one that left its last weight.
    for _ in 0..2 {
        assert_eq!(host.sent_during(RING, || drop(host.stream.acquire(0).unwrap())), RING);
        host.stream.release(0, NOW).unwrap();
        host.use_weights(1..COUNT - 1);
    }
}

#[test]
fn in_order_the_ring_stays_full() {
    let mut config = streaming(RING * SIZE);
    config.no_wrap = true;
    let host = Host::new(&[SIZE as usize; COUNT], &config);
    assert_eq!(uploaded(&host.device, 0), 0);
    for index in 0..COUNT {
        host.stream.release(index, host.stream.acquire(index).unwrap().ready).unwrap();
        if index % 8 == 7 {
            let expected = COUNT.min(index + 1 + RING as usize) as u64 * SIZE;
            assert_eq!(uploaded(&host.device, expected), expected, "at weight {index}");
        }
    }
}

#[test]
fn a_weight_that_displaces_a_prefetch_waits_for_the_last_user_of_that_room() {
    let host = Host::with_equal_weights();
    let (gate, first) = (Gate::new(&host.device), host.stream.acquire(0).unwrap());
    host.stream.release(0, gate.at(1)).unwrap();
    let far = host.stream.acquire(COUNT / 2).unwrap();
    assert_eq!(far.offset, first.offset);
    assert_pending(&host.device, far.ready);
    assert!(read(&host.device, &first.buffer, first.offset, SIZE, first.ready) == host.weights[0]);
    gate.open(1);
    assert!(
        read(&host.device, &far.buffer, far.offset, SIZE, far.ready) == host.weights[COUNT / 2]
    );
}

#[test]
fn prefetch_is_as_deep_as_ever_after_a_skip_a_restart_or_disorder() {
    let host = Host::with_equal_weights();
    let skip: Vec<_> = (0..50).filter(|&k| k != 30).collect();
    let restart = (0..2).collect();
    let disorder = (0..COUNT / 2).rev().flat_map(|k| [2 * k, 2 * k + 1]).chain(2..60).collect();
    for order in [skip, restart, disorder] {
        let next = order[order.len() - 1] + 1;
        host.use_weights(order);
        let ahead = next..next + RING as usize;
        let hold = || ahead.clone().for_each(|index| drop(host.stream.acquire(index).unwrap()));
        assert_eq!(host.sent_during(0, hold), 0, "from weight {next}");
        ahead.for_each(|index| host.stream.release(index, NOW).unwrap());
    }
}

#[test]
fn consecutive_weights_fit_together_whatever_came_before() {
    const BUDGET: usize = 8 * 1024;
    let mut rng = fastrand::Rng::with_seed(2);
    let sizes: Vec<_> = (0..20).map(|_| 256 * rng.usize(1..=8)).collect();
    let (host, mut last) = (Host::new(&sizes, &streaming(BUDGET as u64)), 0);
    for _ in 0..400 {
        let first = (last + sizes.len() - 2 + rng.usize(..6)) % sizes.len();
        let mut room = BUDGET - sizes.iter().max().unwrap();
        let fits =
            |&index: &usize| room.checked_sub(sizes[index]).map(|left| room = left).is_some();
        let run: Vec<_> = (first..).map(|index| index % sizes.len()).take_while(fits).collect();
        let ready: Vec<_> = run.iter().map(|&k| host.stream.acquire(k).unwrap().ready).collect();
        let done = host.device.join(&ready).unwrap();
        run.iter().for_each(|&index| host.stream.release(index, done).unwrap());
        last = run[run.len() - 1];
    }
    host.use_weights(0..sizes.len());
}
