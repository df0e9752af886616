//! The right bytes arrive, by the right kind of read, and no point is reached before them.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::SeqCst;

use sluice::{Device, ErrorKind, WeightFile};

use crate::cache::{Cache, Routing, eventually};
use crate::disk::{Answer, TestFile};
use crate::memory::{Machine, NONE_TO_SPARE, PLENTY, share_machine};
use crate::support::*;
use crate::users::*;

/// Ranges that begin and end at, before and after the edges of pages, pieces and the file.
fn check_uploads(device: &Device, file: &TestFile) -> u64 {
    let size = file.bytes.len();
    let ranges = [0..1, 4095..4097, 4096..8192, 7..MIB + 9, MIB - 1..size, size - 1..size, 0..size];
    let check = |range: std::ops::Range<usize>| {
        let buffer = device.create_buffer(range.len() as u64).unwrap();
        let done = upload(device, &buffer, 0, file.at(range.clone()), NOW);
        assert!(contents(device, &buffer, done) == file.bytes[range.clone()], "{range:?}");
        range.len() as u64
    };
    ranges.map(check).iter().sum()
}

/// Every way by which a file's bytes reach the GPU.
fn check_all_users(script: impl Fn(&TestFile)) {
    let machine = Machine::take();
    // With no memory to spare, every read goes past the page cache.
    for (ram, available) in
        [(Some(0), PLENTY), (Some(MIB), PLENTY), (None, PLENTY), (None, NONE_TO_SPARE)]
    {
        machine.set_available(available);
        let (device, file) = (device_with_ram(ram), TestFile::new(HEADER + 6 * 500_001));
        script(&file);
        check_uploads(&device, &file);
        let pass = Pass::new(&device, &file, 500_001, 2);
        (0..2).for_each(|_| pass.run());
        let (model, file) = experts_in_a_file(&device, [2, 8], &[70_004, 1_100_000, 64]);
        script(&file);
        let cache = Cache::new(&device, &model, 3);
        (0..8).for_each(|id| _ = cache.run(Routing::new(id as usize % 2, &[id, 7 - id])));
    }
}

#[test]
fn the_bytes_are_right_from_the_disk_and_from_the_page_cache() {
    check_all_users(|_| {});
    check_all_users(|file| file.disk.is_paged_in.store(true, SeqCst));
    on_each_route(|device| _ = check_uploads(device, &TestFile::new(2 * MIB + 5)));
}

#[test]
fn short_and_interrupted_reads_go_on() {
    check_all_users(|file| {
        file.answer(|call| match (call.number % 3, call.is_direct) {
            (0, _) => Answer::Errno(libc::EINTR),
            (_, true) => Answer::AtMost(8192),
            (_, false) => Answer::AtMost(100_003),
        });
    });
}

#[test]
fn plain_reads_do_where_direct_ones_are_refused() {
    check_all_users(|file| {
        file.answer(
            |call| if call.is_direct { Answer::Errno(libc::EINVAL) } else { Answer::Whole },
        );
    });
}

#[test]
fn what_is_in_the_page_cache_is_not_read_from_the_disk() {
    let (device, file) = (device_with_ram(None), TestFile::new(2 * MIB + 5));
    file.disk.is_paged_in.store(true, SeqCst);
    let sent = check_uploads(&device, &file);
    assert_eq!((device.stats().from_page_cache.bytes, device.stats().from_disk.bytes), (sent, 0));
    assert_eq!((file.bytes_read(), file.disk.direct_calls.load(SeqCst)), (sent, 0));
    file.disk.is_paged_in.store(false, SeqCst);
    check_uploads(&device, &file);
    assert_eq!(device.stats().from_disk.bytes, sent);
}

#[test]
fn a_missing_page_does_not_send_the_rest_to_the_disk() {
    let machine = Machine::take();
    for available in [NONE_TO_SPARE, PLENTY] {
        machine.set_available(available);
        let (device, file) = (device_with_ram(None), TestFile::new(HEADER + 4 * MIB));
        file.disk.is_paged_in.store(true, SeqCst);
        file.disk.lacks_a_page.store(true, SeqCst);
        let pass = Pass::new(&device, &file, MIB / 2, 2);
        settled(&device);
        pass.run();
        assert_eq!((device.stats().from_disk.bytes, file.disk.direct_calls.load(SeqCst)), (0, 0));
    }
}

#[test]
fn bytes_that_no_cache_keeps_go_through_the_page_cache_if_their_file_fits() {
    let machine = Machine::take();
    // The least margin is 256 MiB.
    for (available, is_direct) in [(PLENTY, false), (257 << 20, true)] {
        machine.set_available(available);
        let (device, file) = (device_with_ram(None), TestFile::new(2 * MIB + 5));
        let sent = check_uploads(&device, &file);
        assert_eq!(device.stats().from_disk.bytes, sent);
        assert_eq!(file.disk.direct_calls.load(SeqCst) > 0, is_direct);
    }
}

#[test]
fn an_upload_that_starts_at_the_end_of_a_source_or_just_past_it_is_refused() {
    let device = device();
    let buffer = device.create_buffer(16).unwrap();
    for (size, start) in [(1 << 16, 1 << 16), (1 << 16, (1 << 16) + 100), (5000, 5000)] {
        let file = TestFile::new(size);
        let past = unsafe { device.upload(&[region(&buffer, 0, file.at(start..start + 16))], NOW) };
        refused(past, ErrorKind::InvalidArgument, file.name());
        device.wait(upload(&device, &buffer, 0, file.at(size..size), NOW), LONG).unwrap();
    }
}

