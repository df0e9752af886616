//! Reports that users have stored. The files in `tests/reports` must never be changed.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use sluice::{
    ErrorKind, Perf, PerfConfig, ReportFormat, Result, Verdict, compare, report, report_comparison,
};

const FORMATS: [ReportFormat; 3] = [ReportFormat::Table, ReportFormat::Csv, ReportFormat::Json];

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/reports").join(name)
}

fn load_bytes(bytes: impl AsRef<[u8]>, region: Option<&str>) -> Result<Perf> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Perf::load(file.path(), region)
}

fn json(perf: &Perf) -> String {
    report(&[perf], ReportFormat::Json).unwrap()
}

fn with_tokens(events: &str, values: impl IntoIterator<Item = f64>) -> Perf {
    let mut config = PerfConfig::default();
    config.events = Some(events.to_owned());
    let mut perf = Perf::with_config(&config).unwrap();
    for tokens in values {
        perf.start().unwrap();
        perf.add("tokens", tokens).unwrap();
        perf.stop().unwrap();
    }
    perf
}

fn assert_includes(whole: &Value, part: &Value) {
    match part {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, it)| assert_includes(&whole[key], it))
        }
        Value::Array(items) => {
            assert_eq!(whole.as_array().map(Vec::len), Some(items.len()));
            items.iter().enumerate().for_each(|(index, it)| assert_includes(&whole[index], it));
        }
        _ => assert_eq!(whole, part),
    }
}

#[test]
fn every_version_opens_whole() {
    for file in ["unversioned.json", "version-1.json"].map(stored) {
        let report: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        for region in report["regions"].as_array().unwrap() {
            let perf = Perf::load(&file, region["name"].as_str()).unwrap();
            let again: Value = serde_json::from_str(&json(&perf)).unwrap();
            assert_includes(&again["regions"][0], region);
        }
    }
}

#[test]
fn a_loaded_region_answers_as_a_live_one_does() {
    let mut perf = Perf::load(&stored("unversioned.json"), Some(" Copy")).unwrap();
    assert_eq!(perf.counter("faults").unwrap().statistics().p90, 100.0);
    let refusal = perf.counter("PAPI_TOT_CYC").unwrap_err();
    assert!(refusal.kind() == ErrorKind::Unavailable && refusal.to_string().contains("PMU"));
    assert_eq!(
        compare(&perf, &perf, "duration_time", None).unwrap().verdict,
        Verdict::NoDifference
    );
    assert_eq!(perf.start().unwrap_err().kind(), ErrorKind::InvalidState);
}

#[test]
fn variants_of_one_benchmark_stay_paired() {
    let load = |name| Perf::load(&stored("version-1.json"), Some(name)).unwrap();
    let found = compare(&load("fifty"), &load("one more"), "page-faults", None).unwrap();
    assert_eq!((found.verdict, found.tolerance), (Verdict::Higher, 0.01));
}

#[test]
fn statistics_of_runs_beyond_the_kept_ones_survive() {
    let perf = with_tokens("", (0..70_000).map(f64::from));
    let loaded = load_bytes(json(&perf), None).unwrap();
    let [before, after] = [&perf, &loaded].map(|perf| perf.counter("tokens").unwrap().statistics());
    assert_eq!((after, after.count), (before, 70_000));
    let found = compare(&perf, &loaded, "tokens", None).unwrap();
    assert_eq!((found.note, found.baseline), (Some("of the first 65,536 runs"), 32_767.5));
}

#[test]
fn a_change_is_told_from_drift() {
    let runs = |scale: f64| with_tokens("", (0..50).map(|run| scale * f64::from(1000 + run % 7)));
    let saved = load_bytes(json(&runs(1.0)), None).unwrap();
    for (scale, tolerance, verdict) in [
        (1.03, None, Verdict::NoDifference),
        (1.03, Some(0.01), Verdict::Higher),
        (1.1, None, Verdict::Higher),
        (0.9, None, Verdict::Lower),
    ] {
        let found = compare(&saved, &runs(scale), "tokens", tolerance).unwrap();
        assert!(found.verdict == verdict && (found.low..=found.high).contains(&scale), "{found:?}");
    }
}

/// A variant of a benchmark that moves a gigabyte in each call.
fn variant(seconds: impl Iterator<Item = f64>) -> Perf {
    let seconds: Vec<_> = seconds.collect();
    let counter = |name, value: fn(&f64) -> f64| {
        let values: Vec<_> = seconds.iter().map(value).collect();
        json!({
            "name": name, "count": values.len(), "values": values,
            "counted_share": 1, "user_only": false
        })
    };
    let counters = [
        counter("duration_time", |&it| it),
        counter("bytes", |_| 1e9),
        counter("GB/s", |it| 1.0 / it),
    ];
    let region = json!({
        "name": "variant", "runs": seconds.len(), "bench": {"id": 1, "calls": 1}, "counters": counters
    });
    load_bytes(json!({"regions": [region]}).to_string(), None).unwrap()
}

