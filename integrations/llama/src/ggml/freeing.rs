//! Tells when ggml frees a buffer that only wraps memory, as one over a mapped file does.
//!
//! A buffer starts with its function that frees, which such a buffer leaves empty.

use std::cell::Cell;

use super::functions::{Buffer, Functions};

pub type OnFree = extern "C" fn(Buffer);

/// Whether ggml calls a function that is put in the first word of an empty buffer.
pub(super) fn probe(ggml: &Functions) -> bool {
    thread_local! {
        static IS_FREED: Cell<bool> = const { Cell::new(false) };
    }
    extern "C" fn note(_: Buffer) {
        IS_FREED.set(true);
    }
    // SAFETY: the buffer is ours, and has no other function or memory that freeing could use.
    unsafe {
        let buffer = (ggml.backend_buft_alloc_buffer)((ggml.backend_cpu_buffer_type)(), 0);
        let Some(buffer) = buffer else { return false };
        watch(buffer, note);
        (ggml.backend_buffer_free)(buffer);
    }
    IS_FREED.take()
}

/// Gives `false` for a buffer that has a function of its own.
///
/// # Safety
/// The buffer must be alive, and no other thread may be watching it at the same time.
pub(super) unsafe fn watch(buffer: Buffer, on_free: OnFree) -> bool {
    // SAFETY: the caller's contract.
    unsafe {
        if *buffer.words() == 0 {
            *buffer.words() = on_free as usize;
        }
        *buffer.words() == on_free as usize
    }
}
