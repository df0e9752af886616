//! Matmuls that would outlast a watchdog. On a CPU driver, a submission takes 2^30 products.

use sluice::{ExpertMatmul, ExpertTensor, Matmul, Weight, WeightType, Weights};

use crate::products::square;
use crate::support::*;
use crate::under;

/// A tile of 128 rows counts whole, so 2,048 tokens fill the first submission.
#[test]
fn a_long_matmul_is_cut_into_submissions_that_all_wait() {
    under("memory=native", |layer| {
        let (device, columns, batch) = (device(), 4096, 2100);
        let x: Vec<_> = (0..columns * batch).map(|at| (at / columns) as f32).collect();
        let [w, x] = [vec![0.0; columns], x].map(|values| filled(&device, &floats(&values)));
        let y = device.create_buffer(4 * batch as u64).unwrap();
        let op = Matmul { rows: 1, ..square(Weights::Buffer(&w, 0), columns as u64, &x, &y) };
        let counter = format!("submits_family_{}", device.info().compute_queue.family);
        let (gate, ones, before) =
            (Gate::new(&device), floats(&vec![1.0; columns]), layer.count(&counter));
        let done = device.matmul(&op, upload(&device, &w, 0, &ones[..], gate.at(1))).unwrap();
        std::thread::sleep(BRIEF);
        let early = layer.count(&counter) - before;
        gate.open(1);
        device.wait(done, LONG).unwrap();
        assert_eq!([early, layer.count(&counter) - before], [0, 2]);
        let expected: Vec<_> = (0..batch).map(|token| (token * columns) as f32).collect();
        assert!(contents(&device, &y, NOW) == floats(&expected));
    });
}

/// Each expert's tile of 64 tokens has half of what a submission takes.
#[test]
fn a_long_expert_matmul_is_cut_into_submissions() {
    under("memory=native", |layer| {
        let (device, columns, batch) = (device(), 1 << 16, 99);
        let weights = floats(&[1.0, 2.0, 3.0].map(|value| vec![value; columns]).concat());
        let tensor = ExpertTensor { weight: Weight::from(&weights[..]), expert_count: 3 };
        let experts = unsafe { device.create_experts(&[tensor], &Default::default()) }.unwrap();
        let x = filled(&device, &floats(&vec![1.0; columns * batch]));
        let y = device.create_buffer(4 * batch as u64).unwrap();
        let ids: Vec<_> = (0..batch as i32).map(|token| token % 3).collect();
        let op = ExpertMatmul {
            experts: &experts,
            tensor: 0,
            weight_type: WeightType::F32,
            rows: 1,
            columns: columns as u64,
            experts_per_token: 1,
            ids: &ids,
            x: (&x, 0),
            x_per_expert: false,
            y: (&y, 0),
            full_precision: false,
        };
        let counter = format!("submits_family_{}", device.info().compute_queue.family);
        // Experts that are still on their way come in submissions of their own.
        let fetch = ExpertMatmul { ids: &ids[..3], ..op };
        device.wait(device.expert_matmul(&fetch, NOW).unwrap(), LONG).unwrap();
        let before = layer.count(&counter);
        device.wait(device.expert_matmul(&op, NOW).unwrap(), LONG).unwrap();
        assert_eq!(layer.count(&counter) - before, 2);
        let expected: Vec<_> = ids.iter().map(|&id| ((id + 1) << 16) as f32).collect();
        assert_eq!(contents(&device, &y, NOW), floats(&expected));
    });
}