#[test]
fn a_source_may_be_a_part_of_a_file() {
    let (device, file) = (device(), TestFile::new(MIB));
    let part = |offset, size| WeightFile::new(file.file.as_file().as_fd(), offset, size);
    let (source, buffer) = (part(5001, Some(9000)).unwrap(), device.create_buffer(9001).unwrap());
    let bytes = |size| std::ptr::slice_from_raw_parts(source.data(), size);
    let done = upload(&device, &buffer, 0, bytes(9000), NOW);
    assert!(read(&device, &buffer, 0, 9000, done) == file.bytes[5001..14_001]);
    let too_long = unsafe { device.upload(&[region(&buffer, 0, bytes(9001))], NOW) };
    refused(too_long, ErrorKind::InvalidArgument, file.name());
    let into_it = unsafe { device.download(&[region(&buffer, 0, bytes(9000))], NOW) };
    refused(into_it, ErrorKind::InvalidArgument, "stands for a file");
    refused(part(1, Some(MIB as u64)), ErrorKind::InvalidArgument, "too few");
    refused(WeightFile::open(env!("CARGO_TARGET_TMPDIR")), ErrorKind::Io, "not a regular file");
}

#[test]
fn no_point_is_reached_before_its_read_has_ended() {
    let _machine = share_machine();
    for ram in [Some(0), None] {
        let (device, file) = (device_with_ram(ram), TestFile::new(HEADER + 4 * 100 * KIB));
        let (model, experts) = experts_in_a_file(&device, [1, 4], &[100 * KIB]);
        let (cache, pass, routing, buffer);
        let stalls = [file.stall(), experts.stall()];
        (cache, pass) = (Cache::new(&device, &model, 2), Pass::new(&device, &file, 100 * KIB, 2));
        (routing, buffer) = (Routing::new(0, &[3]), device.create_buffer(999).unwrap());
        let (fetched, slot) = (cache.start(&routing, NOW).ready, pass.stream.acquire(0).unwrap());
        let uploaded = upload(&device, &buffer, 0, file.at(0..999), NOW);
        for point in [fetched, slot.ready, uploaded] {
            assert!(!reached_in_vulkan(&device, point, BRIEF));
        }
        drop(stalls);
        cache.check(&routing, fetched);
        assert!(contents(&device, &buffer, uploaded) == file.bytes[..999]);
        let streamed = read(&device, &slot.buffer, slot.offset, slot.size, slot.ready);
        assert!(streamed == file.bytes[HEADER..][..100 * KIB]);
    }
}

#[test]
fn a_miss_does_not_queue_behind_reads_that_nothing_waits_for() {
    let _machine = share_machine();
    let mut config = config();
    (config.staging_size, config.ram_size) = (Some(64 << 20), Some(0));
    let (device, file) = (Device::new(&config).unwrap(), TestFile::new(HEADER + 32 * MIB));
    let (model, _experts) = experts_in_a_file(&device, [1, 4], &[100 * KIB]);
    let (routing, pass, cache);
    let stall = file.stall();
    pass = Pass::new(&device, &file, MIB, 30);
    eventually(|| file.disk.calls.load(SeqCst) >= 12);
    std::thread::sleep(BRIEF);
    cache = Cache::new(&device, &model, 2);
    routing = Routing::new(0, &[1, 2]);
    let ready = cache.start(&routing, NOW).ready;
    device.wait(ready, LONG / 4).unwrap();
    drop(stall);
    cache.check(&routing, ready);
    pass.run();
}

#[test]
fn scattered_experts_cost_little_more_than_their_bytes() {
    let machine = Machine::take();
    // Too little for the page cache to hold the rest, so the reads are direct.
    machine.set_available(260 << 20);
    let device = device_with_ram(Some(2 * MIB));
    let (model, file) = experts_in_a_file(&device, [4, 32], &[120_000, 90_000]);
    let cache = Cache::new(&device, &model, 8);
    settled(&device);
    let before = file.bytes_read();
    (0..4).for_each(|layer| _ = cache.run(Routing::new(layer, &[30, 3, 9, 21, 14, 6, 27, 18])));
    let (read, wanted) = (file.bytes_read() - before, device.stats().from_disk.bytes);
    assert!((24..=32).contains(&(wanted / model.expert_size())));
    assert!((wanted..=wanted * 11 / 10).contains(&read), "{read} bytes for {wanted}");
}

/// Each takes several chunks of staging, and starts somewhere inside a page. Together they wrap around its end.
#[test]
fn large_experts_that_are_read_straight_into_staging_are_right() {
    let machine = Machine::take();
    machine.set_available(260 << 20);
    let device = device_with_ram(Some(1));
    let (model, file) = experts_in_a_file(&device, [1, 8], &[1_300_004, 128 << 10]);
    let cache = Cache::new(&device, &model, 4);
    settled(&device);
    let before = file.bytes_read();
    for _ in 0..8 {
        [[1, 7, 4, 2], [0, 5, 3, 6]].iter().for_each(|ids| _ = cache.run(Routing::new(0, ids)));
    }
    assert!(file.bytes_read() - before >= 64 * model.expert_size(), "the reads were not direct");
}
