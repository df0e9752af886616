//! The way into the cache for Sluice's matmul, whose ids are known when it is called.
//!
//! The experts go in groups, hits first, so that one group is multiplied while the next arrives. A batch
//! may so use more experts than there are slots.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use super::contents::Contents;
use super::pools::{Layer, Part, Pending, Pools};
use crate::error::Result;
use crate::gpu::{Buffer, Point, keep_last};
use crate::order::{After, Transaction, end_of};
use crate::transfer::{Direction, Request, Transfers};

const LARGEST_GROUP: u64 = 64 << 20;
const FEWEST_GROUPS_IN_POOL: u64 = 8;
/// The latest groups of misses keep their slots, so that the next need not wait for their matmuls.
const GROUPS_IN_TRANSIT: usize = 2;

/// An expert on the GPU.
pub(crate) struct PlacedExpert<'a> {
    pub id: u64,
    pub buffer: &'a Buffer,
    pub offset: u64,
}

/// One matmul's use of a tensor.
pub(crate) struct TensorUse<'a> {
    pub tensor: usize,
    /// Each expert in use, rising, with the number of tokens that chose it.
    pub uses: &'a [(u32, u32)],
    pub tokens: u32,
}

/// The work on one slot that may not be done yet.
#[derive(Clone, Default)]
struct SlotWork {
    ready: Point,
    users: Vec<Point>,
}

pub(super) struct MatmulLoader {
    transfers: Arc<Transfers>,
    pools: Arc<Pools>,
    keeps_experts: bool,
    /// The pinned memory under the tensors, which the host may give up first.
    pinned: Arc<Vec<Buffer>>,
    /// For each pool and slot.
    work: Vec<Vec<SlotWork>>,
    /// Each with its pool.
    in_transit: VecDeque<(usize, Vec<Part>)>,
    uploads: Vec<Point>,
    reads: Vec<Point>,
    /// What earlier fetches may still be doing with any slot. Uploads wait for all of it, and
    /// matmuls for the writes.
    inherited: Pending,
}

impl MatmulLoader {
    pub fn new(transfers: &Arc<Transfers>, pools: &Arc<Pools>, keeps_experts: bool) -> Self {
        let weights = pools.tensors.iter().map(|tensor| tensor.weight);
        let pinned =
            weights.flat_map(|weight| transfers.sources.pinned_parts(weight.data, weight.size));
        let (in_transit, uploads, reads, inherited) = Default::default();
        Self {
            transfers: transfers.clone(),
            pools: pools.clone(),
            pinned: Arc::new(pinned.map(|(buffer, _)| buffer).collect()),
            work: pools.for_each_slot(SlotWork::default()),
            keeps_experts,
            in_transit,
            uploads,
            reads,
            inherited,
        }
    }

    pub fn inherit(&mut self, Pending { writes, reads }: Pending) {
        let (gpu, own) = (&self.transfers.scheduler.gpu, &mut self.inherited);
        for (points, more) in [(&mut own.writes, writes), (&mut own.reads, reads)] {
            points.extend(more);
            keep_last(points);
            points.retain(|&point| !gpu.is_reached(point).unwrap_or(false));
        }
    }

    /// Lets go of every slot, for a fetch. Gives the points from which they are filled and free.
    pub fn hand_over(&mut self, contents: &mut Contents) -> Vec<Point> {
        while self.end_oldest_group(contents) {}
        self.inherit(Pending::default());
        keep_last_unfinished(&self.transfers, &mut self.uploads);
        keep_last_unfinished(&self.transfers, &mut self.reads);
        [&self.uploads[..], &self.reads, &self.inherited.reads].concat()
    }

    pub fn is_idle(&self) -> bool {
        let lists = [&self.uploads, &self.reads, &self.inherited.reads];
        self.in_transit.is_empty() && lists.iter().all(|points| points.is_empty())
    }

