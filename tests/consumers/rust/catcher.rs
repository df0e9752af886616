//! A Rust library that catches a panic, as Sluice does at its C boundary.

#[cfg_attr(localised, unsafe(export_name = "sluice_test_catches"))]
#[cfg_attr(not(localised), unsafe(export_name = "host_catches"))]
pub extern "C" fn catches() -> bool {
    std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(0))).is_err()
}