#[test]
fn a_cost_that_most_runs_lack_is_not_missed() {
    let steady = variant((0..400).map(|_| 1.0));
    let flushing = variant((0..400).map(|run| if run % 10 == 0 { 15.5 } else { 0.5 }));
    let time = compare(&steady, &flushing, "duration_time", None).unwrap();
    assert_eq!((time.verdict, time.ratio, time.candidate), (Verdict::Higher, 2.0, 2.0));
    let rate = compare(&steady, &flushing, "GB/s", None).unwrap();
    assert!(rate.verdict == Verdict::Lower && (rate.ratio - 0.5).abs() < 1e-9, "{rate:?}");
    for format in FORMATS {
        let text = report_comparison(&[&steady, &flushing], None, format).unwrap();
        assert_eq!(text.matches("of summed rounds").count(), 2, "{text}");
    }
}

/// One run in ten waits for twenty times its length, as on a busy machine.
#[test]
fn interruptions_do_not_pass_for_such_a_cost() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut busy = |seconds: f64| {
        let mut pause = || if random.u8(..10) == 0 { 20.0 } else { 0.02 * random.f64() };
        variant((0..400).map(|_| seconds * (1.0 + pause())))
    };
    let mut wrong = 0;
    for _ in 0..30 {
        let baseline = busy(1.0);
        for (seconds, right) in [(1.0, Verdict::NoDifference), (1.05, Verdict::Higher)] {
            let found = compare(&baseline, &busy(seconds), "duration_time", None).unwrap();
            wrong += u32::from(found.verdict != right);
        }
    }
    assert!(wrong <= 1, "{wrong} of 60 verdicts are wrong");
}

