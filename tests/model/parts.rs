//! The parts of a split model find each other by their names, in both formats.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use sluice::{ErrorKind, Model};

use crate::gguf_writer::write;
use crate::safetensors::shard;
use crate::support::{Folder, refuses};

const TENSORS: [&str; 12] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];

/// Twelve parts, whose numbers have at least `width` digits.
fn add_parts(folder: &Folder, stem: &[u8], width: usize, extension: &str) -> Vec<PathBuf> {
    let add = |(index, tensor)| {
        let name = [stem, format!("-{:0width$}-of-12.{extension}", index + 1).as_bytes()].concat();
        let contents = match extension {
            "gguf" => write(&[("split.no", index), ("split.count", 12)], &[(tensor, 0, &[1])]),
            _ => shard(&[(tensor, 0)]),
        };
        folder.add(OsStr::from_bytes(&name), contents)
    };
    (0..).zip(TENSORS).map(add).collect()
}

#[test]
fn any_part_brings_in_the_others_however_they_are_padded_or_encoded() {
    for extension in ["gguf", "safetensors"] {
        for (stem, width) in [(&b"m"[..], 1), (b"m", 2), (b"m", 5), (b"mod\xe8le", 5)] {
            let folder = Folder::new();
            let parts = add_parts(&folder, stem, width, extension);
            for path in [&parts[0], &parts[9], folder.path()] {
                assert_eq!(Model::open(path).unwrap().tensors().len(), 12, "{path:?}");
            }
            std::fs::remove_file(&parts[0]).unwrap();
            let message = Model::open(&parts[9]).err().unwrap().to_string();
            assert_eq!(message, format!("part 1 of 12 is missing: {}", parts[0].display()));
        }
    }
}

#[test]
fn names_that_differ_only_outside_utf_8_are_different_models() {
    for extension in ["gguf", "safetensors"] {
        let folder = Folder::new();
        for stem in [b"m\xe8", b"m\xe9"] {
            add_parts(&folder, stem, 2, extension);
        }
        refuses(folder.path(), ErrorKind::InvalidArgument, "there are 2 ");
    }
}
