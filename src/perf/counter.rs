//! One of the kernel's counters, for the thread that opens it.

use std::io;
use std::mem::MaybeUninit;
use std::thread::{self, ThreadId};

use perf_event::Builder;
use perf_event::events::Software;

use super::event::Event;

/// A counter that runs all the time: reading it twice costs less than switching it on and off.
pub(super) enum Counter {
    Kernel(perf_event::Counter),
    /// The thread's resource usage, for where `perf_event_open` is refused or blind to the kernel.
    Usage(ThreadId, fn(&libc::rusage) -> libc::c_long),
}

#[derive(Clone, Copy)]
pub(super) struct Reading {
    count: u64,
    /// Nanoseconds for which the event was wanted, and for which it had one of the PMU's counters.
    enabled: u64,
    running: u64,
}

impl Counter {
    /// The error is the reason and its cure.
    pub fn open(event: Event) -> Result<Self, String> {
        // These happen in the kernel, so a count of user mode alone would be a silent zero.
        let kernel_only = [Event::CONTEXT_SWITCHES, Event::MIGRATIONS].contains(&event);
        let opened = open_event(event, true).or_else(|cause| match cause.raw_os_error() {
            Some(libc::EACCES | libc::EPERM) if !kernel_only => open_event(event, false),
            _ => Err(cause),
        });
        let usage: fn(&libc::rusage) -> libc::c_long = match (opened, event) {
            (Ok(counter), _) => return Ok(Self::Kernel(counter)),
            (_, Event::CONTEXT_SWITCHES) => |usage| usage.ru_nvcsw + usage.ru_nivcsw,
            (_, Event::PAGE_FAULTS) => |usage| usage.ru_minflt + usage.ru_majflt,
            (_, Event::MINOR_FAULTS) => |usage| usage.ru_minflt,
            (_, Event::MAJOR_FAULTS) => |usage| usage.ru_majflt,
            (Err(cause), _) => return Err(explain(&cause)),
        };
        Ok(Self::Usage(thread::current().id(), usage))
    }

    pub fn read(&mut self) -> Result<Reading, &'static str> {
        match self {
            Self::Kernel(counter) => {
                let read =
                    counter.read_count_and_time().map_err(|_| "the kernel refused to read it")?;
                Ok(Reading {
                    count: read.count,
                    enabled: read.time_enabled,
                    running: read.time_running,
                })
            }
            Self::Usage(owner, _) if *owner != thread::current().id() => Err(
                "here it can only be read on the thread that created the handle; start and stop there",
            ),
            Self::Usage(_, pick) => {
                let mut usage = MaybeUninit::uninit();
                // SAFETY: getrusage fills the struct when it returns zero.
                let usage = unsafe {
                    (libc::getrusage(libc::RUSAGE_THREAD, usage.as_mut_ptr()) == 0)
                        .then(|| usage.assume_init())
                };
                Ok(Reading {
                    count: pick(&usage.ok_or("getrusage failed")?) as u64,
                    enabled: 0,
                    running: 0,
                })
            }
        }
    }
}

impl Reading {
    /// The count since `start`, scaled up if the event shared its counter with others.
    pub fn since(self, start: Self) -> Result<f64, &'static str> {
        let count = self.count.wrapping_sub(start.count) as f64;
        match (
            self.enabled.saturating_sub(start.enabled),
            self.running.saturating_sub(start.running),
        ) {
            (enabled, running) if running >= enabled => Ok(count),
            (_, 0) => {
                Err("the CPU had no counter free for it; count fewer events, or a longer region")
            }
            (enabled, running) => Ok(count * enabled as f64 / running as f64),
        }
    }
}

fn open_event(event: Event, with_kernel: bool) -> io::Result<perf_event::Counter> {
    let mut builder = Builder::new(Software::DUMMY);
    let attributes = builder.attrs_mut();
    (attributes.type_, attributes.config) = match event {
        Event::Hardware(config) => (0, config),
        Event::Software(config) => (1, config),
        Event::Cache(config) => (3, config),
    };
    builder.enabled(true).exclude_kernel(!with_kernel).build()
}

fn explain(cause: &io::Error) -> String {
    match cause.raw_os_error() {
        Some(libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV | libc::EINVAL) => {
            "this CPU does not offer it; a virtual machine needs its PMU passed through".into()
        }
        Some(libc::EACCES | libc::EPERM) => {
            "it is not permitted; lower kernel.perf_event_paranoid, or give the process or container CAP_PERFMON".into()
        }
        Some(libc::EMFILE | libc::ENFILE) => "no file descriptor is left; raise ulimit -n".into(),
        _ => format!("perf_event_open failed: {cause}"),
    }
}

#[cfg(test)]
mod tests {
    use super::Reading;

    #[test]
    fn a_shared_counter_is_scaled_and_a_starved_one_is_no_zero() {
        let start = Reading { count: 100, enabled: 10, running: 10 };
        assert_eq!(Reading { count: 150, enabled: 50, running: 20 }.since(start), Ok(200.0));
        assert!(Reading { count: 100, enabled: 50, running: 10 }.since(start).is_err());
    }
}
