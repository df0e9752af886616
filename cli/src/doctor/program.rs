//! Runs a llama.cpp program until the plug-in in it has said what it would do.

use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tempfile::NamedTempFile;

use super::finding::Finding;

/// Names the file to which the plug-in adds its findings. The file must begin with this word.
const FINDINGS: &str = "SLUICE_FINDINGS";
/// The subject of the plug-in's last finding, after which the program is ended.
const VERDICT: &str = "streaming";
const POLL: Duration = Duration::from_millis(50);
const LAST_LINES: usize = 8;

pub fn check(mut command: Command, timeout: Duration) -> Result<Vec<Finding>> {
    let (mut file, output) = (NamedTempFile::new()?, NamedTempFile::new()?);
    writeln!(file, "{FINDINGS}")?;
    command.env(FINDINGS, file.path()).stdin(Stdio::null());
    command.stdout(output.as_file().try_clone()?).stderr(output.as_file().try_clone()?);
    // A group of its own lets a script be ended with all that it has started. Ctrl-C no longer
    // reaches that group, so it is passed on.
    command.process_group(0);
    let is_interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, is_interrupted.clone())?;
    }
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(cause) => {
            let text = format!("cannot run {}: {cause}", command.get_program().display());
            return Ok(vec![Finding::problem("program", text, "give the program's path after --")]);
        }
    };
    let started = Instant::now();
    let (mut findings, status) = loop {
        let status = child.try_wait()?;
        let text = fs::read_to_string(&file)?;
        let mut findings: Vec<Finding> =
            text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        findings.dedup();
        let has_verdict = findings.iter().any(|finding| finding.subject == VERDICT);
        let is_interrupted = is_interrupted.load(Ordering::Relaxed);
        if has_verdict || is_interrupted || status.is_some() || started.elapsed() > timeout {
            // This fails if the whole group has ended.
            _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            child.wait()?;
            ensure!(!is_interrupted, "the check was interrupted");
            if has_verdict {
                return Ok(findings);
            }
            break (findings, status);
        }
        std::thread::sleep(POLL);
    };
    let (text, cure) = match status {
        Some(status) if !status.success() => (
            format!("it failed ({status}) before it had loaded a model"),
            "see whether it also fails by itself; if it does not, report this output",
        ),
        Some(_) => (
            "it ended, and Sluice saw it load no model".to_owned(),
            "give it a model, as in `-m model.gguf`, and use a llama.cpp with Vulkan and shared libraries",
        ),
        None => (
            format!("Sluice saw it load no model in {} s", timeout.as_secs()),
            "give it a model, use a llama.cpp with Vulkan and shared libraries, or raise --timeout",
        ),
    };
    let said = fs::read(&output)?;
    let said = String::from_utf8_lossy(&said);
    let lines: Vec<_> = said.lines().filter(|line| !line.trim().is_empty()).collect();
    let last = lines[lines.len().saturating_sub(LAST_LINES)..].iter();
    let quoted: String =
        last.map(|line| format!("\n| {}", line.replace(char::is_control, " "))).collect();
    findings.push(Finding::problem("program", text + &quoted, cure));
    Ok(findings)
}
