//! Random transfers and stream schedules from several threads, against a model in host memory.
//!
//! `SLUICE_TEST_SEED` takes a seed, or a range such as `100..200`. A seed fixes each thread's
//! calls, but not how the threads interleave.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "the model orders every access, and memory is freed only after all work is done"
)]

mod gates;
mod memory;
mod model;
mod schedule;
mod streams;
#[allow(dead_code, reason = "it also serves the other GPU tests")]
#[path = "../gpu/support.rs"]
mod support;
mod transfers;

use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::mpsc;
use std::thread;

use fastrand::Rng;
use schedule::Schedule;
use sluice::Device;

const DEFAULT_SEEDS: Range<u64> = 1..3;
const THREADS: usize = 3;

#[test]
fn schedules_match_the_model_with_staging() {
    seeds().for_each(|seed| run_with_deadline(seed, false));
}

#[test]
fn schedules_match_the_model_with_unified_memory() {
    seeds().for_each(|seed| run_with_deadline(seed, true));
}

fn seeds() -> Range<u64> {
    let text = std::env::var("SLUICE_TEST_SEED").unwrap_or_default();
    let number = |part: &str| -> u64 {
        part.trim().parse().unwrap_or_else(|_| panic!("SLUICE_TEST_SEED={text} is not N or N..M"))
    };
    let seeds = match text.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None if text.is_empty() => DEFAULT_SEEDS,
        None => number(&text)..number(&text) + 1,
    };
    assert!(!seeds.is_empty(), "SLUICE_TEST_SEED={text} holds no seed");
    seeds
}

/// Drops take no timeout, so the whole case has one. Threads are named so that panics give the seed.
fn run_with_deadline(seed: u64, unified: bool) {
    let name = format!("SLUICE_TEST_SEED={seed}");
    let (finished, outcome) = mpsc::channel();
    let case = move || {
        run(seed, unified);
        _ = finished.send(());
    };
    thread::Builder::new().name(name.clone()).spawn(case).unwrap();
    match outcome.recv_timeout(2 * support::LONG) {
        Ok(()) => {}
        Err(mpsc::RecvTimeoutError::Timeout) => panic!("{name} hangs"),
        Err(mpsc::RecvTimeoutError::Disconnected) => panic!("{name} failed"),
    }
}

fn run(seed: u64, unified: bool) {
    let mut config = support::config();
    config.unified_memory = Some(unified);
    // A failure leaks everything: work in flight still uses it, and a drop might never return.
    let device = ManuallyDrop::new(Device::new(&config).unwrap());
    let mut rng = Rng::with_seed(seed);
    thread::scope(|scope| {
        for number in 0..THREADS {
            let (device, rng) = (&*device, rng.fork());
            let body = move || {
                let mut schedule = ManuallyDrop::new(Schedule::new(device, rng));
                schedule.run();
                drop(ManuallyDrop::into_inner(schedule));
            };
            let name = format!("SLUICE_TEST_SEED={seed}, thread {number}");
            thread::Builder::new().name(name).spawn_scoped(scope, body).unwrap();
        }
    });
    drop(ManuallyDrop::into_inner(device));
}
