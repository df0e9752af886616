//! A model of experts, and fetches whose slots can be checked against it.

use std::any::Any;
use std::io::Write;

use sluice::{
    Buffer, Device, ExpertFetch, ExpertMatmul, ExpertStats, ExpertTensor, Experts, ExpertsConfig,
    Fetched, Integers, Point, Result, Weight, WeightType,
};

use crate::products::rotations;
use crate::support::*;

/// No call writes this as a slot number.
pub const UNWRITTEN: i32 = -7;
pub const X: [f32; 8] = [0., 1., 2., 3., 4., 5., 6., 7.];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Ordinary,
    Pinned,
    Mapped,
}

pub struct Model {
    /// Layer after layer.
    pub bytes: Vec<Vec<u8>>,
    pub tensors: Vec<ExpertTensor>,
    pub per_layer: usize,
    _memory: Vec<Box<dyn Any>>,
}

impl Model {
    /// `sizes` are one expert's bytes in each of a layer's tensors. The tensors take `sources` in turn.
    pub fn new(
        device: &Device,
        [layers, experts]: [usize; 2],
        sizes: &[usize],
        sources: &[Source],
    ) -> Self {
        let tensors = sizes.iter().cycle().take(layers * sizes.len()).zip(0..);
        let bytes = tensors.map(|(size, seed)| noise(seed, size * experts)).collect();
        Self::of(device, bytes, experts, sizes.len(), sources)
    }

    /// Two layers of four experts, each of which rotates [`X`] by one more than its number.
    pub fn rotating(device: &Device) -> Self {
        Self::of(device, vec![rotations(X.len(), 4).concat(); 2], 4, 1, &[Source::Pinned])
    }

    fn of(
        device: &Device,
        bytes: Vec<Vec<u8>>,
        experts: usize,
        per_layer: usize,
        sources: &[Source],
    ) -> Self {
        let mut memory = Vec::<Box<dyn Any>>::new();
        let place = |(bytes, source): (&Vec<u8>, &Source)| {
            let weight = match source {
                Source::Ordinary => Weight::from(&bytes[..]),
                Source::Pinned => {
                    let (pinned, copy) = pinned_copy(device, bytes);
                    memory.push(Box::new(pinned));
                    Weight::from(unsafe { &*copy })
                }
                Source::Mapped => {
                    let mut file = tempfile::tempfile().unwrap();
                    file.write_all(bytes).unwrap();
                    let map = unsafe { memmap2::Mmap::map(&file) }.unwrap();
                    let weight = Weight::from(&map[..]);
                    memory.push(Box::new(map));
                    weight
                }
            };
            ExpertTensor { weight, expert_count: experts as u64 }
        };
        let tensors = bytes.iter().zip(sources.iter().cycle()).map(place).collect();
        Self { bytes, tensors, per_layer, _memory: memory }
    }

    pub fn expert(&self, tensor: usize, id: i32) -> &[u8] {
        let size = self.bytes[tensor].len() / self.tensors[tensor].expert_count as usize;
        &self.bytes[tensor][id as usize * size..][..size]
    }

    /// One expert's bytes in all its tensors.
    pub fn expert_size(&self) -> u64 {
        (0..self.per_layer).map(|tensor| self.expert(tensor, 0).len() as u64).sum()
    }

    pub fn config(&self, slots: u64) -> ExpertsConfig {
        let mut config = ExpertsConfig::default();
        config.budget = Some(slots * self.expert_size());
        config.tensors_per_layer = vec![self.per_layer; self.tensors.len() / self.per_layer];
        config
    }
}

/// A router's choices, with the memory that a fetch of them uses.
pub struct Routing {
    pub ids: Vec<i32>,
    pub fetch: ExpertFetch,
    pub slots: Vec<i32>,
    pub hit_slots: Vec<i32>,
    scores: Vec<f32>,
}

impl Routing {
    /// For one token.
    pub fn new(layer: usize, ids: &[i32]) -> Self {
        Self::batch(layer, ids.len(), ids)
    }

    pub fn batch(layer: usize, per_token: usize, ids: &[i32]) -> Self {
        let (mut ids, mut slots) = (ids.to_vec(), vec![UNWRITTEN; ids.len()]);
        let fetch = ExpertFetch {
            layer,
            tokens: (ids.len() / per_token) as u32,
            experts_per_token: per_token as u32,
            ids: Integers::Mapped(ids.as_mut_ptr()),
            ids_stride: 0,
            slots: Integers::Mapped(slots.as_mut_ptr()),
            early_tensors: 0,
            next_scores: std::ptr::null(),
            hit_slots: std::ptr::null_mut(),
        };
        Self { ids, fetch, slots, hit_slots: Vec::new(), scores: Vec::new() }
    }

    pub fn with_hit_slots(mut self) -> Self {
        self.hit_slots = vec![UNWRITTEN; self.ids.len()];
        self.fetch.hit_slots = self.hit_slots.as_mut_ptr();
        self
    }

