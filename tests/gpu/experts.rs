//! The expert matmul. Each expert rotates a token by its own amount, so any wrong one shows.

use sluice::ErrorKind::InvalidArgument;
use sluice::{
    Buffer, Device, ExpertMatmul, ExpertTensor, Experts, ExpertsConfig, Point, Weight, WeightType,
};

use crate::products::rotations;
use crate::support::*;

const SIZE: usize = 32;
const COUNT: usize = 12;
const EXPERT_BYTES: u64 = (SIZE * SIZE * 4) as u64;

/// Two tensors. The second's experts rotate by `COUNT` more.
struct Layer<'a> {
    device: &'a Device,
    experts: Experts,
    x: Buffer,
    bytes: Vec<u8>,
}

fn token(line: usize) -> Vec<f32> {
    (0..SIZE).map(|k| (line * SIZE + k) as f32).collect()
}

fn create(device: &Device, tensors: &[&[u8]], budget: u64, keeps: bool) -> sluice::Result<Experts> {
    let tensor = |&bytes| ExpertTensor { weight: Weight::from(bytes), expert_count: COUNT as u64 };
    let mut config = ExpertsConfig::default();
    (config.budget, config.no_resident) = (Some(budget), !keeps);
    unsafe { device.create_experts(&tensors.iter().map(tensor).collect::<Vec<_>>(), &config) }
}

impl<'a> Layer<'a> {
    fn new(device: &'a Device, room: u64, keeps: bool) -> Self {
        let bytes = rotations(SIZE, 2 * COUNT).concat();
        let tensors: Vec<_> = bytes.chunks(bytes.len() / 2).collect();
        let experts = create(device, &tensors, room * EXPERT_BYTES, keeps).unwrap();
        let x = filled(device, &floats(&(0..200).flat_map(token).collect::<Vec<_>>()));
        Self { device, experts, x, bytes }
    }

    fn op<'b>(&'b self, tensor: usize, ids: &'b [i32], y: &'b Buffer) -> ExpertMatmul<'b> {
        ExpertMatmul {
            experts: &self.experts,
            tensor,
            weight_type: WeightType::F32,
            rows: SIZE as u64,
            columns: SIZE as u64,
            experts_per_token: 2,
            ids,
            x: (&self.x, 0),
            x_per_expert: tensor == 1,
            y: (y, 0),
            full_precision: false,
        }
    }

    /// Gives a check of y, to be called later.
    fn start(&self, tensor: usize, ids: &[i32], after: Point) -> (Point, impl Fn() + use<'_, 'a>) {
        let y = self.device.create_buffer((ids.len() * SIZE * 4) as u64).unwrap();
        let done = self.device.expert_matmul(&self.op(tensor, ids, &y), after).unwrap();
        let rotated = |(line, &id): (usize, &i32)| {
            let mut values = token(if tensor == 1 { line } else { line / 2 });
            values.rotate_left(tensor * COUNT + id as usize + 1);
            values
        };
        let expected = floats(&ids.iter().enumerate().flat_map(rotated).collect::<Vec<_>>());
        (done, move || assert!(contents(self.device, &y, done) == expected))
    }

    /// The hits, misses and copies of one call.
    fn run(&self, ids: &[i32]) -> [u64; 3] {
        let counts = || self.experts.stats().map(|s| [s.hits, s.misses, s.copies]).unwrap();
        let before = counts();
        self.start(0, ids, NOW).1();
        std::array::from_fn(|index| counts()[index] - before[index])
    }
}

#[test]
fn only_the_experts_in_use_cross_the_link_with_neighbours_in_one_copy() {
    on_each_route(|device| {
        let (layer, before) = (Layer::new(device, 24, true), device.stats().uploaded_bytes);
        assert_eq!(layer.run(&[4, 3, 5, 9, 3, 3]), [0, 4, 2]);
        assert_eq!(layer.run(&[9, 10, 2, 4]), [2, 2, 2]);
        assert_eq!(layer.run(&[]), [0, 0, 0]);
        let stats = layer.experts.stats().unwrap();
        assert_eq!((stats.sent_bytes, stats.saved_bytes), (6 * EXPERT_BYTES, 18 * EXPERT_BYTES));
        assert_eq!(device.stats().uploaded_bytes - before, stats.sent_bytes);
    });
}

#[test]
fn an_expert_that_is_used_often_stays() {
    let device = device();
    let layer = Layer::new(&device, 3, true);
    let hits = [0, 0, 2, 0, 4, 0, 6, 8, 0, 2].map(|id| layer.run(&[id, id])[0]);
    assert_eq!(hits, [0, 1, 0, 1, 0, 1, 0, 0, 1, 0]);
    assert_eq!(layer.experts.stats().unwrap().gpu_bytes, 3 * EXPERT_BYTES);
    let forgetful = Layer::new(&device, 3, false);
    assert_eq!([0, 0].map(|id| forgetful.run(&[id, id])[0]), [0, 0]);
}

