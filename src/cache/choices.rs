//! Reads a router's ids, and counts the experts that they name.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use ash::vk;

use super::pools::Pools;
use super::requests::Request;
use super::types::{ExpertFetch, Integers};
use crate::error::{Error, Result, error};
use crate::gpu::{Buffer, Gpu, Placement};
use crate::transfer::UrgentUploads;

const PADDING_ID: i32 = -1;

/// What a router has chosen for one fetch.
pub(super) struct Choices {
    /// When the ids were there.
    pub known_at: Instant,
    /// Each expert in use, rising, with the number of tokens that chose it.
    all_uses: Vec<(u32, u32)>,
    /// The part of those that is fetched, if it is not all.
    share: Option<Range<usize>>,
    /// Says which id is the first that names no expert.
    pub fault: Option<Error>,
    /// A copy of the next layer's scores, since their memory is the host's again once slots are written.
    pub next_scores: Vec<f32>,
    ids: Vec<i32>,
    allows_padding: bool,
}

impl Choices {
    pub fn all_uses(&self) -> &[(u32, u32)] {
        &self.all_uses
    }

    /// Those that are fetched.
    pub fn uses(&self) -> &[(u32, u32)] {
        self.share.clone().map_or(&self.all_uses, |share| &self.all_uses[share])
    }

    fn place_of(&self, expert: u32) -> Option<usize> {
        self.uses().binary_search_by_key(&expert, |&(expert, _)| expert).ok()
    }

    pub fn has(&self, expert: u32) -> bool {
        self.place_of(expert).is_some()
    }

    /// The slot number for each id, given the slot of each expert in use.
    pub fn slot_numbers(&self, slots: &[u32]) -> Vec<u32> {
        let slot_of = |&id: &i32| match self.place_of(id as u32) {
            Some(at) => slots[at],
            None if id == PADDING_ID && self.allows_padding => id as u32,
            None if self.share.is_some() => PADDING_ID as u32,
            // The results are void, but no kernel reads outside a bank.
            None => 0,
        };
        self.ids.iter().map(slot_of).collect()
    }

    /// The hit slot for each id, given the slot of each expert in use that has arrived. All others get -1.
    pub fn hit_slot_numbers(&self, arrived: &[Option<u32>]) -> Vec<u32> {
        let slot_of = |&id: &i32| self.place_of(id as u32).and_then(|at| arrived[at]);
        self.ids.iter().map(|id| slot_of(id).unwrap_or(u32::MAX)).collect()
    }
}

pub(super) struct ChoiceReader {
    gpu: Arc<Gpu>,
    pools: Arc<Pools>,
    allows_padding: bool,
    /// Where ids from a buffer are copied to.
    mailbox: Option<Buffer>,
    /// For each expert of the layer at hand, the tokens that chose it. All zero between fetches.
    counts: Vec<u32>,
}

impl ChoiceReader {
    pub fn new(gpu: &Arc<Gpu>, pools: &Arc<Pools>, allows_padding: bool) -> Self {
        let most_experts = pools.layers.iter().map(|layer| layer.experts).max().unwrap_or(0);
        let counts = vec![0; most_experts as usize];
        Self { gpu: gpu.clone(), pools: pools.clone(), allows_padding, mailbox: None, counts }
    }

    /// # Safety
    /// The request's `after` must be reached, and its memory be as [`super::Experts::fetch`] asks.
    pub unsafe fn read(
        &mut self,
        urgent: &mut UrgentUploads,
        request: &Request,
    ) -> Result<Choices> {
        let (known_at, fetch) = (Instant::now(), &request.fetch);
        // SAFETY: the caller's contract.
        let (ids, next_scores) = unsafe { (self.ids(urgent, request)?, self.scores(fetch)) };
        let ((all_uses, fault), allows_padding) = (self.count(request, &ids), self.allows_padding);
        let clip = |rank: usize| rank.min(all_uses.len());
        let share = request.share.as_ref().map(|it| clip(it.ranks.start)..clip(it.ranks.end));
        Ok(Choices { known_at, all_uses, share, fault, next_scores, ids, allows_padding })
    }

    /// # Safety
    /// As for `read`.
    unsafe fn ids(&mut self, urgent: &mut UrgentUploads, request: &Request) -> Result<Vec<i32>> {
        let (fetch, size) = (&request.fetch, 4 * request.fetch.id_span());
        let start = match &fetch.ids {
            _ if size == 0 => return Ok(Vec::new()),
            Integers::Mapped(pointer) => *pointer,
            Integers::Buffer(buffer, offset) => {
                let mailbox = match self.mailbox.take().filter(|it| it.size() >= size) {
                    Some(mailbox) => mailbox,
                    None => Buffer::allocate(&self.gpu, 2 * size, Placement::Host)?,
                };
                let range = vk::BufferCopy { src_offset: *offset, dst_offset: 0, size };
                let mailbox = self.mailbox.insert(mailbox);
                // SAFETY: the range was checked with the call.
                unsafe { urgent.download((buffer, mailbox), range, &[request.after]) }?;
                mailbox.mapped().expect("host memory is mapped") as *mut i32
            }
        };
        // SAFETY: the caller's contract. Only the ids are read, since others may write the gaps.
        let row = |token: usize| unsafe {
            let first = start.add(token * fetch.row_length() as usize);
            std::slice::from_raw_parts(first, fetch.experts_per_token as usize)
        };
        Ok((0..fetch.tokens as usize).flat_map(row).copied().collect())
    }

    /// # Safety
    /// As for `read`.
    unsafe fn scores(&self, fetch: &ExpertFetch) -> Vec<f32> {
        let next = self.pools.layers.get(fetch.layer + 1).filter(|_| !fetch.next_scores.is_null());
        next.map_or_else(Vec::new, |next| {
            let count = fetch.tokens as usize * next.experts as usize;
            // SAFETY: the caller's contract.
            unsafe { std::slice::from_raw_parts(fetch.next_scores, count) }.to_vec()
        })
    }

    fn count(&mut self, request: &Request, ids: &[i32]) -> (Vec<(u32, u32)>, Option<Error>) {
        let Request { fetch, share, .. } = request;
        let experts = self.pools.layers[fetch.layer].experts;
        let (counts, mut uses, mut fault) = (&mut self.counts[..experts as usize], vec![], None);
        for (place, &id) in ids.iter().enumerate() {
            if let Some(count) = counts.get_mut(id as u32 as usize) {
                uses.extend((*count == 0).then_some((id as u32, 0)));
                *count += 1;
            } else if fault.is_none() && !(id == PADDING_ID && self.allows_padding) {
                let first = share.as_ref().map_or(0, |it| it.first_token as usize);
                let (token, layer) =
                    (first + place / fetch.experts_per_token as usize, fetch.layer);
                fault = Some(error!(
                    InvalidArgument,
                    "token {token} names expert {id}, and layer {layer} has {experts}"
                ));
            }
        }
        for (expert, count) in &mut uses {
            *count = std::mem::take(&mut counts[*expert as usize]);
        }
        uses.sort_unstable();
        (uses, fault)
    }
}