#[test]
fn unlike_or_few_runs_are_not_compared() {
    let saved = Perf::load(&stored("unversioned.json"), Some("copy")).unwrap();
    let negative = with_tokens("", [-1.0; 9]);
    for (baseline, candidate, name, cause) in [
        (&saved, &with_tokens("", [1.0; 2]), "duration_time", "12 and 2 runs are too few"),
        (&saved, &negative, "page-faults", "in the candidate: page-faults was not asked for"),
        (&negative, &negative, "tokens", "below 0"),
    ] {
        let message = compare(baseline, candidate, name, None).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    let text = json(&saved);
    for (from, to, cause) in [
        ("\"page-faults\"", "\"page-faults:u\"", "the other page-faults:u"),
        ("\"user_only\": false", "\"user_only\": true", "kernel mode"),
    ] {
        let other = load_bytes(text.replace(from, to), None).unwrap();
        let message = compare(&saved, &other, "page-faults", None).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved_or_says_what_is_wrong() {
    let text = std::fs::read_to_string(stored("unversioned.json")).unwrap();
    let from_windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    let [clean, windows] = [&text, &from_windows].map(|it| load_bytes(it, Some("größe")).unwrap());
    assert_eq!(json(&clean), json(&windows));

    let utf16: Vec<_> = from_windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let edited = |from, to| text.replacen(from, to, 1).into_bytes();
    for (bytes, region, cause) in [
        (utf16, Some("copy"), "UTF-16"),
        (Vec::new(), None, "not a JSON report"),
        (b"[1]".into(), None, "no regions"),
        (text[..500].into(), Some("copy"), "EOF"),
        (edited("{", "{\"version\": 2,"), Some("copy"), "version 2"),
        (edited("\"values\"", "\"other\""), Some("copy"), "missing or damaged"),
        (
            edited("\"values\": [\n            ", "\"values\": [-"),
            Some("copy"),
            "missing or damaged",
        ),
        (edited("duration_time", "other"), Some("copy"), "duration_time"),
        (edited("größe", "copy"), Some("copy"), "2 of its regions"),
        (text.clone().into(), Some("cpoy"), "did you mean copy?"),
        (text.clone().into(), None, "2 regions"),
    ] {
        let message = load_bytes(bytes, region).err().unwrap().to_string();
        assert!(message.contains(cause), "{message}");
    }
    assert_eq!(Perf::load(&stored("absent.json"), None).err().unwrap().kind(), ErrorKind::Io);
    assert!(Perf::load(Path::new("/dev/zero"), None).is_err());
}

#[test]
fn damaged_figures_are_refused_with_the_cause() {
    let whole: Value =
        serde_json::from_slice(&std::fs::read(stored("version-1.json")).unwrap()).unwrap();
    let refusal = |edits: &[(&str, Value)]| {
        let mut report = whole.clone();
        for (place, value) in edits {
            *report["regions"][0].pointer_mut(place).unwrap() = value.clone();
        }
        load_bytes(report.to_string(), Some("fifty")).err().unwrap().to_string()
    };
    for (place, value, cause) in [
        ("/counters/1/values", json!([50, 50]), "2 values for a count of 10"),
        ("/counters/1/count", json!(11), "count is 11, in 10 runs"),
        ("/counters/1/mean", json!(-1), "its mean is -1.0, outside min 50.0 and max 50.0"),
        ("/counters/1/median", json!(51), "its median is 51"),
        ("/counters/1/p99", json!(51), "its p99 is 51"),
        ("/counters/1/stdev", json!(-1), "stdev is below 0"),
        ("/counters/0/counted_share", json!(-4), "counted_share is -4"),
        ("/bench/calls", json!(0), "0 calls"),
    ] {
        let message = refusal(&[(place, value)]);
        assert!(message.contains(cause), "{message}");
    }
    let message = refusal(&["/counters/0/min", "/counters/0/values/3"].map(|at| (at, Value::Null)));
    assert!(message.contains("a value is null"), "{message}");
}

#[test]
fn rounding_and_overflow_are_no_damage() {
    let neighbours = (0..2000).map(|run| if run % 700 == 0 { 0.1_f64.next_up() } else { 0.1 });
    let mut overflowed = with_tokens("", [1.0, f64::MAX, f64::MIN]);
    overflowed.start().unwrap();
    (0..2).for_each(|_| overflowed.add("tokens", f64::MAX).unwrap());
    overflowed.stop().unwrap();
    for perf in [with_tokens("", neighbours), overflowed] {
        load_bytes(json(&perf), None).unwrap();
    }
}

/// Five runs of a second, in which each of these counters is 1.
fn with_counters(names: &[&str]) -> Value {
    let counter = |name| json!({"name": name, "count": 5, "values": [1, 1, 1, 1, 1], "counted_share": 1, "user_only": false});
    let counters: Vec<_> = ["duration_time"].iter().chain(names).map(counter).collect();
    json!({"regions": [{"name": "region", "runs": 5, "counters": counters}]})
}

#[test]
fn rates_of_different_modes_are_not_compared() {
    let load = |names| load_bytes(with_counters(names).to_string(), None).unwrap();
    let whole = load(&["instructions", "cycles", "ipc"]);
    let user = load(&["instructions:u", "cycles:u", "ipc:u"]);
    let unversioned = load(&["instructions:u", "cycles:u", "ipc"]);
    compare(&user, &unversioned, "ipc", None).unwrap();
    for other in [&user, &unversioned] {
        let message = compare(&whole, other, "ipc", None).unwrap_err().to_string();
        assert!(message.contains("the other ipc:u"), "{message}");
    }

    let [whole, user] = ["page-faults", "page-faults:u"].map(|event| {
        let mut perf = with_tokens(event, []);
        perf.define_rate("faults/s", "page-faults", "duration_time", 1.0).unwrap();
        (0..5).try_for_each(|_| perf.start().and_then(|()| perf.stop())).unwrap();
        perf
    });
    // The kernel may refuse some modes, which is a reason of its own.
    if [&whole, &user].iter().all(|it| it.measurement("faults/s").is_ok_and(|it| !it.is_user_only))
    {
        let message = compare(&whole, &user, "faults/s", None).unwrap_err().to_string();
        assert!(message.contains("page-faults:u / duration_time on the other"), "{message}");
    }
}

#[test]
fn a_comparison_gives_meanings_and_the_reason_for_each_gap() {
    let mut file = with_counters(&["cache-misses", "cycles"]);
    let counters = &mut file["regions"][0]["counters"];
    counters[1]["meaning"] = json!("misses in L2");
    counters[2] = json!({"name": "cycles", "count": 0, "unavailable": "there is no PMU"});
    let perf = load_bytes(file.to_string(), None).unwrap();
    for format in FORMATS {
        let text = report_comparison(&[&perf, &perf], None, format).unwrap();
        for words in ["misses in L2", "cycles", "there is no PMU"] {
            assert_eq!(text.matches(words).count(), 1, "{text}");
        }
    }
}

#[test]
fn a_call_of_about_one_cycle_is_pointed_out() {
    let [removed, kept] = [0.3e-9, 1.5e-9].map(|seconds| variant([seconds; 10].into_iter()));
    for format in FORMATS {
        let text = report(&[&removed, &kept], format).unwrap();
        assert_eq!(text.matches("may have removed the work").count(), 1, "{text}");
        let text = report_comparison(&[&kept, &kept, &removed], None, format).unwrap();
        assert_eq!(text.matches("the candidate takes about one cycle").count(), 1, "{text}");
    }
}

#[test]
fn a_report_says_whether_the_link_the_gpu_or_the_cpu_was_the_limit() {
    for (link, gpu, hosts, limit) in [
        (0.9, 0.4, 0.0, "The link was the limit: copies ran 90% of the time, kernels 40%"),
        (0.3, 0.6, 0.0, "The GPU was the limit"),
        (0.2, 0.1, 0.0, "The CPU was the limit"),
        (0.2, 0.1, 0.7, "The GPU was the limit"),
    ] {
        let counter = |(name, seconds): (&str, f64)| {
            json!({
                "name": name, "count": 1, "values": [seconds], "counted_share": 1, "user_only": false
            })
        };
        let times = [("duration_time", 1.0), ("gpu-transfer-time", link)].into_iter();
        let times = times.chain([("gpu-compute-time", gpu), ("host-gpu-time", hosts)]);
        let counters: Vec<_> = times.map(counter).collect();
        let file = json!({"regions": [{"name": "pass", "runs": 1, "counters": counters}]});
        let perf = load_bytes(file.to_string(), None).unwrap();
        let table = report(&[&perf], ReportFormat::Table).unwrap();
        assert!(table.contains(limit), "{table}");
    }
}
