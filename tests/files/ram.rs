//! What the RAM cache holds, and how much memory it takes.

use std::fs::File;
use std::os::fd::{AsFd, FromRawFd};
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use sluice::{Device, KeptInRam, WeightFile};

use crate::cache::{Cache, Routing, eventually};
use crate::disk::TestFile;
use crate::memory::{Machine, PLENTY, share_machine};
use crate::support::{LONG, NOW, upload};
use crate::users::*;

#[test]
fn a_model_that_fits_is_read_once_and_then_sent_without_staging() {
    let _machine = share_machine();
    let (device, file) = (device_with_ram(None), TestFile::new(HEADER + 8 * MIB));
    let pass = Pass::new(&device, &file, MIB, 2);
    let info = settled(&device);
    assert_eq!([info.cached_bytes, info.wanted_bytes], [8 * MIB as u64; 2]);
    assert!(info.pinned_bytes < 9 * MIB as u64);
    pass.run();
    let (read, before) = (file.bytes_read(), device.stats());
    pass.run();
    assert_eq!((file.bytes_read(), device.stats().from_disk), (read, before.from_disk));
    assert!(device.stats().direct_bytes - before.direct_bytes >= 6 * MIB as u64);
    drop(pass);
    eventually(|| device.ram_cache().info().pinned_bytes == 0);
}

fn anonymous_memory() -> usize {
    let status = std::fs::read_to_string("/proc/self/statm").unwrap();
    let pages: Vec<usize> = status.split_whitespace().map(|it| it.parse().unwrap()).collect();
    (pages[1] - pages[2]) * unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize
}

#[test]
fn passes_over_ten_times_the_budget_stay_within_it_and_do_not_flush_it() {
    let (_machine, budget) = (Machine::take(), 8 * MIB);
    let (device, file) = (device_with_ram(Some(budget)), TestFile::new(HEADER + 10 * budget));
    let before = anonymous_memory();
    let pass = Pass::new(&device, &file, 256 * KIB, 4);
    let cached = settled(&device).cached_bytes;
    assert!(cached >= budget as u64 * 9 / 10);
    for _ in 0..4 {
        let earlier = device.stats().from_ram_cache.bytes;
        pass.run();
        assert!(device.stats().from_ram_cache.bytes - earlier >= cached * 8 / 10);
        assert!(device.ram_cache().info().pinned_bytes <= budget as u64);
    }
    let grown = anonymous_memory().saturating_sub(before);
    assert!(grown < 3 * budget, "the process has grown by {grown} bytes");
}

#[test]
fn experts_in_use_take_the_place_of_those_that_are_not() {
    let _machine = share_machine();
    let device = device_with_ram(Some(16 * 68 * KIB));
    let (model, file) = experts_in_a_file(&device, [1, 64], &[64 * KIB]);
    let cache = Cache::new(&device, &model, 2);
    settled(&device);
    let round = || (25..30).for_each(|id| _ = cache.run(Routing::new(0, &[2 * id, 2 * id + 1])));
    (0..4).for_each(|_| round());
    let read = file.bytes_read();
    round();
    assert!(read > 20 * 64 * KIB as u64);
    assert_eq!(file.bytes_read(), read);
}

#[test]
fn an_expert_that_stays_on_the_gpu_gives_up_its_ram() {
    let _machine = share_machine();
    // The GPU holds on to the first layer. The second fits in RAM only without that.
    let device = device_with_ram(Some(16 * 68 * KIB));
    let (model, file) = experts_in_a_file(&device, [2, 16], &[64 * KIB]);
    let (cache, favourites) = (Cache::new(&device, &model, 10), [0, 1, 2, 3, 4, 5, 6, 7]);
    let round = || {
        for id in 0..16 {
            cache.run(Routing::new(0, &favourites));
            cache.run(Routing::new(1, &[id]));
        }
    };
    (0..6).for_each(|_| round());
    settled(&device);
    let read = file.bytes_read();
    round();
    assert_eq!(file.bytes_read(), read);
}

#[test]
fn memory_goes_back_under_pressure_and_is_taken_again_after_it() {
    let machine = Machine::take();
    let (device, file) = (device_with_ram(None), TestFile::new(HEADER + 8 * MIB));
    machine.set_available(200 << 20);
    let pass = Pass::new(&device, &file, MIB, 2);
    pass.run();
    assert_eq!(settled(&device).pinned_bytes, 0);
    for _ in 0..2 {
        machine.set_available(PLENTY);
        eventually(|| device.ram_cache().info().cached_bytes == 8 * MIB as u64);
        machine.set_available(100 << 20);
        // The memory goes while transfers are using it.
        eventually(|| {
            pass.run();
            device.ram_cache().info().pinned_bytes == 0
        });
        pass.run();
    }
}

#[test]
fn no_more_is_taken_than_the_machine_can_spare() {
    let machine = Machine::take();
    let (device, file) = (device_with_ram(None), TestFile::new(HEADER + 16 * MIB));
    // The least margin is 256 MiB.
    machine.set_available(260 << 20);
    let pass = Pass::new(&device, &file, MIB, 2);
    pass.run();
    assert!((1..=4 << 20).contains(&settled(&device).pinned_bytes));
}

