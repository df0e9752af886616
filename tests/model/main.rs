//! Opens models through the Rust API. The program's tests cover which files make up a model.

mod fork;
mod gguf;
mod gguf_writer;
mod limits;
mod mutations;
mod on_device;
mod parts;
mod safetensors;
mod support;
