//! Running totals over all devices, which `perf` reads without knowing Vulkan.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Total {
    UploadedBytes,
    DownloadedBytes,
    GpuBusyNs,
    GpuTransferNs,
    GpuComputeNs,
    WaitNs,
    /// Submissions that were to be timed, on a queue that cannot be.
    UntimedTransfers,
    UntimedCompute,
}

static TOTALS: [AtomicU64; 8] = [const { AtomicU64::new(0) }; 8];
static GPU_TIME_READERS: AtomicUsize = AtomicUsize::new(0);

impl Total {
    pub fn add(self, amount: u64) {
        TOTALS[self as usize].fetch_add(amount, Ordering::Relaxed);
    }

    pub fn read(self) -> u64 {
        TOTALS[self as usize].load(Ordering::Relaxed)
    }

    /// The totals whose rise shows that this one has missed something.
    pub fn gaps(self) -> &'static [Self] {
        match self {
            Self::GpuBusyNs => &[Self::UntimedTransfers, Self::UntimedCompute],
            Self::GpuTransferNs => &[Self::UntimedTransfers],
            Self::GpuComputeNs => &[Self::UntimedCompute],
            _ => &[],
        }
    }
}

/// Submissions are timed while one of these lives, or a sink does.
pub(crate) struct GpuTimeReader(());

impl GpuTimeReader {
    pub fn new() -> Self {
        GPU_TIME_READERS.fetch_add(1, Ordering::Relaxed);
        Self(())
    }
}

impl Drop for GpuTimeReader {
    fn drop(&mut self) {
        GPU_TIME_READERS.fetch_sub(1, Ordering::Relaxed);
    }
}

pub(crate) fn wants_gpu_times() -> bool {
    GPU_TIME_READERS.load(Ordering::Relaxed) > 0 || super::is_on()
}
