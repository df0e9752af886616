//! Serves one fetch: from its ids to slots, and from those to copies.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::choices::{ChoiceReader, Choices};
use super::contents::Contents;
use super::guesser::Guesser;
use super::leases::Leases;
use super::pools::{Layer, Part, Pending, Pools};
use super::requests::Request;
use super::sender::{Delivery, Sender};
use super::types::ExpertsConfig;
use crate::error::Result;
use crate::gpu::Point;
use crate::order::Scheduler;
use crate::transfer::Transfers;

pub(super) enum Outcome {
    /// With the bytes that its misses took.
    Submitted(Choices, u64),
    /// Earlier fetches hold too many slots until at least one of these points is reached.
    Blocked(Vec<Point>),
}

/// The sender is first, so that its copies are done before anything that they use is dropped.
pub(super) struct Fetcher {
    pub sender: Sender,
    pub leases: Leases,
    pub guesser: Guesser,
    reader: ChoiceReader,
    scheduler: Arc<Scheduler>,
    pools: Arc<Pools>,
    keeps_experts: bool,
    /// Those of a request that is blocked.
    choices: Option<Choices>,
}

impl Fetcher {
    pub fn new(
        transfers: &Arc<Transfers>,
        pools: &Arc<Pools>,
        config: &ExpertsConfig,
        has_failed_read: Arc<AtomicBool>,
    ) -> Result<Self> {
        Ok(Self {
            sender: Sender::new(transfers, pools, has_failed_read)?,
            leases: Leases::default(),
            guesser: Guesser::new(transfers, pools),
            reader: ChoiceReader::new(&transfers.scheduler.gpu, pools, config.allows_padding),
            scheduler: transfers.scheduler.clone(),
            pools: pools.clone(),
            keeps_experts: !config.no_resident,
            choices: None,
        })
    }

    /// Submits all that the request needs. One that is blocked must come again before any other.
    ///
    /// # Safety
    /// The request must be due, and its memory be as [`super::Experts::fetch`] asks.
    pub unsafe fn serve(&mut self, contents: &mut Contents, request: &Request) -> Result<Outcome> {
        let (pools, index) = (self.pools.clone(), request.fetch.layer);
        let layer = &pools.layers[index];
        let mut choices = match self.choices.take() {
            Some(choices) => choices,
            // SAFETY: the caller's contract.
            None => unsafe { self.reader.read(&mut self.sender.urgent, request) }?,
        };
        self.leases.end_finished(&self.scheduler.gpu, &mut contents.directories)?;
        let spare = pools.slots_for(layer) as usize - choices.uses().len();
        let obstacles = self.leases.obstacles(layer.pool, spare);
        if !obstacles.is_empty() {
            self.choices = Some(choices);
            return Ok(Outcome::Blocked(obstacles));
        }
        if let Some(cause) = self.scheduler.why_void(request.after).or(choices.fault.take()) {
            self.scheduler.void_all(&request.points(), cause);
        }
        if contents.has_failed_read.load(Ordering::SeqCst) {
            // The rest of a guess must not go to a slot that has been taken from it.
            self.guesser.stop(contents, None);
            contents.recover_from_failed_read();
        }
        if request.is_first_turn() {
            contents.count_access(layer);
        }
        let (slots, parts) = self.take_slots(contents, index, &choices);
        if !request.fetch.hit_slots.is_null() {
            let numbers =
                choices.hit_slot_numbers(&self.sender.arrived_slots(layer, &slots, &parts));
            // SAFETY: the caller's contract.
            unsafe { self.sender.deliver_hits(request, &numbers) }?;
        }
        let (known_at, numbers) = (choices.known_at, &choices.slot_numbers(&slots));
        let delivery = Delivery { known_at, slots: &slots, parts: &parts, numbers };
        // SAFETY: the caller's contract.
        unsafe { self.sender.deliver(contents, request, &delivery) }?;
        self.leases.add(request.ready, layer.pool, slots);
        Ok(Outcome::Submitted(choices, parts.len() as u64 * layer.expert_size))
    }

    /// What can wait until a request's copies are on their way.
    pub fn learn(
        &mut self,
        contents: &mut Contents,
        request: &Request,
        choices: &Choices,
        sent: u64,
    ) {
        let (fetch, layer) = (&request.fetch, &self.pools.layers[request.fetch.layer]);
        if request.is_first_turn() {
            contents.directories[layer.pool].record(
                layer.in_pool,
                choices.all_uses(),
                fetch.tokens,
            );
        }
        contents.update_residents();
        if self.keeps_experts && request.share.as_ref().is_none_or(|share| share.ends_layer) {
            self.guesser.plan(contents, fetch, choices, sent);
        }
    }

    /// Holds a slot for each expert in use, and gives those with what they still lack.
    fn take_slots(
        &mut self,
        contents: &mut Contents,
        index: usize,
        choices: &Choices,
    ) -> (Vec<u32>, Vec<Part>) {
        let layer @ &Layer { pool, in_pool, expert_size, .. } = &self.pools.layers[index];
        let directory = &mut contents.directories[pool];
        // Hits are held first, so that making room for the misses cannot lose them.
        let found = choices.uses().iter().map(|&(expert, _)| directory.slot_of(in_pool, expert));
        let found: Vec<_> = found.collect();
        found.iter().flatten().for_each(|&slot| directory.hold(slot));
        let mut parts = self.guesser.stop(contents, Some((index, choices)));

        let (directory, mut misses) = (&mut contents.directories[pool], 0);
        let slot_for = |(&(expert, _), found): (&(u32, u32), Option<u32>)| {
            let slot = found.or_else(|| directory.admit(in_pool, expert));
            let slot = slot.expect("the fetches that hold slots have left room for this one");
            if found.is_none() || !self.keeps_experts {
                parts.push(Part { expert, slot, bytes: 0..expert_size });
                misses += 1;
            }
            slot
        };
        let slots = choices.uses().iter().zip(found).map(slot_for).collect();
        contents.count_uses(layer, choices.uses().len() as u64 - misses, misses);
        (slots, parts)
    }

    /// Lets go of every slot, for the matmul. Every fetch must have been released.
    pub fn hand_over(&mut self, contents: &mut Contents) -> Result<Pending> {
        self.sender.urgent.finish_staging()?;
        self.guesser.stop(contents, None);
        let reads = self.leases.end_all(&mut contents.directories);
        Ok(Pending { writes: self.sender.urgent.last_points(), reads })
    }
}
