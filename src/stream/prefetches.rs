//! The weights that were sent ahead of their acquire, and how many more may be.
//!
//! A prefetch is wasted if the host leaves its order. To bound that, each one spends credit, in bytes.
//! Credit only comes from prefetches that are used and from acquires in order. So a stream sends at
//! most twice the bytes that it is asked for, plus one ring.

use std::collections::VecDeque;

use super::ring::Place;
use crate::gpu::Point;

/// Bounds the jobs that a stream of small weights keeps queued.
const MOST_PREFETCHED: usize = 256;
/// The host may come back for a prefetched weight that it has passed over, but that blocks the ring.
/// It is discarded once the host has acquired one part in this many of the look-ahead beyond it.
const PATIENCE: u64 = 4;
/// Enough to refill the ring at once after a jump, and little for a host that has lost its order.
const MOST_CREDIT_IN_RINGS: u64 = 2;

/// A weight that is on the GPU, or on its way there, for one use.
pub(super) struct LoadedWeight {
    pub index: usize,
    /// In the ring. `None` for a resident weight.
    pub place: Option<Place>,
    pub ready: Point,
    /// For an on-demand weight, the uploads of earlier requests. `ready` comes after them.
    pub earlier: Vec<Point>,
    /// The bytes that it takes in the ring.
    pub room: u64,
}

impl LoadedWeight {
    pub fn uploads(&self) -> impl Iterator<Item = Point> {
        self.earlier.iter().copied().chain([self.ready])
    }

    /// Adds an upload that follows the others.
    pub fn add_upload(&mut self, upload: Point) {
        self.earlier.push(std::mem::replace(&mut self.ready, upload));
    }
}

struct Prefetch {
    loaded: LoadedWeight,
    /// The later weights that were acquired since the host passed this one.
    overtaken_by: u64,
    overtaken_bytes: u64,
}

pub(super) struct Prefetches {
    /// In the order of use, up to but not including `next`.
    queue: VecDeque<Prefetch>,
    next: usize,
    /// How many at the front come before the one that was acquired last.
    passed: usize,
    /// False from an acquire out of turn until the host is back, or has settled elsewhere.
    is_followed: bool,
    /// The bytes that may yet be sent ahead.
    credit: u64,
    weight_count: usize,
    ring_bytes: u64,
    wraps: bool,
}

impl Prefetches {
    pub fn new(weight_count: usize, ring_bytes: u64, wraps: bool) -> Self {
        Self {
            queue: VecDeque::new(),
            next: 0,
            passed: 0,
            is_followed: true,
            credit: ring_bytes,
            weight_count,
            ring_bytes,
            wraps,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    fn most(&self) -> usize {
        self.weight_count.min(MOST_PREFETCHED)
    }

    fn rests_between_passes(&self) -> bool {
        !self.wraps && self.next == 0
    }

    /// The weight to prefetch now, if any.
    pub fn wanted(&self) -> Option<usize> {
        let is_a_pass_ahead = self.queue.front().is_some_and(|it| it.loaded.index == self.next);
        let is_full = is_a_pass_ahead || self.queue.len() >= self.most();
        (self.is_followed && !is_full && !self.rests_between_passes()).then_some(self.next)
    }

    pub fn can_afford(&self, bytes: u64) -> bool {
        bytes <= self.credit
    }

    pub fn earn(&mut self, bytes: u64) {
        let most = MOST_CREDIT_IN_RINGS * self.ring_bytes;
        self.credit = self.credit.saturating_add(bytes).min(most);
    }

    /// Adds the weight that was wanted, and could be afforded.
    pub fn push(&mut self, loaded: LoadedWeight) {
        self.credit -= loaded.room;
        self.go_on_after(loaded.index);
        self.queue.push_back(Prefetch { loaded, overtaken_by: 0, overtaken_bytes: 0 });
    }

    pub fn go_on_after(&mut self, index: usize) {
        (self.next, self.is_followed) = ((index + 1) % self.weight_count, true);
    }

    /// Sends nothing more until the host takes a prefetched weight, or until `go_on_after`.
    pub fn suspend(&mut self) {
        self.is_followed = false;
    }

    /// For a weight that is acquired and was not prefetched: whether that shows that the host will not
    /// come back for those that were.
    pub fn is_left_for(&self, index: usize) -> bool {
        index == self.next && (self.passed > 0 || self.rests_between_passes())
    }

    pub fn find(&self, index: usize) -> Option<(usize, &LoadedWeight)> {
        self.queue.iter().map(|it| &it.loaded).enumerate().find(|(_, loaded)| loaded.index == index)
    }

    pub fn at(&mut self, position: usize) -> &mut LoadedWeight {
        &mut self.queue[position].loaded
    }

    /// Takes out the weight at this position, which the host acquires.
    pub fn take(&mut self, position: usize) -> LoadedWeight {
        let loaded = self.queue.remove(position).expect("the position was just found").loaded;
        if position >= self.passed {
            for passed in self.queue.range_mut(..self.passed) {
                passed.overtaken_by += 1;
                passed.overtaken_bytes += loaded.room;
            }
        }
        (self.passed, self.is_followed) = (position, true);
        // It gets back what it has spent, and as much again.
        self.earn(2 * loaded.room);
        loaded
    }

    /// Takes out a weight that the host is no longer expected to come back for.
    pub fn pop_skipped(&mut self) -> Option<LoadedWeight> {
        // The ring must move on before the host has used up what is ahead of it.
        let ahead = self.queue.len() - self.passed;
        let most = (self.most() as u64 / PATIENCE).min(ahead as u64);
        let most_bytes = self.ring_bytes / PATIENCE;
        let skipped = self
            .queue
            .pop_front_if(|it| it.overtaken_by > most || it.overtaken_bytes > most_bytes)?;
        self.passed = self.passed.saturating_sub(1);
        Some(skipped.loaded)
    }

    /// Takes out the weight that is needed last, which is then the next to be prefetched.
    pub fn pop_newest(&mut self) -> Option<LoadedWeight> {
        let loaded = self.queue.pop_back()?.loaded;
        (self.next, self.passed) = (loaded.index, self.passed.min(self.queue.len()));
        Some(loaded)
    }
}
