//! `sluice info` and `sluice events`.

use crate::run::{Run, sluice};

#[track_caller]
fn field<'a>(text: &'a str, label: &str) -> &'a str {
    let value = text.lines().find_map(|line| line.trim_start().strip_prefix(label));
    value.unwrap_or_else(|| panic!("no {label} in:\n{text}")).trim()
}

#[test]
fn it_shows_the_choices_the_memory_and_the_counters() {
    let text = sluice(&["info"]).text();
    assert!(field(&text, "transfer queue").starts_with("family "));
    assert!(!field(&text, "because").is_empty());
    assert!(text.contains("Memory types") && text.contains("device local"), "{text}");
    for event in sluice::BASIC_EVENTS {
        let state = field(&text, event);
        assert!(state == "works" || state.starts_with("cannot be counted: "), "{event}: {state}");
    }
}

#[test]
fn it_says_who_chose_the_queue() {
    let by_variable = sluice(&["info"]).env("SLUICE_TRANSFER_QUEUE", "COMPUTE").text();
    assert!(field(&by_variable, "because").contains("SLUICE_TRANSFER_QUEUE"));

    let mut command = sluice(&["info", "--transfer-queue", "compute", "--workers", "1"]);
    let by_flag = command.env("SLUICE_TRANSFER_QUEUE", "dedicated").text();
    assert!(field(&by_flag, "transfer queue").ends_with("(compute)"));
    assert!(field(&by_flag, "workers").starts_with("1,"));
}

#[test]
fn with_no_driver_it_fails_but_still_shows_the_counters() {
    let text = sluice(&["info"]).without_driver().fails(1, &["no Vulkan"]);
    assert!(!field(&text, "page-faults").is_empty());
}

#[test]
fn events_are_listed_by_whether_they_can_be_counted() {
    let text = sluice(&["events", "FAULTS"]).without_driver().text();
    assert!(text.starts_with("Can be counted\n") && !text.contains("cycles"), "{text}");
    assert_eq!(field(&text, "page-faults"), "software");
    sluice(&["events", "bicycles"]).fails(1, &["no event", "bicycles"]);
}
