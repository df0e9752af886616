//! Undoes the scheduler's planning of a graph, so that it can be planned in another way.
//!
//! llama.cpp computes one planned graph for hundreds of tokens, and cannot be asked to build it anew.

use super::functions::{Backend, Graph, Scheduler, Tensor};
use super::probed::{Ggml, Location};

/// A graph before it was planned.
pub struct Snapshot {
    ggml: &'static Ggml,
    scheduler: Scheduler,
    pub graph: Graph,
    /// The backend may reorder them.
    nodes: Vec<Tensor>,
    /// The scheduler puts its copies in their places.
    sources: Vec<(Tensor, usize, Tensor)>,
    /// The tensors that the scheduler allocates, or completes as views.
    unallocated: Vec<(Tensor, Location)>,
    /// The leaves among those, which the program fills.
    inputs: Vec<Tensor>,
    /// What the program has told the scheduler.
    assigned: Vec<(Tensor, Backend)>,
}

impl Snapshot {
    /// # Safety
    /// The scheduler must be about to plan the graph. Both must be alive whenever the result is used.
    pub unsafe fn take(ggml: &'static Ggml, scheduler: Scheduler, graph: Graph) -> Self {
        // SAFETY: the caller's contract.
        unsafe {
            let (nodes, leaves) = (ggml.nodes(graph), ggml.leaves(graph));
            let all = || nodes.iter().chain(leaves).copied();
            let of_node = |&node| ggml.sources(node).map(move |(at, source)| (node, at, source));
            let located = all().map(|tensor| (tensor, ggml.location(tensor)));
            let backend_of =
                |it| Some((it, (ggml.backend_sched_get_tensor_backend)(scheduler, it)?));
            Self {
                ggml,
                scheduler,
                graph,
                nodes: nodes.to_vec(),
                sources: nodes.iter().flat_map(of_node).collect(),
                unallocated: located.filter(|(_, location)| location.buffer.is_none()).collect(),
                inputs: leaves
                    .iter()
                    .copied()
                    .filter(|&it| ggml.location(it).address == 0)
                    .collect(),
                assigned: all().filter_map(backend_of).collect(),
            }
        }
    }

    /// Whether the scheduler still has the graph as it was planned, and has not been reset since.
    ///
    /// # Safety
    /// As for `take`.
    pub unsafe fn is_planned(&self, graph: Graph) -> bool {
        let ggml = self.ggml;
        // SAFETY: the caller's contract, and the node is the graph's.
        let is_assigned = |&node: &Tensor| unsafe {
            (ggml.backend_sched_get_tensor_backend)(self.scheduler, node).is_some()
        };
        // SAFETY: the caller's contract.
        let nodes = unsafe { ggml.nodes(graph) };
        graph == self.graph
            && nodes.len() == self.nodes.len()
            && nodes.first().is_some_and(is_assigned)
    }

    /// Puts the graph and the scheduler back as they were, and has `plan` allocate the graph again.
    /// The inputs keep their values. Gives what `plan` gives.
    ///
    /// # Safety
    /// As for `take`, and the graph must be planned.
    pub unsafe fn plan_again(&self, plan: impl FnOnce() -> bool) -> bool {
        let (ggml, scheduler) = (self.ggml, self.scheduler);
        // SAFETY: the caller's contract. No backend uses the graph after the wait.
        unsafe {
            (ggml.backend_sched_synchronize)(scheduler);
            let read = |&input: &Tensor| {
                let mut bytes = vec![0; (ggml.nbytes)(input)];
                (ggml.backend_tensor_get)(input, bytes.as_mut_ptr(), 0, bytes.len());
                (input, bytes)
            };
            let has_memory = |input: &&Tensor| ggml.location(**input).buffer.is_some();
            let values: Vec<_> = self.inputs.iter().filter(has_memory).map(read).collect();

            (ggml.graph_nodes)(self.graph)
                .cast_mut()
                .copy_from(self.nodes.as_ptr(), self.nodes.len());
            self.sources.iter().for_each(|&(node, at, source)| ggml.set_source(node, at, source));
            self.unallocated
                .iter()
                .for_each(|&(tensor, location)| ggml.set_location(tensor, location));
            (ggml.backend_sched_reset)(scheduler);
            for &(tensor, backend) in &self.assigned {
                (ggml.backend_sched_set_tensor_backend)(scheduler, tensor, backend);
            }
            let is_planned = plan();
            for (input, bytes) in values.iter().filter(|_| is_planned) {
                (ggml.backend_tensor_set)(*input, bytes.as_ptr(), 0, bytes.len());
            }
            is_planned
        }
    }
}
