//! `sluice bench` on good models.

use safetensors::Dtype;
use serde_json::{Value, json};

use crate::gguf_writer::{EVERY_KIND, write};
use crate::models::{Folder, MIXED, MIXED_MATRIX_BYTES, SHARDS, SMALL};
use crate::run::{Run, bench, sluice};

#[test]
fn the_json_has_its_fixed_keys_and_lists_what_was_skipped() {
    let folder = Folder::new();
    let report = bench(&folder.add_model(&MIXED), &["--batch", "3"]).report();
    assert_eq!(report["weight_bytes"], MIXED_MATRIX_BYTES);
    assert_eq!(report["matrices"], 4);
    assert_eq!(report["batch"], 3);
    assert!(report["link_gbps"].as_f64().unwrap() > 0.0);
    for pass in ["one_queue", "streamed", "transfer_only", "compute_only"] {
        assert!(report["seconds"][pass].as_f64().unwrap() > 0.0, "{pass}");
    }
    // Every row for one token and up to 64 for two more, in two kinds of pass.
    assert_eq!(report["values_checked"], ((33 + 67 + 5 + 1) + (33 + 64 + 5 + 1) * 2) * 2);
    let skipped = json!([
        {"name": "convolution", "reason": "3-dimensional", "is_matrix": false},
        {"name": "hollow", "reason": "empty", "is_matrix": false},
        {"name": "norm", "reason": "1-dimensional", "is_matrix": false},
        {"name": "quantized", "reason": "type I8", "is_matrix": false},
    ]);
    assert_eq!(report["skipped"], skipped);
}

#[test]
fn the_table_has_a_row_for_each_kind_of_pass() {
    let folder = Folder::new();
    let table = bench(&folder.add_model(&MIXED), &[]).text();
    for row in
        ["RAM", "one queue", "streamed", "transfer only", "compute only", "raw link", "Verified"]
    {
        assert!(table.lines().any(|line| line.starts_with(row)), "no {row} in:\n{table}");
    }
    assert!(table.contains("4 matrices") && table.contains("type I8: quantized"), "{table}");
}

#[test]
fn on_a_cpu_driver_only_the_json_has_ratios_of_speeds() {
    let folder = Folder::new();
    let (model, trace) = (folder.add_model(&MIXED), folder.path().join("trace.json"));
    let options = ["--device", "llvmpipe", "--trace", trace.to_str().unwrap()];
    let table = bench(&model, &options).text();
    assert!(table.contains("runs on the CPU") && !table.contains(" / "), "{table}");
    let report = bench(&model, &options).report();
    for key in ["overlap", "link_share", "tracing_slowdown"] {
        assert!(report[key].as_f64().unwrap() > 0.0, "{key}");
    }
}

#[test]
fn the_table_gives_the_experts_hit_rate() {
    let folder = Folder::new();
    let model = folder.path().join("m.gguf");
    std::fs::write(&model, write(&[("m.expert_used_count", 2)], &EVERY_KIND)).unwrap();
    // The demo passes --resident, and then the user's options.
    for (options, line) in [
        (&["--batch", "1"][..], "hit rate 0%; 0 hits, 4 sent"),
        (&["--batch", "1", "--resident", "--resident"], "hit rate 100%; 4 hits, 0 sent"),
    ] {
        let table = bench(&model, options).text();
        assert!(table.contains(line) && table.contains("of it for experts"), "{table}");
    }
}

#[test]
fn a_model_is_not_verified_while_matrices_of_it_did_not_run() {
    let folder = Folder::new();
    let model = folder.add_model(&[
        SMALL[0],
        ("up.qweight", Dtype::I32, &[2, 2]),
        ("mlp.experts.down", Dtype::F16, &[2, 2, 2]),
        ("position_ids", Dtype::I64, &[1, 4]),
    ]);
    let table = bench(&model, &[]).text();
    assert!(table.contains("only 1 of 3 matrices ran") && !table.contains("Verified"), "{table}");
    let report: Value = serde_json::from_str(&bench(&model, &["--json"]).text()).unwrap();
    let verdict = ["verified", "values_match", "matrices_skipped"].map(|key| &report[key]);
    assert_eq!(json!(verdict), json!([false, true, 2]));
}

#[test]
fn both_sources_verify_with_and_without_unified_memory() {
    let folder = Folder::new();
    let model = folder.add_model(&MIXED);
    for source in ["mapped", "pinned"] {
        for unified in ["on", "off"] {
            let mut command = bench(&model, &["--source", source]);
            let report = command.env("SLUICE_UNIFIED_MEMORY", unified).report();
            assert_eq!(report["source"], source);
            assert_eq!(report["ram_cache"].is_null(), source == "pinned");
            // In unified memory, shaders read pinned weights where they are.
            if (source, unified) != ("pinned", "on") {
                assert_eq!(report["bytes_per_pass"], MIXED_MATRIX_BYTES, "{source}, {unified}");
            }
        }
    }
}

