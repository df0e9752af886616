//! A host's calls to fetch and release: checked at once, and queued for the cache's thread.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use ash::vk::BufferUsageFlags as Usage;

use super::leases::Releases;
use super::pools::Pools;
use super::types::{ExpertFetch, Integers};
use crate::error::{Result, ensure, error};
use crate::gpu::{Gpu, Point};

/// The most ids in one fetch, gaps included.
const MOST_IDS: u64 = 1 << 22;

/// The experts that one turn of a batch is for.
#[derive(Clone)]
pub(super) struct Share {
    /// Their places among those in use, which rise.
    pub ranks: Range<usize>,
    /// The place of the fetch's first token in the host's batch, for messages.
    pub first_token: u64,
    /// Whether no further turn of the layer follows at once.
    pub ends_layer: bool,
}

#[derive(Clone)]
pub(super) struct Request {
    pub fetch: ExpertFetch,
    /// `None` for all experts in use. The others get the slot -1.
    pub share: Option<Share>,
    pub after: Point,
    /// What earlier matmuls may still be doing with any slot, or with the slot numbers.
    pub earlier: Vec<Point>,
    pub hits: Point,
    pub early: Point,
    pub ready: Point,
}

impl Request {
    /// Whether it is the first for its ids, which count once however many turns they take.
    pub fn is_first_turn(&self) -> bool {
        self.share.as_ref().is_none_or(|share| share.ranks.start == 0)
    }

    pub fn points(&self) -> [Point; 3] {
        [self.hits, self.early, self.ready]
    }

    /// The request is due once all of these are reached.
    pub fn awaited(&self) -> impl Iterator<Item = Point> {
        self.earlier.iter().copied().chain([self.after])
    }

    /// The first of them that is not.
    pub fn obstacle(&self, gpu: &Gpu) -> Result<Option<Point>> {
        for point in self.awaited() {
            if !gpu.is_reached(point)? {
                return Ok(Some(point));
            }
        }
        Ok(None)
    }
}

impl ExpertFetch {
    pub(super) fn id_count(&self) -> u64 {
        u64::from(self.tokens) * u64::from(self.experts_per_token)
    }

    pub(super) fn row_length(&self) -> u32 {
        self.ids_stride.max(self.experts_per_token)
    }

    /// The integers from the first id to the end of the last.
    pub(super) fn id_span(&self) -> u64 {
        let before_last = u64::from(self.tokens.saturating_sub(1)) * u64::from(self.row_length());
        (before_last + u64::from(self.experts_per_token)) * u64::from(self.tokens > 0)
    }

    /// `family` is that of the queue that copies.
    pub(super) fn check(&self, gpu: &Arc<Gpu>, family: u32, pools: &Pools) -> Result<()> {
        let (layer, per_token) = (pools.layer(self.layer)?, self.experts_per_token);
        ensure!(per_token > 0, InvalidArgument, "the number of experts for each token is 0");
        ensure!(
            self.ids_stride == 0 || self.ids_stride >= per_token,
            InvalidArgument,
            "a stride of {} ids is less than a token's {per_token}",
            self.ids_stride
        );
        ensure!(
            self.id_span() <= MOST_IDS,
            Unsupported,
            "{} ids are more than the {MOST_IDS} of one call; split the batch",
            self.id_span()
        );
        ensure!(
            self.early_tensors <= layer.tensors.len(),
            InvalidArgument,
            "{} tensors are to come early, and layer {} has {}",
            self.early_tensors,
            self.layer,
            layer.tensors.len()
        );
        ensure!(self.hit_slots.is_aligned(), InvalidArgument, "the hit slots are not aligned");
        ensure!(self.next_scores.is_aligned(), InvalidArgument, "the scores are not aligned");
        ensure!(
            self.next_scores.is_null() || self.layer + 1 < pools.layers.len(),
            InvalidArgument,
            "there are scores for the next layer, and layer {} is the last",
            self.layer
        );
        let ids = check_integers(gpu, family, &self.ids, self.id_span(), Usage::TRANSFER_SRC);
        ids.map_err(|cause| cause.within("ids"))?;
        let slots = check_integers(gpu, family, &self.slots, self.id_count(), Usage::TRANSFER_DST);
        slots.map_err(|cause| cause.within("slots"))
    }
}

