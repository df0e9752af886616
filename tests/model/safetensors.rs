//! What safetensors files give.

use serde_json::{Value, json};
use sluice::{ErrorKind, Model, ModelFormat, WeightType};

use crate::support::{Folder, bytes_of, open, refuses, resize};

const INDEX: &str = "model.safetensors.index.json";

pub fn encode(header: &Value, data: &[u8]) -> Vec<u8> {
    let header = header.to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

/// Each tensor is one byte.
pub fn shard(tensors: &[(&str, u8)]) -> Vec<u8> {
    let entry = |(at, &(name, _)): (usize, &(&str, u8))| {
        (name.to_owned(), json!({"dtype": "U8", "shape": [], "data_offsets": [at, at + 1]}))
    };
    let data: Vec<_> = tensors.iter().map(|&(_, byte)| byte).collect();
    encode(&Value::Object(tensors.iter().enumerate().map(entry).collect()), &data)
}

#[test]
fn every_tensor_and_the_metadata_are_listed() {
    let header = json!({
        "__metadata__": {"format": "pt"},
        "z": {"dtype": "BF16", "shape": [1, 3], "data_offsets": [0, 6]},
        "empty": {"dtype": "F32", "shape": [0, 4], "data_offsets": [6, 6]},
        "a": {"dtype": "F4", "shape": [2, 2], "data_offsets": [6, 8]},
    });
    let model = open(&encode(&header, b"01234567"));
    let found: Vec<_> = (model.tensors().iter())
        .map(|it| (it.name(), it.type_name(), it.weight_type(), it.shape().to_vec(), bytes_of(it)))
        .collect();
    let expected = [
        ("z", "BF16", Some(WeightType::Bf16), vec![1, 3], b"012345".to_vec()),
        ("empty", "F32", Some(WeightType::F32), vec![0, 4], vec![]),
        ("a", "F4", None, vec![2, 2], b"67".to_vec()),
    ];
    assert_eq!((model.format(), found), (ModelFormat::Safetensors, expected.into()));
    assert_eq!(model.metadata().collect::<Vec<_>>(), [("format", sluice::Value::Text(b"pt"))]);
}

#[test]
fn the_index_says_whose_copy_of_a_tensor_counts() {
    let folder = Folder::new();
    folder.add("x.safetensors", shard(&[("a", 1), ("b", 2)]));
    folder.add("y.safetensors", shard(&[("a", 3), ("b", 4)]));
    let map = json!({"weight_map": {"a": "y.safetensors", "b": "x.safetensors"}});
    folder.add(INDEX, format!("\u{feff}{map}\r\n"));
    let model = Model::open(folder.path()).unwrap();
    let found: Vec<_> = model.tensors().iter().map(|it| (it.name(), bytes_of(it)[0])).collect();
    assert_eq!(found, [("b", 2), ("a", 3)]);
}

#[test]
fn a_shard_in_upper_case_brings_in_the_others() {
    let folder = Folder::new();
    let first = folder.add("M-1-OF-2.SAFETENSORS", shard(&[("a", 1)]));
    folder.add("M-2-OF-2.SAFETENSORS", shard(&[("b", 2)]));
    assert_eq!(Model::open(first).unwrap().tensors().len(), 2);
}

#[test]
fn a_bad_index_is_named_with_its_fault() {
    let folder = Folder::new();
    let index = folder.add(INDEX, "version https://git-lfs.github.com/spec/v1\n");
    refuses(folder.path(), ErrorKind::Io, "index.json: it is a Git LFS pointer");
    refuses(&folder.add(INDEX, b"\xff\xfe{\0"), ErrorKind::Io, "not in UTF-8");
    refuses(&folder.add(INDEX, r#"{"weight_map": {}}"#), ErrorKind::Io, "lists no tensor");
    resize(&index, 1 << 40);
    refuses(&index, ErrorKind::Unsupported, "the most is 100000000");
}

#[test]
fn an_unknown_type_is_named_with_its_tensor() {
    let (folder, mut header) = (Folder::new(), json!({"__metadata__": {"dtype": "mixed"}}));
    header["b"] = json!({"dtype": "U3", "shape": [8], "data_offsets": [0, 3]});
    refuses(&folder.add("m", encode(&header, b"012")), ErrorKind::Unsupported, "b has the type U3");
    header["b"]["dtype"] = "U8".into();
    refuses(&folder.add("m", encode(&header, b"012")), ErrorKind::Io, "malformed");
}

#[test]
fn a_file_of_the_wrong_length_says_how() {
    let (folder, good) = (Folder::new(), shard(&[("a", 1), ("b", 2)]));
    refuses(&folder.add("m", &good[..good.len() - 1]), ErrorKind::Io, "cut off: b ends");
    refuses(&folder.add("m", [&good[..], &[0; 2]].concat()), ErrorKind::Io, "2 bytes more");
}
