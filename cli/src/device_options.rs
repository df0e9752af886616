//! The flags that choose and set up a device, which several commands share.

use clap::Args;
use sluice::{Device, DeviceConfig, Log, LogLevel, TransferQueue};

use crate::flags::{Auto, auto_or};
use crate::stderr::complain;

#[derive(Args)]
pub struct DeviceOptions {
    /// The device's index, or a part of its name [default: the best one]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// The queue for transfers: dedicated, other-family, same-family or compute
    #[arg(long, value_name = "KIND", default_value = "auto", value_parser = auto_or(str::parse::<TransferQueue>))]
    pub transfer_queue: Auto<TransferQueue>,
    /// The number of threads that fill staging memory
    #[arg(long, value_name = "N", default_value = "auto", value_parser = auto_or(sluice::parse_count))]
    pub workers: Auto<usize>,
    /// The most pinned RAM for weights from files, or off; auto takes what is spare
    #[arg(long, value_name = "SIZE", default_value = "auto", value_parser = auto_or(sluice::parse_size))]
    pub ram: Auto<u64>,
}

impl DeviceOptions {
    pub fn config(&self) -> DeviceConfig {
        let mut config = DeviceConfig::default();
        config.adapter.clone_from(&self.device);
        config.transfer_queue = self.transfer_queue;
        config.workers = self.workers;
        config.ram_size = self.ram;
        config.log = Log::new(|level, message| {
            // An error reaches the user as the program's last line.
            if level == LogLevel::Warning {
                complain(message);
            }
        });
        config
    }

    pub fn open(&self) -> sluice::Result<Device> {
        Device::new(&self.config())
    }
}
