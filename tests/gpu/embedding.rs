//! Sluice inside a host's device.

use std::sync::atomic::Ordering;
use std::time::Duration;

use sluice::{ErrorKind, QueueLock, Weights, vk};

use crate::host::{ANY_USE, Host, QUEUE};
use crate::products::{rotations, square};
use crate::support::*;

#[test]
fn exclusive_buffers_go_to_the_transfer_queue_and_back() {
    let (host, bytes) = (Host::new(&config()), noise(0, 300_001));
    let (device, size) = (host.device(), bytes.len() as u64);
    let (input, output) = (host.buffer(size + 7), host.buffer(size));
    let computed = host.submit(|commands| unsafe {
        // The upload is issued while the host is recording.
        let uploaded = upload(device, &input, 7, &bytes[..], NOW);
        input.record_acquire(commands, 7, size).unwrap();
        host.record_copy(commands, (&input, 7), (&output, 0), size);
        output.record_release(commands, 0, size).unwrap();
        uploaded
    });
    assert!(contents(device, &output, computed) == bytes);

    // The download has handed the range back with its contents.
    let kept = device.create_buffer(size).unwrap();
    let copied = host.submit(|commands| {
        unsafe { output.record_acquire(commands, 0, size) }.unwrap();
        host.record_copy(commands, (&output, 0), (&kept, 0), size);
        NOW
    });
    assert!(contents(device, &kept, copied) == bytes);
}

#[test]
fn the_hosts_kernels_read_a_stream_in_the_hosts_ring() {
    let (host, weights) = (Host::new(&config()), [0, 1, 2].map(|seed| noise(seed, 50_000)));
    let (device, mut config) = (host.device(), streaming(130_000));
    config.ring_buffers = vec![host.buffer(70_000), host.buffer(60_000)];
    let stream = stream_of(device, &weights, &config).unwrap();
    let seen = device.create_buffer(9 * 50_000).unwrap();
    let mut done = NOW;
    for turn in 0..9 {
        let slot = stream.acquire(turn % 3).unwrap();
        assert!(config.ring_buffers.iter().any(|ring| ring.raw() == slot.buffer.raw()));
        done = host.submit(|commands| {
            unsafe { slot.buffer.record_acquire(commands, slot.offset, slot.size) }.unwrap();
            host.record_copy(
                commands,
                (&slot.buffer, slot.offset),
                (&seen, turn as u64 * 50_000),
                slot.size,
            );
            slot.ready
        });
        stream.release(turn % 3, done).unwrap();
    }
    assert!(contents(device, &seen, done) == weights.concat().repeat(3));
}

#[test]
fn a_matmul_takes_its_weights_out_of_an_exclusive_ring() {
    let (host, weights) = (Host::new(&config()), rotations(8, 2));
    let (device, mut config) = (host.device(), streaming(256));
    config.ring_buffers = vec![host.buffer(256)];
    let stream = stream_of(device, &weights, &config).unwrap();
    let (x, y) = (filled(device, &floats(&[0., 1., 2., 3., 4., 5., 6., 7.])), host.buffer(32));
    let first = device.matmul(&square(Weights::Stream(&stream, 0), 8, &x, &y), NOW).unwrap();
    let second = device.matmul(&square(Weights::Stream(&stream, 1), 8, &y, &x), first).unwrap();
    assert_eq!(contents(device, &x, second), floats(&[3., 4., 5., 6., 7., 0., 1., 2.]));
    if device.info().transfer_queue.family != QUEUE.family {
        refused(
            device.read(&y, 0, &mut [0; 32], second),
            ErrorKind::InvalidState,
            "sluice_cmd_release",
        );
    }
}

#[test]
fn weights_in_an_exclusive_ring_may_be_skipped() {
    let (host, weights) =
        (Host::new(&config()), [3000, 2000, 1000].map(|size| noise(size as u64, size)));
    let (device, mut config) = (host.device(), streaming(3500));
    config.ring_buffers = vec![host.buffer(3500)];
    let (stream, seen) =
        (stream_of(device, &weights, &config).unwrap(), device.create_buffer(3000).unwrap());
    for index in [1, 0, 2, 2] {
        let slot = stream.acquire(index).unwrap();
        let done = host.submit(|commands| {
            unsafe { slot.buffer.record_acquire(commands, slot.offset, slot.size) }.unwrap();
            host.record_copy(commands, (&slot.buffer, slot.offset), (&seen, 0), slot.size);
            slot.ready
        });
        stream.release(index, done).unwrap();
        assert!(read(device, &seen, 0, slot.size, done) == weights[index]);
    }
}

#[test]
fn a_wait_that_the_host_never_submits_holds_up_nothing() {
    let (host, weights) = (Host::new(&config()), [0, 1].map(|seed| noise(seed, 9000)));
    let stream = stream_of(host.device(), &weights, &streaming(9000)).unwrap();
    stream.acquire(0).unwrap();
    stream.release(0, NOW).unwrap();
    let slot = stream.acquire(1).unwrap();
    assert!(read(host.device(), &slot.buffer, slot.offset, slot.size, slot.ready) == weights[1]);
}

#[test]
fn nothing_is_submitted_while_the_host_holds_its_lock() {
    let host = Host::new(&config());
    let (device, buffer) = (host.device(), host.device().create_buffer(4).unwrap());
    host.lock.lock(QUEUE);
    let done = upload(device, &buffer, 0, &[5; 4], NOW);
    refused(device.flush(done, BRIEF), ErrorKind::Timeout, "not submitted");
    host.lock.unlock(QUEUE);
    assert_eq!(contents(device, &buffer, done), [5; 4]);
    assert_eq!(host.lock.times_taken.load(Ordering::Relaxed), 3);
}

