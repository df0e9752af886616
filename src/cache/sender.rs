//! Submits the copies into slots, and has a fetch's points signalled once all its experts are there.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{self, AtomicBool};
use std::time::{Duration, Instant};

use super::contents::Contents;
use super::pools::{Layer, Part, Pools};
use super::requests::Request;
use super::types::{ExpertTensor, Integers};
use crate::error::Result;
use crate::gpu::{Buffer, Gpu, Point};
use crate::ram::Reuse;
use crate::transfer::{Ordering, Transfers, UrgentUploads};

/// A larger batch uses so many experts that it says little about any of them.
const MOST_TOKENS_THAT_CHOOSE: u32 = 8;

/// What a fetch needs to have sent.
pub(super) struct Delivery<'a> {
    /// When its ids were there.
    pub known_at: Instant,
    /// The slots that it holds, and what they still lack.
    pub slots: &'a [u32],
    pub parts: &'a [Part],
    /// The slot number for each id.
    pub numbers: &'a [u32],
}

pub(super) struct Sender {
    pub urgent: UrgentUploads,
    gpu: Arc<Gpu>,
    pools: Arc<Pools>,
    /// For each pool and slot, the number of the last submission that copies into it.
    written_at: Vec<Vec<u64>>,
    /// What the last piece of a guess had to follow. So has the rest of an expert that it began.
    guess_follows: u64,
    /// The fetches whose copies are on their way: when their ids were there, and their last submission.
    in_flight: VecDeque<(Instant, u64)>,
}

/// # Safety
/// The memory at `to` must have room for the numbers, and be in no other use.
unsafe fn write_mapped(to: *mut i32, numbers: &[u32]) {
    // SAFETY: the caller's contract.
    unsafe { to.cast::<u32>().copy_from(numbers.as_ptr(), numbers.len()) };
    // A mapping of GPU memory holds writes back until a fence.
    atomic::fence(atomic::Ordering::SeqCst);
}

impl Sender {
    pub fn new(
        transfers: &Arc<Transfers>,
        pools: &Arc<Pools>,
        has_failed_read: Arc<AtomicBool>,
    ) -> Result<Self> {
        let mut urgent = UrgentUploads::new(transfers, has_failed_read)?;
        let is_pinned = |tensor: &ExpertTensor| {
            let parts = transfers.sources.pinned_parts(tensor.weight.data, tensor.weight.size);
            parts.iter().map(|(_, part)| part.end - part.start).sum::<u64>() == tensor.weight.size
        };
        if !pools.tensors.iter().all(is_pinned) {
            urgent.prepare_staging()?;
        }
        Ok(Self {
            urgent,
            gpu: transfers.scheduler.gpu.clone(),
            pools: pools.clone(),
            written_at: pools.for_each_slot(0),
            guess_follows: 0,
            in_flight: VecDeque::new(),
        })
    }

    /// Notes the copies that have arrived.
    pub fn retire(&mut self, contents: &mut Contents) -> Result<()> {
        self.urgent.advance()?;
        let finished = self.urgent.finished();
        while let Some((start, _)) = self.in_flight.pop_front_if(|it| it.1 <= finished) {
            contents.stats.waited += start.elapsed();
        }
        Ok(())
    }

    /// The point at which there is next something to retire.
    pub fn oldest_copy(&self) -> Option<Point> {
        self.urgent.next_completion()
    }

    /// `slots`, with `None` in place of each that one of `parts` is for, or that has a copy on its way.
    pub fn arrived_slots(&self, layer: &Layer, slots: &[u32], parts: &[Part]) -> Vec<Option<u32>> {
        let lacking: HashSet<_> = parts.iter().map(|part| part.slot).collect();
        let is_whole = |slot| !lacking.contains(&slot) && self.is_filled(layer, slot);
        slots.iter().map(|&slot| is_whole(slot).then_some(slot)).collect()
    }

