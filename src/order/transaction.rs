//! Makes a call of several jobs all or nothing.

use std::sync::Arc;

use super::Scheduler;
use super::watches::Owner;
use crate::error::Result;
use crate::gpu::Point;

/// Holds a call's jobs back until all have been added. A call that fails gives the host no point,
/// so none of its jobs may run later: they are cancelled unless the transaction is committed.
pub(crate) struct Transaction<'a> {
    scheduler: &'a Arc<Scheduler>,
    /// The point that each job must follow.
    pub gate: Point,
    jobs: Vec<Point>,
}

impl<'a> Transaction<'a> {
    pub fn new(scheduler: &'a Arc<Scheduler>) -> Result<Self> {
        let gate = scheduler.add_gate(Owner::Transaction, Point::REACHED)?;
        Ok(Self { scheduler, gate, jobs: Vec::new() })
    }

    pub fn add(&mut self, jobs: &[Point]) {
        self.jobs.extend(jobs);
    }

    pub fn commit(mut self) {
        self.jobs.clear();
    }
}

/// The point at which all of a chain of jobs is done.
pub(crate) fn end_of(jobs: &[Point]) -> Point {
    jobs.last().copied().unwrap_or(Point::REACHED)
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if !self.jobs.is_empty() {
            self.scheduler.cancel(&mut self.scheduler.graph.lock(), &self.jobs, &[]);
        }
        self.scheduler.update(|graph| graph.open_gate(self.gate));
    }
}
