//! Tests that steer the test layer: held queues, odd hardware and faults. `./dev test` sets it up.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each test waits before its memory goes away"
)]

mod expert_faults;
mod faults;
mod hardware;
mod long_matmuls;
mod packing;
#[allow(dead_code, reason = "shared with the other tests")]
#[path = "../gpu/products.rs"]
mod products;
mod queues;
mod submissions;
#[allow(dead_code, reason = "shared with the other tests")]
#[path = "../gpu/support.rs"]
mod support;
mod timelines;

use sluice_test_layer::Session;

/// Runs `test` under these settings, and then checks that Sluice was a good guest.
fn under(settings: &str, test: impl FnOnce(&Session)) {
    assert!(Session::is_available(), "the test layer is not set up: see tests/layer/README.md");
    let session = Session::new(settings);
    test(&session);
    assert_eq!(session.errors(), [""; 0], "{settings}");
    for name in ["live_objects", "waits_before_signal", "device_wait_idle", "bar_bytes"] {
        assert_eq!(session.count(name), 0, "{name}, with {settings}");
    }
}
