//! The free parts of some buffers, each with what its next user must wait for.

use std::collections::{BTreeMap, BTreeSet};

use super::ring::Place;

/// Shaders load this many bytes at once.
pub(super) const ALIGNMENT: u64 = 16;

struct Hole<T> {
    size: u64,
    after: Vec<T>,
}

impl<T> Hole<T> {
    fn aligned_room(&self, (_, offset): Place) -> u64 {
        (offset + self.size).saturating_sub(offset.next_multiple_of(ALIGNMENT))
    }
}

/// Holes are never adjacent.
pub(super) struct Holes<T> {
    by_start: BTreeMap<Place, Hole<T>>,
    /// Each hole's aligned room, and its start.
    by_room: BTreeSet<(u64, Place)>,
    pub bytes: u64,
}

/// Room for some items of one size, side by side.
pub(super) struct Taken<T> {
    pub place: Place,
    pub count: u64,
    pub after: Vec<T>,
}

impl<T: Copy> Holes<T> {
    pub fn new(buffers: &[u64]) -> Self {
        let (by_start, by_room) = Default::default();
        let mut holes = Self { by_start, by_room, bytes: buffers.iter().sum() };
        for (buffer, &size) in buffers.iter().enumerate() {
            holes.insert((buffer, 0), Hole { size, after: Vec::new() });
        }
        holes
    }

    fn insert(&mut self, start: Place, hole: Hole<T>) {
        self.by_room.insert((hole.aligned_room(start), start));
        self.by_start.insert(start, hole);
    }

    fn remove(&mut self, start: Place) -> Option<Hole<T>> {
        let hole = self.by_start.remove(&start)?;
        self.by_room.remove(&(hole.aligned_room(start), start));
        Some(hole)
    }

    /// Room for `count` items in the smallest hole that has it, or else for as many as any hole has.
    pub fn take(&mut self, size: u64, count: u64) -> Option<Taken<T>> {
        let count = Some(count.min(self.by_room.last()?.0 / size)).filter(|&count| count > 0)?;
        let &(_, (buffer, start)) = self.by_room.range((count * size, (0, 0))..).next()?;
        let Hole { size: room, after } = self.remove((buffer, start))?;
        let offset = start.next_multiple_of(ALIGNMENT);
        for rest in [start..offset, offset + count * size..start + room] {
            if !rest.is_empty() {
                let hole = Hole { size: rest.end - rest.start, after: after.clone() };
                self.insert((buffer, rest.start), hole);
            }
        }
        self.bytes -= count * size;
        Some(Taken { place: (buffer, offset), count, after })
    }

    /// `prune` takes out the things to wait for that no longer matter.
    pub fn give_back(
        &mut self,
        place: Place,
        size: u64,
        after: &[T],
        prune: impl FnOnce(&mut Vec<T>),
    ) {
        self.bytes += size;
        let (mut start, mut hole) = (place, Hole { size, after: after.to_vec() });
        let before = self.by_start.range(..place).next_back();
        let before =
            before.filter(|(at, hole)| (at.0, at.1 + hole.size) == place).map(|(&at, _)| at);
        for at in before.into_iter().chain([(place.0, place.1 + size)]) {
            if let Some(neighbour) = self.remove(at) {
                start = start.min(at);
                hole.size += neighbour.size;
                hole.after.extend(neighbour.after);
            }
        }
        prune(&mut hole.after);
        self.insert(start, hole);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        /// The model knows the last user of every byte.
        #[test]
        fn room_is_free_aligned_and_waits_for_its_last_users(
            steps in prop::collection::vec((1u64..40, 1u64..4, any::<prop::sample::Index>()), 1..200),
        ) {
            let (mut holes, mut last_user) = (Holes::new(&[100, 70]), [[None; 100]; 2]);
            let mut held: Vec<(Place, u64, usize)> = Vec::new();
            for (user, (size, count, victim)) in steps.into_iter().enumerate() {
                let Some(Taken { place, count, after }) = holes.take(size, count) else {
                    let (place, size, user) = held.swap_remove(victim.index(held.len()));
                    holes.give_back(place, size, &[user], |users| { users.sort_unstable(); users.dedup(); });
                    continue;
                };
                prop_assert!(place.1 % ALIGNMENT == 0 && place.1 + size * count <= [100, 70][place.0]);
                let bytes = &mut last_user[place.0][place.1 as usize..][..(size * count) as usize];
                for earlier in bytes.iter().flatten() {
                    prop_assert!(after.contains(earlier) && held.iter().all(|(.., holder)| holder != earlier));
                }
                bytes.fill(Some(user));
                held.push((place, size * count, user));
            }
            held.into_iter().for_each(|(place, size, _)| holes.give_back(place, size, &[], Vec::clear));
            prop_assert_eq!((holes.bytes, holes.by_start.len()), (170, 2));
        }
    }
}
