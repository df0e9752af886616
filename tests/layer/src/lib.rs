//! A Vulkan layer that shows lavapipe as a discrete GPU with several queues, so that ordering
//! bugs give wrong bytes. The shared library is the layer; tests steer it through [`Session`].

mod batch;
mod control;
mod device;
mod executor;
mod hardware;
mod hooks;
mod instance;
mod ownership;
mod resources;
mod schedule;
mod scope;
mod session;
mod settings;

use ash::vk;
use sluice_layer_base::{loader, raw};

pub use session::Session;

/// The name to list in `VK_INSTANCE_LAYERS`, after the validation layer's.
pub const LAYER_NAME: &str = "VK_LAYER_SLUICE_test";
/// The folder to list in `VK_LAYER_PATH`.
pub const MANIFEST_FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/manifest");

#[unsafe(export_name = "vkNegotiateLoaderLayerInterfaceVersion")]
extern "system" fn negotiate(offer: &mut loader::Negotiation) -> vk::Result {
    offer.accept(hooks::instance_proc_addr, hooks::device_proc_addr)
}
