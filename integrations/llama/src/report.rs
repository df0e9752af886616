//! `--report`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use sluice::Device;

use crate::hooks::Seat;

/// The link is timed on this much, in the memory that the ring has given back.
const LINK_SAMPLE: u64 = 128 << 20;
const LINK_RUNS: usize = 5;

static HAS_STREAMED: AtomicBool = AtomicBool::new(false);

/// Where one context's time went.
#[derive(Default)]
pub struct Report {
    passes: u64,
    /// From each pass's first offloaded op to the end of its last.
    running: Duration,
    /// The part of that in which llama.cpp's thread waited for weights to arrive.
    waiting: Duration,
    counted_until: Option<Instant>,
}

impl Report {
    pub fn begin_pass(&mut self) {
        HAS_STREAMED.store(true, Ordering::Relaxed);
        self.passes += 1;
        self.counted_until = Some(Instant::now());
    }

    pub fn add_wait(&mut self, since: Instant) {
        self.waiting += since.elapsed();
    }

    pub fn end_split(&mut self) {
        let now = Instant::now();
        self.running += self.counted_until.replace(now).map_or(Duration::ZERO, |then| now - then);
    }

    pub fn say(&self, seat: &Seat, device: &Device) {
        let (stats, seconds) = (device.stats(), self.running.as_secs_f64());
        let rate = stats.uploaded_bytes as f64 / seconds.max(f64::MIN_POSITIVE);
        let link = link_rate(device).map_or_else(
            || "the link could not be timed".to_owned(),
            |link| {
                format!(
                    "link use {:.0}% of {:.1} GB/s",
                    (100.0 * rate / link).min(100.0),
                    link / 1e9
                )
            },
        );
        crate::say(format_args!(
            "{}: moved {} bytes ({} from pinned memory) on the {} queue in {} passes, {seconds:.3} s; {link}; waited {:.3} s for weights",
            seat.name.to_string_lossy(),
            stats.uploaded_bytes,
            stats.direct_bytes,
            device.info().transfer_kind,
            self.passes,
            self.waiting.as_secs_f64(),
        ));
    }
}

fn link_rate(device: &Device) -> Option<f64> {
    let median = device.time_raw_link(LINK_SAMPLE, LINK_RUNS).ok().and_then(|mut runs| {
        runs.sort_unstable();
        runs.get(LINK_RUNS / 2).copied()
    });
    Some(LINK_SAMPLE as f64 / median?.as_secs_f64())
}

pub fn say_at_exit_if_unused() {
    extern "C" fn say() {
        if !HAS_STREAMED.load(Ordering::Relaxed) {
            crate::say("moved 0 bytes: no weight in host memory was offloaded through Sluice");
        }
    }
    // SAFETY: the library is never unloaded.
    unsafe { libc::atexit(say) };
}
