//! Shows the plug-in what the scheduler asks of one backend, for the length of one call.
//!
//! At all other times the backend's table is ggml's own. That is also so while a hook runs, which
//! can therefore use the backend through the public functions.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Arc;

use parking_lot::Mutex;

use super::functions::{Backend, Graph, Tensor, Words, call};
use super::probed::Ggml;
use super::slots::{MOST_WORDS, for_each_word};

/// The backend's own function runs after each of these, unless the hook has answered for it.
#[allow(clippy::missing_safety_doc, reason = "the arguments are ggml's, and alive during the call")]
pub trait Hooks {
    /// The scheduler has made a split for the backend.
    unsafe fn show_split(&mut self, _split: Graph) {}

    /// Gives `true` to leave out the copy of a tensor into `_copy`.
    unsafe fn skips_copy(&mut self, _copy: Tensor) -> bool {
        false
    }

    /// Gives `true` to leave out a wait for the backend.
    unsafe fn skips_wait(&mut self) -> bool {
        false
    }

    /// Gives a status if it has computed a split, or this part of one.
    unsafe fn compute(&mut self, _graph: Graph) -> Option<c_int> {
        None
    }

    /// Comes before any other function, including those that ggml gains later.
    unsafe fn before_other_call(&mut self) {}
}

struct Interception {
    ggml: &'static Ggml,
    backend: Backend,
    /// The backend's own functions, by their positions in it.
    stock: [usize; MOST_WORDS],
    hooks: *mut dyn Hooks,
}

// SAFETY: the hooks are only reached under the mutex, while their owner waits in `intercept`.
unsafe impl Send for Interception {}

type Shared = Arc<Mutex<Interception>>;

/// Each with the slot in which that backend copies tensors.
static INTERCEPTED: Mutex<BTreeMap<Backend, (usize, Shared)>> = Mutex::new(BTreeMap::new());

impl Interception {
    /// Writes these functions into the table. A slot that ggml has left empty stays empty.
    fn install(&self, functions: &[usize; MOST_WORDS]) {
        for slot in self.ggml.slots.table.clone().filter(|&slot| self.stock[slot] != 0) {
            // SAFETY: the contract of `intercept`.
            unsafe { *self.backend.words().add(slot) = functions[slot] };
        }
    }

    /// # Safety
    /// The words must be the arguments that ggml has given to the function in `slot`.
    unsafe fn answer(&mut self, slot: usize, words: Words) -> Option<usize> {
        let slots = &self.ggml.slots;
        // SAFETY: the caller's contract, and that of `intercept`.
        unsafe {
            let hooks = &mut *self.hooks;
            if slot == slots.compute {
                return hooks.compute(Graph::at(words[1])?).map(|status| status as usize);
            } else if slot == slots.synchronize {
                return hooks.skips_wait().then_some(0);
            } else if slot == slots.copy {
                return hooks.skips_copy(Tensor::at(words[3])?).then_some(1);
            } else if Some(slot) == slots.optimize {
                hooks.show_split(Graph::at(words[1])?);
            } else {
                hooks.before_other_call();
            }
        }
        None
    }
}

#[rustfmt::skip]
unsafe extern "C-unwind" fn stand_in<const SLOT: usize>(
    a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize, i: usize, j: usize,
) -> usize {
    // SAFETY: ggml has called this in place of the function in that slot.
    unsafe { on_call(SLOT, [a, b, c, d, e, f, g, h, i, j]) }
}

/// # Safety
/// As for [`Interception::answer`].
unsafe fn on_call(slot: usize, words: Words) -> usize {
    let interception = {
        let all = INTERCEPTED.lock();
        // A copy names the backend that it comes from first, and the one that is called second.
        let called = |at: usize| {
            let (copy, interception) = all.get(&Backend::at(words[at])?)?;
            (at == usize::from(slot == *copy)).then(|| interception.clone())
        };
        called(0).or_else(|| called(1)).expect("only an intercepted backend has these functions")
    };
    let mut interception = interception.lock();
    let stock = interception.stock;
    interception.install(&stock);
    // SAFETY: the caller's contract. After an exception the table stays ggml's own.
    let result =
        unsafe { interception.answer(slot, words).unwrap_or_else(|| call(stock[slot], words)) };
    interception.install(&for_each_word!(stand_in));
    result
}

/// Ends an interception, also when an exception passes.
struct Restore(Shared);

impl Drop for Restore {
    fn drop(&mut self) {
        let interception = self.0.lock();
        interception.install(&interception.stock);
        INTERCEPTED.lock().remove(&interception.backend);
    }
}

/// Runs `body` with the backend's calls going through `hooks`.
///
/// # Safety
/// The backend must be alive throughout, used by nothing but `body`, and not intercepted already.
pub unsafe fn intercept<T>(
    ggml: &'static Ggml,
    backend: Backend,
    hooks: &mut dyn Hooks,
    body: impl FnOnce() -> T,
) -> T {
    let mut stock = [0; MOST_WORDS];
    for slot in ggml.slots.table.clone() {
        // SAFETY: the caller's contract.
        stock[slot] = unsafe { *backend.words().add(slot) };
    }
    // SAFETY: only the lifetime changes, and `Restore` ends all use of the hooks within it.
    let hooks = unsafe { std::mem::transmute::<&mut dyn Hooks, *mut dyn Hooks>(hooks) };
    let restore = Restore(Arc::new(Mutex::new(Interception { ggml, backend, stock, hooks })));
    INTERCEPTED.lock().insert(backend, (ggml.slots.copy, restore.0.clone()));
    restore.0.lock().install(&for_each_word!(stand_in));
    body()
}
