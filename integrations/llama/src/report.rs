//! `--report`.

use std::time::Duration;

use sluice::Device;

use crate::found::Found;
use crate::mapped::RamTier;
use crate::messages;

/// The link is timed on this much, in the memory that the ring has given back.
const LINK_SAMPLE: u64 = 128 << 20;
const LINK_RUNS: usize = 5;

/// Where one context's time went.
#[derive(Default)]
pub struct Report {
    pub passes: u64,
    /// From the start of each pass until its last weight had arrived.
    running: Duration,
    /// The part of that in which llama.cpp's thread waited for weights.
    waiting: Duration,
}

impl Report {
    pub fn add_pass(&mut self, running: Duration, waiting: Duration) {
        self.passes += 1;
        self.running += running;
        self.waiting += waiting;
    }

    pub fn say(&self, name: &str, device: &Device, ram: Option<&RamTier>) {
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
        messages::say(format_args!(
            "{name}: moved {} bytes ({} from pinned memory) on the {} queue in {} pass{}, {seconds:.3} s; {link}; waited {:.3} s for weights",
            stats.uploaded_bytes,
            stats.direct_bytes,
            device.info().transfer_kind,
            self.passes,
            if self.passes == 1 { "" } else { "es" },
            self.waiting.as_secs_f64(),
        ));
        Found::of(&stats).say(name, ram);
    }
}

fn link_rate(device: &Device) -> Option<f64> {
    let median = device.time_raw_link(LINK_SAMPLE, LINK_RUNS).ok().and_then(|mut runs| {
        runs.sort_unstable();
        runs.get(LINK_RUNS / 2).copied()
    });
    Some(LINK_SAMPLE as f64 / median?.as_secs_f64())
}
