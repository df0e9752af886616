//! Learns the `VkBuffer` behind each of ggml's buffers, and when a buffer is about to be freed.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::backend;
use crate::abi::{AllocateBuffer, Buffer, BufferType, FreeBuffer, Ptr, ggml};
use crate::layer::{self, VulkanBuffer};

struct Watched {
    stock_free: Option<FreeBuffer>,
    vulkan: Option<VulkanBuffer>,
}

static STOCK_ALLOCATORS: Mutex<BTreeMap<usize, AllocateBuffer>> = Mutex::new(BTreeMap::new());
static WATCHED: Mutex<BTreeMap<usize, Watched>> = Mutex::new(BTreeMap::new());

/// # Safety
/// The type must be one of Vulkan's.
pub(super) unsafe fn watch_type(kind: Ptr<BufferType>) {
    // SAFETY: it lives for good, and whoever allocates from it has come through here first.
    let hook = || unsafe { (&raw mut (*kind.raw()).allocate).replace(allocate) };
    STOCK_ALLOCATORS.lock().entry(kind.address()).or_insert_with(hook);
}

/// Sees to it that no context reads the buffer once it is freed.
///
/// # Safety
/// The buffer must be alive.
pub unsafe fn watch(buffer: Ptr<Buffer>, vulkan: Option<VulkanBuffer>) {
    // SAFETY: the caller's contract.
    let hook = || Watched { stock_free: unsafe { (*buffer.raw()).free.replace(free) }, vulkan };
    WATCHED.lock().entry(buffer.address()).or_insert_with(hook);
}

/// Ends a `watch`, for a buffer that its owner frees under a context's lock.
///
/// # Safety
/// The buffer must be alive.
pub unsafe fn unwatch(buffer: Ptr<Buffer>) {
    if let Some(watched) = WATCHED.lock().remove(&buffer.address()) {
        // SAFETY: the caller's contract.
        unsafe { (*buffer.raw()).free = watched.stock_free };
    }
}

pub fn vulkan_buffer(buffer: Ptr<Buffer>) -> Option<VulkanBuffer> {
    WATCHED.lock().get(&buffer.address())?.vulkan.clone()
}

unsafe extern "C-unwind" fn allocate(kind: Ptr<BufferType>, size: usize) -> Option<Ptr<Buffer>> {
    let stock = *STOCK_ALLOCATORS.lock().get(&kind.address())?;
    // SAFETY: ggml's contract for the function that this stands in for.
    unsafe {
        let (buffer, vulkan) = layer::watching_buffers(|| stock(kind, size));
        // Where memory cannot be pinned, ggml gives an ordinary buffer of another type.
        let as_asked = (ggml().backend_buffer_get_type)(buffer?) == kind;
        watch(buffer?, vulkan.filter(|_| as_asked));
        buffer
    }
}

unsafe extern "C-unwind" fn free(buffer: Ptr<Buffer>) {
    backend::forget(buffer);
    // SAFETY: ggml's contract for the function that this stands in for.
    unsafe {
        unwatch(buffer);
        (*buffer.raw()).free.inspect(|stock| stock(buffer));
    }
}
