//! The device: the Rust API's one way in to buffers, transfers, streams and ops.

use std::ffi::CStr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::cache::{ExpertTensor, Experts, ExpertsConfig};
use crate::config::{CHOSEN_BY_HOST, DeviceConfig, Resolved};
use crate::error::{Result, error};
use crate::gpu::{
    AdapterInfo, Buffer, Gpu, GpuOptions, Placement, Point, QueueId, Stopwatch, TransferQueue,
};
use crate::log::LogLevel;
use crate::offload::{
    self, Decision, ExpertMatmul, FeedForward, FeedForwardConfig, FeedForwardLayer, Matmul,
    OffloadQuery, Rates, Readback, Scratch, WeightType,
};
use crate::order::Scheduler;
use crate::os;
use crate::ram::RamCache;
use crate::stream::{Stream, StreamConfig, Weight};
use crate::trace::totals::{self, Total};
use crate::trace::{self, Activity, SpanKind};
use crate::transfer::{
    CopyKernel, Direction, End, Pinned, Region, Request, TransferStats, Transfers, enqueue_copy,
};

/// A GPU with its queues, staging memory and threads. Any thread may call it.
///
/// Dropping it cancels the work that has not started, waits for the rest, and frees every Vulkan
/// object. Buffers, streams and pinned memory that outlive it can only be dropped. On a CPU driver
/// it also waits for the host's other work on the queue; after 2 s it leaves a fence.
pub struct Device {
    transfers: Arc<Transfers>,
    queue_reason: Mutex<&'static str>,
    fixed: Mutex<Fixed>,
    pub(crate) scratch: Scratch,
    pub(crate) rates: Mutex<Option<Rates>>,
}

/// What the host or the user has set, and calibration therefore leaves alone.
#[derive(Clone, Copy, Default)]
pub(crate) struct Fixed {
    pub queue: Option<TransferQueue>,
    pub workers: Option<usize>,
}

/// What a device uses, and why.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The queue that runs matmuls.
    pub compute_queue: QueueId,
    /// The queue that carries transfers.
    pub transfer_queue: QueueId,
    /// That queue's kind.
    pub transfer_kind: TransferQueue,
    /// Why it was chosen.
    pub transfer_reason: &'static str,
    /// The kinds of transfer queue that the device offers, the most preferred first.
    pub transfer_kinds: Vec<TransferQueue>,
    /// The number of threads that fill staging memory.
    pub workers: usize,
    /// The bytes of staging memory.
    pub staging_size: u64,
    /// How workers copy.
    pub copy_kernel: CopyKernel,
    /// The size limit of one buffer.
    pub max_buffer_size: u64,
    /// Whether the CPU fills buffers in place.
    pub unified_memory: bool,
    /// Whether the host's own memory can be pinned.
    pub host_import: bool,
    /// Whether buffers have device addresses.
    pub device_address: bool,
    /// The weight types whose matmuls use cooperative matrices.
    pub cooperative_types: Vec<WeightType>,
}

impl Device {
    /// Makes a Vulkan device on the adapter that `config` names, or else on the best one.
    pub fn new(config: &DeviceConfig) -> Result<Self> {
        Self::start(config, Gpu::create)
    }

    pub(crate) fn start(
        config: &DeviceConfig,
        open: impl FnOnce(Option<&str>, GpuOptions) -> Result<Gpu>,
    ) -> Result<Self> {
        let Resolved { adapter, transfer_queue, workers, gpu, transfers } = config.resolve()?;
        trace::start_from_environment()?;
        let gpu = Arc::new(open(adapter.as_deref(), gpu)?);
        let best = gpu.queues[0].0;
        let (queue, reason) = transfer_queue.unwrap_or((best, best.reason()));
        // From here on, dropping the device ends whichever threads have started.
        let device = Self {
            transfers: Transfers::new(Scheduler::new(gpu)?, transfers)?,
            queue_reason: Mutex::new(reason),
            fixed: Mutex::default(),
            scratch: Scratch::default(),
            rates: Mutex::default(),
        };
        device.scheduler().start()?;
        device.transfers.queue.set(queue)?;
        device.transfers.workers.set_count(workers)?;
        *device.fixed.lock() = Fixed {
            queue: transfer_queue.map(|(kind, _)| kind),
            workers: workers.map(|_| device.transfers.workers.count()),
        };
        if device.gpu().limits.quirks.converts_bytes_as_halves {
            device.gpu().log.write(LogLevel::Info, "quantised weights get NVIDIA's decoder");
        }
        let message =
            format!("{}: transfers use the {queue} queue: {reason}", device.adapter().name);
        device.gpu().log.write(LogLevel::Info, &message);
        Ok(device)
    }

