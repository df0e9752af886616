//! Turns a router's ids into slots and copies, and sends guesses in between.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use ash::vk;

use super::directory::Directory;
use super::guesses::Guesses;
use super::pools::{Contents, Layer, Part, Pools};
use super::requests::Request;
use super::types::{ExpertFetch, ExpertTensor, ExpertsConfig, Integers};
use crate::error::{Error, Result, error};
use crate::gpu::{Buffer, Placement, Point};
use crate::order::Scheduler;
use crate::transfer::{Express, Mover, Ordering};

/// Guesses go in pieces, since a miss has to wait for those that are in the queue.
const MOST_GUESSES_IN_FLIGHT: usize = 2;
const SMALLEST_PIECE: u64 = 3 << 19;
const LARGEST_PIECE: u64 = 16 << 20;
/// A piece may take this share of what the last fetch sent.
const PIECES_IN_FETCH: u64 = 16;
const PADDING_ID: i32 = -1;

/// The slots that one fetch holds.
struct Lease {
    ready: Point,
    pool: usize,
    slots: Vec<u32>,
    /// `None` until the host has released it.
    done: Option<Point>,
}

pub(super) enum Outcome {
    Submitted,
    /// Earlier fetches hold too many slots until this point.
    Blocked(Point),
}

pub(super) struct Fetcher {
    pub express: Express,
    scheduler: Arc<Scheduler>,
    pools: Arc<Pools>,
    config: ExpertsConfig,
    leases: VecDeque<Lease>,
    /// For each pool and slot, the express point of the last copy into it.
    written_at: Vec<Vec<Point>>,
    /// The express point of the last submission that signals a fetch's point.
    last_signal: Point,
    /// The fetches whose copies are on their way: when their ids were there, and when they are done.
    in_flight: VecDeque<(Instant, Point)>,
    guesses: Guesses,
    /// The guesses that have slots, each with the bytes that are still to be sent.
    guessed: Vec<Part>,
    piece_size: u64,
    /// Where ids from a buffer are copied to.
    mailbox: Option<Buffer>,
    /// For each expert of the layer at hand, the tokens that chose it. All zero between fetches.
    counts: Vec<u32>,
}

impl Fetcher {
    pub fn new(mover: &Arc<Mover>, pools: &Arc<Pools>, config: &ExpertsConfig) -> Result<Self> {
        let mut express = Express::new(mover)?;
        let is_pinned = |tensor: &ExpertTensor| {
            let parts = mover.pinned_parts(tensor.weight.data, tensor.weight.size);
            parts.iter().map(|(_, part)| part.end - part.start).sum::<u64>() == tensor.weight.size
        };
        if !pools.tensors.iter().all(is_pinned) {
            express.prepare_staging()?;
        }
        let most_experts = pools.layers.iter().map(|layer| layer.experts).max().unwrap_or(0);
        Ok(Self {
            express,
            scheduler: mover.scheduler.clone(),
            pools: pools.clone(),
            config: config.clone(),
            leases: VecDeque::new(),
            written_at: pools.for_each_slot(Point::REACHED),
            last_signal: Point::REACHED,
            in_flight: VecDeque::new(),
            guesses: Guesses::default(),
            guessed: Vec::new(),
            piece_size: SMALLEST_PIECE,
            mailbox: None,
            counts: vec![0; most_experts as usize],
        })
    }

    /// Notes the releases of the fetches that have been served, and leaves the others in the list.
    pub fn take_releases(&mut self, releases: &mut Vec<(Point, Point)>) {
        releases.retain(|&(ready, done)| {
            let lease = self.leases.iter_mut().find(|lease| lease.ready == ready);
            lease.map(|lease| lease.done = Some(done)).is_none()
        });
    }

    fn is_reached(&self, point: Point) -> Result<bool> {
        if point.value() == 0 { Ok(true) } else { self.scheduler.gpu.is_reached(point) }
    }

