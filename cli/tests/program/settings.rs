//! `auto` and `off`, in each variable and in its flag.

use std::fs;
use std::process::Command;

use crate::models::{Folder, SMALL};
use crate::run::{Run, bench, sluice};

const AUTO: [&str; 3] = ["auto", " AUTO ", ""];
const OFF: [&str; 4] = ["0", "off", "False", " NO"];
const VARIABLES: [&str; 9] = [
    "SLUICE_DEVICE",
    "SLUICE_TRANSFER_QUEUE",
    "SLUICE_WORKERS",
    "SLUICE_STAGING",
    "SLUICE_COPY",
    "SLUICE_UNIFIED_MEMORY",
    "SLUICE_HOST_IMPORT",
    "SLUICE_COOPERATIVE_MATRICES",
    "SLUICE_TRACE",
];

/// What the command prints. It must leave no file in its working folder.
#[track_caller]
fn text_alone(command: &mut Command) -> String {
    let folder = Folder::new();
    let text = command.current_dir(folder.path()).text();
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0, "{command:?} left a file");
    text
}

#[test]
fn auto_is_the_default_in_every_variable_and_flag() {
    let default = sluice(&["info"]).text();
    for word in AUTO {
        assert_eq!(text_alone(sluice(&["info"]).envs(VARIABLES.map(|name| (name, word)))), default);
        let flags = ["info", "--device", word, "--transfer-queue", word, "--workers", word];
        assert_eq!(sluice(&flags).text(), default);
    }
}

#[test]
fn a_benchmark_takes_auto_for_its_budget_and_either_word_for_no_trace() {
    let folder = Folder::new();
    let model = folder.add_model(&SMALL);
    let default = bench(&model, &[]).report()["budget_bytes"].clone();
    for word in ["auto", "", "Off"] {
        let text = text_alone(&mut bench(&model, &["--json", "--budget", "auto", "--trace", word]));
        let report: serde_json::Value = serde_json::from_str(&text).unwrap();
        assert!(report["budget_bytes"] == default && report["tracing_slowdown"].is_null());
    }
    bench(&model, &["--trace", "on"]).current_dir(folder.path()).fails(2, &["names a file"]);
}

#[test]
fn off_switches_off_what_can_be() {
    for word in OFF {
        let can_be_off = VARIABLES[4..].iter().chain(&["SLUICE_TRANSFER_QUEUE"]);
        let text = text_alone(sluice(&["info"]).envs(can_be_off.map(|name| (name, word))));
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        for fact in [
            "(compute) because SLUICE_TRANSFER_QUEUE",
            "copying with memcpy",
            "unified memory no",
            "pins host memory no",
            "cooperative matrices none",
        ] {
            assert!(text.contains(fact), "{word}: no {fact:?} in {text}");
        }
    }
}

#[test]
fn off_is_refused_for_what_a_device_needs() {
    for word in OFF {
        for name in ["SLUICE_WORKERS", "SLUICE_STAGING"] {
            sluice(&["info"]).env(name, word).fails(1, &[name, "means none", "auto"]);
        }
        sluice(&["info", "--workers", word]).fails(2, &["--workers", "means none"]);
    }
    sluice(&["info"]).env("SLUICE_DEVICE", "no").fails(1, &["SLUICE_DEVICE", "means no device"]);
    sluice(&["info", "--device", "off"]).fails(1, &["means no device"]);
    assert!(sluice(&["info"]).env("SLUICE_DEVICE", "0").text().contains("Chosen: 0"));
}
