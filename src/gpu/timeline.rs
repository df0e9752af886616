//! Makes, reads, signals and waits for timeline semaphores from the CPU.

use std::time::Duration;

use ash::vk;

use super::{AdapterKind, During, Gpu, Point};
use crate::error::{Result, ensure};

impl Gpu {
    /// A new timeline, as its point of value zero.
    pub fn create_timeline(&self) -> Result<Point> {
        let _open = self.open()?;
        let mut kind =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let info = vk::SemaphoreCreateInfo::default().push_next(&mut kind);
        // SAFETY: the device is open and has timeline semaphores enabled.
        let raw =
            unsafe { self.device.create_semaphore(&info, None) }.during("vkCreateSemaphore")?;
        Ok(self.semaphores.add(raw))
    }

    /// The current value of the point's semaphore. It fails on a lost GPU, which some drivers only
    /// show by setting every semaphore to `u64::MAX`.
    pub fn counter(&self, point: Point) -> Result<u64> {
        let _open = self.open()?;
        let read = |semaphore| {
            // SAFETY: a point's semaphore is a live timeline of this device, as are those it made.
            unsafe { self.device.get_semaphore_counter_value(semaphore) }
                .during("vkGetSemaphoreCounterValue")
        };
        let value = read(point.raw())?;
        if value == u64::MAX {
            // A host may take a timeline of its own that far, but Sluice never does.
            for &own in self.semaphores.made.lock().iter() {
                ensure!(read(own)? != u64::MAX, DeviceFailed, "the GPU was lost");
            }
        }
        Ok(value)
    }

    pub fn is_reached(&self, point: Point) -> Result<bool> {
        Ok(point.semaphore == 0 || self.counter(point)? >= point.value)
    }

    /// Signals from the CPU. The point's timeline must have no GPU signal pending.
    pub fn signal(&self, point: Point) -> Result<()> {
        let _open = self.open()?;
        let info = vk::SemaphoreSignalInfo::default().semaphore(point.raw()).value(point.value);
        // SAFETY: a point's semaphore is a live timeline of this device.
        unsafe { self.device.signal_semaphore(&info) }.during("vkSignalSemaphore")
    }

    /// Whether all of `points` were reached in time. There must be at least one.
    pub fn wait_for_all(&self, points: &[Point], timeout: Duration) -> Result<bool> {
        let reached = self.wait(points, vk::SemaphoreWaitFlags::empty(), timeout)?;
        // On a lost GPU the wait may succeed.
        self.counter(points[0]).map(|_| reached)
    }

    /// Sleeps until one of `points` may have been reached. Where the driver can only sleep for the
    /// first, it returns after `poll`, for the caller to look at the others.
    pub fn sleep_until_any(
        &self,
        points: &[Point],
        timeout: Duration,
        poll: Duration,
    ) -> Result<()> {
        match points {
            [_] => self.wait_for_all(points, timeout),
            // Lavapipe spins in a wait for any of several semaphores, and sleeps in a wait for one.
            _ if self.adapter.kind == AdapterKind::Cpu => self.wait_for_all(&points[..1], poll),
            _ => self.wait(points, vk::SemaphoreWaitFlags::ANY, timeout),
        }
        .map(drop)
    }

    fn wait(
        &self,
        points: &[Point],
        flags: vk::SemaphoreWaitFlags,
        timeout: Duration,
    ) -> Result<bool> {
        let _open = self.open()?;
        let (semaphores, values): (Vec<_>, Vec<_>) =
            points.iter().map(|p| (p.raw(), p.value)).unzip();
        let info =
            vk::SemaphoreWaitInfo::default().flags(flags).semaphores(&semaphores).values(&values);
        let nanoseconds = timeout.as_nanos().try_into().unwrap_or(u64::MAX);
        // SAFETY: a point's semaphore is a live timeline of this device.
        match unsafe { self.device.wait_semaphores(&info, nanoseconds) } {
            Err(vk::Result::TIMEOUT) => Ok(false),
            other => other.during("vkWaitSemaphores").map(|()| true),
        }
    }
}
