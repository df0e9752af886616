//! The steps that make a stream, use its weights in any order, and drop it.

use std::collections::BTreeSet;
use std::ops::Range;

use fastrand::Rng;
use sluice::{Device, ErrorKind, Stream, StreamConfig, Weight, WeightSlot};

use crate::gates::Event;
use crate::memory::{HostMemory, KINDS};
use crate::model::Access;
use crate::schedule::{BUFFERS, HOSTS, SPACE_SIZE, Schedule};
use crate::support::{self, noise};

const MOST_HELD: usize = 4;

pub struct Streams {
    current: Option<Live>,
    /// What each of `sources` holds, for good.
    bytes: Vec<u8>,
    sources: [HostMemory; KINDS.len()],
    /// The `ready` points given out, which the sources must outlive.
    arrivals: Vec<Event>,
}

struct Live {
    stream: Stream,
    weights: Vec<Range<usize>>,
    /// For each weight, how many of its first bytes have been requested since its last acquire.
    requested: Vec<u64>,
    next: usize,
    held: Vec<Held>,
    /// The gates behind all releases so far. A later weight may wait for any of them.
    gates: BTreeSet<usize>,
    /// Reads that only a host's point keeps from being overwritten.
    guarded_by_host: Vec<Event>,
}

impl Live {
    /// Extends what is requested of a weight to `end`, in ranges that overlap earlier ones.
    fn request(&mut self, index: usize, end: u64) {
        let known = self.requested[index];
        self.stream.request(index, &[known.min(end)..end, 0..known / 2]).unwrap();
        self.requested[index] = known.max(end);
    }
}

struct Held {
    index: usize,
    slot: WeightSlot,
    ready: Event,
    reads: Vec<Event>,
}

impl Streams {
    pub fn new(device: &Device, rng: &mut Rng) -> Self {
        let bytes = noise(rng.u64(..), SPACE_SIZE);
        let sources = KINDS.map(|kind| HostMemory::new(device, kind, &bytes));
        Self { current: None, bytes, sources, arrivals: Vec::new() }
    }

    pub fn take_arrivals(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.arrivals)
    }
}

impl Schedule<'_> {
    pub fn step_stream(&mut self) {
        let current = self.streams.current.take();
        // A failure must not drop the stream, which might never return.
        let mut live = std::mem::ManuallyDrop::new(current.unwrap_or_else(|| self.create_stream()));
        if self.rng.bool() {
            let index = self.rng.usize(..live.weights.len());
            let end = self.rng.u64(..=live.weights[index].len() as u64);
            live.request(index, end);
        }
        if self.rng.usize(..MOST_HELD) >= live.held.len() {
            self.acquire(&mut live);
        } else {
            self.release(&mut live);
        }
        self.streams.current = Some(std::mem::ManuallyDrop::into_inner(live));
    }

    /// Leaves weights held, gates closed and work in flight.
    pub fn drop_stream(&mut self) {
        let Some(live) = &self.streams.current else { return };
        // A dropped stream no longer waits for the host's points.
        live.guarded_by_host.iter().for_each(|read| self.gates.wait(read, &mut self.rng));
        self.streams.current = None;
    }

    fn create_stream(&mut self) -> Live {
        let (mut ranges, mut weights) = (Vec::new(), Vec::new());
        for _ in 0..self.rng.usize(1..12) {
            let size = self.random_size();
            let span = self.random_span(0..KINDS.len(), size);
            let data = self.streams.sources[span.space].slice(&span.range);
            weights.push(Weight::from(unsafe { &*data }));
            ranges.push(span.range);
        }
        let largest = weights.iter().map(|weight| weight.size).fold(1, u64::max);
        let budget =
            if self.rng.u8(..4) == 0 { largest } else { self.rng.u64(largest..4 * largest) };
        let mut config = StreamConfig::default();
        config.budget = Some(budget);
        config.ring_size = self.rng.bool().then(|| self.rng.u64(largest..=budget));
        config.no_resident = self.rng.bool();
        config.alignment = self.rng.bool().then(|| 1 << self.rng.u32(..13));
        config.on_demand = (0..weights.len()).filter(|_| self.rng.u8(..3) == 0).collect();
        let stream = unsafe { self.device.create_stream(&weights, &config) }.unwrap();
        let info = stream.info();
        assert!(info.ring_bytes + info.resident_bytes <= budget, "{info:?} exceeds {config:?}");
        Live {
            stream,
            requested: vec![0; ranges.len()],
            weights: ranges,
            next: 0,
            held: Vec::new(),
            gates: BTreeSet::new(),
            guarded_by_host: Vec::new(),
        }
    }

    fn acquire(&mut self, live: &mut Live) {
        let count = live.weights.len();
        let index = if self.rng.u8(..6) == 0 { self.rng.usize(..count) } else { live.next };
        // All of a weight is read, so it is requested whole or not at all.
        if live.requested[index] > 0 {
            live.request(index, live.weights[index].len() as u64);
        }
        let outcome = live.stream.acquire(index);
        if live.held.iter().any(|held| held.index == index) {
            support::refused(outcome, ErrorKind::InvalidState, "acquired already");
            return self.release(live);
        }
        if outcome.is_err() && !live.held.is_empty() {
            support::refused(outcome, ErrorKind::InvalidState, "does not fit");
            return self.release(live);
        }
        let slot = outcome.unwrap();
        live.requested[index] = 0;
        assert_eq!(slot.size, live.weights[index].len() as u64);
        let ready = Event { point: slot.ready, gates: live.gates.clone() };
        self.streams.arrivals.push(ready.clone());
        let mut held = Held { index, slot, ready, reads: Vec::new() };
        if self.rng.bool() {
            self.read(live, &mut held);
        }
        live.held.push(held);
        live.next = (index + 1) % count;
    }

    fn release(&mut self, live: &mut Live) {
        let mut held = live.held.swap_remove(self.rng.usize(..live.held.len()));
        if self.rng.u8(..4) != 0 {
            self.read(live, &mut held);
        }
        let mut after = self.gates.join(&held.reads);
        if self.rng.u8(..4) == 0 {
            live.guarded_by_host.push(after.clone());
            after = self.gates.add(after);
        }
        live.stream.release(held.index, after.point).unwrap();
        live.gates.extend(after.gates);
    }

    /// Moves the weight into one of the model's spaces, where it will be checked.
    fn read(&mut self, live: &Live, held: &mut Held) {
        let (device, slot, weight) = (self.device, &held.slot, live.weights[held.index].clone());
        let to = self.random_span(BUFFERS.start..HOSTS.end, weight.len());
        let mut hazards = self.model.hazards(&to, Access::Write);
        hazards.push(held.ready.clone());
        let after = self.after(hazards);
        let done = after.then(if HOSTS.contains(&to.space) {
            support::download(
                device,
                &slot.buffer,
                slot.offset as usize,
                self.host(&to),
                after.point,
            )
        } else {
            let (from, to) =
                ((&slot.buffer, slot.offset), (self.buffer(&to), to.range.start as u64));
            device.copy_from(to, device, from, slot.size, after.point).unwrap()
        });
        self.model.write(&to, &self.streams.bytes[weight], &done);
        held.reads.push(done);
    }
}
