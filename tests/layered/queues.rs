//! With one queue held, the other must neither run ahead nor stand still.

use std::time::Duration;

use sluice::{Device, ErrorKind, TransferQueue, Weights};

use crate::products::{rotations, square};
use crate::support::*;
use crate::under;

const X: [f32; 4] = [0.0, 1.0, 2.0, 3.0];

#[test]
fn the_best_queue_is_chosen_and_used() {
    for (queues, kind) in [
        ("three", TransferQueue::Dedicated),
        ("two", TransferQueue::SameFamily),
        ("one", TransferQueue::Compute),
    ] {
        under(&format!("queues={queues}"), |layer| {
            let device = device();
            filled(&device, &[1; 8]);
            let info = device.info();
            assert_eq!(info.transfer_kind, kind);
            assert_eq!(layer.count(&format!("submits_family_{}", info.transfer_queue.family)), 1);
        });
    }
    under("queues=one", |_| {
        let mut config = config();
        config.transfer_queue = Some(TransferQueue::Dedicated);
        refused(
            Device::new(&config),
            ErrorKind::Unsupported,
            "no dedicated transfer queue; it offers compute",
        );
    });
}

#[test]
fn a_matmul_waits_for_its_weights_on_the_gpu() {
    under("", |layer| {
        let (device, weights) = (device(), rotations(4, 1));
        let (x, y) = (filled(&device, &floats(&X)), filled(&device, &[0; 16]));
        layer.set("hold=transfer");
        let stream = stream_of(&device, &weights, &streaming(64)).unwrap();
        let done = device.matmul(&square(Weights::Stream(&stream, 0), 4, &x, &y), NOW).unwrap();
        // Submitted while the upload cannot have run: so there was no round trip through the CPU.
        device.flush(done, LONG).unwrap();
        let early = device.wait(done, 5 * BRIEF);
        layer.set("hold=none");
        refused(early, ErrorKind::Timeout, "not reached");
        assert_eq!(contents(&device, &y, done), floats(&[1.0, 2.0, 3.0, 0.0]));
    });
}

#[test]
fn a_slot_is_not_refilled_under_a_slow_consumer() {
    under("", |layer| {
        let (device, weights) = (device(), rotations(4, 2));
        let [x, first, second] = [(); 3].map(|()| filled(&device, &floats(&X)));
        layer.set("hold=compute");
        let stream = stream_of(&device, &weights, &streaming(64)).unwrap();
        let run = |index, y| {
            device.matmul(&square(Weights::Stream(&stream, index), 4, &x, y), NOW).unwrap()
        };
        let done = [run(0, &first), run(1, &second)];
        device.flush(done[1], LONG).unwrap();
        std::thread::sleep(BRIEF);
        layer.set("hold=none");
        assert_eq!(contents(&device, &first, done[0]), floats(&[1.0, 2.0, 3.0, 0.0]));
        assert_eq!(contents(&device, &second, done[1]), floats(&[2.0, 3.0, 0.0, 1.0]));
    });
}

#[test]
fn the_link_runs_on_while_compute_is_held() {
    under("", |layer| {
        let (device, weights) = (device(), rotations(4, 3));
        let [x, y] = [(); 2].map(|()| filled(&device, &floats(&X)));
        layer.set("hold=compute");
        let stream = stream_of(&device, &weights, &streaming(3 * 64)).unwrap();
        device.matmul(&square(Weights::Stream(&stream, 0), 4, &x, &y), NOW).unwrap();
        let arrived = device.wait(stream.acquire(2).unwrap().ready, LONG / 10);
        layer.set("hold=none");
        arrived.unwrap();
    });
}

#[test]
fn staging_is_not_reused_before_the_gpu_has_read_it() {
    under("", |layer| {
        let (device, bytes) = (device(), noise(0, 3 << 20));
        let buffer = device.create_buffer(3 << 20).unwrap();
        layer.set("hold=transfer");
        let done = upload(&device, &buffer, 0, &bytes[..], NOW);
        let submitted = device.flush(done, 3 * BRIEF);
        layer.set("hold=none");
        assert!(contents(&device, &buffer, done) == bytes);
        refused(submitted, ErrorKind::Timeout, "not submitted");
    });
}

#[test]
fn an_upload_does_not_read_its_source_while_the_gpu_may_still_write_it() {
    under("", |layer| {
        let device = device();
        let (from, to) = (filled(&device, &[7; 8192]), filled(&device, &[0; 8192]));
        let mut memory = memmap2::MmapMut::map_anon(8192).unwrap();
        let pinned = unsafe { device.register_pinned(memory.as_mut_ptr(), 8192) }.unwrap();
        layer.set("hold=transfer");
        let written = download(&device, &from, 0, &raw mut memory[..], NOW);
        // The GPU will write the pages, and the upload reads them from the CPU.
        drop(pinned);
        let done = upload(&device, &to, 0, &raw const memory[..], written);
        std::thread::sleep(BRIEF);
        layer.set("hold=none");
        assert_eq!(contents(&device, &to, done), [7; 8192]);
    });
}

