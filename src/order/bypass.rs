//! Threads that submit to a queue by themselves, without the graph and the queue threads.
//!
//! Their points are given out before the work behind them is known, and a host may already be waiting
//! for one on the compute queue. To the graph they are like the host's own points.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;

use crate::error::Result;
use crate::gpu::{Gpu, Point};

/// What a flush, a pause and the device's end need of such a thread. A wait gives `false` if time runs out.
pub(crate) trait Bypass: Send + Sync {
    /// Waits until the point's work is submitted, if the point is its own.
    fn flush(&self, point: Point, deadline: Option<Instant>) -> bool;

    /// Waits until the calls so far are submitted, as far as they can be without the host.
    fn catch_up(&self, deadline: Option<Instant>) -> bool;

    /// Waits until it has stopped for a pause, and its submissions are done.
    fn settle(&self, deadline: Option<Instant>) -> bool;

    /// Signals all its points, and ends the thread.
    fn close(&self);
}

#[derive(Default)]
pub(crate) struct Bypasses {
    all: Mutex<Vec<Weak<dyn Bypass>>>,
    /// The calls whose points have been given out, and whose work has yet to be submitted.
    unsubmitted: AtomicUsize,
    /// Timelines live as long as the device, so those of ended threads are used again.
    spare_timelines: Mutex<Vec<Point>>,
    /// Spare or not.
    all_timelines: Mutex<Vec<Point>>,
}

impl Bypasses {
    pub fn add(&self, bypass: Weak<dyn Bypass>) {
        let mut all = self.all.lock();
        all.retain(|other| other.strong_count() > 0);
        all.push(bypass);
    }

    pub(super) fn list(&self) -> Vec<Arc<dyn Bypass>> {
        self.all.lock().iter().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn flush(&self, point: Point, deadline: Option<Instant>) -> bool {
        self.list().iter().all(|bypass| bypass.flush(point, deadline))
    }

    pub fn note_call(&self) {
        self.unsubmitted.fetch_add(1, Ordering::SeqCst);
    }

    pub fn note_submitted(&self) {
        self.unsubmitted.fetch_sub(1, Ordering::SeqCst);
    }

    /// Whether a bypass may submit an urgent copy at any moment. Nothing that could block may then
    /// go into the transfer queue.
    pub(super) fn expect_copies(&self) -> bool {
        self.unsubmitted.load(Ordering::SeqCst) > 0
    }

    /// A timeline, as the point that it has reached.
    pub fn take_timeline(&self, gpu: &Gpu) -> Result<Point> {
        let create = || gpu.create_timeline().inspect(|&it| self.all_timelines.lock().push(it));
        self.spare_timelines.lock().pop().map_or_else(create, Ok)
    }

    /// The last point that each timeline has reached, if it has reached any.
    pub(super) fn last_finished(&self, gpu: &Gpu) -> Result<Vec<Point>> {
        let mut points = self.all_timelines.lock().clone();
        for point in &mut points {
            point.value = gpu.counter(*point)?;
        }
        points.retain(|point| point.value > 0);
        Ok(points)
    }

    /// `last` must be reached, and the last point of its timeline.
    pub fn give_back_timeline(&self, last: Point) {
        self.spare_timelines.lock().push(last);
    }
}
