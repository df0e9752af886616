//! The feed-forward block, with a budget that holds every expert.

use sluice::ErrorKind::{InvalidArgument, Unsupported};
use sluice::WeightType::{self, Bf16, F16, F32, Q8_0};
use sluice::{
    Activation, FeedForwardBatch, FeedForwardConfig, FeedForwardLayer, FeedForwardTensor, Routing,
    Weight,
};

use crate::layers::*;
use crate::support::*;

#[test]
fn each_activation_bias_and_fusing_is_right_sorted_or_not() {
    let (device, clamped) = (device(), Activation::ClampedSwiGlu { alpha: 1.702, limit: 1.5 });
    for (fusing, biases, activation) in [
        (Fusing::Apart, Some(F32), clamped),
        (Fusing::Halves, Some(F16), Activation::GeGlu),
        (Fusing::Interleaved, Some(Bf16), Activation::SwiGlu),
    ] {
        check_form(&device, Form { fusing, biases, activation, ..PLAIN }, &[2, 40], 3, 0);
    }
}

#[test]
fn a_bad_id_gives_an_error_and_spoils_only_its_token() {
    let device = device();
    let layer = Layer::new(&device, PLAIN, 1);
    let block = block_of(&device, &[&layer], ALL);
    for (count, bad) in [(2, -1), (40, 7)] {
        let mut tokens = Tokens::new(&device, PLAIN, count, 3, 0);
        tokens.finish(&device, &block, 0).unwrap();
        let right = tokens.check(&device, &layer, NOW);
        let next = Tokens::new(&device, PLAIN, 2, 3, 0);
        tokens.ids[4] = bad;
        tokens.upload(&device);
        let gate = Gate::new(&device);
        let first = block.run(&tokens.batch(0), gate.at(1)).unwrap();
        let second = block.run(&next.batch(0), first).unwrap();
        let copy = device.create_buffer(4).unwrap();
        let copied = device.copy_from((&copy, 0), &device, next.batch(0).y, 4, second).unwrap();
        gate.open(1);
        let cause = format!("token 1 names expert {bad}, and down has 7");
        for done in [copied, second, first] {
            refused(device.wait(done, LONG), InvalidArgument, &cause);
        }
        for (at, (actual, right)) in tokens.y(&device, NOW).into_iter().zip(right).enumerate() {
            assert!(if at / PLAIN.width == 1 { actual.is_nan() } else { actual == right }, "{at}");
        }
    }
}

/// Only a barrier keeps them apart in the workspace, which validation checks.
#[test]
fn calls_that_do_not_follow_each_other_share_the_workspace() {
    let device = device();
    let layer = Layer::new(&device, PLAIN, 1);
    let (block, gate) = (block_of(&device, &[&layer], ALL), Gate::new(&device));
    let batches = [40, 2, 2, 40].map(|count| Tokens::new(&device, PLAIN, count, 3, 0));
    let points = batches.each_ref().map(|it| block.run(&it.batch(0), gate.at(1)).unwrap());
    gate.open(1);
    let done = device.join(&points).unwrap();
    batches.iter().for_each(|tokens| _ = tokens.check(&device, &layer, done));
}

