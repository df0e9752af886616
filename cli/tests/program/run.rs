//! Starts the program, and checks how it ends.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

pub fn sluice(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sluice"));
    command.args(arguments);
    command
}

pub fn bench(model: &Path, arguments: &[&str]) -> Command {
    let mut command = sluice(&["bench", "--passes", "1"]);
    command.arg(model).args(arguments);
    command
}

pub trait Run {
    fn without_driver(&mut self) -> &mut Self;
    /// Expects success with nothing on stderr.
    fn text(&mut self) -> String;
    /// Expects a verified benchmark.
    fn report(&mut self) -> Value;
    /// Expects one line on stderr that holds each of `causes`. Gives stdout.
    fn fails(&mut self, code: i32, causes: &[&str]) -> String;
}

impl Run for Command {
    fn without_driver(&mut self) -> &mut Self {
        self.envs(["VK_DRIVER_FILES", "VK_ICD_FILENAMES"].map(|name| (name, "/nonexistent.json")))
    }

    #[track_caller]
    fn text(&mut self) -> String {
        let output = self.output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{self:?}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn report(&mut self) -> Value {
        let report: Value = serde_json::from_str(&self.arg("--json").text()).unwrap();
        assert_eq!(report["verified"], true);
        report
    }

    #[track_caller]
    fn fails(&mut self, code: i32, causes: &[&str]) -> String {
        let output = self.output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(code), "{self:?}: {stderr}");
        assert!(stderr.starts_with("sluice: ") && stderr.lines().count() == 1, "{stderr}");
        for cause in causes {
            assert!(stderr.contains(cause), "{cause:?} is not in: {stderr}");
        }
        String::from_utf8(output.stdout).unwrap()
    }
}
