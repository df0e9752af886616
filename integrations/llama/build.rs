fn main() {
    // Exit handlers and the table of ggml's BLAS device point into the library for good.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // It is preloaded, where Sluice's C functions would hide those of a program's own libsluice.
    println!("cargo::rustc-link-arg-cdylib=-Wl,--exclude-libs,ALL");
    println!("cargo::rerun-if-changed=build.rs");
}
