//! What the kernel tells any process of itself, for where `perf_event_open` does not serve.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::reading::Reading;
use super::scope::{OTHER_THREAD, Scope};
use crate::os;
use crate::perf::event::{Event, Generic, Target};

#[derive(Clone, Copy)]
pub(super) enum Usage {
    CpuTime,
    Field(fn(&libc::rusage) -> libc::c_long),
}

/// A handle's reads of one usage.
pub(super) struct UsageCounter {
    usage: Usage,
    /// The sampler's part of the process's count, as of the last time that it went to sleep.
    of_sampler: AtomicU64,
    /// The sampler's own count then. What it used before the first time belongs to no run.
    sampler_mark: AtomicU64,
    /// The sampler's part lags a little, which must not make the count fall.
    highest: AtomicU64,
}

impl UsageCounter {
    pub fn new(usage: Usage) -> Self {
        Self { usage, of_sampler: 0.into(), sampler_mark: u64::MAX.into(), highest: 0.into() }
    }

    /// Called on the sampler's thread.
    pub fn leave_out_this_thread(&self) {
        if let Ok(count) = self.usage.count(Scope::Thread, true) {
            let mark = self.sampler_mark.swap(count, Relaxed);
            self.of_sampler.fetch_add(count.saturating_sub(mark), Relaxed);
        }
    }

    pub fn read(&self, scope: Scope, is_owner: bool) -> Reading {
        match self.usage.count(scope, is_owner) {
            Ok(count) => {
                let count = count.saturating_sub(self.of_sampler.load(Relaxed));
                let count = count.max(self.highest.load(Relaxed));
                self.highest.store(count, Relaxed);
                Reading { count, ..Reading::default() }
            }
            Err(reason) => Reading { failure: Some(reason), ..Reading::default() },
        }
    }
}

impl Usage {
    pub fn standing_in_for(event: &Event) -> Option<Self> {
        let (&Target::Generic(generic), None) = (&event.target, event.modes) else { return None };
        Some(match generic {
            Generic::CPU_CLOCK | Generic::TASK_CLOCK => Self::CpuTime,
            Generic::CONTEXT_SWITCHES => Self::Field(|usage| usage.ru_nvcsw + usage.ru_nivcsw),
            Generic::PAGE_FAULTS => Self::Field(|usage| usage.ru_minflt + usage.ru_majflt),
            Generic::MINOR_FAULTS => Self::Field(|usage| usage.ru_minflt),
            Generic::MAJOR_FAULTS => Self::Field(|usage| usage.ru_majflt),
            _ => return None,
        })
    }

    fn count(self, scope: Scope, is_owner: bool) -> Result<u64, &'static str> {
        let (who, clock) = match scope {
            Scope::Process => (libc::RUSAGE_SELF, libc::CLOCK_PROCESS_CPUTIME_ID),
            Scope::Thread if is_owner => (libc::RUSAGE_THREAD, libc::CLOCK_THREAD_CPUTIME_ID),
            Scope::Thread => return Err(OTHER_THREAD),
        };
        let Self::Field(pick) = self else { return Ok(os::read_clock(clock)) };
        // SAFETY: the struct is all integers, and the call writes only to it.
        unsafe {
            let mut usage = std::mem::zeroed();
            let is_read = libc::getrusage(who, &raw mut usage) == 0;
            is_read.then(|| pick(&usage) as u64).ok_or("getrusage was refused")
        }
    }
}
