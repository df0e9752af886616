//! Memory and limits unlike this machine's.

use std::sync::mpsc;

use sluice::{Device, ErrorKind, Log, Weight, WeightType};

use crate::products::check_product;
use crate::support::*;
use crate::under;

fn round_trip(device: &Device) {
    let bytes = noise(0, 1_500_001);
    let (_pinned, pinned) = pinned_copy(device, &bytes);
    for source in [&bytes[..], unsafe { &*pinned }] {
        assert!(contents(device, &filled(device, source), NOW) == bytes);
    }
}

#[test]
fn any_memory_layout_works_and_a_small_bar_is_left_alone() {
    for memory in ["discrete", "uncached", "single", "native"] {
        under(&format!("memory={memory}"), |layer| {
            let device = Device::new(&Default::default()).unwrap();
            let _larger_than_the_bar = device.create_buffer(300 << 20).unwrap();
            let _small = device.create_buffer(100).unwrap();
            round_trip(&device);
            assert_eq!(layer.count("bar_bytes"), 0);
        });
    }
}

#[test]
fn the_cpu_never_reads_uncached_memory_where_pages_can_be_imported() {
    for (import, driver_bytes) in [("ok", 0), ("absent", (1 << 20) + 1_500_016)] {
        under(&format!("memory=uncached,import={import}"), |layer| {
            round_trip(&device());
            assert_eq!(layer.count("peak_host_bytes"), driver_bytes);
        });
    }
}

#[test]
fn a_child_of_fork_does_not_get_the_pages_that_sluice_has_imported() {
    under("max_allocation=1M", |_| {
        let device = device();
        let pinned = device.allocate_pinned(3 << 20).unwrap();
        let mappings = std::fs::read_to_string("/proc/self/smaps").unwrap();
        let holds_data = |line: &str| {
            let (start, end) = line.split(' ').next()?.split_once('-')?;
            let hex = |digits| usize::from_str_radix(digits, 16).ok();
            Some((hex(start)?..hex(end)?).contains(&(pinned.data() as usize)))
        };
        let mut lines = mappings.lines().skip_while(|line| holds_data(line) != Some(true));
        let flags = lines.find(|line| line.starts_with("VmFlags:")).unwrap();
        assert!(flags.contains(" dc"), "{flags}");
    });
}

#[test]
fn the_heap_limits_the_sum_of_allocations_that_the_driver_would_allow() {
    under("", |_| {
        // Of 16 GiB, which lavapipe does not touch.
        let device = device();
        let mut held: Vec<_> = (0..15).map(|_| device.allocate_pinned(1 << 30).unwrap()).collect();
        refused(device.allocate_pinned(1 << 30), ErrorKind::OutOfMemory, "a budget of 16 GiB");
        held.pop();
        device.allocate_pinned(1 << 30).unwrap();
        round_trip(&device);
    });
}

#[test]
fn a_cpu_driver_is_not_held_to_the_2_gib_that_it_calls_its_heap() {
    under("memory=native", |_| {
        let device = device();
        let held: Result<Vec<_>, _> = (0..3).map(|_| device.create_buffer(1 << 30)).collect();
        assert_eq!(held.err().map(|cause| cause.to_string()), None);
    });
}

#[test]
fn intels_smaller_tiles_give_the_same_product() {
    under("vendor=intel", |_| {
        for full_precision in [false, true] {
            check_product(&device(), WeightType::F16, [130, 40, 131], 0, full_precision);
        }
    });
}

#[test]
fn only_nvidia_gets_the_decoder_that_needs_subnormal_halves() {
    for (vendor, expected) in [("native", false), ("nvidia", true)] {
        under(&format!("vendor={vendor}"), |_| {
            let (mut config, (sender, messages)) = (config(), mpsc::channel());
            config.log = Log::new(move |_, message| _ = sender.send(message.to_owned()));
            drop(Device::new(&config).unwrap());
            assert_eq!(messages.try_iter().any(|line| line.contains("NVIDIA's decoder")), expected);
        });
    }
}

