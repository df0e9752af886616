//! A planned graph that has experts in host memory, and its passes.

use std::sync::Arc;
use std::time::Instant;

use super::caches::{Caches, Conditions};
use super::cuts::{Cuts, Failure};
use super::layers::{ExpertLayer, by_backend, small_batch};
use super::served::Served;
use super::store::StoreCell;
use crate::failure::lost_batch;
use crate::ggml::{self, Backend, Ggml, Hooks, Snapshot};
use crate::layer::Watched;
use crate::messages;

pub struct Planned {
    pub snapshot: Snapshot,
    /// One for each GPU that serves some of its layers.
    served: Vec<(Served, Arc<StoreCell>)>,
    /// Whether no experts are left to the CPU.
    is_all_served: bool,
    conditions: Conditions,
    tokens: u32,
    small_batch: Option<u32>,
}

impl Planned {
    /// Gives the snapshot back if the graph cannot be served as it was planned.
    ///
    /// # Safety
    /// The graph must have just been allocated in `buffers`, with stand-ins for the layers in `served`.
    pub unsafe fn new(
        ggml: &'static Ggml,
        snapshot: Snapshot,
        (all, served): (&[ExpertLayer], &[ExpertLayer]),
        caches: &mut Caches,
        buffers: &Watched,
    ) -> Result<Self, Box<Snapshot>> {
        let (small_batch, mut on_gpus) = (small_batch(all), Vec::new());
        let conditions = caches.conditions(small_batch);
        for (backend, layers) in by_backend(served) {
            let Some(cell) = caches.on(backend).map(|gpu| gpu.cell.clone()) else {
                return Err(snapshot.into());
            };
            // SAFETY: the caller's contract.
            let serve =
                |store| unsafe { Served::new(ggml, snapshot.graph, &layers, store, buffers) };
            let outcome = cell.store.lock().as_mut().map(serve);
            match outcome {
                Some(Ok(served)) => on_gpus.push((served, cell)),
                // The scheduler's own buffers have taken the cache's memory.
                None => return Err(snapshot.into()),
                Some(Err(cause)) => {
                    caches.give_up(backend, &cause.to_string());
                    return Err(snapshot.into());
                }
            }
        }
        let tokens = all.iter().map(|layer| layer.tokens).max().unwrap_or(0);
        let is_all_served = all.len() == served.len();
        Ok(Self { snapshot, served: on_gpus, is_all_served, conditions, tokens, small_batch })
    }

    pub fn is_served(&self) -> bool {
        !self.served.is_empty()
    }

    /// Whether the caches and the choice of way are still those that it was planned for.
    pub fn is_current(&self, caches: &mut Caches) -> bool {
        self.conditions == caches.conditions(self.small_batch)
    }

    /// Has `run` compute the graph. That gets the hooks for the backend `first`, if it has any, and
    /// the other GPUs are intercepted here. Gives whether the results are sound, or `None` if the
    /// graph has not run, since it is no longer current.
    ///
    /// # Safety
    /// The graph must be current. The backends must be its scheduler's, and in no other use.
    pub unsafe fn compute(
        &self,
        ggml: &'static Ggml,
        caches: &mut Caches,
        (first, cpu): (Option<Backend>, Backend),
        run: &mut dyn FnMut(Option<&mut dyn Hooks>),
    ) -> Option<bool> {
        let (start, mut idle_cpu) = (Instant::now(), self.is_all_served.then_some(cpu));
        let mut stores: Vec<_> = self.served.iter().map(|(_, cell)| cell.store.lock()).collect();
        let mut cuts = Vec::new();
        for ((served, _), store) in self.served.iter().zip(&mut stores) {
            // Another thread's allocation has only just evicted it.
            let store = store.as_mut()?;
            cuts.push(Cuts::new(ggml, served, store, idle_cpu.take()));
        }
        cuts.sort_by_key(|cuts| Some(cuts.backend()) == first);
        // SAFETY: the caller's contract.
        unsafe { intercept_all(ggml, &mut cuts, first, run) };
        let failure = |cuts: Cuts<'_>| Some((cuts.backend(), cuts.finish().err()?));
        let failures: Vec<_> = cuts.into_iter().filter_map(failure).collect();
        drop(stores);
        caches.note_pass(
            &self.conditions,
            self.tokens,
            self.small_batch.is_some(),
            start.elapsed(),
        );
        for (backend, Failure { cause, is_failed_read }) in &failures {
            let loss = lost_batch(cause);
            match caches.on(*backend).filter(|_| *is_failed_read) {
                Some(gpu) => _ = messages::say_once(format_args!("{}: {loss}", gpu.name)),
                None => caches.give_up(*backend, &loss),
            }
        }
        Some(failures.is_empty())
    }
}

/// Those of `first` must come last.
///
/// # Safety
/// As for [`Planned::compute`].
unsafe fn intercept_all(
    ggml: &'static Ggml,
    cuts: &mut [Cuts<'_>],
    first: Option<Backend>,
    run: &mut dyn FnMut(Option<&mut dyn Hooks>),
) {
    match cuts {
        [] => run(None),
        [only] if Some(only.backend()) == first => run(Some(only)),
        // SAFETY: the caller's contract.
        [next, rest @ ..] => unsafe {
            ggml::intercept(ggml, next.backend(), next, || intercept_all(ggml, rest, first, run));
        },
    }
}
