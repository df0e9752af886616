//! Keeps all of a model's experts on the host where llama.cpp's fitting would keep some there, so
//! that the GPU memory which the others would take is left for the cache.
//!
//! The fitting runs undisturbed, and chooses the context size and each GPU's layers. One of its dry
//! runs has all experts on the host. If Sluice could serve the graphs of that run, the real load
//! gets that run's tensor overrides in place of those that the fitting ended with.
//!
//! The user's options need no parsing, wherever they come from. After `-ngl`, `-ot` or `--fit off`
//! the fitting changes nothing, and `--moe-cache-mib` or `--no-op-offload` shows in the graphs.

mod margin;
mod rehearsal;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::ggml::{Ggml, Graph, Load, Override, Planning, SchedulerArguments};
use crate::settings;
use rehearsal::{Proof, Rehearsal};

/// A load with overrides and no number of layers. Its graphs show whether it was the dry run sought.
struct Trial {
    overrides: Vec<Override>,
    /// The real load turns one of these off.
    switches: Vec<usize>,
    /// If it maps the file, it leaves one of these at its default.
    cleared: Vec<usize>,
    rehearsal: Arc<Mutex<Rehearsal>>,
    /// The fitting's overrides, once they have been replaced. A server that wakes from sleep does not
    /// fit again, but loads with these.
    replaced: Option<Vec<Override>>,
}

/// By the model's path, since a draft model's dry runs come between the main model's.
static TRIALS: Mutex<BTreeMap<CString, Trial>> = Mutex::new(BTreeMap::new());
static HAS_MOVED_EXPERTS: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Is shown the graphs that this thread plans, until it loads another model.
    static WATCHING: RefCell<Option<Arc<Mutex<Rehearsal>>>> = const { RefCell::new(None) };
}

/// Whether Sluice, and not the user, has kept experts on the host in this process.
pub fn has_moved_experts() -> bool {
    HAS_MOVED_EXPERTS.load(Ordering::Relaxed)
}

/// The bytes that llama.cpp's fitting is told to leave free on a device, such as `Vulkan0`.
pub fn margin(device_name: &str) -> u64 {
    margin::of(device_name)
}

/// Must see each graph before the scheduler splits it.
///
/// # Safety
/// The scheduler and the graph must be alive.
pub unsafe fn watch(
    ggml: &'static Ggml,
    scheduler: &SchedulerArguments,
    graph: Graph,
    why: Planning,
) {
    if why == Planning::Allocate {
        return;
    }
    // SAFETY: the caller's contract.
    unsafe {
        margin::note_devices(scheduler.backends.iter().map(|&b| ggml.name_of(b)).collect());
        if let Some(rehearsal) = WATCHING.with_borrow(Clone::clone) {
            rehearsal.lock().add(ggml, scheduler, graph);
        }
    }
}

/// Sees each load of a model before llama.cpp does.
pub fn prepare_load(mut load: Load<'_>, proof: Proof) {
    WATCHING.take();
    if !settings::get().is_ok_and(|all| all.budget.is_none() && all.expert_cache != Some(false)) {
        return;
    }
    let (path, overrides) = (load.path.to_owned(), load.overrides());
    let known = TRIALS.lock().remove(&path).filter(|trial| trial.rehearsal.lock().has_passed());
    let trial = match known {
        Some(mut trial) if trial.switches.iter().any(|&switch| load.is_off(switch)) => {
            let is_on_host = |entry: &Override| {
                trial.overrides.iter().any(|host| host.buffer_type == entry.buffer_type)
            };
            let is_fitted = match &trial.replaced {
                Some(replaced) => *replaced == overrides,
                None => load.has_layer_count() && overrides.iter().any(is_on_host),
            };
            let is_mapped = trial.cleared.iter().any(|&offset| load.is_default(offset));
            // SAFETY: llama.cpp keeps its devices from the fitting to the load that follows it.
            if !is_fitted || !unsafe { trial.rehearsal.lock().can_be_served(proof, is_mapped) } {
                return;
            }
            load.set_overrides(&trial.overrides);
            HAS_MOVED_EXPERTS.store(true, Ordering::Relaxed);
            trial.replaced = Some(overrides);
            trial
        }
        Some(trial) if trial.replaced.as_ref() == Some(&overrides) => trial,
        _ if !overrides.is_empty() && !load.has_layer_count() => {
            let rehearsal = Arc::<Mutex<Rehearsal>>::default();
            WATCHING.set(Some(rehearsal.clone()));
            Trial {
                overrides,
                switches: load.switches(),
                cleared: load.cleared(),
                rehearsal,
                replaced: None,
            }
        }
        Some(trial) => trial,
        None => return,
    };
    TRIALS.lock().insert(path, trial);
}
