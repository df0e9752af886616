//! Decides what Sluice is to do in a graph, or why there is nothing, and says so.

use std::collections::HashSet;
use std::sync::Arc;

use sluice::{Weight, format_size};

use crate::context::Context;
use crate::device::ProvenDevice;
use crate::ggml::{Backend, Ggml, Graph, Op, SchedulerArguments};
use crate::layer;
use crate::mapped::RamTier;
use crate::messages::{self, Obstacle};
use crate::plan::{self, WeightUse};
use crate::settings;
use crate::uploads::streams_through;

const MEBIBYTE: u64 = 1 << 20;

/// The weights that a graph offloads to Vulkan, and that Sluice is to send.
pub struct Work {
    ggml: &'static Ggml,
    pub vulkan: Backend,
    device: Arc<ProvenDevice>,
    pub offloads: Vec<WeightUse>,
}

/// A graph that a scheduler is about to split.
pub struct Candidate<'a> {
    pub ggml: &'static Ggml,
    pub scheduler: &'a SchedulerArguments,
    pub vulkan: Option<Backend>,
    pub graph: Graph,
    /// Every use of a host weight in it.
    pub weights: &'a [WeightUse],
    /// False where a model is only being sized, so that its weights may have no bytes.
    pub is_real: bool,
}

#[allow(clippy::missing_safety_doc, reason = "each needs the scheduler and the graph to be alive")]
impl Candidate<'_> {
    pub unsafe fn find_work(&self, context: &mut Context) -> Result<Work, Obstacle> {
        let ggml = self.ggml;
        let vulkan = self.vulkan.ok_or(match layer::has_seen_ggml() {
            true => Obstacle::NoVulkanInContext,
            false => Obstacle::NoVulkan,
        })?;
        settings::get().map_err(Obstacle::BadSetting)?;
        // SAFETY: the graph is alive, and so are its weights and the backends.
        unsafe {
            let device = || ProvenDevice::of(ggml, vulkan, self.scheduler.cpu());
            // A program that offloads nothing is spared the proof, unless the doctor asks.
            if messages::is_under_doctor() {
                device()?;
            }
            let offloaded = self.weights.iter().filter(|used| self.taker_of(used) == Some(vulkan));
            let mut offloads: Vec<_> = offloaded.copied().collect();
            // A norm over many heads is offloaded even for one token, and is not worth a pass.
            if !offloads.iter().any(|used| ggml.op(used.node).is_matmul()) {
                return Err(self.why_no_matmul_is_offloaded(vulkan));
            }
            let device = device()?;
            if self.is_real && !std::mem::replace(&mut context.has_found_pinned_memory, true) {
                device.reveal_pinned_memory(vulkan, offloads.iter().map(|used| used.weight))?;
            }
            // llama.cpp sends only what its cache lacks, which from pinned memory is the faster way.
            if let Some(gpu) = device.gpu.upgrade().filter(|_| context.has_own_expert_cache) {
                offloads.retain(|used| {
                    !matches!(ggml.op(used.node), Op::ExpertMatmul { .. })
                        || !gpu.has_pinned(ggml.location(used.weight).address)
                });
            }
            if !offloads.iter().any(|used| ggml.op(used.node).is_matmul()) {
                return Err(Obstacle::OwnExpertCache);
            }
            Ok(Work { ggml, vulkan, device, offloads })
        }
    }

    /// The scheduler's own rule: the first backend that wants an op, and can run it, gets it.
    unsafe fn taker_of(&self, used: &WeightUse) -> Option<Backend> {
        // SAFETY: the backends and the node are alive.
        let takes = |&backend: &Backend| unsafe {
            (self.ggml.backend_offload_op)(backend, used.node)
                && (self.ggml.backend_supports_op)(backend, used.node)
        };
        self.scheduler.backends.iter().copied().filter(|_| self.scheduler.offloads_ops).find(takes)
    }

    unsafe fn why_no_matmul_is_offloaded(&self, vulkan: Backend) -> Obstacle {
        let ggml = self.ggml;
        // SAFETY: the graph is alive, and so are its weights and the backends.
        unsafe {
            let matmuls = || self.weights.iter().filter(|used| ggml.op(used.node).is_matmul());
            let is_repacked = |&node| {
                let is_for_cpu = |weight| ggml.is_private_to(self.scheduler.cpu(), weight);
                ggml.op(node).is_matmul() && ggml.source(node, 0).is_some_and(is_for_cpu)
            };
            if matmuls().next().is_none() {
                let is_any_repacked = ggml.nodes(self.graph).iter().any(is_repacked);
                if is_any_repacked { Obstacle::Repacked } else { Obstacle::NoHostWeights }
            } else if !self.scheduler.offloads_ops {
                Obstacle::OffloadIsOff
            } else if matmuls().any(|used| self.taker_of(used).is_some()) {
                Obstacle::OtherGpuComesFirst
            } else if matmuls().any(|used| (ggml.backend_offload_op)(vulkan, used.node)) {
                Obstacle::NoKernel
            } else {
                Obstacle::NothingOffloaded
            }
        }
    }
}

impl Work {
    /// # Safety
    /// The graph and the device must be alive, and the weights have their bytes.
    unsafe fn keep_mapped_weights(&self) -> Option<Arc<RamTier>> {
        // SAFETY: the caller's contract.
        unsafe { self.device.keep_in_ram(self.offloads.iter().map(|it| it.weight)) }
    }

    /// Gets the context ready, and writes the line at start-up. An error is what to say instead.
    ///
    /// # Safety
    /// The graph and the device must be alive.
    pub unsafe fn start(&self, context: &mut Context) -> Result<(), Obstacle> {
        let device = &self.device;
        let gpu = device.gpu.upgrade().ok_or(Obstacle::NoVulkanInContext)?;
        let distinct: HashSet<_> = self.offloads.iter().map(|used| used.weight).collect();
        // SAFETY: the caller's contract.
        let (weights, room): (Vec<_>, _) = unsafe {
            let weights = distinct.into_iter().map(|weight| plan::bytes_of(self.ggml, weight));
            (weights.collect(), device.budget.room(&gpu, 0, 0))
        };
        let is_left_to_ggml = |&weight: &Weight| {
            gpu.has_pinned(weight.data as usize) && !streams_through(room, &gpu, weight)
        };
        if weights.iter().all(is_left_to_ggml) {
            return Err(Obstacle::NoRoomToPrefetch);
        }
        // SAFETY: the caller's contract.
        let has_experts =
            self.offloads.iter().any(|used| unsafe { used.experts(self.ggml) }.is_some());
        // SAFETY: as above.
        unsafe { context.prepare(device, has_experts, self.keep_mapped_weights()) }
            .inspect_err(|cause| device.step_aside(cause.clone()))?;
        let memory = match (device.budget.for_ring(&gpu), room / MEBIBYTE) {
            (0, _) => "as they are needed, with no ring".to_owned(),
            (all, _) if all == room => format!("through up to {} of GPU memory", format_size(all)),
            (_, 0) => "as they are needed, since no GPU memory is spare for a ring".to_owned(),
            (_, spare) => format!("through the {spare} MiB of GPU memory that is spare"),
        };
        context.announce(&format!(
            "streams {} of weights from host memory {memory}, on the {} queue",
            format_size(weights.iter().map(|weight| weight.size).sum()),
            device.queue,
        ));
        Ok(())
    }
}