#[test]
fn an_allocation_that_fails_is_tried_again() {
    let machine = Machine::take();
    let (device, file) = (device_with_ram(None), TestFile::new(HEADER + 2 * MIB));
    machine.refuse_slabs(true);
    let pass = Pass::new(&device, &file, MIB / 2, 2);
    pass.run();
    assert_eq!(settled(&device).pinned_bytes, 0);
    machine.refuse_slabs(false);
    eventually(|| device.ram_cache().info().cached_bytes == 2 * MIB as u64);
}

#[test]
fn what_a_small_limit_leaves_out_goes_through_the_page_cache_while_that_has_room() {
    let machine = Machine::take();
    for (available, is_direct) in [(PLENTY, false), (260 << 20, true)] {
        machine.set_available(available);
        let (device, file) = (device_with_ram(Some(MIB)), TestFile::new(HEADER + 8 * MIB));
        let pass = Pass::new(&device, &file, MIB, 2);
        settled(&device);
        pass.run();
        let before = file.disk.direct_calls.load(SeqCst);
        pass.run();
        assert_eq!(file.disk.direct_calls.load(SeqCst) - before > 16, is_direct);
    }
}

#[test]
fn one_of_two_models_gives_its_memory_back() {
    let machine = Machine::take();
    for other_size in [MIB, MIB / 2] {
        let device = device_with_ram(None);
        let files = [(); 2].map(|()| TestFile::new(HEADER + 4 * MIB));
        // Both are waiting when the first slab is cut, and so share it.
        machine.set_available(100 << 20);
        let stays = Pass::new(&device, &files[0], MIB, 2);
        let goes = Pass::new(&device, &files[1], other_size, 2);
        machine.set_available(PLENTY);
        eventually(|| device.ram_cache().info().cached_bytes == 8 * MIB as u64);
        drop(goes);
        eventually(|| {
            let info = device.ram_cache().info();
            info.pinned_bytes < 5 * MIB as u64 && info.cached_bytes == 4 * MIB as u64
        });
        stays.run();
    }
}

#[test]
fn weights_that_go_while_their_memory_is_being_taken_leave_none() {
    let _machine = share_machine();
    let (device, file) = (device_with_ram(None), TestFile::new(HEADER + 32 * MIB));
    for pause in [0, 500, 2000, 8000] {
        let mut kept = KeptInRam::new(device.ram_cache(), false);
        kept.add(file.source.data(), file.source.size(), 32).unwrap();
        std::thread::sleep(Duration::from_micros(pause));
        drop(kept);
        assert_eq!(settled(&device).pinned_bytes, 0);
    }
}

fn keep(device: &Device, source: &WeightFile, is_read_by_host: bool) -> KeptInRam {
    let mut kept = KeptInRam::new(device.ram_cache(), is_read_by_host);
    kept.add(source.data(), source.size(), 8).map(|()| kept).unwrap()
}

#[test]
fn room_is_left_only_for_those_pages_of_the_hosts_that_count_as_available() {
    let machine = Machine::take();
    // Beyond the least margin, this is room for 2 MiB once, and not twice.
    machine.set_available(259 << 20);
    let [on_disk, locked] = [(); 2].map(|()| TestFile::new(2 * MIB));
    assert_eq!(unsafe { libc::mlock(locked.source.data().cast(), 2 * MIB) }, 0);
    let in_ram = unsafe { File::from_raw_fd(libc::memfd_create(c"weights".as_ptr(), 0)) };
    in_ram.set_len(2 * MIB as u64).unwrap();
    let on_tmpfs = WeightFile::new(in_ram.as_fd(), 0, None).unwrap();
    let is_held_whole = |source: &WeightFile| {
        let device = device_with_ram(None);
        let _kept = keep(&device, source, true);
        settled(&device).cached_bytes == source.size()
    };
    assert_eq!(
        [&on_disk.source, &locked.source, &on_tmpfs].map(is_held_whole),
        [false, true, true]
    );
}

#[test]
fn the_fill_waits_only_for_reads_from_the_disk_and_seldom_looks_at_memory_meanwhile() {
    let machine = Machine::take();
    for is_paged_in in [true, false] {
        let (device, [busy, wanted]) =
            (device_with_ram(None), [(); 2].map(|()| TestFile::new(MIB)));
        busy.disk.is_paged_in.store(is_paged_in, SeqCst);
        let (buffer, stall) = (device.create_buffer(99).unwrap(), busy.stall());
        let uploaded = upload(&device, &buffer, 0, busy.at(0..99), NOW);
        eventually(|| busy.disk.calls.load(SeqCst) > 0);
        let (start, looks) = (Instant::now(), machine.looks());
        let _kept = keep(&device, &wanted.source, false);
        if is_paged_in {
            assert_eq!(settled(&device).cached_bytes, MIB as u64);
        } else {
            eventually(|| machine.looks() >= looks + 5);
            assert!(start.elapsed() >= Duration::from_millis(200));
            assert_eq!(wanted.bytes_read(), 0);
        }
        drop(stall);
        device.wait(uploaded, LONG).unwrap();
        assert_eq!(settled(&device).cached_bytes, MIB as u64);
    }
}
