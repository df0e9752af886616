//! Stands between the scheduler and the Vulkan backend while one graph is computed.
//!
//! For each split the scheduler waits for the backend, copies the split's host weights to the GPU,
//! and computes. The pass leaves those copies out. When a split is computed, it points the ops at
//! the ring, where their weights have been on their way for some time.
//!
//! The scheduler waits only because its copy would overwrite memory that earlier ops use. The pass
//! orders that on the GPU, so between two splits that take in nothing but weights it leaves the
//! wait out as well. The thread then goes on recording while the GPU computes.

use std::error::Error;
use std::ffi::c_int;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::chosen::Chosen;
use crate::failure::{Result, guarded, is_failed_read, lost_batch, root_cause};
use crate::ggml::{
    self, Backend, Ggml, Graph, Hooks, Location, STATUS_FAILED, STATUS_SUCCESS, Tensor,
};
use crate::messages;
use crate::plan::{Experts, Offload, OffloadPlan, WeightUse};
use crate::uploads::Uploads;

pub struct Outcome {
    /// How long the thread waited for uploads to be submitted.
    pub waited: Duration,
    /// Why the rest of the weights were copied as they are without Sluice.
    pub failure: Option<String>,
}

/// Where the scheduler's waits stand since the last split was computed.
#[derive(PartialEq)]
enum Waits {
    Needed,
    Needless,
    LeftOut,
}

struct Pass<'a> {
    ggml: &'static Ggml,
    backend: Backend,
    /// The CPU backend, until the first upload has had its threads paused.
    cpu: Option<Backend>,
    plan: &'a OffloadPlan,
    uploads: Uploads<'a>,
    /// Computes a split in the backend's place.
    compute: Option<&'a mut dyn Hooks>,
    waits: Waits,
    /// Whether the scheduler has recorded a copy since the backend was last waited for.
    is_copying: bool,
    /// The last router that was read.
    router: Option<(Tensor, Chosen)>,
    /// Why a weight could not be read from its file. That fails the batch, and Sluice does not step aside for later ones.
    failed_read: Option<String>,
    outcome: Outcome,
}

/// Makes each op name its weight in host memory, and the scheduler's copy again when it is dropped.
///
/// An evaluation callback so reads the right bytes. And llama.cpp, which does not find the copy in
/// the op, does not itself wait for the router and send the experts.
struct WeightsShown<'a>(&'static Ggml, &'a OffloadPlan);

impl<'a> WeightsShown<'a> {
    /// # Safety
    /// The plan's graph must outlive the result, and no other thread may use it.
    unsafe fn new(ggml: &'static Ggml, plan: &'a OffloadPlan) -> Self {
        for Offload { used, .. } in &plan.offloads {
            // SAFETY: the caller's contract.
            unsafe { ggml.set_source(used.node, used.position, used.weight) };
        }
        Self(ggml, plan)
    }
}

impl Drop for WeightsShown<'_> {
    fn drop(&mut self) {
        for Offload { used, copy, .. } in &self.1.offloads {
            // SAFETY: the contract of `new`.
            unsafe { self.0.set_source(used.node, used.position, *copy) };
        }
    }
}

/// Makes one op read its weight at a place in GPU memory, until it is dropped.
struct Placed {
    ggml: &'static Ggml,
    used: WeightUse,
    copy: Tensor,
    home: Location,
}

impl Placed {
    /// # Safety
    /// The offload's graph must be running, and outlive the result.
    unsafe fn new(ggml: &'static Ggml, offload: &Offload, location: Option<Location>) -> Self {
        let Offload { used, copy, .. } = *offload;
        // SAFETY: the caller's contract.
        unsafe {
            let home = ggml.location(copy);
            ggml.set_location(copy, location.unwrap_or(home));
            ggml.set_source(used.node, used.position, copy);
            Self { ggml, used, copy, home }
        }
    }
}

impl Drop for Placed {
    fn drop(&mut self) {
        // SAFETY: the contract of `new`.
        unsafe {
            self.ggml.set_location(self.copy, self.home);
            self.ggml.set_source(self.used.node, self.used.position, self.used.weight);
        }
    }
}

