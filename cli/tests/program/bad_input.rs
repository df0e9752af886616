//! Each mistake ends in one line that names it: status 2 for the command line, 1 for the rest.

use std::fs;

use safetensors::Dtype;

use crate::models::{Folder, INDEX, MIXED, SHARDS, encode, with_header};
use crate::run::{Run, bench, sluice};

#[track_caller]
fn refuses(contents: &[u8], cause: &str) {
    let folder = Folder::new();
    let file = folder.add("broken.safetensors", contents);
    assert_eq!(bench(&file, &["--json"]).fails(1, &["broken.safetensors", cause]), "");
}

#[test]
fn a_cut_off_file() {
    let whole = encode(&MIXED);
    for length in [0, 3, 8, 40, whole.len() / 2, whole.len() - 1] {
        refuses(&whole[..length], "cut off");
    }
}

#[test]
fn a_malformed_header() {
    for header in [
        r#"{"w": oops"#,
        r#"{"w": {"dtype": 32, "shape": [2, 2], "data_offsets": [0, 16]}}"#,
        r#"{"w": {"dtype": "F32", "shape": [9, 9], "data_offsets": [0, 16]}}"#,
        r#"{"w": {"dtype": "F32", "shape": [2, 2], "data_offsets": [16, 0]}}"#,
        r#"{"w": {"dtype": "F32", "shape": [4294967296, 4294967296], "data_offsets": [0, 16]}}"#,
    ] {
        refuses(&with_header(header, &[0; 16]), "malformed");
    }
    refuses(&[&u64::MAX.to_le_bytes()[..], b"{}"].concat(), "header");
}

#[test]
fn a_file_of_another_kind() {
    refuses(b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull");
    refuses(b"<!DOCTYPE html>", "not a safetensors file");
}

#[test]
fn a_model_with_no_matrix() {
    refuses(&encode(&[]), "no matrix in it");
    refuses(&encode(&[("two\nlines", Dtype::I8, &[2, 2])]), "type I8");
}

#[test]
fn a_missing_file_or_an_empty_folder() {
    let folder = Folder::new();
    bench(&folder.path().join("absent"), &[]).fails(1, &["absent", "No such file"]);
    bench(folder.path(), &[]).fails(1, &["no .safetensors or .gguf file"]);
}

#[test]
fn a_missing_shard_or_a_malformed_index() {
    let folder = Folder::sharded();
    folder.add_index();
    fs::remove_file(folder.path().join(SHARDS[1])).unwrap();
    bench(folder.path(), &[]).fails(1, &[SHARDS[1], "No such file"]);
    folder.add(INDEX, "{");
    bench(folder.path(), &[]).fails(1, &["index is malformed"]);
}

#[test]
fn a_budget_or_a_batch_that_does_not_fit() {
    let folder = Folder::new();
    let model = folder.add_model(&MIXED);
    bench(&model, &["--budget", "100"]).fails(1, &["a row of", "100", "--budget"]);
    bench(&model, &["--batch", &u64::MAX.to_string()]).fails(1, &["batch", "too large"]);
}

#[test]
fn a_bad_command_line() {
    for (flag, value) in [
        ("--budget", "plenty"),
        ("--budget", "99999999T"),
        ("--batch", "0"),
        ("--batch", "1.5"),
        ("--passes", "0"),
        ("--source", "tape"),
        ("--transfer-queue", "fastest"),
        ("--workers", "many"),
    ] {
        sluice(&["bench", flag, value]).fails(2, &[flag, value]);
    }
    sluice(&["bench", "--budget"]).fails(2, &["--budget"]);
    sluice(&["bench", "--turbo"]).fails(2, &["--turbo"]);
    sluice(&["bench", "model", "--layers", "1"]).fails(2, &["--layers"]);
    sluice(&["launch"]).fails(2, &["launch"]);
}

#[test]
fn a_bad_environment_variable() {
    for variable in [
        "SLUICE_TRANSFER_QUEUE",
        "SLUICE_WORKERS",
        "SLUICE_STAGING",
        "SLUICE_COPY",
        "SLUICE_UNIFIED_MEMORY",
        "SLUICE_HOST_IMPORT",
        "SLUICE_COOPERATIVE_MATRICES",
    ] {
        sluice(&["bench"]).env(variable, "plenty").fails(1, &[variable, "plenty"]);
    }
    sluice(&["bench"]).env("SLUICE_DEVICE", "abacus").fails(1, &["no device matches", "abacus"]);
}

#[test]
fn no_driver() {
    sluice(&["bench"]).without_driver().fails(1, &["no Vulkan", "install"]);
}
