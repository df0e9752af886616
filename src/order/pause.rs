//! Stops all submission, so that a host can wait for the whole device to be idle.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::Scheduler;
use super::graph::Graph;
use crate::error::{Result, ensure, error};

impl Scheduler {
    /// Finishes the earlier work that can run, and holds back the rest until `resume`.
    pub fn pause(self: &Arc<Self>, timeout: Duration) -> Result<()> {
        let deadline = Instant::now().checked_add(timeout);
        let mut graph = self.lock_usable()?;
        graph.begin_pause();
        // A host's point that is reached lets work run, though the watcher may not have seen it yet.
        let is_reached = |point| self.gpu.is_reached(point).unwrap_or(true);
        let can_run = |graph: &mut Graph| {
            graph.has_started_jobs()
                || graph.watches.next_host_points().any(|(_, point)| is_reached(point))
        };
        let is_quiet = self.wait_while(&mut graph, deadline, can_run);
        if is_quiet {
            graph.hold_everything();
        }
        drop(graph);
        if is_quiet && self.bypasses.list().iter().all(|bypass| bypass.catch_up(deadline)) {
            self.paused.store(true, Ordering::SeqCst);
            if self.bypasses.list().iter().all(|bypass| bypass.settle(deadline)) {
                return Ok(());
            }
        }
        self.resume()?;
        Err(error!(
            Timeout,
            "the work in flight did not end within {timeout:?}, so nothing is paused"
        ))
    }

    pub fn resume(self: &Arc<Self>) -> Result<()> {
        self.gpu.process.check()?;
        let was_paused = self.update(|graph| {
            let was_paused = graph.end_pause();
            self.paused.fetch_and(graph.is_paused(), Ordering::SeqCst);
            was_paused
        });
        ensure!(was_paused, InvalidState, "the device is not paused");
        Ok(())
    }

    pub fn is_paused(&self) -> bool {
        self.paused.load(Ordering::SeqCst)
    }

    /// For a call that waits for work of its own, and so would never return during a pause.
    pub fn check_running(&self) -> Result<()> {
        ensure!(
            !self.lock_usable()?.is_paused(),
            InvalidState,
            "the device is paused; resume it first"
        );
        Ok(())
    }
}
