//! Runs the `sluice` program as a user would.

mod bad_input;
mod bench;
mod doctor;
mod gguf;
#[path = "../../../tests/model/gguf_writer.rs"]
mod gguf_writer;
mod info;
mod install;
mod launcher;
mod models;
mod run;
mod settings;
mod shards;
mod threads;
mod trace;
