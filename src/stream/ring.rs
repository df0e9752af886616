//! Places weights one after another in the ring's buffers, wrapping around at the end, and remembers
//! what each part must wait for before it is written again.

use std::collections::BTreeMap;
use std::ops::Range;

/// A buffer's index and an offset in it.
pub(super) type Place = (usize, u64);

#[derive(Clone, Copy)]
struct Extent<T> {
    size: u64,
    /// What the next user must wait for.
    hazard: T,
}

/// No two extents overlap, held or released, and space that was never used has none.
pub(super) struct RingSpace<T> {
    buffers: Vec<u64>,
    alignment: u64,
    /// The size of each, by its start.
    held: BTreeMap<Place, u64>,
    released: BTreeMap<Place, Extent<T>>,
    /// Where the next weight goes, if it fits before the end of that buffer.
    pub cursor: Place,
}

impl<T: Copy> RingSpace<T> {
    pub fn new(buffers: Vec<u64>, alignment: u64) -> Self {
        let (held, released, cursor) = Default::default();
        Self { buffers, alignment, held, released, cursor }
    }

    /// The first aligned place after this extent.
    pub fn end_of(&self, (buffer, offset): Place, size: u64) -> Place {
        (buffer, (offset + size).next_multiple_of(self.alignment))
    }

    /// `start` if `size` bytes fit there, or else the start of the next buffer. It may not be free.
    pub fn place_from(&self, start @ (buffer, offset): Place, size: u64) -> Place {
        let fits = offset + size <= self.buffers[buffer];
        if fits { start } else { ((buffer + 1) % self.buffers.len(), 0) }
    }

    /// The place at the cursor, if nothing there is held.
    pub fn next_place(&self, size: u64) -> Option<Place> {
        Some(self.place_from(self.cursor, size)).filter(|&place| self.is_free(place, size))
    }

    /// The place at the cursor, or else any that is not held.
    pub fn any_place(&self, size: u64) -> Option<Place> {
        let starts = (0..self.buffers.len()).map(|buffer| (buffer, 0));
        let ends = self.held.iter().map(|(&place, &size)| self.end_of(place, size));
        self.next_place(size)
            .or_else(|| starts.chain(ends).find(|&place| self.is_free(place, size)))
    }

    fn is_free(&self, (buffer, offset): Place, size: u64) -> bool {
        let last_held = self.held.range((buffer, 0)..(buffer, offset + size)).next_back();
        offset + size <= self.buffers[buffer]
            && last_held.is_none_or(|(&(_, start), &size)| start + size <= offset)
    }

    fn overlapping(
        &self,
        (buffer, offset): Place,
        size: u64,
    ) -> impl Iterator<Item = (Range<u64>, Extent<T>)> {
        let before_end = self.released.range((buffer, 0)..(buffer, offset + size)).rev();
        let spans = before_end.map(|(&(_, start), &extent)| (start..start + extent.size, extent));
        spans.take_while(move |(range, _)| range.end > offset)
    }

    /// What the earlier users of a free place left to wait for.
    pub fn hazards(&self, place: Place, size: u64) -> impl Iterator<Item = T> {
        self.overlapping(place, size).map(|(_, extent)| extent.hazard)
    }

    /// Takes a free place. The cursor stays.
    pub fn hold(&mut self, place: Place, size: u64) {
        let (buffer, start, end) = (place.0, place.1, place.1 + size);
        for (range, extent) in self.overlapping(place, size).collect::<Vec<_>>() {
            self.released.remove(&(buffer, range.start));
            // What sticks out on either side still has to wait.
            for rest in
                [range.start..start, end..range.end].into_iter().filter(|rest| !rest.is_empty())
            {
                self.released
                    .insert((buffer, rest.start), Extent { size: rest.end - rest.start, ..extent });
            }
        }
        self.held.insert(place, size);
    }

    pub fn release(&mut self, place: Place, hazard: T) {
        let size = self.held.remove(&place).expect("only held places are released");
        self.released.insert(place, Extent { size, hazard });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_held_place_stops_the_turn_but_not_a_search() {
        let mut ring = RingSpace::new(vec![10], 1);
        ring.hold((0, 0), 3);
        ring.hold((0, 3), 6);
        ring.cursor = (0, 9);
        ring.release((0, 3), 'b');
        assert_eq!(
            (ring.next_place(4), ring.any_place(4), ring.any_place(8)),
            (None, Some((0, 3)), None)
        );
    }

    proptest! {
        /// The model knows the last user of every byte.
        #[test]
        fn a_place_waits_for_the_last_user_of_each_of_its_bytes(steps in prop::collection::vec((1u64..12, any::<prop::sample::Index>()), 1..200)) {
            let mut ring = RingSpace::new(vec![24, 24], 4);
            let mut last_user = [[None; 24]; 2];
            let mut held: Vec<(Place, usize)> = Vec::new();
            for (user, (size, victim)) in steps.into_iter().enumerate() {
                let Some(place) = ring.any_place(size) else {
                    let (place, user) = held.swap_remove(victim.index(held.len()));
                    ring.release(place, user);
                    continue;
                };
                prop_assert_eq!(place.1 % 4, 0);
                let bytes = &mut last_user[place.0][place.1 as usize..][..size as usize];
                let expected: std::collections::BTreeSet<_> = bytes.iter().flatten().copied().collect();
                prop_assert!(held.iter().all(|(_, holder)| !expected.contains(holder)));
                prop_assert_eq!(ring.hazards(place, size).collect::<std::collections::BTreeSet<_>>(), expected);
                bytes.fill(Some(user));
                ring.hold(place, size);
                ring.cursor = ring.end_of(place, size);
                held.push((place, user));
            }
        }
    }
}
