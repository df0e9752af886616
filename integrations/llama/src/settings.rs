//! What `sluice run` hands over in the environment.

use std::sync::OnceLock;

use sluice::{DeviceConfig, Log, LogLevel};

use crate::messages;

/// Holds a few of the largest weights of a 70B model, and is about one layer of it.
const DEFAULT_BUDGET: u64 = 512 << 20;

pub struct Settings {
    /// The most that the ring takes on each device.
    pub budget: u64,
}

/// An error names the variable that cannot be understood.
pub fn get() -> Result<&'static Settings, &'static str> {
    static SETTINGS: OnceLock<Result<Settings, String>> = OnceLock::new();
    let read = || -> sluice::Result<_> {
        device_config().check()?;
        messages::read_report_switch()?;
        let budget = sluice::from_environment("SLUICE_BUDGET", sluice::parse_size)?;
        Ok(Settings { budget: budget.unwrap_or(DEFAULT_BUDGET) })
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
    config.log = Log::new(|level, message| {
        if level == LogLevel::Warning {
            messages::say_once(message);
        }
    });
    config
}
