//! The names of a handle's events, values and rates.

use sluice::{ErrorKind, Perf};

fn run_adding(perf: &mut Perf, values: &[&str]) {
    perf.start().unwrap();
    values.iter().for_each(|name| perf.add(name, 6.0).unwrap());
    perf.stop().unwrap();
}

#[test]
fn rates_with_a_slash_may_be_listed_as_events() {
    let mut perf = Perf::new(Some("GB/s, Upload-gb/s ,page-faults")).unwrap();
    run_adding(&mut perf, &["bytes"]);
    assert_eq!(perf.counter("upload-GB/s").unwrap().values(), [0.0]);
    assert!(perf.counter("GB/s").unwrap().mean() > 0.0);
}

#[test]
fn a_rates_term_may_be_a_later_value_but_not_a_misspelt_event() {
    let mut perf = Perf::new(Some("page-faults")).unwrap();
    for (term, hint) in [("page-fualts", "mean page-faults?"), ("time", "mean duration_time?")] {
        let refusal = perf.define_rate("rate", "tokens", term, 1.0).unwrap_err();
        assert!(refusal.to_string().contains(hint), "{refusal}");
    }
    assert_eq!(
        perf.define_rate("rate", "tokens", "cycles", 1.0).unwrap_err().kind(),
        ErrorKind::NotEnabled
    );
    perf.define_rate("rate", "tokens", "read", 0.5).unwrap();
    run_adding(&mut perf, &["tokens", "read"]);
    assert_eq!(perf.counter("rate").unwrap().values(), [0.5]);
}

#[test]
fn a_label_may_not_hide_another_event() {
    for events in ["cpu/event=1,name=cycles/", "cpu/event=1,name=a/,cpu/event=2,name=a/"] {
        assert!(Perf::new(Some(events)).err().unwrap().to_string().contains("another event's"));
    }
}
