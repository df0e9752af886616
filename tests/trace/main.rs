//! Traces and the devices' totals. Both are the whole process's, so these tests take turns.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each test waits before its memory goes away"
)]

mod destination;
mod file;
mod gpu;
#[allow(dead_code, reason = "shared with the other tests")]
#[path = "../gpu/products.rs"]
mod products;
#[allow(dead_code, reason = "shared with the other tests")]
#[path = "../gpu/support.rs"]
mod support;

use std::sync::{Mutex, MutexGuard, PoisonError};

use sluice::{Perf, PerfConfig};

fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn named(name: &str, events: &str) -> Perf {
    let mut config = PerfConfig::default();
    (config.name, config.events) = (Some(name.into()), Some(events.into()));
    Perf::with_config(&config).unwrap()
}
