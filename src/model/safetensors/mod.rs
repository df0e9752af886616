//! Reads a safetensors file, or the shards of a split one.

mod shards;

use std::collections::BTreeMap;
use std::path::Path;

use safetensors::tensor::{Dtype, Metadata, TensorInfo};
use serde_json::value::RawValue;

use super::files;
use super::header::{Header, Part, TensorEntry, malformed};
use super::metadata::Array;
use crate::error::{Error, Result, ensure, error};
use crate::file::WeightFile;
use shards::{LARGEST_JSON, Shards};

/// The header's length comes before it.
const JSON_START: u64 = 8;

/// `path` is a whole model, any one shard, an index, or a folder.
pub(super) fn read(path: &Path) -> Result<Vec<Part>> {
    let Shards { files, listed } = shards::find(path)?;
    let (mut parts, mut holders) = (Vec::new(), BTreeMap::new());
    for shard in &files {
        let part = files::read_part(shard, parse)?;
        for TensorEntry { name, .. } in &part.header.tensors {
            let holder = holders.entry(name.clone()).or_insert(shard);
            // An index shows that the shards are one model, and says whose copy of a tensor counts.
            match listed.get(name) {
                Some(chosen) if chosen == shard => *holder = shard,
                Some(_) => {}
                None => ensure!(
                    *holder == shard,
                    InvalidArgument,
                    "{} and {} both hold {name}, so they are not one model; name one",
                    holder.display(),
                    shard.display()
                ),
            }
        }
        parts.push(part);
    }
    if let Some(missing) = listed.keys().find(|&name| !holders.contains_key(name)) {
        let path = path.display();
        return Err(error!(Io, "{path}: the index lists {missing}, which no shard holds"));
    }
    for (part, shard) in parts.iter_mut().zip(&files) {
        part.header.tensors.retain(|tensor| holders[&tensor.name] == shard);
    }
    Ok(parts)
}

fn parse(file: &WeightFile) -> Result<Header> {
    let json = read_json(file)?;
    let parsed: Metadata = serde_json::from_slice(&json)
        .map_err(|cause| unknown_type(&json).unwrap_or_else(|| malformed(cause)))?;
    let data_start = JSON_START + json.len() as u64;
    let entry = |(name, info): (String, &TensorInfo)| TensorEntry {
        name,
        type_name: info.dtype.to_string(),
        shape: info.shape.iter().map(|&length| length as u64).collect(),
        offset: data_start.saturating_add(info.data_offsets.0 as u64),
        size: (info.data_offsets.1 - info.data_offsets.0) as u64,
    };
    let mut tensors: Vec<_> = parsed.tensors().into_iter().map(entry).collect();
    tensors.sort_by(|a, b| (a.offset, a.size, &a.name).cmp(&(b.offset, b.size, &b.name)));
    let pairs = parsed.metadata().iter().flatten();
    let metadata = pairs.map(|(key, text)| (key.clone(), Array::of_text(text))).collect();
    let header = Header::checked(tensors, metadata, file.size())?;
    let added = file.size() - data_start - parsed.data_len() as u64;
    ensure!(
        added == 0,
        Io,
        "it has {added} bytes more than its header describes; download it again"
    );
    Ok(header)
}

/// The error for a header that the parser has refused because a type is newer than it is.
fn unknown_type(json: &[u8]) -> Option<Error> {
    #[derive(serde::Deserialize)]
    struct Typed {
        dtype: String,
    }
    let mut tensors: BTreeMap<String, &RawValue> = serde_json::from_slice(json).ok()?;
    tensors.remove("__metadata__");
    tensors.into_iter().find_map(|(name, tensor)| {
        let Typed { dtype } = serde_json::from_str(tensor.get()).ok()?;
        let is_unknown = serde_json::from_value::<Dtype>(dtype.as_str().into()).is_err();
        is_unknown.then(|| {
            error!(
                Unsupported,
                "{name} has the type {dtype}, which this release of Sluice does not know"
            )
        })
    })
}

fn read_json(file: &WeightFile) -> Result<Vec<u8>> {
    let size = file.size();
    let cut_off =
        || error!(Io, "it is cut off inside its header, at {size} bytes; download it again");
    if size <= JSON_START {
        return Err(cut_off());
    }
    let mut start = [0; JSON_START as usize + 1];
    file.read(0, &mut start)?;
    let [length @ .., first] = start;
    ensure!(first == b'{', Io, "it is not a safetensors file, nor a GGUF one");
    let length = u64::from_le_bytes(length);
    if length > LARGEST_JSON {
        return Err(malformed(format_args!(
            "it has {length} bytes, and the most is {LARGEST_JSON}"
        )));
    } else if length > size - JSON_START {
        return Err(cut_off());
    }
    let mut json = vec![0; length as usize];
    file.read(JSON_START, &mut json).map(|()| json)
}
