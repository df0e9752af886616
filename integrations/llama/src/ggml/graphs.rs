//! Finds the fields of a graph, by building one whose contents are known and searching it.

use super::arena::Arena;
use super::functions::{Backend, Functions, Graph, Tensor};

/// No graph's own fields are expected to take more words than this.
const MOST_WORDS: usize = 32;
const NODES: usize = 5;
const LEAVES: usize = NODES + 1;

/// The positions of a list's pointer, in words, and of its length, in 32-bit integers.
#[derive(Clone, Copy)]
struct List {
    start: usize,
    count: usize,
}

pub(super) struct GraphFields {
    /// The words that a graph has before its lists.
    length: usize,
    nodes: List,
    leaves: List,
    /// The words that the scheduler changes, by which a backend may know a graph again.
    identity: Vec<usize>,
}

fn only(mut places: impl Iterator<Item = usize>) -> Option<usize> {
    places.next().filter(|_| places.next().is_none())
}

impl GraphFields {
    /// An error names the field that is missing.
    ///
    /// # Safety
    /// `cpu` must be a live CPU backend.
    pub unsafe fn probe(ggml: &Functions, cpu: Backend) -> Result<Self, &'static str> {
        let mut arena = Arena::new(ggml).ok_or("a way to make tensors")?;
        let terms = [(); LEAVES].map(|()| arena.floats([1; 4]));
        arena.allocate().ok_or("a way to allocate tensors")?;
        // SAFETY: the caller's contract. The graph is the arena's, and only its own memory is read.
        unsafe {
            let sum =
                terms[1..].iter().fold(terms[0], |sum, &it| (ggml.add)(arena.context, sum, it));
            let (scheduler, graph) = arena.schedule(sum, cpu, cpu);
            let nodes = (ggml.graph_nodes)(graph) as usize;
            let length = nodes.wrapping_sub(graph.address()) / size_of::<usize>();
            let length = Some(length).filter(|&it| it <= MOST_WORDS).ok_or("a graph's end")?;
            let words = std::slice::from_raw_parts(graph.words(), length).to_vec();
            let integers = graph.words().cast::<i32>();
            let count_of = |count| only((0..2 * length).filter(|&at| *integers.add(at) == count));
            let own = nodes..graph.address() + (ggml.graph_overhead)() - 2 * MOST_WORDS;
            let list = |first: Tensor, count: usize| {
                let leads_to_it = |&at: &usize| {
                    own.contains(&words[at]) && *(words[at] as *const usize) == first.address()
                };
                Some(List { start: (0..length).find(leads_to_it)?, count: count_of(count as i32)? })
            };
            let nodes = list(ggml.nodes(graph)[0], NODES).ok_or("a graph's nodes")?;
            let leaves = list(terms[0], LEAVES).ok_or("a graph's leaves")?;
            (ggml.backend_sched_split_graph)(scheduler, graph);
            let identity = (0..length).filter(|&at| *graph.words().add(at) != words[at]).collect();
            Ok(Self { length, nodes, leaves, identity })
        }
    }

    /// # Safety
    /// The graph must stay alive and unchanged while the result is used.
    pub unsafe fn leaves<'a>(&self, graph: Graph) -> &'a [Tensor] {
        // SAFETY: the caller's contract.
        unsafe {
            let count = *graph.words().cast::<u32>().add(self.leaves.count);
            sluice_layer_base::raw::slice(*graph.words().add(self.leaves.start) as _, count)
        }
    }

    /// Gives `body` a graph that is like `whole`, but has only these nodes.
    ///
    /// # Safety
    /// The graph must be alive.
    pub unsafe fn with_part<T>(
        &self,
        whole: Graph,
        nodes: &[Tensor],
        body: impl FnOnce(Graph) -> T,
    ) -> T {
        let mut words = [0; MOST_WORDS];
        // SAFETY: the caller's contract, and the probe has found these positions within the length.
        unsafe {
            whole.words().copy_to(words.as_mut_ptr(), self.length);
            self.identity.iter().for_each(|&at| words[at] = 0);
            words[self.nodes.start] = nodes.as_ptr() as usize;
            *words.as_mut_ptr().cast::<u32>().add(self.nodes.count) = nodes.len() as u32;
        }
        body(Graph::at(words.as_mut_ptr() as usize).expect("an array has an address"))
    }
}
