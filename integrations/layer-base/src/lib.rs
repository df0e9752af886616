//! What any Vulkan layer needs: the loader's interface, and Vulkan's pointer conventions.

#![allow(clippy::missing_safety_doc, reason = "each summary line states its precondition")]

pub mod loader;
pub mod raw;
