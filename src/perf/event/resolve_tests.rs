//! Names on made-up machines.

use super::cpu::Cpu;
use super::{Event, Machine, Pool, Recipe};
use crate::{ErrorKind, Result};

fn bare(cpu: Cpu) -> Machine {
    Machine { pmus: "/nonexistent".into(), tracing: Vec::new(), cpu, libpfm: || None }
}

fn hybrid() -> (tempfile::TempDir, Machine) {
    with_sysfs(&[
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
    ])
}

fn with_sysfs(files: &[(&str, &str)]) -> (tempfile::TempDir, Machine) {
    let root = tempfile::tempdir().unwrap();
    for (file, text) in files {
        let path = root.path().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, format!("{text}\n")).unwrap();
    }
    let (pmus, tracing) = (root.path().into(), vec![root.path().join("tracing")]);
    (root, Machine { pmus, tracing, ..bare(Cpu::Intel) })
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
    let bare = bare(Cpu::Other);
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
        (&bare, "PAPI_TOT_CYK", ErrorKind::InvalidArgument, "mean PAPI_TOT_CYC?"),
        (&bare, "PAPI_L3_TCM", ErrorKind::Unavailable, "no event of this CPU"),
        (&machine, "PAPI_L3_LDM", ErrorKind::Unavailable, "install libpfm4"),
        // These are PAPI's own, a letter or two from ones that Sluice has.
        (&machine, "PAPI_L1_TCM", ErrorKind::Unavailable, "no event of this CPU"),
        (&machine, "papi_fp_ins", ErrorKind::Unavailable, "no event of this CPU"),
        (&bare, "topdown-be-bound", ErrorKind::Unavailable, "lacks that top-down metric"),
        (&bare, "slots", ErrorKind::Unavailable, "lacks that top-down metric"),
        (&bare, "topdown-retring", ErrorKind::InvalidArgument, "mean topdown-retiring?"),
        (&bare, "MEM_LOAD_RETIRED.L3_MISS", ErrorKind::Unavailable, "install libpfm4"),
        (&bare, "MEM_LOAD_RETIRED:L3_MISS", ErrorKind::Unavailable, "install libpfm4"),
        (&machine, "UOPS_ISSUED.ANY:i", ErrorKind::Unavailable, "install libpfm4"),
        (&machine, "UOPS_ISSUED:ANY:i", ErrorKind::InvalidArgument, "install libpfm4"),
        (&machine, "sched:sched_switch:p", ErrorKind::InvalidArgument, "not :p"),
        (&bare, "cache.misses", ErrorKind::InvalidArgument, "mean cache-misses?"),
    ] {
        let failure = resolve(machine, name).unwrap_err();
        assert_eq!(failure.kind(), kind, "{name}: {failure}");
        assert!(failure.to_string().contains(words), "{name}: {failure}");
    }
}

#[test]
fn a_name_that_is_near_to_none_gets_no_suggestion() {
    for name in ["PAPI_XYZZY", "flops", "RETIRED_UOPS", "zzz"] {
        let message = resolve(&bare(Cpu::Other), name).unwrap_err().to_string();
        assert!(message.contains("no event") && !message.contains("mean"), "{message}");
    }
}

#[test]
fn a_name_comes_with_what_it_counts_on_this_make_of_cpu() {
    let meaning = |cpu, name| resolve(&bare(cpu), name).unwrap().meaning.unwrap_or_default();
    assert_eq!(meaning(Cpu::Zen, "cache-misses:u"), "misses in L2");
    assert_eq!(meaning(Cpu::Intel, "cache-misses"), "misses in the last-level cache");
    assert!(meaning(Cpu::Zen, "dTLB-loads").starts_with("lookups in the L2 TLB"));
    assert_eq!(meaning(Cpu::Zen, "PAPI_L2_TCM"), "cache-misses: misses in L2");
    assert!(meaning(Cpu::Intel, "papi_l3_tcm").starts_with("cache-misses"));
    assert_eq!(meaning(Cpu::Zen, "PAPI_TOT_CYC"), "");
}

#[test]
fn intels_fixed_counters_fall_back_to_generic_events() {
    let machine = bare(Cpu::Intel);
    for (name, generic) in [
        ("CPU_CLK_UNHALTED.THREAD", "cycles"),
        ("INST_RETIRED.ANY", "instructions"),
        ("CPU_CLK_UNHALTED.REF_TSC", "ref-cycles"),
    ] {
        let [found, right] = [name, generic].map(|name| resolve(&machine, name).unwrap());
        assert_eq!((found.parts, found.meaning.as_deref()), (right.parts, Some(generic)));
    }
}

/// The files are as Linux publishes them for Alder Lake, whose large cores have Ice Lake's register
/// and whose small ones count the same names in ordinary counters.
#[test]
fn top_down_metrics_follow_slots_on_the_cores_that_have_it() {
    let (_root, machine) = with_sysfs(&[
        ("cpu_atom/type", "10"),
        ("cpu_atom/cpus", "16-23"),
        ("cpu_atom/format/event", "config:0-7"),
        ("cpu_atom/format/umask", "config:8-15"),
        ("cpu_atom/events/topdown-retiring", "event=0xc2,umask=0x0"),
        ("cpu_core/type", "4"),
        ("cpu_core/cpus", "0-15"),
        ("cpu_core/format/event", "config:0-7"),
        ("cpu_core/format/umask", "config:8-15"),
        ("cpu_core/events/ref-cycles", "event=0x00,umask=0x03"),
        ("cpu_core/events/slots", "event=0x00,umask=0x4"),
        ("cpu_core/events/topdown-retiring", "event=0x00,umask=0x80"),
        ("cpu_core/events/topdown-mem-bound", "event=0x00,umask=0x87"),
    ]);
    let places = |name| -> Vec<_> {
        let parts = resolve(&machine, name).unwrap().parts;
        parts.iter().map(|part| (part.config[0], part.pool, part.leader)).collect()
    };
    let metric = |config| (config, Pool::TopDown(4), Some(0x400));
    assert_eq!(places("topdown-retiring"), [(0xc2, Pool::KindOfCore(10), None), metric(0x8000)]);
    assert_eq!(places("topdown-mem-bound"), [metric(0x8700)]);
    assert_eq!(places("slots"), [metric(0x400)]);
    assert_eq!(places("r8100"), [(0x8100, Pool::KindOfCore(10), None), metric(0x8100)]);
    assert_eq!(places("cpu_core/ref-cycles/"), [(0x300, Pool::KindOfCore(4), None)]);
}
