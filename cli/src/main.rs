//! The `sluice` program.

mod bench;
mod doctor;
mod events;
mod flags;
mod info;
mod model;
mod run;
mod soak;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use sluice::{Device, DeviceConfig, Log, LogLevel, TransferQueue};

use flags::{Auto, auto_or};

/// Streams weights from host memory to a Vulkan GPU while it computes.
#[derive(Parser)]
#[command(name = "sluice", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a llama.cpp program, with its offloaded weights streamed through Sluice
    Run(run::Options),
    /// Check the driver, the queues, the link and a llama.cpp program, and name the cure for each problem
    Doctor(doctor::Options),
    /// Show the devices, the chosen queues, the memory types and the CPU counters that work
    Info(info::Options),
    /// List the events that a region can count, and why others cannot be
    Events(events::Options),
    /// Stream a model's matrices through the GPU, check the results, and time it
    Bench(bench::Options),
    /// Send a large amount to the GPU, check every byte, and check that memory stays flat
    Soak(soak::Options),
}

#[derive(Args)]
struct DeviceOptions {
    /// The device's index, or a part of its name [default: the best one]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// The queue for transfers: dedicated, other-family, same-family or compute
    #[arg(long, value_name = "KIND", default_value = "auto", value_parser = auto_or(str::parse::<TransferQueue>))]
    transfer_queue: Auto<TransferQueue>,
    /// The number of threads that fill staging memory
    #[arg(long, value_name = "N", default_value = "auto", value_parser = auto_or(sluice::parse_count))]
    workers: Auto<usize>,
    /// The most pinned RAM for weights from files, or off; auto takes what is spare
    #[arg(long, value_name = "SIZE", default_value = "auto", value_parser = auto_or(sluice::parse_size))]
    ram: Auto<u64>,
}

impl DeviceOptions {
    fn config(&self) -> DeviceConfig {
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

    fn open(&self) -> sluice::Result<Device> {
        Device::new(&self.config())
    }
}

/// One line on stderr, whatever the message holds.
fn complain(message: &str) {
    let words: Vec<_> = message.split_whitespace().collect();
    _ = writeln!(io::stderr(), "sluice: {}", words.join(" ").replace(char::is_control, "?"));
}

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(failure) if failure.use_stderr() && failure.to_string().starts_with("error: ") => {
            let text = failure.to_string();
            let cause = text["error: ".len()..].split("\n\n").next().unwrap_or_default();
            complain(&format!("{cause} (see --help)"));
            return ExitCode::from(2);
        }
        Err(help) => help.exit(),
    };
    let out = &mut io::stdout().lock();
    let outcome = match cli.command {
        Command::Run(options) => return run::run(&options),
        Command::Doctor(options) => doctor::run(&options, out),
        Command::Info(options) => info::run(&options, out),
        Command::Events(options) => events::run(&options, out),
        Command::Bench(options) => bench::run(&options, out),
        Command::Soak(options) => soak::run(&options, out),
    };
    let Err(failure) = outcome else { return ExitCode::SUCCESS };
    if failure.downcast_ref::<io::Error>().is_none_or(|e| e.kind() != io::ErrorKind::BrokenPipe) {
        complain(&format!("{failure:#}"));
    }
    ExitCode::FAILURE
}
