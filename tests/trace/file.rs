//! The trace file.

use std::path::Path;

use serde_json::Value;
use sluice::Trace;

use crate::{named, take_turn};

fn events(path: &Path, phases: &str) -> Vec<Value> {
    let all: Vec<Value> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    all.into_iter().filter(|event| phases.contains(event["ph"].as_str().unwrap())).collect()
}

#[test]
fn overlapping_regions_keep_their_names_times_and_rates() {
    let (_turn, folder) = (take_turn(), tempfile::tempdir().unwrap());
    let (path, odd) = (folder.path().join("trace.json"), "a \"b\"\\\n größe");
    let trace = Trace::to_file(&path).unwrap();
    let (mut first, mut second) = (named(odd, ""), named("second", ""));
    first.start().unwrap();
    second.start().unwrap();
    first.add("bytes", 500.0).unwrap();
    first.stop().unwrap();
    second.stop().unwrap();
    trace.flush().unwrap();

    let mut edges = events(&path, "be");
    edges.sort_by(|a, b| a["ts"].as_f64().partial_cmp(&b["ts"].as_f64()).unwrap());
    let names: Vec<_> = edges.iter().map(|edge| edge["name"].as_str().unwrap()).collect();
    assert_eq!(names, [odd, "second", odd, "second"]);
    assert!(edges[0]["id2"] == edges[2]["id2"] && edges[0]["id2"] != edges[1]["id2"]);
    let seconds = first.timer().unwrap().mean();
    let traced = edges[2]["ts"].as_f64().unwrap() - edges[0]["ts"].as_f64().unwrap();
    assert!((traced - seconds * 1e6).abs() < 0.01);
    let steps = events(&path, "C");
    let rates: Vec<_> =
        steps.iter().map(|step| step["args"]["bytes/s"].as_f64().unwrap()).collect();
    assert!((rates[0] * seconds - 500.0).abs() < 1e-6 && rates[1..] == [0.0], "{rates:?}");
}

#[test]
fn the_file_is_whole_while_it_grows() {
    let (_turn, folder) = (take_turn(), tempfile::tempdir().unwrap());
    let path = folder.path().join("trace.json");
    let (trace, mut perf) = (Trace::to_file(&path).unwrap(), named("run", ""));
    assert!(events(&path, "b").is_empty());
    for _ in 0..2000 {
        perf.start().unwrap();
        perf.stop().unwrap();
    }
    assert!(events(&path, "b").len() > 1000);
    drop(trace);
    assert_eq!(events(&path, "b").len(), 2000);
}

#[test]
fn a_second_trace_of_one_name_gets_a_number() {
    let (_turn, folder) = (take_turn(), tempfile::tempdir().unwrap());
    let (path, mut perf) = (folder.path().join("trace.json"), named("run", ""));
    let first = Trace::to_file(&path).unwrap();
    perf.start().unwrap();
    let second = Trace::to_file(&path).unwrap();
    for step in [sluice::Perf::stop, sluice::Perf::start, sluice::Perf::stop] {
        step(&mut perf).unwrap();
    }
    drop((first, second));
    assert_eq!(events(&path, "b").len(), 2);
    assert_eq!(
        events(&folder.path().join(format!("trace.{}.json", std::process::id())), "b").len(),
        1
    );
}

#[test]
fn a_run_that_outlasts_the_trace_is_shown_as_far_as_it_came() {
    let (_turn, folder) = (take_turn(), tempfile::tempdir().unwrap());
    let (path, mut perf) = (folder.path().join("trace.json"), named("run", ""));
    let trace = Trace::to_file(&path).unwrap();
    perf.start().unwrap();
    drop(trace);
    assert_eq!([events(&path, "b").len(), events(&path, "e").len()], [1, 1]);
}

#[test]
fn threads_with_one_name_for_their_regions_get_a_track_each() {
    let (_turn, folder) = (take_turn(), tempfile::tempdir().unwrap());
    let path = folder.path().join("trace.json");
    let _trace = Trace::to_file(&path).unwrap();
    let run = || {
        let mut perf = named("worker", "page-faults");
        perf.start().and_then(|()| perf.stop()).unwrap();
    };
    run();
    std::thread::spawn(run).join().unwrap();
    let steps = events(&path, "C");
    assert_eq!(steps[0]["name"], "worker");
    assert!(steps[2]["name"].as_str().unwrap().starts_with("worker (thread "));
}
