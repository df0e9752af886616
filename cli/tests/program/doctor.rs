//! `sluice doctor`, with programs that stand in for llama.cpp.

use std::process::Command;

use crate::install::Install;
use crate::run::Run;

fn doctor(install: &Install, arguments: &[&str]) -> Command {
    let mut command = install.sluice("doctor", arguments);
    // A machine without a GPU has no other problem then.
    command.env("GGML_VK_VISIBLE_DEVICES", "0");
    command
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in:\n{text}"));
}

#[test]
fn a_machine_that_works_is_described() {
    let text = doctor(&Install::new(), &[]).text();
    assert_has(
        &text,
        &["ok       driver", " queues ", "GB/s", "GGML_VK_VISIBLE_DEVICES=0", "not checked"],
    );
}

#[test]
fn a_missing_driver_and_a_bad_setting_have_their_cures() {
    let install = Install::new();
    let text = doctor(&install, &[]).without_driver().fails(1, &["1 problem"]);
    assert_has(&text, &["PROBLEM  driver", "Cure: install"]);
    let text = doctor(&install, &[]).env("SLUICE_WORKERS", "many").fails(1, &["1 problem"]);
    assert_has(&text, &["PROBLEM  settings  SLUICE_WORKERS", "Cure: correct"]);
}

#[test]
fn a_program_that_loads_no_model_is_a_problem() {
    let install = Install::new();
    for (arguments, parts) in [
        (&["no-such-program"][..], &["cannot run no-such-program"][..]),
        (&["sh", "-c", "echo no such model >&2; exit 3"], &["exit status: 3", "| no such model"]),
        (&["true"], &["it ended", "-m model.gguf"]),
        (&["--timeout", "0", "sleep", "1000"], &["no model in 0 s", "--timeout"]),
    ] {
        assert_has(&doctor(&install, arguments).fails(1, &["1 problem"]), parts);
    }
}

#[test]
fn the_command_is_shown_as_text_and_without_its_secrets() {
    let arguments = ["true", "--api-key", "sesame", "-p", "a; b", "--hf-token=sesame"];
    let text = doctor(&Install::new(), &arguments).fails(1, &["1 problem"]);
    assert_has(&text, &["true --api-key HIDDEN -p 'a; b' --hf-token=HIDDEN"]);
}

#[test]
fn a_script_is_ended_with_what_it_has_started_and_takes_no_further_step() {
    let install = Install::new();
    let verdict = r#"{"subject": "streaming", "state": "ok", "text": "it streams"}"#;
    let script = r#"(exec 3>pipe; echo "$1" >>"$SLUICE_FINDINGS"; sleep 1000) && touch next"#;
    assert!(Command::new("mkfifo").arg(install.path().join("pipe")).status().unwrap().success());
    std::thread::scope(|scope| {
        // The read ends when the last process that has the pipe does.
        scope.spawn(|| std::fs::read(install.path().join("pipe")).unwrap());
        let mut command = doctor(&install, &["sh", "-c", script, "sh", verdict]);
        assert_has(&command.current_dir(install.path()).text(), &["ok       streaming it streams"]);
    });
    assert!(!install.path().join("next").exists());
}
