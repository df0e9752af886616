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

/// Whether the plug-in has taken over, once that has been decided.
static STARTED: OnceLock<bool> = OnceLock::new();

fn start() -> bool {
    *STARTED.get_or_init(|| hooks::install().inspect_err(step_aside).is_ok())
}

/// Asked when ggml makes a Vulkan device, after which it would be too late to start.
fn has_taken_over() -> bool {
    *STARTED.get_or_init(|| {
        step_aside(&"the program has not loaded the plug-in; it may be linked statically");
        false
    })
}

/// ggml asks this first, and leaves a plug-in alone that gives zero.
#[unsafe(no_mangle)]
extern "C-unwind" fn ggml_backend_score() -> i32 {
    abi::load_other_backend();
    start().into()
}

/// A llama.cpp whose backends are linked in loads plug-ins only for options such as `-ot`. So
/// `sluice run` also preloads this library, to follow the first call of every program.
#[unsafe(no_mangle)]
extern "C-unwind" fn llama_backend_init() {
    abi::init_llama();
    start();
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