    /// Brings the experts to the GPU. `read` gets each group, sorted by offset, with the points to wait
    /// for. It queues the matmul's jobs and gives their points in order. After a failure, none runs.
    pub fn load(
        &mut self,
        contents: &mut Contents,
        wanted: &TensorUse<'_>,
        mut read: impl FnMut(&[PlacedExpert<'_>], &[Point]) -> Result<Vec<Point>>,
    ) -> Result<()> {
        let (pools, scheduler) = (self.pools.clone(), self.transfers.scheduler.clone());
        let layer = &pools.layers[pools.layer_of(wanted.tensor)?];
        contents.recover_from_failed_read();
        while self.is_oldest_group_read() && self.end_oldest_group(contents) {}
        let (directory, mut hits, mut missing) =
            (&mut contents.directories[layer.pool], Vec::new(), VecDeque::new());
        for &(expert, _) in wanted.uses {
            let Some(slot) = directory.slot_of(layer.in_pool, expert) else {
                missing.push_back(expert);
                continue;
            };
            directory.hold(slot);
            // With `no_resident`, a hit keeps its slot but is sent again.
            let unsent = if self.keeps_experts { 0 } else { layer.expert_size };
            hits.push(Part { expert, slot, bytes: 0..unsent });
        }
        // A router's choice counts once, however many of the layer's tensors it is used for.
        if wanted.tensor == layer.tensors.start {
            directory.record(layer.in_pool, wanted.uses, wanted.tokens);
        }
        let kept = if self.keeps_experts { hits.len() } else { 0 } as u64;
        // With several groups, a transaction holds all jobs back, so that a late failure can cancel them.
        let mut transaction = None;
        while !hits.is_empty() || !missing.is_empty() {
            let are_hits = !hits.is_empty();
            let group = match are_hits {
                true => std::mem::take(&mut hits),
                false => self.admit_group(contents, layer, &mut missing),
            };
            let sent = self.send(contents, layer, &group);
            if sent.is_err() && !are_hits {
                let directory = &mut contents.directories[layer.pool];
                group.iter().for_each(|part| directory.release(part.slot));
                group.iter().for_each(|part| directory.forget(part.slot));
                return sent;
            }
            let read_group = |placed: &[PlacedExpert<'_>], ready: &[Point]| {
                let transaction = match &mut transaction {
                    Some(transaction) => transaction,
                    None if missing.is_empty() => return read(placed, ready).map(|it| end_of(&it)),
                    None => transaction.insert(Transaction::new(&scheduler)?),
                };
                let jobs = read(placed, &[ready, &[transaction.gate]].concat())?;
                transaction.add(&jobs);
                Ok(end_of(&jobs))
            };
            let outcome = sent.and_then(|()| self.read(wanted.tensor, layer, &group, read_group));
            if are_hits || outcome.is_err() {
                end_group(contents, layer.pool, &group);
            } else {
                self.in_transit.push_back((layer.pool, group));
            }
            if self.in_transit.len() > GROUPS_IN_TRANSIT {
                self.end_oldest_group(contents);
            }
            outcome?;
        }
        transaction.into_iter().for_each(Transaction::commit);
        contents.count_access(layer);
        contents.count_uses(layer, kept, wanted.uses.len() as u64 - kept);
        contents.update_residents();
        Ok(())
    }

    fn admit_group(
        &mut self,
        contents: &mut Contents,
        layer: &Layer,
        missing: &mut VecDeque<u32>,
    ) -> Vec<Part> {
        let share = u64::from(self.pools.slots_for(layer)) / FEWEST_GROUPS_IN_POOL;
        let (most, mut group) = (share.min(LARGEST_GROUP / layer.expert_size).max(1), Vec::new());
        while let Some(&expert) = missing.front().filter(|_| (group.len() as u64) < most) {
            if let Some(slot) = contents.directories[layer.pool].admit(layer.in_pool, expert) {
                group.push(Part { expert, slot, bytes: 0..layer.expert_size });
                missing.pop_front();
            } else if !self.end_oldest_group(contents) {
                break;
            }
        }
        assert!(!group.is_empty(), "a slot is free once every earlier group has ended");
        group
    }

    fn is_oldest_group_read(&self) -> bool {
        let is_reached = |&point| self.transfers.scheduler.gpu.is_reached(point).unwrap_or(false);
        self.in_transit.front().is_some_and(|(pool, group)| {
            self.work[*pool][group[0].slot as usize].users.iter().all(is_reached)
        })
    }

    fn end_oldest_group(&mut self, contents: &mut Contents) -> bool {
        let oldest = self.in_transit.pop_front();
        oldest.map(|(pool, group)| end_group(contents, pool, &group)).is_some()
    }

    fn read(
        &mut self,
        tensor: usize,
        layer: &Layer,
        group: &[Part],
        read: impl FnOnce(&[PlacedExpert<'_>], &[Point]) -> Result<Point>,
    ) -> Result<()> {
        let bank = &self.pools.banks[layer.pool][tensor - layer.tensors.start];
        let place = |part: &Part| PlacedExpert {
            id: part.expert.into(),
            buffer: &bank.buffer,
            offset: u64::from(part.slot) * bank.stride,
        };
        let mut placed: Vec<_> = group.iter().map(place).collect();
        placed.sort_unstable_by_key(|expert| expert.offset);
        let work = &mut self.work[layer.pool];
        let mut ready: Vec<_> = group.iter().map(|part| work[part.slot as usize].ready).collect();
        // Not `keep_last`: the matmul only becomes void if it waits for the failed upload's own point.
        let (scheduler, mut seen) = (&self.transfers.scheduler, HashSet::new());
        ready.retain(|&it| {
            seen.insert(it) && (!scheduler.is_done(it) || scheduler.why_void(it).is_some())
        });
        let done = read(&placed, &[&ready[..], &self.inherited.writes].concat())?;
        for part in group {
            let users = &mut work[part.slot as usize].users;
            keep_last_unfinished(&self.transfers, users);
            users.push(done);
        }
        note(&self.transfers, &mut self.reads, done);
        Ok(())
    }

    fn send(&mut self, contents: &mut Contents, layer: &Layer, group: &[Part]) -> Result<()> {
        if group.iter().all(|part| part.bytes.is_empty()) {
            return Ok(());
        }
        let (uploads, work) = (self.pools.uploads(layer, group), &mut self.work[layer.pool]);
        let users = group.iter().flat_map(|part| &work[part.slot as usize].users);
        let mut after: Vec<_> = users.copied().collect();
        keep_last_unfinished(&self.transfers, &mut after);
        after.extend(self.inherited.writes.iter().chain(&self.inherited.reads));
        let request = Request {
            owner: Some(self.pinned.clone() as _),
            reason: After::LastUsers,
            has_failed_read: Some(contents.has_failed_read.clone()),
            ..Request::new(Direction::Upload, &uploads, &after)
        };
        // SAFETY: the creator keeps the tensors valid and unchanged.
        let ready = unsafe { self.transfers.enqueue(&request) }?;
        for part in group {
            work[part.slot as usize] = SlotWork { ready, users: vec![ready] };
        }
        note(&self.transfers, &mut self.uploads, ready);
        contents.count_uploads(&uploads);
        Ok(())
    }

    /// Waits for the uploads that can finish without the host.
    pub fn wind_down(&self) {
        self.transfers.scheduler.wind_down(&self.uploads, &[]);
    }
}

fn end_group(contents: &mut Contents, pool: usize, group: &[Part]) {
    group.iter().for_each(|part| contents.directories[pool].release(part.slot));
}

/// For the points of Sluice's own jobs.
fn keep_last_unfinished(transfers: &Transfers, points: &mut Vec<Point>) {
    keep_last(points);
    points.retain(|&point| !transfers.scheduler.is_done(point));
}

/// Adds to a list of unfinished points, which is only pruned when it is full.
fn note(transfers: &Transfers, points: &mut Vec<Point>, point: Point) {
    if points.len() == points.capacity() {
        points.retain(|&point| !transfers.scheduler.is_done(point));
        points.reserve(points.len());
    }
    points.push(point);
}
