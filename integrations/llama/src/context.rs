//! Stands between the scheduler and one Vulkan backend.
//!
//! For each split the scheduler waits for the backend, copies the split's host weights to tensors
//! of its own, and computes. The context only notes those copies. When the split is computed, it
//! points the tensors at the ring, where the weights have been on their way for some time.
//!
//! A weight in the ring overwrites nothing, so the scheduler's wait before its copy is not needed.
//! Where that is known to be the wait's only purpose, the CPU runs ahead.

use std::error::Error;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use sluice::Point;

use crate::Result;
use crate::abi::{Backend, BackendFunctions, Buffer, Graph, Ptr, STATUS_SUCCESS, Tensor, ggml};
use crate::feeder::{Feeder, Need};
use crate::hooks::{self, Seat};
use crate::layer::Laps;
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
    /// What the splits on the GPU wait for.
    arrivals: Vec<Point>,
    is_computing: bool,
    /// Whether the scheduler's waits are left out until the next split.
    runs_ahead: bool,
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
        Self {
            backend,
            stock,
            seat,
            plan: Plan::default(),
            position: None,
            needs: Vec::new(),
            moved: Vec::new(),
            arrivals: Vec::new(),
            is_computing: false,
            runs_ahead: false,
            feeder: None,
            report: Report::default(),
        }
    }

    /// # Safety
    /// The graph must be a split that the scheduler has just made.
    pub unsafe fn optimize(&mut self, graph: Ptr<Graph>) {
        // SAFETY: the caller's contract.
        let is_new = unsafe {
            (self.stock.optimize)(self.backend, graph);
            self.plan.add_split(graph)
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
        let run = offset as u64..(offset + size) as u64;
        let is_planned = |&position: &usize| {
            let weight = self.plan.offloads[position].weight;
            // Another context may step aside between two runs, which must end up in one place.
            let is_begun = self.needs.last().is_some_and(|need| need.position == position);
            data == weight.data.wrapping_add(offset)
                && run.end <= weight.size
                && (is_begun || self.seat.streams())
        };
        let Some(position) = self.plan.position_of(to).filter(is_planned) else {
            self.stop_running_ahead();
            return false;
        };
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
        let has_offloads = !self.needs.is_empty();
        if has_offloads {
            // SAFETY: the caller's contract, and the needs are this split's.
            unsafe { self.meet_needs() };
        }
        self.runs_ahead = false;
        // SAFETY: the caller's contract. With a callback on each node, a split comes in parts.
        let status = unsafe {
            let is_here = |moved: &mut Moved| ggml().nodes(graph).contains(&moved.op);
            let _in_ring = Swapped::new(self.moved.extract_if(.., is_here).collect());
            self.is_computing = true;
            let compute = || (self.stock.compute)(self.backend, graph);
            match self.feeder.as_mut().and_then(|feeder| feeder.laps.as_mut()) {
                Some(laps) => laps.time(compute),
                None => compute(),
            }
        };
        self.runs_ahead = status == STATUS_SUCCESS
            && has_offloads
            && self.plan.offloads_alone_follow(graph)
            && !self.is_short_of_room();
        status
    }

    /// # Safety
    /// The plan's graph must be running.
    unsafe fn meet_needs(&mut self) {
        let needs = std::mem::take(&mut self.needs);
        self.moved.clear();
        // SAFETY: the caller's contract.
        let Err(cause) = (unsafe { self.send(&needs) }) else { return };
        self.seat.step_aside(&in_users_words(&*cause));
        self.wait_for_gpu();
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
    /// The plan's graph must be running.
    unsafe fn send(&mut self, needs: &[Need]) -> Result<()> {
        let begins_pass = self.position.is_none_or(|last| needs[0].position <= last);
        // A scheduler that runs several devices as a pipeline does not wait between splits.
        if begins_pass || (self.is_computing && self.is_short_of_room()) {
            self.wait_for_gpu();
        }
        // SAFETY: the caller's contract. Freeing the backend, or a buffer that is read, stops the feeder.
        unsafe {
            if self.feeder.is_none() {
                self.feeder = Some(Feeder::new(self.seat, &self.plan.offloads[needs[0].position])?);
                hooks::stop_at_exit();
            }

            if begins_pass {
                self.report.begin_pass();
                self.feed(|feeder, plan| feeder.begin_pass(plan))?;
            }
        }
        // SAFETY: the caller's contract.
        let sent = needs.iter().map(|need| unsafe { self.send_one(need) });
        let arrivals = sent.collect::<Result<Vec<_>>>()?;
        let start = Instant::now();
        self.feed(|feeder, _| feeder.compute_after(&arrivals))?;
        self.report.add_wait(start);
        self.arrivals.extend(arrivals);
        Ok(())
    }

    /// # Safety
    /// The plan's graph must be running.
    unsafe fn send_one(&mut self, need: &Need) -> Result<Point> {
        let offload = self.plan.offloads[need.position];
        self.position = Some(need.position);
        let mut taken = self.feed(|feeder, plan| {
            feeder.count_experts(&offload, need);
            feeder.take(plan, need)
        })?;
        if taken.is_none() && self.is_computing {
            self.wait_for_gpu();
            taken = self.feed(|feeder, plan| feeder.take(plan, need))?;
        }
        let Some((arrival, location)) = taken else {
            // SAFETY: the caller's contract, and the GPU is idle.
            return self.feed(|feeder, _| unsafe { feeder.upload(&offload, need) });
        };
        self.moved.push(Moved { op: offload.op, copy: offload.copy, location });
        Ok(arrival)
    }

    /// `step` must call nothing of ggml's that throws, since only a panic can be caught.
    fn feed<T>(&mut self, step: impl FnOnce(&mut Feeder, &Plan) -> Result<T>) -> Result<T> {
        let feeder = self.feeder.as_mut().ok_or("the stream has ended")?;
        catch_unwind(AssertUnwindSafe(|| step(feeder, &self.plan)))
            .map_err(|_| "Sluice has a bug")?
    }

    fn is_short_of_room(&self) -> bool {
        self.feeder.as_ref().is_none_or(Feeder::is_short_of_room)
    }

    pub fn synchronize(&mut self) {
        if !self.runs_ahead {
            self.wait_for_gpu();
        }
    }

    /// Makes up for a wait that was left out, before anything else is asked of the backend.
    pub fn stop_running_ahead(&mut self) {
        if self.runs_ahead {
            self.wait_for_gpu();
        }
    }

    fn wait_for_gpu(&mut self) {
        // ggml does not wait for a split in which it had nothing to submit.
        let arrivals = std::mem::take(&mut self.arrivals);
        if let Some(feeder) = self.feeder.as_ref().filter(|_| !arrivals.is_empty()) {
            let start = Instant::now();
            // A failed device is found out at the next split. These uploads were submitted before.
            arrivals.iter().for_each(|&point| _ = feeder.device.wait(point, Duration::MAX));
            self.report.add_wait(start);
        }
        self.runs_ahead = false;
        // SAFETY: the backend is alive, and the function is its own.
        unsafe { (self.stock.synchronize)(self.backend) };
        self.is_computing = false;
        self.feeder.iter_mut().flat_map(|feeder| &mut feeder.laps).for_each(Laps::publish);
        if let Some(feeder) = self.feeder.as_mut().filter(|_| self.moved.is_empty()) {
            // SAFETY: the GPU is idle, and no op has yet to read the ring.
            unsafe { feeder.release() };
        }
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

/// To llama.cpp's users a device is their GPU, which is well.
fn in_users_words(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), |cause| format!("a transfer failed: {cause}"))
}
