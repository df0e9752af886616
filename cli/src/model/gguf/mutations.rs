//! The reader on seeded damage: it refuses, or gives matrices that lie inside the file.

#[path = "../../../tests/program/gguf_writer.rs"]
mod writer;

use super::{Model, add_tensors, header};

fn read(file: &[u8]) -> anyhow::Result<Model> {
    let mut model = Model::default();
    add_tensors(&mut model, &[header::read(file)?]).map(|()| model)
}

#[test]
fn a_damaged_header_is_refused_or_stays_inside_the_file() {
    let good = writer::write(
        &[("m.expert_used_count", 2), ("general.alignment", 32)],
        &writer::EVERY_KIND,
    );
    let header_size = header::read(&good).unwrap().tensors[0].offset as usize;
    let (mut random, mut refused, rounds) = (fastrand::Rng::with_seed(6), 0, 100_000);
    for round in 0..rounds {
        let mut file = good.clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..header_size);
            let edge =
                [0, 1, 9, 1 << 31, 1 << 32, 1 << 63, u64::MAX, u64::MAX / 3][random.usize(..8)];
            match random.u8(..4) {
                0 => file[at] ^= 1 << random.u8(..8),
                1 => file[at] = random.u8(..),
                2 => file[at..at + 8].copy_from_slice(&edge.to_le_bytes()),
                _ => _ = file.remove(at),
            }
        }
        let Ok(model) = read(&file) else {
            refused += 1;
            continue;
        };
        for matrix in &model.matrices {
            let experts = matrix.experts.map_or(1, |experts| experts.in_all);
            let size =
                u128::from(matrix.row_size()) * u128::from(matrix.rows) * u128::from(experts);
            assert!(
                size > 0 && matrix.offset as u128 + size <= file.len() as u128,
                "round {round}"
            );
        }
    }
    assert!((rounds / 2..rounds).contains(&refused), "{refused}");
}

#[test]
fn a_file_that_is_cut_off_anywhere_says_so() {
    let good = writer::write(&[("m.expert_used_count", 2)], &writer::EVERY_KIND);
    assert_eq!(read(&good).unwrap().matrices.len(), 7);
    for size in 0..good.len() {
        let message = read(&good[..size]).err().unwrap().to_string();
        assert!(message.contains("cut off"), "{size}: {message}");
    }
}
