//! Follows one of ggml's schedulers, and decides for each graph whether Sluice has a part in it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use sluice::format_size;

use crate::context::Context;
use crate::device::ProvenDevice;
use crate::ggml::{self, Backend, Ggml, Graph, Observer, Op, Planning, SchedulerArguments};
use crate::layer::{self, Gpu, Watched};
use crate::messages::{self, Obstacle};
use crate::plan::{self, Plan, WeightUse};
use crate::uploads::{Uploads, streams_through};
use crate::{pass, settings};

pub struct Scheduler {
    ggml: &'static Ggml,
    arguments: SchedulerArguments,
    /// The first Vulkan backend, which is the only one that the scheduler offloads to.
    vulkan: Option<Backend>,
    blas: Option<Backend>,
    context: Arc<Mutex<Context>>,
    /// The Vulkan buffers that the scheduler has allocated.
    buffers: Watched,
    /// For the graph that is allocated now, if it offloads anything.
    plan: Option<Plan>,
}

/// What Sluice is to do in a graph.
struct Work {
    vulkan: Backend,
    device: Arc<ProvenDevice>,
    offloads: Vec<WeightUse>,
}

#[allow(clippy::missing_safety_doc, reason = "each needs the scheduler and the graph to be alive")]
impl Scheduler {
    unsafe fn device(&self, vulkan: Backend) -> Result<Arc<ProvenDevice>, Obstacle> {
        let cpu = self.arguments.backends[self.arguments.backends.len() - 1];
        // SAFETY: a scheduler's backends outlive it.
        unsafe { ProvenDevice::of(self.ggml, vulkan, cpu) }
    }

    /// The scheduler's own rule: the first backend that wants an op, and can run it, gets it.
    unsafe fn is_offloaded_to(&self, vulkan: Backend, used: &WeightUse) -> bool {
        // SAFETY: the backends and the node are alive.
        let takes = |&&backend: &&Backend| unsafe {
            (self.ggml.backend_offload_op)(backend, used.node)
                && (self.ggml.backend_supports_op)(backend, used.node)
        };
        self.arguments.backends.iter().find(takes) == Some(&vulkan)
    }

    unsafe fn find_work(&self, weights: &[WeightUse], context: &Context) -> Result<Work, Obstacle> {
        let ggml = self.ggml;
        let vulkan = self.vulkan.ok_or(match layer::has_seen_ggml() {
            true => Obstacle::NoVulkanInContext,
            false => Obstacle::NoVulkan,
        })?;
        settings::get().map_err(Obstacle::BadSetting)?;
        // SAFETY: the graph is alive, and so are its weights and the backends.
        unsafe {
            // A program that offloads nothing is spared the proof, unless the doctor asks.
            if messages::is_under_doctor() {
                self.device(vulkan)?;
            }
            let is_matrix = |used: &WeightUse| {
                matches!(ggml.op(used.node), Op::Matmul | Op::ExpertMatmul { .. })
            };
            let offloaded = weights
                .iter()
                .filter(|used| self.arguments.offloads_ops && self.is_offloaded_to(vulkan, used));
            let mut offloads: Vec<_> = offloaded.copied().collect();
            if offloads.is_empty() {
                return Err(match (weights.iter().any(is_matrix), self.arguments.offloads_ops) {
                    (false, _) => Obstacle::NoHostWeights,
                    (true, false) => Obstacle::OffloadIsOff,
                    (true, true) => Obstacle::NothingOffloaded,
                });
            }
            let device = self.device(vulkan)?;
            // llama.cpp sends only what its cache lacks, which from pinned memory is the faster way.
            if let Some(gpu) = device.gpu.upgrade().filter(|_| context.has_own_expert_cache) {
                offloads.retain(|used| {
                    !matches!(ggml.op(used.node), Op::ExpertMatmul { .. })
                        || !gpu.has_pinned(ggml.location(used.weight).address)
                });
            }
            if offloads.is_empty() {
                Err(Obstacle::OwnExpertCache)
            } else {
                Ok(Work { vulkan, device, offloads })
            }
        }
    }

    /// llama.cpp's expert cache looks up its slots on the GPU, in a table that is a host weight.
    unsafe fn has_lookup_on_gpu(&self, weights: &[WeightUse]) -> bool {
        let ggml = self.ggml;
        // SAFETY: the graph has just been planned.
        weights.iter().any(|used| unsafe {
            ggml.source(used.node, used.position) != Some(used.weight)
                && ggml.op(used.node) == Op::RowLookup
        })
    }

    /// Has `stock` split the graph. Only a graph that is allocated gets a plan.
    unsafe fn plan_work(
        &self,
        work: &Work,
        graph: Graph,
        why: Planning,
        stock: &mut dyn FnMut() -> bool,
    ) -> Option<Plan> {
        let (ggml, scheduler) = (self.ggml, self.arguments.scheduler);
        let mut plan = || {
            if why != Planning::Allocate {
                stock();
                return None;
            }
            // SAFETY: `stock` allocates this graph, in which the work was found.
            unsafe {
                Plan::make(ggml, (scheduler, graph), work.vulkan, &work.offloads, &mut *stock)
            }
        };
        let Some(blas) = self.blas else { return plan() };
        let ops = work.offloads.iter().map(|used| used.node).collect();
        // SAFETY: a scheduler's backends outlive it.
        unsafe { ggml::taking_from_blas(ggml, blas, ops, plan) }
    }

