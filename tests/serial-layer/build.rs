fn main() {
    // The loader closes a layer with its last instance, but thread-local destructors outlive that.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
