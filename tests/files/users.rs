//! Streams and expert caches over a test's file.

use sluice::{Device, ExpertTensor, RamInfo, Result, Stream, Weight};

use crate::cache::{Model, Source, eventually};
use crate::disk::TestFile;
use crate::support::*;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
/// As a model's header does, this puts the weights out of line with the pages.
pub const HEADER: usize = 1056;

pub fn device_with_ram(size: Option<usize>) -> Device {
    let mut config = config();
    config.ram_size = Some(size.map_or(u64::MAX, |size| size as u64));
    Device::new(&config).unwrap()
}

/// Waits for the background fill.
pub fn settled(device: &Device) -> RamInfo {
    eventually(|| !device.ram_cache().info().is_filling);
    device.ram_cache().info()
}

/// A stream of weights of one size, which fill the file after its header.
pub struct Pass<'a> {
    device: &'a Device,
    file: &'a TestFile,
    pub stream: Stream,
    size: usize,
}

impl<'a> Pass<'a> {
    pub fn new(device: &'a Device, file: &'a TestFile, size: usize, in_ring: u64) -> Self {
        let weight = |start| Weight { data: file.at(start..start).cast(), size: size as u64 };
        let weights: Vec<_> = (HEADER..file.bytes.len()).step_by(size).map(weight).collect();
        let config = streaming(in_ring * size as u64);
        let stream = unsafe { device.create_stream(&weights, &config) }.unwrap();
        Self { device, file, stream, size }
    }

    /// Whatever is reported as good must be the file's bytes.
    pub fn check(&self, index: usize) -> Result<()> {
        let slot = self.stream.acquire(index)?;
        let outcome = self.device.wait(slot.ready, LONG).map(|()| {
            let found = read(self.device, &slot.buffer, slot.offset, slot.size, slot.ready);
            let expected = &self.file.bytes[HEADER + index * self.size..][..self.size];
            assert!(found == expected, "weight {index}");
        });
        self.stream.release(index, NOW).and(outcome)
    }

    pub fn run(&self) {
        (0..self.file.bytes.len() / self.size).for_each(|index| self.check(index).unwrap());
    }
}

/// Moves a model's tensors to a file.
pub fn in_a_file(mut model: Model) -> (Model, TestFile) {
    let (file, mut start) =
        (TestFile::of([vec![0; HEADER], model.bytes.concat()].concat()), HEADER);
    for ExpertTensor { weight, .. } in &mut model.tensors {
        weight.data = file.at(start..start).cast();
        start += weight.size as usize;
    }
    (model, file)
}

pub fn experts_in_a_file(device: &Device, shape: [usize; 2], sizes: &[usize]) -> (Model, TestFile) {
    in_a_file(Model::new(device, shape, sizes, &[Source::Ordinary]))
}
