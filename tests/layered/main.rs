//! Tests that steer the test layer: held queues, odd hardware and faults. `./dev test` sets it up.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each test waits before its memory goes away"
)]

#[path = "../gpu/cache.rs"]
#[allow(dead_code, reason = "shared with the other tests")]
mod cache;
mod expert_faults;
mod faults;
mod feed_forward_faults;
mod feed_forward_packing;
mod fetch_faults;
mod fetches;
mod hardware;
#[allow(dead_code, reason = "shared with the other tests")]
#[path = "../gpu/host.rs"]
mod host;
#[allow(dead_code, reason = "shared with the other tests")]
#[path = "../gpu/layers.rs"]
mod layers;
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
    under_waiting_ahead(settings, |session| {
        test(session);
        assert_eq!(session.count("waits_before_signal"), 0, "{settings}");
    });
}

/// The same for a test whose own submissions wait for signals that have yet to be submitted.
fn under_waiting_ahead(settings: &str, test: impl FnOnce(&Session)) {
    assert!(Session::is_available(), "the test layer is not set up: see tests/layer/README.md");
    let session = Session::new(settings);
    test(&session);
    assert_eq!(session.errors(), [""; 0], "{settings}");
    for name in ["live_objects", "device_wait_idle", "bar_bytes"] {
        assert_eq!(session.count(name), 0, "{name}, with {settings}");
    }
}