    pub(crate) fn transfers(&self) -> &Arc<Transfers> {
        &self.transfers
    }

    pub(crate) fn fixed(&self) -> Fixed {
        *self.fixed.lock()
    }

    pub(crate) fn scheduler(&self) -> &Arc<Scheduler> {
        &self.transfers.scheduler
    }

    pub(crate) fn gpu(&self) -> &Arc<Gpu> {
        &self.scheduler().gpu
    }

    /// The physical device.
    pub fn adapter(&self) -> &AdapterInfo {
        &self.gpu().adapter
    }

    /// The choices in force.
    pub fn info(&self) -> DeviceInfo {
        let gpu = self.gpu();
        let (transfer_kind, transfer) = &gpu.queues[self.transfers.queue.current()];
        DeviceInfo {
            compute_queue: gpu.compute_queue(),
            transfer_queue: transfer.id,
            transfer_kind: *transfer_kind,
            transfer_reason: *self.queue_reason.lock(),
            transfer_kinds: gpu.queues.iter().map(|&(kind, _)| kind).collect(),
            workers: self.transfers.workers.count(),
            staging_size: self.transfers.workers.staging_size(),
            copy_kernel: self.transfers.workers.kernel,
            max_buffer_size: gpu.limits.max_allocation,
            unified_memory: gpu.has_unified_memory(),
            host_import: gpu.features.host_import,
            device_address: gpu.features.device_address,
            cooperative_types: WeightType::all()
                .filter(|&kind| offload::is_cooperative(gpu, kind))
                .collect(),
        }
    }

    /// The bytes moved so far, by direction, by route and by where files' bytes were found.
    pub fn stats(&self) -> TransferStats {
        self.transfers.stats()
    }

    /// What holds weights from files between the disk and the GPU.
    pub fn ram_cache(&self) -> &RamCache {
        &self.transfers.sources.ram
    }

    /// Sends later transfers over another of the device's queues.
    pub fn set_transfer_queue(&self, kind: TransferQueue) -> Result<()> {
        self.choose_queue(kind, CHOSEN_BY_HOST).map(|()| self.fixed.lock().queue = Some(kind))
    }

    pub(crate) fn choose_queue(&self, kind: TransferQueue, why: &'static str) -> Result<()> {
        self.scheduler().check_usable()?;
        let mut reason = self.queue_reason.lock();
        self.transfers.queue.set(kind).map(|()| *reason = why)
    }

    /// A buffer in GPU memory, with undefined contents.
    pub fn create_buffer(&self, size: u64) -> Result<Buffer> {
        self.scheduler().check_usable()?;
        Buffer::allocate(self.gpu(), size, Placement::Device)
    }

    /// Pinned host memory, with undefined contents.
    pub fn allocate_pinned(&self, size: u64) -> Result<Pinned> {
        Pinned::allocate(&self.transfers, size)
    }

    /// Pins the host's own memory. If that cannot be done, the handle says why and transfers use staging.
    ///
    /// # Safety
    /// The range must stay mapped until the handle is dropped, and so must it until each transfer
    /// and stream that uses it has ended.
    pub unsafe fn register_pinned(&self, data: *mut u8, size: u64) -> Result<Pinned> {
        // SAFETY: the caller's contract.
        unsafe { Pinned::register(&self.transfers, data, size) }
    }

