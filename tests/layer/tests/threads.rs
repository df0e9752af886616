//! The layer's thread. One test in a program of its own, since it looks at the whole process.

mod rig;

use std::path::PathBuf;
use std::time::Duration;

const LAYERS_ABOVE: &[&str] = &[];

/// The status of each of the layer's threads, which includes its state and its context switches.
fn layer_threads() -> Vec<String> {
    std::thread::sleep(Duration::from_millis(300));
    let tasks = std::fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
    let statuses =
        tasks.filter_map(|task: PathBuf| std::fs::read_to_string(task.join("status")).ok());
    let telling = |line: &&str| line.starts_with("State") || line.contains("ctxt_switches");
    statuses
        .filter(|status| status.starts_with("Name:\ttest-layer"))
        .map(|status| status.lines().filter(telling).collect())
        .collect()
}

#[test]
fn the_thread_sleeps_when_idle_and_ends_with_the_device() {
    let mut rig = rig::Rig::new("starve=transfer,hold=compute");
    rig.record(rig::TRANSFER, &[]).run();
    rig.record(rig::COMPUTE, &[]).submit();
    let idle = layer_threads();
    assert!(idle.len() == 1 && idle[0].contains("sleeping"), "{idle:?}");
    assert_eq!(layer_threads(), idle);
    rig.close();
    assert_eq!(layer_threads(), [""; 0]);
}
