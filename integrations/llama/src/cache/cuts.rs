//! Computes splits in parts, with the cache's work between a router and its experts.

use std::error::Error;
use std::ffi::c_int;
use std::time::Duration;

use sluice::{ExpertFetch, Fetched, Point};

use super::served::{Cut, Served};
use super::store::Store;
use crate::failure::{Result, guarded, is_failed_read, root_cause};
use crate::ggml::{Backend, Ggml, Graph, Hooks, STATUS_FAILED, STATUS_SUCCESS, Tensor};
use crate::layer;

/// A longer part has several submissions, and the GPU is not kept waiting for its first.
const MOST_NODES_HELD: usize = 160;

/// One GPU's part in one pass.
pub struct Cuts<'a> {
    ggml: &'static Ggml,
    served: &'a Served,
    store: &'a mut Store,
    /// The CPU backend, if its threads are to be paused at the first cut.
    cpu: Option<Backend>,
    /// The cut that was made last, with its point that the GPU has yet to be made to wait for.
    current: Option<(usize, Option<Point>)>,
    fetched: Vec<Point>,
    needs_flush: bool,
    failure: Option<Failure>,
}

/// Why a pass's results are void.
pub struct Failure {
    pub cause: String,
    /// Whether an expert could not be read from its file, which leaves the cache usable.
    pub is_failed_read: bool,
}

