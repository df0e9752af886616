//! Finds and opens the files of a model in either format.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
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

pub(super) fn name_bytes(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_bytes()
}

/// For comparing, not for opening: bytes that are not UTF-8 are spelt out, so that names stay distinct.
pub(super) fn file_name(path: &Path) -> String {
    let spell = |chunk: std::str::Utf8Chunk<'_>| match chunk.invalid() {
        [] => chunk.valid().to_owned(),
        bytes => format!("{}{bytes:x?}", chunk.valid()),
    };
    name_bytes(path).utf8_chunks().map(spell).collect()
}

pub(super) fn has_suffix(path: &Path, suffix: &str) -> bool {
    let name = file_name(path).to_lowercase();
    // macOS leaves a "._" twin beside each file that it copies to a foreign disk.
    name.ends_with(suffix) && !name.starts_with("._")
}

pub(super) fn missing_part(number: u64, count: u64, path: &Path) -> Error {
    error!(Io, "part {number} of {count} is missing: {}", path.display())
}

/// A name like `model-00001-of-00003.gguf`, which need not be UTF-8.
pub(super) struct Numbered<'a> {
    pub before: &'a [u8],
    number: &'a [u8],
    pub count: u64,
    /// All that follows the number.
    pub rest: &'a [u8],
    /// All that follows the count.
    pub after: &'a [u8],
}

impl<'a> Numbered<'a> {
    pub fn parse(name: &'a [u8]) -> Option<Self> {
        const OF: &[u8] = b"-of-";
        let is_digit = |byte: &&u8| byte.is_ascii_digit();
        let value = |digits| str::from_utf8(digits).ok()?.parse::<u64>().ok();
        let (left, rest) =
            name.split_at(name.windows(OF.len()).rposition(|it| it.eq_ignore_ascii_case(OF))?);
        let right = &rest[OF.len()..];
        let (before, number) =
            left.split_at(left.len() - left.iter().rev().take_while(is_digit).count());
        let (count, after) = right.split_at(right.iter().take_while(is_digit).count());
        let count = value(count)?;
        (value(number)? <= count).then_some(Self { before, number, count, rest, after })
    }

    /// Gives the path of each part by its number. `file` is the part with this name.
    pub fn parts_beside(&self, file: &Path) -> impl Fn(u64) -> PathBuf {
        let part = move |number: u64, width: usize| {
            let name = [self.before, format!("{number:0width$}").as_bytes(), self.rest].concat();
            file.with_file_name(OsStr::from_bytes(&name))
        };
        // `10-of-12` does not show whether the first part is `01` or `1`.
        let is_in_use = |&width: &usize| (0..10).any(|number| part(number, width).exists());
        let width = match self.number {
            [b'0', ..] => self.number.len(),
            _ => (2..=self.number.len()).rfind(is_in_use).unwrap_or(1),
        };
        move |number| part(number, width)
    }
}
