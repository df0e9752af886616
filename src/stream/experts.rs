//! Sends experts when a router has chosen them, and keeps the recently used ones.

use std::cmp::Reverse;
use std::sync::Arc;

use parking_lot::Mutex;

use super::holes::{ALIGNMENT, Holes, Taken};
use super::layout::split;
use super::residents::{Resident, Residents};
use super::ring::Place;
use super::types::{ExpertStats, ExpertTensor, ExpertsConfig};
use crate::error::{Result, ensure, error};
use crate::gpu::{Buffer, Placement, Point};
use crate::order::{After, Draft, Scheduler, end_of};
use crate::transfer::{Direction, Mover, Region, Request, host_range};

const DEFAULT_BUDGET: u64 = 256 << 20;
/// A call's experts go in waves, so that one is multiplied while the next arrives.
const LARGEST_WAVE: u64 = 64 << 20;
const FEWEST_WAVES_IN_BUDGET: u64 = 8;

/// Tensors of experts in host memory, and the GPU memory that those in use pass through.
pub struct Experts {
    mover: Arc<Mover>,
    tensors: Vec<ExpertTensor>,
    buffers: Vec<Buffer>,
    /// The pinned memory under the tensors, which the host may give up first.
    pinned: Arc<Vec<Buffer>>,
    keeps_experts: bool,
    state: Mutex<State>,
}

/// An expert on the GPU.
pub(crate) struct PlacedExpert<'a> {
    pub id: u64,
    pub buffer: &'a Buffer,
    pub offset: u64,
}

struct State {
    holes: Holes<Point>,
    residents: Residents,
    uploads: Vec<Point>,
    stats: ExpertStats,
}

impl State {
    fn wave_size(&self) -> u64 {
        LARGEST_WAVE.min(self.stats.gpu_bytes / FEWEST_WAVES_IN_BUDGET)
    }
}

/// The experts for one submission.
#[derive(Default)]
struct Wave {
    experts: Vec<Resident>,
    /// Room for those that have yet to be sent, with the id of the first in each.
    to_send: Vec<(u64, Taken<Point>)>,
}

impl Experts {
    /// # Safety
    /// See [`crate::Device::create_experts`].
    pub(crate) unsafe fn new(
        mover: &Arc<Mover>,
        tensors: &[ExpertTensor],
        config: &ExpertsConfig,
    ) -> Result<Self> {
        mover.scheduler.check_usable()?;
        let gpu = &mover.scheduler.gpu;
        let (mut pinned, mut largest, mut useful) = (Vec::new(), 0, 0u64);
        for (index, tensor) in tensors.iter().enumerate() {
            let ExpertTensor { weight, expert_count } = *tensor;
            host_range(weight.data, weight.size)
                .map_err(|e| e.within(format_args!("tensor {index}")))?;
            ensure!(
                expert_count > 0 && weight.size > 0 && weight.size.is_multiple_of(expert_count),
                InvalidArgument,
                "tensor {index} cannot have {expert_count} experts in {} bytes",
                weight.size
            );
            let (size, limit) = (tensor.expert_size(), config.budget.unwrap_or(u64::MAX));
            for (what, limit) in
                [("budget", limit), ("device's largest buffer", gpu.limits.max_allocation)]
            {
                ensure!(
                    size <= limit,
                    InvalidArgument,
                    "an expert of tensor {index} takes {size} bytes, more than the {what} of {limit}"
                );
            }
            largest = largest.max(size);
            useful = useful
                .saturating_add(size.next_multiple_of(ALIGNMENT).saturating_mul(expert_count));
            pinned.extend(
                mover.pinned_parts(weight.data, weight.size).into_iter().map(|part| part.0),
            );
        }
        let size = config.budget.unwrap_or(DEFAULT_BUDGET.max(2 * largest)).min(useful);
        let sizes =
            if size == 0 { Vec::new() } else { split(size, largest, gpu.limits.max_allocation) };
        let buffers = sizes.iter().map(|&size| Buffer::allocate(gpu, size, Placement::DeviceExact));
        let buffers = buffers.collect::<Result<_>>();
        let stats = ExpertStats { gpu_bytes: sizes.iter().sum(), ..ExpertStats::default() };
        let (residents, uploads) = Default::default();
        Ok(Self {
            mover: mover.clone(),
            tensors: tensors.to_vec(),
            buffers: buffers.map_err(|e| e.within("the experts' budget does not fit; lower it"))?,
            pinned: Arc::new(pinned),
            keeps_experts: !config.no_resident,
            state: Mutex::new(State { holes: Holes::new(&sizes), residents, uploads, stats }),
        })
    }

