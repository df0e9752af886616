//! What `sluice run` hands over in the environment.

use std::sync::OnceLock;

use sluice::{DeviceConfig, Log, LogLevel};

use crate::messages;

/// `None` is `auto`.
pub struct Settings {
    /// The most that the expert cache and the ring take together on each device.
    pub budget: Option<u64>,
    pub expert_cache: Option<bool>,
}

/// An error names the variable that cannot be understood.
pub fn get() -> Result<&'static Settings, &'static str> {
    static SETTINGS: OnceLock<Result<Settings, String>> = OnceLock::new();
    let read = || -> sluice::Result<_> {
        device_config().check()?;
        messages::read_report_switch()?;
        Ok(Settings {
            budget: sluice::from_environment("SLUICE_BUDGET", sluice::parse_size)?,
            expert_cache: sluice::from_environment("SLUICE_EXPERT_CACHE", sluice::parse_switch)?,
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
    config.log = Log::new(|level, message| {
        if level == LogLevel::Warning {
            messages::say_once(message);
        }
    });
    config
}
