//! Prefetches weights in their order of use, and lends them out.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::layout::{Demand, Layout};
use super::prefetches::{Prefetches, Visit};
use super::ring::{Place, Ring};
use super::rows;
use super::types::{StreamConfig, StreamInfo, Weight, WeightSlot};
use crate::error::{Result, ensure, error};
use crate::gpu::{Buffer, Placement, Point};
use crate::order::{After, Priority};
use crate::ram::KeptInRam;
use crate::transfer::{Direction, Mover, Region, Request, host_range};

/// Weights that pass through a bounded amount of GPU memory, again and again.
pub struct Stream {
    mover: Arc<Mover>,
    ring_buffers: Vec<Buffer>,
    /// The pinned memory under the weights, which the host may give up before the stream.
    pinned: Arc<Vec<Buffer>>,
    _kept: KeptInRam,
    /// For each entry, the index of the host's weight that it is, or is a piece of.
    numbers: Vec<usize>,
    info: StreamInfo,
    state: Mutex<State>,
    /// Held by a matmul from its acquire to its release, so that threads can share a weight.
    pub(crate) matmul_turn: Mutex<()>,
}

struct Entry {
    weight: Weight,
    home: Home,
    held: Option<Visit>,
    /// For a weight in the ring, the one that comes before it there.
    streams_after: Option<usize>,
}

impl Entry {
    fn streamed_bytes(&self) -> u64 {
        if matches!(self.home, Home::Ring) { self.weight.size } else { 0 }
    }
}

enum Home {
    Ring,
    /// The weight stays here. `ready` is `None` until its one upload has been asked for.
    Fixed {
        buffer: Buffer,
        offset: u64,
        ready: Option<Point>,
    },
}

struct State {
    entries: Vec<Entry>,
    /// Space is reused after both the last upload into it and the host's release.
    ring: Ring<[Point; 2]>,
    prefetches: Prefetches,
    last_acquired: Option<usize>,
    /// The last weight of the ring's that was acquired, and where its place ends.
    last_streamed: Option<(usize, Place)>,
    /// Uploads that may not have finished, and whether the host has been given each one's point.
    uploads: HashMap<Point, bool>,
}

impl State {
    /// The last weight of the ring's that was acquired and its end, if this one comes next there.
    fn predecessor(&self, index: usize) -> Option<(usize, Place)> {
        self.last_streamed.filter(|&(last, _)| self.entries[index].streams_after == Some(last))
    }

    fn is_in_order(&self, index: usize) -> bool {
        self.predecessor(index).is_some()
            || self.last_acquired.is_some_and(|last| (last + 1) % self.entries.len() == index)
    }

    /// The position of the weight's prefetch, if the host can use that. Consecutive weights that are
    /// held together must lie side by side, or the ring would not hold as many as it promises.
    fn usable_prefetch(&self, index: usize) -> Option<usize> {
        let (position, visit) = self.prefetches.find(index)?;
        let size = self.entries[index].weight.size;
        let is_apart = self.predecessor(index).is_some_and(|(last, end)| {
            self.entries[last].held.is_some()
                && visit.place != Some(self.ring.place_from(end, size))
        });
        (!is_apart).then_some(position)
    }
}

