//! The files that a trace may replace, and those that it may not.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use sluice::{ErrorKind, Trace};

use crate::support::refused;
use crate::take_turn;

#[track_caller]
fn is_refused(path: &Path, cause: &str) {
    refused(Trace::check_file(path), ErrorKind::Io, cause);
    refused(Trace::to_file(path), ErrorKind::Io, cause);
}

/// Writes a trace with no events, and gives it.
fn write_trace(path: &Path) -> Vec<u8> {
    drop(Trace::to_file(path).unwrap());
    fs::read(path).unwrap()
}

#[test]
fn another_file_is_kept_under_each_of_its_names() {
    let (_turn, folder) = (take_turn(), tempfile::tempdir().unwrap());
    let [file, soft, hard] = ["file", "soft", "hard"].map(|name| folder.path().join(name));
    fs::write(&file, "").unwrap();
    symlink(&file, &soft).and_then(|()| fs::hard_link(&file, &hard)).unwrap();
    let others_trace = r#"[{"ph":"M","pid":1,"tid":1,"name":"process_name"}]"#;
    for contents in ["GGUF\x03\0\0\0", "\0\0\0\0", "[]", "[1]", "4711", "\n", others_trace] {
        fs::write(&file, contents).unwrap();
        for path in [&file, &soft, &hard] {
            is_refused(path, "is not a trace");
        }
        assert_eq!(fs::read_to_string(&file).unwrap(), contents);
    }
    // A lock, as a download holds, does not make it a trace in progress.
    let locked = File::open(&file).unwrap();
    locked.lock().unwrap();
    is_refused(&file, "is not a trace");
}

#[test]
fn an_earlier_trace_is_replaced_wherever_it_was_cut_short() {
    let (_turn, folder) = (take_turn(), tempfile::tempdir().unwrap());
    let path = folder.path().join("trace.json");
    let new = write_trace(&path);
    let opening = r#"[{"ph":"M","pid":4711,"name":"process_name","args":{"name":"engine"}}"#;
    let earlier = opening.to_owned() + &",\n{}".repeat(100);
    for length in 0..=earlier.len() {
        fs::write(&path, &earlier[..length]).unwrap();
        assert_eq!(write_trace(&path), new, "{length}");
    }
}

#[test]
fn a_link_is_followed_and_a_check_changes_nothing() {
    let (_turn, folder) = (take_turn(), tempfile::tempdir().unwrap());
    let [file, link] = ["file", "link"].map(|name| folder.path().join(name));
    symlink(&file, &link).unwrap();
    Trace::check_file(&link).unwrap();
    assert!(link.is_symlink() && !file.exists());
    let trace = write_trace(&link);
    Trace::check_file(&link).unwrap();
    assert!(link.is_symlink() && fs::read(&file).unwrap() == trace);
}

#[test]
fn a_numbered_name_that_is_another_files_is_passed_over() {
    let (_turn, folder) = (take_turn(), tempfile::tempdir().unwrap());
    let (path, process) = (folder.path().join("trace.json"), std::process::id());
    let taken = path.with_extension(format!("{process}.json"));
    fs::write(&taken, "notes").unwrap();
    let _traces = [(); 2].map(|()| Trace::to_file(&path).unwrap());
    assert_eq!(fs::read_to_string(taken).unwrap(), "notes");
    assert!(path.with_extension(format!("{process}-2.json")).exists());
}

#[test]
fn a_place_that_cannot_be_written_is_named() {
    let folder = tempfile::tempdir().unwrap();
    is_refused(&folder.path().join("no/trace.json"), "no/trace.json");
    let fifo = folder.path().join("fifo");
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    for path in [folder.path(), &fifo, Path::new("/dev/null")] {
        is_refused(path, "not a regular file");
    }
}
