//! Takes snapshots of all of a handle's counters.

use std::thread::{self, ThreadId};

use super::group::{Claim, Group};
use super::reading::Reading;
use super::scope::{OTHER_THREAD, Scope};
use super::usage::UsageCounter;
use crate::trace::totals::{Reader, Total};

/// Everything to read. Each source adds its values to its slots of a snapshot.
pub(in crate::perf) struct Counters {
    pub(super) scope: Scope,
    pub(super) claim: Claim,
    pub(super) owner: ThreadId,
    pub(super) slots: usize,
    pub(super) totals: Vec<(usize, Total)>,
    pub(super) usages: Vec<(usize, UsageCounter)>,
    /// Those of the cores are last.
    pub(super) groups: Vec<Group>,
    /// How many members the groups may have in all, since each takes a file descriptor.
    pub(super) most_members: usize,
    pub(super) readers: Vec<Reader>,
}

/// When in a run a snapshot is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::perf) enum Edge {
    Start,
    Sample,
    Stop,
}

/// `thread::current` counts references, which takes two atomic operations.
pub(super) fn this_thread() -> ThreadId {
    thread_local! {
        static ID: ThreadId = thread::current().id();
    }
    ID.with(|id| *id)
}

impl Counters {
    pub fn snapshot(&self) -> Vec<Reading> {
        vec![Reading::default(); self.slots]
    }

    /// Takes the calling thread's usage so far out of the process's, which the kernel cannot do.
    pub fn leave_out_sampler(&self) {
        if self.scope == Scope::Process {
            self.usages.iter().for_each(|(_, usage)| usage.leave_out_this_thread());
        }
    }

    /// The cores' counters are read nearest to the region, so that they miss the other reads.
    #[inline]
    pub fn read(&self, edge: Edge, snapshot: &mut [Reading]) {
        if self.slots > 0 {
            self.read_all(edge, snapshot);
        }
    }

    fn read_all(&self, edge: Edge, snapshot: &mut [Reading]) {
        snapshot.fill(Reading::default());
        let is_owner = this_thread() == self.owner;
        if edge != Edge::Start {
            self.groups.iter().rev().for_each(|group| group.read(is_owner, snapshot));
        }
        for &(slot, total) in &self.totals {
            snapshot[slot].count += total.read();
        }
        for (slot, usage) in &self.usages {
            snapshot[*slot] = usage.read(self.scope, is_owner);
        }
        if edge == Edge::Start {
            self.groups.iter().for_each(|group| group.read(is_owner, snapshot));
        }
        // The caller means its own work, for which the counted thread's counts would be silent zeros.
        if self.scope == Scope::Thread && !is_owner && edge != Edge::Sample {
            self.groups.iter().for_each(|group| group.fail(OTHER_THREAD, snapshot));
        }
    }
}
