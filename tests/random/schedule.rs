//! One thread's memory, and the loop that chooses its steps.

use std::ops::Range;

use fastrand::Rng;
use sluice::{Buffer, Device};

use crate::gates::{Event, Gates};
use crate::memory::{HostMemory, KINDS};
use crate::model::{Access, Model, Span};
use crate::streams::Streams;
use crate::support::{self, LONG, NOW, noise};

/// Larger than all of the staging memory, and odd.
pub const SPACE_SIZE: usize = (5 << 18) + 3;
/// The model's spaces that are buffers, and those that are host memory.
pub const BUFFERS: Range<usize> = 0..3;
pub const HOSTS: Range<usize> = BUFFERS.end..BUFFERS.end + KINDS.len();

/// Rounds are short, so that wrong bytes are seldom overwritten before they are seen.
const STEPS_IN_ROUND: usize = 50;
const ROUNDS: usize = 5;

pub struct Schedule<'a> {
    pub device: &'a Device,
    pub rng: Rng,
    pub model: Model,
    pub streams: Streams,
    pub gates: Gates<'a>,
    buffers: Vec<Buffer>,
    hosts: Vec<HostMemory>,
}

impl<'a> Schedule<'a> {
    pub fn new(device: &'a Device, mut rng: Rng) -> Self {
        let spaces: Vec<_> = (0..HOSTS.end).map(|_| noise(rng.u64(..), SPACE_SIZE)).collect();
        let host = |(kind, bytes): (_, &Vec<u8>)| HostMemory::new(device, kind, bytes);
        Self {
            buffers: spaces[BUFFERS].iter().map(|bytes| support::filled(device, bytes)).collect(),
            hosts: KINDS.into_iter().zip(&spaces[HOSTS]).map(host).collect(),
            model: Model::new(spaces),
            streams: Streams::new(device, &mut rng),
            gates: Gates::new(device),
            device,
            rng,
        }
    }

    pub fn run(&mut self) {
        for _ in 0..ROUNDS {
            (0..STEPS_IN_ROUND).for_each(|_| self.step());
            self.check_everything();
        }
        self.drop_stream();
        self.check_everything();
    }

    fn step(&mut self) {
        match self.rng.u8(..100) {
            0..15 => self.upload(),
            15..30 => self.download(),
            30..38 => self.copy(),
            38..42 => _ = self.gates.open_any(&mut self.rng),
            42..44 => self.flush(),
            44..47 => self.check_host_range(),
            47..50 => self.overwrite_host_range(),
            50..52 => self.drop_stream(),
            _ => self.step_stream(),
        }
    }

    pub fn buffer(&self, span: &Span) -> &Buffer {
        &self.buffers[span.space]
    }

    pub fn host(&self, span: &Span) -> *mut [u8] {
        self.hosts[span.space - HOSTS.start].slice(&span.range)
    }

    pub fn random_size(&mut self) -> usize {
        match self.rng.u8(..10) {
            0 => 0,
            1..3 => self.rng.usize(1..70),
            3..5 => self.rng.usize(..20_000),
            5..9 => self.rng.usize(..SPACE_SIZE / 3),
            _ => self.rng.usize(SPACE_SIZE / 2..=SPACE_SIZE),
        }
    }

    pub fn random_span(&mut self, spaces: Range<usize>, size: usize) -> Span {
        let start = match self.rng.u8(..8) {
            0 => 0,
            1 => SPACE_SIZE - size,
            2 => self.rng.usize(..=SPACE_SIZE - size) & !0xfff,
            _ => self.rng.usize(..=SPACE_SIZE - size),
        };
        Span { space: self.rng.usize(spaces), range: start..start + size }
    }

    /// One event for all of `hazards`, now and then behind a new gate too.
    pub fn after(&mut self, mut hazards: Vec<Event>) -> Event {
        if self.rng.u8(..6) == 0 {
            hazards.push(self.gates.add(Event::default()));
        }
        self.gates.join(&hazards)
    }

    /// Waits until the host may access a random range of its memory.
    fn claim_host_range(&mut self, access: Access) -> Span {
        let size = self.random_size();
        let span = self.random_span(HOSTS, size);
        for hazard in self.model.hazards(&span, access) {
            self.gates.wait(&hazard, &mut self.rng);
        }
        span
    }

    fn check_host_range(&mut self) {
        let span = self.claim_host_range(Access::Read);
        self.model.assert_holds(&span, unsafe { &*self.host(&span) });
    }

    /// Shows up an upload that reads its source after it is done.
    fn overwrite_host_range(&mut self) {
        let span = self.claim_host_range(Access::Write);
        let bytes = noise(self.rng.u64(..), span.range.len());
        unsafe { &mut *self.host(&span) }.copy_from_slice(&bytes);
        self.model.write(&span, &bytes, &Event::default());
    }

    fn flush(&mut self) {
        let size = self.random_size();
        let span = self.random_span(BUFFERS, size);
        let event = self.gates.join(&self.model.hazards(&span, Access::Write));
        self.gates.clear_way(&event, &mut self.rng);
        self.device.flush(event.point, LONG).unwrap();
    }

    fn check_everything(&mut self) {
        while self.gates.open_any(&mut self.rng) {}
        for event in self.model.take_pending().iter().chain(&self.streams.take_arrivals()) {
            self.gates.wait(event, &mut self.rng);
        }
        let whole = |space| Span { space, range: 0..SPACE_SIZE };
        for span in HOSTS.map(whole) {
            self.model.assert_holds(&span, unsafe { &*self.host(&span) });
        }
        for span in BUFFERS.map(whole) {
            self.model
                .assert_holds(&span, &support::contents(self.device, self.buffer(&span), NOW));
        }
    }
}
