//! Follows one of ggml's schedulers, and decides for each graph whether Sluice has a part in it.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::context::Context;
use crate::device::ProvenDevice;
use crate::ggml::{self, Backend, Ggml, Graph, Observer, Op, Planning, SchedulerArguments};
use crate::layer::{self, Watched};
use crate::messages::{self, Obstacle};
use crate::pass;
use crate::plan::{self, Plan, WeightUse};
use crate::uploads::Uploads;
use crate::work::{Candidate, Work};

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

#[allow(clippy::missing_safety_doc, reason = "each needs the scheduler and the graph to be alive")]
impl Scheduler {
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
        // SAFETY: the program is having this graph planned.
        unsafe { crate::placement::watch(self.ggml, &self.arguments, graph, why) };
        let (ggml, shared) = (self.ggml, self.context.clone());
        // A callback may run a second scheduler on the backend, in the middle of a pass.
        let Some(mut context) = shared.try_lock() else {
            stock();
            return;
        };
        // SAFETY: the program is having this graph planned, and the context's lock keeps its backend.
        unsafe {
            let weights = plan::host_weights(ggml, graph);
            let is_real = why != Planning::DryRun
                && weights.iter().all(|used| ggml.location(used.weight).address != 0);
            let (scheduler, vulkan) = (&self.arguments, self.vulkan);
            let candidate =
                Candidate { ggml, scheduler, vulkan, graph, weights: &weights, is_real };
            let mut work = candidate.find_work(&mut context);
            if is_real && !context.has_announced_work() {
                work = work.and_then(|work| work.start(&mut context).map(|()| work));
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
        let (Ok(device), Some(mut context)) = (
            unsafe { ProvenDevice::of(self.ggml, vulkan, self.arguments.cpu()) },
            self.context.try_lock(),
        ) else {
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
            pass::run(self.ggml, (vulkan, self.arguments.cpu()), plan, uploads, stock)
        };
        uploader.idle.restart();
        context.report.add_pass(start.elapsed(), outcome.waited);
        if let Some(cause) = outcome.failure {
            let obstacle = Obstacle::FailedTransfer(cause);
            context.note_failure(obstacle.clone());
            device.step_aside(obstacle);
        }
    }
}
