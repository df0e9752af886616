//! Mesa's RADV and ANV over a kernel driver that does nothing: they describe a GPU, allocate and compile,
//! but run nothing. `./dev test drivers` sets them up, and names the GPU in `SLUICE_TEST_GPU`.
//!
//! The tests take over stderr and the environment, so they need `--test-threads=1`.

#![allow(clippy::undocumented_unsafe_blocks, reason = "the GPU touches no memory")]

mod choices;
mod gpus;
mod kernels;
#[allow(dead_code, reason = "shared with the other tests")]
#[path = "../gpu/support.rs"]
mod support;
