//! A read that fails makes its work void, names the file, and leaves the device usable.

use std::time::Duration;

use sluice::{Device, ErrorKind, Point, StreamConfig, Weight};

use crate::cache::{Cache, Model, Product, Routing};
use crate::disk::TestFile;
use crate::memory::share_machine;
use crate::support::*;
use crate::users::*;

#[track_caller]
fn assert_void(device: &Device, point: Point, cause: &str) {
    assert!(reached_in_vulkan(device, point, LONG), "a host's queue would hang");
    refused(device.wait(point, LONG), ErrorKind::Io, cause);
}

#[test]
fn a_failed_upload_voids_what_follows_it_and_nothing_else() {
    on_each_route(|device| {
        let file = TestFile::new(3 * MIB);
        let [buffer, other] = [0; 2].map(|_| device.create_buffer(3 * MIB as u64).unwrap());
        file.spoil(2 * MIB + 77);
        let (mut back, stall) = (vec![0; 16], file.stall());
        let failed = upload(device, &buffer, 0, file.at(0..3 * MIB), NOW);
        let unrelated = upload(device, &other, 0, file.at(0..MIB), NOW);
        let dependent = download(device, &buffer, 0, &raw mut back[..], failed);
        drop(stall);
        assert_void(device, failed, &format!("{} cannot be read at offset", file.name()));
        assert_void(device, dependent, "Input/output error");
        assert!(read(device, &other, 0, MIB as u64, unrelated) == file.bytes[..MIB]);
        file.mend();
        let again = upload(device, &buffer, 0, file.at(0..3 * MIB), NOW);
        assert!(contents(device, &buffer, again) == file.bytes);
    });
}

#[test]
fn a_file_that_is_cut_short_is_no_signal() {
    on_each_route(|device| {
        let (file, buffer) = (TestFile::new(MIB), device.create_buffer(MIB as u64).unwrap());
        file.file.as_file().set_len(300_001).unwrap();
        let failed = upload(device, &buffer, 0, file.at(0..300_002), NOW);
        assert_void(device, failed, &format!("{} has been cut short", file.name()));
        let rest = upload(device, &buffer, 0, file.at(0..300_001), NOW);
        assert!(read(device, &buffer, 0, 300_001, rest) == file.bytes[..300_001]);
    });
}

#[test]
fn a_stream_loses_only_the_weight_that_cannot_be_read() {
    let _machine = share_machine();
    for ram in [Some(0), Some(300 * KIB), None] {
        let (device, file) = (device_with_ram(ram), TestFile::new(HEADER + 6 * 100 * KIB));
        file.spoil(HEADER + 350 * KIB);
        let pass = Pass::new(&device, &file, 100 * KIB, 2);
        for index in (0..6).cycle().take(12) {
            match index {
                3 => refused(pass.check(index), ErrorKind::Io, file.name()),
                _ => pass.check(index).unwrap(),
            }
        }
        file.mend();
        (0..2).for_each(|_| pass.run());
    }
}

#[test]
fn a_resident_weight_is_read_again() {
    let (device, file) = (device(), TestFile::new(100 * KIB));
    file.spoil(5);
    let weights = [Weight { data: file.source.data(), size: file.source.size() }];
    // Behind a locked queue, a second try meets the failed one's copies. Validation sees if they race.
    let queue = device.info().transfer_queue;
    device.lock_queue(queue).unwrap();
    let stream = unsafe { device.create_stream(&weights, &StreamConfig::default()) }.unwrap();
    let tries = [(); 3].map(|()| {
        let ready = stream.acquire(0).unwrap().ready;
        stream.release(0, NOW).unwrap();
        std::thread::sleep(BRIEF);
        ready
    });
    device.unlock_queue(queue).unwrap();
    tries.into_iter().for_each(|ready| assert_void(&device, ready, file.name()));
    file.mend();
    // A prefetch may have read before the mend.
    _ = device.wait(stream.acquire(0).unwrap().ready, LONG);
    stream.release(0, NOW).unwrap();
    let slot = stream.acquire(0).unwrap();
    assert!(read(&device, &slot.buffer, slot.offset, slot.size, slot.ready) == file.bytes);
}

#[test]
fn an_expert_that_was_not_read_is_never_a_hit() {
    let _machine = share_machine();
    for ram in [Some(0), None] {
        let device = device_with_ram(ram);
        let (model, file) = experts_in_a_file(&device, [2, 4], &[100 * KIB]);
        file.spoil(HEADER + 250 * KIB);
        let cache = Cache::new(&device, &model, 6);
        for _ in 0..2 {
            let routing = Routing::new(0, &[1, 2]).with_hit_slots();
            let fetched = cache.start(&routing, NOW);
            assert_void(&device, fetched.ready, file.name());
            assert_eq!((device.wait(fetched.hits, LONG), routing.hit_slots[1]), (Ok(()), -1));
            cache.release(&routing, NOW);
            cache.run(Routing::new(1, &[2]));
        }
        file.mend();
        cache.run(Routing::new(0, &[1, 2]));
        assert_eq!(cache.run(Routing::new(0, &[1, 2])), [2, 0]);
    }
}

#[test]
fn a_matmul_by_an_expert_that_was_not_read_fails() {
    let _machine = share_machine();
    let device = device_with_ram(None);
    let (model, file) = in_a_file(Model::rotating(&device));
    file.spoil(HEADER + 2 * 256);
    let (cache, product) = (Cache::new(&device, &model, 4), Product::new(&device, 0, 2));
    let stall = file.stall();
    // The second finds the expert on its way.
    let points = [0; 2].map(|_| product.start(&cache, NOW).unwrap());
    drop(stall);
    points.into_iter().for_each(|point| assert_void(&device, point, file.name()));
    file.mend();
    product.check(&device, product.start(&cache, NOW).unwrap());
}

#[test]
fn a_request_after_a_failed_read_sends_the_earlier_ones_again() {
    let _machine = share_machine();
    for ram in [Some(0), None] {
        let (device, file) = (device_with_ram(ram), TestFile::new(100 * KIB));
        let weights = [Weight { data: file.source.data(), size: file.source.size() }];
        let mut config = streaming(file.source.size());
        config.on_demand = vec![0];
        file.spoil(5);
        let stream = unsafe { device.create_stream(&weights, &config) }.unwrap();
        // Whether or not a failure is known by the next request, only `ready` reports it.
        let request_in_turn = |parts: &[std::ops::Range<u64>], pause| {
            for part in parts {
                stream.request(0, std::slice::from_ref(part)).unwrap();
                std::thread::sleep(pause);
            }
        };
        let parts = [0..100, 50_000..50_100, 90_000..90_100];
        for pause in [Duration::ZERO, BRIEF] {
            request_in_turn(&parts, pause);
            assert_void(&device, stream.acquire(0).unwrap().ready, file.name());
            stream.release(0, NOW).unwrap();
        }

        request_in_turn(&parts[..1], Duration::ZERO);
        // This has the failure known before the file is mended.
        device.pause(LONG).unwrap();
        device.resume().unwrap();
        file.mend();
        request_in_turn(&parts[1..], Duration::ZERO);
        let slot = stream.acquire(0).unwrap();
        for part in parts {
            let found = read(&device, &slot.buffer, slot.offset + part.start, 100, slot.ready);
            assert!(found == file.bytes[part.start as usize..part.end as usize]);
        }
    }
}
