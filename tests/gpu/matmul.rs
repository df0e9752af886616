//! The matmul against a product in F64.

use half::{bf16, f16};
use sluice::WeightType::{self, Bf16, F16, F32};
use sluice::{Buffer, Device, ErrorKind::InvalidArgument, Matmul, Weights};

use crate::support::*;

/// Random weights as stored, and their exact values.
fn matrix(kind: WeightType, count: u64, random: &mut fastrand::Rng) -> (Vec<u8>, Vec<f64>) {
    let one = |_| match random.f32() - 0.5 {
        w if kind == F16 => (f16::from_f32(w).to_ne_bytes().to_vec(), f16::from_f32(w).to_f64()),
        w if kind == Bf16 => (bf16::from_f32(w).to_ne_bytes().to_vec(), bf16::from_f32(w).to_f64()),
        w => (w.to_ne_bytes().to_vec(), f64::from(w)),
    };
    let (bytes, values): (Vec<_>, Vec<_>) = (0..count).map(one).unzip();
    (bytes.concat(), values)
}

/// An F32 matmul of square weights at offset zero.
pub fn square<'a>(weights: Weights<'a>, size: u64, x: &'a Buffer, y: &'a Buffer) -> Matmul<'a> {
    let batch = x.size() / 4 / size;
    Matmul {
        weights,
        weight_type: F32,
        rows: size,
        columns: size,
        batch,
        x: (x, 0),
        y: (y, 0),
        full_precision: false,
    }
}

/// Each operand starts `shift` elements into its buffer.
pub fn check_product(
    device: &Device,
    kind: WeightType,
    [rows, columns, batch]: [u64; 3],
    shift: u64,
    full_precision: bool,
) {
    let random = &mut fastrand::Rng::with_seed(rows ^ columns << 20);
    let (w_bytes, w) = matrix(kind, shift + rows * columns, random);
    let (x_bytes, x) = matrix(F32, shift + batch * columns, random);
    let untouched = floats(&vec![f32::MAX; (2 * shift + batch * rows) as usize]);
    let buffers = [&w_bytes, &x_bytes, &untouched].map(|bytes| filled(device, bytes));
    let (weights, at) = (Weights::Buffer(&buffers[0], shift * kind.size()), shift * 4);
    let op = Matmul {
        weights,
        weight_type: kind,
        rows,
        columns,
        batch,
        x: (&buffers[1], at),
        y: (&buffers[2], at),
        full_precision,
    };
    let y = contents(device, &buffers[2], device.matmul(&op, NOW).unwrap());
    let y: Vec<f32> = y.as_chunks().0.iter().map(|&bytes| f32::from_ne_bytes(bytes)).collect();

    // The bound that the manual states.
    let rounds_x = !full_precision && device.info().cooperative_types.contains(&kind);
    let rounding = if rounds_x { 2f64.powi(if kind == F16 { -10 } else { -8 }) } else { 0.0 };
    let (shift, columns) = (shift as usize, columns as usize);
    for (at, &actual) in y.iter().enumerate() {
        let Some(at) = at.checked_sub(shift).filter(|&at| (at as u64) < batch * rows) else {
            assert_eq!(actual, f32::MAX, "a value outside y was written");
            continue;
        };
        let (token, row) = (at / rows as usize, at % rows as usize);
        let terms =
            || (0..columns).map(|k| w[shift + row * columns + k] * x[shift + token * columns + k]);
        let bound =
            terms().map(f64::abs).sum::<f64>() * (rounding + (columns + 1) as f64 * 2f64.powi(-23));
        let error = (f64::from(actual) - terms().sum::<f64>()).abs();
        assert!(
            error <= bound,
            "{kind:?} {rows}x{columns}, batch {batch}: token {token}, row {row} is off by {error}"
        );
    }
}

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

/// Layer `i` rotates each token by `i + 1` places, so any wrong or stale weight shows.
pub fn rotations(size: usize, layers: usize) -> Vec<Vec<u8>> {
    let cell = |layer, at: usize| f32::from((at / size + layer + 1) % size == at % size);
    (0..layers)
        .map(|layer| floats(&(0..size * size).map(|at| cell(layer, at)).collect::<Vec<_>>()))
        .collect()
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