#[test]
fn a_file_is_measured_once_the_ram_cache_holds_what_it_may() {
    let folder = Folder::new();
    let model = folder.add_model(&[("a", Dtype::F32, &[256, 512]), ("b", Dtype::F16, &[512, 512])]);
    // What it held, and the bytes that were sent from it and from elsewhere.
    let bytes_with = |ram| {
        let mut command = bench(&model, &["--batch", "1", "--ram", ram]);
        let report = command.env("SLUICE_RAM", "100K").report();
        let number = |key: &str| report[key].as_f64().unwrap();
        assert!(
            (number("link_share") * number("link_gbps") / number("upload_gbps") - 1.0).abs() < 1e-9
        );
        let found = |tier: &str| report["found_bytes"][tier].as_u64().unwrap();
        let held = report["ram_cache"]["cached_bytes"].as_u64().unwrap();
        (held, found("ram_cache"), found("page_cache") + found("disk"))
    };
    let [all, part, none] = ["1G", "512K", "off"].map(bytes_with);
    assert!(matches!(all, (0x10_0000, 1.., 0)), "{all:?}");
    assert!(matches!(part, (0x4_0000..=0x8_0000, 1.., 1..)), "{part:?}");
    assert!(matches!(none, (0, 0, 1..)), "{none:?}");
}

#[test]
fn a_pinned_matrix_beyond_a_third_of_the_budget_is_lent_like_a_smaller_one() {
    let folder = Folder::new();
    let model = folder.add_model(&[("w", Dtype::F32, &[256, 512])]);
    let sent = |budget| {
        let report = bench(&model, &["--source", "pinned", "--budget", budget]).report();
        report["bytes_per_pass"].as_u64().unwrap()
    };
    assert_eq!(sent("1M"), sent("3M"));
}

#[test]
fn weights_stay_resident_only_when_asked() {
    let folder = Folder::new();
    let model = folder.add_model(&MIXED);
    let streamed = bench(&model, &["--budget", "1M"]).report();
    assert_eq!(streamed["resident_bytes"], 0);
    assert_eq!(streamed["bytes_per_pass"], MIXED_MATRIX_BYTES);
    let resident = bench(&model, &["--budget", "1M", "--resident"]).report();
    assert!(resident["resident_bytes"].as_u64().unwrap() >= MIXED_MATRIX_BYTES);
    assert_eq!(resident["bytes_per_pass"], 0);
}

#[test]
fn a_budget_that_holds_only_the_largest_matrix_is_enough() {
    let folder = Folder::new();
    let report = bench(&folder.add_model(&MIXED), &["--budget", "5K"]).report();
    assert!((67 * 19 * 4..=5 << 10).contains(&report["ring_bytes"].as_u64().unwrap()));
}

#[test]
fn settings_are_read_as_people_type_them() {
    let folder = Folder::new();
    let model = folder.add_model(&SMALL);
    for size in ["512K", "512 KiB", "0.5m", "524288"] {
        let mut command = bench(&model, &["--budget", size, "--source", "Pinned"]);
        let report = command.env("SLUICE_STAGING", size).report();
        assert_eq!(report["budget_bytes"], 512 << 10, "{size}");
        assert_eq!(report["staging_bytes"], 512 << 10, "{size}");
    }
}

#[test]
fn a_folder_without_an_index_gives_all_its_shards() {
    let folder = Folder::sharded();
    folder.add("config.json", "{}");
    folder.add("._model-1-of-2.safetensors", "left by macOS");
    assert_eq!(bench(folder.path(), &[]).report()["weight_bytes"], MIXED_MATRIX_BYTES);
}

#[test]
fn an_index_picks_the_shards() {
    let folder = Folder::sharded();
    folder.add_model(&SMALL);
    for path in [folder.path(), &folder.add_index()] {
        assert_eq!(bench(path, &[]).report()["weight_bytes"], MIXED_MATRIX_BYTES);
    }
}

#[test]
fn with_no_model_weights_are_generated() {
    let report = sluice(&["bench", "--layers", "1", "--passes", "1", "--batch", "1"]).report();
    assert_eq!(report["matrices"], 7);
    assert!(report["model"].as_str().unwrap().starts_with("generated"));
}

#[test]
fn a_file_that_only_looks_like_a_variant_is_not_passed_over() {
    for names in [["model", "model.1"], ["llama-3", "llama-3.1-8b"]] {
        let folder = Folder::sharded();
        for (shard, name) in SHARDS.iter().zip(names) {
            let renamed = folder.path().join(format!("{name}.safetensors"));
            std::fs::rename(folder.path().join(shard), renamed).unwrap();
        }
        assert_eq!(bench(folder.path(), &[]).report()["weight_bytes"], MIXED_MATRIX_BYTES);
    }
}

#[test]
fn the_trace_flag_wins_over_its_variable() {
    let folder = Folder::sharded();
    let unwanted = folder.path().join("unwanted.json");
    bench(folder.path(), &["--trace", "off"]).env("SLUICE_TRACE", &unwanted).report();
    assert!(!unwanted.exists());
}
