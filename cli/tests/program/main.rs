//! Runs the `sluice` program as a user would.

mod bad_input;
mod bench;
mod gguf;
mod gguf_writer;
mod info;
mod launcher;
mod models;
mod run;
mod trace;
