//! Fetches for Sluice's own kernels. If ids could name more experts than there are slots, the experts in use
//! take turns in the order of their numbers, and each is sent once at most.

use super::experts::Experts;
use super::requests::Share;
use super::types::{ExpertFetch, Integers};
use crate::error::Result;
use crate::gpu::{Buffer, Placement, Point};

/// The most ids of one [`Demand`].
pub(crate) const MOST_IDS_IN_DEMAND: u64 = 1 << 15;
const NUMBERS_BYTES: u64 = 4 * MOST_IDS_IN_DEMAND;

static ONLY_EXPERT: i32 = 0;

/// Some tokens' ids, with no gaps.
pub(crate) struct Demand<'a> {
    pub ids: (&'a Buffer, u64),
    pub first_token: u64,
    pub tokens: u32,
    pub experts_per_token: u32,
}

/// A fetch that has been checked, and has yet to be started.
pub(crate) struct Turn {
    /// Which of the demands it is for, and whether it is that one's first and its last.
    pub demand: usize,
    pub is_first: bool,
    pub is_last: bool,
    /// From `ready` on, this has each id's slot, or -1 if its expert has another turn.
    pub numbers: Buffer,
    pub ready: Point,
    fetch: ExpertFetch,
    share: Share,
}

pub(crate) struct Turns {
    pub(super) experts: Experts,
    /// Two buffers take the slot numbers in turn, the first next. Each has its last reader's point.
    numbers: [(Buffer, Point); 2],
}

impl Turns {
    pub(super) fn new(experts: Experts) -> Result<Self> {
        let gpu = &experts.transfers.scheduler.gpu;
        let size = NUMBERS_BYTES.min(gpu.limits.max_allocation);
        let unread =
            || Buffer::allocate(gpu, size, Placement::Device).map(|it| (it, Point::REACHED));
        Ok(Self { numbers: [unread()?, unread()?], experts })
    }

    /// The turns of these demands, with the points that they will have if they are started next. So their
    /// readers can be queued first, and a call that fails there leaves no fetch behind.
    ///
    /// A demand of `None` stands for a dense layer's one id.
    pub fn plan(&self, layer: usize, demands: &[Option<Demand<'_>>]) -> Result<Vec<Turn>> {
        let (pools, mut turns) = (&self.experts.pools, Vec::new());
        let experts = pools.layers[layer].experts as usize;
        let slots = pools.slots_for(&pools.layers[layer]) as usize;
        let server = self.experts.server()?;
        let mut ready = server.last_point();
        for (index, demand) in demands.iter().enumerate() {
            let (ids, tokens, experts_per_token) = match demand {
                Some(it) => {
                    (Integers::Buffer(it.ids.0.clone(), it.ids.1), it.tokens, it.experts_per_token)
                }
                None => (Integers::Mapped((&raw const ONLY_EXPERT).cast_mut()), 1, 1),
            };
            let most = experts.min(tokens as usize * experts_per_token as usize);
            // With half of the slots, one turn's experts arrive while the last one's are multiplied.
            let each = if most <= slots { most } else { (slots / 2).max(1) };
            for first in (0..most).step_by(each) {
                let numbers = self.numbers[turns.len() % 2].0.clone();
                let fetch = ExpertFetch {
                    layer,
                    tokens,
                    experts_per_token,
                    ids: ids.clone(),
                    ids_stride: 0,
                    slots: Integers::Buffer(numbers.clone(), 0),
                    early_tensors: 0,
                    next_scores: std::ptr::null(),
                    hit_slots: std::ptr::null_mut(),
                };
                server.check(&fetch)?;
                let (is_first, is_last) = (first == 0, first + each >= most);
                let ends_layer = is_last && index + 1 == demands.len();
                let first_token = demand.as_ref().map_or(0, |it| it.first_token);
                let share = Share { ranks: first..first + each, first_token, ends_layer };
                ready = ready.next();
                turns.push(Turn { demand: index, is_first, is_last, numbers, ready, fetch, share });
            }
        }
        Ok(turns)
    }

    /// Starts all turns of the last plan. Each comes with the point at which its readers are done.
    /// The ids are read after `after`. It fails only with the device.
    pub fn start(&mut self, turns: Vec<Turn>, readers: &[Point], after: Point) -> Result<()> {
        let server = self.experts.server()?;
        for (Turn { fetch, share, .. }, &done) in turns.into_iter().zip(readers) {
            // A dense layer's one id is known, so it is sent while the layer before it runs.
            let after =
                if matches!(fetch.ids, Integers::Mapped(_)) { Point::REACHED } else { after };
            server.fetch(&fetch, Some(share), after, vec![self.numbers[0].1])?;
            server.release(fetch.layer, done)?;
            self.numbers[0].1 = done;
            self.numbers.swap(0, 1);
        }
        Ok(())
    }
}
