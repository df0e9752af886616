//! What the plug-in tells the user, on stderr and through `sluice doctor`.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

/// Names a file of `sluice doctor`'s, to which each finding is added as one line of JSON.
const FINDINGS: &str = "SLUICE_FINDINGS";
/// The subject of the last finding.
const VERDICT: &str = "streaming";

static HAS_ANNOUNCED_WORK: AtomicBool = AtomicBool::new(false);

/// Why a context's weights do not go through Sluice.
#[derive(Clone, PartialEq)]
pub enum Obstacle {
    LinkedStatically,
    NotPreloaded,
    NoLayer,
    NoVulkan,
    NoVulkanInContext,
    BadSetting(&'static str),
    UnfamiliarGgml(String),
    UnusableDevice(String),
    FailedTransfer(String),
    OffloadIsOff,
    NoHostWeights,
    Repacked,
    OtherGpuComesFirst,
    NoKernel,
    NothingOffloaded,
    NoRoomToPrefetch,
    OwnExpertCache,
}

impl Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::LinkedStatically => "this program has ggml linked in statically",
            Self::NotPreloaded => "the plug-in was not preloaded into this program",
            Self::NoLayer => "Sluice's Vulkan layer was not loaded",
            Self::NoVulkan => "this llama.cpp has no Vulkan backend, or that has found no driver",
            Self::NoVulkanInContext => "this context uses no Vulkan device, or only as part of a device that spans several",
            Self::BadSetting(cause) => cause,
            Self::UnfamiliarGgml(cause) | Self::UnusableDevice(cause) => cause,
            Self::FailedTransfer(cause) => return write!(f, "a transfer failed: {cause}"),
            Self::OffloadIsOff => "op offload is switched off",
            Self::NoHostWeights => "all of the model's matrices are on the GPU",
            Self::Repacked => "the CPU backend has repacked the weights in host memory, so that the GPU cannot read them",
            Self::OtherGpuComesFirst => "llama.cpp offloads to a GPU backend that comes before Vulkan",
            Self::NoKernel => "the Vulkan backend has no kernel for the weights in host memory",
            Self::NothingOffloaded => {
                "no batch is large enough for llama.cpp to offload it to Vulkan"
            }
            Self::NoRoomToPrefetch => "the weights are pinned, and the ring has no room for two of them, so llama.cpp's own copies are as fast",
            Self::OwnExpertCache => "llama.cpp's own expert cache sends the experts",
        })
    }
}

impl Obstacle {
    /// Whether all is well, and there is only nothing for Sluice to do.
    fn is_benign(&self) -> bool {
        matches!(
            self,
            Self::NoVulkanInContext
                | Self::OffloadIsOff
                | Self::NoHostWeights
                | Self::Repacked
                | Self::OtherGpuComesFirst
                | Self::NoKernel
                | Self::NothingOffloaded
                | Self::NoRoomToPrefetch
                | Self::OwnExpertCache
        )
    }

    fn cure(&self) -> Option<&'static str> {
        Some(match self {
            Self::NoHostWeights | Self::OwnExpertCache => return None,
            Self::LinkedStatically => {
                "use a llama.cpp with shared libraries: build it with -DBUILD_SHARED_LIBS=ON"
            }
            Self::NotPreloaded => {
                "start the program itself with `sluice run`, and let no script or container clear LD_PRELOAD"
            }
            Self::NoLayer => {
                "start the program with `sluice run`, and let nothing clear VK_INSTANCE_LAYERS or XDG_CONFIG_DIRS"
            }
            Self::NoVulkan => "use a Vulkan build of llama.cpp, or build it with -DGGML_VULKAN=ON",
            Self::NoVulkanInContext => {
                "name a device from `--list-devices`, as in `-dev Vulkan0`, and leave out `-sm tensor`; ggml lists a CPU driver only with GGML_VK_VISIBLE_DEVICES=0"
            }
            Self::BadSetting(_) => "correct that variable, or unset it",
            Self::UnfamiliarGgml(_) => {
                "update Sluice, or use a llama.cpp that its manual lists, and report this output"
            }
            Self::UnusableDevice(_) | Self::FailedTransfer(_) => {
                "unset any SLUICE_ variable that this names, free some memory or update the driver; if that fails, report this output"
            }
            Self::OffloadIsOff => "leave out --no-op-offload",
            Self::Repacked => "add --no-repack, or leave out --no-host",
            Self::OtherGpuComesFirst => "name the Vulkan device first in -dev",
            Self::NoKernel => "use a model with another quantisation",
            Self::NothingOffloaded => "use -ub 32 or more, and unset GGML_OP_OFFLOAD_MIN_BATCH",
            Self::NoRoomToPrefetch => "raise --budget, or keep less of the model on the GPU",
        })
    }
}

