//! Which safetensors files make up the model that a path names.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::model::{files_in, has_suffix};

const EXTENSION: &str = ".safetensors";
/// The name under which Transformers saves a model, and which it loads from a folder.
const USUAL_NAME: &str = "model";

#[derive(Default)]
pub(super) struct Shards {
    pub files: BTreeSet<PathBuf>,
    /// The tensors that an index lists.
    pub listed: BTreeSet<String>,
}

/// `path` is a whole model, any one shard, an index, or a folder.
pub(super) fn find(path: &Path) -> Result<Shards> {
    if fs::metadata(path)?.is_dir() {
        in_folder(path)
    } else if is_index(path) {
        from_index(path)
    } else {
        with_siblings(path)
    }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// A variant's is `model.safetensors.index.fp16.json`.
fn is_index(path: &Path) -> bool {
    has_suffix(path, ".json") && file_name(path).to_lowercase().contains(".safetensors.index.")
}

fn from_index(index: &Path) -> Result<Shards> {
    #[derive(serde::Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let text = fs::read_to_string(index)?;
    let parsed: Index = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .with_context(|| format!("the shard index is malformed in {}", file_name(index)))?;
    let files = parsed.weight_map.values().map(|name| index.with_file_name(name)).collect();
    Ok(Shards { files, listed: parsed.weight_map.into_keys().collect() })
}

/// The model that `file` is, or is a shard of.
fn with_siblings(file: &Path) -> Result<Shards> {
    let quoted = format!("{:?}", file_name(file));
    let lists_it = |other: &&PathBuf| {
        is_index(other) && fs::read_to_string(other).is_ok_and(|text| text.contains(&quoted))
    };
    // A folder may let its files be opened, and not be listed.
    let siblings = files_in(&file.with_file_name(".")).unwrap_or_default();
    if let Some(index) = siblings.iter().find(lists_it) {
        return from_index(&file.with_file_name(file_name(index)));
    }
    let files = match Numbered::parse(&file_name(file)) {
        Some(numbered) => numbered.all_beside(file)?,
        None => [file.to_owned()].into(),
    };
    Ok(Shards { files, ..Shards::default() })
}

/// A name like `model-00001-of-00003.safetensors`.
struct Numbered<'a> {
    before: &'a str,
    number: &'a str,
    count: &'a str,
    after: &'a str,
}

impl<'a> Numbered<'a> {
    fn parse(name: &'a str) -> Option<Self> {
        let is_digit = |c: char| c.is_ascii_digit();
        let (left, right) = name.rsplit_once("-of-")?;
        let (before, after) = (left.trim_end_matches(is_digit), right.trim_start_matches(is_digit));
        let (number, count) = (&left[before.len()..], &right[..right.len() - after.len()]);
        let is_in_range = number.parse::<u32>().ok()? <= count.parse().ok()?;
        is_in_range.then_some(Self { before, number, count, after })
    }

    fn all_beside(&self, file: &Path) -> Result<BTreeSet<PathBuf>> {
        let Self { before, count, after, .. } = *self;
        let width = if self.number.starts_with('0') { self.number.len() } else { 1 };
        let shard = |number: u32| {
            file.with_file_name(format!("{before}{number:0width$}-of-{count}{after}"))
        };
        // Some models count from 0, and of those, some end at the count and some before it.
        let (first, last) = (u32::from(!shard(0).exists()), count.parse()?);
        let mut files = BTreeSet::new();
        for (number, shard) in (first..=last).map(|number| (number, shard(number))) {
            if shard.exists() {
                files.insert(shard);
            } else if first == 1 || number < last {
                bail!("part {number} of {last} is missing: {}", shard.display());
            }
        }
        Ok(files)
    }
}

/// One way to open a model in a folder.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    /// Without numbers and extensions, as in `model` or `model.fp16`.
    name: String,
    form: Form,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    Index,
    /// With the number of shards.
    Numbered(String),
    Single,
}

impl Candidate {
    fn of(file: &Path) -> Self {
        let name = file_name(file).to_lowercase();
        let (name, form) = if is_index(file) {
            (name.trim_end_matches(".json").replace(".safetensors.index", ""), Form::Index)
        } else if let Some(Numbered { before, count, after, .. }) = Numbered::parse(&name) {
            let before = before.trim_end_matches(['-', '_', '.']);
            (format!("{before}{after}"), Form::Numbered(count.to_owned()))
        } else {
            (name, Form::Single)
        };
        Self { name: name.replace(EXTENSION, ""), form }
    }

    fn is_variant_of(&self, other: &Self) -> bool {
        // `model.1` is a shard, and `llama-3.1` is no variant of `llama-3`.
        self.suffix_after(&other.name).is_some_and(|rest| rest.starts_with(char::is_alphabetic))
    }

    fn suffix_after(&self, name: &str) -> Option<&str> {
        self.name.strip_prefix(name)?.strip_prefix('.')
    }
}

/// Folders often hold one model twice, in two precisions or under two sets of names.
fn in_folder(folder: &Path) -> Result<Shards> {
    let files = files_in(folder)?.into_iter();
    let files = files.filter(|file| is_index(file) || has_suffix(file, EXTENSION));
    let all: BTreeMap<_, _> = files.rev().map(|file| (Candidate::of(&file), file)).collect();
    ensure!(!all.is_empty(), "there is no .safetensors or .gguf file in this folder");

    let mut left: Vec<_> = all.iter().collect();
    let mut prefer = |is_better: &dyn Fn(&Candidate) -> bool| {
        if left.iter().any(|(candidate, _)| is_better(candidate)) {
            left.retain(|(candidate, _)| is_better(candidate));
        }
    };
    prefer(&|one| !all.keys().any(|other| one.is_variant_of(other)));
    prefer(&|one| one.form == Form::Index);
    prefer(&|one| one.name == USUAL_NAME || one.suffix_after(USUAL_NAME).is_some());
    match &left[..] {
        [(_, file)] => find(file),
        [(_, first), (_, second), ..] if left.iter().any(|(one, _)| one.form != Form::Single) => {
            let [first, second] = [first, second].map(|file| file.display());
            bail!(
                "there are {} models in this folder, such as {first} and {second}; name one",
                left.len()
            )
        }
        // Shards without numbers. The reader refuses them if they share a tensor.
        _ => {
            let files = left.into_iter().map(|(_, file)| file.clone()).collect();
            Ok(Shards { files, ..Shards::default() })
        }
    }
}
