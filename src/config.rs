//! A device's settings: the host's choices first, then the environment's, then the defaults.

use crate::error::{Result, ensure};
use crate::gpu::{GpuOptions, TransferQueue};
use crate::log::Log;
use crate::ram::RamCache;
use crate::settings::{from_environment, is_auto, is_off, parse_count, parse_size, parse_switch};
use crate::transfer::{CopyKernel, TransferOptions};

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
    /// The most pinned memory for weights from files, or 0 for none. It never takes more than the
    /// machine can spare, which is also the default. `SLUICE_RAM`.
    pub ram_size: Option<u64>,
    /// The RAM cache of another device that has adopted the same Vulkan device, to use in place of
    /// one of its own. This one's work must have ended before that device is dropped.
    pub ram_cache: Option<RamCache>,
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
    pub transfers: TransferOptions,
}

pub(crate) const CHOSEN_BY_HOST: &str = "the host asked for it";

fn setting<T>(given: Option<T>, variable: &str, parse: fn(&str) -> Result<T>) -> Result<Option<T>> {
    if given.is_some() { Ok(given) } else { from_environment(variable, parse) }
}

fn parse_adapter(text: &str) -> Result<String> {
    // `0` is an index. `no` must not choose a Renoir.
    ensure!(
        !is_off(text) || text.trim() == "0",
        NoDevice,
        "{text:?} means no device; give an index, a part of a name, or auto"
    );
    Ok(text.to_owned())
}

fn parse_staging(text: &str) -> Result<u64> {
    let size = parse_size(text)?;
    ensure!(size > 0, InvalidArgument, "{text:?} means none; give 64K or more, or auto");
    Ok(size)
}

fn parse_copy_kernel(text: &str) -> Result<CopyKernel> {
    if is_off(text) { Ok(CopyKernel::Memcpy) } else { text.parse() }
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
        let adapter = self.adapter.as_deref().filter(|text| !is_auto(text)).map(parse_adapter);
        Ok(Resolved {
            adapter: setting(adapter.transpose()?, "SLUICE_DEVICE", parse_adapter)?,
            transfer_queue: queue.map(|kind| (kind, chooser)),
            // A field of zero means the default, as it does in the C descriptor.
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
            transfers: TransferOptions {
                staging_size: setting(self.staging_size, "SLUICE_STAGING", parse_staging)?
                    .filter(|&size| size > 0),
                kernel: setting(self.copy_kernel, "SLUICE_COPY", parse_copy_kernel)?,
                ram_size: setting(self.ram_size, "SLUICE_RAM", parse_size)?,
                ram_cache: self.ram_cache.clone(),
            },
        })
    }
}