    /// Gets ready for `work`, and says so. An error is what to say instead.
    unsafe fn start(&self, work: &Work, context: &mut Context) -> Result<(), Obstacle> {
        let distinct: HashSet<_> = work.offloads.iter().map(|used| used.weight).collect();
        // SAFETY: the graph and the device are alive.
        let (weights, room): (Vec<_>, _) = unsafe {
            let weights = distinct.into_iter().map(|weight| plan::bytes_of(self.ggml, weight));
            (weights.collect(), work.device.budget.room(0, 0))
        };
        let is_left_to_ggml = |gpu: Arc<Gpu>| {
            weights.iter().all(|&weight| {
                gpu.has_pinned(weight.data as usize) && !streams_through(room, &gpu, weight)
            })
        };
        if work.device.gpu.upgrade().is_some_and(is_left_to_ggml) {
            return Err(Obstacle::NoRoomToPrefetch);
        }
        // SAFETY: the device is alive.
        unsafe { context.prepare(&work.device) }
            .inspect_err(|obstacle| work.device.step_aside(obstacle.clone()))?;
        let bytes = weights.iter().map(|weight| weight.size).sum();
        let (budget, queue) = (work.device.budget.bytes, work.device.queue);
        let memory = match room {
            0 if budget == 0 => "as they are needed, with no ring".to_owned(),
            _ if room == budget => format!("through up to {} of GPU memory", format_size(budget)),
            _ => {
                let mebibytes = format_size(room & !((1 << 20) - 1));
                format!("through the {mebibytes} of GPU memory that is spare")
            }
        };
        context.announce(&format!(
            "streams {} of weights from host memory {memory}, on the {queue} queue",
            format_size(bytes)
        ));
        Ok(())
    }
}

impl Observer for Scheduler {
    unsafe fn new(
        ggml: Result<&'static Ggml, String>,
        arguments: SchedulerArguments,
    ) -> Option<Box<Self>> {
        let ggml =
            ggml.map_err(|cause| messages::give_up(&Obstacle::UnfamiliarGgml(cause))).ok()?;
        messages::tell_doctor(
            "ggml",
            "ok",
            format_args!("version {}, in {}", ggml.version, ggml.path),
            None,
        );
        // SAFETY: a scheduler's backends outlive it.
        unsafe {
            let from =
                |registry| arguments.backends.iter().copied().find(|&b| ggml.is_from(b, registry));
            let (vulkan, blas) = (from(ggml::VULKAN_REGISTRY), from(ggml::BLAS_REGISTRY));
            let first = vulkan.unwrap_or(arguments.backends[0]);
            let context = Context::of(first, ggml.name_of(first));
            Some(Box::new(Self {
                ggml,
                arguments,
                vulkan,
                blas,
                context,
                buffers: Watched::default(),
                plan: None,
            }))
        }
    }

    unsafe fn plan(&mut self, graph: Graph, why: Planning, stock: &mut dyn FnMut() -> bool) {
        self.plan = None;
        let (ggml, shared) = (self.ggml, self.context.clone());
        // A callback may run a second scheduler on the backend, in the middle of a pass.
        let Some(mut context) = shared.try_lock() else {
            stock();
            return;
        };
        // SAFETY: the program is having this graph planned, and the context's lock keeps its backend.
        unsafe {
            let weights = plan::host_weights(ggml, graph);
            let mut work = self.find_work(&weights, &context);
            // A model that is only being sized has weights without bytes.
            let is_real = why != Planning::DryRun
                && weights.iter().all(|used| ggml.location(used.weight).address != 0);
            if let Some(found) =
                work.as_ref().ok().filter(|_| is_real && !context.has_announced_work())
            {
                work = self.start(found, &mut context).and(work);
            }
            let (plan, buffers) = layer::watch(|| match &work {
                Ok(work) => self.plan_work(work, graph, why, stock),
                Err(_) => {
                    stock();
                    None
                }
            });
            self.plan = plan.filter(|plan| !plan.offloads.is_empty());
            self.buffers.add(buffers);
            context.has_own_expert_cache |= self.has_lookup_on_gpu(&weights);
            if let Some(obstacle) = work.err().filter(|_| is_real && !context.has_said_anything()) {
                context.explain(obstacle);
            }
        }
    }

    unsafe fn compute(&mut self, graph: Graph, stock: &mut dyn FnMut()) {
        // SAFETY: the program is having this graph computed.
        self.plan.take_if(|plan| !unsafe { plan.is_for(self.ggml, graph) });
        let (Some(plan), Some(vulkan)) = (&self.plan, self.vulkan) else { return stock() };
        // SAFETY: the scheduler is alive.
        let (Ok(device), Some(mut context)) =
            (unsafe { self.device(vulkan) }, self.context.try_lock())
        else {
            return stock();
        };
        let Some(uploader) = &mut context.uploader else { return stock() };
        let start = Instant::now();
        // SAFETY: the plan is this graph's, and the context's lock keeps its backend.
        let outcome = unsafe {
            let loan =
                device.budget.lend(uploader.gpu(), plan, uploader.device.info().max_buffer_size);
            let ring = loan.as_ref().and_then(|loan| loan.ring.as_ref());
            let uploads = Uploads::new(self.ggml, plan, ring, &self.buffers, uploader);
            pass::run(self.ggml, vulkan, plan, uploads, stock)
        };
        context.report.add_pass(start.elapsed(), outcome.waited);
        if let Some(cause) = outcome.failure {
            let obstacle = Obstacle::FailedTransfer(cause);
            context.note_failure(obstacle.clone());
            device.step_aside(obstacle);
        }
    }
}
