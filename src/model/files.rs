//! Finds and opens the files of a model in either format.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::header::{Header, Part};
use crate::error::{Error, Result, ensure, error};
use crate::file::WeightFile;

pub(super) fn cannot_open(path: &Path, cause: &io::Error) -> Error {
    error!(Io, "{} cannot be opened: {cause}", path.display())
}

pub(super) fn open(path: &Path) -> Result<WeightFile> {
    let file = WeightFile::open(path)?;
    ensure!(
        !starts_with(&file, b"version https://git-lfs")?,
        Io,
        "{}: it is a Git LFS pointer; run `git lfs pull`",
        path.display()
    );
    Ok(file)
}

pub(super) fn starts_with(file: &WeightFile, prefix: &[u8]) -> Result<bool> {
    let mut start = vec![0; prefix.len().min(file.size() as usize)];
    file.read(0, &mut start)?;
    Ok(start == prefix)
}

pub(super) fn read_part(path: &Path, parse: fn(&WeightFile) -> Result<Header>) -> Result<Part> {
    let file = open(path)?;
    let header = parse(&file).map_err(|cause| cause.within(path.display()))?;
    Ok(Part { path: path.into(), file, header })
}

pub(super) fn list(folder: &Path) -> Result<BTreeSet<PathBuf>> {
    let paths = fs::read_dir(folder).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    paths.map_err(|cause| cannot_open(folder, &cause))
}

pub(super) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub(super) fn has_suffix(path: &Path, suffix: &str) -> bool {
    let name = file_name(path).to_lowercase();
    // macOS leaves a "._" twin beside each file that it copies to a foreign disk.
    name.ends_with(suffix) && !name.starts_with("._")
}

pub(super) fn missing_part(number: u64, count: u64, path: &Path) -> Error {
    error!(Io, "part {number} of {count} is missing: {}", path.display())
}

/// A name like `model-00001-of-00003.gguf`.
pub(super) struct Numbered<'a> {
    pub before: &'a str,
    number: &'a str,
    pub count: u64,
    /// All that follows the number.
    rest: &'a str,
    /// All that follows the count.
    pub after: &'a str,
}

impl<'a> Numbered<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        const OF: &str = "-of-";
        let is_digit = |c: char| c.is_ascii_digit();
        let (left, rest) = name.split_at(name.to_ascii_lowercase().rfind(OF)?);
        let right = &rest[OF.len()..];
        let (before, after) = (left.trim_end_matches(is_digit), right.trim_start_matches(is_digit));
        let (number, count) =
            (&left[before.len()..], right[..right.len() - after.len()].parse().ok()?);
        (number.parse::<u64>().ok()? <= count).then_some(Self {
            before,
            number,
            count,
            rest,
            after,
        })
    }

    /// The name of another part.
    pub fn with_number(&self, number: u64) -> String {
        let width = if self.number.starts_with('0') { self.number.len() } else { 1 };
        format!("{}{number:0width$}{}", self.before, self.rest)
    }
}
