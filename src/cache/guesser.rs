//! Sends guessed experts in pieces while the link is idle, and settles them once their router has chosen.

use std::sync::Arc;

use super::choices::Choices;
use super::contents::Contents;
use super::guesses::Guesses;
use super::pools::{Part, Pools};
use super::sender::Sender;
use super::types::ExpertFetch;
use crate::error::Result;
use crate::transfer::Transfers;

/// Guesses go in pieces, since a miss has to wait for those that are in the queue.
const MOST_GUESSES_IN_FLIGHT: usize = 2;
const SMALLEST_PIECE: u64 = 3 << 19;
const LARGEST_PIECE: u64 = 16 << 20;
/// A piece may take this share of what the last fetch sent.
const PIECES_IN_FETCH: u64 = 16;

pub(super) struct Guesser {
    transfers: Arc<Transfers>,
    pools: Arc<Pools>,
    guesses: Guesses,
    /// The guesses that hold slots, each with the bytes that are still to be sent.
    begun: Vec<Part>,
    piece_size: u64,
}

impl Guesser {
    pub fn new(transfers: &Arc<Transfers>, pools: &Arc<Pools>) -> Self {
        let (guesses, begun) = Default::default();
        Self {
            transfers: transfers.clone(),
            pools: pools.clone(),
            guesses,
            begun,
            piece_size: SMALLEST_PIECE,
        }
    }

    /// Lets go of the guesses' slots. Gives what the chosen ones still lack, and drops any other
    /// that is half sent. The caller must hold the slots of the chosen ones.
    pub fn stop(
        &mut self,
        contents: &mut Contents,
        chosen: Option<(usize, &Choices)>,
    ) -> Vec<Part> {
        let chosen = chosen.filter(|&(layer, _)| layer == self.guesses.layer);
        let mut lacking = Vec::new();
        for guess in self.begun.drain(..) {
            let directory = &mut contents.directories[self.pools.layers[self.guesses.layer].pool];
            let is_right = chosen.is_some_and(|(_, choices)| choices.has(guess.expert));
            contents.stats.right_guesses += u64::from(is_right);
            directory.release(guess.slot);
            match (guess.bytes.is_empty(), is_right) {
                (true, _) => {}
                (false, true) => lacking.push(guess),
                (false, false) => directory.forget(guess.slot),
            }
        }
        self.guesses.waiting.clear();
        lacking
    }

    /// Learns from a fetch that has sent `sent` bytes, and chooses what to send for the layer after
    /// it: by its scores, or else by earlier batches.
    pub fn plan(&mut self, contents: &Contents, fetch: &ExpertFetch, choices: &Choices, sent: u64) {
        self.guesses.settle(fetch.layer, |expert| choices.has(expert));
        self.piece_size = (sent / PIECES_IN_FETCH).clamp(SMALLEST_PIECE, LARGEST_PIECE);
        let Some(next) = self.pools.layers.get(fetch.layer + 1) else { return };
        let directory = &contents.directories[next.pool];
        self.guesses.layer = fetch.layer + 1;
        if choices.next_scores.is_empty() {
            self.guesses.waiting.extend(directory.likely(next.in_pool, fetch.tokens));
        } else {
            let is_absent = |expert| directory.slot_of(next.in_pool, expert).is_none();
            let rows = choices.next_scores.chunks(next.experts as usize);
            self.guesses.rank(rows, fetch.experts_per_token as usize, is_absent);
        }
    }

    /// Sends the next piece, if there is one and the queue is short enough.
    pub fn send_piece(&mut self, contents: &mut Contents, sender: &mut Sender) -> Result<bool> {
        let is_half_sent = self.begun.last().is_some_and(|guess| !guess.bytes.is_empty());
        if (self.guesses.waiting.is_empty() && !is_half_sent)
            || sender.urgent.is_staging()
            || sender.urgent.in_flight() >= MOST_GUESSES_IN_FLIGHT
        {
            return Ok(false);
        }
        let layer = &self.pools.layers[self.guesses.layer];
        let (directory, mut parts) = (&mut contents.directories[layer.pool], Vec::new());
        // A small rest goes with the piece before it.
        let mut room = self.piece_size;
        while room > self.piece_size / 4 {
            if let Some(guess) = self.begun.last_mut().filter(|guess| !guess.bytes.is_empty()) {
                let left = guess.bytes.end - guess.bytes.start;
                let size = if left <= room + self.piece_size / 4 { left } else { room };
                parts.push(Part { bytes: guess.bytes.start..guess.bytes.start + size, ..*guess });
                guess.bytes.start += size;
                room = room.saturating_sub(size);
                continue;
            }
            let Some(expert) = self.guesses.waiting.pop_front() else { break };
            // A miss would have to wait for the read, however wrong the guess.
            if !self
                .pools
                .addresses_of(layer, expert)
                .all(|it| self.transfers.sources.is_in_memory(it))
            {
                continue;
            }
            let Some(slot) = directory.admit(layer.in_pool, expert) else {
                self.guesses.waiting.clear();
                break;
            };
            self.begun.push(Part { expert, slot, bytes: 0..layer.expert_size });
            contents.stats.guesses += 1;
        }
        if !parts.is_empty() {
            sender.send_ahead(contents, layer, &parts)?;
        }
        Ok(true)
    }
}
