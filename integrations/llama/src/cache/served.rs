//! The layers that a cache serves in one planned graph.

use std::collections::HashMap;

use sluice::{Integers, Table};

use super::layers::{ExpertLayer, ExpertOp};
use super::store::{Exchange, Store};
use crate::failure::Result;
use crate::ggml::{Arena, BIAS_SOURCE, Backend, CHOICES_SOURCE, Ggml, Graph, Location, Op, Tensor};
use crate::layer::Watched;
use crate::ring::{ALIGNMENT, locate};

/// The next router is applied early only to batches this small. Larger ones use most experts anyway.
const MOST_TOKENS_TO_GUESS_FOR: u32 = 8;
/// In a larger batch, or with this much in the first tensors, computing on those while the last
/// arrives gains more than it costs to cut the graph again before the last tensor's matmul.
const LEAST_EARLY_BYTES: u64 = 32 << 20;
const INTEGER: u64 = size_of::<i32>() as u64;

/// Shows ggml's scheduler the layers' weights as if they were on their GPUs, so that it plans their
/// ops there. Dropping it puts the real weights back.
pub struct StandIns<'a> {
    ggml: &'static Ggml,
    layers: &'a [ExpertLayer],
    _tensors: Arena<'static>,
}

/// Each op with the position of its weight among its sources.
fn ops_of(layer: &ExpertLayer) -> impl Iterator<Item = (ExpertOp, usize)> {
    layer.matmuls.iter().map(|&op| (op, 0)).chain(layer.biases.iter().map(|&op| (op, BIAS_SOURCE)))
}

impl<'a> StandIns<'a> {
    /// `place_on` gives a place in a buffer of weights on a GPU. Nothing is read there.
    ///
    /// # Safety
    /// The layers' graph must outlive the result, and no other thread may use it.
    pub unsafe fn new(
        ggml: &'static Ggml,
        layers: &'a [ExpertLayer],
        place_on: impl Fn(Backend) -> Option<Location>,
    ) -> Option<Self> {
        let places =
            layers.iter().map(|layer| place_on(layer.backend)).collect::<Option<Vec<_>>>()?;
        let arena = Arena::with_room(ggml, layers.iter().flat_map(ops_of).count())?;
        for (layer, place) in layers.iter().zip(places) {
            for (ExpertOp { node, weight }, position) in ops_of(layer) {
                // SAFETY: the caller's contract.
                unsafe {
                    let stand_in = arena.like(weight);
                    ggml.set_location(stand_in, place);
                    ggml.set_source(node, position, stand_in);
                }
            }
        }
        Some(Self { ggml, layers, _tensors: arena })
    }
}

impl Drop for StandIns<'_> {
    fn drop(&mut self) {
        for (ExpertOp { node, weight }, position) in self.layers.iter().flat_map(ops_of) {
            // SAFETY: the contract of `new`.
            unsafe { self.ggml.set_source(node, position, weight) };
        }
    }
}

/// What happens where a layer's experts begin.
pub struct Cut {
    /// The layer's number in the cache.
    pub layer: usize,
    pub tokens: u32,
    pub experts_per_token: u32,
    /// The ids, and then the scores if there are any.
    pub tables: Vec<Table>,
    /// A matmul of the next layer's router and this layer's input, and its result's address in host memory.
    pub scores: Option<(Tensor, usize)>,
    /// How many of the layer's tensors may be used before the rest arrive. With 0, all come together.
    pub early_tensors: usize,
}

/// One of the nodes that read experts.
pub struct Reader {
    /// Its index in [`Served::cuts`].
    pub cut: usize,
    /// Whether its weight comes after the early ones.
    pub is_late: bool,
    /// Its sources while it is computed, each with its position.
    pub sources: Vec<(usize, Tensor)>,
}

/// One graph's cuts and readers. It points into its store, and is only valid while that lives.
pub struct Served {
    pub backend: Backend,
    pub cuts: Vec<Cut>,
    pub readers: HashMap<Tensor, Reader>,
    /// Its number in [`Store::exchanges`].
    pub exchange: usize,
    /// Where the cache is to write slot numbers, and where it finds ids.
    pub slots: Integers,
    pub ids: Integers,
    _tensors: Arena<'static>,
}

