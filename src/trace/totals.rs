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
static OTHER_READERS: AtomicUsize = AtomicUsize::new(0);

impl Total {
    fn readers(self) -> &'static AtomicUsize {
        if self.gaps().is_empty() { &OTHER_READERS } else { &GPU_TIME_READERS }
    }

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

/// Someone who reads a total. Devices keep it up to date only while one of these lives.
pub(crate) struct Reader(Total);

impl Reader {
    pub fn new(total: Total) -> Self {
        total.readers().fetch_add(1, Ordering::Relaxed);
        Self(total)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.0.readers().fetch_sub(1, Ordering::Relaxed);
    }
}

pub(crate) fn wants_gpu_times() -> bool {
    GPU_TIME_READERS.load(Ordering::Relaxed) > 0 || super::is_on()
}

pub(crate) fn are_wanted() -> bool {
    OTHER_READERS.load(Ordering::Relaxed) > 0 || wants_gpu_times()
}
