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
fn a_product_with_many_tiles_takes_the_largest() {
    check_product(&device(), F16, [8330, 128, 70], 0, false);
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

#[test]
fn a_matrix_larger_than_the_budget_streams_in_pieces() {
    let (size, weights) = (64, [rotations(64, 1), rotations(4, 1)].concat());
    let mut expected: Vec<f32> = (0..3 * size).map(|i| i as f32).collect();
    let input = floats(&expected);
    expected.chunks_mut(size).for_each(|token| token.rotate_left(1));
    on_each_route(|device| {
        let (x, y) = (filled(device, &input), filled(device, &input));
        let mut config = streaming(4000);
        config.row_sizes = vec![256, 0];
        let stream = stream_of(device, &weights, &config).unwrap();
        assert!(stream.info().ring_bytes <= 4000);
        let op = square(Weights::Stream(&stream, 0), 64, &x, &y);
        refused(stream.acquire(0), InvalidArgument, "weight 0 streams in pieces");
        let other_rows = Matmul { rows: 32, columns: 128, batch: 1, ..op };
        refused(device.matmul(&other_rows, NOW), InvalidArgument, "another row size");
        for _ in 0..2 {
            assert_eq!(contents(device, &y, device.matmul(&op, NOW).unwrap()), floats(&expected));
            let small = stream.acquire(1).unwrap();
            assert_eq!(read(device, &small.buffer, small.offset, 64, small.ready), weights[1]);
            stream.release(1, NOW).unwrap();
        }
        for (row_sizes, budget, cause) in [
            (vec![256], 4000, "1 row sizes"),
            (vec![255, 0], 4000, "whole rows"),
            (vec![4, 0], 63, "weight 1 takes 64"),
        ] {
            (config.row_sizes, config.budget) = (row_sizes, Some(budget));
            refused(stream_of(device, &weights, &config), InvalidArgument, cause);
        }
    });
}

#[test]
fn a_very_long_row_is_summed_whole_or_refused() {
    let device = device();
    for (columns, batch) in [(1 << 17, 1), (1 << 17, 9), (1 << 17, 33), (1 << 18, 9)] {
        let ones = filled(&device, &floats(&vec![1.0; columns * batch]));
        let y = device.create_buffer(4 * batch as u64).unwrap();
        let op = square(Weights::Buffer(&ones, 0), columns as u64, &ones, &y);
        match device.matmul(&Matmul { rows: 1, ..op }, NOW) {
            Ok(done) => {
                assert_eq!(contents(&device, &y, done), floats(&vec![columns as f32; batch]))
            }
            Err(cause) => assert!(columns > 1 << 17 && cause.to_string().contains("lavapipe")),
        }
    }
}

#[test]
fn threads_share_a_streamed_weight() {
    let (weights, device) = (rotations(4, 1), device());
    let stream = stream_of(&device, &weights, &streaming(1024)).unwrap();
    let x = filled(&device, &floats(&[1.0, 2.0, 3.0, 4.0]));
    let multiply = || {
        let y = device.create_buffer(16).unwrap();
        let op = square(Weights::Stream(&stream, 0), 4, &x, &y);
        let done = (0..50).fold(NOW, |after, _| device.matmul(&op, after).unwrap());
        assert_eq!(contents(&device, &y, done), floats(&[2.0, 3.0, 4.0, 1.0]));
    };
    std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(multiply)));
}

#[test]
fn a_matmul_that_finds_no_room_for_a_later_piece_writes_nothing() {
    let (device, weights) = (device(), rotations(32, 3));
    let (x, y) = (filled(&device, &floats(&[1.; 32])), filled(&device, &[0; 128]));
    for resident_pieces in 1..4 {
        let mut config = streaming(4096 + 1024 * resident_pieces);
        (config.no_resident, config.ring_size) = (false, Some(4096));
        for row_sizes in [[128, 128, 0], [0, 128, 128]] {
            config.row_sizes = row_sizes.into();
            let stream = stream_of(&device, &weights, &config).unwrap();
            // The whole weight fills the ring, which leaves only the resident pieces.
            let whole = row_sizes.iter().position(|&size| size == 0).unwrap();
            stream.acquire(whole).unwrap();
            for index in (0..3).filter(|&index| index != whole) {
                let op = square(Weights::Stream(&stream, index), 32, &x, &y);
                refused(device.matmul(&op, NOW), sluice::ErrorKind::InvalidState, "does not fit");
            }
            device.pause(LONG).and_then(|()| device.resume()).unwrap();
            assert_eq!(contents(&device, &y, NOW), [0; 128]);
        }
    }
}

/// On a CPU driver, a piece of 256 rows takes two submissions at this batch.
#[test]
fn a_refused_matmul_of_several_submissions_writes_nothing() {
    let (device, rows, columns, batch) = (device(), 768, 1024, 4200);
    let weights = vec![floats(&vec![1.; rows * columns]); 3];
    let (row, piece) = (4 * columns as u64, 1 << 20);
    let x = filled(&device, &floats(&vec![1.; columns * batch]));
    let y = filled(&device, &vec![0; 4 * rows * batch]);
    let mut config = streaming(6 * piece);
    (config.no_resident, config.ring_size) = (false, Some(3 * piece));
    config.row_sizes = vec![0, row, row];
    let stream = stream_of(&device, &weights, &config).unwrap();
    // The first weight fills the ring, which leaves the others only their resident pieces.
    stream.acquire(0).unwrap();
    for index in [1, 2] {
        let op = square(Weights::Stream(&stream, index), columns as u64, &x, &y);
        let outcome = device.matmul(&Matmul { rows: rows as u64, ..op }, NOW);
        refused(outcome, sluice::ErrorKind::InvalidState, "does not fit");
    }
    device.pause(LONG).and_then(|()| device.resume()).unwrap();
    assert!(contents(&device, &y, NOW).iter().all(|&byte| byte == 0));
}
