//! `sluice run`.

mod manifest;

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use crate::flags::{Auto, TraceFlag, auto_or};
use manifest::PLUG_IN;

/// From the program's folder: a build tree first, then an install.
const PLUG_IN_FOLDERS: [&str; 3] = [".", "../lib/sluice", "../lib64/sluice"];

/// What decides how the plug-in uses memory. `sluice doctor` takes these too.
#[derive(clap::Args)]
pub struct MemoryOptions {
    /// The most GPU memory for the expert cache and the ring together; auto takes what is spare
    /// beyond llama.cpp's margin
    #[arg(long, value_name = "SIZE", default_value = "auto", value_parser = auto_or(sluice::parse_size))]
    budget: Auto<u64>,
    /// The most pinned RAM for weights from a mapped file, for each GPU; auto takes what is spare
    #[arg(long, value_name = "SIZE", default_value = "auto", value_parser = auto_or(sluice::parse_size))]
    ram: Auto<u64>,
    /// Keep the most useful experts on the GPU; auto does so where that is faster
    #[arg(long, value_name = "auto|on|off", default_value = "auto", value_parser = auto_or(sluice::parse_switch))]
    expert_cache: Auto<bool>,
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    memory: MemoryOptions,
    /// Print the bytes moved, the cache's hit rate and the time spent waiting, as each context ends
    #[arg(long)]
    report: bool,
    /// Also print the cache's part this often while tokens come; with --report alone, every minute
    #[arg(long, value_name = "SECONDS", default_value = "auto", hide_default_value = true, value_parser = auto_or(sluice::parse_count))]
    report_every: Auto<usize>,
    /// Write a timeline of the uploads and of llama.cpp's GPU work, for Perfetto
    #[arg(long, value_name = "FILE", default_value = "auto", hide_default_value = true, value_parser = TraceFlag::parser())]
    trace: TraceFlag,
    /// A llama.cpp program, such as llama-server, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Becomes the program, which so gets every signal and gives the exit code. Returns only if it cannot.
pub fn run(options: &Options) -> ExitCode {
    let (cause, code) = match prepare(options) {
        Ok(mut command) => {
            let cause = command.exec();
            // As a shell has it.
            let code = if cause.kind() == ErrorKind::NotFound { 127 } else { 126 };
            (format!("cannot run {}: {cause}", options.command[0].display()), code)
        }
        Err(cause) => (format!("{cause:#}"), 1),
    };
    crate::stderr::complain(&cause);
    ExitCode::from(code)
}

/// A program and its arguments, set to load the plug-in and its Vulkan layer.
pub fn with_plug_in(words: &[OsString], memory: &MemoryOptions) -> Result<Command> {
    let configuration = manifest::write(&find_plug_in()?)?;
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command.envs(memory.budget.map(|bytes| ("SLUICE_BUDGET", bytes.to_string())));
    command.envs(memory.ram.map(|bytes| ("SLUICE_RAM", bytes.to_string())));
    let switch = |is_on| if is_on { "on" } else { "off" };
    command.envs(memory.expert_cache.map(|is_on| ("SLUICE_EXPERT_CACHE", switch(is_on))));

    prepend(&mut command, "LD_PRELOAD", configuration.join(PLUG_IN).as_ref(), None);
    // This hides all other places. `VK_ADD_LAYER_PATH` is too new for Ubuntu 22.04's loader.
    if env::var_os("VK_LAYER_PATH").is_some() {
        prepend(&mut command, "VK_LAYER_PATH", configuration.join(manifest::FOLDER).as_ref(), None);
    }
    prepend(&mut command, "XDG_CONFIG_DIRS", configuration.as_ref(), Some("/etc/xdg"));
    prepend(&mut command, "VK_INSTANCE_LAYERS", manifest::LAYER.as_ref(), None);
    Ok(command)
}

fn prepare(options: &Options) -> Result<Command> {
    let mut command = with_plug_in(&options.command, &options.memory)?;
    command.envs(options.report.then_some(("SLUICE_REPORT", "1")));
    command.envs(options.report_every.map(|seconds| ("SLUICE_REPORT_EVERY", seconds.to_string())));
    if let Some(path) = options.trace.path() {
        // Refused now, and not once the model has loaded.
        sluice::Trace::check_file(path)?;
        command.env("SLUICE_TRACE", std::path::absolute(path)?);
    } else if options.trace == TraceFlag::Off {
        command.env_remove("SLUICE_TRACE");
    }
    Ok(command)
}

fn find_plug_in() -> Result<PathBuf> {
    let program = env::current_exe().context("cannot find this program's own file")?;
    let mut places =
        PLUG_IN_FOLDERS.iter().map(|folder| program.with_file_name(folder).join(PLUG_IN));
    places.find_map(|place| place.canonicalize().ok()).with_context(|| {
        format!(
            "{PLUG_IN} is neither beside {} nor in ../lib/sluice; `cargo build --release` makes it",
            program.display()
        )
    })
}

fn prepend(command: &mut Command, name: &str, first: &OsStr, default: Option<&str>) {
    let rest = env::var_os(name).filter(|value| !value.is_empty()).or(default.map(OsString::from));
    let list: Vec<_> = [first].into_iter().chain(rest.as_deref()).collect();
    command.env(name, list.join(OsStr::new(":")));
}
