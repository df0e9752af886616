//! The scratch memory in which x is scaled, and on NVIDIA's GPUs packed. These tests need cooperative matrices.

use std::sync::mpsc;
use std::time::Instant;

use sluice::WeightType::{F16, Q8_0};
use sluice::{Device, DeviceConfig, Log, Matmul, Weights};
use sluice_test_layer::Session;

use crate::products::{Product, check_product, square};
use crate::support::*;
use crate::under;

const MIB: u64 = 1 << 20;
const SCALINGS: u64 = 256 << 10;

fn with_matrices(settings: &str, test: impl FnOnce(&Session, &Device)) {
    under(settings, |layer| {
        let device = Device::new(&Default::default()).unwrap();
        assert!(device.info().cooperative_types.contains(&F16), "this lavapipe is too old");
        test(layer, &device);
    });
}

/// Work lets go of its buffers a moment after its point is reached.
fn expect_device_bytes(layer: &Session, expected: u64) {
    let start = Instant::now();
    while layer.count("device_bytes") != expected && start.elapsed() < LONG {
        std::thread::yield_now();
    }
    assert_eq!(layer.count("device_bytes"), expected);
}

/// The GPU memory that the matmul takes for itself.
fn taken_by(layer: &Session, device: &Device, product: &Product) -> u64 {
    let before = layer.count("device_bytes");
    product.check(device, product.enqueue(device));
    layer.count("device_bytes") - before
}

#[test]
fn scratch_is_taken_once_and_only_where_it_is_used() {
    for (vendor, shape, full_precision, expected) in [
        ("nvidia", [33, 192, 33], false, SCALINGS + MIB),
        ("nvidia", [33, 192, 32], false, SCALINGS),
        ("nvidia", [33, 192, 40], true, 0),
        ("nvidia", [33, 160, 40], false, SCALINGS),
        ("nvidia", [1, 65_600, 33], false, SCALINGS),
        ("native", [33, 192, 40], false, SCALINGS),
    ] {
        with_matrices(&format!("vendor={vendor}"), |layer, device| {
            let product = Product::new(device, F16, shape, 1, full_precision);
            assert_eq!(taken_by(layer, device, &product), expected, "{vendor}, {shape:?}");
            assert_eq!(taken_by(layer, device, &product), 0);
        });
    }
}

#[test]
fn a_batch_larger_than_the_scratch_takes_turns() {
    with_matrices("vendor=nvidia", |layer, device| {
        let product = Product::new(device, F16, [2, 16_384, 1_041], 0, false);
        assert_eq!(taken_by(layer, device, &product), SCALINGS + 32 * MIB);
    });
}

#[test]
fn quantised_weights_pack_x_from_nine_tokens() {
    with_matrices("vendor=nvidia", |layer, device| {
        let [w, x, y] = [(); 3].map(|()| filled(device, &[0; 64 * 64 * 4]));
        let op = Matmul { weight_type: Q8_0, ..square(Weights::Buffer(&w, 0), 64, &x, &y) };
        let before = layer.count("device_bytes");
        for (batch, expected) in [(8, 0), (9, SCALINGS + MIB)] {
            device.wait(device.matmul(&Matmul { batch, ..op }, NOW).unwrap(), LONG).unwrap();
            assert_eq!(layer.count("device_bytes") - before, expected);
        }
    });
}

#[test]
fn matmuls_make_do_while_memory_is_full_and_say_so_once() {
    under("vendor=nvidia", |layer| {
        let (mut config, (sender, messages)) = (DeviceConfig::default(), mpsc::channel());
        config.log = Log::new(move |_, message| _ = sender.send(message.to_owned()));
        let device = &Device::new(&config).unwrap();
        // A MiB holds the first whole, two thirds of the second, and no tile of the third.
        let [small, wide, long] = [[33, 192, 40], [2, 2048, 384], [2, 4096, 130]]
            .map(|shape| Product::new(device, F16, shape, 0, false));
        let fill_up = || layer.set(&format!("heap_limit={}", layer.count("device_bytes")));
        fill_up();
        assert_eq!(taken_by(layer, device, &small), 0);
        layer.set("heap_limit=none");
        assert_eq!(taken_by(layer, device, &small), SCALINGS + MIB);
        fill_up();
        assert_eq!([&wide, &long].map(|product| taken_by(layer, device, product)), [0, 0]);
        let warnings: Vec<_> =
            messages.try_iter().filter(|line| line.contains("no room")).collect();
        assert!(warnings.len() == 2 && warnings[0].contains("scale x"), "{warnings:?}");
        assert!(warnings[1].contains("pack x"), "{warnings:?}");
    });
}

