//! The expert cache's memory over a long run. It has a process of its own, whose heap it measures.

#![allow(clippy::undocumented_unsafe_blocks, reason = "it waits before its memory goes away")]
#![allow(dead_code, reason = "the modules are shared with the other tests")]

#[path = "gpu/cache.rs"]
mod cache;
#[path = "gpu/products.rs"]
mod products;
#[path = "gpu/support.rs"]
mod support;

use cache::{Cache, Model, Routing, Source};
use sluice::Integers;
use support::{LONG, NOW};

/// The driver's allocations are among them.
fn heap_bytes() -> usize {
    let info = unsafe { libc::mallinfo2() };
    info.uordblks + info.hblkhd
}

#[test]
fn memory_stays_flat_over_10_000_fetches() {
    let (device, mut random) = (support::device(), fastrand::Rng::with_seed(1));
    let model = Model::new(&device, [4, 16], &[256, 64], &[Source::Ordinary, Source::Pinned]);
    let (cache, slots) = (Cache::new(&device, &model, 12), device.create_buffer(8).unwrap());
    let mut run = |count| {
        for step in 0..count {
            let mut routing = Routing::new(step % 4, &[random.i32(0..4), random.i32(0..16)]);
            routing.fetch.early_tensors = 1;
            match step % 4 {
                3 => routing.fetch.slots = Integers::Buffer(slots.clone(), 0),
                _ => routing = routing.foreseeing(random.usize(0..4), 16),
            }
            let ready = cache.start(&routing, NOW).ready;
            cache.release(&routing, ready);
            device.wait(ready, LONG).unwrap();
        }
        heap_bytes()
    };
    let (before, after) = (run(1000), run(10_000));
    // A single point that is kept for each fetch would take 240,000 bytes.
    assert!(after < before + 100_000, "the heap grew from {before} to {after} bytes");
    cache.run(Routing::new(0, &[1, 15]));
}
