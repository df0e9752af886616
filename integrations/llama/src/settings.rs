//! What `sluice run` hands over in the environment.

use std::sync::OnceLock;
use std::time::Duration;

use sluice::{DeviceConfig, Log, LogLevel};

use crate::messages;

const REPORT_INTERVAL: Duration = Duration::from_secs(60);

/// `None` is `auto`.
pub struct Settings {
    /// The most that the expert cache and the ring take together on each device.
    pub budget: Option<u64>,
    /// The most that each device's RAM cache takes.
    pub ram: Option<u64>,
    pub expert_cache: Option<bool>,
    /// How often the cache reports while the program runs, if at all.
    pub report_interval: Option<Duration>,
}

/// An error names the variable that cannot be understood.
pub fn get() -> Result<&'static Settings, &'static str> {
    static SETTINGS: OnceLock<Result<Settings, String>> = OnceLock::new();
    let read = || -> sluice::Result<_> {
        device_config().check()?;
        let wants_report = messages::read_report_switch()?;
        let seconds = messages::read_report_seconds()?;
        let interval =
            seconds.map_or(REPORT_INTERVAL, |seconds| Duration::from_secs(seconds as u64));
        Ok(Settings {
            budget: sluice::from_environment("SLUICE_BUDGET", sluice::parse_size)?,
            ram: sluice::from_environment("SLUICE_RAM", sluice::parse_size)?,
            expert_cache: sluice::from_environment("SLUICE_EXPERT_CACHE", sluice::parse_switch)?,
            report_interval: wants_report.then_some(interval),
        })
    };
    SETTINGS
        .get_or_init(|| read().map_err(|cause| cause.to_string()))
        .as_ref()
        .map_err(String::as_str)
}

pub fn device_config() -> DeviceConfig {
    let mut config = DeviceConfig::default();
    // Only transfers are wanted, and always into ggml's buffers.
    config.cooperative_matrices = Some(false);
    config.unified_memory = Some(false);
    config.host_import = Some(false);
    // A model's own RAM cache is lent to the devices that need one.
    config.ram_size = Some(0);
    config.log = Log::new(|level, message| {
        if level == LogLevel::Warning {
            messages::say_once(message);
        }
    });
    config
}

/// The settings for a device that starts quickly.
pub fn small_device() -> DeviceConfig {
    let mut config = device_config();
    (config.staging_size, config.workers) = (Some(1 << 20), Some(1));
    config
}

/// Gives a device less staging memory than its default, unless the user has chosen a size.
pub fn limit_staging(config: &mut DeviceConfig, size: u64) {
    if sluice::from_environment("SLUICE_STAGING", sluice::parse_size) == Ok(None) {
        config.staging_size.get_or_insert(size);
    }
}
