//! The committed header must be what cbindgen makes of `src/ffi`.

use std::path::Path;

#[test]
fn the_header_matches_the_source() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let builder =
        cbindgen::Builder::new().with_config(config).with_src(root.join("src/ffi/mod.rs"));
    let mut generated = Vec::new();
    builder.generate().unwrap().write(&mut generated);
    // A name reads better than twenty digits.
    let generated =
        String::from_utf8(generated).unwrap().replace(&format!("{}ull", u64::MAX), "UINT64_MAX");

    let path = root.join("include/sluice.h");
    if std::env::var_os("SLUICE_WRITE_HEADER").is_some() {
        std::fs::write(&path, &generated).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == generated,
        "include/sluice.h is stale: run ./dev header"
    );
}