    /// Writes the hit slots and has their point signalled, before any miss is sent.
    ///
    /// # Safety
    /// As for `deliver`, and the request must have hit slots.
    pub unsafe fn deliver_hits(&mut self, request: &Request, numbers: &[u32]) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { write_mapped(request.fetch.hit_slots, numbers) };
        if self.gpu.is_reached(self.urgent.last_signal())? {
            return self.gpu.signal(request.hits);
        }
        // An earlier fetch's lower value is still in the queue, and the CPU must not overtake that.
        let ordering = Ordering { signal: Some(request.hits), ..Ordering::default() };
        // SAFETY: there is nothing to copy.
        unsafe { self.urgent.send(&[], None, ordering, &request.points()) }
    }

    /// Writes the slot numbers and sends the parts. Where no copy is needed, the CPU signals.
    ///
    /// # Safety
    /// The request must be due, and its memory be as [`super::Experts::fetch`] asks.
    pub unsafe fn deliver(
        &mut self,
        contents: &mut Contents,
        request: &Request,
        &Delivery { known_at, slots, parts, numbers }: &Delivery<'_>,
    ) -> Result<()> {
        let (pools, fetch) = (self.pools.clone(), &request.fetch);
        let layer = &pools.layers[fetch.layer];
        self.urgent.reuse =
            if fetch.tokens <= MOST_TOKENS_THAT_CHOOSE { Reuse::Chosen } else { Reuse::InTurn };
        let words = match &fetch.slots {
            _ if numbers.is_empty() => None,
            Integers::Buffer(buffer, offset) => Some((buffer, *offset, numbers)),
            Integers::Mapped(pointer) => {
                // SAFETY: the caller's contract.
                unsafe { write_mapped(*pointer, numbers) };
                None
            }
        };
        if parts.is_empty() && words.is_none() && self.has_arrived(layer, slots)? {
            self.gpu.signal(request.ready)?;
            contents.stats.waited += known_at.elapsed();
            return Ok(());
        }
        let within = |bytes: Range<u64>| -> Vec<_> {
            let clip = |at: u64| at.clamp(bytes.start, bytes.end);
            let clipped =
                |it: &Part| Part { bytes: clip(it.bytes.start)..clip(it.bytes.end), ..*it };
            parts.iter().map(clipped).collect()
        };
        let after: Vec<_> = request.awaited().collect();
        let follows = self.last_write(layer, parts);
        let signalling = |signal| Ordering { after: &after, follows, signal: Some(signal) };
        let both = [request.early, request.ready];
        if request.early == request.ready || parts.is_empty() {
            // SAFETY: the caller's contract.
            unsafe {
                self.upload(contents, layer, parts, words, (signalling(request.ready), &both))
            }?;
        } else {
            let cut = pools.bytes_of_first(layer, fetch.early_tensors);
            let (early, late) = (within(0..cut), within(cut..layer.expert_size));
            // SAFETY: the caller's contract.
            unsafe {
                self.upload(contents, layer, &early, words, (signalling(request.early), &both))?;
                self.upload(contents, layer, &late, None, (signalling(request.ready), &both[1..]))?;
            }
        }
        self.in_flight.push_back((known_at, self.urgent.submitted()));
        Ok(())
    }

    /// Sends parts that no fetch has asked for yet. Their slots must be held.
    pub fn send_ahead(
        &mut self,
        contents: &mut Contents,
        layer: &Layer,
        parts: &[Part],
    ) -> Result<()> {
        let (uploads, follows) = (self.pools.uploads(layer, parts), self.last_write(layer, parts));
        contents.count_uploads(&uploads);
        // SAFETY: the creator keeps the tensors valid, and the banks outlive the urgent path's work.
        let done = unsafe { self.urgent.send_ahead(&uploads, follows) }?;
        self.guess_follows = follows;
        parts.iter().for_each(|part| self.written_at[layer.pool][part.slot as usize] = done);
        Ok(())
    }

    /// Whether the CPU may signal: no guess is on its way into the slots, and no signal is in the queue.
    fn has_arrived(&self, layer: &Layer, slots: &[u32]) -> Result<bool> {
        let are_filled = slots.iter().all(|&slot| self.is_filled(layer, slot));
        Ok(are_filled && self.gpu.is_reached(self.urgent.last_signal())?)
    }

    fn is_filled(&self, layer: &Layer, slot: u32) -> bool {
        self.written_at[layer.pool][slot as usize] <= self.urgent.finished()
    }

    /// A wrong guess may still be on its way into a slot that gets a new expert.
    fn last_write(&self, layer: &Layer, parts: &[Part]) -> u64 {
        let last_of = |part: &Part| match part.bytes.start {
            0 => self.written_at[layer.pool][part.slot as usize],
            _ => self.guess_follows,
        };
        parts.iter().map(last_of).max().unwrap_or(0)
    }

    /// # Safety
    /// `words` must have been checked, and `ordering` be as it asks.
    unsafe fn upload(
        &mut self,
        contents: &mut Contents,
        layer: &Layer,
        parts: &[Part],
        words: Option<(&Buffer, u64, &[u32])>,
        (ordering, at_stake): (Ordering<'_>, &[Point]),
    ) -> Result<()> {
        let uploads = self.pools.uploads(layer, parts);
        contents.count_uploads(&uploads);
        // SAFETY: the creator keeps the tensors valid, and the banks outlive the urgent path's work.
        unsafe { self.urgent.send(&uploads, words, ordering, at_stake) }?;
        for part in parts {
            self.written_at[layer.pool][part.slot as usize] = self.urgent.submitted();
        }
        Ok(())
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        _ = self.urgent.drain();
        // The signals of one submission come in any order, and the CPU may signal that timeline next.
        if self.urgent.last_signal().value() > 0 {
            _ = self.gpu.wait_for_all(&[self.urgent.last_signal()], Duration::from_secs(1));
        }
    }
}
