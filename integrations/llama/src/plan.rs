//! The look ahead: which host weights a graph sends to the GPU, and in what order.
//!
//! ggml's scheduler plans the graph as it would without Sluice. It cuts the graph into splits, and
//! gives each offloaded weight a copy in GPU memory, which takes the weight's place among the op's
//! sources. The plan is the difference between the graph before that and after it.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use sluice::Weight;

use crate::chosen::Chosen;
use crate::ggml::{self, Backend, Ggml, Graph, Hooks, Op, Scheduler, Tensor};

/// From this many choices for each expert on, a batch uses nearly all. Whole tensors are then sent
/// ahead, which costs less than waiting for the router does.
const CHOICES_FOR_ALL: usize = 64;

/// A source of an op that is a weight in host memory.
#[derive(Clone, Copy)]
pub struct WeightUse {
    pub node: Tensor,
    pub position: usize,
    pub weight: Tensor,
}

/// Every use of a host weight in a graph that the scheduler has yet to plan.
///
/// # Safety
/// The graph must be alive.
pub unsafe fn host_weights(ggml: &Ggml, graph: Graph) -> Vec<WeightUse> {
    // SAFETY: the caller's contract.
    unsafe {
        let of_node = |&node| {
            let weights = ggml.sources(node).filter(|&(_, source)| ggml.is_host_weight(source));
            weights.map(move |(position, weight)| WeightUse { node, position, weight })
        };
        ggml.nodes(graph).iter().flat_map(of_node).collect()
    }
}

/// # Safety
/// The tensor must be alive, and in host memory.
pub unsafe fn bytes_of(ggml: &Ggml, weight: Tensor) -> Weight {
    // SAFETY: the caller's contract.
    unsafe {
        Weight { data: ggml.location(weight).address as _, size: (ggml.nbytes)(weight) as u64 }
    }
}

/// A host weight that one op, and no other, reads on the GPU.
#[derive(Clone, Copy)]
pub struct Offload {
    pub used: WeightUse,
    /// The scheduler's tensor for it in GPU memory.
    pub copy: Tensor,
    pub bytes: Weight,
    /// For a tensor of which only the chosen experts are sent.
    pub experts: Option<Experts>,
    /// Where the node is in the graph.
    node_index: usize,
}

impl WeightUse {
    /// `None` unless the weight is a tensor of experts, of which the batch may well use only some.
    ///
    /// # Safety
    /// The tensors must be alive.
    pub unsafe fn experts(&self, ggml: &Ggml) -> Option<Experts> {
        // SAFETY: the caller's contract.
        unsafe {
            let Op::ExpertMatmul { choices } = ggml.op(self.node) else { return None };
            let count: usize = ggml.extents(choices).iter().product();
            let uses_some = count < CHOICES_FOR_ALL * ggml.extents(self.weight)[2];
            let bytes_each = ggml.strides(self.weight)[2] as u64;
            (self.position == 0 && uses_some).then_some(Experts { choices, bytes_each })
        }
    }
}

#[derive(Clone, Copy)]
pub struct Experts {
    /// Tensors with the same choices use the same experts.
    pub choices: Tensor,
    pub bytes_each: u64,
}

/// One backend's offloads in one graph.
pub struct OffloadPlan {
    graph: Graph,
    /// In their order of use.
    pub offloads: Vec<Offload>,
    by_node: HashMap<Tensor, Vec<usize>>,
    copies: HashSet<Tensor>,
    /// The splits that take in nothing but offloads, and are followed at once by another such.
    waitless_splits: HashSet<Graph>,
    /// The most scratch memory that one of the backend's ops is expected to take.
    pub scratch: u64,
}

#[derive(Default)]
struct Splits(Vec<Graph>);

impl Hooks for Splits {
    unsafe fn show_split(&mut self, split: Graph) {
        self.0.push(split);
    }
}

