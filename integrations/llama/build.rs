fn main() {
    // ggml and the Vulkan loader each close the library while the other's hooks still point into it.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // It is preloaded, where Sluice's C functions would hide those of a program's own libsluice.
    println!("cargo::rustc-link-arg-cdylib=-Wl,--exclude-libs,ALL");
    println!("cargo::rerun-if-changed=build.rs");
}
