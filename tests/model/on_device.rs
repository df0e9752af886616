//! A model's tensors in uploads, streams and expert caches, after the model has been dropped.

#![forbid(unsafe_code)]

use bytemuck::{cast_slice, cast_slice_mut};
use sluice::ErrorKind::{self, InvalidArgument, Unsupported};
use sluice::{
    Buffer, Device, DeviceConfig, ExpertMatmul, ExpertsConfig, Model, Point, StreamConfig,
    WeightType, Weights,
};

use crate::gguf_writer::{Tensor, data, write};
use crate::support::open;

const NOW: Point = Point::REACHED;
const COLUMNS: usize = 64;
const MATRIX: Tensor = ("matrix", 0, &[COLUMNS as u64, 1024]);
const EXPERTS: Tensor = ("experts", 0, &[COLUMNS as u64, 16, 8]);

fn model() -> Model {
    open(&write(&[], &[MATRIX, EXPERTS, ("norm", 0, &[4]), ("new", 43, &[4, 4])]))
}

fn device() -> Device {
    Device::new(&DeviceConfig::default()).unwrap()
}

/// Its product with a matrix is that matrix's last column.
fn last_unit_vector(device: &Device) -> Buffer {
    let (x, mut values) = (device.create_buffer(4 * COLUMNS as u64).unwrap(), [0f32; COLUMNS]);
    values[COLUMNS - 1] = 1.0;
    device.write(&x, 0, cast_slice(&values), NOW).map(|()| x).unwrap()
}

fn last_column(tensor: &Tensor) -> Vec<f32> {
    let last = |row: &[u8]| f32::from_le_bytes(*row.last_chunk().unwrap());
    data(tensor).chunks(4 * COLUMNS).map(last).collect()
}

fn floats(device: &Device, buffer: &Buffer, after: Point) -> Vec<f32> {
    let mut values = vec![0.0; buffer.size() as usize / 4];
    device.read(buffer, 0, cast_slice_mut(&mut values), after).map(|()| values).unwrap()
}

#[test]
fn an_upload_outlives_its_tensor() {
    let (device, expected) = (device(), data(&MATRIX));
    let (buffer, mut found) = (device.create_buffer(1 << 20).unwrap(), vec![0; expected.len()]);
    let done = device.upload_tensor(&buffer, 8, model().tensor("matrix").unwrap(), NOW).unwrap();
    device.read(&buffer, 8, &mut found, done).unwrap();
    assert!(found == expected);
}

#[test]
fn a_matrix_streams_through_a_quarter_of_its_size() {
    let (device, budget) = (device(), data(&MATRIX).len() as u64 / 4);
    let (x, y) = (last_unit_vector(&device), device.create_buffer(4 * 1024).unwrap());
    let model = model();
    let (norm, matrix) = (model.tensor("norm").unwrap(), model.tensor("matrix").unwrap());
    let stream = device.stream_tensors(&[norm, matrix], &StreamConfig::with_budget(budget));
    let stream = stream.unwrap();
    let op = matrix.matmul(Weights::Stream(&stream, 1), 1, (&x, 0), (&y, 0)).unwrap();
    drop(model);
    let done = device.matmul(&op, NOW).unwrap();
    assert!(stream.info().ring_bytes + stream.info().resident_bytes <= budget);
    drop(stream);
    assert_eq!(floats(&device, &y, done), last_column(&MATRIX));
}

#[test]
fn a_cache_counts_the_experts_by_the_first_length() {
    let device = device();
    let (x, y) = (last_unit_vector(&device), device.create_buffer(4 * 16).unwrap());
    let config = ExpertsConfig::default();
    let experts = device.cache_tensors(&[model().tensor("experts").unwrap()], &config).unwrap();
    let op = ExpertMatmul {
        experts: &experts,
        tensor: 0,
        weight_type: WeightType::F32,
        rows: 16,
        columns: COLUMNS as u64,
        experts_per_token: 1,
        ids: &[7],
        x: (&x, 0),
        x_per_expert: false,
        y: (&y, 0),
        full_precision: false,
    };
    let done = device.expert_matmul(&op, NOW).unwrap();
    drop(experts);
    assert_eq!(floats(&device, &y, done), last_column(&EXPERTS)[7 * 16..]);
}

#[track_caller]
fn refused<T>(outcome: sluice::Result<T>, kind: ErrorKind, start: &str) {
    let failure = outcome.err().expect("it was taken");
    assert!(failure.kind() == kind && failure.to_string().starts_with(start), "{failure:?}");
}

#[test]
fn a_bad_shape_or_type_is_refused_by_the_tensors_name() {
    let (device, model) = (device(), model());
    let (tensor, row) = (|name| model.tensor(name).unwrap(), last_unit_vector(&device));
    let matmul =
        |name, batch| tensor(name).matmul(Weights::Buffer(&row, 0), batch, (&row, 0), (&row, 0));
    refused(matmul("experts", 1), InvalidArgument, "experts has the shape [8, 16, 64], and must");
    refused(matmul("new", 1), Unsupported, "new has the type");
    refused(matmul("matrix", 2), InvalidArgument, "matrix has the shape [1024, 64], so x needs");
    refused(matmul("matrix", 1), InvalidArgument, "matrix has the shape [1024, 64], so y needs");
    refused(device.upload_tensor(&row, 0, tensor("matrix"), NOW), InvalidArgument, "matrix: ");
    let cached = device.cache_tensors(&[tensor("norm")], &ExpertsConfig::default());
    refused(cached, InvalidArgument, "norm has the shape [4]");
}