    /// Frees the slots that their readers are done with.
    fn end_leases(&mut self, contents: &mut Contents) -> Result<()> {
        let mut at = 0;
        while let Some(lease) = self.leases.get(at) {
            if !lease.done.map_or(Ok(false), |done| self.is_reached(done))? {
                at += 1;
            } else if let Some(Lease { pool, slots, .. }) = self.leases.remove(at) {
                slots.into_iter().for_each(|slot| contents.directories[pool].release(slot));
            }
        }
        Ok(())
    }

    /// Notes the copies that have arrived.
    pub fn retire(&mut self, contents: &mut Contents) -> Result<()> {
        self.express.retire()?;
        let finished = self.express.finished().value();
        while let Some((start, _)) = self.in_flight.pop_front_if(|it| it.1.value() <= finished) {
            contents.stats.waited += start.elapsed();
        }
        Ok(())
    }

    /// # Safety
    /// The request's `after` must be reached, and its memory be as [`super::Experts::fetch`] asks.
    unsafe fn read_ids(&mut self, Request { fetch, after, .. }: &Request) -> Result<Vec<i32>> {
        let size = 4 * fetch.id_span();
        let start = match &fetch.ids {
            _ if size == 0 => return Ok(Vec::new()),
            Integers::Mapped(pointer) => *pointer,
            Integers::Buffer(buffer, offset) => {
                let mailbox = match self.mailbox.take().filter(|it| it.size() >= size) {
                    Some(mailbox) => mailbox,
                    None => Buffer::allocate(&self.scheduler.gpu, 2 * size, Placement::Host)?,
                };
                let range = vk::BufferCopy { src_offset: *offset, dst_offset: 0, size };
                let mailbox = self.mailbox.insert(mailbox);
                // SAFETY: the range was checked with the call.
                unsafe { self.express.download((buffer, mailbox), range, &[*after]) }?;
                mailbox.mapped().expect("host memory is mapped") as *mut i32
            }
        };
        // SAFETY: the caller's contract. Only the ids are read, since others may write the gaps.
        let row = |token: usize| unsafe {
            let first = start.add(token * fetch.row_length() as usize);
            std::slice::from_raw_parts(first, fetch.experts_per_token as usize)
        };
        Ok((0..fetch.tokens as usize).flat_map(row).copied().collect())
    }

    /// The experts that the ids name, rising, and the first id that names none.
    fn count(&mut self, fetch: &ExpertFetch, ids: &[i32]) -> (Vec<u32>, Option<Error>) {
        let (experts, mut chosen, mut fault) =
            (self.pools.layers[fetch.layer].experts, vec![], None);
        for (place, &id) in ids.iter().enumerate() {
            if let Some(count) = self.counts[..experts as usize].get_mut(id as u32 as usize) {
                chosen.extend((*count == 0).then_some(id as u32));
                *count += 1;
            } else if fault.is_none() && !(id == PADDING_ID && self.config.allows_padding) {
                let (token, layer) = (place / fetch.experts_per_token as usize, fetch.layer);
                fault = Some(error!(
                    InvalidArgument,
                    "token {token} names expert {id}, and layer {layer} has {experts}"
                ));
            }
        }
        chosen.sort_unstable();
        (chosen, fault)
    }