    /// With scores by which one token will choose `expert`, of `count`, in the next layer.
    pub fn foreseeing(mut self, expert: usize, count: usize) -> Self {
        self.scores = (0..count).map(|other| f32::from(other == expert)).collect();
        self.fetch.next_scores = self.scores.as_ptr();
        self
    }
}

pub struct Cache<'a> {
    pub experts: Experts,
    pub device: &'a Device,
    pub model: &'a Model,
}

impl<'a> Cache<'a> {
    pub fn new(device: &'a Device, model: &'a Model, slots: u64) -> Self {
        Self::with(device, model, &model.config(slots))
    }

    pub fn with(device: &'a Device, model: &'a Model, config: &ExpertsConfig) -> Self {
        let experts = unsafe { device.create_experts(&model.tensors, config) }.unwrap();
        Self { experts, device, model }
    }

    pub fn start(&self, routing: &Routing, after: Point) -> Fetched {
        unsafe { self.experts.fetch(&routing.fetch, after) }.unwrap()
    }

    pub fn release(&self, routing: &Routing, done: Point) {
        self.experts.release(routing.fetch.layer, done).unwrap();
    }

    /// Asserts that each id's slot has that expert, in each of the layer's tensors.
    #[track_caller]
    pub fn check(&self, routing: &Routing, ready: Point) {
        self.device.wait(ready, LONG).unwrap();
        let slots = match &routing.fetch.slots {
            Integers::Mapped(_) => routing.slots.clone(),
            Integers::Buffer(buffer, offset) => {
                let bytes = read(self.device, buffer, *offset, 4 * routing.ids.len() as u64, ready);
                bytes.as_chunks().0.iter().copied().map(i32::from_ne_bytes).collect()
            }
        };
        let is_hit_or_left = |(hit, slot): (&i32, &i32)| [*slot, -1].contains(hit);
        assert!(
            routing.hit_slots.iter().zip(&slots).all(is_hit_or_left),
            "{:?}",
            routing.hit_slots
        );
        self.check_slots(routing.fetch.layer, routing.ids.iter().copied().zip(slots));
    }

    #[track_caller]
    pub fn check_slots(&self, layer: usize, ids_and_slots: impl IntoIterator<Item = (i32, i32)>) {
        let (mut found, mut regions) = (Vec::new(), Vec::new());
        for (id, slot) in ids_and_slots {
            for tensor in (layer * self.model.per_layer..).take(self.model.per_layer) {
                let bank = self.experts.bank(tensor).unwrap();
                assert!((0..bank.slots as i32).contains(&slot), "expert {id} has slot {slot}");
                let mut bytes = vec![0; self.model.expert(tensor, id).len()];
                let offset = slot as usize * bank.stride as usize;
                regions.push(region(&bank.buffer, offset, &raw mut bytes[..]));
                found.push((tensor, id, bytes));
            }
        }
        self.device.wait(unsafe { self.device.download(&regions, NOW) }.unwrap(), LONG).unwrap();
        for (tensor, id, bytes) in found {
            assert!(bytes == self.model.expert(tensor, id), "expert {id} of tensor {tensor}");
        }
    }

    /// Fetches, checks and releases. Gives the hits and the misses.
    #[track_caller]
    pub fn run(&self, routing: Routing) -> [u64; 2] {
        let before = self.stats();
        self.check(&routing, self.start(&routing, NOW).ready);
        self.release(&routing, NOW);
        [self.stats().hits - before.hits, self.stats().misses - before.misses]
    }

    pub fn stats(&self) -> ExpertStats {
        self.experts.stats().unwrap()
    }
}

/// A matmul of [`X`] by one expert of [`Model::rotating`].
pub struct Product {
    x: Buffer,
    y: Buffer,
    tensor: usize,
    id: i32,
}

impl Product {
    pub fn new(device: &Device, tensor: usize, id: i32) -> Self {
        Self { x: filled(device, &floats(&X)), y: device.create_buffer(32).unwrap(), tensor, id }
    }

    pub fn start(&self, cache: &Cache<'_>, after: Point) -> Result<Point> {
        let op = ExpertMatmul {
            experts: &cache.experts,
            tensor: self.tensor,
            weight_type: WeightType::F32,
            rows: 8,
            columns: 8,
            experts_per_token: 1,
            ids: &[self.id],
            x: (&self.x, 0),
            x_per_expert: false,
            y: (&self.y, 0),
            full_precision: false,
        };
        cache.device.expert_matmul(&op, after)
    }

    #[track_caller]
    pub fn check(&self, device: &Device, done: Point) {
        let mut expected = X;
        expected.rotate_left(self.id as usize + 1);
        assert_eq!(contents(device, &self.y, done), floats(&expected));
    }
}

pub fn integers(values: &[i32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_ne_bytes()).collect()
}

/// For what the cache's thread does by itself.
#[track_caller]
pub fn eventually(condition: impl Fn() -> bool) {
    let start = std::time::Instant::now();
    while !condition() {
        assert!(start.elapsed() < LONG / 4, "it never happened");
        std::thread::sleep(BRIEF / 60);
    }
}