    /// Copies host memory into buffers after `after`, and gives the point at which that is done.
    ///
    /// # Safety
    /// The host memory must be valid, and not written, from `after` until the point given back.
    pub unsafe fn upload(&self, regions: &[Region<'_>], after: Point) -> Result<Point> {
        // SAFETY: the caller's contract.
        unsafe { self.transfer(Direction::Upload, regions, after) }
    }

    /// Copies buffers into host memory after `after`, and gives the point at which the bytes are there.
    ///
    /// # Safety
    /// The host memory must be valid, and otherwise unused, from `after` until the point given back.
    pub unsafe fn download(&self, regions: &[Region<'_>], after: Point) -> Result<Point> {
        // SAFETY: the caller's contract.
        unsafe { self.transfer(Direction::Download, regions, after) }
    }

    /// # Safety
    /// As for an upload or a download.
    unsafe fn transfer(
        &self,
        direction: Direction,
        regions: &[Region<'_>],
        after: Point,
    ) -> Result<Point> {
        // SAFETY: the caller's contract.
        unsafe { self.transfers.enqueue(&Request::new(direction, regions, &[after])) }
    }

    /// Copies `size` bytes to a buffer of this device from one of `source`, which may be this device.
    ///
    /// `after` is a point of Sluice's on either device, or one of the host's on `source`.
    pub fn copy_from(
        &self,
        to: (&Buffer, u64),
        source: &Device,
        from: (&Buffer, u64),
        size: u64,
        after: Point,
    ) -> Result<Point> {
        let from = End { transfers: &source.transfers, buffer: from.0, offset: from.1 };
        enqueue_copy(
            from,
            End { transfers: &self.transfers, buffer: to.0, offset: to.1 },
            size,
            after,
        )
    }

    /// Uploads `bytes` after `after`, and waits for that.
    pub fn write(&self, buffer: &Buffer, offset: u64, bytes: &[u8], after: Point) -> Result<()> {
        let region =
            Region { buffer, offset, host: bytes.as_ptr().cast_mut(), size: bytes.len() as u64 };
        // SAFETY: the borrow lasts through the wait, which also on failure ends after the last access.
        self.wait(unsafe { self.upload(&[region], after) }?, Duration::MAX)
    }

    /// Downloads into `bytes` after `after`, and waits for that.
    pub fn read(&self, buffer: &Buffer, offset: u64, bytes: &mut [u8], after: Point) -> Result<()> {
        let region = Region { buffer, offset, host: bytes.as_mut_ptr(), size: bytes.len() as u64 };
        // SAFETY: as in `write`.
        self.wait(unsafe { self.download(&[region], after) }?, Duration::MAX)
    }

    /// Starts to prefetch `weights`, which are given in their order of use.
    ///
    /// # Safety
    /// The weights must stay valid and unchanged until the stream is dropped, every `ready` point
    /// that it gave out is reached, and every matmul that uses it is done.
    pub unsafe fn create_stream(
        &self,
        weights: &[Weight],
        config: &StreamConfig,
    ) -> Result<Stream> {
        // SAFETY: the caller's contract.
        unsafe { Stream::new(&self.transfers, weights, config) }
    }

    /// Runs a matmul after `after`, and gives the point at which y is written.
    pub fn matmul(&self, op: &Matmul<'_>, after: Point) -> Result<Point> {
        offload::enqueue_matmul(self.scheduler(), &self.scratch, op, after)
    }

    /// Takes GPU memory for the experts of `tensors`. Nothing is sent until a fetch or a matmul names it.
    ///
    /// # Safety
    /// The tensors must stay valid and unchanged until the result is dropped, and every matmul that
    /// uses it is done.
    pub unsafe fn create_experts(
        &self,
        tensors: &[ExpertTensor],
        config: &ExpertsConfig,
    ) -> Result<Experts> {
        let mut allocate = |size| Buffer::allocate(self.gpu(), size, Placement::DeviceExact);
        // SAFETY: the caller's contract.
        unsafe { Experts::new(&self.transfers, tensors, config, &mut allocate) }
    }

    /// The same in the host's own buffers. `allocate` makes one of at least that size for each bank, or
    /// gives `None` if there is no memory.
    ///
    /// # Safety
    /// As for [`Device::create_experts`], and nothing else may write the buffers.
    pub unsafe fn create_experts_in(
        &self,
        tensors: &[ExpertTensor],
        config: &ExpertsConfig,
        mut allocate: impl FnMut(u64) -> Option<Buffer>,
    ) -> Result<Experts> {
        let mut allocate = |size| {
            allocate(size).ok_or_else(|| error!(OutOfMemory, "no buffer of {size} bytes was given"))
        };
        // SAFETY: the caller's contract.
        unsafe { Experts::new(&self.transfers, tensors, config, &mut allocate) }
    }

    /// Checks the layers' shapes and types, and takes GPU memory for their experts. Nothing is sent
    /// until a layer runs.
    pub fn create_feed_forward(
        &self,
        layers: &[FeedForwardLayer],
        config: &FeedForwardConfig,
    ) -> Result<FeedForward> {
        FeedForward::new(&self.transfers, layers, config)
    }

    /// Host memory of that many 32-bit words, for ids that the host's own kernels leave in GPU memory.
    pub fn create_readback(&self, words: u32) -> Result<Readback> {
        self.scheduler().check_usable()?;
        Readback::new(self.gpu(), words)
    }

    /// Starts to send the experts in use at once, multiplies by them after `after`, and gives the
    /// point at which y is written.
    pub fn expert_matmul(&self, op: &ExpertMatmul<'_>, after: Point) -> Result<Point> {
        offload::enqueue_expert_matmul(self.scheduler(), &self.scratch, op, after)
    }

    /// Whether an op is worth moving to the GPU: by its batch, or after [`Device::calibrate`] and
    /// with a CPU rate in the query, by the times to expect.
    pub fn should_offload(&self, query: &OffloadQuery) -> Result<Decision> {
        self.scheduler().check_usable()?;
        offload::decide(query, *self.rates.lock())
    }

    /// A point that is reached once all of `points` are.
    pub fn join(&self, points: &[Point]) -> Result<Point> {
        self.scheduler().join(points)
    }

    /// Waits until `point` is reached. An error other than a timeout means that its work is void.
    pub fn wait(&self, point: Point, timeout: Duration) -> Result<()> {
        waiting(c"wait", timeout, || self.scheduler().wait(point, timeout))?;
        // Earlier work on another queue has finished too, but may not have been counted yet.
        if totals::are_wanted() {
            self.scheduler().catch_up();
        }
        Ok(())
    }

    /// Waits until the work behind `point` is in a queue, or is done if the CPU ends it.
    pub fn flush(&self, point: Point, timeout: Duration) -> Result<()> {
        waiting(c"flush", timeout, || self.scheduler().flush(point, timeout))
    }

    /// Times `runs` single copies of `size` bytes from pinned memory: the link's ceiling.
    pub fn time_raw_link(&self, size: u64, runs: usize) -> Result<Vec<Duration>> {
        crate::transfer::time_raw_link(self.scheduler(), self.transfers.queue.current(), size, runs)
    }

    /// The bytes that a shader reads and writes in a second, as it copies about `size` bytes.
    pub fn memory_bandwidth(&self, size: u64) -> Result<f64> {
        offload::memory_bandwidth(self.scheduler(), size)
    }

    /// Lets the host's own work on `queue` appear in traces and in the GPU times, under `label`.
    pub fn create_stopwatch(&self, queue: QueueId, label: &str, slots: u32) -> Result<Stopwatch> {
        Stopwatch::new(self.gpu(), queue, label, slots)
    }

    /// What dropping does, for an owner that shares the device with other handles.
    pub(crate) fn close(&self) {
        if self.gpu().process.is_current() {
            self.transfers.close();
            // SAFETY: all work has ended, and so have the threads.
            unsafe { self.gpu().close() };
            trace::flush_all();
        }
    }
}

fn waiting<T>(name: &'static CStr, timeout: Duration, wait: impl FnOnce() -> T) -> T {
    // A host that polls would fill the trace.
    if timeout.is_zero() {
        return wait();
    }
    let (_span, begin_ns) = (Activity::begin(SpanKind::Wait, name, 0), os::now_ns());
    let outcome = wait();
    Total::WaitNs.add(os::now_ns() - begin_ns);
    outcome
}

impl Drop for Device {
    fn drop(&mut self) {
        self.close();
    }
}