pub fn say(message: impl Display) {
    _ = io::stderr().write_all(format!("sluice: {message}\n").as_bytes());
}

/// A program may make many contexts that are alike. Gives whether the message was new.
pub fn say_once(message: impl Display) -> bool {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let is_new = SAID.lock().insert(message.to_string());
    if is_new {
        say(message);
    }
    is_new
}

pub fn read_report_switch() -> sluice::Result<bool> {
    let is_implied = read_report_seconds()?.is_some();
    Ok(sluice::from_environment("SLUICE_REPORT", sluice::parse_switch)?.unwrap_or(is_implied))
}

pub fn read_report_seconds() -> sluice::Result<Option<usize>> {
    sluice::from_environment("SLUICE_REPORT_EVERY", sluice::parse_count)
}

pub fn wants_report() -> bool {
    read_report_switch().unwrap_or(false)
}

pub fn is_under_doctor() -> bool {
    std::env::var_os(FINDINGS).is_some()
}

/// `state` is `ok`, `note` or `problem`. After the verdict, the doctor ends the program.
pub fn tell_doctor(subject: &str, state: &str, text: impl Display, cure: Option<&str>) {
    let Some(path) = std::env::var_os(FINDINGS) else { return };
    let finding = serde_json::json!({"subject": subject, "state": state, "text": text.to_string(), "cure": cure});
    // The doctor made the file and marked it, so that no other is ever written to.
    if std::fs::read(&path).is_ok_and(|text| text.starts_with(FINDINGS.as_bytes()))
        && let Ok(mut file) = OpenOptions::new().append(true).open(path)
    {
        _ = file.write_all(format!("{finding}\n").as_bytes());
    }
}

/// The line at start-up, where Sluice has work.
pub fn announce(work: &str) {
    HAS_ANNOUNCED_WORK.store(true, Ordering::Relaxed);
    say_once(work);
    tell_doctor(VERDICT, "ok", work, None);
}

/// For a shortfall that the user can mend.
pub fn advise(subject: &str, text: &str, cure: &str) {
    say_once(format_args!("{text}; {cure}"));
    tell_doctor(subject, "note", text, Some(cure));
}

/// A cache is only made for the first batch, which a program that the doctor runs may never get.
pub fn promise_cache() {
    tell_doctor(VERDICT, "ok", "the experts in host memory get a cache with the first batch", None);
}

/// The line at start-up, or after a failure, where it has none. Gives whether the line was new.
pub fn explain(obstacle: &Obstacle) -> bool {
    let (state, is_new) = if obstacle.is_benign() {
        // After the main model's line, a draft model's would read as if that were taken back.
        let is_wanted = !HAS_ANNOUNCED_WORK.load(Ordering::Relaxed);
        ("note", is_wanted && say_once(format_args!("nothing to stream: {obstacle}")))
    } else {
        ("problem", say_once(format_args!("{obstacle}; llama.cpp goes on without Sluice")))
    };
    tell_doctor(VERDICT, state, obstacle, obstacle.cure());
    is_new
}

pub fn report_nothing_moved(obstacle: &Obstacle) {
    if wants_report() {
        say(format_args!("moved 0 bytes: {obstacle}"));
    }
}

/// For a program whose contexts the plug-in cannot follow, so that it cannot report as they end.
pub fn give_up(obstacle: &Obstacle) {
    if explain(obstacle) {
        report_nothing_moved(obstacle);
    }
}
