//! Which safetensors files make up the model that a path names.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{Result, ensure, error};
use crate::model::files::{self, Numbered, file_name, has_suffix, missing_part, name_bytes};

/// The format's own limit on a header. Sluice applies it to an index too.
pub(super) const LARGEST_JSON: u64 = 100_000_000;
const EXTENSION: &str = ".safetensors";
/// The name under which Transformers saves a model, and which it loads from a folder.
const USUAL_NAME: &str = "model";

#[derive(Default)]
pub(super) struct Shards {
    pub files: BTreeSet<PathBuf>,
    /// The tensors that an index lists, each with its file.
    pub listed: BTreeMap<String, PathBuf>,
}

/// `path` is a whole model, any one shard, an index, or a folder.
pub(super) fn find(path: &Path) -> Result<Shards> {
    if path.is_dir() {
        in_folder(path)
    } else if is_index(path) {
        from_index(path)
    } else {
        with_siblings(path)
    }
}

/// A variant's is `model.safetensors.index.fp16.json`.
fn is_index(path: &Path) -> bool {
    has_suffix(path, ".json") && file_name(path).to_lowercase().contains(".safetensors.index.")
}

fn read_index(index: &Path) -> Result<String> {
    let (file, shown) = (files::open(index)?, index.display());
    ensure!(
        file.size() <= LARGEST_JSON,
        Unsupported,
        "{shown}: the shard index has {} bytes, and the most is {LARGEST_JSON}",
        file.size()
    );
    let mut bytes = vec![0; file.size() as usize];
    file.read(0, &mut bytes)?;
    String::from_utf8(bytes).map_err(|_| error!(Io, "{shown}: the shard index is not in UTF-8"))
}

fn from_index(index: &Path) -> Result<Shards> {
    #[derive(serde::Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let parsed: Index = serde_json::from_str(read_index(index)?.trim_start_matches('\u{feff}'))
        .map_err(|cause| {
            error!(Io, "{}: the shard index is malformed: {cause}", index.display())
        })?;
    ensure!(
        !parsed.weight_map.is_empty(),
        Io,
        "{}: the shard index lists no tensor",
        index.display()
    );
    let locate = |(tensor, name)| (tensor, index.with_file_name(name));
    let listed: BTreeMap<_, _> = parsed.weight_map.into_iter().map(locate).collect();
    let (mut files, mut seen) = (BTreeSet::from_iter(listed.values().cloned()), BTreeSet::new());
    // A file is parsed once, however many names the index has for it.
    files.retain(|file| fs::canonicalize(file).map_or(true, |real| seen.insert(real)));
    Ok(Shards { files, listed })
}

/// The model that `file` is, or is a shard of.
fn with_siblings(file: &Path) -> Result<Shards> {
    let quoted = format!("{:?}", file_name(file));
    let lists_it = |other: &&PathBuf| {
        is_index(other) && read_index(other).is_ok_and(|text| text.contains(&quoted))
    };
    // A folder may let its files be opened, and not be listed.
    let siblings = files::list(&file.with_file_name(".")).unwrap_or_default();
    if let Some(index) = siblings.iter().find(lists_it) {
        return from_index(&file.with_file_name(index.file_name().unwrap_or_default()));
    }
    let files = match Numbered::parse(name_bytes(file)) {
        Some(numbered) => all_beside(file, &numbered)?,
        None => [file.to_owned()].into(),
    };
    Ok(Shards { files, ..Shards::default() })
}

fn all_beside(file: &Path, numbered: &Numbered<'_>) -> Result<BTreeSet<PathBuf>> {
    let shard = numbered.parts_beside(file);
    // Some models count from 0, and of those, some end at the count and some before it.
    let (first, last) = (u64::from(!shard(0).exists()), numbered.count);
    let mut files = BTreeSet::new();
    for (number, shard) in (first..=last).map(|number| (number, shard(number))) {
        if shard.exists() {
            files.insert(shard);
        } else if first == 1 || number < last {
            return Err(missing_part(number, last, &shard));
        }
    }
    Ok(files)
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
    Numbered(u64),
    Single,
}

impl Candidate {
    fn of(file: &Path) -> Self {
        let name = file_name(file).to_lowercase();
        let (name, form) = if is_index(file) {
            (name.trim_end_matches(".json").replace(".safetensors.index", ""), Form::Index)
        } else if let Some(Numbered { before, count, after, .. }) = Numbered::parse(name.as_bytes())
        {
            let [before, after] = [before, after].map(String::from_utf8_lossy);
            let before = before.trim_end_matches(['-', '_', '.']);
            (format!("{before}{after}"), Form::Numbered(count))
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
    let files = files::list(folder)?.into_iter();
    let files = files.filter(|file| is_index(file) || has_suffix(file, EXTENSION));
    let all: BTreeMap<_, _> = files.rev().map(|file| (Candidate::of(&file), file)).collect();
    let shown = folder.display();
    ensure!(!all.is_empty(), Io, "{shown}: there is no .safetensors or .gguf file in this folder");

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
        [(one, index)] if one.form == Form::Index => from_index(index),
        [(_, file)] => with_siblings(file),
        [(_, first), (_, second), ..] if left.iter().any(|(one, _)| one.form != Form::Single) => {
            let [first, second] = [first, second].map(|file| file.display());
            Err(error!(
                InvalidArgument,
                "{shown}: there are {} models in this folder, such as {first} and {second}; name one",
                left.len()
            ))
        }
        // Shards without numbers. The reader refuses them if they share a tensor.
        _ => {
            let files = left.into_iter().map(|(_, file)| file.clone()).collect();
            Ok(Shards { files, ..Shards::default() })
        }
    }
}