impl Stream {
    /// # Safety
    /// See [`crate::Device::create_stream`].
    pub(crate) unsafe fn new(
        mover: &Arc<Mover>,
        weights: &[Weight],
        config: &StreamConfig,
    ) -> Result<Self> {
        let gpu = &mover.scheduler.gpu;
        let reached = mover.scheduler.join(&[])?;
        let alignment = config.alignment.unwrap_or(1);
        ensure!(
            alignment.is_power_of_two(),
            InvalidArgument,
            "the alignment {alignment} is not a power of two"
        );
        let alignment = alignment.max(gpu.limits.storage_alignment);

        let (mut entries, mut pinned) = (Vec::with_capacity(weights.len()), Vec::new());
        // A valid buffer to name for a weight of no bytes, outside the budget.
        let has_empty = weights.iter().any(|weight| weight.size == 0);
        let nowhere = has_empty.then(|| Buffer::allocate(gpu, 0, Placement::Host)).transpose()?;
        for (index, weight) in weights.iter().enumerate() {
            host_range(weight.data, weight.size)
                .map_err(|e| e.within(format_args!("weight {index}")))?;
        }
        let (numbers, pieces): (Vec<_>, Vec<_>) =
            rows::cut(weights, config, gpu.limits.max_allocation)?.into_iter().unzip();
        for weight in pieces {
            let parts = mover.pinned_parts(weight.data, weight.size);
            // With unified memory, shaders read pinned weights as fast as they would read a copy.
            let in_place = match &parts[..] {
                [] if weight.size == 0 => nowhere.clone().map(|buffer| (buffer, 0)),
                [(buffer, range)]
                    if range.end - range.start == weight.size
                        && gpu.has_unified_memory()
                        && buffer.is_owned()
                        && range.start.is_multiple_of(alignment) =>
                {
                    Some((buffer.clone(), range.start))
                }
                _ => None,
            };
            pinned.extend(parts.into_iter().map(|(buffer, _)| buffer));
            let fixed = |(buffer, offset)| Home::Fixed { buffer, offset, ready: Some(reached) };
            let home = in_place.map_or(Home::Ring, fixed);
            entries.push(Entry { weight, home, held: None, streams_after: None });
        }

        for (index, buffer) in config.ring_buffers.iter().enumerate() {
            let checked = buffer.check_range(gpu, 0, 0, ash::vk::BufferUsageFlags::TRANSFER_DST);
            checked.map_err(|e| e.within(format_args!("ring buffer {index}")))?;
            let twice =
                config.ring_buffers[..index].iter().any(|earlier| earlier.raw() == buffer.raw());
            ensure!(!twice, InvalidArgument, "ring buffer {index} is in the list twice");
        }
        let layout = Layout::new(&Demand {
            given_ring: &config.ring_buffers.iter().map(Buffer::size).collect::<Vec<_>>(),
            sizes: &entries.iter().map(Entry::streamed_bytes).collect::<Vec<_>>(),
            numbers: &numbers,
            budget: config.budget,
            resident: !config.no_resident,
            ring_size: config.ring_size,
            alignment,
            largest_buffer: gpu.limits.max_allocation,
        })?;
        let allocate = |sizes: &[u64]| -> Result<Vec<_>> {
            let buffers =
                sizes.iter().map(|&size| Buffer::allocate(gpu, size, Placement::DeviceExact));
            buffers
                .collect::<Result<_>>()
                .map_err(|e| e.within("the stream's budget does not fit; lower it"))
        };
        let ring_buffers = if config.ring_buffers.is_empty() {
            allocate(&layout.ring_buffers)?
        } else {
            config.ring_buffers.clone()
        };
        let resident = allocate(&layout.resident_buffers)?;
        for (entry, home) in entries.iter_mut().zip(&layout.homes) {
            if let &Some((buffer, offset)) = home {
                entry.home = Home::Fixed { buffer: resident[buffer].clone(), offset, ready: None };
            }
        }
        let mut kept = KeptInRam::new(&mover.ram, false);
        for &Entry { weight: Weight { data, size }, ref home, .. } in &entries {
            match home {
                Home::Ring => kept.add(data, size, 1)?,
                Home::Fixed { .. } => _ = kept.open_files(data, size),
            }
        }
        let streamed: Vec<_> =
            (0..entries.len()).filter(|&index| matches!(entries[index].home, Home::Ring)).collect();
        for (&earlier, &index) in streamed.iter().zip(streamed.iter().cycle().skip(1)) {
            entries[index].streams_after = Some(earlier);
        }
        let info = StreamInfo {
            budget: layout.budget,
            ring_bytes: layout.ring_buffers.iter().sum(),
            resident_bytes: layout.resident_buffers.iter().sum(),
            bytes_per_pass: entries.iter().map(Entry::streamed_bytes).sum(),
        };
        let state = State {
            ring: Ring::new(layout.ring_buffers, alignment),
            prefetches: Prefetches::new(entries.len(), info.ring_bytes, !config.no_wrap),
            entries,
            last_acquired: None,
            last_streamed: None,
            uploads: HashMap::new(),
        };
        let stream = Self {
            mover: mover.clone(),
            ring_buffers,
            pinned: Arc::new(pinned),
            _kept: kept,
            numbers,
            info,
            state: Mutex::new(state),
            matmul_turn: Mutex::new(()),
        };
        stream.prefetch(&mut stream.state.lock());
        Ok(stream)
    }

    /// What the stream has taken of its budget, and what a pass sends.
    pub fn info(&self) -> StreamInfo {
        self.info
    }

    /// Takes weight `index`, which may still be on its way. Never blocks.
    ///
    /// The order given at creation is the fast one, and a small deviation from it costs little. No
    /// order sends more than twice the bytes that are acquired, beyond one fill of the budget.
    pub fn acquire(&self, index: usize) -> Result<WeightSlot> {
        self.acquire_entry(self.whole_entry(index)?)
    }