/// Runs `compute`, with the plan's weights going through `uploads`. `splits` may compute each split.
///
/// # Safety
/// `compute` must have the scheduler compute the plan's graph. `backend` must be the one that the
/// plan was made for, on the uploader's GPU, and `cpu` the scheduler's. Both must be in no other use.
pub unsafe fn run<'a>(
    ggml: &'static Ggml,
    (backend, cpu): (Backend, Backend),
    plan: &'a OffloadPlan,
    uploads: Uploads<'a>,
    splits: Option<&'a mut dyn Hooks>,
    compute: impl FnOnce(),
) -> Outcome {
    let outcome = Outcome { waited: Duration::ZERO, failure: None };
    let mut pass = Pass {
        ggml,
        backend,
        cpu: Some(cpu),
        plan,
        uploads,
        compute: splits,
        waits: Waits::Needed,
        is_copying: false,
        router: None,
        failed_read: None,
        outcome,
    };
    // SAFETY: the caller's contract. The uploads end with this function.
    unsafe {
        pass.attempt(|uploads| uploads.begin());
        let _shown = WeightsShown::new(ggml, plan);
        ggml::intercept(ggml, backend, &mut pass, compute);
        pass.make_up_for_wait();
    }
    pass.timed(Uploads::finish);
    pass.uploads.uploader.timer.iter_mut().for_each(|timer| timer.publish());
    pass.outcome
}

