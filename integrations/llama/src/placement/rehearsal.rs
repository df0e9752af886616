//! Judges from a dry run's graphs whether Sluice could cache all of a model's experts.

use std::collections::BTreeMap;

use sluice::format_size;

use crate::ggml::{self, Backend, Device, Ggml, Graph, Op, SchedulerArguments, Tensor};
use crate::messages;

/// Whether Sluice can serve a Vulkan backend's device, beside a CPU backend. Both must be alive.
pub type Proof = unsafe fn(&'static Ggml, Backend, Backend) -> bool;

#[derive(Default)]
pub struct Rehearsal {
    has_failed: bool,
    devices: Option<Devices>,
    /// The size of each tensor of experts.
    experts: BTreeMap<Tensor, u64>,
}

struct Devices {
    ggml: &'static Ggml,
    gpus: Vec<Device>,
    cpu: Device,
}

impl Rehearsal {
    /// # Safety
    /// The scheduler must be alive, and must not have split the graph yet.
    pub unsafe fn add(
        &mut self,
        ggml: &'static Ggml,
        scheduler: &SchedulerArguments,
        graph: Graph,
    ) {
        if self.has_failed {
            return;
        }
        // SAFETY: the caller's contract.
        unsafe {
            let is_gpu = |&backend: &Backend| {
                backend != scheduler.cpu() && !ggml.is_from(backend, ggml::BLAS_REGISTRY)
            };
            let gpus: Vec<_> = scheduler.backends.iter().copied().filter(is_gpu).collect();
            self.has_failed = !scheduler.offloads_ops
                || gpus.is_empty()
                || !gpus.iter().all(|&gpu| ggml.is_from(gpu, ggml::VULKAN_REGISTRY));
            for &node in ggml.nodes(graph) {
                let (Op::ExpertMatmul { .. }, Some(weight)) = (ggml.op(node), ggml.source(node, 0))
                else {
                    continue;
                };
                // Neither repacked experts nor llama.cpp's own cache of them count as host weights.
                self.has_failed |= !ggml.is_host_weight(weight)
                    || ggml.location(weight).address != 0
                    || !gpus.iter().all(|&gpu| (ggml.backend_supports_op)(gpu, node));
                self.experts.insert(weight, (ggml.nbytes)(weight) as u64);
            }
            let device = |backend| (ggml.backend_get_device)(backend);
            let gpus = gpus.into_iter().map(device).collect();
            self.devices = Some(Devices { ggml, gpus, cpu: device(scheduler.cpu()) });
        }
    }

    /// Whether this was a dry run with experts, all of them on the host and fit for Vulkan alone.
    pub fn has_passed(&self) -> bool {
        !self.has_failed && !self.experts.is_empty()
    }

    /// Whether the proof holds on each GPU, and the experts are mapped or the host has room for them.
    ///
    /// # Safety
    /// The run's devices must be alive.
    pub unsafe fn can_be_served(&self, proof: Proof, is_mapped: bool) -> bool {
        let Some(devices) = &self.devices else { return false };
        // SAFETY: the caller's contract.
        if !devices.gpus.iter().all(|&gpu| unsafe { devices.is_proven(gpu, proof) }) {
            return false;
        }
        let available = if is_mapped { u64::MAX } else { sluice::available_ram() };
        let needed = self.experts.values().sum();
        if needed > available {
            messages::say_once(format_args!(
                "the experts take {}, and only {} of host memory is available for a model that is not mapped, so llama.cpp places them",
                format_size(needed),
                format_size(available)
            ));
        }
        needed <= available
    }
}

impl Devices {
    /// A failure is remembered, and is explained when the model's context finds it.
    ///
    /// # Safety
    /// The devices must be alive.
    unsafe fn is_proven(&self, gpu: Device, proof: Proof) -> bool {
        let ggml = self.ggml;
        // SAFETY: the caller's contract. The dry run's backends are gone, and these are ours.
        unsafe {
            let backends = [gpu, self.cpu].map(|it| (ggml.backend_dev_init)(it, std::ptr::null()));
            let is_proven =
                matches!(backends, [Some(vulkan), Some(cpu)] if proof(ggml, vulkan, cpu));
            backends.into_iter().flatten().for_each(|backend| (ggml.backend_free)(backend));
            is_proven
        }
    }
}