#[test]
fn a_heap_smaller_than_advertised_refuses_and_stays_usable() {
    under("heap_limit=6M", |_| {
        let (device, weights) = (device(), vec![vec![0; 3 << 20]; 4]);
        refused(device.create_buffer(8 << 20), ErrorKind::OutOfMemory, "cannot allocate 8 MiB");
        refused(
            stream_of(&device, &weights, &streaming(9 << 20)),
            ErrorKind::OutOfMemory,
            "budget does not fit",
        );
        round_trip(&device);
    });
}

#[test]
fn staging_shrinks_to_what_can_be_pinned() {
    under("host_limit=5M", |_| {
        let device = Device::new(&Default::default()).unwrap();
        assert_eq!(device.info().staging_size, 4 << 20);
        refused(device.allocate_pinned(2 << 20), ErrorKind::OutOfMemory, "pinned memory");
        assert_eq!(contents(&device, &filled(&device, &[3; 70]), NOW), [3; 70]);
    });
    under("host_limit=1K", |_| {
        refused(Device::new(&config()), ErrorKind::OutOfMemory, "staging memory")
    });
}

#[test]
fn an_import_that_is_refused_or_absent_falls_back() {
    for (import, cause) in
        [("refuse", "INVALID_EXTERNAL_HANDLE"), ("absent", "VK_EXT_external_memory_host")]
    {
        under(&format!("import={import}"), |_| {
            let (device, mut bytes) = (device(), noise(1, 100_000));
            let pinned = unsafe { device.register_pinned(bytes.as_mut_ptr(), 100_000) }.unwrap();
            assert!(pinned.refusal().unwrap().contains(cause), "{:?}", pinned.refusal());
            assert!(contents(&device, &filled(&device, &bytes), NOW) == bytes);
        });
    }
}

#[test]
fn rings_and_pinned_memory_span_allocations_and_a_buffer_does_not() {
    under("max_allocation=1M", |_| {
        let device = device();
        refused(
            device.create_buffer((1 << 20) + 1),
            ErrorKind::InvalidArgument,
            "limit for one allocation",
        );
        refused(
            stream_of(&device, &[vec![0; 2 << 20]], &streaming(8 << 20)),
            ErrorKind::InvalidArgument,
            "limit for one buffer",
        );

        let bytes = noise(2, 5_600_000);
        let (_pinned, pinned) = pinned_copy(&device, &bytes);
        let weights: Vec<_> = unsafe { &*pinned }.chunks(700_000).map(Weight::from).collect();
        let stream = unsafe { device.create_stream(&weights, &streaming(3 << 20)) }.unwrap();
        for (index, expected) in bytes.chunks(700_000).enumerate() {
            let slot = stream.acquire(index).unwrap();
            assert!(read(&device, &slot.buffer, slot.offset, slot.size, slot.ready) == expected);
            stream.release(index, NOW).unwrap();
        }
        let stats = device.stats();
        assert!(
            stream.info().ring_bytes == 3 << 20
                && stats.direct_bytes >= 5_600_000
                && stats.staged_bytes == stats.downloaded_bytes
        );
    });
}

#[test]
fn a_matmul_larger_than_the_storage_range_is_cut_up() {
    under("max_storage_range=4K", |_| {
        let device = device();
        for kind in [WeightType::F32, WeightType::F16] {
            check_product(&device, kind, [70, 104, 23], 0, false);
            check_product(&device, kind, [1100, 3, 2], 1, false);
        }
    });
}

#[test]
fn memory_stays_flat_and_under_the_budget_at_ten_times_the_weights() {
    let peaks = [8, 80].map(|count| {
        let mut peaks = [0; 2];
        under("", |layer| {
            let (device, weights) = (device(), vec![vec![0; 100_000]; count]);
            let stream = stream_of(&device, &weights, &streaming(400_000)).unwrap();
            for index in (0..count).chain(0..count) {
                device.wait(stream.acquire(index).unwrap().ready, LONG).unwrap();
                stream.release(index, NOW).unwrap();
            }
            peaks = ["peak_device_bytes", "peak_host_bytes"].map(|name| layer.count(name));
        });
        peaks
    });
    assert_eq!(peaks, [[400_000, 1 << 20]; 2]);
}
