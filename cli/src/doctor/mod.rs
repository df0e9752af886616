//! `sluice doctor`.

mod finding;
mod machine;
mod program;

use std::env;
use std::ffi::OsString;
use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};

use finding::{Finding, State};

/// Variables that start like this change what Vulkan, ggml or Sluice does.
const PREFIXES: [&str; 6] = ["SLUICE_", "GGML_", "VK_", "RADV_", "LD_PRELOAD", "LD_LIBRARY_PATH"];

#[derive(clap::Args)]
pub struct Options {
    /// How long the program may take to load its model
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    timeout: u64,
    #[command(flatten)]
    memory: crate::run::MemoryOptions,
    /// A llama.cpp program and its arguments, as for `sluice run`. It is ended once it has a model.
    #[arg(trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    writeln!(out, "Sluice {} on {}", env!("CARGO_PKG_VERSION"), system())?;
    let mut variables: Vec<_> = env::vars_os()
        .filter(|(name, _)| PREFIXES.iter().any(|start| name.to_string_lossy().starts_with(start)))
        .collect();
    variables.sort();
    for (name, value) in variables {
        writeln!(out, "  {}={}", name.display(), value.display())?;
    }
    writeln!(out)?;

    let mut problems = 0;
    let mut show = |findings: Vec<Finding>| {
        problems += findings.iter().filter(|finding| finding.state == State::Problem).count();
        findings.iter().try_for_each(|finding| writeln!(out, "{finding}"))
    };
    show(machine::check())?;
    if options.command.is_empty() {
        let cure = "name your program, as in `sluice doctor -- llama-server -m model.gguf`";
        show(vec![Finding::note("ggml", "not checked", cure)])?;
    } else {
        match crate::run::with_plug_in(&options.command, &options.memory) {
            Ok(command) => {
                show(vec![Finding::ok("command", shown(&options.command))])?;
                show(program::check(command, Duration::from_secs(options.timeout))?)?;
            }
            Err(cause) => {
                let cure = "do as this says, or install Sluice again";
                show(vec![Finding::problem("plug-in", format!("{cause:#}"), cure)])?;
            }
        }
    }
    ensure!(problems == 0, "found {problems} problem{}", if problems == 1 { "" } else { "s" });
    Ok(())
}

fn system() -> String {
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    format!("{} {}, {}, {cpus} CPUs", env::consts::OS, kernel.trim(), env::consts::ARCH)
}

/// The output is meant to be made public, so the values of llama.cpp's keys and tokens are left out.
fn shown(command: &[OsString]) -> String {
    let takes_secret =
        |word: &str| matches!(&*word.replace('_', "-"), "--api-key" | "--hf-token" | "-hft");
    let mut is_secret = false;
    let show = |word: &OsString| {
        let word = word.to_string_lossy();
        match (std::mem::replace(&mut is_secret, takes_secret(&word)), word.split_once('=')) {
            (true, _) => "HIDDEN".to_owned(),
            (_, Some((name, _))) if takes_secret(name) => format!("{name}=HIDDEN"),
            _ => shlex::try_quote(&word).map_or_else(|_| word.to_string(), String::from),
        }
    };
    command.iter().map(show).collect::<Vec<_>>().join(" ")
}
