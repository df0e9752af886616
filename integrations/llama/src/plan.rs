//! The look ahead: which host weights a graph sends to the GPU, and in what order.
//!
//! The scheduler first asks about each op that it might offload, while the op still names its
//! weights. Then it shows each split, in which the weights have become copies in GPU memory.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};

use sluice::Weight;

use crate::abi::{Buffer, Graph, Ptr, Tensor, ggml};
use crate::hooks::buffers;

/// A host weight that an op uses on the GPU.
#[derive(Clone, Copy)]
pub struct Offload {
    pub weight: Weight,
    pub buffer: Ptr<Buffer>,
    pub experts: Option<Experts>,
    pub op: Ptr<Tensor>,
    /// The scheduler's tensor for it in GPU memory.
    pub copy: Ptr<Tensor>,
}

#[derive(Clone, Copy)]
pub struct Experts {
    /// Tensors with the same router use the same experts.
    pub router: Ptr<Tensor>,
    pub bytes_each: u64,
    pub batch: u64,
}

/// What the scheduler has asked on this thread, for splits that it has yet to show.
#[derive(Default)]
struct Notes {
    /// Tells one scheduling of a graph from all others.
    schedule: u64,
    is_being_asked: bool,
    /// By op: the source's position, and the offload with the weight itself for a copy.
    offloads: HashMap<usize, Vec<(usize, Offload)>>,
}

thread_local! {
    static NOTES: RefCell<Notes> = RefCell::default();
}

/// The scheduler asks all its questions before it shows a split, so the first begins a schedule.
pub fn note_question() {
    static SCHEDULES: AtomicU64 = AtomicU64::new(1);
    NOTES.with_borrow_mut(|notes| {
        if !notes.is_being_asked {
            let schedule = SCHEDULES.fetch_add(1, Ordering::Relaxed);
            *notes = Notes { schedule, is_being_asked: true, offloads: HashMap::new() };
        }
    });
}

/// # Safety
/// The op and its sources must be alive.
pub unsafe fn note_offload(op: Ptr<Tensor>) {
    // SAFETY: the caller's contract.
    let node = unsafe { &*op.raw() };
    // SAFETY: the caller's contract.
    let describe = |(position, source): (usize, &Option<Ptr<Tensor>>)| unsafe {
        let (copy, tensor) = ((*source)?, &*(*source)?.raw());
        let weight = Weight { data: tensor.data, size: (ggml().nbytes)(copy) as u64 };
        // A dry run, to size a model, has weights with no data.
        if !ggml().is_host_weight(tensor) || weight.data.is_null() || weight.size == 0 {
            return None;
        }
        let experts = ggml().router_of(node).filter(|_| position == 0).map(|router| Experts {
            router,
            bytes_each: tensor.strides[2].max(1) as u64,
            batch: node.extents[2] as u64,
        });
        let buffer = tensor.buffer?;
        buffers::watch(buffer, None);
        Some((position, Offload { weight, buffer, experts, op, copy }))
    };
    let offloads: Vec<_> = node.sources.iter().enumerate().filter_map(describe).collect();
    note_question();
    NOTES.with_borrow_mut(|notes| notes.offloads.insert(op.address(), offloads));
}

/// One backend's offloads in one graph.
#[derive(Default)]
pub struct Plan {
    pub offloads: Vec<Offload>,
    by_copy: HashMap<usize, usize>,
    /// How often each tensor is a source.
    uses: HashMap<usize, u32>,
    /// The splits that take in nothing but offloads, and are followed at once by another such.
    before_offloads_alone: HashSet<usize>,
    /// The split that was shown last if it is such, and the end of its nodes in the graph's list.
    previous: Option<(Ptr<Graph>, usize)>,
    schedule: u64,
    /// Set once the graph runs, so that the next split to be shown starts a new plan.
    pub has_run: bool,
}

impl Plan {
    /// Takes in the next split, and says whether that began a new plan.
    ///
    /// # Safety
    /// The split and its nodes must be alive.
    pub unsafe fn add_split(&mut self, split: Ptr<Graph>) -> bool {
        NOTES.with_borrow_mut(|notes| {
            notes.is_being_asked = false;
            let begins = self.has_run || self.schedule != notes.schedule;
            if begins {
                *self = Self { schedule: notes.schedule, ..Self::default() };
            }
            if !notes.offloads.is_empty() || !self.offloads.is_empty() {
                // SAFETY: the caller's contract.
                unsafe { self.add_nodes(split, notes) };
            }
            begins
        })
    }

    /// # Safety
    /// As for `add_split`.
    unsafe fn add_nodes(&mut self, split: Ptr<Graph>, notes: &mut Notes) {
        // SAFETY: the caller's contract.
        let nodes = unsafe { ggml().nodes(split) };
        let (known, mut inputs) = (self.offloads.len(), 0);
        for node in nodes {
            // SAFETY: the caller's contract.
            let sources = unsafe { (*node.raw()).sources };
            for source in sources.into_iter().flatten() {
                let uses = self.uses.entry(source.address()).or_default();
                *uses += 1;
                // SAFETY: the caller's contract.
                inputs +=
                    usize::from(*uses == 1 && unsafe { &*source.raw() }.is_filled_from_outside());
            }
            for (position, offload) in notes.offloads.remove(&node.address()).unwrap_or_default() {
                let Some(copy) = sources[position].filter(|&copy| copy != offload.copy) else {
                    continue;
                };
                self.by_copy.entry(copy.address()).or_insert_with(|| {
                    self.offloads.push(Offload { copy, ..offload });
                    self.offloads.len() - 1
                });
            }
        }
        let (span, added) = (nodes.as_ptr_range(), &self.offloads[known..]);
        let is_new = |offload: &&Offload| self.is_used_once(offload);
        let offloads_alone = inputs > 0 && inputs == added.iter().filter(is_new).count();
        // Other inputs may be read from the CPU's memory while the split runs, so it needs its wait.
        let this = offloads_alone.then_some((split, span.end.addr()));
        if let Some((previous, end)) = std::mem::replace(&mut self.previous, this)
            && end == span.start.addr()
            && offloads_alone
        {
            self.before_offloads_alone.insert(previous.address());
        }
    }

    /// Whether the scheduler's next step, after computing `graph`, is to copy offloads alone.
    /// Never for a part of a split, after which a callback reads the results.
    pub fn offloads_alone_follow(&self, graph: Ptr<Graph>) -> bool {
        self.before_offloads_alone.contains(&graph.address())
    }

    pub fn position_of(&self, copy: Ptr<Tensor>) -> Option<usize> {
        self.by_copy.get(&copy.address()).copied()
    }

    /// The scheduler copies a weight once, however many ops read it. The ring keeps it for one.
    pub fn is_used_once(&self, offload: &Offload) -> bool {
        self.uses.get(&offload.copy.address()) == Some(&1)
    }
}
