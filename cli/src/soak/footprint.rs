//! What the process holds of the system's resources.

use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use sluice::format_size;

/// Room for the allocator's slack, and for pools that reach their peak late.
pub const ALLOWED_GROWTH: u64 = 32 << 20;

#[derive(Default)]
pub struct Footprint {
    resident: u64,
    threads: u64,
    descriptors: usize,
}

impl Footprint {
    pub fn now() -> Result<Self> {
        let status =
            fs::read_to_string("/proc/self/status").context("cannot read /proc/self/status")?;
        let field = |name: &str| {
            let line = status.lines().find_map(|line| line.strip_prefix(name));
            line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok())
                .with_context(|| format!("/proc/self/status has no {name} line"))
        };
        Ok(Self {
            resident: field("VmRSS:")? << 10,
            threads: field("Threads:")?,
            descriptors: fs::read_dir("/proc/self/fd").context("cannot list descriptors")?.count(),
        })
    }

    pub fn check_against(&self, warm: &Self) -> Result<()> {
        let growth = self.resident.saturating_sub(warm.resident);
        ensure!(
            growth <= ALLOWED_GROWTH,
            "resident memory grew by {} after the warm-up, more than the {} allowed",
            format_size(growth),
            format_size(ALLOWED_GROWTH)
        );
        Ok(())
    }
}

impl fmt::Display for Footprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { resident, threads, descriptors } = self;
        let mebibytes = *resident as f64 / f64::from(1 << 20);
        write!(f, "{mebibytes:.1} MiB resident, {threads} threads, {descriptors} descriptors")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_growth_beyond_the_allowance_fails() {
        let of = |resident| Footprint { resident, ..Footprint::default() };
        assert!(of(0).check_against(&of(100)).is_ok());
        assert!(of(100 + ALLOWED_GROWTH).check_against(&of(100)).is_ok());
        assert!(of(101 + ALLOWED_GROWTH).check_against(&of(100)).is_err());
    }
}
