//! The feed-forward block on cooperative matrices, which these tests need.

use sluice::WeightType::{self, F16, F32, Q8_0};
use sluice::{Device, FeedForwardBatch};

use crate::layers::*;
use crate::support::*;
use crate::under;

const WHOLE_STEPS: Form = Form { width: 128, hidden: 64, types: [Q8_0; 3], ..PLAIN };

fn with_matrices(settings: &str, test: impl FnOnce(&Device)) {
    under(settings, |_| {
        let device = device();
        assert!(device.info().cooperative_types.contains(&F16), "this lavapipe is too old");
        test(&device);
    });
}

/// The batches have each of the experts' tiles, and then the matmul's.
#[test]
fn sorted_tokens_are_packed() {
    with_matrices("vendor=nvidia", |device| {
        check_form(device, Form { biases: Some(F32), ..WHOLE_STEPS }, &[7, 22, 30, 70, 90], 3, 0);
    });
}

#[test]
fn a_gate_and_an_up_of_different_types_have_a_matmul_each() {
    with_matrices("vendor=nvidia", |device| {
        check_form(device, Form { types: [F16, Q8_0, Q8_0], ..WHOLE_STEPS }, &[1, 30], 3, 0);
    });
}

/// The other tokens' values are tiny beside the outlier, which only F32 can then multiply by its weight of 0.
#[test]
fn sums_that_f16_cannot_give_are_repaired_and_full_precision_rounds_nothing() {
    with_matrices("", |device| {
        let mut layer = Layer::new(device, PLAIN, 1);
        for Projection(matrix, _) in layer.gate.iter_mut().chain([&mut layer.up]) {
            matrix.bytes.chunks_mut(2 * PLAIN.width).for_each(|row| row[..2].fill(0));
        }
        let (block, mut tokens) =
            (block_of(device, &[&layer], ALL), Tokens::new(device, PLAIN, 40, 3, 0));
        tokens.x.chunks_mut(PLAIN.width).for_each(|x| x[0] = 0.0);
        let mut results = Vec::new();
        for full_precision in [false, true] {
            tokens.full_precision = full_precision;
            tokens.upload(device);
            results.push(tokens.check(device, &layer, block.run(&tokens.batch(0), NOW).unwrap()));
        }
        assert!(results[0] != results[1]);
        tokens.x.chunks_mut(PLAIN.width).step_by(3).for_each(|x| x[0] = 1e20);
        tokens.upload(device);
        let done =
            block.run(&FeedForwardBatch { full_precision: false, ..tokens.batch(0) }, NOW).unwrap();
        tokens.full_precision = false;
        tokens.x.chunks_mut(PLAIN.width).for_each(|x| x[0] = 0.0);
        tokens.check(device, &layer, done);
    });
}

#[test]
#[ignore = "it compiles for minutes; the slow stage feed_forward_types runs it"]
fn every_type_is_right_on_every_kernel() {
    for kind in WeightType::all() {
        let form = Form { experts: 4, width: 512, hidden: 256, types: [kind; 3], ..PLAIN };
        let form = Form { fusing: Fusing::Halves, ..form };
        with_matrices("vendor=nvidia", |device| check_form(device, form, &[1, 5, 20], 3, 0));
        with_matrices("", |device| check_form(device, form, &[1, 20], 3, 1));
    }
}