    pub(crate) fn acquire_entry(&self, index: usize) -> Result<WeightSlot> {
        let (mut state, number) = (self.lock()?, self.numbers[index]);
        ensure!(
            state.entries[index].held.is_none(),
            InvalidState,
            "weight {number} is acquired already; release it first"
        );
        let visit = match state.usable_prefetch(index) {
            Some(position) => match self.take_prefetched(&mut state, index, position) {
                // Its read may have failed since, on an earlier visit.
                Visit { place: None, .. } => self.send(&mut state, index, None)?,
                visit => visit,
            },
            None => self.send_late(&mut state, index)?,
        };
        let size = state.entries[index].weight.size;
        state.last_acquired = Some(index);
        if let Some(place) = visit.place {
            state.last_streamed = Some((index, state.ring.end_of(place, size)));
        }
        state.uploads.entry(visit.ready).and_modify(|claimed| *claimed = true);
        let entry = &mut state.entries[index];
        let (buffer, offset) = self.location(entry, visit.place);
        let slot = WeightSlot { buffer: buffer.clone(), offset, size, ready: visit.ready };
        entry.held = Some(visit);
        self.prefetch(&mut state);
        Ok(slot)
    }

    fn take_prefetched(&self, state: &mut State, index: usize, position: usize) -> Visit {
        let visit = state.prefetches.take(position, state.entries[index].streamed_bytes());
        while let Some(skipped) = state.prefetches.pop_skipped() {
            self.discard(state, &skipped);
        }
        visit
    }

    /// Sends a weight that was not prefetched. One alone may be an exception, so the prefetches stay.
    /// A second in order shows that the host has moved, and they start again from there.
    fn send_late(&self, state: &mut State, index: usize) -> Result<Visit> {
        let (entry, is_in_order) = (&state.entries[index], state.is_in_order(index));
        let (size, streams) = (entry.weight.size, matches!(entry.home, Home::Ring));
        let is_there = matches!(entry.home, Home::Fixed { ready: Some(_), .. });
        if (is_in_order && !is_there) || state.prefetches.is_left_for(index) {
            while let Some(unused) = state.prefetches.pop_newest() {
                self.discard(state, &unused);
            }
            state.ring.cursor = state.predecessor(index).map_or(state.ring.cursor, |(_, end)| end);
        }
        let no_room = || {
            error!(
                InvalidState,
                "weight {} ({size} bytes) does not fit in the ring beside the weights that are held; release one, or raise the budget",
                self.numbers[index]
            )
        };
        let place = streams.then(|| self.make_room(state, size).ok_or_else(no_room)).transpose()?;
        let visit = self.send(state, index, place)?;
        if is_in_order {
            state.prefetches.earn(visit.sent);
        }
        if state.prefetches.is_empty() {
            state.prefetches.go_on_after(index);
            state.ring.cursor = place.map_or(state.ring.cursor, |at| state.ring.end_of(at, size));
        } else if streams {
            state.prefetches.suspend();
        }
        Ok(visit)
    }

    /// A free place, for which the prefetches that are needed last give way.
    fn make_room(&self, state: &mut State, size: u64) -> Option<Place> {
        let mut place = state.ring.any_place(size);
        while place.is_none()
            && let Some(newest) = state.prefetches.pop_newest()
        {
            self.discard(state, &newest);
            state.ring.cursor = newest.place.unwrap_or(state.ring.cursor);
            place = state.ring.next_place(size);
        }
        place.or_else(|| state.ring.any_place(size))
    }

    /// Gives up a prefetch. A resident weight's goes on, since it is the only one.
    fn discard(&self, state: &mut State, visit: &Visit) {
        if let Some(place) = visit.place {
            self.mover.scheduler.withdraw(visit.ready);
            state.ring.release(place, [visit.ready; 2]);
        }
    }

    /// Gives weight `index` back. Its space is reused once `after` is reached.
    ///
    /// Submit the work that signals `after` first: the next `ready` may depend on it. A semaphore of
    /// the host's must live as long as the weights.
    pub fn release(&self, index: usize, after: Point) -> Result<()> {
        self.release_entry(self.whole_entry(index)?, after)
    }

    pub(crate) fn release_entry(&self, index: usize, after: Point) -> Result<()> {
        let (mut state, number) = (self.lock()?, self.numbers[index]);
        self.mover.scheduler.check_point(after)?;
        let visit = state.entries[index].held.take();
        let visit = visit.ok_or_else(|| error!(InvalidState, "weight {number} is not acquired"))?;
        if let Some(place) = visit.place {
            state.ring.release(place, [visit.ready, after]);
        }
        self.prefetch(&mut state);
        Ok(())
    }

    /// The entry and the size of each piece of weight `index`.
    pub(crate) fn pieces(&self, index: usize) -> Result<Vec<(usize, u64)>> {
        let state = self.lock()?;
        Ok(self.entries_of(index)?.map(|entry| (entry, state.entries[entry].weight.size)).collect())
    }

