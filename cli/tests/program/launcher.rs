//! `sluice run`, with programs that stand in for llama.cpp.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::ExitStatusExt;

use tempfile::TempDir;

use crate::install::Install;
use crate::run::Run;

#[test]
fn the_program_gets_its_arguments_and_gives_the_exit_code_and_signal() {
    let install = Install::new();
    let script = r#"printf '%s|' "$SLUICE_BUDGET" "$@""#;
    let arguments =
        ["--budget", "0.5 k", "--", "sh", "-c", script, "sh", "--report", "--", "a b", ""];
    assert_eq!(install.run(&arguments).text(), "512|--report|--|a b||");
    assert_eq!(install.run(&["sh", "-c", "exit 42"]).status().unwrap().code(), Some(42));
    assert_eq!(install.run(&["sh", "-c", "kill -PIPE $$"]).status().unwrap().signal(), Some(13));
}

#[test]
fn flags_take_auto_and_off_and_a_trace_replaces_no_other_file() {
    let install = Install::new();
    let shown = |word| {
        let script = "echo $SLUICE_BUDGET,$SLUICE_TRACE";
        install
            .run(&["--budget", word, "--trace", word, "sh", "-c", script])
            .env("SLUICE_TRACE", "t")
            .text()
    };
    assert_eq!([shown("auto"), shown("off")], [",t\n", "0,\n"]);
    let model = install.path().join("model.gguf");
    fs::write(&model, "GGUF").unwrap();
    install.run(&["--trace", model.to_str().unwrap(), "true"]).fails(1, &["model.gguf"]);
    assert_eq!(fs::read(model).unwrap(), b"GGUF");
}

#[test]
fn the_expert_cache_flag_wins_over_its_variable_unless_it_is_auto() {
    let install = Install::new();
    let shown = |word| {
        let arguments = ["--expert-cache", word, "sh", "-c", "echo $SLUICE_EXPERT_CACHE"];
        install.run(&arguments).env("SLUICE_EXPERT_CACHE", "no").text()
    };
    assert_eq!(["auto", "ON", "0"].map(shown), ["no\n", "on\n", "off\n"]);
    install.run(&["--expert-cache", "4G", "true"]).fails(2, &["--expert-cache", "4G"]);
}

#[test]
fn what_cannot_be_run_is_named() {
    let install = Install::new();
    install.run(&["--", "no-such-program"]).fails(127, &["no-such-program"]);
    install.run(&["--", "/dev/null"]).fails(126, &["/dev/null"]);
    install.run(&["--budget", "lots", "--", "true"]).fails(2, &["lots"]);
    install.run(&["--"]).fails(2, &["PROGRAM"]);
    fs::remove_file(install.path().join("libsluice_llama.so")).unwrap();
    install.run(&["true"]).fails(1, &["libsluice_llama.so"]);
}

#[test]
fn the_manifest_stays_out_of_a_folder_that_others_can_write() {
    let (install, other) = (Install::new(), TempDir::new().unwrap());
    let user = install.path().metadata().unwrap().uid();
    let open = install.path().join(format!("sluice-{user}"));
    fs::create_dir(&open).unwrap();
    fs::set_permissions(&open, fs::Permissions::from_mode(0o777)).unwrap();
    let folders = install.run(&["printenv", "XDG_CONFIG_DIRS"]).env("TMPDIR", other.path()).text();
    assert!(folders.starts_with(other.path().to_str().unwrap()), "{folders}");
}
