//! Stands between the scheduler and one Vulkan backend.
//!
//! For each split the scheduler waits for the backend, copies the split's host weights to tensors
//! of its own, and computes. The context only notes those copies. When the split is computed, it
//! points the tensors at the ring, where the weights have been on their way for some time.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use sluice::Point;

use crate::Result;
use crate::abi::{Backend, BackendFunctions, Buffer, Graph, Ptr, Tensor, ggml};
use crate::feeder::{Feeder, Need};
use crate::hooks::{self, Seat};
use crate::plan::Plan;
use crate::report::Report;
use crate::ring::Location;

pub struct Context {
    backend: Ptr<Backend>,
    pub stock: BackendFunctions,
    seat: &'static Seat,
    plan: Plan,
    /// The position in the plan that was last sent, while a pass is under way.
    position: Option<usize>,
    needs: Vec<Need>,
    /// The copies that are in the ring, each with the op that has yet to read it.
    moved: Vec<Moved>,
    /// What the split on the GPU waits for, and since when, if it had to.
    arrivals: Vec<Point>,
    waiting_since: Option<Instant>,
    is_computing: bool,
    feeder: Option<Feeder>,
    report: Report,
}

struct Moved {
    op: Ptr<Tensor>,
    copy: Ptr<Tensor>,
    location: Location,
}

/// Gives tensors their places in the ring, and their own back when it is dropped.
struct Swapped(Vec<Moved>);

impl Swapped {
    /// # Safety
    /// The copies must outlive the result.
    unsafe fn new(moved: Vec<Moved>) -> Self {
        let mut swapped = Self(moved);
        swapped.swap();
        swapped
    }

    fn swap(&mut self) {
        for Moved { copy, location, .. } in &mut self.0 {
            // SAFETY: the contract of `new`, and only this thread uses the running graph.
            let tensor = unsafe { &mut *copy.raw() };
            let other = Location { buffer: tensor.buffer, address: tensor.data as usize };
            (tensor.buffer, tensor.data) = (location.buffer, location.address as *mut u8);
            *location = other;
        }
    }
}

impl Drop for Swapped {
    fn drop(&mut self) {
        self.swap();
    }
}

impl Context {
    pub fn new(backend: Ptr<Backend>, stock: BackendFunctions, seat: &'static Seat) -> Self {
        let (plan, position, needs, moved, arrivals, waiting_since, is_computing, feeder, report) =
            Default::default();
        Self {
            backend,
            stock,
            seat,
            plan,
            position,
            needs,
            moved,
            arrivals,
            waiting_since,
            is_computing,
            feeder,
            report,
        }
    }

    /// # Safety
    /// The graph must be a split that the scheduler has just made.
    pub unsafe fn optimize(&mut self, graph: Ptr<Graph>) {
        // SAFETY: the caller's contract.
        let is_new = unsafe {
            (self.stock.optimize)(self.backend, graph);
            self.plan.add_split(ggml().nodes(graph))
        };
        if is_new {
            self.end_pass();
        }
    }

    fn end_pass(&mut self) {
        self.position = None;
        self.needs.clear();
        self.moved.clear();
    }

    /// Whether the copy is one of the plan's, and so is left to the next `compute`.
    pub fn takes_copy(
        &mut self,
        to: Ptr<Tensor>,
        data: *const u8,
        offset: usize,
        size: usize,
    ) -> bool {
        let Some(position) = self.plan.position_of(to) else { return false };
        let (weight, run) =
            (self.plan.offloads[position].weight, offset as u64..(offset + size) as u64);
        if data != weight.data.wrapping_add(offset) || run.end > weight.size || !self.seat.streams()
        {
            return false;
        }
        match self.needs.last_mut().filter(|need| need.position == position) {
            Some(need) => need.runs.push(run),
            None => self.needs.push(Need { position, runs: vec![run] }),
        }
        true
    }

    /// # Safety
    /// The graph must be ready to run on this backend.
    pub unsafe fn compute(&mut self, graph: Ptr<Graph>) -> c_int {
        self.plan.has_run = true;
        if !self.needs.is_empty() {
            // SAFETY: the caller's contract, and the needs are this split's.
            unsafe { self.meet_needs() };
        }
        // SAFETY: the caller's contract. With a callback on each node, a split comes in parts.
        unsafe {
            let is_here = |moved: &mut Moved| ggml().nodes(graph).contains(&moved.op);
            let _in_ring = Swapped::new(self.moved.extract_if(.., is_here).collect());
            self.is_computing = true;
            (self.stock.compute)(self.backend, graph)
        }
    }

