//! A tensor in a model's file.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::header::TensorEntry;
use crate::error::{Result, ensure, error};
use crate::file::WeightFile;
use crate::gpu::Buffer;
use crate::offload::{Matmul, WeightType, Weights};
use crate::stream::Weight;

/// A tensor of a [`Model`](crate::Model). It keeps its file open, so a clone may outlive the model.
#[derive(Clone)]
pub struct Tensor {
    entry: TensorEntry,
    weight_type: Option<WeightType>,
    file: WeightFile,
    path: Arc<Path>,
}

impl Tensor {
    pub(super) fn new(entry: TensorEntry, file: WeightFile, path: Arc<Path>) -> Self {
        // Both formats call the matmul's types as Sluice does.
        let weight_type = WeightType::all().find(|kind| kind.to_string() == entry.type_name);
        Self { entry, weight_type, file, path }
    }

    /// Its name, which no other tensor of the model has.
    pub fn name(&self) -> &str {
        &self.entry.name
    }

    /// The format's name for its type, such as `Q4_K` or `F8_E4M3`. A GGUF type that is newer than
    /// this release is `number N`.
    pub fn type_name(&self) -> &str {
        &self.entry.type_name
    }

    /// Its type, if the matmul has that.
    pub fn weight_type(&self) -> Option<WeightType> {
        self.weight_type
    }

    /// Its lengths, the outermost first in both formats: `[experts, rows, columns]`.
    pub fn shape(&self) -> &[u64] {
        &self.entry.shape
    }

    /// Its size in bytes. For a type `number N`, that is all up to the next tensor or the file's end.
    pub fn size(&self) -> u64 {
        self.entry.size
    }

    /// The bytes of a row, if it has rows of a type that the matmul has.
    pub(crate) fn row_size(&self) -> Option<u64> {
        let &[.., _, columns] = self.shape() else { return None };
        self.weight_type?.row_size(columns).ok()
    }

    /// The product of `batch` tokens with this matrix, which `weights` holds, for
    /// [`Device::matmul`](crate::Device::matmul). x and y are each a buffer and an offset.
    pub fn matmul<'a>(
        &self,
        weights: Weights<'a>,
        batch: u64,
        x: (&'a Buffer, u64),
        y: (&'a Buffer, u64),
    ) -> Result<Matmul<'a>> {
        let (name, shape, kind) = (self.name(), self.shape(), self.type_name());
        let lacking = || error!(Unsupported, "{name} has the type {kind}, which Sluice lacks");
        let weight_type = self.weight_type.ok_or_else(lacking)?;
        let &[rows, columns] = shape else {
            return Err(error!(
                InvalidArgument,
                "{name} has the shape {shape:?}, and must have [rows, columns]"
            ));
        };
        for (role, (buffer, offset), length) in [("x", x, columns), ("y", y, rows)] {
            let room = buffer.size().saturating_sub(offset) / 4;
            ensure!(
                batch.saturating_mul(length) <= room,
                InvalidArgument,
                "{name} has the shape {shape:?}, so {role} needs {batch} x {length} floats, and has room for {room}"
            );
        }
        Ok(Matmul { weights, weight_type, rows, columns, batch, x, y, full_precision: false })
    }

    /// The address and size that stand for it in uploads, streams and expert caches.
    pub fn weight(&self) -> Weight {
        Weight { data: self.file.data().wrapping_add(self.offset() as usize), size: self.size() }
    }

    /// All of the file that holds it.
    pub fn file(&self) -> &WeightFile {
        &self.file
    }

    /// That file's path, with no link followed.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where in that file it starts.
    pub fn offset(&self) -> u64 {
        self.entry.offset
    }

    /// Fills `bytes` from `offset` into the tensor. A file that has been cut short gives an error.
    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let (name, size, wanted) = (self.name(), self.size(), bytes.len() as u64);
        ensure!(
            offset.checked_add(wanted).is_some_and(|end| end <= size),
            InvalidArgument,
            "{name} has {size} bytes, too few for {wanted} at offset {offset}"
        );
        self.file.read(self.offset() + offset, bytes).map_err(|cause| cause.within(name))
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tensor").field(&self.entry).field(&self.path).finish()
    }
}
