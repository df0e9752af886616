//! Where each of a stream's weights is, and what the host has acquired last.

use rangemap::RangeSet;

use super::prefetches::{LoadedWeight, Prefetches};
use super::ring::{Place, RingSpace};
use super::types::Weight;
use super::uploads::Uploads;
use crate::gpu::{Buffer, Point};

/// One weight, or one piece of a large one.
pub(super) struct Entry {
    pub weight: Weight,
    pub home: Home,
    /// Set from its acquire to its release.
    pub held: Option<LoadedWeight>,
    /// For a weight in the ring, the one that comes before it there.
    pub streams_after: Option<usize>,
    /// For an on-demand weight in the ring, the bytes that have been requested since its last acquire.
    pub requested: Option<RangeSet<u64>>,
}

impl Entry {
    pub fn streamed_bytes(&self) -> u64 {
        if matches!(self.home, Home::Ring) { self.weight.size } else { 0 }
    }

    pub fn all_bytes(&self) -> RangeSet<u64> {
        Some(0..self.weight.size).into_iter().filter(|all| !all.is_empty()).collect()
    }

    pub fn bytes_for_prefetch(&self) -> RangeSet<u64> {
        self.requested.clone().unwrap_or_else(|| self.all_bytes())
    }

    /// An on-demand weight that is acquired with no request comes whole.
    pub fn bytes_for_acquire(&self) -> RangeSet<u64> {
        self.requested.clone().filter(|it| !it.is_empty()).unwrap_or_else(|| self.all_bytes())
    }
}

pub(super) enum Home {
    Ring,
    /// The weight stays here. `ready` is `None` until its one upload has been asked for.
    Fixed {
        buffer: Buffer,
        offset: u64,
        ready: Option<Point>,
    },
}

pub(super) struct State {
    pub entries: Vec<Entry>,
    /// Space is reused after both the last upload into it and the host's release.
    pub ring: RingSpace<[Point; 2]>,
    pub prefetches: Prefetches,
    pub last_acquired: Option<usize>,
    /// The last streamed weight that was acquired, and where it ends in the ring.
    pub last_streamed: Option<(usize, Place)>,
    pub uploads: Uploads,
}

impl State {
    /// `last_streamed`, if this weight is the next to stream after it.
    pub fn predecessor(&self, index: usize) -> Option<(usize, Place)> {
        self.last_streamed.filter(|&(last, _)| self.entries[index].streams_after == Some(last))
    }

    pub fn is_in_order(&self, index: usize) -> bool {
        self.predecessor(index).is_some()
            || self.last_acquired.is_some_and(|last| (last + 1) % self.entries.len() == index)
    }

    /// The position of the weight's prefetch, if the host can use that. Consecutive weights that are
    /// held together must lie side by side, or the ring would not hold as many as it promises.
    pub fn usable_prefetch(&self, index: usize) -> Option<usize> {
        let (position, loaded) = self.prefetches.find(index)?;
        let size = self.entries[index].weight.size;
        let is_apart = self.predecessor(index).is_some_and(|(last, end)| {
            self.entries[last].held.is_some()
                && loaded.place != Some(self.ring.place_from(end, size))
        });
        (!is_apart).then_some(position)
    }
}
