//! What every byte would hold if calls ran one by one, and the least order that makes it so.

use std::ops::Range;

use crate::gates::Event;

/// A range of one of the model's spaces, each of which is a buffer or some host memory.
#[derive(Clone, Debug)]
pub struct Span {
    pub space: usize,
    pub range: Range<usize>,
}

impl Span {
    pub fn overlaps(&self, other: &Self) -> bool {
        self.space == other.space
            && self.range.start.max(other.range.start) < self.range.end.min(other.range.end)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

pub struct Model {
    spaces: Vec<Vec<u8>>,
    /// The accesses that may not have ended.
    pending: Vec<(Span, Access, Event)>,
}

impl Model {
    pub fn new(spaces: Vec<Vec<u8>>) -> Self {
        Self { spaces, pending: Vec::new() }
    }

    pub fn bytes(&self, span: &Span) -> &[u8] {
        &self.spaces[span.space][span.range.clone()]
    }

    /// What an access must come after: only two reads of the same bytes may run together.
    pub fn hazards(&self, span: &Span, access: Access) -> Vec<Event> {
        let conflicts = self.pending.iter().filter(|(other, earlier, _)| {
            span.overlaps(other) && (access, *earlier) != (Access::Read, Access::Read)
        });
        conflicts.map(|(_, _, done)| done.clone()).collect()
    }

    pub fn write(&mut self, span: &Span, bytes: &[u8], done: &Event) {
        self.spaces[span.space][span.range.clone()].copy_from_slice(bytes);
        self.pending.push((span.clone(), Access::Write, done.clone()));
    }

    pub fn copy(&mut self, from: &Span, to: &Span, done: &Event) {
        let bytes = self.bytes(from).to_vec();
        self.write(to, &bytes, done);
        self.pending.push((from.clone(), Access::Read, done.clone()));
    }

    /// Forgets the pending accesses. The caller must wait for them.
    pub fn take_pending(&mut self) -> Vec<Event> {
        self.pending.drain(..).map(|(_, _, done)| done).collect()
    }

    #[track_caller]
    pub fn assert_holds(&self, span: &Span, found: &[u8]) {
        let expected = self.bytes(span);
        if found != expected {
            let first = found.iter().zip(expected).position(|(a, b)| a != b);
            panic!("{span:?} differs from the model, first at {first:?} from its start");
        }
    }
}
