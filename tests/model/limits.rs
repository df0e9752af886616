//! A false GGUF header in a large file is refused before its claims are read or allocated.

use sluice::{ErrorKind, Value};

use crate::gguf_writer::{array, write_with};
use crate::support::{Folder, open, refuses, resize};

/// The file goes on with zeros, far beyond what memory holds.
#[track_caller]
fn refuses_in_a_large_file(start: &[u8], cause: &str) {
    let folder = Folder::new();
    let path = folder.add("m.gguf", start);
    resize(&path, 1 << 40);
    refuses(&path, ErrorKind::Unsupported, cause);
}

fn with_counts(counts: &[u64]) -> Vec<u8> {
    b"GGUF\x03\0\0\0".iter().copied().chain(counts.iter().flat_map(|n| n.to_le_bytes())).collect()
}

#[test]
fn too_many_tensors_or_keys_or_too_long_a_name() {
    refuses_in_a_large_file(&with_counts(&[131_073, 0]), "131073 tensors");
    refuses_in_a_large_file(&with_counts(&[0, 131_073]), "131073 keys");
    refuses_in_a_large_file(&with_counts(&[1, 0, 257]), "257 bytes in a name");
    refuses_in_a_large_file(&with_counts(&[0, 1, 65_536]), "65536 bytes in a name");
}

#[test]
fn a_value_beyond_the_largest_header() {
    let length = (1u64 << 35).to_le_bytes();
    let arrays = [0u32, 8, 9].map(|kind| (9, [&kind.to_le_bytes()[..], &length].concat()));
    for (kind, value) in arrays.into_iter().chain([(8, length.into())]) {
        refuses_in_a_large_file(
            &write_with(&[("k", kind, value)], &[]),
            "k: its header is damaged, or is over the limit of 256 MiB",
        );
    }
}

#[test]
fn arrays_nest_eight_deep() {
    let nested = |depth| {
        let value = (1..depth).fold(array(0, &[]), |inner, _| array(9, &[inner]));
        write_with(&[("k", 9, value)], &[])
    };
    assert!(matches!(open(&nested(8)).value("k"), Ok(Value::Array(_))));
    refuses_in_a_large_file(&nested(9), "nested over 8 deep");
}