impl<'a> Pass<'a> {
    /// After one step has failed, no other runs.
    fn attempt<T>(&mut self, step: impl FnOnce(&mut Uploads<'a>) -> Result<T>) -> Option<T> {
        if self.outcome.failure.is_some() || self.failed_read.is_some() {
            return None;
        }
        let outcome = guarded(|| step(&mut self.uploads));
        let note = |cause: Box<dyn Error>| match is_failed_read(&*cause) {
            true => self.failed_read = Some(root_cause(&*cause)),
            false => self.outcome.failure = Some(root_cause(&*cause)),
        };
        outcome.map_err(note).ok()
    }

    fn timed<T>(&mut self, wait: impl FnOnce(&mut Uploads<'a>) -> T) -> T {
        let start = Instant::now();
        let result = wait(&mut self.uploads);
        self.outcome.waited += start.elapsed();
        result
    }

    /// # Safety
    /// The backend must be alive.
    unsafe fn wait_for_gpu(&mut self) {
        // SAFETY: the caller's contract.
        unsafe { (self.ggml.backend_synchronize)(self.backend) };
        (self.waits, self.is_copying) = (Waits::Needed, false);
    }

    /// # Safety
    /// The backend must be alive.
    unsafe fn make_up_for_wait(&mut self) {
        if std::mem::replace(&mut self.waits, Waits::Needed) == Waits::LeftOut {
            // SAFETY: the caller's contract.
            unsafe { self.wait_for_gpu() };
        }
    }

    /// Reads which experts the router has chosen, unless it was the last one read.
    ///
    /// # Safety
    /// The router's op must have been submitted.
    unsafe fn read_router(&mut self, experts: Experts, weight: Tensor) {
        let (ggml, choices) = (self.ggml, experts.choices);
        if self.router.as_ref().is_some_and(|(known, _)| *known == choices) {
            return;
        }
        // SAFETY: the caller's contract, and the read has ended before its memory is used.
        unsafe {
            if self.is_copying {
                self.wait_for_gpu();
            }
            let mut bytes = vec![0; (ggml.nbytes)(choices)];
            (ggml.backend_tensor_get_async)(
                self.backend,
                choices,
                bytes.as_mut_ptr(),
                0,
                bytes.len(),
            );
            self.wait_for_gpu();
            let count = ggml.extents(weight)[2];
            let chosen = Chosen::read(&bytes, ggml.extents(choices), ggml.strides(choices), count);
            self.router = Some((choices, chosen));
        }
    }

    /// Makes up for the copy that the scheduler asked for, with the wait before it.
    ///
    /// # Safety
    /// The offload's op must be in the next graph that the backend computes.
    unsafe fn let_ggml_copy(&mut self, offload: &Offload, runs: &[Range<u64>]) {
        // SAFETY: the caller's contract, and the runs are within the weight.
        unsafe {
            self.wait_for_gpu();
            for run in runs {
                let (start, size) = (run.start as usize, (run.end - run.start) as usize);
                let bytes = offload.bytes.data.add(start);
                (self.ggml.backend_tensor_set_async)(
                    self.backend,
                    offload.copy,
                    bytes,
                    start,
                    size,
                );
            }
        }
    }

    /// Gets the weights of `nodes` on their way, and makes the GPU wait for them. The error is why one
    /// cannot be read.
    ///
    /// # Safety
    /// The nodes must be the next that the backend computes.
    unsafe fn supply(&mut self, nodes: &[Tensor]) -> Result<Vec<Placed>, String> {
        let (ggml, plan) = (self.ggml, self.plan);
        let mut places = Vec::new();
        for (at, &node) in nodes.iter().enumerate() {
            for &index in plan.read_by(node) {
                let offload = &plan.offloads[index];
                // A router is known to have run only for the first op. Later ones get all experts.
                let routed = offload.experts.filter(|_| at == 0);
                // SAFETY: the caller's contract.
                unsafe {
                    self.cpu.take().inspect(|&cpu| ggml.pause_threads(cpu));
                    routed.inspect(|&experts| self.read_router(experts, offload.used.weight));
                    let router = self.router.take();
                    let chosen = routed.and(router.as_ref()).map(|(_, chosen)| chosen);
                    let runs = offload.runs(chosen);
                    let location = self.attempt(|uploads| uploads.send(index, chosen));
                    places.push((offload, runs, location.flatten()));
                    self.router = router;
                }
            }
        }
        if places.is_empty() {
            return Ok(Vec::new());
        }
        let start = Instant::now();
        let is_ordered = self.attempt(Uploads::order_next_graph).is_some();
        self.outcome.waited += start.elapsed();
        if !is_ordered {
            self.uploads.finish();
        }
        if let Some(cause) = &self.failed_read {
            return Err(cause.clone());
        }
        // SAFETY: the caller's contract.
        let place = |(offload, runs, location): (_, Vec<_>, Option<Location>)| unsafe {
            let location = location.filter(|_| is_ordered);
            if location.is_none() {
                self.let_ggml_copy(offload, &runs);
            }
            Placed::new(ggml, offload, location)
        };
        Ok(places.into_iter().map(place).collect())
    }

    /// Gives the status with which the scheduler ends the batch.
    ///
    /// # Safety
    /// The backend must be alive.
    unsafe fn fail(&mut self, cause: &str) -> c_int {
        // SAFETY: the caller's contract.
        let name = unsafe {
            self.wait_for_gpu();
            self.ggml.name_of(self.backend)
        };
        messages::say_once(format_args!("{name}: {}", lost_batch(cause)));
        STATUS_FAILED
    }
}

impl Hooks for Pass<'_> {
    unsafe fn skips_copy(&mut self, copy: Tensor) -> bool {
        let is_offload = self.plan.has_copy(copy);
        if !is_offload {
            // SAFETY: the backend is being called.
            unsafe { self.before_other_call() };
        }
        is_offload
    }

    unsafe fn skips_wait(&mut self) -> bool {
        match self.waits {
            Waits::Needed => self.is_copying = false,
            Waits::Needless | Waits::LeftOut => self.waits = Waits::LeftOut,
        }
        self.waits == Waits::LeftOut
    }

    unsafe fn compute(&mut self, graph: Graph) -> Option<c_int> {
        let (ggml, backend) = (self.ggml, self.backend);
        // SAFETY: the scheduler is computing this graph on the backend.
        let status = unsafe {
            let _placed = match self.supply(ggml.nodes(graph)) {
                Ok(placed) => placed,
                Err(cause) => return Some(self.fail(&cause)),
            };
            let compute = || (ggml.backend_graph_compute_async)(backend, graph);
            let status = self.compute.as_mut().and_then(|hooks| hooks.compute(graph));
            status.unwrap_or_else(|| match &mut self.uploads.uploader.timer {
                Some(timer) => timer.time(compute),
                None => compute(),
            })
        };
        self.attempt(Uploads::release);
        let runs_ahead = status == STATUS_SUCCESS && self.plan.needs_no_wait_after(graph);
        self.waits = if runs_ahead { Waits::Needless } else { Waits::Needed };
        Some(status)
    }

    unsafe fn before_other_call(&mut self) {
        // SAFETY: the backend is being called.
        unsafe { self.make_up_for_wait() };
        self.is_copying = true;
    }
}
