//! The expert cache's thread sleeps while it waits. This has a process of its own, whose CPU time it measures.

#![allow(clippy::undocumented_unsafe_blocks, reason = "it waits before its memory goes away")]
#![allow(dead_code, reason = "the modules are shared with the other tests")]

#[path = "gpu/cache.rs"]
mod cache;
#[path = "gpu/products.rs"]
mod products;
#[path = "gpu/support.rs"]
mod support;

use std::time::Duration;

use cache::{Cache, Model, Routing, Source};
use support::{Gate, NOW, assert_pending};

fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) }, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[test]
fn a_fetch_that_waits_for_either_of_two_releases_leaves_the_cpu_idle() {
    let device = support::device();
    let gates = [(); 2].map(|()| Gate::new(&device));
    let model = Model::new(&device, [1, 4], &[64], &[Source::Ordinary]);
    let cache = Cache::new(&device, &model, 2);
    for (id, gate) in (0..).zip(&gates) {
        let routing = Routing::new(0, &[id]);
        cache.check(&routing, cache.start(&routing, NOW).ready);
        cache.release(&routing, gate.at(1));
    }
    let last = Routing::new(0, &[2]);
    let ready = cache.start(&last, NOW).ready;
    assert_pending(&device, ready);
    let (before, time) = (cpu_time(), Duration::from_millis(500));
    std::thread::sleep(time);
    let used = cpu_time() - before;
    gates[1].open(1);
    cache.check(&last, ready);
    assert!(used < time / 4, "it took {used:?} of CPU time in {time:?}");
}
