//! The identity of files.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

/// Whether stdout or stderr is this file, under whatever name.
pub(crate) fn is_standard_output(file: &Metadata) -> bool {
    [io::stdout().as_fd(), io::stderr().as_fd()].into_iter().any(|stream| {
        let found = stream.try_clone_to_owned().and_then(|copy| File::from(copy).metadata());
        found.is_ok_and(|found| (found.dev(), found.ino()) == (file.dev(), file.ino()))
    })
}
