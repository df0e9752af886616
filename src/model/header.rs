//! What a file's header says, in terms that both formats share.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::metadata::{Array, Value};
use crate::error::{Error, Result, ensure, error};
use crate::file::WeightFile;

/// One of a model's files.
pub(super) struct Part {
    /// As it was found, with no link followed.
    pub path: Arc<Path>,
    pub file: WeightFile,
    pub header: Header,
}

pub(super) struct Header {
    /// In the order of their bytes. Each lies inside the file, and overlaps no other.
    pub tensors: Vec<TensorEntry>,
    /// Each value is the only item of its array.
    pub metadata: BTreeMap<String, Array>,
}

#[derive(Clone, Debug)]
pub(super) struct TensorEntry {
    pub name: String,
    pub type_name: String,
    /// The outermost dimension first.
    pub shape: Vec<u64>,
    /// From the start of the file.
    pub offset: u64,
    pub size: u64,
}

pub(super) fn malformed(cause: impl std::fmt::Display) -> Error {
    error!(Io, "its header is malformed: {cause}")
}

impl Header {
    /// Checks what must hold in both formats. The tensors are sorted by their offsets.
    pub fn checked(
        tensors: Vec<TensorEntry>,
        metadata: BTreeMap<String, Array>,
        file_size: u64,
    ) -> Result<Self> {
        // C could not ask for such a name.
        let mut names = tensors.iter().map(|tensor| &tensor.name).chain(metadata.keys());
        if let Some(name) = names.find(|name| name.contains('\0')) {
            return Err(malformed(format_args!("the name {name:?} has a NUL")));
        }
        let mut end = 0;
        for TensorEntry { name, offset, size, .. } in &tensors {
            if *offset < end {
                return Err(malformed(format_args!("{name} overlaps another tensor")));
            }
            end = offset.saturating_add(*size);
            ensure!(
                end <= file_size,
                Io,
                "it is cut off: {name} ends at byte {end} of {file_size}; download it again"
            );
        }
        Ok(Self { tensors, metadata })
    }

    pub fn value(&self, key: &str) -> Option<Value<'_>> {
        self.metadata.get(key).map(|value| value.item(0))
    }
}
