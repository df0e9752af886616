//! The thread that waits for the host's points, so that no queue ever has to.

use std::sync::Arc;
use std::time::Duration;

use super::Scheduler;
use crate::error::Result;
use crate::gpu::{Gpu, Point};

const SHORTEST_POLL: Duration = Duration::from_micros(250);
const LONGEST_POLL: Duration = Duration::from_millis(8);
/// Only matters if the signal that wakes the watcher fails.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

pub(super) fn watch_until_closed(scheduler: &Arc<Scheduler>) {
    let mut poll = SHORTEST_POLL;
    let mut counters = Vec::new();
    loop {
        // Read first, so that a change after the look at the graph is not missed.
        let interrupt = scheduler.watcher.next_interrupt();
        if scheduler.update(|graph| graph.release_watches(&counters)) {
            poll = SHORTEST_POLL;
        }
        counters.clear();

        let mut graph = scheduler.graph.lock();
        let (timelines, points): (Vec<_>, Vec<_>) = graph.watches.next_host_points().unzip();
        if points.is_empty() {
            if graph.closing {
                return;
            }
            scheduler.watcher.has_watches.wait(&mut graph);
            continue;
        }
        drop(graph);
        match wait(&scheduler.gpu, &points, interrupt, poll) {
            Ok(values) => counters.extend(timelines.into_iter().zip(values)),
            Err(cause) => scheduler.fail(cause),
        }
        poll = (poll * 2).min(LONGEST_POLL);
    }
}

/// Waits until something may have changed, and gives each timeline's value.
fn wait(gpu: &Gpu, points: &[Point], interrupt: Point, poll: Duration) -> Result<Vec<u64>> {
    gpu.sleep_until_any(&[points, &[interrupt]].concat(), LONGEST_WAIT, poll)?;
    points.iter().map(|&point| gpu.counter(point)).collect()
}