impl OffloadPlan {
    /// Has `allocate` plan the graph, and notes which of `wanted` it gives to `backend`. `None` if
    /// `allocate` fails.
    ///
    /// # Safety
    /// `allocate` must allocate `graph` on `scheduler`, which has `backend`. `wanted` must be uses
    /// in that graph. The backend must be in no other use.
    pub unsafe fn make(
        ggml: &'static Ggml,
        (scheduler, graph): (Scheduler, Graph),
        backend: Backend,
        wanted: &[WeightUse],
        allocate: impl FnOnce() -> bool,
    ) -> Option<Self> {
        let mut splits = Splits::default();
        // SAFETY: the caller's contract.
        unsafe {
            let sources = |&node| ggml.sources(node).map(|(_, source)| source);
            let own: HashSet<_> = ggml.nodes(graph).iter().flat_map(sources).collect();
            if !ggml::intercept(ggml, backend, &mut splits, allocate) {
                return None;
            }
            let nodes = ggml.nodes(graph);
            let is_here =
                |node| (ggml.backend_sched_get_tensor_backend)(scheduler, node) == Some(backend);

            // Every source that the graph did not have before is a copy.
            let mut readers: HashMap<Tensor, Vec<usize>> = HashMap::new();
            let mut scratch = 0;
            for (index, node) in nodes.iter().enumerate().filter(|&(_, &node)| is_here(node)) {
                for copy in sources(node).filter(|source| !own.contains(source)) {
                    readers.entry(copy).or_default().push(index);
                }
                scratch = scratch.max(ggml.scratch_for(*node));
            }
            let offload = |&used: &WeightUse| {
                let copy = ggml.source(used.node, used.position)?;
                // The scheduler copies a weight once, however many ops read it. The ring keeps it for one.
                let &[node_index] = &readers.get(&copy)?[..] else { return None };
                Offload::new(ggml, used, copy, node_index)
            };
            let mut offloads: Vec<_> = wanted.iter().filter_map(offload).collect();
            offloads.sort_by_key(|offload| offload.node_index);

            let copies: HashSet<_> = offloads.iter().map(|offload| offload.copy).collect();
            let other_inputs = readers.iter().filter(|(copy, _)| !copies.contains(copy));
            let take_other_inputs: HashSet<_> =
                other_inputs.map(|(_, readers)| nodes[readers[0]]).collect();
            let mut by_node: HashMap<_, Vec<_>> = HashMap::new();
            for (index, offload) in offloads.iter().enumerate() {
                by_node.entry(offload.used.node).or_default().push(index);
            }
            let takes_offloads_alone = |&split: &Graph| {
                let nodes = ggml.nodes(split);
                nodes.iter().any(|node| by_node.contains_key(node))
                    && !nodes.iter().any(|node| take_other_inputs.contains(node))
            };
            // Other inputs may be read from the CPU's memory while a split runs, so it needs its wait.
            let needs_no_wait = |pair: &&[Graph]| {
                ggml.nodes(pair[0]).as_ptr_range().end == ggml.nodes(pair[1]).as_ptr()
                    && pair.iter().all(takes_offloads_alone)
            };
            let waitless_splits =
                splits.0.windows(2).filter(needs_no_wait).map(|pair| pair[0]).collect();
            Some(Self { graph, offloads, by_node, copies, waitless_splits, scratch })
        }
    }

    /// Whether this is the graph that was planned, and it has not been built anew in the same memory.
    ///
    /// # Safety
    /// The graph must be alive.
    pub unsafe fn is_for(&self, ggml: &Ggml, graph: Graph) -> bool {
        // SAFETY: the caller's contract. A node is only read once it is known to be in the graph.
        let is_in_place = |offload: &Offload| unsafe {
            ggml.nodes(graph).get(offload.node_index) == Some(&offload.used.node)
                && ggml.source(offload.used.node, offload.used.position) == Some(offload.copy)
                && ggml.location(offload.used.weight).address == offload.bytes.data as usize
        };
        graph == self.graph && self.offloads.iter().all(is_in_place)
    }

    /// The indices of the offloads that `node` reads.
    pub fn read_by(&self, node: Tensor) -> &[usize] {
        self.by_node.get(&node).map_or(&[], Vec::as_slice)
    }

    /// Whether the ring serves experts that wait for their router, or else the other weights.
    pub fn is_mostly_experts(&self) -> bool {
        let signed = |it: &Offload| {
            if it.experts.is_some() { it.bytes.size as i64 } else { -(it.bytes.size as i64) }
        };
        self.offloads.iter().map(signed).sum::<i64>() > 0
    }

    pub fn has_copy(&self, copy: Tensor) -> bool {
        self.copies.contains(&copy)
    }

    /// Whether the scheduler's next step, after computing `graph`, is to copy offloads alone.
    /// Never for a part of a split, after which a callback reads the results.
    pub fn needs_no_wait_after(&self, graph: Graph) -> bool {
        self.waitless_splits.contains(&graph)
    }
}

impl Offload {
    /// The bytes that its op reads: those of the experts that are `chosen`, or else all.
    pub fn runs(&self, chosen: Option<&Chosen>) -> Vec<Range<u64>> {
        match self.experts.zip(chosen) {
            Some((experts, chosen)) => chosen.runs(experts.bytes_each, self.bytes.size),
            None => vec![Range { start: 0, end: self.bytes.size }],
        }
    }

    /// `None` for a weight without bytes, as in a dry run.
    ///
    /// # Safety
    /// The tensors must be alive.
    unsafe fn new(ggml: &Ggml, used: WeightUse, copy: Tensor, node_index: usize) -> Option<Self> {
        // SAFETY: the caller's contract.
        unsafe {
            let bytes = bytes_of(ggml, used.weight);
            let experts = used.experts(ggml);
            (!bytes.data.is_null() && bytes.size > 0).then_some(Self {
                used,
                copy,
                bytes,
                experts,
                node_index,
            })
        }
    }
}
