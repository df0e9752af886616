//! The host's points, and which of them each piece of work is stuck behind.

use std::collections::BTreeSet;

use fastrand::Rng;
use sluice::{Device, Point};

use crate::support::{Gate, LONG};

/// A point, with every gate that may have to open before it is reached.
#[derive(Clone, Default)]
pub struct Event {
    pub point: Point,
    pub gates: BTreeSet<usize>,
}

impl Event {
    /// The end of work that was ordered after this event.
    pub fn then(&self, point: Point) -> Self {
        Self { point, gates: self.gates.clone() }
    }
}

pub struct Gates<'a> {
    device: &'a Device,
    all: Vec<Gate>,
    /// Each closed gate, and the earlier work that the host awaits before it opens that gate.
    closed: Vec<(usize, Event)>,
}

impl<'a> Gates<'a> {
    pub fn new(device: &'a Device) -> Self {
        Self { device, all: Vec::new(), closed: Vec::new() }
    }

    /// A new gate, which opens some time after `condition`.
    pub fn add(&mut self, condition: Event) -> Event {
        let (number, gate) = (self.all.len(), Gate::new(self.device));
        let event = Event { point: gate.at(1), gates: [number].into() };
        self.all.push(gate);
        self.closed.push((number, condition));
        event
    }

    pub fn join(&self, events: &[Event]) -> Event {
        let point = match events {
            [] => Point::REACHED,
            [only] => only.point,
            _ => self.device.join(&events.iter().map(|e| e.point).collect::<Vec<_>>()).unwrap(),
        };
        Event { point, gates: events.iter().flat_map(|event| &event.gates).copied().collect() }
    }

    /// Opens only the gates that the event needs: the others must not hold it up.
    pub fn clear_way(&mut self, event: &Event, rng: &mut Rng) {
        while let Some(gate) = self.take_closed(rng, |number| event.gates.contains(&number)) {
            self.open(gate, rng);
        }
    }

    pub fn wait(&mut self, event: &Event, rng: &mut Rng) {
        self.clear_way(event, rng);
        self.device.wait(event.point, LONG).unwrap();
    }

    /// Whether there was a gate to open.
    pub fn open_any(&mut self, rng: &mut Rng) -> bool {
        self.take_closed(rng, |_| true).map(|gate| self.open(gate, rng)).is_some()
    }

    fn take_closed(
        &mut self,
        rng: &mut Rng,
        fits: impl Fn(usize) -> bool,
    ) -> Option<(usize, Event)> {
        rng.shuffle(&mut self.closed);
        let index = self.closed.iter().position(|&(number, _)| fits(number))?;
        Some(self.closed.swap_remove(index))
    }

    fn open(&mut self, (number, condition): (usize, Event), rng: &mut Rng) {
        self.wait(&condition, rng);
        self.all[number].open(1);
    }
}
