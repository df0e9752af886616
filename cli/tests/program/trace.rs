//! `--trace`, `SLUICE_TRACE` and VTune.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::models::{Folder, MIXED, SMALL, encode};
use crate::run::{Run, bench, sluice};

fn events_in(trace: &Path) -> Vec<Value> {
    serde_json::from_slice(&std::fs::read(trace).unwrap()).unwrap()
}

fn names_in(trace: &Path, phase: &str) -> BTreeSet<String> {
    let of_phase = events_in(trace).into_iter().filter(|event| event["ph"] == phase);
    of_phase.map(|event| event["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_benchmarks_trace_has_regions_counters_staging_and_gpu_spans() {
    let folder = Folder::new();
    let model = folder.add_model(&MIXED);
    let trace = model.with_file_name("trace.json");
    // With a warm RAM cache, nothing would be staged.
    let mut command = bench(&model, &["--trace"]);
    let report = command
        .arg(&trace)
        .envs([("SLUICE_UNIFIED_MEMORY", "off"), ("SLUICE_RAM", "off")])
        .report();
    assert!(report["tracing_slowdown"].as_f64().unwrap() > 0.0);
    for phase in ["b", "C"] {
        assert!(names_in(&trace, phase).iter().eq(["one queue", "streamed"]));
    }
    assert!(names_in(&trace, "X").iter().eq(["copy in", "matmul", "read", "upload", "wait"]));
}

#[test]
fn the_environment_traces_any_host() {
    let folder = Folder::new();
    let model = folder.add_model(&MIXED);
    let trace = model.with_file_name("trace.json");
    assert!(bench(&model, &[]).env("SLUICE_TRACE", &trace).report()["tracing_slowdown"].is_null());
    assert!(names_in(&trace, "X").contains("matmul"));
}

#[test]
fn no_two_passes_share_a_submission() {
    let folder = Folder::new();
    let model = folder.add_model(&SMALL);
    let trace = model.with_file_name("trace.json");
    // Two passes only rarely wait together, so it takes many.
    let mut command = sluice(&["bench", "--passes", "2000", "--source", "pinned", "--resident"]);
    command.arg(model).arg("--trace").arg(&trace).report();
    let matmuls = events_in(&trace).iter().filter(|event| event["name"] == "matmul").count();
    // Two kinds of pass are traced, each with one before and one after.
    assert_eq!(matmuls, 2 * (2000 + 2));
}

#[test]
fn a_file_that_cannot_be_written_is_refused_at_once() {
    sluice(&["bench", "--trace", "/nonexistent/t.json"]).fails(1, &["/nonexistent/t.json"]);
    sluice(&["bench"]).env("SLUICE_TRACE", "/nonexistent/t.json").fails(1, &["SLUICE_TRACE"]);
}

#[test]
fn a_model_is_never_replaced_by_a_trace() {
    let folder = Folder::new();
    let model = folder.add_model(&SMALL);
    let causes = ["model.safetensors", "is not a trace"];
    sluice(&["bench", "--layers", "1", "--trace"]).arg(&model).fails(1, &causes);
    bench(&model, &["--trace"]).arg(&model).fails(1, &causes);
    bench(&model, &[]).env("SLUICE_TRACE", &model).fails(1, &causes);
    assert_eq!(std::fs::read(model).unwrap(), encode(&SMALL));
}

#[test]
fn a_benchmark_that_fails_keeps_the_earlier_trace() {
    let folder = Folder::new();
    let (model, trace) = (folder.add_model(&SMALL), folder.path().join("trace.json"));
    bench(&model, &["--trace"]).arg(&trace).report();
    let earlier = events_in(&trace);
    bench(&model, &["--budget", "1", "--trace"]).arg(&trace).fails(1, &["--budget"]);
    assert!(events_in(&trace) == earlier);
}

#[test]
fn a_trace_does_not_share_a_file_with_the_report() {
    let folder = Folder::new();
    let (model, report) = (folder.add_model(&SMALL), folder.add("report", ""));
    for name in [&report, Path::new("/dev/stdout"), Path::new("/proc/self/fd/1")] {
        let stdout = std::fs::File::create(&report).unwrap();
        bench(&model, &["--trace"]).arg(name).stdout(stdout).fails(1, &["own output"]);
    }
    bench(&model, &["--trace", "/dev/stdout"]).fails(1, &["not a regular file"]);
}

#[test]
fn an_itt_collector_gets_paired_tasks_and_counters() {
    let folder = Folder::new();
    let model = folder.add_model(&MIXED);
    let [collector, log, trace] =
        ["collector.so", "log", "t.json"].map(|n| model.with_file_name(n));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/program/itt_collector.c");
    Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&collector).text();
    let mut command = bench(&model, &[]);
    command.arg("--trace").arg(trace).env("ITT_LOG", &log);
    command.env("INTEL_LIBITTNOTIFY64", &collector).report();

    let (log, mut open, mut names) =
        (std::fs::read_to_string(log).unwrap(), BTreeSet::new(), BTreeSet::new());
    let mut cpu_time = 0.0;
    for line in log.lines() {
        match line.split('|').collect::<Vec<_>>()[..] {
            ["begin", task, name] => {
                assert!(task.starts_with("sluice ") && open.insert(task), "{line}");
                names.insert(name);
            }
            ["end", task, _] => assert!(open.remove(task), "{line}"),
            ["count", "streamed task-clock", value] => cpu_time += value.parse::<f64>().unwrap(),
            _ => {}
        }
    }
    assert!(open.is_empty() && cpu_time > 1000.0, "{log}");
    assert!(["streamed", "copy in", "wait"].iter().all(|name| names.contains(name)), "{names:?}");
    // A collector that does not load is no reason to fail.
    bench(&model, &[]).env("INTEL_LIBITTNOTIFY64", "/nonexistent.so").report();
}
