//! Matmuls whose results are known.

use half::{bf16, f16};
use sluice::WeightType::{self, Bf16, F16, F32};
use sluice::{Buffer, Device, Matmul, Point, Weights};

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

/// Random operands on the GPU, each of which starts `shift` elements into its buffer.
pub struct Product {
    kind: WeightType,
    shape: [u64; 3],
    shift: u64,
    full_precision: bool,
    w: Vec<f64>,
    x: Vec<f64>,
    buffers: [Buffer; 3],
}

impl Product {
    pub fn new(
        device: &Device,
        kind: WeightType,
        shape: [u64; 3],
        shift: u64,
        full_precision: bool,
    ) -> Self {
        let [rows, columns, batch] = shape;
        let random = &mut fastrand::Rng::with_seed(rows ^ columns << 20);
        let (w_bytes, w) = matrix(kind, shift + rows * columns, random);
        let (x_bytes, x) = matrix(F32, shift + batch * columns, random);
        let untouched = floats(&vec![f32::MAX; (2 * shift + batch * rows) as usize]);
        let buffers = [&w_bytes, &x_bytes, &untouched].map(|bytes| filled(device, bytes));
        Self { kind, shape, shift, full_precision, w, x, buffers }
    }

    pub fn enqueue(&self, device: &Device) -> Point {
        let &Self { kind, shape: [rows, columns, batch], shift, full_precision, .. } = self;
        let [w, x, y] = &self.buffers;
        let op = Matmul {
            weights: Weights::Buffer(w, shift * kind.block_size()),
            weight_type: kind,
            rows,
            columns,
            batch,
            x: (x, shift * 4),
            y: (y, shift * 4),
            full_precision,
        };
        device.matmul(&op, NOW).unwrap()
    }

    pub fn check(&self, device: &Device, done: Point) {
        let &Self {
            kind, shape: [rows, columns, batch], shift, full_precision, ref w, ref x, ..
        } = self;
        let y = contents(device, &self.buffers[2], done);
        let y: Vec<f32> = y.as_chunks().0.iter().map(|&bytes| f32::from_ne_bytes(bytes)).collect();

        // The bound that the manual states.
        let rounds_x =
            !full_precision && batch > 8 && device.info().cooperative_types.contains(&kind);
        let rounding = if rounds_x { 2f64.powi(if kind == F16 { -10 } else { -8 }) } else { 0.0 };
        let (shift, columns) = (shift as usize, columns as usize);
        for (at, &actual) in y.iter().enumerate() {
            let Some(at) = at.checked_sub(shift).filter(|&at| (at as u64) < batch * rows) else {
                assert_eq!(actual, f32::MAX, "a value outside y was written");
                continue;
            };
            let (token, row) = (at / rows as usize, at % rows as usize);
            let terms = || {
                (0..columns).map(|k| w[shift + row * columns + k] * x[shift + token * columns + k])
            };
            let bound = terms().map(f64::abs).sum::<f64>()
                * (rounding + (columns + 1) as f64 * 2f64.powi(-23));
            let error = (f64::from(actual) - terms().sum::<f64>()).abs();
            assert!(
                error <= bound,
                "{kind:?} {rows}x{columns}, batch {batch}: token {token}, row {row} is off by {error}"
            );
        }
    }
}

pub fn check_product(
    device: &Device,
    kind: WeightType,
    shape: [u64; 3],
    shift: u64,
    full_precision: bool,
) {
    let product = Product::new(device, kind, shape, shift, full_precision);
    product.check(device, product.enqueue(device));
}

/// Layer `i` rotates each token by `i + 1` places, so any wrong or stale weight shows.
pub fn rotations(size: usize, layers: usize) -> Vec<Vec<u8>> {
    let cell = |layer, at: usize| f32::from((at / size + layer + 1) % size == at % size);
    (0..layers)
        .map(|layer| floats(&(0..size * size).map(|at| cell(layer, at)).collect::<Vec<_>>()))
        .collect()
}