    /// Submits all that the request needs, or changes nothing.
    ///
    /// # Safety
    /// As for `read_ids`.
    pub unsafe fn serve(&mut self, contents: &mut Contents, request: &Request) -> Result<Outcome> {
        let (start, pools, fetch) = (Instant::now(), self.pools.clone(), &request.fetch);
        let layer = &pools.layers[fetch.layer];
        // SAFETY: the caller's contract.
        let ids = unsafe { self.read_ids(request) }?;
        self.end_leases(contents)?;
        let (chosen, fault) = self.count(fetch, &ids);
        let take_counts = |counts: &mut [u32]| -> Vec<_> {
            chosen.iter().map(|&it| (it, std::mem::take(&mut counts[it as usize]))).collect()
        };

        let rivals = || self.leases.iter().filter(|lease| lease.pool == layer.pool);
        let held: usize = rivals().map(|lease| lease.slots.len()).sum();
        let is_full = held + chosen.len() > pools.slots_for(layer) as usize;
        if let Some(done) = rivals().find_map(|lease| lease.done).filter(|_| is_full) {
            take_counts(&mut self.counts);
            return Ok(Outcome::Blocked(done));
        }

        let (slots, parts) = self.take_slots(contents, fetch.layer, &chosen);
        let slot_of = |&id: &i32| match chosen.binary_search(&(id as u32)) {
            Ok(at) => slots[at],
            Err(_) if id == PADDING_ID && self.config.allows_padding => id as u32,
            // The results are void, but no kernel reads outside a bank.
            Err(_) => 0,
        };
        let numbers: Vec<_> = ids.iter().map(slot_of).collect();
        fault
            .into_iter()
            .for_each(|cause| self.scheduler.void_all(&[request.early, request.ready], cause));
        // SAFETY: the caller's contract.
        match unsafe { self.send(contents, request, &slots, &parts, &numbers) }? {
            Some(done) => self.in_flight.push_back((start, done)),
            None => contents.stats.waited += start.elapsed(),
        }

        // The rest is done while the copies are on their way.
        let counts = &self.counts;
        self.guesses.settle(fetch.layer, |expert| counts[expert as usize] > 0);
        let uses = take_counts(&mut self.counts);
        contents.directories[layer.pool].record(layer.in_pool, &uses, fetch.tokens);
        self.leases.push_back(Lease { ready: request.ready, pool: layer.pool, slots, done: None });
        let size = parts.len() as u64 * layer.expert_size;
        self.piece_size = (size / PIECES_IN_FETCH)
            .clamp(super::server::tune("PIECE", SMALLEST_PIECE as f64) as u64, LARGEST_PIECE);
        Ok(Outcome::Submitted)
    }

    /// Holds a slot for each of the experts, and gives those with what they still lack.
    fn take_slots(
        &mut self,
        contents: &mut Contents,
        index: usize,
        chosen: &[u32],
    ) -> (Vec<u32>, Vec<Part>) {
        let Layer { pool, in_pool, expert_size, .. } = self.pools.layers[index];
        let (directory, stats) = (&mut contents.directories[pool], &mut contents.stats);
        // Hits are held first, so that making room for the misses cannot lose them.
        let found = chosen.iter().map(|&expert| directory.slot_of(in_pool, expert));
        let found: Vec<_> = found.collect();
        found.iter().flatten().for_each(|&slot| directory.hold(slot));

        let is_chosen =
            |it: &Part| index == self.guesses.layer && self.counts[it.expert as usize] > 0;
        let (right, wrong): (Vec<_>, _) = self.guessed.drain(..).partition(is_chosen);
        stats.right_guesses += right.len() as u64;
        right.iter().for_each(|guess| directory.release(guess.slot));
        let mut parts: Vec<_> = right.into_iter().filter(|it| !it.bytes.is_empty()).collect();
        self.drop_guesses(&mut contents.directories, wrong);

        let (directory, mut misses) = (&mut contents.directories[pool], 0);
        let slot_for = |(&expert, found): (&u32, Option<u32>)| {
            let slot = found.or_else(|| directory.admit(in_pool, expert));
            let slot = slot.expect("the fetches that hold slots have left room for this one");
            if found.is_none() || self.config.no_resident {
                parts.push(Part { expert, slot, bytes: 0..expert_size });
                misses += 1;
            }
            slot
        };
        let slots = chosen.iter().zip(found).map(slot_for).collect();
        contents.count_visit(&self.pools.layers[index], chosen.len() as u64 - misses, misses);
        (slots, parts)
    }

