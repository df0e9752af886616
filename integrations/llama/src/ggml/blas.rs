//! Lets the GPU have the ops that BLAS would take first.
//!
//! The scheduler offers the GPU only what would fall to the CPU backend, and BLAS comes before
//! that. So BLAS declines those ops, but only to a scheduler that is known to offload them.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};

use parking_lot::Mutex;

use super::functions::{Backend, Tensor, call};
use super::probed::Ggml;

/// By the address of each device that has been changed, its own function. Other threads may be
/// calling a device at any time, so the change is never undone.
static STOCK: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

thread_local! {
    static DECLINED: RefCell<HashSet<Tensor>> = RefCell::default();
}

#[rustfmt::skip]
unsafe extern "C-unwind" fn supports_op(
    a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize, i: usize, j: usize,
) -> usize {
    let is_declined = |op| DECLINED.try_with(|declined| declined.borrow().contains(&op)) == Ok(true);
    if Tensor::at(b).is_some_and(is_declined) {
        return 0;
    }
    let stock = STOCK.lock()[&a];
    // SAFETY: ggml has called this in place of that function.
    unsafe { call(stock, [a, b, c, d, e, f, g, h, i, j]) }
}

/// Runs `body`, during which BLAS tells this thread that it cannot compute `ops`.
///
/// # Safety
/// `blas` must be alive.
pub unsafe fn taking_from_blas<T>(
    ggml: &Ggml,
    blas: Backend,
    ops: HashSet<Tensor>,
    body: impl FnOnce() -> T,
) -> T {
    struct Forget;
    impl Drop for Forget {
        fn drop(&mut self) {
            DECLINED.take();
        }
    }

    let ours = supports_op as *const () as usize;
    // SAFETY: the caller's contract. The slot is one aligned word, and either value is valid.
    unsafe {
        let (device, mut stock) = ((ggml.backend_get_device)(blas), STOCK.lock());
        let slot = device.words().add(ggml.slots.supports_op);
        if *slot != ours {
            stock.insert(device.address(), slot.replace(ours));
        }
    }
    DECLINED.set(ops);
    let _forget = Forget;
    body()
}