#[test]
fn a_pause_drains_what_can_run_and_holds_the_rest() {
    let (host, bytes) = (Host::new(&config()), noise(1, 2 << 20));
    let (device, gate) = (host.device(), Gate::new(host.device()));
    let buffers = [(); 3].map(|()| device.create_buffer(2 << 20).unwrap());
    let runnable = upload(
        device,
        &buffers[0],
        0,
        &bytes[..],
        upload(device, &buffers[0], 0, &bytes[..], gate.at(1)),
    );
    let blocked = upload(device, &buffers[1], 0, &bytes[..], gate.at(2));
    gate.open(1);
    device.pause(LONG).unwrap();
    device.pause(LONG).unwrap();
    device.wait(runnable, Duration::ZERO).unwrap();

    let submissions = host.lock.times_taken.load(Ordering::Relaxed);
    let late = upload(device, &buffers[2], 0, &bytes[..], NOW);
    gate.open(2);
    unsafe { host.vk.device_wait_idle() }.unwrap();
    refused(device.calibrate(), ErrorKind::InvalidState, "paused");
    drop(stream_of(device, std::slice::from_ref(&bytes), &streaming(2 << 20)).unwrap());
    device.resume().unwrap();
    [blocked, late].into_iter().for_each(|point| assert_pending(device, point));
    assert_eq!(host.lock.times_taken.load(Ordering::Relaxed), submissions);

    device.resume().unwrap();
    refused(device.resume(), ErrorKind::InvalidState, "not paused");
    assert!(
        contents(device, &buffers[1], blocked) == bytes
            && contents(device, &buffers[2], late) == bytes
    );
}

#[test]
fn a_wrapped_buffer_is_used_only_as_it_was_created() {
    let host = Host::new(&config());
    let device = host.device();
    let info = vk::BufferCreateInfo::default().size(64).usage(vk::BufferUsageFlags::TRANSFER_SRC);
    let (source_only, odd) =
        (host.buffer_from(&info), host.buffer_from(&info.size(6).usage(ANY_USE)));
    refused(
        device.write(&source_only, 0, &[0; 4], NOW),
        ErrorKind::InvalidArgument,
        "TRANSFER_DST",
    );
    let [x, y] = [(); 2].map(|()| device.create_buffer(16).unwrap());
    let op = square(Weights::Buffer(&source_only, 0), 4, &x, &y);
    refused(device.matmul(&op, NOW), ErrorKind::InvalidArgument, "STORAGE_BUFFER");
    let op = sluice::Matmul {
        weights: Weights::Buffer(&odd, 0),
        weight_type: sluice::WeightType::F16,
        rows: 1,
        columns: 3,
        ..op
    };
    refused(device.matmul(&op, NOW), ErrorKind::InvalidArgument, "multiple of 4 bytes");
    refused(
        unsafe { device.wrap_buffer(odd.raw(), &info, 77) },
        ErrorKind::InvalidArgument,
        "family 77",
    );
}

#[test]
fn calibration_keeps_what_was_set() {
    let mut config = config();
    (config.transfer_queue, config.workers) = (Some(sluice::TransferQueue::Compute), Some(1));
    let device = sluice::Device::new(&config).unwrap();
    let found = device.calibrate().unwrap();
    assert_eq!((found.queue_seconds.len(), found.worker_gbps.len()), (1, 1));
    assert_eq!((found.transfer_queue, device.info().workers), (sluice::TransferQueue::Compute, 1));
}

#[test]
fn calibration_applies_what_it_reports() {
    let mut config = config();
    // The tests' tiny staging would make this take minutes on a fast link.
    (config.workers, config.staging_size) = (None, None);
    let device = sluice::Device::new(&config).unwrap();
    let (found, info) = (device.calibrate().unwrap(), device.info());
    assert_eq!((info.transfer_kind, info.workers), (found.transfer_queue, found.workers));
    assert_eq!(
        found.queue_seconds.iter().map(|&(kind, _)| kind).collect::<Vec<_>>(),
        info.transfer_kinds
    );
    assert!(found.link_gbps > 0.0 && found.worker_gbps.iter().all(|&(_, gbps)| gbps > 0.0));
    assert_eq!(contents(&device, &filled(&device, &[6; 99]), NOW), [6; 99]);
}

#[test]
fn the_hosts_mapped_buffer_is_copied_without_staging() {
    let (host, bytes) = (Host::new(&config()), noise(0, 100_003));
    let (device, size) = (host.device(), bytes.len() as u64);
    let mut info = vk::BufferCreateInfo::default().size(size).usage(ANY_USE);
    if host.families.len() > 1 {
        let (raw, data) = host.mapped(&info);
        let exclusive = unsafe { device.wrap_pinned(raw, &info, data) };
        refused(exclusive, ErrorKind::InvalidArgument, "neither owns nor shares");
        info = info.sharing_mode(vk::SharingMode::CONCURRENT).queue_family_indices(&host.families);
    }
    let (raw, data) = host.mapped(&info);
    let _pinned = unsafe { device.wrap_pinned(raw, &info, data) }.unwrap();
    let again = unsafe { device.wrap_pinned(raw, &info, data) };
    refused(again, ErrorKind::InvalidArgument, "pinned already");

    unsafe { data.copy_from(bytes.as_ptr(), bytes.len()) };
    let (buffer, tail) = (device.create_buffer(size - 3).unwrap(), unsafe { data.add(3) });
    let sent = upload(device, &buffer, 0, std::ptr::slice_from_raw_parts(tail, 100_000), NOW);
    assert!(contents(device, &buffer, sent) == bytes[3..]);
    assert_eq!(device.stats().direct_bytes, 100_000);
}
