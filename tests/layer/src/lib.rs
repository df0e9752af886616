//! A Vulkan layer that shows lavapipe as a discrete GPU with several queues, so that ordering
//! bugs give wrong bytes. The shared library is the layer; tests steer it through [`Session`].

mod batch;
mod control;
mod device;
mod executor;
mod hardware;
mod hooks;
mod instance;
mod loader;
mod ownership;
mod raw;
mod resources;
mod schedule;
mod scope;
mod session;
mod settings;

pub use session::Session;

/// The name to list in `VK_INSTANCE_LAYERS`, after the validation layer's.
pub const LAYER_NAME: &str = "VK_LAYER_SLUICE_test";
/// The folder to list in `VK_LAYER_PATH`.
pub const MANIFEST_FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/manifest");
