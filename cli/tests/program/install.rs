//! `cargo test` does not build the plug-in, so tests make an install with an empty one.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

pub struct Install(TempDir);

impl Install {
    pub fn new() -> Self {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        fs::hard_link(env!("CARGO_BIN_EXE_sluice"), folder.path().join("sluice")).unwrap();
        let compile = ["-shared", "-xc", "/dev/null", "-o", "libsluice_llama.so"];
        assert!(Command::new("cc").args(compile).current_dir(&folder).status().unwrap().success());
        Self(folder)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn sluice(&self, subcommand: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.path().join("sluice"));
        command.arg(subcommand).args(arguments).env("XDG_RUNTIME_DIR", self.path());
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Command {
        self.sluice("run", arguments)
    }
}