    fn entries_of(&self, index: usize) -> Result<Range<usize>> {
        let count = self.numbers.last().map_or(0, |last| last + 1);
        ensure!(
            index < count,
            InvalidArgument,
            "there is no weight {index}; the stream has {count}"
        );
        let first_from = |index| self.numbers.partition_point(|&number| number < index);
        Ok(first_from(index)..first_from(index + 1))
    }

    fn whole_entry(&self, index: usize) -> Result<usize> {
        let entries = self.entries_of(index)?;
        ensure!(
            entries.len() == 1,
            InvalidArgument,
            "weight {index} streams in pieces, which only a matmul can take; give it a row size of 0"
        );
        Ok(entries.start)
    }

    pub(crate) fn mover(&self) -> &Arc<Mover> {
        &self.mover
    }

    fn lock(&self) -> Result<MutexGuard<'_, State>> {
        self.mover.scheduler.check_usable().map(|()| self.state.lock())
    }

    fn location<'a>(&'a self, entry: &'a Entry, place: Option<Place>) -> (&'a Buffer, u64) {
        match (&entry.home, place) {
            (Home::Fixed { buffer, offset, .. }, _) => (buffer, *offset),
            (Home::Ring, place) => {
                let (buffer, offset) = place.expect("a streamed weight has a place");
                (&self.ring_buffers[buffer], offset)
            }
        }
    }

    /// A failure only ends the look ahead: acquiring that weight tries again, and reports it.
    fn prefetch(&self, state: &mut State) {
        while self.prefetch_one(state).is_some() {}
    }

    fn prefetch_one(&self, state: &mut State) -> Option<()> {
        let index = state.prefetches.wanted()?;
        let entry = &state.entries[index];
        let size = entry.weight.size;
        let place = match entry.home {
            Home::Ring => Some(state.ring.next_place(size)?),
            Home::Fixed { .. } => None,
        };
        if place.is_some() && !state.prefetches.can_afford(size) {
            return None;
        }
        let visit = self.send(state, index, place).ok()?;
        state.prefetches.push(visit);
        state.ring.cursor = place.map_or(state.ring.cursor, |at| state.ring.end_of(at, size));
        Some(())
    }

    /// Starts a weight's visit, at a free `place` of the ring or else at its fixed home.
    fn send(&self, state: &mut State, index: usize, place: Option<Place>) -> Result<Visit> {
        let Entry { weight: Weight { size, .. }, ref home, .. } = state.entries[index];
        let ready = match (home, place) {
            // After a failed read it is sent again.
            (&Home::Fixed { ready: Some(ready), .. }, _)
                if self.mover.scheduler.why_void(ready).is_none() =>
            {
                ready
            }
            (_, None) => self.upload(state, index, None, &[])?,
            (_, Some(place)) => {
                let hazards: Vec<_> = state.ring.hazards(place, size).flatten().collect();
                let ready = self.upload(state, index, Some(place), &hazards)?;
                state.ring.hold(place, size);
                ready
            }
        };
        if let Home::Fixed { ready: known, .. } = &mut state.entries[index].home {
            *known = Some(ready);
        }
        Ok(Visit { index, place, ready, sent: place.map_or(0, |_| size) })
    }

    fn upload(
        &self,
        state: &mut State,
        index: usize,
        place: Option<Place>,
        after: &[Point],
    ) -> Result<Point> {
        let entry = &state.entries[index];
        let (buffer, offset) = self.location(entry, place);
        let Weight { data, size } = entry.weight;
        let regions = [Region { buffer, offset, host: data.cast_mut(), size }];
        let request = Request {
            priority: Priority::Prefetch,
            reason: After::LastUsers,
            owner: Some(self.pinned.clone()),
            ..Request::new(Direction::Upload, &regions, after)
        };
        // SAFETY: the stream's creator keeps the weights valid and unchanged.
        let ready = unsafe { self.mover.enqueue(&request) }?;
        if state.uploads.len() == state.uploads.capacity() {
            state.uploads.retain(|&point, _| !self.mover.scheduler.is_done(point));
            state.uploads.reserve(state.uploads.len());
        }
        state.uploads.insert(ready, false);
        Ok(ready)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let scheduler = &self.mover.scheduler;
        if scheduler.gpu.process.is_current() {
            let uploads = &self.state.get_mut().uploads;
            let those = |claimed| {
                uploads
                    .iter()
                    .filter(|&(_, &is)| is == claimed)
                    .map(|(&point, _)| point)
                    .collect::<Vec<_>>()
            };
            scheduler.wind_down(&those(true), &those(false));
        }
    }
}