    /// What has been sent and saved so far.
    pub fn stats(&self) -> Result<ExpertStats> {
        self.mover.scheduler.check_usable()?;
        Ok(self.state.lock().stats)
    }

    pub(crate) fn belongs_to(&self, scheduler: &Arc<Scheduler>) -> bool {
        Arc::ptr_eq(&self.mover.scheduler, scheduler)
    }

    pub(crate) fn tensor(&self, index: usize) -> Result<&ExpertTensor> {
        let count = self.tensors.len();
        let missing =
            || error!(InvalidArgument, "there is no tensor {index}; the experts have {count}");
        self.tensors.get(index).ok_or_else(missing)
    }

    /// Brings the experts `ids`, which rise, to the GPU. `read` gets each wave in the order of its
    /// places, with the points to wait for, and gives the chain of jobs that read them.
    /// After a failure, no wave is read.
    pub(crate) fn lend(
        &self,
        tensor: usize,
        ids: &[u64],
        mut read: impl FnMut(&[PlacedExpert<'_>], &[Point]) -> Result<Vec<Point>>,
    ) -> Result<()> {
        let (state, size) = (&mut *self.state.lock(), self.tensors[tensor].expert_size());
        let (mut wave, mut missing) = (Wave::default(), Vec::new());
        state.residents.begin_call(tensor);
        // All that are resident go first, so that making room for the rest cannot lose them.
        for &id in ids {
            match state.residents.take(tensor, id) {
                Some(resident) => wave.experts.push(resident),
                None => missing.push(id),
            }
        }
        let (hits, misses) = (wave.experts.len() as u64, missing.len() as u64);
        let most = (state.wave_size() / size).max(1);
        let (mut missing, mut draft) = (&missing[..], None);
        loop {
            let mut left = most;
            while let Some(run) = first_run(missing, left) {
                let Some(room) = self.make_room(state, size, run.len() as u64) else { break };
                (missing, left) = (&missing[room.count as usize..], left - room.count);
                wave.to_send.push((run[0], room));
            }
            let is_last = missing.is_empty();
            self.run_wave(state, tensor, std::mem::take(&mut wave), |placed, ready| {
                let draft = match &mut draft {
                    Some(draft) => draft,
                    None if is_last => return read(placed, ready).map(|jobs| end_of(&jobs)),
                    None => draft.insert(Draft::new(&self.mover.scheduler)?),
                };
                let jobs = read(placed, &[ready, &[draft.gate]].concat())?;
                draft.add(&jobs);
                Ok(end_of(&jobs))
            })?;
            if is_last {
                break;
            }
        }
        draft.into_iter().for_each(Draft::commit);
        state.stats.hits += hits;
        state.stats.misses += misses;
        state.stats.saved_bytes += self.tensors[tensor].weight.size - misses * size;
        Ok(())
    }

    /// Room for up to `count` experts. There is none only while the wave holds some.
    fn make_room(&self, state: &mut State, size: u64, count: u64) -> Option<Taken<Point>> {
        loop {
            let is_last_try = state.residents.is_empty();
            if state.holes.bytes >= size * count || is_last_try {
                let room = state.holes.take(size, count);
                if room.is_some() || is_last_try {
                    return room;
                }
            }
            let in_transit = 2 * state.wave_size().max(size);
            let Resident { place, size, users, .. } = state.residents.evict(in_transit)?;
            self.give_back(state, place, size, &users);
        }
    }

    fn give_back(&self, state: &mut State, place: Place, size: u64, users: &[Point]) {
        state.holes.give_back(place, size, users, |points| self.keep_last_unfinished(points));
    }

    /// A point implies the earlier ones on its timeline, so calls that pile up leave a short list.
    fn keep_last_unfinished(&self, points: &mut Vec<Point>) {
        points.sort_unstable_by_key(|point| (point.raw(), Reverse(point.value)));
        points.dedup_by_key(|point| point.raw());
        points.retain(|&point| !self.mover.scheduler.is_done(point));
    }

    fn run_wave(
        &self,
        state: &mut State,
        tensor: usize,
        mut wave: Wave,
        read: impl FnOnce(&[PlacedExpert<'_>], &[Point]) -> Result<Point>,
    ) -> Result<()> {
        let done = self.send(state, tensor, &mut wave).and_then(|()| {
            wave.experts.sort_unstable_by_key(|expert| expert.place);
            let mut ready: Vec<_> = wave.experts.iter().map(|expert| expert.ready).collect();
            ready.dedup();
            let placed = |&Resident { id, place: (buffer, offset), .. }| PlacedExpert {
                id,
                buffer: &self.buffers[buffer],
                offset,
            };
            read(&wave.experts.iter().map(placed).collect::<Vec<_>>(), &ready)
        });
        for mut expert in wave.experts {
            self.keep_last_unfinished(&mut expert.users);
            expert.users.extend(done.as_ref().ok());
            state.residents.put(expert, self.keeps_experts);
        }
        done.map(drop)
    }

    /// Starts the wave's upload, and adds those experts to it.
    fn send(&self, state: &mut State, tensor: usize, wave: &mut Wave) -> Result<()> {
        if wave.to_send.is_empty() {
            return Ok(());
        }
        let (data, size) = (self.tensors[tensor].weight.data, self.tensors[tensor].expert_size());
        let region = |(first, room): &(u64, Taken<Point>)| Region {
            buffer: &self.buffers[room.place.0],
            offset: room.place.1,
            host: data.wrapping_add((first * size) as usize).cast_mut(),
            size: room.count * size,
        };
        let regions: Vec<_> = wave.to_send.iter().map(region).collect();
        let mut after: Vec<_> =
            wave.to_send.iter().flat_map(|(_, room)| &room.after).copied().collect();
        after.dedup();
        let owner = Some(self.pinned.clone() as _);
        let request = Request {
            owner,
            reason: After::LastUsers,
            ..Request::new(Direction::Upload, &regions, &after)
        };
        // SAFETY: the creator keeps the tensors valid and unchanged.
        let sent = unsafe { self.mover.enqueue(&request) };
        for (first, Taken { place: (buffer, offset), count, after }) in wave.to_send.drain(..) {
            let Ok(ready) = sent else {
                self.give_back(state, (buffer, offset), count * size, &after);
                continue;
            };
            state.stats.copies += 1;
            state.stats.sent_bytes += count * size;
            wave.experts.extend((0..count).map(|step| {
                let (id, place) = (first + step, (buffer, offset + step * size));
                Resident { tensor, id, place, size, ready, users: vec![ready] }
            }));
        }
        if state.uploads.len() == state.uploads.capacity() {
            state.uploads.retain(|&upload| !self.mover.scheduler.is_done(upload));
            state.uploads.reserve(state.uploads.len());
        }
        sent.map(|ready| state.uploads.push(ready))
    }
}

/// The first ids, up to `most`, as far as they are consecutive.
fn first_run(ids: &[u64], most: u64) -> Option<&[u64]> {
    ids[..ids.len().min(most as usize)].chunk_by(|a, b| a + 1 == *b).next()
}

impl Drop for Experts {
    fn drop(&mut self) {
        if self.mover.scheduler.gpu.process.is_current() {
            self.mover.scheduler.wind_down(&self.state.get_mut().uploads, &[]);
        }
    }
}
