//! Expert matmuls of several groups, when they fail midway or pile up.

use sluice::{
    Buffer, Device, ErrorKind, ExpertMatmul, ExpertTensor, Experts, ExpertsConfig, Point, Result,
    Weight, WeightType,
};

use crate::products::rotations;
use crate::support::*;
use crate::timelines::{MOST_OBJECTS, assert_bounded};
use crate::under;

const ALL: &[i32] = &[0, 1, 2];
const X: [f32; 4] = [0., 1., 2., 3.];
const Y: [f32; 12] = [1., 2., 3., 0., 2., 3., 0., 1., 3., 0., 1., 2.];

/// Three experts that take turns in the room of one.
struct Layer<'a> {
    device: &'a Device,
    experts: Experts,
    x: Buffer,
    y: Buffer,
    _bytes: Vec<u8>,
}

impl<'a> Layer<'a> {
    fn new(device: &'a Device) -> Self {
        let (bytes, mut config) = (rotations(4, 3).concat(), ExpertsConfig::default());
        config.budget = Some(64);
        let tensor = ExpertTensor { weight: Weight::from(&bytes[..]), expert_count: 3 };
        let experts = unsafe { device.create_experts(&[tensor], &config) }.unwrap();
        let (x, y) = (filled(device, &floats(&X)), filled(device, &[0; 48]));
        Self { device, experts, x, y, _bytes: bytes }
    }

    fn multiply(&self, ids: &[i32], after: Point) -> Result<Point> {
        let op = ExpertMatmul {
            experts: &self.experts,
            tensor: 0,
            weight_type: WeightType::F32,
            rows: 4,
            columns: 4,
            experts_per_token: ids.len() as u64,
            ids,
            x: (&self.x, 0),
            x_per_expert: false,
            y: (&self.y, 0),
            full_precision: false,
        };
        self.device.expert_matmul(&op, after)
    }
}

/// Gives whether the call was refused.
fn fails_at_allocation(nth: usize, waits: bool) -> bool {
    let mut was_refused = false;
    under("", |session| {
        let device = device();
        let (layer, gate) = (Layer::new(&device), Gate::new(&device));
        // The first group is then resident, and could run at once.
        let resident = layer.multiply(&[0], NOW).unwrap();
        device.write(&layer.y, 0, &[0; 48], resident).unwrap();
        session.set(&format!("fail_allocation={nth}"));
        let outcome = layer.multiply(ALL, if waits { gate.at(1) } else { NOW });
        session.set("fail_allocation=none");
        let Err(failure) = outcome else {
            gate.open(1);
            // The fault may have come to one of Sluice's threads, and failed the device.
            return drop(outcome.and_then(|done| device.wait(done, LONG)));
        };
        was_refused = true;
        assert_eq!(failure.kind(), ErrorKind::OutOfMemory);
        // Whatever can still run does so first. The gate stays shut.
        device.pause(LONG).and_then(|()| device.resume()).unwrap();
        assert_eq!(contents(&device, &layer.y, NOW), [0; 48], "allocation {nth}");
        let done = layer.multiply(ALL, NOW).unwrap();
        assert_eq!(contents(&device, &layer.y, done), floats(&Y));
    });
    was_refused
}

#[test]
fn a_call_that_fails_midway_writes_nothing_and_waits_for_nothing() {
    for waits in [false, true] {
        let refusals = (1..).take_while(|&nth| fails_at_allocation(nth, waits)).count();
        assert!(refusals >= 4, "only {refusals} calls failed");
    }
}

#[test]
fn calls_that_pile_up_share_timelines() {
    const CALLS: u64 = 600;
    under("", |session| {
        let device = device();
        let (layer, gate) = (Layer::new(&device), Gate::new(&device));
        assert_bounded(session, MOST_OBJECTS, || {
            let done = (0..CALLS).fold(gate.at(1), |after, _| layer.multiply(ALL, after).unwrap());
            gate.open(1);
            assert_eq!(contents(&device, &layer.y, done), floats(&Y));
        });
    });
}
