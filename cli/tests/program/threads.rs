//! Each thread of the program and of the library fails to start in turn.

use std::process::Command;

use crate::models::{Folder, SMALL};
use crate::run::{Run, bench, sluice};

/// Raises the limit until the command succeeds, and gives what it said until then.
fn complaints(folder: &Folder, command: &mut Command) -> String {
    let library = folder.path().join("thread_limit.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/program/thread_limit.c");
    let compile = ["-shared", "-fPIC", "-D_GNU_SOURCE", source, "-ldl", "-o"];
    Command::new("cc").args(compile).arg(&library).text();
    command.env("LD_PRELOAD", library).env("SLUICE_WORKERS", "1").env("RAYON_NUM_THREADS", "2");

    let mut said = String::new();
    for limit in 0..200 {
        let output = command.env("THREAD_LIMIT", limit.to_string()).output().unwrap();
        if output.status.success() {
            return said;
        }
        let line = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1), "with {limit} threads: {line}");
        assert!(line.contains("cannot start") && line.lines().count() == 1, "{line}");
        said += &line;
    }
    panic!("no limit was enough: {said}");
}

#[test]
fn a_benchmark_names_the_thread_that_it_cannot_start() {
    let folder = Folder::new();
    let mut command = bench(&folder.add_model(&SMALL), &["--trace"]);
    let said = complaints(&folder, command.arg(folder.path().join("trace.json")));
    for thread in ["sluice-submit", "sluice-copy", "the CPU's reference", "sluice-sample"] {
        assert!(said.contains(thread), "{thread} is not in: {said}");
    }
}

#[test]
fn a_soak_names_the_thread_that_it_cannot_start() {
    let said = complaints(&Folder::new(), &mut sluice(&["soak", "--bytes", "1"]));
    assert!(said.contains("a sender's thread"), "{said}");
}
