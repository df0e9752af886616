//! The RAM cache's pinned memory: a few large allocations, each cut into cells for good.

use std::sync::Arc;

use crate::error::Result;
use crate::gpu::{Buffer, Gpu, Placement};
use crate::os::DIRECT_ALIGNMENT;

/// Memory is taken and given back in steps of this size, each short enough not to hold the driver up.
pub(super) const LARGEST_SLAB: u64 = 128 << 20;

/// Pinned memory that direct reads can reach, where the driver allows that.
pub(crate) struct Slab {
    pub buffer: Buffer,
    pub address: usize,
    /// A direct read cannot reach memory that the driver has mapped.
    pub takes_direct_reads: bool,
}

/// Room for one entry. Whoever reads or writes it holds a clone, which keeps it from other use.
pub(super) struct Cell {
    pub slab: Arc<Slab>,
    pub offset: u64,
}

/// An entry's cell also holds the rest of its first and last page.
pub(super) fn cell_size(entry_size: u64) -> u64 {
    entry_size.next_multiple_of(DIRECT_ALIGNMENT) + DIRECT_ALIGNMENT
}

impl Slab {
    pub fn allocate(gpu: &Arc<Gpu>, size: u64) -> Result<Arc<Self>> {
        let imports = gpu.features.host_import && !gpu.limits.quirks.imports_slow_submissions;
        let buffer = if imports {
            let pages = Arc::new(gpu.allocate_pages(size)?);
            // The driver would fault them in itself, perhaps under a lock that submissions take.
            pages.populate();
            // SAFETY: the pages are aligned and whole, and the buffer holds them.
            unsafe { Buffer::make(gpu, size, Placement::Imported(pages.start()), Some(pages)) }?
        } else {
            Buffer::allocate(gpu, size, Placement::Host)?
        };
        let address = buffer.mapped().expect("host memory is mapped");
        Ok(Arc::new(Self { buffer, address, takes_direct_reads: imports }))
    }
}
