fn main() {
    // ggml and the Vulkan loader each close the library while the other's hooks still point into it.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
