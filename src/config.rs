//! A device's settings: the host's choices first, then the environment's, then the defaults.

use crate::error::Result;
use crate::gpu::{GpuOptions, TransferQueue};
use crate::log::Log;
use crate::settings::{from_environment, parse_count, parse_size, parse_switch};
use crate::transfer::{CopyKernel, MoverOptions};

/// How to make a device. A field left at `None` is read from the variable that it names.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct DeviceConfig {
    /// An adapter's index, or a part of its name. `SLUICE_DEVICE`.
    pub adapter: Option<String>,
    /// The kind of queue that carries transfers. `SLUICE_TRANSFER_QUEUE`.
    pub transfer_queue: Option<TransferQueue>,
    /// The number of threads that fill staging memory. `SLUICE_WORKERS`.
    pub workers: Option<usize>,
    /// The bytes of staging memory. `SLUICE_STAGING`.
    pub staging_size: Option<u64>,
    /// How workers copy. `SLUICE_COPY`.
    pub copy_kernel: Option<CopyKernel>,
    /// Whether to skip copies on a GPU that shares the host's memory. `SLUICE_UNIFIED_MEMORY`.
    pub unified_memory: Option<bool>,
    /// Whether matmuls may use cooperative matrices. `SLUICE_COOPERATIVE_MATRICES`.
    pub cooperative_matrices: Option<bool>,
    /// Whether the host's own memory may be pinned. `SLUICE_HOST_IMPORT`.
    pub host_import: Option<bool>,
    /// Where messages go.
    pub log: Log,
}

/// A [`DeviceConfig`] with the environment read in.
pub(crate) struct Resolved {
    pub adapter: Option<String>,
    /// With who asked for it.
    pub transfer_queue: Option<(TransferQueue, &'static str)>,
    pub workers: Option<usize>,
    pub gpu: GpuOptions,
    pub mover: MoverOptions,
}

pub(crate) const CHOSEN_BY_HOST: &str = "the host asked for it";

fn setting<T>(given: Option<T>, variable: &str, parse: fn(&str) -> Result<T>) -> Result<Option<T>> {
    if given.is_some() { Ok(given) } else { from_environment(variable, parse) }
}

impl DeviceConfig {
    /// Refuses a variable that cannot be understood, for a host that makes its device much later.
    pub fn check(&self) -> Result<()> {
        self.resolve().map(drop)
    }

    pub(crate) fn resolve(&self) -> Result<Resolved> {
        let switch = |given, variable| Ok(setting(given, variable, parse_switch)?.unwrap_or(true));
        let chooser = if self.transfer_queue.is_some() {
            CHOSEN_BY_HOST
        } else {
            "SLUICE_TRANSFER_QUEUE asked for it"
        };
        let queue = setting(self.transfer_queue, "SLUICE_TRANSFER_QUEUE", str::parse)?;
        Ok(Resolved {
            adapter: setting(self.adapter.clone(), "SLUICE_DEVICE", |text| Ok(text.to_owned()))?,
            transfer_queue: queue.map(|kind| (kind, chooser)),
            // Zero means the default, as it does in the C descriptor.
            workers: setting(self.workers, "SLUICE_WORKERS", parse_count)?
                .filter(|&count| count > 0),
            gpu: GpuOptions {
                transfer_queue: queue,
                unified_memory: switch(self.unified_memory, "SLUICE_UNIFIED_MEMORY")?,
                cooperative_matrices: switch(
                    self.cooperative_matrices,
                    "SLUICE_COOPERATIVE_MATRICES",
                )?,
                host_import: switch(self.host_import, "SLUICE_HOST_IMPORT")?,
                log: self.log.clone(),
            },
            mover: MoverOptions {
                staging_size: setting(self.staging_size, "SLUICE_STAGING", parse_size)?
                    .filter(|&size| size > 0),
                kernel: setting(self.copy_kernel, "SLUICE_COPY", str::parse)?,
            },
        })
    }
}
