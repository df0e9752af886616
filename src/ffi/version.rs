//! The version.

/// The release that this header is from. A later release has all that an earlier one has,
/// unless the changelog gives an upgrade step.
pub const SLUICE_VERSION_MAJOR: u32 = 0;
pub const SLUICE_VERSION_MINOR: u32 = 2;
pub const SLUICE_VERSION_PATCH: u32 = 0;
/// The three as one number, which rises with each release: major * 1,000,000 + minor * 1,000 + patch.
pub const SLUICE_VERSION: u32 = 2000;

/// The `SLUICE_VERSION` of the library that is loaded.
#[unsafe(no_mangle)]
pub extern "C" fn sluice_version() -> u32 {
    SLUICE_VERSION
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_header_has_the_crates_version() {
        let [major, minor, patch] =
            [SLUICE_VERSION_MAJOR, SLUICE_VERSION_MINOR, SLUICE_VERSION_PATCH];
        assert_eq!(format!("{major}.{minor}.{patch}"), env!("CARGO_PKG_VERSION"));
        assert_eq!(sluice_version(), major * 1_000_000 + minor * 1000 + patch);
    }
}
