//! A ggml plug-in and a Vulkan layer in one library. `docs/llama.md` says how they work together.

#![deny(clippy::unwrap_used)]
#![cfg_attr(test, allow(clippy::unwrap_used, reason = "a failed unwrap fails the test"))]

mod abi;
mod context;
mod feeder;
mod hooks;
mod layer;
mod plan;
mod report;
mod ring;
mod routing;
mod settings;

use std::io::{self, Write};
use std::sync::OnceLock;

/// Why Sluice steps aside, in words for the user.
type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

/// ggml asks this first, and leaves a plug-in alone that gives zero.
#[unsafe(no_mangle)]
extern "C-unwind" fn ggml_backend_score() -> i32 {
    static STARTED: OnceLock<bool> = OnceLock::new();
    let start = || {
        abi::load_other_backend();
        hooks::install().inspect_err(step_aside).is_ok()
    };
    (*STARTED.get_or_init(start)).into()
}

#[unsafe(no_mangle)]
extern "C" fn ggml_backend_init() -> *const abi::Registration {
    &abi::REGISTRATION
}

fn say(message: impl std::fmt::Display) {
    _ = io::stderr().write_all(format!("sluice: {message}\n").as_bytes());
}

fn step_aside(cause: &impl std::fmt::Display) {
    say(format_args!("{cause}; llama.cpp goes on without Sluice"));
}