#[test]
fn tensors_that_do_not_fit_together_are_refused_by_name() {
    let (device, bytes) = (device(), vec![0; 1 << 20]);
    let sized = |name: &str, kind, shape: &[u64], size: u64| unsafe {
        FeedForwardTensor::new(name, Weight::from(&bytes[..size as usize]), kind, shape)
    };
    let tensor = |name: &str, kind: WeightType, shape: &[u64]| {
        let size = shape.iter().product::<u64>() * kind.block_size() / kind.block_length();
        sized(name, kind, shape, size)
    };
    let [gate, up] = ["gate", "up"].map(|name| tensor(name, F32, &[2, 32, 8]));
    let good = FeedForwardLayer::new(gate, up, tensor("down", F32, &[2, 8, 32]));
    let create = |edit: &dyn Fn(&mut FeedForwardLayer), config: &FeedForwardConfig| {
        let mut layer = good.clone();
        edit(&mut layer);
        device.create_feed_forward(&[good.clone(), layer], config)
    };
    let refuses = |edit: &dyn Fn(&mut FeedForwardLayer), kind, cause| {
        refused(create(edit, &Default::default()), kind, cause)
    };
    let invalid =
        |edit: &dyn Fn(&mut FeedForwardLayer), cause| refuses(edit, InvalidArgument, cause);
    invalid(
        &|it| it.up = tensor("a", F32, &[2, 8, 32]),
        "a has the shape [2, 8, 32], and must have [2, 32, 8]",
    );
    invalid(&|it| it.gate = Some(tensor("b", F32, &[32, 8])), "b has the shape [32, 8]");
    invalid(&|it| it.gate = None, "must have [2, 64, 8] to hold both gate and up");
    invalid(&|it| it.up = sized("c", F32, &[2, 32, 8], 2044), "c has 2044 bytes");
    invalid(&|it| it.up = tensor("d", Q8_0, &[2, 32, 8]), "d: a row of Q8_0 has a multiple of 32");
    invalid(&|it| it.down = tensor("e", F32, &[2, 0, 32]), "e has the shape [2, 0, 32]");
    invalid(&|it| it.down_bias = Some(tensor("f", F32, &[2, 32])), "f has the shape [2, 32]");
    invalid(&|it| it.up_bias = Some(tensor("g", Q8_0, &[2, 32])), "g is Q8_0, and a bias must be");
    invalid(
        &|it| (it.gate, it.gate_bias) = (None, Some(tensor("h", F32, &[2, 32]))),
        "h is the bias",
    );
    invalid(&|it| it.interleaved = true, "up cannot be interleaved");
    refuses(&|it| it.down = tensor("i", F32, &[2049, 1, 1]), Unsupported, "i has 2049 experts");
    refuses(&|it| it.down = sized("j", F32, &[u64::MAX, 1], 4), Unsupported, "j has the shape");

    let mut config = FeedForwardConfig::with_budget(3071);
    refused(create(&|_| {}, &config), InvalidArgument, "an expert of down takes 3072 bytes");
    config.budget = Some(3072);
    assert_eq!(create(&|_| {}, &config).unwrap().stats().unwrap().gpu_bytes, 3072);
    config.activation = Activation::ClampedSwiGlu { alpha: f32::NAN, limit: 7.0 };
    refused(create(&|_| {}, &config), InvalidArgument, "alpha is NaN");
    refused(device.create_feed_forward(&[], &config), InvalidArgument, "needs a layer");
}

#[test]
fn a_bad_batch_is_refused_and_an_empty_one_only_waits() {
    let device = device();
    let layer = Layer::new(&device, PLAIN, 1);
    let (block, tokens) = (block_of(&device, &[&layer], ALL), Tokens::new(&device, PLAIN, 2, 3, 0));
    let good = tokens.batch(0);
    let routing = good.routing.unwrap();
    let choosing = |experts_per_token| Some(Routing { experts_per_token, ..routing });
    for (batch, kind, cause) in [
        (FeedForwardBatch { layer: 1, ..good }, InvalidArgument, "no layer 1"),
        (
            FeedForwardBatch { batch: 3, ..good },
            InvalidArgument,
            "x, which must be 3 x 64 for down",
        ),
        (FeedForwardBatch { batch: u64::MAX, ..good }, InvalidArgument, "overflows"),
        (FeedForwardBatch { y: good.x, ..good }, InvalidArgument, "y overlaps x"),
        (FeedForwardBatch { batch: 1, y: (good.y.0, 2), ..good }, InvalidArgument, "multiple of 4"),
        (FeedForwardBatch { routing: None, ..good }, InvalidArgument, "down has 7 experts"),
        (FeedForwardBatch { routing: choosing(0), ..good }, InvalidArgument, "each token is 0"),
        (
            FeedForwardBatch { routing: choosing(4), ..good },
            InvalidArgument,
            "ids, which must be 2 x 4",
        ),
        (FeedForwardBatch { routing: choosing(65), ..good }, Unsupported, "limit of 64"),
    ] {
        refused(block.run(&batch, NOW), kind, cause);
    }
    let gate = Gate::new(&device);
    let done = block.run(&FeedForwardBatch { batch: 0, ..good }, gate.at(1)).unwrap();
    assert_pending(&device, done);
    gate.open(1);
    assert!(tokens.y(&device, done).iter().all(|&value| value == f32::MAX));
    assert_eq!(block.stats().unwrap().sent_bytes, 0);
}
