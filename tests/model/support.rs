//! Files in a temporary folder, and what opening them must say.

use std::path::{Path, PathBuf};

use sluice::{ErrorKind, Model, Tensor};
use tempfile::TempDir;

use crate::gguf_writer::{array, string};

/// A folder that is deleted when dropped.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn add(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        std::fs::write(&path, contents).map(|()| path).unwrap()
    }
}

/// The model outlives its file's name.
pub fn open(contents: &[u8]) -> Model {
    Model::open(Folder::new().add("m", contents)).unwrap()
}

pub fn resize(path: &Path, size: u64) {
    std::fs::File::options().write(true).open(path).unwrap().set_len(size).unwrap();
}

pub fn bytes_of(tensor: &Tensor) -> Vec<u8> {
    let mut bytes = vec![0; tensor.size() as usize];
    tensor.read(0, &mut bytes).map(|()| bytes).unwrap()
}

/// The message names the path and the cause.
#[track_caller]
pub fn refuses(path: &Path, kind: ErrorKind, cause: &str) {
    let failure = Model::open(path).err().expect("it opened");
    let message = failure.to_string();
    assert!(message.contains(cause) && message.contains(path.to_str().unwrap()), "{message}");
    assert_eq!(failure.kind(), kind, "{message}");
}

/// A value of each of GGUF's types, in the order of their keys.
pub fn every_value() -> Vec<(&'static str, u32, Vec<u8>)> {
    let inner = [array(3, &[(-2i16).to_le_bytes().into()]), array(8, &[])];
    vec![
        ("bool", 7, vec![1]),
        ("f32", 6, 0.1f32.to_le_bytes().into()),
        ("f64", 12, 0.1f64.to_le_bytes().into()),
        ("i16", 3, i16::MIN.to_le_bytes().into()),
        ("i32", 5, (-7i32).to_le_bytes().into()),
        ("i64", 11, i64::MIN.to_le_bytes().into()),
        ("i8", 1, vec![0xff]),
        ("text", 8, string("größe")),
        ("u16", 2, vec![0xff; 2]),
        ("u32", 4, vec![0xff; 4]),
        ("u64", 10, vec![0xff; 8]),
        ("u8", 0, vec![0xff]),
        ("x.nested", 9, array(9, &inner)),
        ("x.tokens", 9, array(8, &[string(""), string(b"\0\xff"), string("a")])),
    ]
}
