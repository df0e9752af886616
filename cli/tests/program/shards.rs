//! Which safetensors files `sluice bench` takes for one model.

use std::fs;
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use serde_json::json;

use crate::models::{Folder, INDEX, MIXED_MATRIX_BYTES, SHARDS, SMALL, encode};
use crate::run::{Run, bench};

const TENSORS: [&str; 3] = ["a", "b", "c"];

/// Writes one model, with a matrix in each file.
fn add_split(folder: &Folder, files: &[&str]) -> Vec<PathBuf> {
    let add =
        |(file, tensor): (&&str, _)| folder.add(file, encode(&[(tensor, Dtype::F32, &[2, 2])]));
    files.iter().zip(TENSORS).map(add).collect()
}

fn add_index(folder: &Folder, name: &str, files: &[&str]) -> PathBuf {
    let map = TENSORS.iter().zip(files).map(|(&tensor, file)| (tensor.to_owned(), json!(file)));
    folder.add(name, json!({"weight_map": serde_json::Map::from_iter(map)}).to_string())
}

/// Expects `path` to open `files`, with a matrix in each.
#[track_caller]
fn opens(path: &Path, files: &[PathBuf]) {
    let report = bench(path, &[]).report();
    assert_eq!((&report["files"], &report["matrices"]), (&json!(files), &json!(files.len())));
}

#[test]
fn any_numbered_shard_gives_the_whole_model() {
    for names in [
        &["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"][..],
        &["model-00001-of-000002.safetensors", "model-00002-of-000002.safetensors"],
        &["m-1-of-2.fp16.safetensors", "m-2-of-2.fp16.safetensors"],
        &["m-00-of-02.safetensors", "m-01-of-02.safetensors"],
        &["m-00-of-02.safetensors", "m-01-of-02.safetensors", "m-02-of-02.safetensors"],
    ] {
        let folder = Folder::new();
        let files = add_split(&folder, names);
        for path in [&files[1], folder.path()] {
            opens(path, &files);
        }
    }
}

#[test]
fn a_shard_without_a_number_is_found_in_its_index() {
    let (folder, names) = (Folder::new(), ["layers.safetensors", "outside.safetensors"]);
    let files = add_split(&folder, &names);
    opens(folder.path(), &files);
    add_index(&folder, INDEX, &names);
    opens(&files[1], &files);
    let table = bench(Path::new(names[1]), &[]).current_dir(folder.path()).text();
    assert!(table.contains("Files    layers.safetensors and 1 more"), "{table}");
    let apart = folder.add("adapter.safetensors", encode(&SMALL));
    opens(&apart, std::slice::from_ref(&apart));
}

#[test]
fn a_missing_shard_is_named_without_an_index_too() {
    for missing in 0..2 {
        let folder = Folder::sharded();
        fs::remove_file(folder.path().join(SHARDS[missing])).unwrap();
        for path in [folder.path(), &folder.path().join(SHARDS[1 - missing])] {
            bench(path, &[]).fails(1, &["of 2 is missing", SHARDS[missing]]);
        }
    }
}

#[test]
fn a_folder_gives_the_plain_model_and_a_variant_is_opened_by_name() {
    for (plain, other) in [
        (&["model.safetensors"][..], &["model.fp16.safetensors"][..]),
        (&["model.safetensors"], &["consolidated.safetensors"]),
        (&["unet.safetensors"], &["unet.fp16-1-of-2.safetensors", "unet.fp16-2-of-2.safetensors"]),
        (&["m-1-of-2.safetensors", "m-2-of-2.safetensors"], &["m.bf16.safetensors"]),
    ] {
        let folder = Folder::new();
        let (plain, other) = (add_split(&folder, plain), add_split(&folder, other));
        opens(folder.path(), &plain);
        opens(&other[0], &other);
    }
}

#[test]
fn a_variant_has_an_index_of_its_own() {
    let (folder, names) = (Folder::sharded(), ["x.fp16.safetensors", "y.fp16.safetensors"]);
    folder.add_index();
    let files = add_split(&folder, &names);
    opens(&add_index(&folder, "model.safetensors.index.fp16.json", &names), &files);
    assert_eq!(bench(folder.path(), &[]).report()["weight_bytes"], MIXED_MATRIX_BYTES);
}

#[test]
fn a_tensor_in_two_shards_runs_once() {
    let (folder, names) = (Folder::new(), ["one.safetensors", "two.safetensors"]);
    let files = add_split(&folder, &names);
    folder.add(names[1], encode(&[("a", Dtype::F32, &[2, 2]), ("b", Dtype::F32, &[2, 2])]));
    bench(folder.path(), &[]).fails(1, &[names[0], names[1], "both hold a", "name one"]);
    add_index(&folder, INDEX, &names);
    opens(folder.path(), &files);
}

#[test]
fn a_folder_of_several_models_is_refused() {
    let folder = Folder::new();
    add_split(&folder, &["a-1-of-2.safetensors", "a-2-of-2.safetensors"]);
    folder.add("b.safetensors", encode(&SMALL));
    bench(folder.path(), &[]).fails(1, &["2 models", "a-1-of-2", "b.safetensors", "name one"]);
}
