//! Reports that users have stored. The files in `tests/reports` must never be changed.

use std::path::{Path, PathBuf};

use serde_json::Value;
use sluice::{
    ErrorKind, Perf, PerfConfig, ReportFormat, Result, Verdict, compare, report, report_comparison,
};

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
        serde_json::json!({
            "name": name, "count": values.len(), "values": values,
            "counted_share": 1, "user_only": false
        })
    };
    let counters = [
        counter("duration_time", |&it| it),
        counter("bytes", |_| 1e9),
        counter("GB/s", |it| 1.0 / it),
    ];
    let region = serde_json::json!({
        "name": "variant", "runs": seconds.len(), "bench": {"id": 1, "calls": 1}, "counters": counters
    });
    load_bytes(serde_json::json!({"regions": [region]}).to_string(), None).unwrap()
}

#[test]
fn a_cost_that_most_runs_lack_is_not_missed() {
    let steady = variant((0..400).map(|_| 1.0));
    let flushing = variant((0..400).map(|run| if run % 10 == 0 { 15.5 } else { 0.5 }));
    let time = compare(&steady, &flushing, "duration_time", None).unwrap();
    assert_eq!((time.verdict, time.ratio, time.candidate), (Verdict::Higher, 2.0, 2.0));
    let rate = compare(&steady, &flushing, "GB/s", None).unwrap();
    assert!(rate.verdict == Verdict::Lower && (rate.ratio - 0.5).abs() < 1e-9, "{rate:?}");
    for format in [ReportFormat::Table, ReportFormat::Csv, ReportFormat::Json] {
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
fn a_report_says_whether_the_link_the_gpu_or_the_cpu_was_the_limit() {
    for (link, gpu, hosts, limit) in [
        (0.9, 0.4, 0.0, "The link was the limit: copies ran 90% of the time, kernels 40%"),
        (0.3, 0.6, 0.0, "The GPU was the limit"),
        (0.2, 0.1, 0.0, "The CPU was the limit"),
        (0.2, 0.1, 0.7, "The GPU was the limit"),
    ] {
        let counter = |(name, seconds): (&str, f64)| {
            serde_json::json!({
                "name": name, "count": 1, "values": [seconds], "counted_share": 1, "user_only": false
            })
        };
        let times = [("duration_time", 1.0), ("gpu-transfer-time", link)].into_iter();
        let times = times.chain([("gpu-compute-time", gpu), ("host-gpu-time", hosts)]);
        let counters: Vec<_> = times.map(counter).collect();
        let file =
            serde_json::json!({"regions": [{"name": "pass", "runs": 1, "counters": counters}]});
        let perf = load_bytes(file.to_string(), None).unwrap();
        let table = report(&[&perf], ReportFormat::Table).unwrap();
        assert!(table.contains(limit), "{table}");
    }
}
