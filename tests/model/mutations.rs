//! The readers on seeded damage: they refuse, or give tensors that lie apart inside the file.

use std::fs::File;
use std::os::unix::fs::FileExt;

use serde_json::json;
use sluice::Model;

use crate::gguf_writer::{EVERY_KIND, write_with};
use crate::safetensors::encode;
use crate::support::{Folder, every_value, open, resize};

const EDGES: [u64; 8] = [0, 1, 9, 1 << 31, 1 << 32, 1 << 63, u64::MAX, u64::MAX / 3];

fn damage(header: &mut [u8], random: &mut fastrand::Rng) {
    let at = random.usize(..header.len() - 8);
    match random.u8(..4) {
        0 => header[at] ^= 1 << random.u8(..8),
        1 => header[at] = random.u8(..),
        2 => header[at..at + 8].copy_from_slice(&EDGES[random.usize(..8)].to_le_bytes()),
        _ => header.copy_within(at + 1.., at),
    }
}

fn check_tensors(model: &Model, file_size: usize, round: u32) {
    let mut end = 0;
    for tensor in model.tensors() {
        assert!(tensor.offset() >= end, "round {round}");
        end = tensor.offset().checked_add(tensor.size()).unwrap();
        if let Some(kind) = tensor.weight_type() {
            let weights: u128 = tensor.shape().iter().map(|&n| u128::from(n)).product();
            let size = weights / u128::from(kind.block_length()) * u128::from(kind.block_size());
            assert_eq!(size, tensor.size().into(), "round {round}");
        }
    }
    assert!(end <= file_size as u64, "round {round}");
}

#[test]
fn a_damaged_gguf_header_is_refused_or_stays_inside_the_file() {
    let (folder, good) = (Folder::new(), write_with(&every_value(), &EVERY_KIND[6..]));
    let (path, header_size) = (folder.add("m.gguf", &good), open(&good).tensors()[0].offset());
    let file = File::options().write(true).open(&path).unwrap();
    let (mut random, mut refused, rounds) = (fastrand::Rng::with_seed(6), 0, 10_000);
    for round in 0..rounds {
        let mut header = good[..header_size as usize].to_vec();
        (0..random.usize(1..4)).for_each(|_| damage(&mut header, &mut random));
        file.write_all_at(&header, 0).unwrap();
        let Ok(model) = Model::open(&path) else {
            refused += 1;
            continue;
        };
        check_tensors(&model, good.len(), round);
        // This visits every item of every array.
        assert!(model.metadata().all(|(_, value)| !format!("{value:?}").is_empty()));
    }
    assert!((rounds / 2..rounds).contains(&refused), "{refused}");
}

/// Damage to the text would hardly ever get past the JSON parser, so the numbers are changed.
#[test]
fn false_numbers_in_safetensors_are_refused_or_stay_inside_the_file() {
    let (folder, mut random) = (Folder::new(), fastrand::Rng::with_seed(6));
    let (mut refused, rounds) = (0, 1000);
    for round in 0..rounds {
        let mut numbers = [2, 3, 0, 12, 1, 2, 12, 20];
        for _ in 0..random.usize(..4) {
            numbers[random.usize(..8)] = EDGES[random.usize(..8)];
        }
        let file = encode(
            &json!({
                "a": {"dtype": "F16", "shape": numbers[0..2], "data_offsets": numbers[2..4]},
                "b": {"dtype": "F32", "shape": numbers[4..6], "data_offsets": numbers[6..8]},
            }),
            &[0; 20],
        );
        match Model::open(folder.add("m", &file)) {
            Ok(model) => check_tensors(&model, file.len(), round),
            Err(_) => refused += 1,
        }
    }
    assert!((rounds / 2..rounds).contains(&refused), "{refused}");
}

#[test]
fn a_file_that_is_cut_off_anywhere_says_so() {
    let (folder, good) = (Folder::new(), write_with(&every_value(), &EVERY_KIND[8..]));
    let path = folder.add("m.gguf", &good);
    assert_eq!(Model::open(&path).unwrap().tensors().len(), 3);
    for size in (0..good.len() as u64).rev() {
        resize(&path, size);
        let message = Model::open(&path).err().unwrap().to_string();
        assert!(message.contains("cut off") && message.contains("m.gguf"), "{size}: {message}");
    }
}