#[allow(
    clippy::missing_safety_doc,
    reason = "each needs the layers' graph to be alive and allocated"
)]
impl Served {
    /// `buffers` has those that the scheduler has allocated. The cache must have a place for each layer.
    pub unsafe fn new(
        ggml: &'static Ggml,
        graph: Graph,
        layers: &[&ExpertLayer],
        store: &mut Store,
        buffers: &Watched,
    ) -> Result<Self> {
        let (gpu, backend) = (store.anchor.gpu.clone(), layers[0].backend);
        // Each layer takes one tensor for its slot numbers, and three for the matmul of its scores.
        let arena = Arena::with_room(ggml, 4 * layers.len()).ok_or("out of memory")?;
        let layers: Vec<_> = layers.iter().filter(|layer| layer.tokens > 0).collect();
        // SAFETY: the caller's contract.
        unsafe {
            let counts =
                layers.iter().map(|it| u64::from(it.tokens) * u64::from(it.experts_per_token));
            let scores_at = (INTEGER * counts.max().unwrap_or(0)).next_multiple_of(ALIGNMENT);
            let most_experts =
                layers.iter().map(|layer| u64::from(layer.experts)).max().unwrap_or(0);
            let scores_size = INTEGER * most_experts * u64::from(MOST_TOKENS_TO_GUESS_FOR);
            let exchange = store.reserve_exchange(scores_at + scores_size + ALIGNMENT)?;
            let Exchange { readback, buffer: own } = &store.exchanges[exchange];
            let host = readback.data();
            let wrapped = gpu.wrap(&own.vulkan, &store.device)?;

            let (mut cuts, mut readers) = (Vec::new(), HashMap::new());
            for (at, layer) in layers.iter().enumerate() {
                let index = store.place_of(layer).ok_or("a layer has no place in the cache")?.index;
                // The scheduler may have put a copy in place of the router's own tensor.
                let choices = ggml
                    .source(layer.matmuls[0].node, CHOICES_SOURCE)
                    .ok_or("a matmul has no choices")?;
                let (from, offset) = locate(ggml, choices, buffers, &gpu)
                    .ok_or("the router's choices cannot be found in Vulkan")?;
                let [step, row, ..] = ggml.strides(choices).map(|bytes| bytes as u64);
                if step != INTEGER || !row.is_multiple_of(INTEGER) {
                    return Err("the router's choices have an unfamiliar layout".into());
                }
                let (from, rows) = ((gpu.wrap(&from, &store.device)?, offset), layer.tokens);
                let (columns, stride) = (layer.experts_per_token, (row / INTEGER).try_into()?);
                let mut tables = vec![Table { from, rows, columns, stride, to: 0 }];

                let is_next = |next: &&&&ExpertLayer| {
                    store.place_of(next).is_some_and(|it| it.index == index + 1)
                };
                let scores = layers
                    .get(at + 1)
                    .filter(is_next)
                    .and_then(|next| scores_for(ggml, &arena, layer, next));
                if let Some(node) = scores {
                    ggml.set_location(node, own.location_at(scores_at));
                    let (from, to) = ((wrapped.clone(), scores_at), (scores_at / INTEGER) as u32);
                    let columns = ggml.extents(node)[0] as u32;
                    tables.push(Table { from, rows, columns, stride: columns, to });
                }

                let slots =
                    arena.integers([layer.experts_per_token.into(), layer.tokens.into(), 1, 1]);
                ggml.set_location(slots, own.location_at(0));
                let early_tensors = early_tensors(ggml, layer);
                for (number, (ExpertOp { node, weight }, position)) in ops_of(layer).enumerate() {
                    let is_matmul = number < layer.matmuls.len();
                    let mut sources = vec![(position, store.on_gpu[&weight])];
                    sources.extend(is_matmul.then_some((CHOICES_SOURCE, slots)));
                    let is_late = is_matmul && early_tensors > 0 && number >= early_tensors;
                    readers.insert(node, Reader { cut: at, is_late, sources });
                }
                cuts.push(Cut {
                    layer: index,
                    tokens: layer.tokens,
                    experts_per_token: layer.experts_per_token,
                    tables,
                    scores: scores.map(|node| (node, host as usize + scores_at as usize)),
                    early_tensors,
                });
            }
            // The exchange serves one layer at a time.
            let is_matmul = |&&node: &&Tensor| matches!(ggml.op(node), Op::ExpertMatmul { .. });
            let matmuls = ggml.nodes(graph).iter().filter(is_matmul);
            if !matmuls.filter_map(|node| Some(readers.get(node)?.cut)).is_sorted() {
                return Err("the expert matmuls of two layers are interleaved".into());
            }
            let slots = match gpu.mapping_of(&own.vulkan) {
                Some(address) => Integers::Mapped(address as *mut i32),
                None => Integers::Buffer(wrapped, 0),
            };
            let ids = Integers::Mapped(host.cast());
            Ok(Self { backend, cuts, readers, exchange, slots, ids, _tensors: arena })
        }
    }
}

/// A node that applies the next layer's router to this layer's input, which foretells most choices.
///
/// # Safety
/// The layers' graph must be alive, and the arena have room.
unsafe fn scores_for(
    ggml: &Ggml,
    arena: &Arena<'_>,
    layer: &ExpertLayer,
    next: &ExpertLayer,
) -> Option<Tensor> {
    // SAFETY: the caller's contract.
    unsafe {
        let (input, router) = (ggml.source(layer.router?, 1)?, ggml.source(next.router?, 0)?);
        let fits = layer.tokens <= MOST_TOKENS_TO_GUESS_FOR
            && ggml.extents(input) == [ggml.extents(router)[0], layer.tokens as usize, 1, 1]
            && ggml.extents(router)[2..] == [1, 1]
            && [input, router].iter().all(|&it| ggml.is_private_to(layer.backend, it));
        let node = fits.then(|| arena.lone_matmul(router, input))?;
        ggml.set_source(node, 0, router);
        ggml.set_source(node, 1, input);
        (ggml.backend_supports_op)(layer.backend, node).then_some(node)
    }
}

/// All but the last of the layer's tensors, or none where that would not pay.
///
/// # Safety
/// The layer's weights must be alive.
unsafe fn early_tensors(ggml: &Ggml, layer: &ExpertLayer) -> usize {
    // SAFETY: the caller's contract.
    let (sizes, count) = (unsafe { layer.expert_sizes(ggml) }, layer.matmuls.len() - 1);
    let bytes = sizes[..count].iter().sum::<u64>() * u64::from(layer.most_in_use());
    if bytes >= LEAST_EARLY_BYTES || layer.tokens > MOST_TOKENS_TO_GUESS_FOR { count } else { 0 }
}
