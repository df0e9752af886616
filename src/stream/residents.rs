//! The experts that are on the GPU, and which of them gives way.

use std::collections::{BTreeMap, HashMap};

use super::ring::Place;
use crate::gpu::Point;

pub(super) struct Resident {
    pub tensor: usize,
    pub id: u64,
    pub place: Place,
    pub size: u64,
    pub ready: Point,
    /// Its upload and its readers, as far as they may be unfinished.
    pub users: Vec<Point>,
}

/// Those of the wave that is being made are taken out meanwhile, and so cannot give way.
#[derive(Default)]
pub(super) struct Residents {
    by_age: BTreeMap<u64, Resident>,
    /// By tensor and id, for those that may be used again.
    ages: HashMap<(usize, u64), u64>,
    clock: u64,
    /// When each tensor's latest call began.
    called_at: HashMap<usize, u64>,
    /// When the call before this one on the same tensor began: a pass ago.
    pass_began_at: u64,
    /// The age up to which experts are no longer in transit, and the clock when that was found.
    settled: (u64, u64),
}

impl Residents {
    pub fn is_empty(&self) -> bool {
        self.by_age.is_empty()
    }

    pub fn begin_call(&mut self, tensor: usize) {
        self.clock += 1;
        self.pass_began_at = self.called_at.insert(tensor, self.clock).unwrap_or(0);
    }

    pub fn take(&mut self, tensor: usize, id: u64) -> Option<Resident> {
        self.by_age.remove(&self.ages.remove(&(tensor, id))?)
    }

    /// One that `is_kept` can be taken again. Any other only holds its room until that is needed.
    pub fn put(&mut self, resident: Resident, is_kept: bool) {
        self.clock += 1;
        self.ages.extend(is_kept.then_some(((resident.tensor, resident.id), self.clock)));
        self.by_age.insert(self.clock, resident);
    }

    /// The oldest, if it has missed its turn. Otherwise it is the next to be needed, and a pass would
    /// lose each expert just before its use. Then the newest gives way that is not among the last
    /// `in_transit` bytes, which the GPU may still be reading.
    pub fn evict(&mut self, in_transit: u64) -> Option<Resident> {
        let (&oldest, Resident { tensor, id, .. }) = self.by_age.first_key_value()?;
        let is_awaited = self.ages.get(&(*tensor, *id)) == Some(&oldest)
            && oldest > self.called_at[tensor].max(self.pass_began_at);
        let settled = is_awaited.then(|| self.newest_settled(in_transit)).flatten();
        let age = settled.unwrap_or(oldest);
        let resident = self.by_age.remove(&age)?;
        if self.ages.get(&(resident.tensor, resident.id)) == Some(&age) {
            self.ages.remove(&(resident.tensor, resident.id));
        }
        Some(resident)
    }

    /// Counts the bytes in transit once for all the evictions of a wave.
    fn newest_settled(&mut self, in_transit: u64) -> Option<u64> {
        if self.settled.1 != self.clock {
            let mut newer = 0;
            let newest = self.by_age.iter().rev().find(|(_, resident)| {
                newer += resident.size;
                newer > in_transit
            });
            self.settled = (newest.map_or(0, |(&age, _)| age), self.clock);
        }
        self.by_age.range(..=self.settled.0).next_back().map(|(&age, _)| age)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hits of the last of `passes`, each of which calls some tensors for one expert.
    fn hits(room: usize, passes: &[&[(usize, u64)]]) -> usize {
        let mut residents = Residents::default();
        let mut call = |&&(tensor, id): &&(usize, u64)| {
            residents.begin_call(tensor);
            let is_hit = residents.take(tensor, id).is_some();
            if residents.by_age.len() == room {
                residents.evict(1);
            }
            let (place, ready, users) = Default::default();
            residents.put(Resident { tensor, id, place, size: 1, ready, users }, true);
            is_hit
        };
        passes.iter().map(|pass| pass.iter().filter(&mut call).count()).fold(0, |_, last| last)
    }

    #[test]
    fn a_pass_that_does_not_fit_still_hits_in_most_of_the_room() {
        let pass: Vec<_> = (0..20).map(|tensor| (tensor, 0)).collect();
        assert!(hits(10, &[&pass, &pass, &pass]) >= 8);
    }

    #[test]
    fn experts_that_are_no_longer_chosen_or_called_give_way() {
        let [old, new] = [0, 1].map(|id| [(0, id), (1, id), (2, id)]);
        assert_eq!(hits(3, &[&old, &new, &new]), 3);
        let others = [(3, 0), (4, 0), (5, 0)];
        assert_eq!(hits(3, &[&old, &others, &others, &others, &others]), 3);
    }
}
