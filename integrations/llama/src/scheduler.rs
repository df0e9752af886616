//! Follows one of ggml's schedulers, and decides for each graph whether Sluice has a part in it.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::cache::{self, ExpertLayer, Planned, StandIns};
use crate::context::Context;
use crate::device::ProvenDevice;
use crate::ggml::{
    self, Backend, Ggml, Graph, Hooks, Observer, Op, Planning, SchedulerArguments, Snapshot,
};
use crate::layer::{self, Watched};
use crate::messages::{self, Obstacle};
use crate::plan::{self, OffloadPlan, WeightUse};
use crate::report::Report;
use crate::uploader::Uploader;
use crate::uploads::Uploads;
use crate::work::{Candidate, Work};
use crate::{pass, placement, settings};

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
    plan: Option<OffloadPlan>,
    /// For that graph too, if it has experts in host memory.
    experts: Option<Planned>,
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
    ) -> Option<OffloadPlan> {
        let (ggml, scheduler) = (self.ggml, self.arguments.scheduler);
        let mut plan = || {
            if why != Planning::Allocate {
                stock();
                return None;
            }
            // SAFETY: `stock` allocates this graph, in which the work was found.
            unsafe {
                OffloadPlan::make(
                    ggml,
                    (scheduler, graph),
                    work.vulkan,
                    &work.offloads,
                    &mut *stock,
                )
            }
        };
        let Some(blas) = self.blas else { return plan() };
        let ops = work.offloads.iter().map(|used| used.node).collect();
        // SAFETY: a scheduler's backends outlive it.
        unsafe { ggml::taking_from_blas(ggml, blas, ops, plan) }
    }

    /// The layers whose experts a cache could serve.
    unsafe fn cacheable_layers(&self, context: &Context, graph: Graph) -> Vec<ExpertLayer> {
        let is_wanted = settings::get().is_ok_and(|it| it.expert_cache != Some(false))
            && self.arguments.offloads_ops
            && !context.has_own_expert_cache;
        // SAFETY: the graph is about to be planned.
        unsafe {
            let layers = is_wanted.then(|| cache::find_layers(self.ggml, &self.arguments, graph));
            let has_bytes = |layer: &ExpertLayer| self.ggml.location(layer.key()).address != 0;
            layers.filter(|layers| layers.iter().all(has_bytes)).unwrap_or_default()
        }
    }

    /// Plans the graph with as many of its experts in caches as can be. Gives what `stock` gave.
    unsafe fn plan_with_cache(
        &mut self,
        context: &mut Context,
        graph: Graph,
        why: Planning,
        stock: &mut dyn FnMut() -> bool,
    ) -> bool {
        let (ggml, cpu) = (self.ggml, self.arguments.cpu());
        // SAFETY: the graph is about to be planned, and a model outlives its contexts' graphs.
        unsafe {
            let layers = match why {
                Planning::DryRun => Vec::new(),
                _ => self.cacheable_layers(context, graph),
            };
            if layers.is_empty() {
                return self.plan_offloads(context, graph, why, stock);
            }
            let dense_bytes = (plan::host_weights(ggml, graph).iter())
                .filter(|used| ggml.op(used.node) == Op::Matmul)
                .map(|used| cache::padded_size(ggml, used.weight))
                .sum();
            let snapshot = (why == Planning::Allocate)
                .then(|| Snapshot::take(ggml, self.arguments.scheduler, graph));
            let served = match snapshot {
                Some(_) => context.caches.select(ggml, cpu, &layers, dense_bytes),
                None => context.caches.foresee(ggml, cpu, &layers, dense_bytes),
            };
            if !served.is_empty() || context.caches.is_in_use() {
                context.expect_cache();
                // llama.cpp's own cache shows only in a small batch.
                cache::small_batch(&layers)
                    .filter(|_| snapshot.is_none())
                    .inspect(|_| messages::promise_cache());
            }
            let stand_ins = StandIns::new(ggml, &served, |backend| {
                Some(context.caches.on(backend)?.any_place())
            });
            let served = if stand_ins.is_some() { &served[..] } else { &[] };
            let is_planned = self.plan_offloads(context, graph, why, stock);
            drop(stand_ins);
            let Some(snapshot) = snapshot.filter(|_| is_planned) else { return is_planned };
            match Planned::new(
                ggml,
                snapshot,
                (&layers, served),
                &mut context.caches,
                &self.buffers,
            ) {
                Ok(planned) => {
                    self.experts = Some(planned);
                    true
                }
                // The cache has gone or has given up, so this ends.
                Err(snapshot) => {
                    snapshot.plan_again(|| self.plan_with_cache(context, graph, why, stock))
                }
            }
        }
    }

    /// Plans the graph with the host weights that are left in it. Gives what `stock` gave.
    unsafe fn plan_offloads(
        &mut self,
        context: &mut Context,
        graph: Graph,
        why: Planning,
        stock: &mut dyn FnMut() -> bool,
    ) -> bool {
        let (ggml, mut is_planned) = (self.ggml, false);
        let mut stock = || {
            is_planned = stock();
            is_planned
        };
        // SAFETY: the graph is about to be planned.
        unsafe {
            let weights = plan::host_weights(ggml, graph);
            let is_real = why != Planning::DryRun
                && weights.iter().all(|used| ggml.location(used.weight).address != 0);
            let (scheduler, vulkan) = (&self.arguments, self.vulkan);
            let candidate =
                Candidate { ggml, scheduler, vulkan, graph, weights: &weights, is_real };
            let mut work = candidate.find_work(context);
            if is_real && !context.has_announced_work() {
                work = work.and_then(|work| work.start(context).map(|()| work));
            }
            let (plan, buffers) = layer::watch(|| match &work {
                Ok(work) => self.plan_work(work, graph, why, &mut stock),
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
        is_planned
    }

    /// Gives whether the results are sound, or `None` if the graph must be planned again first.
    unsafe fn run_planned(&self, context: &mut Context, stock: &mut dyn FnMut()) -> Option<bool> {
        let (Context { caches, uploader, report, .. }, mut failure) = (&mut *context, None);
        // SAFETY: the graph that `stock` computes is the planned one, and the backends are at rest.
        let outcome = unsafe {
            let mut run = |cuts: Option<&mut dyn Hooks>| {
                failure = self.run_pass(uploader.as_mut(), report, cuts, stock);
            };
            match &self.experts {
                Some(experts) => experts.compute(
                    self.ggml,
                    caches,
                    (self.vulkan, self.arguments.cpu()),
                    &mut run,
                ),
                None => {
                    run(None);
                    Some(true)
                }
            }
        };
        failure.into_iter().for_each(|obstacle| context.note_failure(obstacle));
        outcome
    }

    /// Runs `stock` with the plan's weights going through Sluice, and with `splits` computing the first
    /// GPU's splits. Gives a failure after which llama.cpp has copied the weights itself.
    unsafe fn run_pass(
        &self,
        uploader: Option<&mut Uploader>,
        report: &mut Report,
        splits: Option<&mut dyn Hooks>,
        stock: &mut dyn FnMut(),
    ) -> Option<Obstacle> {
        let (ggml, cpu) = (self.ggml, self.arguments.cpu());
        // SAFETY: the plan is that of the graph that `stock` computes, and the backends are at rest.
        unsafe {
            let proven = |vulkan| ProvenDevice::of(ggml, vulkan, cpu).ok();
            let device = self.vulkan.filter(|_| self.plan.is_some()).and_then(proven);
            let (Some(plan), Some(vulkan), Some(device), Some(uploader)) =
                (&self.plan, self.vulkan, device, uploader)
            else {
                match self.vulkan.zip(splits) {
                    Some((vulkan, splits)) => ggml::intercept(ggml, vulkan, splits, stock),
                    None => stock(),
                }
                return None;
            };
            let (start, largest_buffer) = (Instant::now(), uploader.device.info().max_buffer_size);
            let ring_guard = device.budget.lend(uploader.gpu(), plan, largest_buffer);
            let ring = ring_guard.as_ref().and_then(|ring_guard| ring_guard.ring.as_ref());
            let uploads = Uploads::new(ggml, plan, ring, &self.buffers, uploader);
            let outcome =
                pass::run(ggml, (vulkan, cpu), plan, uploads, splits.map(|it| it as _), stock);
            drop(ring_guard);
            uploader.idle.restart();
            report.add_pass(start.elapsed(), outcome.waited);
            outcome
                .failure
                .map(Obstacle::FailedTransfer)
                .inspect(|it| device.step_aside(it.clone()))
        }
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
                experts: None,
            }))
        }
    }

    unsafe fn plan(&mut self, graph: Graph, why: Planning, stock: &mut dyn FnMut() -> bool) {
        // SAFETY: the program is having this graph planned.
        unsafe { placement::watch(self.ggml, &self.arguments, graph, why) };
        (self.plan, self.experts) = (None, None);
        // A callback may run a second scheduler on the backend, in the middle of a pass.
        match self.context.clone().try_lock() {
            Some(mut context) => {
                // SAFETY: as above, and the context's lock keeps its backends.
                _ = unsafe { self.plan_with_cache(&mut context, graph, why, stock) }
            }
            None => _ = stock(),
        }
    }

    unsafe fn compute(&mut self, graph: Graph, stock: &mut dyn FnMut()) -> bool {
        let (ggml, scheduler, shared) = (self.ggml, self.arguments.scheduler, self.context.clone());
        // SAFETY: the program is having this graph computed, and the context's lock keeps its backends.
        unsafe {
            self.plan.take_if(|plan| !plan.is_for(ggml, graph));
            self.experts.take_if(|experts| !experts.snapshot.is_planned(graph));
            let mut allocate = || (ggml.backend_sched_alloc_graph)(scheduler, graph);
            let Some(mut context) = shared.try_lock() else {
                self.plan = None;
                let experts = self.experts.take().filter(|experts| experts.is_served());
                let can_run = experts.is_none_or(|experts| experts.snapshot.plan_again(allocate));
                return can_run.then(stock).is_some();
            };
            loop {
                if let Some(stale) = self.experts.take_if(|it| !it.is_current(&mut context.caches))
                {
                    let why = Planning::Allocate;
                    if !stale.snapshot.plan_again(|| {
                        self.plan_with_cache(&mut context, graph, why, &mut allocate)
                    }) {
                        return false;
                    }
                }
                if let Some(is_sound) = self.run_planned(&mut context, stock) {
                    context.report_if_due();
                    return is_sound;
                }
            }
        }
    }
}
