//! Finds the slots in the function tables of backends and devices.
//!
//! The tables are private and often change. But each public function calls one slot, so it is
//! called on a dummy object whose slots only record that they ran.

use std::cell::RefCell;
use std::ops::Range;

use super::arena::Arena;
use super::functions::{Backend, Device, Functions};

/// No table is expected to grow longer than this, counted from the start of its object.
pub(super) const MOST_WORDS: usize = 48;

/// The addresses of `$function::<0>` to `$function::<47>`, one for each word of an object.
macro_rules! for_each_word {
    ($function:ident) => {
        for_each_word!($function: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23
            24 25 26 27 28 29 30 31 32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47)
    };
    ($function:ident: $($word:literal)*) => {
        [$($function::<$word> as *const () as usize),*]
    };
}
pub(super) use for_each_word;

/// Positions in a backend, in words from its start.
pub(super) struct Slots {
    /// All of its functions.
    pub table: Range<usize>,
    pub copy: usize,
    pub synchronize: usize,
    pub compute: usize,
    /// Shows the backend each of its splits. Without it, the plug-in leaves out no wait.
    pub optimize: Option<usize>,
    /// This one is a position in a device.
    pub supports_op: usize,
}

thread_local! {
    static CALLED: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

/// The result passes for a name, for `true` and for a status.
extern "C" fn record<const WORD: usize>() -> usize {
    #[repr(align(256))]
    struct Zeros([u8; 2]);
    static ZEROS: Zeros = Zeros([0; 2]);
    CALLED.with_borrow_mut(|called| called.push(WORD));
    // The lowest byte of this address is 1.
    (&raw const ZEROS.0[1]) as usize
}

/// The slot that `call` runs, if it runs exactly one apart from those that are `known`.
fn slot_called_by<T>(known: &[usize], call: impl FnOnce() -> T) -> Option<usize> {
    CALLED.take();
    call();
    let mut called = CALLED.take();
    called.retain(|slot| !known.contains(slot));
    called.dedup();
    called.first().copied().filter(|_| called.len() == 1)
}

impl Slots {
    /// An error names what is missing.
    ///
    /// # Safety
    /// `cpu` must be a live CPU backend.
    pub unsafe fn probe(ggml: &Functions, cpu: Backend) -> Result<Self, &'static str> {
        let mut recorders: [usize; MOST_WORDS] = for_each_word!(record);
        // The dummy outlives the arena's scheduler. Fields after the device are zero.
        let mut dummy = [0; MOST_WORDS * 2];
        let mut arena = Arena::new(ggml).ok_or("a way to make tensors")?;
        let [a, b] = [(); 2].map(|()| arena.floats([1; 4]));
        arena.allocate().ok_or("a way to allocate tensors")?;
        // SAFETY: the caller's contract. The search ends at the backend's field for its device, and
        // the dummies have a function in each word that ggml calls.
        unsafe {
            let device = (ggml.backend_get_device)(cpu).address();
            let end = (0..MOST_WORDS).find(|&word| *cpu.words().add(word) == device);
            let end = end.ok_or("a backend's device")?;
            dummy[..end].copy_from_slice(&recorders[..end]);
            dummy[end] = device;
            let backend = Backend::at(dummy.as_mut_ptr() as usize).ok_or("a backend")?;
            let name = slot_called_by(&[], || (ggml.backend_name)(backend));
            let name = name.ok_or("a backend's functions")?;
            // What comes before the first function says which kind of backend this is.
            backend.words().copy_from(cpu.words(), name);

            let (scheduler, graph) = arena.schedule((ggml.add)(arena.context, a, b), backend, cpu);
            let known = [name];
            let device = Device::at(recorders.as_mut_ptr() as usize).ok_or("a device")?;
            Ok(Self {
                table: name..end,
                copy: slot_called_by(&known, || {
                    (ggml.backend_tensor_copy_async)(cpu, backend, a, b)
                })
                .ok_or("a backend's function that copies tensors")?,
                synchronize: slot_called_by(&known, || (ggml.backend_synchronize)(backend))
                    .ok_or("a backend's function that waits")?,
                compute: slot_called_by(&known, || {
                    (ggml.backend_graph_compute_async)(backend, graph)
                })
                .ok_or("a backend's function that computes")?,
                optimize: slot_called_by(&known, || {
                    (ggml.backend_sched_split_graph)(scheduler, graph)
                }),
                supports_op: slot_called_by(&[], || (ggml.backend_dev_supports_op)(device, a))
                    .ok_or("a device's function that accepts ops")?,
            })
        }
    }
}
