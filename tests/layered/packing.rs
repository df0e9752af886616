//! The scratch memory in which NVIDIA's GPUs get their x. These tests need cooperative matrices.

use sluice::Device;
use sluice::WeightType::F16;
use sluice_test_layer::Session;

use crate::products::{Product, check_product};
use crate::support::*;
use crate::under;

const MIB: u64 = 1 << 20;

fn with_matrices(settings: &str, test: impl FnOnce(&Session, &Device)) {
    under(settings, |layer| {
        let device = Device::new(&Default::default()).unwrap();
        assert!(device.info().cooperative_types.contains(&F16), "this lavapipe is too old");
        test(layer, &device);
    });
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
        ("nvidia", [33, 192, 40], false, MIB),
        ("nvidia", [33, 192, 40], true, 0),
        ("nvidia", [33, 192, 8], false, 0),
        ("nvidia", [33, 160, 40], false, 0),
        ("nvidia", [1, 65_600, 33], false, 0),
        ("native", [33, 192, 40], false, 0),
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
        assert_eq!(taken_by(layer, device, &product), 32 * MIB);
    });
}

#[test]
fn a_matmul_does_without_scratch_while_memory_is_full() {
    with_matrices("vendor=nvidia", |layer, device| {
        let product = Product::new(device, F16, [33, 192, 40], 0, false);
        layer.set(&format!("heap_limit={}", layer.count("device_bytes")));
        assert_eq!(taken_by(layer, device, &product), 0);
        layer.set("heap_limit=none");
        assert_eq!(taken_by(layer, device, &product), MIB);
    });
}

#[test]
fn scratch_keeps_within_the_storage_range() {
    for range in ["4K", "48K"] {
        with_matrices(&format!("vendor=nvidia,max_storage_range={range}"), |_, device| {
            check_product(device, F16, [70, 64, 300], 0, false);
        });
    }
}

/// Validation finds a missing barrier, and the layer a scratch that is freed too soon.
#[test]
fn matmuls_that_do_not_wait_for_each_other_share_the_scratch_as_it_grows() {
    with_matrices("vendor=nvidia", |layer, device| {
        let shapes = [[33, 64, 40], [34, 128, 50], [2, 4096, 130], [35, 64, 60]];
        let products = shapes.map(|shape| Product::new(device, F16, shape, 0, false));
        let family =
            ["universal", "transfer", "compute"][device.info().compute_queue.family as usize];
        layer.set(&format!("hold={family}"));
        let points = products.each_ref().map(|product| product.enqueue(device));
        points.iter().for_each(|&point| device.flush(point, LONG).unwrap());
        layer.set("hold=none");
        products.iter().zip(points).for_each(|(product, done)| product.check(device, done));
    });
}
