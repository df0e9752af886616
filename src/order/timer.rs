//! Puts timestamps round a queue's submissions, while a trace or a perf handle wants GPU times.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::error::Result;
use crate::gpu::{Gpu, GpuWork, QueueId, Recorder, Stopwatch, TransferQueue};
use crate::log::LogLevel;

pub(crate) struct QueueTimer {
    kind: TransferQueue,
    queue: QueueId,
    slots: u32,
    /// Made at first start_when, or `None` then if the queue cannot be timed.
    stopwatch: OnceLock<Option<Stopwatch>>,
    /// Submissions retire in order, so slots are taken in turn.
    next_slot: Mutex<u32>,
}

/// What to publish once a submission has run.
pub(crate) struct TimedWork {
    slot: Option<u32>,
    work: GpuWork,
    bytes: u64,
}

impl QueueTimer {
    /// No more than `slots` submissions may be in flight.
    pub fn new(kind: TransferQueue, queue: QueueId, slots: u32) -> Self {
        Self { kind, queue, slots, stopwatch: OnceLock::new(), next_slot: Mutex::new(0) }
    }

    fn stopwatch(&self, gpu: &Arc<Gpu>) -> Option<&Stopwatch> {
        let make = || {
            let label = if self.kind == TransferQueue::Compute { "compute" } else { "transfer" };
            let warn = |cause: &_| {
                let message = format!("the {} queue's work is not timed: {cause}", self.kind);
                gpu.log.write(LogLevel::Warning, &message);
            };
            Stopwatch::new(gpu, self.queue, label, self.slots).inspect_err(warn).ok()
        };
        self.stopwatch.get_or_init(make).as_ref()
    }

    /// Records `body`, between two timestamps if `work` is to be timed.
    pub fn record(
        &self,
        gpu: &Arc<Gpu>,
        recorder: &mut Recorder<'_>,
        work: Option<(GpuWork, u64)>,
        body: impl FnOnce(&mut Recorder<'_>) -> Result<()>,
    ) -> Result<Option<TimedWork>> {
        let Some((work, bytes)) = work.filter(|_| Stopwatch::is_wanted()) else {
            return body(recorder).map(|()| None);
        };
        let Some(stopwatch) = self.stopwatch(gpu) else {
            return body(recorder).map(|()| Some(TimedWork { slot: None, work, bytes }));
        };
        let slot = {
            let mut next = self.next_slot.lock();
            *next = (*next + 1) % self.slots;
            *next
        };
        // SAFETY: the slot's last user has retired: once a submission has failed, none is recorded.
        // The timer, which has the stopwatch, outlives its submissions.
        unsafe {
            stopwatch.clear(slot);
            stopwatch.record_begin(recorder.raw(), slot);
            body(recorder)?;
            stopwatch.record_end(recorder.raw(), slot);
        }
        Ok(Some(TimedWork { slot: Some(slot), work, bytes }))
    }

    pub fn publish(&self, TimedWork { slot, work, bytes }: TimedWork) {
        match (self.stopwatch.get(), slot) {
            (Some(Some(stopwatch)), Some(slot)) => stopwatch.publish(slot, work, bytes),
            _ => work.count_as_untimed(),
        }
    }
}
