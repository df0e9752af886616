//! The feed-forward block, with experts that come and go.

use std::io::Write;

use sluice::ErrorKind::{InvalidArgument, InvalidState, Io, Unsupported};
use sluice::WeightType::F32;
use sluice::{FeedForwardConfig, Model};

use crate::layers::*;
use crate::support::*;

#[allow(dead_code, reason = "shared with the other tests")]
#[path = "../model/gguf_writer.rs"]
mod gguf_writer;

#[test]
fn results_have_the_same_bits_under_any_budget_and_whatever_is_cached() {
    let (device, form) = (device(), Form { biases: Some(F32), ..PLAIN });
    let layers = [1, 2].map(|seed| Layer::new(&device, form, seed));
    let budgets = [ALL, layers[0].room_for(9), layers[0].room_for(4)];
    let blocks = budgets.map(|budget| block_of(&device, &layers.each_ref(), budget));
    for (index, count) in [(0, 2), (1, 40), (1, 2)] {
        let (tokens, mut results) = (Tokens::new(&device, form, count, 3, 0), Vec::new());
        for block in &blocks {
            tokens.upload(&device);
            let before = block.stats().unwrap().misses;
            results.push(tokens.check(
                &device,
                &layers[index],
                block.run(&tokens.batch(index), NOW).unwrap(),
            ));
            assert!(block.stats().unwrap().misses - before <= 7, "an expert was sent twice");
        }
        assert!(results.iter().all(|y| *y == results[0]), "layer {index}, batch {count}");
    }
    let [_, roomy, tight] = blocks.map(|block| block.stats().unwrap());
    assert!(roomy.hits > 0 && tight.misses > roomy.misses && tight.gpu_bytes == budgets[2]);
}

#[test]
fn the_input_is_not_read_before_its_point() {
    let device = device();
    let layer = Layer::new(&device, PLAIN, 1);
    for budget in [ALL, layer.room_for(4)] {
        let (block, gate) = (block_of(&device, &[&layer], budget), Gate::new(&device));
        let mut tokens = Tokens::new(&device, PLAIN, 2, 3, 0);
        let done = block.run(&tokens.batch(0), gate.at(1)).unwrap();
        assert_pending(&device, done);
        tokens.ids.iter_mut().for_each(|id| *id = 6 - *id);
        tokens.x.reverse();
        tokens.upload(&device);
        gate.open(1);
        tokens.check(&device, &layer, done);
    }
}

#[test]
fn a_bad_id_or_an_early_drop_voids_the_call_and_what_follows() {
    let device = device();
    let layer = Layer::new(&device, PLAIN, 1);
    let block = block_of(&device, &[&layer], layer.room_for(4));
    let (mut tokens, gate) = (Tokens::new(&device, PLAIN, 2, 3, 0), Gate::new(&device));
    tokens.ids[5] = i32::MIN;
    tokens.upload(&device);
    let follower = device.join(&[block.run(&tokens.batch(0), gate.at(1)).unwrap()]).unwrap();
    assert_pending(&device, follower);
    gate.open(1);
    refused(device.wait(follower, LONG), InvalidArgument, "token 1 names expert -2147483648");
    tokens.ids[5] = 6;
    tokens.upload(&device);
    tokens.check(&device, &layer, block.run(&tokens.batch(0), NOW).unwrap());

    let late = block.run(&tokens.batch(0), gate.at(2)).unwrap();
    drop(block);
    gate.open(2);
    refused(device.wait(late, LONG), InvalidState, "destroyed before");
}

const TENSORS: [gguf_writer::Tensor; 12] = [
    ("blk.1.ffn_up.weight", 1, &[64, 96]),
    ("blk.1.ffn_down.weight", 1, &[48, 64]),
    ("blk.2.ffn_up_exps.weight", 41, &[128, 2, 2]),
    ("blk.2.ffn_down_exps.weight", 1, &[1, 128, 2]),
    ("blk.3.ffn_up_exps.scale", 0, &[2]),
    ("blk.0.ffn_down.weight", 1, &[1, 1]),
    ("blk.0.ffn_gate_exps.weight", 1, &[64, 48, 7]),
    ("blk.0.ffn_gate_exps.bias", 0, &[48, 7]),
    ("blk.0.ffn_up_exps.weight", 1, &[64, 48, 7]),
    ("blk.0.ffn_up_exps.bias", 0, &[48, 7]),
    ("blk.0.ffn_down_exps.bias", 0, &[64, 7]),
    ("blk.0.ffn_down_exps.weight", 1, &[48, 64, 7]),
];

#[test]
fn a_models_layers_run_from_its_file_and_survive_a_failed_read() {
    let (device, form) = (device(), Form { biases: Some(F32), ..PLAIN });
    let (layer, tokens) = (Layer::new(&device, form, 1), Tokens::new(&device, form, 40, 3, 0));
    let (file, mut bytes) =
        (tempfile::NamedTempFile::new().unwrap(), gguf_writer::write(&[], &TENSORS));
    file.as_file().write_all(&bytes).unwrap();
    let model = Model::open(file.path()).unwrap();
    for (name, Projection(matrix, bias)) in
        [("gate", layer.gate.as_ref().unwrap()), ("up", &layer.up), ("down", &layer.down)]
    {
        for (suffix, values) in [("weight", matrix), ("bias", bias.as_ref().unwrap())] {
            let tensor = model.tensor(&format!("blk.0.ffn_{name}_exps.{suffix}")).unwrap();
            bytes[tensor.offset() as usize..][..values.bytes.len()].copy_from_slice(&values.bytes);
        }
    }
    let create = |block, budget| {
        let layers = [model.feed_forward_layer(block)?];
        device.create_feed_forward(&layers, &FeedForwardConfig::with_budget(budget))
    };
    let dense = create(1, ALL).unwrap().shape(0).unwrap();
    assert_eq!([dense.experts, dense.width, dense.hidden], [1, 64, 48]);
    refused(create(2, ALL), Unsupported, "blk.2.ffn_up_exps.weight has the type");
    refused(create(3, ALL), Unsupported, "blk.3.ffn_up_exps.scale");
    refused(create(4, ALL), InvalidArgument, "no tensor blk.4.ffn_up_exps.weight");

    for budget in [ALL, layer.room_for(4)] {
        std::fs::write(file.path(), &bytes[..bytes.len() - 100]).unwrap();
        let block = create(0, budget).unwrap();
        refused(tokens.finish(&device, &block, 0), Io, "has been cut short");
        std::fs::write(file.path(), &bytes).unwrap();
        tokens.upload(&device);
        tokens.check(&device, &layer, block.run(&tokens.batch(0), NOW).unwrap());
    }
}