/// Equal tokens that begin with `start` and go on with `rest`, times rows of F16 ones from column `first` on.
fn sum_of(device: &Device, columns: usize, first: usize, start: &[f32], rest: f32) -> f32 {
    let (rows, batch) = (32, 33);
    let weight = |k| half::f16::from_f32(f32::from(k >= first)).to_ne_bytes();
    let w = filled(device, &(0..columns).flat_map(weight).collect::<Vec<_>>().repeat(rows));
    let token = [start, &vec![rest; columns - start.len()]].concat();
    let x = filled(device, &floats(&token.repeat(batch)));
    let y = device.create_buffer((4 * rows * batch) as u64).unwrap();
    let op = square(Weights::Buffer(&w, 0), columns as u64, &x, &y);
    let done = device.matmul(&Matmul { weight_type: F16, rows: rows as u64, ..op }, NOW).unwrap();
    let y = contents(device, &y, done);
    let (sums, _) = y.as_chunks();
    assert!(sums.iter().all(|sum| *sum == sums[0]), "equal rows and tokens have different sums");
    f32::from_ne_bytes(sums[0])
}

/// F32 would keep the 2^-12 that F16 rounds away, and so shows which of them gave a sum.
#[test]
fn a_sum_is_computed_again_if_tiny_values_make_it_and_not_if_it_only_cancels() {
    with_matrices("", |_, device| {
        let (start, tiny) = ([1.0 + 2f32.powi(-12), -1.0], 2f32.powi(-50));
        assert_eq!(sum_of(device, 128, 0, &start, tiny), 0.0);
        // The second is the longest row that lavapipe takes.
        for columns in [128, 1 << 17] {
            assert_eq!(sum_of(device, columns, 2, &start, tiny), (columns - 2) as f32 * tiny);
        }
    });
}

#[test]
fn calibration_leaves_no_scratch_behind() {
    with_matrices("vendor=nvidia", |layer, device| {
        // It holds the block that small buffers share.
        let _small = device.create_buffer(4).unwrap();
        let before = layer.count("device_bytes");
        device.calibrate().unwrap();
        expect_device_bytes(layer, before);
    });
}

#[test]
fn scratch_keeps_within_the_storage_range() {
    for (range, expected) in [(4 << 10, 4 << 10), (48 << 10, 2 * (48 << 10))] {
        with_matrices(&format!("vendor=nvidia,max_storage_range={range}"), |layer, device| {
            let product = Product::new(device, F16, [70, 64, 300], 0, false);
            assert_eq!(taken_by(layer, device, &product), expected);
        });
    }
}

/// Validation finds a missing barrier between a kernel and its repair.
#[test]
fn each_dispatch_of_a_matmul_that_is_cut_by_rows_is_prepared_and_repaired() {
    with_matrices("max_storage_range=4K", |_, device| {
        check_product(device, F16, [70, 64, 9], 0, false);
    });
}

/// Validation finds a missing barrier, and the layer a scratch that is freed too soon.
#[test]
fn matmuls_that_do_not_wait_for_each_other_share_the_scratch_as_it_grows() {
    with_matrices("vendor=nvidia", |layer, device| {
        let shapes = [[33, 64, 40], [34, 128, 50], [2, 4096, 130], [35, 64, 60]];
        let products = shapes.map(|shape| Product::new(device, F16, shape, 0, false));
        let family =
            ["universal", "transfer", "compute"][device.info().compute_queue.family as usize];
        let before = layer.count("device_bytes");
        layer.set(&format!("hold={family}"));
        let points = products.each_ref().map(|product| product.enqueue(device));
        points.iter().for_each(|&point| device.flush(point, LONG).unwrap());
        assert_eq!(layer.count("device_bytes") - before, SCALINGS + MIB + 2 * MIB);
        layer.set("hold=none");
        products.iter().zip(points).for_each(|(product, done)| product.check(device, done));
        expect_device_bytes(layer, before + SCALINGS + 2 * MIB);
    });
}
