//! The `sluice` program.

mod bench;
mod device_options;
mod doctor;
mod events;
mod flags;
mod info;
mod model;
mod run;
mod soak;
mod stderr;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use stderr::complain;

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
