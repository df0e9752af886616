//! Bytes arrive whole, and bad input is refused.

use sluice::{ErrorKind::InvalidArgument, Region};

use crate::support::*;

#[test]
fn any_size_at_any_offset_leaves_its_neighbours_alone() {
    on_each_route(|device| {
        let mut model = noise(0, 3 << 20);
        let buffer = filled(device, &model);
        let (_pinned, pinned) = pinned_copy(device, &noise(1, 3 << 20));
        let ordinary = noise(2, 3 << 20);
        for (round, size) in
            [0, 1, 2, 3, 5, 63, 4097, 65_535, 65_537, 2_500_001].into_iter().enumerate()
        {
            for (source, offset) in
                [(&ordinary[..], 7 * round + 1), (unsafe { &*pinned }, 11 * round + 3)]
            {
                let bytes = &source[round..][..size];
                model[offset..][..size].copy_from_slice(bytes);
                let done = upload(device, &buffer, offset, bytes, NOW);
                assert!(
                    read(device, &buffer, offset as u64, size as u64, done) == bytes,
                    "{size} bytes"
                );
            }
        }
        assert!(contents(device, &buffer, NOW) == model);
    });
}

#[test]
fn a_batch_mixes_buffers_and_kinds_of_memory() {
    on_each_route(|device| {
        let source = noise(3, 600_000);
        let (_pinned, pinned) = pinned_copy(device, &source);
        let buffers = [(); 2].map(|()| device.create_buffer(600_000).unwrap());
        let regions = |ordinary: *const [u8]| -> Vec<_> {
            let pick = |i: usize| if i.is_multiple_of(3) { pinned.cast_const() } else { ordinary };
            (0..600)
                .map(|i| {
                    region(&buffers[i % 2], i * 1000, unsafe { &(&*pick(i))[i * 1000..][..1000] })
                })
                .collect()
        };
        device.wait(unsafe { device.upload(&regions(&source[..]), NOW) }.unwrap(), LONG).unwrap();

        let mut back = vec![0; source.len()];
        unsafe { (*pinned).fill(0) };
        device
            .wait(unsafe { device.download(&regions(&raw mut back[..]), NOW) }.unwrap(), LONG)
            .unwrap();
        back.iter_mut().zip(unsafe { &*pinned }).for_each(|(byte, other)| *byte |= other);
        assert!(back == source);
    });
}

#[test]
fn the_route_follows_the_memory() {
    on_each_route(|device| {
        let buffer = filled(device, &noise(4, 5000));
        let (_pinned, pinned) = pinned_copy(device, &[1; 300]);
        device.wait(download(device, &buffer, 0, pinned, NOW), LONG).unwrap();
        let stats = device.stats();
        let (staged, in_place) = if device.info().unified_memory { (0, 5000) } else { (5000, 0) };
        assert_eq!((stats.uploaded_bytes, stats.downloaded_bytes), (5000, 300));
        assert_eq!(
            (stats.direct_bytes, stats.staged_bytes, stats.in_place_bytes),
            (300, staged, in_place)
        );
    });
}

#[test]
fn threads_share_a_device() {
    on_each_route(|device| {
        std::thread::scope(|scope| {
            for seed in 0..6 {
                scope.spawn(move || {
                    let buffer = device.create_buffer(400_000).unwrap();
                    for round in 0..5 {
                        let bytes = noise(seed * 10 + round, 400_000);
                        assert!(
                            contents(device, &buffer, upload(device, &buffer, 0, &bytes[..], NOW))
                                == bytes
                        );
                    }
                });
            }
        });
    });
}

#[test]
fn every_queue_carries_transfers_and_can_be_switched_to_midway() {
    let device = device();
    let buffer = device.create_buffer(200_000).unwrap();
    let rounds: Vec<_> = device
        .info()
        .transfer_kinds
        .into_iter()
        .zip(0..)
        .map(|(kind, seed)| (kind, noise(seed, 200_000)))
        .collect();
    let mut done = NOW;
    for (kind, bytes) in &rounds {
        device.set_transfer_queue(*kind).unwrap();
        assert_eq!(device.info().transfer_kind, *kind);
        done = upload(&device, &buffer, 0, &bytes[..], done);
    }
    assert!(contents(&device, &buffer, done) == rounds.last().unwrap().1);
}

#[test]
fn a_refused_batch_changes_nothing() {
    let device = device();
    let (buffer, bytes) = (filled(&device, &[7; 100]), [1; 100]);
    let good = region(&buffer, 0, &bytes[..10]);
    for (bad, cause) in [
        (region(&buffer, 91, &bytes[..10]), "region 1: 10 bytes at offset 91 run past the end"),
        (region(&buffer, 101, &bytes[..0]), "past the end"),
        (Region { offset: u64::MAX, ..good }, "overflows"),
        (Region { host: std::ptr::null_mut(), offset: 20, ..good }, "NULL"),
        (region(&buffer, 9, &bytes[..10]), "regions 0 and 1 write the same bytes"),
    ] {
        refused(unsafe { device.upload(&[good, bad], NOW) }, InvalidArgument, cause);
    }
    refused(
        device.create_buffer(device.info().max_buffer_size + 1),
        InvalidArgument,
        "limit for one allocation",
    );
    assert_eq!(contents(&device, &buffer, NOW), [7; 100]);
}