#[test]
fn a_weight_released_before_it_arrives_does_not_land_on_the_next() {
    under("", |layer| {
        let (device, slow) = (device(), vec![1; 4 << 20]);
        let (_pinned, quick) = pinned_copy(&device, &vec![2; 4 << 20]);
        let weights = [&slow[..], unsafe { &*quick }].map(sluice::Weight::from);
        layer.set("hold=transfer");
        let stream = unsafe { device.create_stream(&weights, &streaming(4 << 20)) }.unwrap();
        let first = stream.acquire(0).unwrap();
        stream.release(0, NOW).unwrap();
        let second = stream.acquire(1).unwrap();
        std::thread::sleep(BRIEF);
        layer.set("hold=none");
        let both = device.join(&[first.ready, second.ready]).unwrap();
        assert!(contents(&device, &second.buffer, both).iter().all(|&byte| byte == 2));
    });
}

#[test]
fn a_copy_between_devices_waits_for_a_slow_destination() {
    under("", |_| {
        let [a, b] = [(); 2].map(|()| Device::new(&Default::default()).unwrap());
        let bytes = noise(1, 65 << 20);
        let (from, to) = (filled(&a, &bytes), b.create_buffer(65 << 20).unwrap());
        b.pause(LONG).unwrap();
        let done = b.copy_from((&to, 0), &a, (&from, 0), 65 << 20, NOW).unwrap();
        a.pause(LONG).unwrap();
        let fetched = a.stats().downloaded_bytes;
        a.resume().and(b.resume()).unwrap();
        assert!(contents(&b, &to, done) == bytes);
        assert_eq!(fetched, 64 << 20, "only two pieces fit between the devices");
    });
}

#[test]
fn a_transfer_that_is_needed_now_overtakes_prefetches() {
    under("", |layer| {
        let device = device();
        let (pinned, buffer) =
            (device.allocate_pinned(32 << 20).unwrap(), device.create_buffer(4).unwrap());
        let weights = [sluice::Weight { data: pinned.data(), size: pinned.size() }; 8];
        layer.set("hold=transfer");
        let stream = unsafe { device.create_stream(&weights, &streaming(256 << 20)) }.unwrap();
        let urgent = device.flush(upload(&device, &buffer, 0, &[1; 4], NOW), LONG);
        let last = (0..8).map(|index| stream.acquire(index).unwrap().ready).last().unwrap();
        let prefetched = device.flush(last, BRIEF);
        layer.set("hold=none");
        urgent.unwrap();
        refused(prefetched, ErrorKind::Timeout, "not submitted");
    });
}

#[test]
fn a_pause_that_times_out_pauses_nothing() {
    under("", |layer| {
        let device = device();
        let buffer = device.create_buffer(4).unwrap();
        layer.set("hold=transfer");
        let done = upload(&device, &buffer, 0, &[2; 4], NOW);
        let paused = device.pause(Duration::from_millis(20));
        layer.set("hold=none");
        refused(paused, ErrorKind::Timeout, "nothing is paused");
        assert_eq!(contents(&device, &buffer, done), [2; 4]);
    });
}

#[test]
fn a_chain_of_brief_matmuls_goes_in_few_submissions_and_in_order() {
    under("", |layer| {
        let (device, weights) = (device(), rotations(4, 1));
        let [w, x, y] = [&weights[0], &floats(&X), &floats(&X)].map(|bytes| filled(&device, bytes));
        let (queue, buffers) = (device.info().compute_queue, [&x, &y]);
        let submits = || layer.count(&format!("submits_family_{}", queue.family));
        let before = submits();
        // The lane can submit nothing meanwhile, so the chain piles up.
        device.lock_queue(queue).unwrap();
        let step = |after, step: usize| {
            let op = square(Weights::Buffer(&w, 0), 4, buffers[step % 2], buffers[1 - step % 2]);
            device.matmul(&op, after).unwrap()
        };
        let middle = (0..21).fold(NOW, step);
        let done = (21..65).fold(middle, step);
        device.unlock_queue(queue).unwrap();
        device.wait(middle, LONG).unwrap();
        assert_eq!(contents(&device, &y, done), floats(&[1.0, 2.0, 3.0, 0.0]));
        assert_eq!(submits() - before, 3);
    });
}

#[test]
fn a_matmul_that_waits_for_its_weights_does_not_hold_up_the_one_before() {
    under("", |layer| {
        let (device, weights) = (device(), rotations(4, 1));
        let [w, x, y] = [&weights[0], &floats(&X), &floats(&X)].map(|bytes| filled(&device, bytes));
        let queue = device.info().compute_queue;
        layer.set("hold=transfer");
        let run =
            |w, after| device.matmul(&square(Weights::Buffer(w, 0), 4, &x, &y), after).unwrap();
        let stream = stream_of(&device, &weights, &streaming(64)).unwrap();
        device.lock_queue(queue).unwrap();
        let first = run(&w, NOW);
        std::thread::sleep(BRIEF);
        let before = run(&w, first);
        let held = device.matmul(&square(Weights::Stream(&stream, 0), 4, &x, &y), before).unwrap();
        std::thread::sleep(BRIEF);
        device.unlock_queue(queue).unwrap();
        let early = device.wait(before, LONG / 10);
        layer.set("hold=none");
        early.and(device.wait(held, LONG)).unwrap();
    });
}
