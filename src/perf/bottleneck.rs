//! Whether the link, the GPU or the CPU limited a region.

use std::fmt;

use super::event::TIMER;
use super::results::Results;

/// The value to which a host adds the seconds of its own kernels, which Sluice cannot see.
pub(super) const HOST_GPU_TIME: &str = "host-gpu-time";

/// Shares of the region's time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Utilization {
    pub link: f64,
    pub gpu: f64,
    /// At least this much was spent in neither, and so the GPU was waiting for the CPU.
    pub neither: f64,
}

impl Utilization {
    /// `None` unless both queues were timed, and one of them had work.
    pub fn of(results: &Results) -> Option<Self> {
        let measured = |name| results.measurement(results.position(name)?).ok();
        let total = |name| measured(name).map(|it| it.series.mean() * it.series.count() as f64);
        // A run in which work went untimed would pass for one in which the GPU was idle.
        let of_all_runs = |name| {
            total(name)
                .filter(|_| measured(name).is_some_and(|it| it.series.count() == results.runs()))
        };
        let gpu = of_all_runs("gpu-compute-time")? + total(HOST_GPU_TIME).unwrap_or(0.0);
        let [link, gpu] = [of_all_runs("gpu-transfer-time")?, gpu];
        let seconds = total(TIMER).filter(|&seconds| seconds > 0.0 && link + gpu > 0.0)?;
        let (link, gpu) = (link / seconds, gpu / seconds);
        Some(Self { link, gpu, neither: (1.0 - link - gpu).max(0.0) })
    }

    pub fn bottleneck(self) -> &'static str {
        if self.neither > self.link.max(self.gpu) {
            "CPU"
        } else if self.link > self.gpu {
            "link"
        } else {
            "GPU"
        }
    }
}

impl fmt::Display for Utilization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [link, gpu, neither] = [self.link, self.gpu, self.neither].map(|share| share * 100.0);
        write!(
            f,
            "The {} was the limit: copies ran {link:.0}% of the time, kernels {gpu:.0}%, and neither at least {neither:.0}%.",
            self.bottleneck()
        )
    }
}
