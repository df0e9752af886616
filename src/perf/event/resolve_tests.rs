//! Names on a made-up machine with two kinds of core.

use super::{Event, Machine, Recipe};
use crate::{ErrorKind, Result};

fn hybrid() -> (tempfile::TempDir, Machine) {
    let root = tempfile::tempdir().unwrap();
    for (file, text) in [
        ("cpu_atom/type", "10"),
        ("cpu_atom/cpus", "4-7"),
        ("cpu_atom/format/event", "config:0-7"),
        ("cpu_atom/events/mem-loads", "event=0xd0"),
        ("cpu_core/type", "4"),
        ("cpu_core/cpus", "0-3"),
        ("cpu_core/format/event", "config:0-7,32-35"),
        ("cpu_core/format/edge", "config:18"),
        ("cpu_core/format/ldlat", "config1:0-15"),
        ("cpu_core/events/mem-loads", "event=0xcd,ldlat=3"),
        ("cpu_core/events/bubbles", "event=0x9c"),
        ("cpu_core/events/bubbles.scale", "2"),
        ("power/type", "12"),
        ("power/cpumask", "0"),
        ("tracing/type", "2"),
        ("tracing/events/sched/sched_switch/id", "316"),
    ] {
        let path = root.path().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, format!("{text}\n")).unwrap();
    }
    let machine = Machine { pmus: root.path().into(), tracing: vec![root.path().join("tracing")] };
    (root, machine)
}

fn resolve(machine: &Machine, name: &str) -> Result<Recipe> {
    machine.resolve(&Event::parse(name)?)
}

#[test]
fn names_give_the_kernels_numbers_for_each_kind_of_core() {
    let (_root, machine) = hybrid();
    let numbers = |name| -> Vec<_> {
        resolve(&machine, name).unwrap().parts.iter().map(|p| (p.kind, p.config)).collect()
    };
    assert_eq!(numbers("instructions"), [(0, [10 << 32 | 1, 0, 0]), (0, [4 << 32 | 1, 0, 0])]);
    assert_eq!(numbers("r01c2"), [(10, [0x1c2, 0, 0]), (4, [0x1c2, 0, 0])]);
    assert_eq!(numbers("cpu/event=0x3c/"), [(10, [0x3c, 0, 0]), (4, [0x3c, 0, 0])]);
    assert_eq!(numbers("Mem Loads"), [(10, [0xd0, 0, 0]), (4, [0xcd, 3, 0])]);
    assert_eq!(numbers("cpu_core/mem-loads,ldlat=30/u"), [(4, [0xcd, 30, 0])]);
    assert_eq!(numbers("cpu_core/event=0x1c2,edge/"), [(4, [1 << 32 | 1 << 18 | 0xc2, 0, 0])]);
    assert_eq!(numbers("cpu_atom/dTLB-load-misses/"), [(3, [10 << 32 | 0x1_0003, 0, 0])]);
    assert_eq!(numbers("SCHED:Sched_Switch"), [(2, [316, 0, 0])]);
    assert_eq!(numbers("mem:0x1000/2:w"), [(5, [0, 0x1000, 2])]);
    assert_eq!(resolve(&machine, "bubbles").unwrap().scale, 2.0);
}

#[test]
fn a_wrong_name_is_told_from_one_that_cannot_be_counted_here() {
    let (_root, machine) = hybrid();
    let bare = Machine { pmus: "/nonexistent".into(), tracing: Vec::new() };
    for (machine, name, kind, words) in [
        (&machine, "cylces", ErrorKind::InvalidArgument, "mean cycles?"),
        (&machine, "cache-miss", ErrorKind::InvalidArgument, "mean cache-misses?"),
        (&machine, "mem-laods", ErrorKind::InvalidArgument, "mean mem-loads?"),
        (&machine, "cpu_cor/event=1/", ErrorKind::InvalidArgument, "mean cpu_core?"),
        (&machine, "cpu_core/evnt=1/", ErrorKind::InvalidArgument, "mean event?"),
        (&machine, "cpu_atom/event=0x100/", ErrorKind::InvalidArgument, "8 bits"),
        (&machine, "sched:switch", ErrorKind::InvalidArgument, "mean sched:sched_switch?"),
        (&machine, "power/config=1/", ErrorKind::Unavailable, "whole socket"),
        (&bare, "cpu/event=0x3c/", ErrorKind::Unavailable, "passed through"),
        (&bare, "sched:sched_switch", ErrorKind::Unavailable, "mount it"),
    ] {
        let failure = resolve(machine, name).unwrap_err();
        assert_eq!(failure.kind(), kind, "{name}: {failure}");
        assert!(failure.to_string().contains(words), "{name}: {failure}");
    }
}