fn check_integers(
    gpu: &Arc<Gpu>,
    family: u32,
    at: &Integers,
    count: u64,
    usage: Usage,
) -> Result<()> {
    match at {
        Integers::Mapped(pointer) => {
            ensure!(!pointer.is_null() || count == 0, InvalidArgument, "the pointer is NULL");
            ensure!(pointer.is_aligned(), InvalidArgument, "the address is not a multiple of 4");
            Ok(())
        }
        Integers::Buffer(buffer, offset) => {
            ensure!(
                offset.is_multiple_of(4),
                InvalidArgument,
                "offset {offset} is not a multiple of 4"
            );
            buffer.check_range(gpu, *offset, 4 * count, usage)?;
            buffer.check_open_to(family)
        }
    }
}

/// A fetch that has yet to be released.
struct Unreleased {
    layer: usize,
    ready: Point,
    /// The most experts that its ids can name.
    most_slots: u64,
}

pub(super) struct Requests {
    /// Those that have yet to be submitted, in order.
    pub waiting: VecDeque<Request>,
    pub releases: Releases,
    /// The last point that was given out, and the last that was submitted or signalled.
    pub last: Point,
    pub submitted: Point,
    unreleased: Vec<Unreleased>,
}

impl Requests {
    pub fn new(timeline: Point) -> Self {
        let (waiting, releases, unreleased) = Default::default();
        Self { waiting, releases, last: timeline, submitted: timeline, unreleased }
    }

    /// The ids are not known yet, so a fetch is refused if its worst case would not fit.
    pub fn add(
        &mut self,
        pools: &Pools,
        fetch: &ExpertFetch,
        share: Option<Share>,
        after: Point,
        earlier: Vec<Point>,
    ) -> Result<&Request> {
        let layer = &pools.layers[fetch.layer];
        let slots = u64::from(pools.slots_for(layer));
        let most_experts = share.as_ref().map_or(layer.experts as usize, |it| it.ranks.len());
        let most_slots = fetch.id_count().min(most_experts as u64);
        ensure!(
            most_slots <= slots,
            InvalidArgument,
            "the batch can name {most_slots} experts of layer {}, and the cache holds {slots}; split the batch or raise the budget",
            fetch.layer
        );
        let rivals = self.unreleased.iter().filter(|it| pools.layers[it.layer].pool == layer.pool);
        let held: u64 = rivals.map(|it| it.most_slots).sum();
        ensure!(
            held + most_slots <= slots,
            InvalidState,
            "earlier fetches can hold {held} of the {slots} slots, and this one needs up to {most_slots}; release one first"
        );
        let has_stages = (1..layer.tensors.len()).contains(&fetch.early_tensors);
        let hits = self.last.next();
        let early = if fetch.hit_slots.is_null() { hits } else { hits.next() };
        let ready = if has_stages { early.next() } else { early };
        self.last = ready;
        self.unreleased.push(Unreleased { layer: fetch.layer, ready, most_slots });
        self.waiting.push_back(Request {
            fetch: fetch.clone(),
            share,
            after,
            earlier,
            hits,
            early,
            ready,
        });
        Ok(&self.waiting[self.waiting.len() - 1])
    }

    /// Releases the layer's oldest fetch.
    pub fn release(&mut self, layer: usize, done: Point) -> Result<()> {
        let oldest = self.unreleased.iter().position(|it| it.layer == layer);
        let oldest =
            oldest.ok_or_else(|| error!(InvalidState, "layer {layer} has no fetch to release"));
        self.releases.insert(self.unreleased.remove(oldest?).ready.value(), done);
        Ok(())
    }

    pub fn has_unreleased(&self) -> bool {
        !self.unreleased.is_empty()
    }
}
