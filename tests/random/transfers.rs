//! The steps that upload, download and copy.

use std::ops::Range;

use sluice::Point;

use crate::model::{Access, Span};
use crate::schedule::{BUFFERS, HOSTS, Schedule};
use crate::support::region;

struct Move {
    from: Span,
    to: Span,
}

impl Schedule<'_> {
    pub fn upload(&mut self) {
        let moves = self.random_batch(HOSTS, BUFFERS);
        self.perform(&moves, |this, after| {
            let to_region =
                |m: &Move| region(this.buffer(&m.to), m.to.range.start, this.host(&m.from));
            let regions: Vec<_> = moves.iter().map(to_region).collect();
            unsafe { this.device.upload(&regions, after) }
        });
    }

    pub fn download(&mut self) {
        let moves = self.random_batch(BUFFERS, HOSTS);
        self.perform(&moves, |this, after| {
            let to_region =
                |m: &Move| region(this.buffer(&m.from), m.from.range.start, this.host(&m.to));
            let regions: Vec<_> = moves.iter().map(to_region).collect();
            unsafe { this.device.download(&regions, after) }
        });
    }

    pub fn copy(&mut self) {
        let copy = self.random_move(BUFFERS, BUFFERS);
        if !copy.from.overlaps(&copy.to) {
            self.perform(std::slice::from_ref(&copy), |this, after| {
                let end = |span| (this.buffer(span), span.range.start as u64);
                let size = copy.to.range.len() as u64;
                this.device.copy_from(end(&copy.to), this.device, end(&copy.from), size, after)
            });
        }
    }

    fn random_move(&mut self, from: Range<usize>, to: Range<usize>) -> Move {
        let size = self.random_size();
        Move { from: self.random_span(from, size), to: self.random_span(to, size) }
    }

    /// No two of them write the same bytes, which a call refuses.
    fn random_batch(&mut self, from: Range<usize>, to: Range<usize>) -> Vec<Move> {
        let mut moves = Vec::<Move>::new();
        for _ in 0..if self.rng.u8(..3) == 0 { self.rng.usize(..8) } else { 1 } {
            let next = self.random_move(from.clone(), to.clone());
            if !moves.iter().any(|earlier| earlier.to.overlaps(&next.to)) {
                moves.push(next);
            }
        }
        moves
    }

    fn perform(&mut self, moves: &[Move], call: impl Fn(&Self, Point) -> sluice::Result<Point>) {
        let mut hazards = Vec::new();
        for Move { from, to } in moves {
            hazards.extend(self.model.hazards(from, Access::Read));
            hazards.extend(self.model.hazards(to, Access::Write));
        }
        let after = self.after(hazards);
        let done = after.then(call(self, after.point).unwrap());
        moves.iter().for_each(|Move { from, to }| self.model.copy(from, to, &done));
    }
}
