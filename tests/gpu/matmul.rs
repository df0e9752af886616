//! The matmul against a product in F64.

use sluice::WeightType::{Bf16, F16, F32};
use sluice::{ErrorKind::InvalidArgument, Matmul, Weights};

use crate::products::{check_product, rotations, square};
use crate::support::*;

#[test]
fn every_type_and_shape_on_every_kernel() {
    let device = device();
    for kind in [F32, F16, Bf16] {
        let precisions = if device.info().cooperative_types.contains(&kind) {
            &[false, true][..]
        } else {
            &[false]
        };
        for &full_precision in precisions {
            for shape in [
                [1, 1, 1],
                [259, 72, 3],
                [5, 33, 9],
                [130, 40, 131],
                [17, 67, 40],
                [3, 0, 2],
                [0, 4, 2],
                [4, 4, 0],
            ] {
                check_product(&device, kind, shape, 0, full_precision);
            }
            check_product(&device, kind, [33, 64, 5], 3, full_precision);
        }
    }
}

#[test]
fn streamed_layers_chain_on_the_gpu_through_a_ring_that_wraps() {
    let (size, layers, passes) = (64, 5, 3);
    let weights = rotations(size, layers);
    on_each_route(|device| {
        let mut expected: Vec<f32> = (0..size).map(|i| i as f32).collect();
        let buffers = [filled(device, &floats(&expected)), filled(device, &vec![0; size * 4])];
        let stream = stream_of(device, &weights, &streaming(2 * weights[0].len() as u64)).unwrap();
        let mut done = NOW;
        for step in 0..layers * passes {
            let op = square(
                Weights::Stream(&stream, step % layers),
                size as u64,
                &buffers[step % 2],
                &buffers[1 - step % 2],
            );
            done = device.matmul(&op, done).unwrap();
            expected.rotate_left(step % layers + 1);
        }
        drop(stream);
        assert_eq!(contents(device, &buffers[layers * passes % 2], done), floats(&expected));
    });
}

#[test]
fn a_refused_matmul_leaves_the_stream_usable() {
    let (weights, device) = (rotations(4, 1), device());
    let stream = stream_of(&device, &weights, &streaming(1024)).unwrap();
    let (x, y) =
        (filled(&device, &floats(&[1.0, 2.0, 3.0, 4.0])), device.create_buffer(32).unwrap());
    let good = square(Weights::Stream(&stream, 0), 4, &x, &y);
    for (bad, cause) in [
        (Matmul { rows: 3, ..good }, "weight 0 has 64 bytes"),
        (Matmul { batch: 2, ..good }, "x: 32 bytes at offset 0 run past the end"),
        (Matmul { batch: u64::MAX, ..good }, "overflows"),
        (Matmul { y: (&y, 2), ..good }, "y: the offset 2 is not a multiple of 4"),
        (Matmul { y: (&x, 0), ..good }, "y overlaps x"),
        (Matmul { weights: Weights::Stream(&stream, 1), ..good }, "no weight 1"),
        (Matmul { weights: Weights::Buffer(&x, 0), ..good }, "the weights: 64 bytes"),
    ] {
        refused(device.matmul(&bad, NOW), InvalidArgument, cause);
    }
    assert_eq!(
        read(&device, &y, 0, 16, device.matmul(&good, NOW).unwrap()),
        floats(&[2.0, 3.0, 4.0, 1.0])
    );
}
