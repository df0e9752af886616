//! Compiles the shaders, and sets the shared library's link options.

use std::env;
use std::error::Error;

#[cfg(feature = "vulkan")]
#[path = "shaders/properties.rs"]
mod properties;
#[cfg(feature = "vulkan")]
#[path = "shaders/compile.rs"]
mod shaders;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=shaders");
    #[cfg(feature = "vulkan")]
    properties::write_weight_type()?;
    #[cfg(feature = "vulkan")]
    shaders::compile_all()?;
    if env::var("CARGO_CFG_TARGET_OS")? == "linux" {
        // Thread-local destructors and the fork handler must outlive a dlclose.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    }
    Ok(())
}