    fn drop_guesses(&self, directories: &mut [Directory], guesses: Vec<Part>) {
        for Part { slot, bytes, .. } in guesses {
            let directory = &mut directories[self.pools.layers[self.guesses.layer].pool];
            directory.release(slot);
            if !bytes.is_empty() {
                directory.forget(slot);
            }
        }
    }

    /// Gives the express point at which the request is ready, or `None` if it is ready now.
    ///
    /// # Safety
    /// As for `read_ids`.
    unsafe fn send(
        &mut self,
        contents: &mut Contents,
        request: &Request,
        slots: &[u32],
        parts: &[Part],
        numbers: &[u32],
    ) -> Result<Option<Point>> {
        let (pools, fetch) = (self.pools.clone(), &request.fetch);
        let layer = &pools.layers[fetch.layer];
        let words = match &fetch.slots {
            Integers::Buffer(buffer, offset) => Some((buffer, *offset, numbers)),
            Integers::Mapped(pointer) => {
                // SAFETY: the caller's contract.
                unsafe { pointer.cast::<u32>().copy_from(numbers.as_ptr(), numbers.len()) };
                // A mapping of GPU memory holds writes back until a fence.
                std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
                None
            }
        };
        // A guess may still be on its way, and the CPU may not overtake a signal that is in the queue.
        let arrivals = slots.iter().map(|&slot| self.written_at[layer.pool][slot as usize]);
        let last = arrivals.chain([self.last_signal]).map(Point::value).max().unwrap_or(0);
        if parts.is_empty() && words.is_none() && last <= self.express.finished().value() {
            return self.scheduler.gpu.signal(request.ready).map(|()| None);
        }
        let within = |bytes: std::ops::Range<u64>| -> Vec<_> {
            let clip = |at: u64| at.clamp(bytes.start, bytes.end);
            let clipped =
                |it: &Part| Part { bytes: clip(it.bytes.start)..clip(it.bytes.end), ..*it };
            parts.iter().map(clipped).collect()
        };
        if request.early == request.ready || parts.is_empty() {
            // SAFETY: the caller's contract.
            unsafe {
                self.upload(contents, layer, parts, words, request.after, Some(request.ready))
            }?;
        } else {
            let cut = pools.bytes_of_first(layer, fetch.early_tensors);
            let (early, late) = (within(0..cut), within(cut..layer.expert_size));
            // SAFETY: the caller's contract.
            unsafe {
                self.upload(contents, layer, &early, words, request.after, Some(request.early))?;
                self.upload(contents, layer, &late, None, Point::REACHED, Some(request.ready))?;
            }
        }
        self.last_signal = self.express.submitted();
        self.mark_written(layer, parts);
        Ok(Some(self.last_signal))
    }

    /// # Safety
    /// The parts' slots must be held, and `words` be checked. `after` must be reached.
    unsafe fn upload(
        &mut self,
        contents: &mut Contents,
        layer: &Layer,
        parts: &[Part],
        words: Option<(&Buffer, u64, &[u32])>,
        after: Point,
        signal: Option<Point>,
    ) -> Result<()> {
        let uploads = self.pools.uploads(layer, parts);
        contents.count_uploads(&uploads);
        // A wrong guess may still be on its way into one of these slots.
        let overwritten = parts.iter().filter(|part| part.bytes.start == 0);
        let writes = overwritten.map(|part| self.written_at[layer.pool][part.slot as usize]);
        let last_write = writes.max_by_key(|point| point.value()).unwrap_or(Point::REACHED);
        // SAFETY: the creator keeps the tensors valid, and the banks outlive the express path's work.
        unsafe {
            self.express.send(&uploads, words, Ordering { after: &[after, last_write], signal })
        }
    }

    fn mark_written(&mut self, layer: &Layer, parts: &[Part]) {
        for part in parts {
            self.written_at[layer.pool][part.slot as usize] = self.express.submitted();
        }
    }

