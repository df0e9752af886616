//! Starts a stream's uploads, and winds down those that are left when the stream ends.

use std::collections::HashMap;
use std::sync::Arc;

use crate::error::Result;
use crate::gpu::{Buffer, Point};
use crate::order::{After, Priority};
use crate::transfer::{Direction, Region, Request, Transfers};

pub(super) struct Uploads {
    transfers: Arc<Transfers>,
    /// The pinned memory under the weights, which the host may give up before the stream.
    pinned: Arc<Vec<Buffer>>,
    /// Uploads that may not have finished, and whether the host relies on each.
    unfinished: HashMap<Point, bool>,
}

impl Uploads {
    pub fn new(transfers: &Arc<Transfers>, pinned: Vec<Buffer>) -> Self {
        Self { transfers: transfers.clone(), pinned: Arc::new(pinned), unfinished: HashMap::new() }
    }

    /// # Safety
    /// The regions' host memory must be valid and unchanged from now until the upload is done.
    pub unsafe fn start(
        &mut self,
        regions: &[Region<'_>],
        priority: Priority,
        (reason, after): (After, &[Point]),
    ) -> Result<Point> {
        let request = Request {
            priority,
            reason,
            owner: Some(self.pinned.clone()),
            ..Request::new(Direction::Upload, regions, after)
        };
        // SAFETY: the caller's contract.
        let ready = unsafe { self.transfers.enqueue(&request) }?;
        if self.unfinished.len() == self.unfinished.capacity() {
            self.unfinished.retain(|&point, _| !self.transfers.scheduler.is_done(point));
            self.unfinished.reserve(self.unfinished.len());
        }
        self.unfinished.insert(ready, false);
        Ok(ready)
    }

    /// The host relies on this upload from now on, so the stream's end does not cancel it.
    pub fn claim(&mut self, upload: Point) {
        self.unfinished.entry(upload).and_modify(|claimed| *claimed = true);
    }

    /// Cancels the unclaimed uploads that have not started, and waits for all that need no more of the host.
    pub fn wind_down(&self) {
        let scheduler = &self.transfers.scheduler;
        if scheduler.gpu.process.is_current() {
            let (claimed, unclaimed): (Vec<_>, Vec<_>) =
                self.unfinished.keys().partition(|point| self.unfinished[point]);
            scheduler.wind_down(&claimed, &unclaimed);
        }
    }
}
