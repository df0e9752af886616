//! Timeline semaphores, and the points on them.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ash::vk::{self, Handle};
use parking_lot::Mutex;

use super::{During, Gpu};
use crate::error::{Result, ensure};

/// A timeline semaphore and a value: the one thing that orders work.
///
/// The default is [`Point::REACHED`].
#[derive(Clone, Copy, Debug, Default, Eq)]
pub struct Point {
    semaphore: u64,
    pub(crate) value: u64,
    /// The number of the device that gave it out, or zero. It is never reused, unlike a handle, so a
    /// point that outlives its device is refused.
    maker: u64,
}

impl PartialEq for Point {
    fn eq(&self, other: &Self) -> bool {
        (self.semaphore, self.value) == (other.semaphore, other.value)
    }
}

impl Hash for Point {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.semaphore, self.value).hash(state);
    }
}

impl Point {
    /// The point that is already reached: no wait.
    pub const REACHED: Self = Self { semaphore: 0, value: 0, maker: 0 };

    /// A point on one of the host's own timelines.
    ///
    /// # Safety
    /// `semaphore` must be null, or a timeline semaphore of the device that the point is given to.
    /// It must live until the work that is ordered after the point is done.
    pub unsafe fn from_raw(semaphore: vk::Semaphore, value: u64) -> Self {
        Self { semaphore: semaphore.as_raw(), value, maker: 0 }
    }

    /// The semaphore, to wait on in the host's own submissions.
    pub fn raw(self) -> vk::Semaphore {
        vk::Semaphore::from_raw(self.semaphore)
    }

    /// The value to wait for.
    pub fn value(self) -> u64 {
        self.value
    }

    pub(crate) fn next(self) -> Self {
        Self { value: self.value + 1, ..self }
    }
}

/// A point implies the earlier ones on its timeline, so calls that pile up leave a short list.
pub(crate) fn keep_last(points: &mut Vec<Point>) {
    points.sort_unstable_by_key(|point| (point.semaphore, std::cmp::Reverse(point.value)));
    points.dedup_by_key(|point| point.semaphore);
}

/// Every timeline that Sluice has made in this process, as (semaphore, device).
static EVERY_TIMELINE: Mutex<BTreeSet<(u64, u64)>> = Mutex::new(BTreeSet::new());

/// A device's timelines. They live as long as it does, so that an old point stays valid.
pub(super) struct Timelines {
    device: u64,
    number: u64,
    made: Mutex<Vec<vk::Semaphore>>,
}

impl Timelines {
    pub fn new(device: vk::Device) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self {
            device: device.as_raw(),
            number: NEXT.fetch_add(1, Ordering::Relaxed),
            made: Mutex::default(),
        }
    }

    /// # Safety
    /// Nothing may use the semaphores any more.
    pub unsafe fn destroy_all(&self, device: &ash::Device) {
        for semaphore in self.made.lock().drain(..) {
            EVERY_TIMELINE.lock().remove(&(semaphore.as_raw(), self.device));
            // SAFETY: the caller's contract.
            unsafe { device.destroy_semaphore(semaphore, None) };
        }
    }
}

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
        self.timelines.made.lock().push(raw);
        EVERY_TIMELINE.lock().insert((raw.as_raw(), self.timelines.device));
        Ok(Point { semaphore: raw.as_raw(), value: 0, maker: self.timelines.number })
    }

    pub fn is_tagged_as_anothers(&self, point: Point) -> bool {
        ![0, self.timelines.number].contains(&point.maker)
    }

    /// Whether Sluice made the point's timeline on a different `VkDevice`.
    pub fn is_from_another_device(&self, point: Point) -> bool {
        if self.is_tagged_as_anothers(point) {
            return true;
        }
        let every = EVERY_TIMELINE.lock();
        !every.contains(&(point.semaphore, self.timelines.device))
            && every.range((point.semaphore, 0)..=(point.semaphore, u64::MAX)).next().is_some()
    }

    /// Fails on a lost GPU, also where the driver only pushes its counters to their limit.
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
            for &own in self.timelines.made.lock().iter() {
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

    /// Whether one of `points` was reached in time.
    pub fn wait_for_any(&self, points: &[Point], timeout: Duration) -> Result<bool> {
        self.wait(points, vk::SemaphoreWaitFlags::ANY, timeout)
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