    /// A copy of the scores that came with a request, taken while its memory is still the cache's.
    ///
    /// # Safety
    /// As for `read_ids`.
    pub unsafe fn read_scores(&self, fetch: &ExpertFetch) -> Vec<f32> {
        let next = self.pools.layers.get(fetch.layer + 1).filter(|_| !fetch.next_scores.is_null());
        next.map_or_else(Vec::new, |next| {
            let count = fetch.tokens as usize * next.experts as usize;
            // SAFETY: the caller's contract.
            unsafe { std::slice::from_raw_parts(fetch.next_scores, count) }.to_vec()
        })
    }

    /// Chooses what to send for the layer after a fetch's: by `scores`, or else by earlier batches.
    pub fn guess_after(&mut self, contents: &Contents, fetch: &ExpertFetch, scores: &[f32]) {
        let next = self.pools.layers.get(fetch.layer + 1).filter(|_| !self.config.no_resident);
        let Some(next) = next else { return };
        let directory = &contents.directories[next.pool];
        self.guesses.layer = fetch.layer + 1;
        if scores.is_empty() {
            self.guesses.waiting.extend(directory.likely(next.in_pool, fetch.tokens));
        } else {
            let is_absent = |expert| directory.slot_of(next.in_pool, expert).is_none();
            let rows = scores.chunks(next.experts as usize);
            self.guesses.rank(rows, fetch.experts_per_token as usize, is_absent);
        }
    }

    /// Sends the next piece of the guesses, if there is one and the queue is short enough.
    pub fn send_guess(&mut self, contents: &mut Contents) -> Result<bool> {
        let is_half_sent = self.guessed.last().is_some_and(|guess| !guess.bytes.is_empty());
        if (self.guesses.waiting.is_empty() && !is_half_sent)
            || self.express.in_flight()
                >= super::server::tune("FLIGHT", MOST_GUESSES_IN_FLIGHT as f64) as usize
        {
            return Ok(false);
        }
        let pools = self.pools.clone();
        let layer = &pools.layers[self.guesses.layer];
        let (directory, mut parts) = (&mut contents.directories[layer.pool], Vec::new());
        // A small rest goes with the piece before it.
        let mut room = self.piece_size;
        while room > self.piece_size / 4 {
            if let Some(guess) = self.guessed.last_mut().filter(|guess| !guess.bytes.is_empty()) {
                let left = guess.bytes.end - guess.bytes.start;
                let size = if left <= room + self.piece_size / 4 { left } else { room };
                parts.push(Part { bytes: guess.bytes.start..guess.bytes.start + size, ..*guess });
                guess.bytes.start += size;
                room = room.saturating_sub(size);
                continue;
            }
            let Some(expert) = self.guesses.waiting.pop_front() else { break };
            let Some(slot) = directory.admit(layer.in_pool, expert) else {
                self.guesses.waiting.clear();
                break;
            };
            self.guessed.push(Part { expert, slot, bytes: 0..layer.expert_size });
            contents.stats.guesses += 1;
        }
        if !parts.is_empty() {
            // SAFETY: the slots have just been taken.
            unsafe { self.upload(contents, layer, &parts, None, Point::REACHED, None) }?;
            self.mark_written(layer, &parts);
        }
        Ok(true)
    }

    /// Lets go of every slot, for another way into the cache. Gives the points from which they are free.
    /// Every fetch must have been released.
    pub fn hand_over(&mut self, contents: &mut Contents) -> Vec<Point> {
        self.guesses.settle(usize::MAX, |_| false);
        let guessed = std::mem::take(&mut self.guessed);
        self.drop_guesses(&mut contents.directories, guessed);
        let mut points = vec![self.express.submitted()];
        for Lease { pool, slots, done, .. } in self.leases.drain(..) {
            slots.into_iter().for_each(|slot| contents.directories[pool].release(slot));
            points.extend(done);
        }
        points
    }
}
