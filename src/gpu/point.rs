//! The point on a timeline semaphore, by which all work is ordered.

use std::hash::{Hash, Hasher};

use ash::vk::{self, Handle};

/// A timeline semaphore and a value: the one thing that orders work.
///
/// The default is [`Point::REACHED`].
#[derive(Clone, Copy, Debug, Default, Eq)]
pub struct Point {
    pub(super) semaphore: u64,
    pub(crate) value: u64,
    /// The number of the device that gave it out, or zero. It is never reused, unlike a handle, so a
    /// point that outlives its device is refused.
    pub(super) device_number: u64,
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
    pub const REACHED: Self = Self { semaphore: 0, value: 0, device_number: 0 };

    /// A point on one of the host's own timelines.
    ///
    /// # Safety
    /// `semaphore` must be null, or a timeline semaphore of the device that the point is given to.
    /// It must live until the work that is ordered after the point is done.
    pub unsafe fn from_raw(semaphore: vk::Semaphore, value: u64) -> Self {
        Self { semaphore: semaphore.as_raw(), value, device_number: 0 }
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

/// Keeps only the highest point of each timeline, which implies the lower ones.
pub(crate) fn keep_last(points: &mut Vec<Point>) {
    points.sort_unstable_by_key(|point| (point.semaphore, std::cmp::Reverse(point.value)));
    points.dedup_by_key(|point| point.semaphore);
}
