//! Reads a GGUF file, or the parts of a split one.

mod header;
mod types;

use std::collections::BTreeSet;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use super::files::{self, Numbered, has_suffix, missing_part, name_bytes};
use super::header::{Header, Part};
use crate::error::{Result, ensure, error};
use crate::file::WeightFile;
pub(super) use header::MAGIC;

/// The kernel does not read ahead in a source, so each read must be worth a trip to the disk.
const BUFFER_SIZE: u64 = 256 << 10;

/// A file of the one GGUF model in `folder`. Safetensors go first there.
pub(super) fn in_folder(folder: &Path) -> Result<Option<PathBuf>> {
    let all = files::list(folder)?;
    if all.iter().any(|file| has_suffix(file, ".safetensors")) {
        return Ok(None);
    }
    let mut split_models = BTreeSet::new();
    let mut models: Vec<_> = all.iter().filter(|file| has_suffix(file, ".gguf")).collect();
    models.retain(|&file| {
        let numbered = Numbered::parse(name_bytes(file));
        numbered.is_none_or(|part| split_models.insert((part.before, part.rest)))
    });
    if let [first, second, ..] = models[..] {
        let [folder, first, second] = [folder, first, second].map(Path::display);
        return Err(error!(
            InvalidArgument,
            "{folder}: there are {} GGUF models in this folder, such as {first} and {second}; name one",
            models.len()
        ));
    }
    Ok(models.pop().cloned())
}

/// `path` may be any of the parts.
pub(super) fn read(path: &Path) -> Result<Vec<Part>> {
    let given = files::read_part(path, parse)?;
    let Some(count) = number_in(&given, "split.count").filter(|&count| count > 1) else {
        // A merged file keeps its first part's count of tensors, which later tools leave stale.
        return Ok(vec![given]);
    };
    drop(given);
    let (name, shown) = (name_bytes(path), path.display());
    let numbered = Numbered::parse(name).filter(|it| it.count == count).ok_or_else(|| {
        error!(
            Io,
            "{shown}: it is one of {count} parts, but is not named like NAME-00001-of-{count:05}.gguf"
        )
    })?;
    let path_of = numbered.parts_beside(path);
    let read_part = |number| {
        let path = path_of(number);
        if !path.exists() {
            return Err(missing_part(number, count, &path));
        }
        let part = files::read_part(&path, parse)?;
        ensure!(
            ["split.no", "split.count"].map(|key| number_in(&part, key))
                == [Some(number - 1), Some(count)],
            Io,
            "{}: it is not part {number} of {count}",
            path.display()
        );
        Ok(part)
    };
    let parts = (1..=count).map(read_part).collect::<Result<Vec<_>>>()?;
    let found = parts.iter().map(|part| part.header.tensors.len() as u64).sum();
    let promised = number_in(&parts[0], "split.tensors.count").unwrap_or(found);
    ensure!(
        found == promised,
        Io,
        "{shown}: its parts have {found} tensors, and should have {promised}"
    );
    Ok(parts)
}

fn number_in(part: &Part, key: &str) -> Option<u64> {
    part.header.value(key)?.as_u64()
}

fn parse(file: &WeightFile) -> Result<Header> {
    let capacity = BUFFER_SIZE.min(file.size()) as usize;
    header::read(BufReader::with_capacity(capacity, Cursor { file, position: 0 }), file.size())
}

struct Cursor<'a> {
    file: &'a WeightFile,
    position: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = bytes.len().min((self.file.size() - self.position) as usize);
        self.file.read(self.position, &mut bytes[..count]).map_err(io::Error::other)?;
        self.position += count as u64;
        Ok(count)
    }
}
