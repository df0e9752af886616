//! Offsets past 4 GiB, where 32-bit arithmetic would wrap.

use sluice::{Device, Weight};

use crate::support::*;

const GIB: usize = 1 << 30;

fn roomy_device() -> Device {
    let mut config = config();
    config.staging_size = Some(128 << 20);
    Device::new(&config).unwrap()
}

#[test]
fn a_source_offset_past_4_gib_is_kept_whole() {
    // Only the pages that are touched take memory.
    let (device, mut memory) =
        (roomy_device(), memmap2::MmapMut::map_anon(4 * GIB + (1 << 20)).unwrap());
    let across = 4 * GIB - 70_001..4 * GIB + 200_003;
    let bytes = noise(0, across.len());
    memory[across.clone()].copy_from_slice(&bytes);
    assert!(contents(&device, &filled(&device, &memory[across.clone()]), NOW) == bytes);

    let pinned =
        unsafe { device.register_pinned(memory.as_mut_ptr(), memory.len() as u64) }.unwrap();
    assert!(contents(&device, &filled(&device, &memory[across]), NOW) == bytes);
    assert_eq!((pinned.refusal(), device.stats().direct_bytes), (None, bytes.len() as u64));
}

#[test]
fn a_ring_past_4_gib_keeps_its_weights_apart() {
    let (device, size) = (roomy_device(), GIB / 2);
    // Each weight starts one page further into the same memory.
    let mut memory = memmap2::MmapMut::map_anon(size + 9 * 4096).unwrap();
    memory[..9 * 4096].copy_from_slice(&noise(1, 9 * 4096));
    memory[size - 4096..].copy_from_slice(&noise(2, 10 * 4096));
    let weights: Vec<_> = (0..9).map(|i| &memory[i * 4096..][..size]).collect();
    let list: Vec<_> = weights.iter().map(|&bytes| Weight::from(bytes)).collect();
    let stream = unsafe { device.create_stream(&list, &streaming(9 * size as u64)) }.unwrap();
    assert_eq!(stream.info().ring_bytes, 9 * size as u64);

    // A GPU's larger buffers may leave a tail unused, so the ninth need not fit.
    let slots: Vec<_> = (0..9).map_while(|index| stream.acquire(index).ok()).collect();
    assert!(slots.len() >= 8);
    let all = device.join(&slots.iter().map(|slot| slot.ready).collect::<Vec<_>>()).unwrap();
    for (slot, weight) in slots.iter().zip(weights) {
        for at in [0, size - 4096] {
            assert!(
                read(&device, &slot.buffer, slot.offset + at as u64, 4096, all)
                    == weight[at..][..4096]
            );
        }
    }
}
