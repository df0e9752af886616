//! Runs the expert layers of Granite 3.1 1B in a quarter of their size. For each token of floats
//! on stdin, it writes every layer's output to stdout. docs/models.md says how to run it.

#![forbid(unsafe_code)]

use std::io::{Read, Write, stdin, stdout};

use bytemuck::{cast_slice, cast_slice_mut};
use sluice::{
    Device, DeviceConfig, FeedForwardBatch, FeedForwardConfig, Model, Point, Routing, StreamConfig,
    Weights,
};

const WIDTH: usize = 1024;
const EXPERTS: usize = 32;
const CHOICES: usize = 8;

/// Chooses the experts with the best scores, and weights them by a softmax.
fn route(scores: &[f32; EXPERTS]) -> ([i32; CHOICES], [f32; CHOICES]) {
    let mut ranked: Vec<_> = (0..EXPERTS).collect();
    ranked.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    let odds = std::array::from_fn(|choice| (scores[ranked[choice]] - scores[ranked[0]]).exp());
    let sum: f32 = odds.iter().sum();
    (std::array::from_fn(|choice| ranked[choice] as i32), odds.map(|it| it / sum))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = Model::open(std::env::args_os().nth(1).unwrap_or("granite.gguf".into()))?;
    let count = model.value("granitemoe.block_count")?.as_u64().ok_or("it counts no layers")?;
    let (mut layers, mut routers) = (Vec::new(), Vec::new());
    for layer in 0..count as usize {
        layers.push(model.feed_forward_layer(layer)?);
        routers.push(model.tensor(&format!("blk.{layer}.ffn_gate_inp.weight"))?);
    }
    let budget = layers.iter().map(|layer| layer.size()).sum::<u64>() / 4;

    let device = Device::new(&DeviceConfig::default())?;
    let block = device.create_feed_forward(&layers, &FeedForwardConfig::with_budget(budget))?;
    let stream = device.stream_tensors(&routers, &StreamConfig::default())?;
    let buffer = |length: usize| device.create_buffer(4 * length as u64);
    let (x, y, scores) = (buffer(WIDTH)?, buffer(WIDTH)?, buffer(EXPERTS)?);
    let (ids, weights) = (buffer(CHOICES)?, buffer(CHOICES)?);

    let (mut row, mut scored) = ([0; 4 * WIDTH], [0.0; EXPERTS]);
    while stdin().read_exact(&mut row).is_ok() {
        device.write(&x, 0, &row, Point::REACHED)?;
        for (layer, router) in routers.iter().enumerate() {
            let op = router.matmul(Weights::Stream(&stream, layer), 1, (&x, 0), (&scores, 0))?;
            let done = device.matmul(&op, Point::REACHED)?;
            device.read(&scores, 0, cast_slice_mut(&mut scored), done)?;

            let (chosen, factors) = route(&scored);
            device.write(&ids, 0, cast_slice(&chosen), Point::REACHED)?;
            device.write(&weights, 0, cast_slice(&factors), Point::REACHED)?;
            let batch = FeedForwardBatch {
                layer,
                batch: 1,
                x: (&x, 0),
                routing: Some(Routing {
                    experts_per_token: CHOICES as u32,
                    ids: (&ids, 0),
                    weights: (&weights, 0),
                }),
                y: (&y, 0),
                full_precision: false,
            };
            device.read(&y, 0, &mut row, block.run(&batch, Point::REACHED)?)?;
            stdout().write_all(&row)?;
        }
    }
    eprintln!("the experts took {} bytes of GPU memory", block.stats()?.gpu_bytes);
    Ok(())
}
