//! `sluice soak`, at a size that a CPU driver manages in a second.

#[allow(dead_code, reason = "the helpers for benchmarks are not needed here")]
#[path = "program/run.rs"]
mod run;

use run::{Run, sluice};

fn checked_bytes(report: &str) -> u64 {
    let line = report.lines().find_map(|line| line.strip_prefix("checked")).expect(report);
    line.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn it_checks_at_least_what_was_asked_on_each_route() {
    for unified in ["on", "off"] {
        let mut command = sluice(&["soak", "--bytes", "64M", "--seed", "7"]);
        let report = command.env("SLUICE_UNIFIED_MEMORY", unified).text();
        assert!(checked_bytes(&report) >= 64 << 20, "{report}");
        for fact in ["seed 7", "none wrong", "GB/s", "\nwarm ", "\nend ", "MiB resident"] {
            assert!(report.contains(fact), "{fact:?} is not in: {report}");
        }
    }
}

#[test]
fn a_single_byte_is_enough() {
    assert!(checked_bytes(&sluice(&["soak", "--bytes", "1"]).text()) >= 1);
}

#[test]
fn a_bad_amount_is_refused_in_one_line() {
    sluice(&["soak", "--bytes", "0"]).fails(2, &["above zero"]);
    sluice(&["soak", "--bytes", "lots"]).fails(2, &["\"lots\" is not a size"]);
}
