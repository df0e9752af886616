//! The scheduler's public functions, which the preloaded plug-in defines in ggml's place.
//!
//! Only calls from llama.cpp's library into ggml's are relied on. Where ggml's own calls come here
//! too, they are passed straight on.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::functions::{Backend, Graph, STATUS_FAILED, Scheduler, Words, call};
use super::libraries::Library;
use super::probed::Ggml;

#[derive(Clone, Copy, PartialEq)]
pub enum Function {
    New,
    Free,
    OffloadPlan(Planning),
    Compute,
}

/// Why the scheduler is splitting a graph.
#[derive(Clone, Copy, PartialEq)]
pub enum Planning {
    /// To see where the ops would go, or how much memory they would take.
    DryRun,
    /// To allocate for the largest graph to come.
    Reserve,
    /// To compute this graph next.
    Allocate,
}

pub struct SchedulerArguments {
    pub scheduler: Scheduler,
    /// By priority. The last is the CPU.
    pub backends: Vec<Backend>,
    pub offloads_ops: bool,
}

impl SchedulerArguments {
    pub fn cpu(&self) -> Backend {
        self.backends[self.backends.len() - 1]
    }
}

/// Follows one scheduler. `stock` is the call that the program made, and must be run once.
#[allow(clippy::missing_safety_doc, reason = "the arguments are the program's, valid for its call")]
pub trait Observer: Send + 'static {
    /// `ggml` says what is unfamiliar about it, if its probes have failed.
    unsafe fn new(
        ggml: Result<&'static Ggml, String>,
        arguments: SchedulerArguments,
    ) -> Option<Box<Self>>
    where
        Self: Sized;

    /// `stock` says whether the scheduler succeeded, where it reports that. It may be run again.
    unsafe fn plan(&mut self, graph: Graph, why: Planning, stock: &mut dyn FnMut() -> bool);

    /// Gives `false` to fail the call, and need not run `stock` then.
    unsafe fn compute(&mut self, graph: Graph, stock: &mut dyn FnMut()) -> bool;
}

struct Followed {
    library: Library,
    observer: Option<Mutex<Box<dyn Observer>>>,
}

static SCHEDULERS: Mutex<BTreeMap<usize, Arc<Followed>>> = Mutex::new(BTreeMap::new());

/// Defines the functions, for an [`Observer`] of the type that is named.
macro_rules! export_scheduler_functions {
    ($observer:ty) => {
        $crate::ggml::export_scheduler_functions! { $observer:
            ggml_backend_sched_new => New,
            ggml_backend_sched_free => Free,
            ggml_backend_sched_split_graph => OffloadPlan(DryRun),
            ggml_backend_sched_reserve_size => OffloadPlan(DryRun),
            ggml_backend_sched_reserve => OffloadPlan(Reserve),
            ggml_backend_sched_alloc_graph => OffloadPlan(Allocate),
            ggml_backend_sched_graph_compute => Compute,
            ggml_backend_sched_graph_compute_async => Compute,
        }
    };
    ($observer:ty: $($name:ident => $function:ident $(($why:ident))?,)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(
            a: usize, b: usize, c: usize, d: usize, e: usize,
            f: usize, g: usize, h: usize, i: usize, j: usize,
        ) -> usize {
            let function = $crate::ggml::Function::$function $(($crate::ggml::Planning::$why))?;
            let words: $crate::ggml::Words = [a, b, c, d, e, f, g, h, i, j];
            // SAFETY: the program has called this in place of ggml's function of that name.
            unsafe { $crate::ggml::dispatch::<$observer>(stringify!($name), function, words) }
        }
    )*};
}
pub(crate) use export_scheduler_functions;

/// A C `bool` fills only the lowest byte of its register.
fn is_true(word: usize) -> bool {
    word as u8 != 0
}

/// # Safety
/// The words must be valid arguments for ggml's function `name`, which is a `function`.
pub unsafe fn dispatch<O: Observer>(name: &'static str, function: Function, words: Words) -> usize {
    let followed = match function {
        Function::New => None,
        Function::Free => SCHEDULERS.lock().remove(&words[0]),
        Function::OffloadPlan(_) | Function::Compute => SCHEDULERS.lock().get(&words[0]).cloned(),
    };
    let library = followed.as_ref().map(|followed| followed.library).or_else(Library::of_caller);
    let (library, next) =
        library.and_then(|library| Some((library, library.next_definition(name)?))).unwrap_or_else(
            || panic!("sluice: the program calls {name}, but has no ggml that defines it"),
        );
    // SAFETY: the caller's contract.
    let stock = || unsafe { call(next, words) };

    match function {
        Function::New => {
            let scheduler = stock();
            // SAFETY: the caller's contract.
            unsafe { follow::<O>(library, scheduler, words) };
            scheduler
        }
        Function::Free => {
            // The observer goes first, as it may have work under way in the scheduler's buffers.
            drop(followed);
            stock()
        }
        Function::OffloadPlan(_) | Function::Compute => {
            // The lock is taken already when one of these functions calls another.
            let observer =
                followed.as_ref().and_then(|followed| followed.observer.as_ref()?.try_lock());
            let (Some(mut observer), Some(graph)) = (observer, Graph::at(words[1])) else {
                return stock();
            };
            let mut result = 0;
            let mut stock = || {
                result = stock();
                is_true(result)
            };
            // SAFETY: the caller's contract.
            let has_failed = unsafe {
                match function {
                    Function::OffloadPlan(why) => {
                        observer.plan(graph, why, &mut stock);
                        false
                    }
                    _ => !observer.compute(graph, &mut || _ = stock()),
                }
            };
            if has_failed { STATUS_FAILED as usize } else { result }
        }
    }
}

/// # Safety
/// `ggml_backend_sched_new` must have just made `scheduler` from these words.
unsafe fn follow<O: Observer>(library: Library, scheduler: usize, words: Words) {
    let [backends, _buffer_types, count, _graph_size, _is_pipeline, offloads_ops, ..] = words;
    // SAFETY: the caller's contract.
    let backends =
        unsafe { sluice_layer_base::raw::slice(backends as *const Backend, count as u32) };
    let (Some(scheduler), Some(&cpu)) = (Scheduler::at(scheduler), backends.last()) else { return };
    let arguments = SchedulerArguments {
        scheduler,
        backends: backends.to_vec(),
        offloads_ops: is_true(offloads_ops),
    };
    // SAFETY: the caller's contract.
    let observer = unsafe { O::new(Ggml::of(library, cpu), arguments) };
    let observer = observer.map(|observer| Mutex::new(observer as Box<dyn Observer>));
    let replaced =
        SCHEDULERS.lock().insert(scheduler.address(), Arc::new(Followed { library, observer }));
    drop(replaced);
}