#[test]
fn random_routing_through_any_budget_without_waiting() {
    on_each_route(|device| {
        for room in [1, 2, 5, 24] {
            let (layer, mut random) =
                (Layer::new(device, room, true), fastrand::Rng::with_seed(room));
            let start = |_| {
                let (tokens, few) = ([1, 3, 100][random.usize(..3)], random.i32(1..=COUNT as i32));
                let ids: Vec<_> = (0..2 * tokens).map(|_| random.i32(0..few)).collect();
                layer.start(random.usize(..2), &ids, NOW).1
            };
            (0..12).map(start).collect::<Vec<_>>().iter().for_each(|check| check());
        }
    });
}

#[test]
fn threads_multiply_through_room_for_one_expert() {
    let device = device();
    let layer = &Layer::new(&device, 1, true);
    std::thread::scope(|scope| {
        for first in 0..3 {
            scope.spawn(move || layer.start(first as usize % 2, &[first, 5, 7, first], NOW).1());
        }
    });
}

#[test]
fn tensors_of_unlike_shapes_share_a_budget_that_holds_only_the_larger_expert() {
    let (small, device) = (vec![0; COUNT * 20], device());
    let mut layer = Layer::new(&device, 1, true);
    let tensors = [&layer.bytes[..COUNT * EXPERT_BYTES as usize], &small];
    layer.experts = create(&device, &tensors, EXPERT_BYTES, true).unwrap();
    let y = filled(&device, &[1; 8]);
    let op = ExpertMatmul { rows: 1, columns: 5, ..layer.op(1, &[3, 4], &y) };
    let done = device.expert_matmul(&op, NOW).unwrap();
    assert_eq!(layer.run(&[3, 4]), [0, 2, 2]);
    assert_eq!(contents(&device, &y, done), [0; 8]);
}

#[test]
fn an_expert_is_not_replaced_while_a_held_matmul_has_yet_to_read_it() {
    on_each_route(|device| {
        let (layer, gate) = (Layer::new(device, 1, true), Gate::new(device));
        let (_, check_held) = layer.start(0, &[1, 1], gate.at(1));
        let (_, check_hit) = layer.start(0, &[1, 1], NOW);
        check_hit();
        let (later, check_later) = layer.start(0, &[2, 2], NOW);
        assert_pending(device, later);
        gate.open(1);
        check_held();
        check_later();
    });
}

#[test]
fn an_expert_is_not_replaced_before_the_last_of_a_chain_has_read_it() {
    let device = device();
    let (layer, gate) = (Layer::new(&device, 1, true), Gate::new(&device));
    let (first, check_first) = layer.start(0, &[1, 1], gate.at(1));
    let (_, check_second) = layer.start(0, &[1, 1], device.join(&[first, gate.at(2)]).unwrap());
    let (_, check_third) = layer.start(0, &[1, 1], gate.at(1));
    let (later, check_later) = layer.start(0, &[2, 2], NOW);
    gate.open(1);
    check_first();
    check_third();
    assert_pending(&device, later);
    gate.open(2);
    check_second();
    check_later();
}

#[test]
fn a_refused_call_changes_nothing() {
    let (device, other) = (device(), device());
    let (layer, y) = (Layer::new(&device, 2, true), device.create_buffer(256).unwrap());
    let good = layer.op(0, &[0, 1], &y);
    for (bad, cause) in [
        (ExpertMatmul { ids: &[0, 12], ..good }, "token 0 names expert 12, and there are 12"),
        (ExpertMatmul { ids: &[-1, 0], ..good }, "names expert -1"),
        (ExpertMatmul { ids: &[0], ..good }, "not 2 for each token"),
        (ExpertMatmul { ids: &[0; 4], ..good }, "y: 512 bytes"),
        (ExpertMatmul { experts_per_token: 0, ..good }, "is 0"),
        (ExpertMatmul { tensor: 2, ..good }, "no tensor 2"),
        (ExpertMatmul { rows: 31, ..good }, "has 4096 bytes"),
        (ExpertMatmul { weight_type: WeightType::Q4_K, ..good }, "multiple of 256"),
        (ExpertMatmul { y: (&layer.x, 0), ..good }, "y overlaps x"),
    ] {
        refused(device.expert_matmul(&bad, NOW), InvalidArgument, cause);
    }
    refused(other.expert_matmul(&good, NOW), InvalidArgument, "another device");
    refused(create(&device, &[&[0; 24]], 1, true), InvalidArgument, "more than the budget of 1");
    refused(create(&device, &[&[0; 25]], 99, true), InvalidArgument, "12 experts in 25 bytes");
    assert_eq!(layer.run(&[0, 1]), [0, 2, 2]);
}
