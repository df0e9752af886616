//! Pinned memory: allocated, registered, and refused.

use std::io::Write;
use std::sync::{Arc, Mutex};

use sluice::{Device, Log, LogLevel};

use crate::support::*;

#[test]
fn a_registered_range_is_copied_directly_except_at_its_ragged_ends() {
    let device = device();
    let mut memory = memmap2::MmapMut::map_anon(1 << 20).unwrap();
    memory.copy_from_slice(&noise(0, 1 << 20));
    let range = &mut memory[100..(1 << 20) - 200];
    let pinned = unsafe { device.register_pinned(range.as_mut_ptr(), range.len() as u64) }.unwrap();
    assert_eq!(pinned.refusal(), None);
    let buffer = filled(&device, range);
    let stats = device.stats();
    assert_eq!((stats.direct_bytes, stats.staged_bytes), ((1 << 20) - 8192, 8192 - 300));
    assert!(contents(&device, &buffer, NOW) == range);

    let twice = unsafe { device.register_pinned(range.as_mut_ptr(), 20_000) }.unwrap();
    assert!(twice.refusal().unwrap().contains("pinned already"));
    drop(pinned);
    filled(&device, range);
    assert_eq!(device.stats().direct_bytes, stats.direct_bytes);
}

#[test]
fn a_mapped_file_falls_back_says_so_and_spoils_nothing() {
    let warnings = Arc::new(Mutex::new(String::new()));
    let (mut config, sink) = (config(), warnings.clone());
    config.log = Log::new(move |level, line| {
        sink.lock().unwrap().extend((level == LogLevel::Warning).then_some(line))
    });
    let device = Device::new(&config).unwrap();
    let (mut file, bytes) = (tempfile::tempfile().unwrap(), noise(1, 1 << 18));
    file.write_all(&bytes).unwrap();
    let mapped = unsafe { memmap2::Mmap::map(&file) }.unwrap();

    let fallen_back =
        unsafe { device.register_pinned(mapped.as_ptr().cast_mut(), 1 << 18) }.unwrap();
    assert!(fallen_back.refusal().unwrap().contains("not writable"));
    assert!(warnings.lock().unwrap().contains("goes through staging"));
    assert!(contents(&device, &filled(&device, &mapped), NOW) == bytes);

    let mut memory = memmap2::MmapMut::map_anon(1 << 18).unwrap();
    assert_eq!(
        unsafe { device.register_pinned(memory.as_mut_ptr(), 1 << 18) }.unwrap().refusal(),
        None
    );
}

#[test]
fn memory_and_buffers_dropped_with_work_in_flight_last_until_it_is_done() {
    let device = device();
    let (gate, bytes) = (Gate::new(&device), noise(2, 100_000));
    let (pinned, source) = pinned_copy(&device, &bytes);
    let buffer = device.create_buffer(100_000).unwrap();
    let mut back = vec![0; 100_000];
    let done = download(
        &device,
        &buffer,
        0,
        &mut back[..],
        upload(&device, &buffer, 0, source, gate.at(1)),
    );
    drop((pinned, buffer));
    let _in_their_place = (pinned_copy(&device, &[0; 100_000]), filled(&device, &[0; 100_000]));
    gate.open(1);
    device.wait(done, LONG).unwrap();
    assert!(back == bytes);
}