    /// # Safety
    /// The plan's graph must be running.
    unsafe fn meet_needs(&mut self) {
        // The scheduler has waited already, unless it runs several devices as a pipeline.
        if self.is_computing {
            self.synchronize();
        }
        let needs = std::mem::take(&mut self.needs);
        self.moved.clear();
        // SAFETY: the caller's contract, and the backend is idle.
        let sent = catch_unwind(AssertUnwindSafe(|| unsafe { self.send(&needs) }));
        let Err(cause) = sent.unwrap_or_else(|_| Err("the plug-in has a bug".into())) else {
            return;
        };
        self.seat.step_aside(&cause);
        self.stop();
        for Need { position, runs } in needs {
            let offload = &self.plan.offloads[position];
            for run in runs {
                let (offset, size) = (run.start as usize, (run.end - run.start) as usize);
                // SAFETY: this is the copy that the scheduler asked for.
                unsafe {
                    (ggml().backend_tensor_set)(
                        offload.copy,
                        offload.weight.data.add(offset),
                        offset,
                        size,
                    )
                };
            }
        }
    }

    /// # Safety
    /// The plan's graph must be running, and the backend must be idle.
    unsafe fn send(&mut self, needs: &[Need]) -> Result<()> {
        let (plan, first) = (&self.plan, needs[0].position);
        // SAFETY: the caller's contract. Freeing the backend, or a buffer that is read, stops the feeder.
        unsafe {
            let feeder = match &mut self.feeder {
                Some(feeder) => feeder,
                none => none.insert(Feeder::new(self.seat, &plan.offloads[first])?),
            };
            feeder.release()?;
            if self.position.is_none_or(|last| first <= last) {
                hooks::stop_at_exit();
                self.report.begin_pass();
                feeder.begin_pass(plan)?;
            }
            let start = Instant::now();
            let mut arrivals = Vec::new();
            for need in needs {
                let (arrival, location) = feeder.send(plan, need)?;
                let (op, copy) =
                    (plan.offloads[need.position].op, plan.offloads[need.position].copy);
                self.moved.extend(location.map(|location| Moved { op, copy, location }));
                self.position = Some(need.position);
                arrivals.push(arrival);
            }
            let is_late = |&point: &Point| feeder.device.wait(point, Duration::ZERO).is_err();
            self.waiting_since =
                (self.seat.report && arrivals.iter().any(is_late)).then_some(start);
            feeder.compute_after(&arrivals)?;
            self.arrivals = arrivals;
        }
        Ok(())
    }

    pub fn synchronize(&mut self) {
        // ggml does not wait for a split in which it had nothing to submit.
        let arrivals = std::mem::take(&mut self.arrivals);
        if let Some(feeder) = &self.feeder {
            // A failed device is found out at the next split. These uploads were submitted before.
            arrivals.iter().for_each(|&point| _ = feeder.device.wait(point, Duration::MAX));
        }
        if let Some(since) = self.waiting_since.take() {
            self.report.add_wait(since);
        }
        // SAFETY: the backend is alive, and the function is its own.
        unsafe { (self.stock.synchronize)(self.backend) };
        self.is_computing = false;
        if !arrivals.is_empty() {
            self.report.end_split();
        }
    }

    /// Called before `buffer` is freed.
    pub fn forget(&mut self, buffer: Ptr<Buffer>) {
        if self.plan.offloads.iter().any(|offload| offload.buffer == buffer) {
            self.plan = Plan::default();
            self.end_pass();
        }
        // During a pass, the stream has only the plan's weights. Otherwise it may have older ones.
        if self.feeder.as_mut().is_some_and(|feeder| feeder.forget(buffer))
            && self.position.is_none()
        {
            self.stop();
        }
    }

    /// Reports, and ends Sluice's part for good or until the next offload.
    pub fn stop(&mut self) {
        self.position = None;
        self.moved.clear();
        self.arrivals.clear();
        if let Some(mut feeder) = self.feeder.take().filter(|_| self.seat.report) {
            feeder.stop_streaming();
            std::mem::take(&mut self.report).say(self.seat, &feeder.device);
        }
    }
}
