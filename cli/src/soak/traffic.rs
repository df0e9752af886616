//! One thread's mix of streams and plain uploads.

use anyhow::Result;
use fastrand::Rng;
use sluice::{Buffer, Device, Point, Region, StreamConfig, Weight};

use super::checker::{Checker, Part};
use super::leg::Leg;

const UPLOAD_TARGETS: usize = 3;
const MOST_REGIONS: usize = 12;

pub struct Sender {
    /// The size of the ring, of each target, and so of the largest transfer.
    largest: usize,
    /// Each with the point from which it may be overwritten.
    targets: Vec<(Buffer, Point)>,
    checker: Checker,
    streams_next: bool,
    rng: Rng,
}

impl Sender {
    pub fn new(device: &Device, largest: usize, mut rng: Rng) -> Result<Self> {
        let zeros = vec![0; largest];
        let target = |_| {
            let buffer = device.create_buffer(largest as u64)?;
            // A buffer may be in host memory, and resident only once it is written.
            device.write(&buffer, 0, &zeros, Point::REACHED)?;
            Ok((buffer, Point::REACHED))
        };
        Ok(Self {
            largest,
            targets: (0..UPLOAD_TARGETS).map(target).collect::<Result<_>>()?,
            checker: Checker::new(device, largest, rng.fork())?,
            streams_next: rng.bool(),
            rng,
        })
    }

    /// Sends until the leg is over, and returns once every byte of that has been compared.
    pub fn run(&mut self, leg: &Leg<'_>) -> Result<()> {
        while !leg.is_over() {
            if self.streams_next {
                self.stream(leg)?;
            } else {
                for turn in (0..self.rng.usize(50..150)).take_while(|_| !leg.is_over()) {
                    self.upload(leg, turn % UPLOAD_TARGETS)?;
                }
            }
            self.streams_next = !self.streams_next;
        }
        self.checker.drain(leg)
    }

    /// Makes a stream, takes it through a few passes, and drops it with work in flight.
    fn stream(&mut self, leg: &Leg<'_>) -> Result<()> {
        let count = self.rng.usize(20..60);
        let mut sizes: Vec<_> = (0..count).map(|_| self.odd_size(self.largest / 3)).collect();
        // Two weights fill the ring, so that none ever finds its own bytes from the pass before.
        sizes.extend([self.largest; 2]);
        self.rng.shuffle(&mut sizes);
        let excerpts: Vec<_> = sizes.iter().map(|&n| leg.pool.pick(n, &mut self.rng)).collect();
        let weights: Vec<_> = excerpts.iter().map(|&e| Weight::from(leg.pool.bytes(e))).collect();
        let mut config = StreamConfig::default();
        config.budget = Some(self.largest as u64);
        config.no_resident = true;
        // SAFETY: the pool never changes, and is freed only after the device's work has ended.
        let stream = unsafe { leg.device.create_stream(&weights, &config) }?;

        let visits = excerpts.iter().enumerate().cycle().take(sizes.len() * self.rng.usize(2..8));
        for (index, &expected) in visits.take_while(|_| !leg.is_over()) {
            let slot = stream.acquire(index)?;
            let part = Part { buffer: &slot.buffer, offset: slot.offset, expected };
            let read = self.checker.check(leg, "a streamed weight", &[part], slot.ready)?;
            stream.release(index, read)?;
        }
        Ok(())
    }

    /// One call, with one region or a batch of them.
    fn upload(&mut self, leg: &Leg<'_>, target: usize) -> Result<()> {
        let count = if self.rng.bool() { 1 } else { self.rng.usize(2..=MOST_REGIONS) };
        let share = self.largest / count;
        let (buffer, writable) = self.targets[target].clone();
        let part = |number| {
            let size = self.odd_size(share);
            let offset = (number * share + self.rng.usize(..=share - size)) as u64;
            Part { buffer: &buffer, offset, expected: leg.pool.pick(size, &mut self.rng) }
        };
        let parts: Vec<_> = (0..count).map(part).collect();
        let region = |&Part { offset, expected, .. }: &Part<'_>| {
            let host = leg.pool.bytes(expected).as_ptr().cast_mut();
            Region { buffer: &buffer, offset, host, size: expected.size as u64 }
        };
        let regions: Vec<_> = parts.iter().map(region).collect();
        // SAFETY: the pool never changes, and is freed only after the device's work has ended.
        let sent = unsafe { leg.device.upload(&regions, writable) }?;
        self.targets[target].1 = self.checker.check(leg, "an upload", &parts, sent)?;
        Ok(())
    }

    /// At most `limit`. Most are large, to keep the link busy, and the rest of any magnitude.
    fn odd_size(&mut self, limit: usize) -> usize {
        let shift = if self.rng.u8(..4) == 0 { self.rng.u32(..limit.ilog2()) } else { 0 };
        self.rng.usize(..limit >> shift) | 1
    }
}
