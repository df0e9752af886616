//! `sluice bench` on GGUF files.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::gguf_writer::{EVERY_KIND, Tensor, write};
use crate::run::{Run, bench};

const USED: (&str, u32) = ("m.expert_used_count", 2);
const EXPERT_BYTES: u64 = 6 * 144 + 7 * 17;

fn save(folder: &tempfile::TempDir, name: &str, bytes: &[u8]) -> PathBuf {
    let path = folder.path().join(name);
    std::fs::write(&path, bytes).map(|()| path).unwrap()
}

#[test]
fn every_type_verifies_and_the_rest_is_listed() {
    let folder = tempfile::tempdir().unwrap();
    let model = save(&folder, "m.gguf", &write(&[USED], &EVERY_KIND));
    // The last budget is less than the output matrix, and holds two experts.
    for options in [&["--batch", "1"][..], &["--batch", "70"], &["--batch", "9", "--budget", "4K"]]
    {
        let report = bench(&model, options).report();
        assert_eq!(report["matrices"], 7);
        let skipped = report["skipped"].as_array().unwrap().iter();
        let reasons: Vec<_> = skipped.map(|skipped| skipped["reason"].as_str().unwrap()).collect();
        let expected = ["a row lookup", "1-dimensional", "a bias", "3-dimensional"];
        assert_eq!(reasons, expected);
    }
}

#[test]
fn a_matrix_that_cannot_run_is_named_and_leaves_the_model_unverified() {
    let folder = tempfile::tempdir().unwrap();
    let lacking: [(Tensor, &str); 8] = [
        (("a", 19, &[256, 2]), "type IQ1_S"),
        (("b", 35, &[256, 2]), "type TQ2_0"),
        (("c", 41, &[128, 16]), "type Q1_0"),
        (("d", 42, &[64, 16]), "type Q2_0"),
        (("e", 43, &[32, 3]), "type F8_E4M3"),
        (("f", 99, &[7, 3]), "type number 99"),
        (("attn_k_b.weight", 1, &[2, 2, 2]), "3-dimensional"),
        (("up_exps.weight", 1, &[2, 2, 2]), "experts, with no one expert_used_count"),
    ];
    let tensors = [&EVERY_KIND[1..3], &lacking.map(|(tensor, _)| tensor)].concat();
    let model = save(&folder, "m.gguf", &write(&[], &tensors));
    let report: Value = serde_json::from_str(&bench(&model, &["--json"]).text()).unwrap();
    let skipped = lacking
        .map(|((name, ..), reason)| json!({"name": name, "reason": reason, "is_matrix": true}));
    assert_eq!(report["skipped"].as_array().unwrap()[1..], skipped);
    assert!(report["verified"] == false && report["matrices_skipped"] == 8);

    // The size of a known type shows a download that stopped early.
    for (tensor, _) in &lacking[..5] {
        let file = write(&[], &[EVERY_KIND[1], *tensor]);
        bench(&save(&folder, "m.gguf", &file), &[]).without_driver().fails(1, &["no Vulkan"]);
        bench(&save(&folder, "m.gguf", &file[..file.len() - 1]), &[]).fails(1, &["cut off"]);
    }
}

#[test]
fn a_merged_file_may_keep_a_stale_count_of_tensors() {
    let folder = tempfile::tempdir().unwrap();
    for parts in [0, 1] {
        let settings = [("split.no", 0), ("split.count", parts), ("split.tensors.count", 99), USED];
        let model = save(&folder, "m.gguf", &write(&settings, &EVERY_KIND));
        assert_eq!(bench(&model, &[]).report()["matrices"], 7);
    }
}

#[test]
fn only_the_experts_in_use_are_sent_and_resident_ones_are_hits() {
    let folder = tempfile::tempdir().unwrap();
    let model = save(&folder, "m.gguf", &write(&[USED], &EVERY_KIND));
    let counts = |report: Value| {
        ["hits", "misses", "sent_bytes", "saved_bytes"].map(|key| report["experts"][key].clone())
    };
    let streamed = counts(bench(&model, &["--batch", "1"]).report());
    assert_eq!(streamed, [0, 4, 2 * EXPERT_BYTES, 14 * EXPERT_BYTES].map(|n| json!(n)));
    let resident = counts(bench(&model, &["--batch", "1", "--resident"]).report());
    assert_eq!(resident, [4, 0, 0, 16 * EXPERT_BYTES].map(|n| json!(n)));
}

#[test]
fn a_split_model_opens_from_any_part_or_its_folder() {
    let folder = tempfile::tempdir().unwrap();
    let part = |number: u32, tensors: &[Tensor]| {
        let settings =
            [("split.no", number), ("split.count", 2), ("split.tensors.count", 11), USED];
        write(&settings[..if number == 0 { 4 } else { 3 }], tensors)
    };
    let first = save(&folder, "m-00001-of-00002.gguf", &part(0, &EVERY_KIND[..5]));
    bench(&first, &[]).fails(1, &["m-00002-of-00002.gguf", "part 2 of 2 is missing"]);
    let second = save(&folder, "m-00002-of-00002.gguf", &part(1, &EVERY_KIND[5..]));
    for path in [&first, &second, folder.path()] {
        assert_eq!(bench(path, &[]).report()["matrices"], 7);
    }
    save(&folder, "m-00002-of-00002.gguf", &part(1, &EVERY_KIND[6..]));
    bench(&first, &[]).fails(1, &["10 tensors, and should have 11"]);
    std::fs::copy(&first, &second).unwrap();
    bench(&first, &[]).fails(1, &["not part 2 of 2"]);
    bench(&save(&folder, "renamed.gguf", &part(0, &EVERY_KIND)), &[]).fails(1, &["one of 2 parts"]);
    bench(folder.path(), &[]).fails(1, &["2 GGUF models"]);
}

#[test]
fn a_bad_file_is_refused_before_any_gpu_is_opened() {
    let (folder, good) = (tempfile::tempdir().unwrap(), write(&[USED], &EVERY_KIND));
    let with = |at: usize, bytes: &[u8]| [&good[..at], bytes, &good[at + bytes.len()..]].concat();
    for (bytes, cause) in [
        (good[..good.len() - 1].to_vec(), "cut off: blk.1.conv.weight"),
        (with(4, &[9]), "version 9"),
        (with(4, &[0, 0, 0, 3]), "big-endian"),
        (with(8, &[0xff; 8]), "18446744073709551615 tensors"),
        (with(24, &[0xff; 7]), "bytes in a name"),
        (write(&[("m.expert_used_count", 17)], &EVERY_KIND), "17 of the 16 experts"),
        (write(&[], &EVERY_KIND[7..8]), "no one expert_used_count"),
        (write(&[], &[("w", 12, &[100, 256])]), "100 columns"),
        (write(&[], &[("w", 1, &[2, 2]), ("w", 1, &[2, 2])]), "w twice"),
        (write(&[], &[("w", 19, &[256, 2])]), "w is skipped: type IQ1_S"),
    ] {
        bench(&save(&folder, "m.gguf", &bytes), &[]).without_driver().fails(1, &["m.gguf", cause]);
    }
}
