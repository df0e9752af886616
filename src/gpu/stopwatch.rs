//! Times submissions on one queue with timestamps, and sets them on the CPU's clock.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::sync::Arc;

use ash::vk;
use parking_lot::Mutex;

use super::{AdapterKind, Buffer, During, Gpu, Placement, QueueId};
use crate::error::{Result, ensure};
use crate::os;
use crate::trace::totals::Total;
use crate::trace::{self, Span, SpanKind};

/// The two clocks drift apart by some microseconds in this time.
const RECALIBRATE_AFTER_NS: u64 = 250_000_000;
const CALIBRATION_TRIES: usize = 3;
const TIMESTAMP_BYTES: u64 = size_of::<u64>() as u64;

/// Two devices on one GPU must not share a track.
static NAMES_IN_USE: Mutex<BTreeSet<CString>> = Mutex::new(BTreeSet::new());

/// What a timed submission did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuWork {
    /// It copied.
    Transfer(&'static CStr),
    /// It ran shaders.
    Compute(&'static CStr),
}

/// Numbered pairs of timestamps for one queue. It may outlive its device, and then does nothing.
pub struct Stopwatch {
    gpu: Arc<Gpu>,
    pool: vk::QueryPool,
    /// Where a CPU driver copies the timestamps to. Asked for them, lavapipe would first wait for all
    /// later work, which may be waiting for the host.
    copies: Option<Buffer>,
    slots: u32,
    queue_name: CString,
    valid_bits: u32,
    clock: Mutex<Clock>,
}

#[derive(Default)]
struct Clock {
    /// The GPU's ticks at a time of the CPU's.
    anchor: Option<(u64, u64)>,
    last_end_ticks: Option<u64>,
    last_end_ns: u64,
}

impl GpuWork {
    /// Notes that such work went untimed, so that a total is not taken for whole.
    pub(crate) fn count_as_untimed(self) {
        match self {
            Self::Transfer(_) => Total::UntimedTransfers.add(1),
            Self::Compute(_) => Total::UntimedCompute.add(1),
        }
    }
}

impl Stopwatch {
    pub(crate) fn new(gpu: &Arc<Gpu>, queue: QueueId, label: &str, slots: u32) -> Result<Self> {
        let _open = gpu.open()?;
        let family = gpu.adapter.queue_families.get(queue.family as usize);
        let valid_bits = family.map_or(0, |family| family.timestamp_bits.min(64));
        let QueueId { family, index } = queue;
        ensure!(valid_bits > 0, Unsupported, "queue family {family} has no timestamps");
        // A transfer-only queue has no command that resets a query.
        ensure!(gpu.features.host_query_reset, Unsupported, "the device lacks hostQueryReset");
        let queries = slots.checked_mul(2).unwrap_or(0);
        ensure!(queries > 0, InvalidArgument, "a stopwatch cannot have {slots} slots");
        let copies = (gpu.adapter.kind == AdapterKind::Cpu)
            .then(|| Buffer::allocate(gpu, u64::from(queries) * TIMESTAMP_BYTES, Placement::Host))
            .transpose()?;
        let info = vk::QueryPoolCreateInfo::default()
            .query_type(vk::QueryType::TIMESTAMP)
            .query_count(queries);
        // SAFETY: the device is open.
        let pool =
            unsafe { gpu.device.create_query_pool(&info, None) }.during("vkCreateQueryPool")?;
        gpu.query_pools.lock().push(pool);
        let name = format!("GPU {}: {label} (queue {family}.{index})", gpu.adapter.index)
            .replace('\0', " ");
        let numbered = (1..).map(|n| if n == 1 { name.clone() } else { format!("{name} #{n}") });
        let mut names = numbered.map(|name| CString::new(name).unwrap_or_default());
        let queue_name =
            names.find(|name| NAMES_IN_USE.lock().insert(name.clone())).unwrap_or_default();
        Ok(Self {
            gpu: gpu.clone(),
            pool,
            copies,
            slots,
            queue_name,
            valid_bits,
            clock: Mutex::default(),
        })
    }

    /// Whether a trace or a handle wants GPU times now.
    pub fn is_wanted() -> bool {
        trace::totals::wants_gpu_times()
    }

    /// Readies a slot, before each submission of the commands that write it.
    ///
    /// # Safety
    /// No command that writes the slot may be pending.
    pub unsafe fn clear(&self, slot: u32) {
        if let (Ok(_open), true) = (self.gpu.open(), slot < self.slots) {
            // SAFETY: the caller's contract, and the feature is on.
            unsafe {
                self.gpu.device.reset_query_pool(self.pool, 2 * slot, 2);
                self.copy_of(slot).inspect(|copy| copy.write([0; 2]));
            }
        }
    }

    /// The address of a slot's copied timestamps, for as long as the device is open.
    fn copy_of(&self, slot: u32) -> Option<*mut [u64; 2]> {
        Some((self.copies.as_ref()?.mapped()? as *mut [u64; 2]).wrapping_add(slot as usize))
    }

    /// Records the timestamp that begins a slot's span.
    ///
    /// # Safety
    /// `commands` must be recording, for this queue, and must finish before the stopwatch is dropped.
    pub unsafe fn record_begin(&self, commands: vk::CommandBuffer, slot: u32) {
        // SAFETY: the caller's contract.
        unsafe { self.record(commands, vk::PipelineStageFlags::TOP_OF_PIPE, slot, 0) };
    }

    /// Records the timestamp that ends a slot's span, once all earlier commands have finished.
    ///
    /// # Safety
    /// As for [`Self::record_begin`].
    pub unsafe fn record_end(&self, commands: vk::CommandBuffer, slot: u32) {
        // SAFETY: the caller's contract.
        unsafe { self.record(commands, vk::PipelineStageFlags::BOTTOM_OF_PIPE, slot, 1) };
    }

    /// # Safety
    /// As for [`Self::record_begin`].
    unsafe fn record(
        &self,
        commands: vk::CommandBuffer,
        stage: vk::PipelineStageFlags,
        slot: u32,
        end: u32,
    ) {
        if let (Ok(_open), true) = (self.gpu.open(), slot < self.slots) {
            let (device, query) = (&self.gpu.device, 2 * slot + end);
            // SAFETY: the caller's contract. The query is in the pool, and its copy in the buffer.
            unsafe {
                device.cmd_write_timestamp(commands, stage, self.pool, query);
                let Some(copies) = &self.copies else { return };
                let flags = vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT;
                let offset = u64::from(query) * TIMESTAMP_BYTES;
                device.cmd_copy_query_pool_results(
                    commands,
                    self.pool,
                    query,
                    1,
                    copies.raw(),
                    offset,
                    TIMESTAMP_BYTES,
                    flags,
                );
                let written = vk::BufferMemoryBarrier::default()
                    .src_access_mask(vk::AccessFlags::TRANSFER_WRITE)
                    .dst_access_mask(vk::AccessFlags::HOST_READ)
                    .src_queue_family_index(vk::QUEUE_FAMILY_IGNORED)
                    .dst_queue_family_index(vk::QUEUE_FAMILY_IGNORED)
                    .buffer(copies.raw())
                    .offset(offset)
                    .size(TIMESTAMP_BYTES);
                let (from, to) = (vk::PipelineStageFlags::TRANSFER, vk::PipelineStageFlags::HOST);
                device.cmd_pipeline_barrier(
                    commands,
                    from,
                    to,
                    Default::default(),
                    &[],
                    &[written],
                    &[],
                );
            }
        }
    }

    /// Tells traces and totals of a slot whose commands have finished. Slots go in the queue's order.
    pub fn publish(&self, slot: u32, work: GpuWork, bytes: u64) {
        let Some((begin_ns, end_ns, busy_ns)) = self.read(slot) else {
            return work.count_as_untimed();
        };
        let (name, total) = match work {
            GpuWork::Transfer(name) => (name, Total::GpuTransferNs),
            GpuWork::Compute(name) => (name, Total::GpuComputeNs),
        };
        total.add(busy_ns);
        Total::GpuBusyNs.add(busy_ns);
        let (id, kind, queue) = (trace::next_id(), SpanKind::Gpu, Some(&*self.queue_name));
        trace::end(&Span { id, kind, name, queue, thread: 0, begin_ns, end_ns, bytes });
    }

    /// A slot's begin and end, and its length by the GPU's own clock, which no alignment bends.
    fn read(&self, slot: u32) -> Option<(u64, u64, u64)> {
        let _open = self.gpu.open().ok().filter(|_| slot < self.slots)?;
        let (mut ticks, wide) = ([0u64; 2], vk::QueryResultFlags::TYPE_64);
        // SAFETY: the device is open, and the slot is in the pool. Neither way waits for results.
        unsafe {
            match self.copy_of(slot) {
                Some(copy) => ticks = Some(copy.read()).filter(|ticks| !ticks.contains(&0))?,
                None => self
                    .gpu
                    .device
                    .get_query_pool_results(self.pool, 2 * slot, &mut ticks, wide)
                    .ok()?,
            }
        }
        let (now_ns, mut clock) = (os::now_ns(), self.clock.lock());
        let fresh = clock.anchor.filter(|&(_, at_ns)| now_ns < at_ns + RECALIBRATE_AFTER_NS);
        // Without calibration, no span ends after it is read, and the promptest read is the best guess.
        let anchor = fresh
            .filter(|&anchor| self.on_cpu_clock(anchor, ticks[1]) <= now_ns)
            .or_else(|| self.calibrate())
            .unwrap_or((ticks[1], now_ns));
        clock.anchor = Some(anchor);
        // A submission may begin while the one before it ends, and that time is counted once.
        let [begin_ns, end_ns] = ticks.map(|ticks| self.on_cpu_clock(anchor, ticks).min(now_ns));
        let begin_ns = begin_ns.max(clock.last_end_ns);
        clock.last_end_ns = end_ns.max(begin_ns);
        let since = |from| ticks_between(from, ticks[1], self.valid_bits);
        let after_last =
            clock.last_end_ticks.replace(ticks[1]).map(since).filter(|&ticks| ticks >= 0);
        let busy = since(ticks[0]).min(after_last.unwrap_or(i64::MAX));
        Some((begin_ns, clock.last_end_ns, (busy as f64 * self.gpu.limits.timestamp_period) as u64))
    }

    fn on_cpu_clock(&self, (anchor_ticks, anchor_ns): (u64, u64), ticks: u64) -> u64 {
        let ticks = ticks_between(anchor_ticks, ticks, self.valid_bits);
        anchor_ns.saturating_add_signed((ticks as f64 * self.gpu.limits.timestamp_period) as i64)
    }

    /// Reads the GPU's clock between two reads of ours, which need not be one that the driver knows.
    fn calibrate(&self) -> Option<(u64, u64)> {
        let read_clock = self.gpu.read_clock?;
        let attempt = |_| {
            let info =
                vk::CalibratedTimestampInfoKHR::default().time_domain(vk::TimeDomainKHR::DEVICE);
            let (device, mut ticks, mut deviation) = (self.gpu.device.handle(), 0, 0);
            let before = os::now_ns();
            // SAFETY: the caller holds the device open, and there is room for one timestamp.
            unsafe { read_clock(device, 1, &raw const info, &raw mut ticks, &raw mut deviation) }
                .result()
                .ok()?;
            let after = os::now_ns();
            Some((after - before, (ticks, before.midpoint(after))))
        };
        (0..CALIBRATION_TRIES).filter_map(attempt).min().map(|(_, anchor)| anchor)
    }
}

/// The shorter way round a counter that wraps.
fn ticks_between(from: u64, to: u64, valid_bits: u32) -> i64 {
    let unused = 64 - valid_bits;
    (to.wrapping_sub(from) << unused) as i64 >> unused
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        if self.gpu.process.is_current() {
            NAMES_IN_USE.lock().remove(&self.queue_name);
        }
        let Ok(_open) = self.gpu.open() else { return };
        self.gpu.query_pools.lock().retain(|&pool| pool != self.pool);
        // SAFETY: by the contract of recording, no command that uses it is pending.
        unsafe { self.gpu.device.destroy_query_pool(self.pool, None) };
    }
}

#[cfg(test)]
mod tests {
    use super::ticks_between;

    #[test]
    fn a_narrow_clock_may_wrap_between_two_reads() {
        assert_eq!(ticks_between((1 << 36) - 2, 3, 36), 5);
        assert_eq!(ticks_between(7 << 36 | 3, (1 << 36) - 2, 36), -5);
        assert_eq!(ticks_between(10, 4, 64), -6);
    }
}
