//! The parser, on known spellings and on seeded random ones.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Event, Generic, Modes, TOTALS, Target, generic_events, split_list};

fn canonical(name: &str) -> String {
    Event::parse(name).unwrap().to_string()
}

#[test]
fn generic_names_give_the_kernels_numbers() {
    for (name, generic) in [
        (" CPU-Cycles ", Generic::Hardware(0)),
        ("branch misses", Generic::Hardware(5)),
        ("branch-load-misses", Generic::Cache(0x1_0005)),
        ("cs", Generic::Software(3)),
        ("cgroup_switches", Generic::Software(11)),
        ("dTLB-load-misses", Generic::Cache(0x1_0003)),
        ("l1d-misses", Generic::Cache(0x1_0000)),
        ("LLC-stores", Generic::Cache(0x0102)),
    ] {
        assert_eq!(Event::parse(name).unwrap().target, Target::Generic(generic), "{name}");
    }
}

#[test]
fn short_forms_have_perfs_defaults() {
    assert_eq!(canonical("mem:4096"), "mem:0x1000/4:rw");
    assert_eq!(canonical("mem:0x10:u"), "mem:0x10/4:rw:u");
    assert_eq!(canonical("cpu/event=60,edge,name=x/ku"), "cpu/event=0x3c,edge/:uk");
    assert_eq!(canonical("R0x1C2:U"), "r01c2:u");
}

#[test]
fn a_vendors_fields_are_neither_a_tracepoint_nor_modifiers() {
    for name in ["uops_issued.any:i", "uops_issued:any:i", "uops_issued:any:c=1:e"] {
        for typed in [name.to_owned(), format!("{name}:u")] {
            assert_eq!(Event::parse(&typed).unwrap().target, Target::Alias(name.to_owned()));
            assert_eq!(canonical(&typed), typed);
        }
    }
    let tracepoint = Event::parse("sched:sched_switch:k").unwrap();
    assert!(matches!(tracepoint.target, Target::Tracepoint { .. }));
}

#[test]
fn a_list_splits_outside_terms_and_hands_modifiers_down() {
    let items = split_list(" ,{cycles, cpu/a=1,b/}:u,mem:0x8/8:w,,cs").unwrap();
    assert_eq!(items, ["cycles:u", "cpu/a=1,b/:u", "mem:0x8/8:w", "cs"]);
    assert!(split_list("{cycles,cs").unwrap_err().to_string().contains("closing brace"));
}

#[test]
fn a_malformed_event_is_named_with_its_fault() {
    for (name, fault) in [
        ("cycles:p", "not :p"),
        ("cycles:", "modifiers"),
        ("wait-time:u", "no modifier"),
        ("cpu/event=1", "closing slash"),
        ("cpu//", "spelled like"),
        ("cpu/event=zz/", "not a number"),
        ("r11112222333344445", "64 bits"),
        ("mem:", "spelled like"),
        ("mem:0x10/3", "1, 2, 4 or 8"),
        ("mem:0x10:rx", "access"),
        ("../x:y", "closing slash"),
        ("sched:sched_*", "tracepoint"),
    ] {
        let message = Event::parse(name).unwrap_err().to_string();
        assert!(message.contains(name) && message.contains(fault), "{message}");
    }
}

fn events() -> impl Strategy<Value = Event> {
    // No name of the kernel's starts so, and no modifier.
    let word = || "q[a-z0-9_]{0,6}";
    let generics: Vec<_> = generic_events().map(Target::Generic).collect();
    let terms = prop::collection::vec((word(), any::<Option<u64>>()), 1..4);
    let breakpoint = |(address, power, access): (u64, u32, u32)| Target::Breakpoint {
        address,
        length: 1 << power,
        access,
    };
    let target = prop_oneof![
        prop::sample::select(generics),
        any::<u64>().prop_map(Target::Raw),
        (word(), terms).prop_map(|(pmu, terms)| Target::Pmu { pmu, terms }),
        (any::<u64>(), 0..4u32, 1..5u32).prop_map(breakpoint),
        (word(), word()).prop_map(|(group, name)| Target::Tracepoint { group, name }),
        word().prop_map(Target::Alias),
    ];
    let modes = any::<[bool; 3]>().prop_map(|[user, kernel, hypervisor]| {
        (user || kernel || hypervisor).then_some(Modes { user, kernel, hypervisor })
    });
    let own: Vec<_> = TOTALS.iter().map(|&(_, total)| (Target::Total(total), None)).collect();
    prop_oneof![9 => (target, modes), 1 => prop::sample::select(own)]
        .prop_map(|(target, modes)| Event { target, modes, label: None })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(5), ..Default::default() })]

    #[test]
    fn a_list_reads_back_in_any_case_and_spacing(
        events in prop::collection::vec(events(), 0..5),
        seed: u64,
    ) {
        let list = events.iter().map(Event::to_string).collect::<Vec<_>>().join(",");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut retype = |c: char| {
            let space = ["", "", "", " ", "\t", "\r\n", "\u{a0}"][random.usize(..7)];
            format!("{space}{}", if random.bool() { c.to_ascii_uppercase() } else { c })
        };
        let typed: String = list.chars().map(&mut retype).collect();
        let read: Vec<_> = split_list(&typed)?.iter().map(|item| Event::parse(item).unwrap()).collect();
        prop_assert_eq!(read, events);
    }

    #[test]
    fn any_text_is_refused_by_name_or_has_a_stable_spelling(
        text in "(mem:|cpu/|cycles|0x|r|cs|[ukxw19é:/=,{} -]){0,9}",
    ) {
        for item in split_list(&text).unwrap_or_default() {
            match Event::parse(&item) {
                Ok(event) => prop_assert!(Event::parse(&event.to_string())?.is_same_as(&event)),
                Err(cause) => prop_assert!(cause.to_string().contains(&item)),
            }
        }
    }
}
