//! Prefetches weights in their order of use, and lends them out.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rangemap::RangeSet;

use super::prefetches::LoadedWeight;
use super::ring::Place;
use super::setup::{Setup, check_index};
use super::state::{Entry, Home, State};
use super::types::{StreamConfig, StreamInfo, Weight, WeightSlot};
use crate::error::{Result, ensure, error};
use crate::gpu::{Buffer, Point};
use crate::order::{After, Priority};
use crate::ram::KeptInRam;
use crate::transfer::{Region, Transfers};

/// Weights that pass through a bounded amount of GPU memory, again and again.
pub struct Stream {
    transfers: Arc<Transfers>,
    ring_buffers: Vec<Buffer>,
    _kept: KeptInRam,
    /// For each entry, the index of the host's weight that it is, or is a piece of.
    numbers: Vec<usize>,
    info: StreamInfo,
    state: Mutex<State>,
    /// Held by a matmul from its acquire to its release, so that threads can share a weight.
    pub(crate) matmul_turn: Mutex<()>,
}

impl Stream {
    /// # Safety
    /// See [`crate::Device::create_stream`].
    pub(crate) unsafe fn new(
        transfers: &Arc<Transfers>,
        weights: &[Weight],
        config: &StreamConfig,
    ) -> Result<Self> {
        let Setup { ring_buffers, kept, numbers, info, state } =
            Setup::new(transfers, weights, config)?;
        let stream = Self {
            transfers: transfers.clone(),
            ring_buffers,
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

    /// Starts to send these byte ranges of an on-demand weight, for its next acquire. Never blocks.
    ///
    /// Requests add up. The rest of the slot is undefined, unless no byte was requested: then the
    /// acquire sends all. Weights that are resident, or not on demand, are whole anyway.
    ///
    /// The bytes go once the weight has its room in the ring. They go again only if another order
    /// takes that room, or after a failed read.
    pub fn request(&self, index: usize, ranges: &[Range<u64>]) -> Result<()> {
        let (entry, mut state) = (self.whole_entry(index)?, self.lock()?);
        let Entry { weight: Weight { size, .. }, requested, .. } = &state.entries[entry];
        for Range { start, end } in ranges {
            ensure!(
                start <= end && end <= size,
                InvalidArgument,
                "bytes {start} to {end} are no range in weight {index}, which has {size}"
            );
        }
        let Some(requested) = requested else { return Ok(()) };
        // Merged first, so that ranges which overlap do not each go through the same gaps.
        let merged = RangeSet::from_iter(ranges.iter().filter(|range| !range.is_empty()).cloned());
        let added = RangeSet::from_iter(merged.iter().flat_map(|range| requested.gaps(range)));
        // A weight that has no room yet gets its requests together with that.
        if let Some((position, _)) = state.prefetches.find(entry) {
            self.send_more(&mut state, position, &added)?;
        }
        state.entries[entry].requested.get_or_insert_default().extend(added);
        Ok(())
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
        let loaded = match state.usable_prefetch(index) {
            Some(position) => self.take_prefetched(&mut state, index, position)?,
            None => self.send_late(&mut state, index)?,
        };
        let size = state.entries[index].weight.size;
        state.last_acquired = Some(index);
        if let Some(place) = loaded.place {
            state.last_streamed = Some((index, state.ring.end_of(place, size)));
        }
        loaded.uploads().for_each(|upload| state.uploads.claim(upload));
        let entry = &mut state.entries[index];
        entry.requested.iter_mut().for_each(RangeSet::clear);
        let (buffer, offset) = self.location(entry, loaded.place);
        let slot = WeightSlot { buffer: buffer.clone(), offset, size, ready: loaded.ready };
        entry.held = Some(loaded);
        self.prefetch(&mut state);
        Ok(slot)
    }

    fn take_prefetched(
        &self,
        state: &mut State,
        index: usize,
        position: usize,
    ) -> Result<LoadedWeight> {
        let entry = &state.entries[index];
        if entry.requested.as_ref().is_some_and(RangeSet::is_empty) {
            let whole = entry.all_bytes();
            self.send_more(state, position, &whole)?;
        }
        let loaded = state.prefetches.take(position);
        while let Some(skipped) = state.prefetches.pop_skipped() {
            self.discard(state, &skipped);
        }
        if loaded.place.is_some() {
            return Ok(loaded);
        }
        // A resident weight is sent again if its read has failed since.
        self.send(state, index, None, &state.entries[index].all_bytes())
    }

    /// Sends a weight that was not prefetched. One such acquire may be an exception, so the prefetches
    /// stay. If the next weight is then acquired too, the host has jumped, and they start again from there.
    fn send_late(&self, state: &mut State, index: usize) -> Result<LoadedWeight> {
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
        let bytes = state.entries[index].bytes_for_acquire();
        let loaded = self.send(state, index, place, &bytes)?;
        if is_in_order {
            state.prefetches.earn(loaded.room);
        }
        if state.prefetches.is_empty() {
            state.prefetches.go_on_after(index);
            state.ring.cursor = place.map_or(state.ring.cursor, |at| state.ring.end_of(at, size));
        } else if streams {
            state.prefetches.suspend();
        }
        Ok(loaded)
    }

    /// Finds a free place in the ring. If there is none, it discards the prefetches that are needed last.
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

    /// Gives up a prefetch. That of a resident weight goes on, since its bytes will still be used.
    fn discard(&self, state: &mut State, loaded: &LoadedWeight) {
        if let Some(place) = loaded.place {
            loaded.uploads().for_each(|upload| self.transfers.scheduler.withdraw(upload));
            state.ring.release(place, [loaded.ready; 2]);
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
        self.transfers.scheduler.check_point(after)?;
        let loaded = state.entries[index].held.take();
        let loaded =
            loaded.ok_or_else(|| error!(InvalidState, "weight {number} is not acquired"))?;
        if let Some(place) = loaded.place {
            state.ring.release(place, [loaded.ready, after]);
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
        check_index(index, self.numbers.last().map_or(0, |last| last + 1))?;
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

    pub(crate) fn transfers(&self) -> &Arc<Transfers> {
        &self.transfers
    }

    fn lock(&self) -> Result<MutexGuard<'_, State>> {
        self.transfers.scheduler.check_usable().map(|()| self.state.lock())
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
        let bytes = entry.bytes_for_prefetch();
        let loaded = self.send(state, index, place, &bytes).ok()?;
        state.prefetches.push(loaded);
        state.ring.cursor = place.map_or(state.ring.cursor, |at| state.ring.end_of(at, size));
        Some(())
    }

    /// Uploads these `bytes` of a weight to a free `place` of the ring, or else to its fixed home
    /// unless it is there.
    fn send(
        &self,
        state: &mut State,
        index: usize,
        place: Option<Place>,
        bytes: &RangeSet<u64>,
    ) -> Result<LoadedWeight> {
        let entry = &state.entries[index];
        let room = entry.streamed_bytes();
        let ready = match (&entry.home, place) {
            (&Home::Fixed { ready: Some(ready), .. }, _)
                if self.transfers.scheduler.why_void(ready).is_none() =>
            {
                ready
            }
            // After a failed read it is sent again, behind the failed upload's remaining copies.
            (&Home::Fixed { ready, .. }, _) => {
                self.upload(state, index, None, bytes, (After::LastUsers, ready.as_slice()))?
            }
            (Home::Ring, place) => {
                let place = place.expect("the caller has found room for a weight of the ring");
                let hazards: Vec<_> = state.ring.hazards(place, room).flatten().collect();
                let ready =
                    self.upload(state, index, Some(place), bytes, (After::LastUsers, &hazards))?;
                state.ring.hold(place, room);
                ready
            }
        };
        if let Home::Fixed { ready: known, .. } = &mut state.entries[index].home {
            *known = Some(ready);
        }
        Ok(LoadedWeight { index, place, ready, earlier: Vec::new(), room })
    }

    /// Adds `bytes` to the on-demand weight at this position among the prefetches.
    fn send_more(&self, state: &mut State, position: usize, bytes: &RangeSet<u64>) -> Result<()> {
        let &mut LoadedWeight { index, place, ready, .. } = state.prefetches.at(position);
        if bytes.is_empty() {
            return Ok(());
        }
        // The last upload's point stands for all, so it is void if an earlier one is.
        let upload = match self.upload(state, index, place, bytes, (After::Results, &[ready])) {
            // A read has failed already. All is sent again, behind that upload's remaining copies.
            Err(_) if self.transfers.scheduler.why_void(ready).is_some() => {
                let all = &state.entries[index].bytes_for_prefetch() | bytes;
                self.upload(state, index, place, &all, (After::LastUsers, &[ready]))?
            }
            upload => upload?,
        };
        state.prefetches.at(position).add_upload(upload);
        Ok(())
    }

    fn upload(
        &self,
        state: &mut State,
        index: usize,
        place: Option<Place>,
        bytes: &RangeSet<u64>,
        after: (After, &[Point]),
    ) -> Result<Point> {
        let entry = &state.entries[index];
        let (buffer, offset) = self.location(entry, place);
        let region = |&Range { start, end }: &Range<u64>| Region {
            buffer,
            offset: offset + start,
            host: entry.weight.data.wrapping_add(start as usize).cast_mut(),
            size: end - start,
        };
        let regions: Vec<_> = bytes.iter().map(region).collect();
        let priority = if entry.requested.is_some() { Priority::Now } else { Priority::Prefetch };
        // SAFETY: the stream's creator keeps the weights valid and unchanged.
        unsafe { state.uploads.start(&regions, priority, after) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.state.get_mut().uploads.wind_down();
    }
}
