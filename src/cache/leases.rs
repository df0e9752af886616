//! The slots that each fetch holds, until the point with which the host has released it is reached.

use std::collections::{BTreeMap, VecDeque};

use super::directory::Directory;
use crate::error::Result;
use crate::gpu::{Gpu, Point};

/// By the value of a fetch's `ready` point, the point from which its slots may be used again.
pub(super) type Releases = BTreeMap<u64, Point>;

struct Lease {
    ready: Point,
    pool: usize,
    slots: Vec<u32>,
    /// `None` until the host has released it.
    done: Option<Point>,
}

impl Lease {
    fn end(self, directories: &mut [Directory]) {
        self.slots.into_iter().for_each(|slot| directories[self.pool].release(slot));
    }
}

#[derive(Default)]
pub(super) struct Leases(VecDeque<Lease>);

impl Leases {
    /// The directory must hold the slots already.
    pub fn add(&mut self, ready: Point, pool: usize, slots: Vec<u32>) {
        self.0.push_back(Lease { ready, pool, slots, done: None });
    }

    /// Takes the releases of the fetches that have been served, and leaves the others.
    pub fn take_releases(&mut self, releases: &mut Releases) {
        for lease in self.0.iter_mut().filter(|lease| lease.done.is_none()) {
            lease.done = releases.remove(&lease.ready.value());
        }
    }

    /// Frees the slots that their readers are done with.
    pub fn end_finished(&mut self, gpu: &Gpu, directories: &mut [Directory]) -> Result<()> {
        let mut at = 0;
        while let Some(lease) = self.0.get(at) {
            if !lease.done.map_or(Ok(false), |done| gpu.is_reached(done))? {
                at += 1;
            } else if let Some(lease) = self.0.remove(at) {
                lease.end(directories);
            }
        }
        Ok(())
    }

    /// If more than `spare` of the pool's slots are held, the points that will each free some. They
    /// may be reached in any order.
    ///
    /// A fetch is refused unless it fits beside all that are not released, so there is such a point.
    pub fn obstacles(&self, pool: usize, spare: usize) -> Vec<Point> {
        let rivals = || self.0.iter().filter(|lease| lease.pool == pool);
        let held: usize = rivals().map(|lease| lease.slots.len()).sum();
        rivals().filter(|_| held > spare).filter_map(|lease| lease.done).collect()
    }

    /// Ends all leases, which must have been released. Gives the points from which their slots are free.
    pub fn end_all(&mut self, directories: &mut [Directory]) -> Vec<Point> {
        let points = self.0.iter().filter_map(|lease| lease.done).collect();
        self.0.drain(..).for_each(|lease| lease.end(directories));
        points
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blocked_fetch_waits_for_whichever_release_of_its_pool_comes_first() {
        let points: Vec<_> =
            std::iter::successors(Some(Point::REACHED), |it| Some(it.next())).take(8).collect();
        let mut leases = Leases::default();
        for (fetch, pool) in [0, 1, 0, 0].into_iter().enumerate() {
            leases.add(points[fetch], pool, vec![0, 1]);
        }
        leases.take_releases(&mut [(0, points[7]), (1, points[6]), (3, points[5])].into());
        assert_eq!(leases.obstacles(0, 5), [points[7], points[5]]);
        assert_eq!(leases.obstacles(0, 6), []);
    }
}
