//! Finds the layers of a graph whose experts are in host memory.

use std::collections::{BTreeMap, HashMap};

use crate::ggml::{self, Backend, Ggml, Graph, Op, SchedulerArguments, Tensor};

/// A cache keeps copies, so it takes only what is known never to change: a llama.cpp model's tensors.
const MATRIX_SUFFIX: &str = "exps.weight";
const BIAS_SUFFIX: &str = "exps.bias";

/// An op, and the weight in host memory that it reads for each chosen expert.
#[derive(Clone, Copy)]
pub struct ExpertOp {
    pub node: Tensor,
    pub weight: Tensor,
}

/// The ops that one router chooses experts for.
#[derive(Clone)]
pub struct ExpertLayer {
    pub matmuls: Vec<ExpertOp>,
    pub biases: Vec<ExpertOp>,
    /// The router's matmul, if its weight is on the layer's GPU.
    pub router: Option<Tensor>,
    /// The GPU that has the rest of the layer, or else the one that large batches are offloaded to.
    pub backend: Backend,
    /// Whether the rest of the layer is on that GPU.
    pub is_at_home: bool,
    /// Whether ggml itself would send this batch's experts to a GPU.
    pub is_offloaded: bool,
    pub experts: u32,
    pub tokens: u32,
    pub experts_per_token: u32,
}

impl ExpertLayer {
    /// What the layer is known by from graph to graph.
    pub fn key(&self) -> Tensor {
        self.matmuls[0].weight
    }

    /// A small batch would lose more on its way to the GPU and back than it could gain there.
    pub fn may_use_gpu(&self) -> bool {
        self.is_at_home || self.is_offloaded
    }

    /// The most experts that the batch can use.
    pub fn most_in_use(&self) -> u32 {
        self.experts.min(self.tokens.saturating_mul(self.experts_per_token))
    }

    /// One expert's bytes in each tensor.
    ///
    /// # Safety
    /// The weights must be alive.
    pub unsafe fn expert_sizes(&self, ggml: &Ggml) -> Vec<u64> {
        // SAFETY: the caller's contract.
        self.matmuls.iter().map(|op| unsafe { ggml.strides(op.weight)[2] } as u64).collect()
    }
}

/// The size of a batch whose experts llama.cpp would leave to the CPU, between ops on a GPU.
pub fn small_batch(layers: &[ExpertLayer]) -> Option<u32> {
    let is_small =
        layers.iter().any(|it| it.is_at_home) && !layers.iter().any(|it| it.is_offloaded);
    layers.iter().map(|layer| layer.tokens).max().filter(|&tokens| is_small && tokens > 0)
}

pub fn by_backend(layers: &[ExpertLayer]) -> BTreeMap<Backend, Vec<&ExpertLayer>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    layers.iter().for_each(|layer| groups.entry(layer.backend).or_default().push(layer));
    groups
}

/// In the graph's order.
///
/// # Safety
/// The scheduler must be about to plan the graph.
pub unsafe fn find_layers(
    ggml: &Ggml,
    scheduler: &SchedulerArguments,
    graph: Graph,
) -> Vec<ExpertLayer> {
    // SAFETY: the caller's contract.
    unsafe {
        let is_vulkan = |&backend: &Backend| ggml.is_from(backend, ggml::VULKAN_REGISTRY);
        let gpus: Vec<_> = scheduler.backends.iter().copied().filter(is_vulkan).collect();
        let is_cacheable = |weight, suffix| {
            ggml.is_host_weight(weight)
                && ggml.name(weight).ends_with(suffix)
                && ggml.extents(weight)[3] == 1
        };
        let (mut layers, mut by_choices) = (Vec::<ExpertLayer>::new(), HashMap::<_, usize>::new());
        // Those since the last layer's experts, of which one is the router's.
        let mut matmuls = Vec::new();
        for &node in ggml.nodes(graph) {
            match (ggml.op(node), ggml.source(node, 0)) {
                (Op::Matmul, Some(weight)) if ggml.is_weight(weight) => {
                    matmuls.push((node, weight))
                }
                (Op::ExpertMatmul { choices }, Some(weight))
                    if is_cacheable(weight, MATRIX_SUFFIX) =>
                {
                    let op = ExpertOp { node, weight };
                    if let Some(&index) = by_choices.get(&choices) {
                        layers[index].matmuls.push(op);
                    } else if let Some(layer) = begin_layer(ggml, &gpus, op, choices, &matmuls) {
                        by_choices.insert(choices, layers.len());
                        layers.push(layer);
                    }
                    matmuls.clear();
                }
                (Op::ExpertBias { bias, choices }, _) if is_cacheable(bias, BIAS_SUFFIX) => {
                    let layer = by_choices.get(&choices).map(|&index| &mut layers[index]);
                    layer
                        .into_iter()
                        .for_each(|it| it.biases.push(ExpertOp { node, weight: bias }));
                }
                _ => {}
            }
        }
        layers.retain(|layer| {
            let mut ops = layer.matmuls.iter().chain(&layer.biases);
            ops.all(|op| (ggml.backend_supports_op)(layer.backend, op.node))
        });
        layers
    }
}

/// `matmuls` are those that come before the layer's experts, each with its weight.
///
/// # Safety
/// The backends and the tensors must be alive.
unsafe fn begin_layer(
    ggml: &Ggml,
    gpus: &[Backend],
    first: ExpertOp,
    choices: Tensor,
    matmuls: &[(Tensor, Tensor)],
) -> Option<ExpertLayer> {
    // SAFETY: the caller's contract.
    unsafe {
        let (experts, [experts_per_token, tokens, ..]) =
            (ggml.extents(first.weight)[2], ggml.extents(choices));
        let router = matmuls.iter().rfind(|&&(_, weight)| ggml.extents(weight)[1] == experts);
        let nearest = router.or(matmuls.last());
        let has_it = |&gpu: &Backend| nearest.is_some_and(|&(_, it)| ggml.is_private_to(gpu, it));
        let home = gpus.iter().copied().find(has_it);
        let backend = home.or(gpus.first().copied())?;
        Some(ExpertLayer {
            matmuls: vec![first],
            biases: Vec::new(),
            router: router.map(|&(node, _)| node).filter(|_| home.is_some()),
            backend,
            is_at_home: home.is_some(),
            is_offloaded: (ggml.backend_offload_op)(backend, first.node),
            experts: experts.try_into().ok()?,
            tokens: tokens.try_into().ok()?,
            experts_per_token: experts_per_token.try_into().ok()?,
        })
    }
}
