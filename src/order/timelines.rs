//! The pool of timelines that points come from.
//!
//! A timeline costs a file descriptor and half a millisecond on NVIDIA, so a chain of jobs shares
//! one. That keeps it rising, since a job is done only after the points that it follows.

use std::collections::HashMap;

use ash::vk;

use crate::error::{Result, ensure};
use crate::gpu::Point;

struct Timeline {
    /// The newest point handed out.
    last: Point,
    /// Its points that have not been given back.
    in_use: usize,
}

#[derive(Default)]
pub(super) struct Timelines {
    all: HashMap<vk::Semaphore, Timeline>,
    free: Vec<vk::Semaphore>,
}

impl Timelines {
    pub fn add(&mut self, origin: Point) {
        self.all.insert(origin.raw(), Timeline { last: origin, in_use: 0 });
        self.free.push(origin.raw());
    }

    /// Whether the point is Sluice's own. A value that was never handed out would wait for good.
    pub fn owns(&self, point: Point) -> Result<bool> {
        let Some(timeline) = self.all.get(&point.raw()) else { return Ok(false) };
        ensure!(
            point.value <= timeline.last.value,
            InvalidArgument,
            "Sluice never gave out a point of value {} on this timeline",
            point.value
        );
        Ok(true)
    }

    /// A busy timeline that ends at one of `after`.
    fn continued_by(&self, after: &[Point]) -> Option<vk::Semaphore> {
        let ends_one = |point: &&Point| {
            self.all.get(&point.raw()).is_some_and(|line| line.in_use > 0 && line.last == **point)
        };
        after.iter().find(ends_one).map(|point| point.raw())
    }

    pub fn has_one_for(&self, after: &[Point]) -> bool {
        !self.free.is_empty() || self.continued_by(after).is_some()
    }

    /// The point for a job that follows `after`. There must be a timeline for it.
    pub fn take_point(&mut self, after: &[Point]) -> Point {
        let semaphore = self.continued_by(after).or_else(|| self.free.pop());
        let timeline = semaphore.and_then(|semaphore| self.all.get_mut(&semaphore));
        let timeline = timeline.expect("the caller provides a timeline");
        timeline.in_use += 1;
        timeline.last = timeline.last.next();
        timeline.last
    }

    /// For the point of a job that has finished.
    pub fn give_back(&mut self, point: Point) {
        let timeline = self.all.get_mut(&point.raw()).expect("the point came from here");
        timeline.in_use -= 1;
        if timeline.in_use == 0 {
            self.free.push(point.raw());
        }
    }
}
