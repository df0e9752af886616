//! Proves on a tiny graph that a ggml gives the same bytes with the cache as without.
//!
//! The graph's two layers take turns in two slots. It runs in parts through the cache, and is then
//! planned again and run whole.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::cuts::Cuts;
use super::layers::find_layers;
use super::served::{Served, StandIns};
use super::store::Store;
use crate::device::ProvenDevice;
use crate::failure::Result;
use crate::ggml::{
    self, Arena, Backend, Ggml, STATUS_SUCCESS, SchedulerArguments, Snapshot, USAGE_WEIGHTS,
};
use crate::layer;
use crate::proof::{self, OwnBackend};

const WIDTH: i64 = 64;
const EXPERTS: i64 = 4;
/// For each layer, each token's expert.
const CHOICES: [[i32; 2]; 2] = [[3, 1], [2, 0]];
const BUDGET: u64 = (2 * WIDTH * WIDTH) as u64 * size_of::<f32>() as u64;

type Verdict = Result<(), String>;

/// Runs the proof, the first time that a device is asked for. An error says what went wrong.
///
/// # Safety
/// The backends must be alive, and `vulkan` be on `device`.
pub unsafe fn prove(
    ggml: &'static Ggml,
    device: &Arc<ProvenDevice>,
    vulkan: Backend,
    cpu: Backend,
) -> Verdict {
    static VERDICTS: Mutex<Vec<(Weak<ProvenDevice>, Verdict)>> = Mutex::new(Vec::new());
    let mut verdicts = VERDICTS.lock();
    verdicts.retain(|(known, _)| known.strong_count() > 0);
    if let Some((_, verdict)) =
        verdicts.iter().find(|(known, _)| known.as_ptr() == Arc::as_ptr(device))
    {
        return verdict.clone();
    }
    // SAFETY: the caller's contract.
    let verdict = unsafe { run(ggml, device, vulkan, cpu) }.map_err(|cause| {
        format!("in ggml {}, a test graph with experts fails: {cause}", ggml.version)
    });
    verdicts.push((Arc::downgrade(device), verdict.clone()));
    verdict
}

/// # Safety
/// As for `prove`.
unsafe fn run(
    ggml: &'static Ggml,
    device: &ProvenDevice,
    vulkan: Backend,
    cpu: Backend,
) -> Result<()> {
    const NO_MEMORY: &str = "there is no memory for it";
    // SAFETY: the caller's contract. All the tensors are the arena's, which the backend outlives.
    unsafe {
        let (ggml_device, anchor) =
            ((ggml.backend_get_device)(vulkan), device.anchor().map_err(|it| it.to_string())?);
        let own =
            OwnBackend::new(ggml, ggml_device).ok_or("a second Vulkan backend cannot be made")?;
        let (backend, mut arena) = (own.backend, Arena::new(ggml).ok_or(NO_MEMORY)?);
        let weights = CHOICES.map(|_| arena.floats([WIDTH, WIDTH, EXPERTS, 1]));
        (ggml.backend_buffer_set_usage)(arena.allocate().ok_or(NO_MEMORY)?, USAGE_WEIGHTS);
        let (x, choices) =
            (arena.floats([WIDTH, 1, 2, 1]), CHOICES.map(|_| arena.integers([1, 2, 1, 1])));
        let mut y = x;
        for ((weight, choices), seed) in weights.into_iter().zip(choices).zip(1..) {
            proof::fill(ggml, (ggml.set_name)(weight, c"exps.weight".as_ptr()), seed);
            (ggml.set_input)(choices);
            y = (ggml.mul_mat_id)(arena.context, weight, (ggml.add)(arena.context, y, y), choices);
        }
        (ggml.set_input)(x);
        let (scheduler, graph) = arena.schedule(y, backend, cpu);
        let allocate = || (ggml.backend_sched_alloc_graph)(scheduler, graph);
        let compute = || {
            let status = (ggml.backend_sched_graph_compute_async)(scheduler, graph);
            (ggml.backend_sched_synchronize)(scheduler);
            let mut result = vec![0; (ggml.nbytes)(y)];
            (ggml.backend_tensor_get)(y, result.as_mut_ptr(), 0, result.len());
            Some(result).filter(|_| status == STATUS_SUCCESS).ok_or("it cannot be computed")
        };

        let arguments =
            SchedulerArguments { scheduler, backends: vec![backend, cpu], offloads_ops: true };
        let (layers, snapshot) =
            (find_layers(ggml, &arguments, graph), Snapshot::take(ggml, scheduler, graph));
        let each: Vec<_> = layers.iter().collect();
        if each.len() != CHOICES.len() {
            return Err("its layers are not recognised".into());
        }
        let mut store = Store::new(
            ggml,
            ggml_device,
            anchor.clone(),
            &each,
            BUDGET,
            crate::settings::small_device(),
        )?;
        let stand_ins =
            StandIns::new(ggml, &layers, |_| Some(anchor.location_at(0))).ok_or(NO_MEMORY)?;
        let (is_allocated, buffers) = layer::watch(allocate);
        drop(stand_ins);
        is_allocated.then_some(()).ok_or(NO_MEMORY)?;
        proof::fill(ggml, x, 0);
        for (tensor, ids) in choices.into_iter().zip(CHOICES) {
            (ggml.backend_tensor_set)(tensor, ids.as_ptr().cast(), 0, size_of_val(&ids));
        }
        let served = Served::new(ggml, graph, &each, &mut store, &buffers)?;
        let mut cuts = Cuts::new(ggml, &served, &mut store, None);
        let cached = ggml::intercept(ggml, backend, &mut cuts, compute);
        cuts.finish().map_err(|failure| failure.cause)?;
        snapshot.plan_again(allocate).then_some(()).ok_or(NO_MEMORY)?;
        if cached? != compute()? {
            return Err("it gives other bytes through the cache".into());
        }
    }
    Ok(())
}
