//! Opens a model's files, and lists its tensors and its metadata.

mod feed_forward;
mod files;
mod gguf;
mod header;
mod metadata;
mod safetensors;
mod tensor;

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{Result, ensure, error};
use header::Part;
pub use metadata::{Array, Value};
pub use tensor::Tensor;

/// How a model's files are laid out. The numbers are the C header's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModelFormat {
    /// The format of ggml and llama.cpp.
    Gguf = 1,
    /// The format of Hugging Face's libraries.
    Safetensors = 2,
}

/// The tensors and the metadata of a model, in one file or in several. It needs no device.
///
/// ```no_run
/// let model = sluice::Model::open("model.gguf")?;
/// let layers = model.value("llama.block_count")?.as_u64();
/// let norm = model.tensor("output_norm.weight")?;
/// let mut bytes = vec![0; norm.size() as usize];
/// norm.read(0, &mut bytes)?;
/// # Ok::<(), sluice::Error>(())
/// ```
pub struct Model {
    /// As the host named it, for messages.
    name: PathBuf,
    format: ModelFormat,
    paths: Vec<PathBuf>,
    tensors: Vec<Tensor>,
    tensor_indices: HashMap<String, usize>,
    /// Sorted by key. Each value is the only item of its array.
    metadata: Vec<(String, Array)>,
}

impl Model {
    /// `path` is a GGUF or safetensors file, any part or the index of a split one, or its folder.
    /// Only the headers are read. The files must not be written while they are in use.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let about = fs::metadata(path).map_err(|cause| files::cannot_open(path, &cause))?;
        let gguf = match about.is_dir() {
            true => gguf::in_folder(path)?,
            false => files::starts_with(&files::open(path)?, gguf::MAGIC)?.then(|| path.into()),
        };
        match gguf {
            Some(file) => Self::of_parts(path, ModelFormat::Gguf, gguf::read(&file)?),
            None => Self::of_parts(path, ModelFormat::Safetensors, safetensors::read(path)?),
        }
    }

    fn of_parts(name: &Path, format: ModelFormat, parts: Vec<Part>) -> Result<Self> {
        let (mut paths, mut tensors, mut metadata) = (Vec::new(), Vec::new(), BTreeMap::new());
        for Part { path, file, header } in parts {
            let tensor = |entry| Tensor::new(entry, file.clone(), path.clone());
            tensors.extend(header.tensors.into_iter().map(tensor));
            for (key, value) in header.metadata {
                metadata.entry(key).or_insert(value);
            }
            paths.push(path.to_path_buf());
        }
        let mut tensor_indices = HashMap::with_capacity(tensors.len());
        for (index, tensor) in tensors.iter().enumerate() {
            let is_new = tensor_indices.insert(tensor.name().to_owned(), index).is_none();
            ensure!(is_new, Io, "{}: it has {} twice", name.display(), tensor.name());
        }
        let (name, metadata) = (name.to_owned(), metadata.into_iter().collect());
        Ok(Self { name, format, paths, tensors, tensor_indices, metadata })
    }

    /// The format of its files.
    pub fn format(&self) -> ModelFormat {
        self.format
    }

    /// The files that it was read from, without an index.
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// Every tensor, file by file, in the order of their bytes.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// The tensor with this name.
    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        Ok(&self.tensors[self.tensor_index(name)?])
    }

    /// Where the tensor with this name is in [`Self::tensors`].
    pub fn tensor_index(&self, name: &str) -> Result<usize> {
        let missing = || error!(InvalidArgument, "{} has no tensor {name}", self.name.display());
        self.tensor_indices.get(name).copied().ok_or_else(missing)
    }

    /// Every key with its value, in the order of the keys. Of several files, the first to have a
    /// key gives its value.
    pub fn metadata(&self) -> impl ExactSizeIterator<Item = (&str, Value<'_>)> {
        self.metadata.iter().map(|(key, value)| (key.as_str(), value.item(0)))
    }

    /// The metadata's value for this key.
    pub fn value(&self, key: &str) -> Result<Value<'_>> {
        Ok(self.value_at(self.key_index(key)?))
    }

    /// Where this key is in [`Self::metadata`].
    pub(crate) fn key_index(&self, key: &str) -> Result<usize> {
        let found = self.metadata.binary_search_by(|(other, _)| other.as_str().cmp(key));
        found.map_err(|_| error!(InvalidArgument, "{} has no key {key}", self.name.display()))
    }

    pub(crate) fn value_at(&self, index: usize) -> Value<'_> {
        self.metadata[index].1.item(0)
    }
}
