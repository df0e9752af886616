//! Routes a backend's calls to its context. llama.cpp has one backend for each context and device.

use std::ffi::c_int;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::Seat;
use crate::abi::{Backend, BackendFunctions, Buffer, Graph, Ptr, Tensor, ggml};
use crate::context::Context;

struct Taken {
    backend: Ptr<Backend>,
    seat: &'static Seat,
    context: Arc<Mutex<Context>>,
}

static TAKEN: RwLock<Vec<Taken>> = RwLock::new(Vec::new());

/// # Safety
/// The backend must be new, and the seat's.
pub(super) unsafe fn take_over(backend: Ptr<Backend>, seat: &'static Seat) {
    if !seat.streams() {
        return;
    }
    let hooks =
        BackendFunctions { free, write, read: Some(read), copy, synchronize, compute, optimize };
    // SAFETY: the caller's contract.
    let Some(stock) = (unsafe { ggml().swap_functions(backend, hooks) }) else {
        return seat.step_aside(&"the Vulkan backend lacks a function that the plug-in builds on");
    };
    let context = Arc::new(Mutex::new(Context::new(backend, stock, seat)));
    TAKEN.write().push(Taken { backend, seat, context });
}

pub(super) fn exists_on(seat: &Seat) -> bool {
    TAKEN.read().iter().any(|taken| taken.seat.device == seat.device)
}

pub(super) fn forget(buffer: Ptr<Buffer>) {
    contexts().iter().for_each(|context| context.lock().forget(buffer));
}

/// Ends Sluice's threads before the exit handlers that are known by now take the driver away.
pub fn stop_at_exit() {
    extern "C" fn stop() {
        // A context that is in use may be this thread's own, if it exits from a signal handler.
        let all =
            TAKEN.try_read().map(|all| all.iter().map(|taken| taken.context.clone()).collect());
        let all: Vec<_> = all.unwrap_or_default();
        all.iter().filter_map(|context| context.try_lock()).for_each(|mut context| context.stop());
    }
    static ONCE: std::sync::Once = std::sync::Once::new();
    // SAFETY: the library is never unloaded.
    ONCE.call_once(|| _ = unsafe { libc::atexit(stop) });
}

fn contexts() -> Vec<Arc<Mutex<Context>>> {
    TAKEN.read().iter().map(|taken| taken.context.clone()).collect()
}

fn context_of(backend: Ptr<Backend>) -> Arc<Mutex<Context>> {
    let all = TAKEN.read();
    let taken = all.iter().find(|taken| taken.backend == backend);
    taken.expect("only backends that were taken over have these hooks").context.clone()
}

unsafe extern "C-unwind" fn free(backend: Ptr<Backend>) {
    let context = context_of(backend);
    // It stays listed until it has stopped reading, so that a buffer's free waits for that.
    context.lock().stop();
    TAKEN.write().retain(|taken| taken.backend != backend);
    let stock = context.lock().stock;
    // SAFETY: ggml's contract for the function that this stands in for.
    unsafe { (stock.free)(backend) }
}

unsafe extern "C-unwind" fn write(
    backend: Ptr<Backend>,
    to: Ptr<Tensor>,
    data: *const u8,
    offset: usize,
    size: usize,
) {
    let context = context_of(backend);
    let mut context = context.lock();
    if !context.takes_copy(to, data, offset, size) {
        // SAFETY: ggml's contract for the function that this stands in for.
        unsafe { (context.stock.write)(backend, to, data, offset, size) }
    }
}

unsafe extern "C-unwind" fn read(
    backend: Ptr<Backend>,
    from: Ptr<Tensor>,
    data: *mut u8,
    offset: usize,
    size: usize,
) {
    let context = context_of(backend);
    let mut context = context.lock();
    context.stop_running_ahead();
    // SAFETY: ggml's contract for the function that this stands in for.
    context.stock.read.inspect(|read| unsafe { read(backend, from, data, offset, size) });
}

unsafe extern "C-unwind" fn copy(
    source: Ptr<Backend>,
    backend: Ptr<Backend>,
    from: Ptr<Tensor>,
    to: Ptr<Tensor>,
) -> bool {
    let context = context_of(backend);
    let mut context = context.lock();
    // SAFETY: ggml's contract for the function that this stands in for.
    unsafe {
        context.takes_copy(to, (*from.raw()).data, 0, (ggml().nbytes)(from))
            || (context.stock.copy)(source, backend, from, to)
    }
}

unsafe extern "C-unwind" fn synchronize(backend: Ptr<Backend>) {
    context_of(backend).lock().synchronize();
}

unsafe extern "C-unwind" fn compute(backend: Ptr<Backend>, graph: Ptr<Graph>) -> c_int {
    // SAFETY: ggml's contract for the function that this stands in for.
    unsafe { context_of(backend).lock().compute(graph) }
}

unsafe extern "C-unwind" fn optimize(backend: Ptr<Backend>, graph: Ptr<Graph>) {
    // SAFETY: ggml's contract for the function that this stands in for.
    unsafe { context_of(backend).lock().optimize(graph) }
}