impl Failure {
    fn of(cause: &(dyn Error + 'static)) -> Self {
        Self { cause: root_cause(cause), is_failed_read: is_failed_read(cause) }
    }
}

/// Makes ops read the cache, until it is dropped. At other times they name the weights in host
/// memory and the router's own ids, which an evaluation callback expects.
struct Redirected(&'static Ggml, Vec<(Tensor, usize, Tensor)>);

impl Redirected {
    /// # Safety
    /// The nodes must outlive the result.
    unsafe fn new(ggml: &'static Ggml, served: &Served, nodes: &[Tensor]) -> Self {
        let mut originals = Vec::new();
        for (&node, reader) in nodes.iter().filter_map(|node| served.readers.get_key_value(node)) {
            for &(position, source) in &reader.sources {
                // SAFETY: the caller's contract.
                unsafe {
                    originals.extend(ggml.source(node, position).map(|it| (node, position, it)));
                    ggml.set_source(node, position, source);
                }
            }
        }
        Self(ggml, originals)
    }
}

impl Drop for Redirected {
    fn drop(&mut self) {
        for &(node, position, source) in &self.1 {
            // SAFETY: the contract of `new`.
            unsafe { self.0.set_source(node, position, source) };
        }
    }
}

impl<'a> Cuts<'a> {
    /// `served` must have been made for `store`.
    pub fn new(
        ggml: &'static Ggml,
        served: &'a Served,
        store: &'a mut Store,
        cpu: Option<Backend>,
    ) -> Self {
        let (current, fetched, needs_flush, failure) = Default::default();
        Self { ggml, served, store, cpu, current, fetched, needs_flush, failure }
    }

    pub fn backend(&self) -> Backend {
        self.served.backend
    }

    /// # Safety
    /// The scheduler must be computing the graph that is served, of which `split` is a part.
    pub unsafe fn compute_split(&mut self, split: Graph) -> c_int {
        let (ggml, served) = (self.ggml, self.served);
        // SAFETY: the caller's contract.
        unsafe {
            let (nodes, mut start) = (ggml.nodes(split), 0);
            let _redirected = Redirected::new(ggml, served, nodes);
            for (at, node) in nodes.iter().enumerate() {
                let Some(reader) = served.readers.get(node) else { continue };
                let is_new = self.current.is_none_or(|(cut, _)| cut < reader.cut);
                let late = self.current.and_then(|(_, late)| late).filter(|_| reader.is_late);
                if !is_new && late.is_none() {
                    continue;
                }
                let cut = &served.cuts[reader.cut];
                let scores = cut.scores.map(|(node, _)| node).filter(|_| is_new);
                let status = self.submit(split, &[&nodes[start..at], scores.as_slice()].concat());
                if status != STATUS_SUCCESS {
                    return status;
                }
                start = at;
                let outcome = match late.filter(|_| !is_new) {
                    Some(point) => guarded(|| self.wait_for(point)).map(|()| None),
                    None => guarded(|| self.fetch(cut, reader.is_late)),
                };
                match outcome {
                    Ok(late) => self.current = Some((reader.cut, late)),
                    Err(cause) => return self.fail(&*cause),
                }
            }
            let status = self.compute_part(split, &nodes[start..], false);
            self.store.queue.flush().map_or_else(|cause| self.fail(&*cause), |()| status)
        }
    }

    /// `holds_last` is as for [`layer::ComputeQueue::join`].
    ///
    /// # Safety
    /// As for `compute_split`.
    unsafe fn compute_part(&mut self, split: Graph, nodes: &[Tensor], holds_last: bool) -> c_int {
        let (ggml, backend, Store { queue, timer, .. }) =
            (self.ggml, self.served.backend, &mut *self.store);
        // SAFETY: the caller's contract.
        let compute = || unsafe {
            ggml.with_part(split, nodes, |part| (ggml.backend_graph_compute_async)(backend, part))
        };
        match timer {
            None => queue.join(holds_last, compute),
            // The wait for the experts goes first, so that it is no part of the time.
            Some(timer) => queue
                .flush()
                .map(|()| timer.time(compute))
                .unwrap_or_else(|cause| self.fail(&*cause)),
        }
    }

    fn fail(&mut self, cause: &(dyn Error + 'static)) -> c_int {
        self.failure = Some(Failure::of(cause));
        STATUS_FAILED
    }

    /// Afterwards the nodes, and any copies that the scheduler has recorded, come before the next signal.
    ///
    /// # Safety
    /// As for `compute_split`.
    unsafe fn submit(&mut self, split: Graph, nodes: &[Tensor]) -> c_int {
        let (ggml, backend) = (self.ggml, self.served.backend);
        // SAFETY: the caller's contract. The CPU backend is not computing while this one is called.
        unsafe {
            let (status, watched) = layer::watch(|| match nodes {
                [] => STATUS_SUCCESS,
                _ => self.compute_part(split, nodes, nodes.len() <= MOST_NODES_HELD),
            });
            if watched.submitted_to_compute.is_none() {
                self.store.queue.join(false, || (ggml.backend_synchronize)(backend));
            }
            self.cpu.take().inspect(|&cpu| ggml.pause_threads(cpu));
            status
        }
    }

    /// Hands the router's ids to the cache, and makes the GPU wait for the first experts, or for all.
    /// Gives the point of those that are left.
    fn fetch(&mut self, cut: &Cut, needs_all: bool) -> Result<Option<Point>> {
        let readback = &mut self.store.exchanges[self.served.exchange].readback;
        // SAFETY: the tables were made for the graph that is running, and the cache's own buffer.
        let routed =
            unsafe { self.store.queue.signal_after(|done| readback.record(&cut.tables, done)) }?;
        if let Some(layer) = self.store.held.take() {
            self.store.experts.release(layer, routed)?;
        }
        let fetch = ExpertFetch {
            layer: cut.layer,
            tokens: cut.tokens,
            experts_per_token: cut.experts_per_token,
            ids: self.served.ids.clone(),
            ids_stride: 0,
            slots: self.served.slots.clone(),
            early_tensors: cut.early_tensors,
            next_scores: cut.scores.map_or(0, |(_, address)| address) as *const f32,
            // ggml's kernels cannot skip an id.
            hit_slots: std::ptr::null_mut(),
        };
        // SAFETY: the exchange outlives the fetch. The GPU uses it before `routed`, and after the wait.
        let Fetched { early, ready, needs_flush, .. } =
            unsafe { self.store.experts.fetch(&fetch, routed) }?;
        (self.store.held, self.needs_flush) = (Some(cut.layer), needs_flush);
        self.fetched.push(ready);
        let first = if needs_all { ready } else { early };
        self.wait_for(first).map(|()| Some(ready).filter(|&ready| ready != first))
    }

    fn wait_for(&mut self, point: Point) -> Result<()> {
        if self.needs_flush {
            self.store.queue.flush()?;
            self.store.device.flush(point, Duration::MAX)?;
        }
        // SAFETY: the point's copies do not come through this queue, or are in it. The store waits
        // for the queue before it ends.
        unsafe { self.store.queue.wait_for(&[point]) }
    }

    /// Returns once every fetch has been submitted.
    pub fn finish(mut self) -> Result<(), Failure> {
        // After a failure, some of ggml's work may be left.
        if let Err(cause) = self.store.queue.flush() {
            self.fail(&*cause);
        }
        // They are served in order, so only the last is waited for.
        let flush = |&point: &Point| self.store.device.flush(point, Duration::MAX).err();
        let causes: Vec<_> = self.fetched.iter().rev().filter_map(flush).collect();
        self.store.timer.iter_mut().for_each(|timer| timer.publish());
        self.failure.or(causes.last().map(|cause| Failure::of(cause))).map_or(Ok(()), Err)
    }
}

impl Hooks for Cuts<'_> {
    unsafe fn compute(&mut self, graph: Graph) -> Option<c_int> {
        // SAFETY: the scheduler is computing this graph on the backend.
        Some(unsafe { self.compute_split(graph) })
    }
}
