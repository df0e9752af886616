//! Feed-forward layers of random weights, and what they must give.

use fastrand::Rng;
use half::{bf16, f16};
use sluice::WeightType::{self, Bf16, F16, F32};
use sluice::{
    Activation, Buffer, Device, FeedForward, FeedForwardBatch, FeedForwardConfig, FeedForwardLayer,
    FeedForwardTensor, Matmul, Point, Result, Routing, Weight, Weights,
};

use crate::products::square;
use crate::support::*;

/// A budget that holds every expert.
pub const ALL: u64 = u64::MAX;
const ULP: f64 = 1.0 / (1 << 23) as f64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fusing {
    Apart,
    Halves,
    Interleaved,
}

#[derive(Clone, Copy, Debug)]
pub struct Form {
    pub experts: usize,
    pub width: usize,
    pub hidden: usize,
    /// Of gate, up and down.
    pub types: [WeightType; 3],
    pub fusing: Fusing,
    pub biases: Option<WeightType>,
    pub activation: Activation,
}

/// Tests that keep to its lengths and types share their pipelines.
pub const PLAIN: Form = Form {
    experts: 7,
    width: 64,
    hidden: 48,
    types: [F16; 3],
    fusing: Fusing::Apart,
    biases: None,
    activation: Activation::SwiGlu,
};

pub fn to_floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|&bytes| f32::from_ne_bytes(bytes)).collect()
}

/// Random blocks of moderate weights. Those come from the matmul, which has tests of its own.
fn blocks(device: &Device, kind: WeightType) -> Vec<(Vec<u8>, Vec<f64>)> {
    let (count, length, size) = (512, kind.block_length() as usize, kind.block_size() as usize);
    let (bytes, one) = (noise(1, count * size), |at| f32::from(at % (length + 1) == 0));
    let x = filled(device, &floats(&(0..length * length).map(one).collect::<Vec<_>>()));
    let (w, y) =
        (filled(device, &bytes), device.create_buffer((4 * count * length) as u64).unwrap());
    let op = square(Weights::Buffer(&w, 0), length as u64, &x, &y);
    let op = Matmul { weight_type: kind, rows: count as u64, full_precision: true, ..op };
    let y = to_floats(&contents(device, &y, device.matmul(&op, NOW).unwrap()));
    let values = |block| (0..length).map(|k| f64::from(y[k * count + block])).collect::<Vec<_>>();
    let is_moderate = |(_, values): &(_, Vec<f64>)| {
        values.iter().all(|w| w.abs() < 2.0) && values.iter().any(|w| w.abs() > 0.05)
    };
    let all = bytes.chunks(size).map(Vec::from).zip((0..count).map(values));
    let blocks: Vec<_> = all.filter(is_moderate).collect();
    assert!(blocks.len() > 2, "{kind} has too few blocks to choose from");
    blocks
}

pub struct Values {
    kind: WeightType,
    shape: Vec<u64>,
    pub bytes: Vec<u8>,
    exact: Vec<f64>,
}

impl Values {
    fn new(device: &Device, kind: WeightType, shape: &[usize], random: &mut Rng) -> Self {
        let blocks = if kind.block_length() > 1 { blocks(device, kind) } else { Vec::new() };
        let (mut bytes, mut exact) = (Vec::new(), Vec::new());
        while exact.len() < shape.iter().product() {
            let w = random.f32() - 0.5;
            let (stored, values) = match kind {
                F32 => (w.to_ne_bytes().into(), vec![w.into()]),
                F16 => (f16::from_f32(w).to_ne_bytes().into(), vec![f16::from_f32(w).into()]),
                Bf16 => (bf16::from_f32(w).to_ne_bytes().into(), vec![bf16::from_f32(w).into()]),
                _ => random.choice(&blocks).unwrap().clone(),
            };
            bytes.extend(stored);
            exact.extend(values);
        }
        Self { kind, shape: shape.iter().map(|&length| length as u64).collect(), bytes, exact }
    }

    fn tensor(&self, name: &str) -> FeedForwardTensor {
        unsafe {
            FeedForwardTensor::new(name, Weight::from(&self.bytes[..]), self.kind, &self.shape)
        }
    }
}

/// A matrix and its bias.
pub struct Projection(pub Values, pub Option<Values>);

impl Projection {
    /// Gives the value of one row, the sum of its terms' magnitudes, and what the errors of x add to it.
    fn apply(&self, expert: usize, row: usize, x: &[(f64, f64)]) -> [f64; 3] {
        let row = expert * self.0.shape[1] as usize + row;
        let bias = self.1.as_ref().map_or(0.0, |bias| bias.exact[row]);
        let terms = self.0.exact[row * x.len()..].iter().zip(x);
        terms.fold([bias, bias.abs(), 0.0], |[sum, magnitude, inherited], (w, (x, error))| {
            [sum + w * x, magnitude + w.abs() * (x.abs() + error), inherited + w.abs() * error]
        })
    }
}

pub struct Layer {
    pub form: Form,
    pub gate: Option<Projection>,
    pub up: Projection,
    pub down: Projection,
}

impl Layer {
    pub fn new(device: &Device, form: Form, seed: u64) -> Self {
        let (Form { experts, width, hidden, types: [gate, up, down], .. }, random) =
            (form, &mut Rng::with_seed(seed));
        let mut projection = |kind, rows, columns| {
            let matrix = Values::new(device, kind, &[experts, rows, columns], random);
            Projection(
                matrix,
                form.biases.map(|it| Values::new(device, it, &[experts, rows], random)),
            )
        };
        let gate = (form.fusing == Fusing::Apart).then(|| projection(gate, hidden, width));
        let up = projection(up, if gate.is_some() { hidden } else { 2 * hidden }, width);
        Self { form, gate, up, down: projection(down, width, hidden) }
    }

    pub fn tensors(&self) -> FeedForwardLayer {
        let mut layer = FeedForwardLayer::fused(self.up.0.tensor("up"), self.down.0.tensor("down"));
        let bias = |of: &Projection| of.1.as_ref().map(|bias| bias.tensor("bias"));
        layer.gate = self.gate.as_ref().map(|gate| gate.0.tensor("gate"));
        layer.gate_bias = self.gate.as_ref().and_then(bias);
        (layer.up_bias, layer.down_bias) = (bias(&self.up), bias(&self.down));
        layer.interleaved = self.form.fusing == Fusing::Interleaved;
        layer
    }

    /// A budget of so many slots.
    pub fn room_for(&self, slots: u64) -> u64 {
        let projections = self.gate.iter().chain([&self.up, &self.down]);
        let tensors = projections.flat_map(|it| it.1.iter().chain([&it.0]));
        slots
            * tensors
                .map(|it| (it.bytes.len() / self.form.experts).next_multiple_of(16) as u64)
                .sum::<u64>()
    }

    /// One expert's result for a token, each value with the bound that the manual states.
    fn expert(&self, expert: usize, x: &[f32], choices: usize, rounding: f64) -> Vec<(f64, f64)> {
        let Form { width, hidden, fusing, activation, .. } = self.form;
        let x: Vec<_> = x.iter().map(|&x| (f64::from(x), 0.0)).collect();
        let sigmoid = |z: f64| 1.0 / (1.0 + (-z).exp());
        let activate = |row| {
            let (gate_row, up_row) = match fusing {
                Fusing::Apart => (row, row),
                Fusing::Halves => (row, hidden + row),
                Fusing::Interleaved => (2 * row, 2 * row + 1),
            };
            let [g, g_size, _] = self.gate.as_ref().unwrap_or(&self.up).apply(expert, gate_row, &x);
            let [u, u_size, _] = self.up.apply(expert, up_row, &x);
            let (a, v) = match activation {
                Activation::SwiGlu => (g * sigmoid(g), u),
                Activation::ClampedSwiGlu { alpha, limit } => {
                    let (g, limit) = (g.min(limit.into()), f64::from(limit));
                    (g * sigmoid(f64::from(alpha) * g), u.clamp(-limit, limit) + 1.0)
                }
                _ => {
                    let inner = (2.0 / std::f64::consts::PI).sqrt() * (g + 0.044715 * g.powi(3));
                    (0.5 * g * (1.0 + inner.tanh()), u)
                }
            };
            let [g_error, u_error] =
                [g_size, u_size].map(|size| size * (rounding + (width + 2) as f64 * ULP));
            let a_error = 1.13 * g_error + 16.0 * ULP * g.abs();
            (a * v, a_error * (v.abs() + u_error) + a.abs() * u_error)
        };
        let between: Vec<_> = (0..hidden).map(activate).collect();
        let factor = rounding + (hidden + choices + 2) as f64 * ULP;
        let down = (0..width).map(|row| self.down.apply(expert, row, &between));
        down.map(|[value, size, inherited]| (value, inherited + size * factor)).collect()
    }
}

pub fn block_of(device: &Device, layers: &[&Layer], budget: u64) -> FeedForward {
    let mut config = FeedForwardConfig::with_budget(budget);
    config.activation = layers[0].form.activation;
    let layers: Vec<_> = layers.iter().map(|layer| layer.tensors()).collect();
    device.create_feed_forward(&layers, &config).unwrap()
}

/// A batch on the GPU. Each array starts `shift` words into its buffer, and y has as many after it.
pub struct Tokens {
    pub x: Vec<f32>,
    pub ids: Vec<i32>,
    weights: Vec<f32>,
    /// 0 for a dense layer.
    per_token: usize,
    count: usize,
    shift: usize,
    pub full_precision: bool,
    buffers: [Buffer; 4],
}

impl Tokens {
    /// Low ids are the likeliest, and a token may have one twice.
    pub fn new(device: &Device, form: Form, count: usize, per_token: usize, shift: usize) -> Self {
        let mut random = Rng::with_seed((count * 64 + per_token) as u64);
        let scale = 16.0 / (form.width as f32).sqrt();
        let x: Vec<_> = (0..count * form.width).map(|_| (random.f32() - 0.5) * scale).collect();
        let mut id = |_| (random.f32().powi(2) * form.experts as f32) as i32;
        let ids: Vec<_> = (0..count * per_token).map(&mut id).collect();
        let weights = ids.iter().map(|_| 0.25 + random.f32()).collect();
        let buffers = [x.len(), ids.len(), ids.len(), x.len() + shift]
            .map(|words| device.create_buffer(4 * (shift + words) as u64).unwrap());
        let tokens =
            Self { x, ids, weights, per_token, count, shift, full_precision: false, buffers };
        tokens.upload(device);
        tokens
    }

    /// Also fills y with a value that no result has.
    pub fn upload(&self, device: &Device) {
        let ids = self.ids.iter().flat_map(|id| id.to_ne_bytes()).collect();
        let untouched = floats(&vec![f32::MAX; self.x.len() + 2 * self.shift]);
        let arrays = [floats(&self.x), ids, floats(&self.weights), untouched];
        let offsets = [4 * self.shift, 4 * self.shift, 4 * self.shift, 0];
        let regions =
            [0, 1, 2, 3].map(|at| region(&self.buffers[at], offsets[at], &arrays[at][..]));
        device.wait(unsafe { device.upload(&regions, NOW) }.unwrap(), LONG).unwrap();
    }

    pub fn batch(&self, layer: usize) -> FeedForwardBatch<'_> {
        let [x, ids, weights, y] = self.buffers.each_ref().map(|it| (it, 4 * self.shift as u64));
        let experts_per_token = self.per_token as u32;
        let routing = (self.per_token > 0).then_some(Routing { experts_per_token, ids, weights });
        let (batch, full_precision) = (self.count as u64, self.full_precision);
        FeedForwardBatch { layer, batch, x, routing, y, full_precision }
    }

    /// Runs the layer, and waits for it.
    pub fn finish(&self, device: &Device, block: &FeedForward, layer: usize) -> Result<()> {
        device.wait(block.run(&self.batch(layer), NOW)?, LONG)
    }

    pub fn y(&self, device: &Device, after: Point) -> Vec<f32> {
        let all = to_floats(&contents(device, &self.buffers[3], after));
        let (before, rest) = all.split_at(self.shift);
        let (y, behind) = rest.split_at(self.x.len());
        assert!(
            before.iter().chain(behind).all(|&it| it == f32::MAX),
            "a value outside y was written"
        );
        y.into()
    }

    /// Checks y, and gives it.
    #[track_caller]
    pub fn check(&self, device: &Device, layer: &Layer, after: Point) -> Vec<f32> {
        let (y, form, count) = (self.y(device, after), layer.form, self.count);
        let choices = self.per_token.max(1);
        let most_in_f32 = if form.types.iter().any(|it| it.block_length() > 1) { 2 } else { 8 };
        let may_round = !self.full_precision && count * choices > most_in_f32 * form.experts;
        let rounded = device.info().cooperative_types;
        let rounded = form.types.into_iter().filter(|kind| may_round && rounded.contains(kind));
        let rounding = rounded.map(|kind| if kind == Bf16 { 2f64.powi(-8) } else { 2f64.powi(-9) });
        let rounding = rounding.fold(0.0, f64::max);
        for (token, (x, y)) in self.x.chunks(form.width).zip(y.chunks(form.width)).enumerate() {
            let mut sums = vec![(0.0, 0.0); form.width];
            for at in token * choices..(token + 1) * choices {
                let id = self.ids.get(at).map_or(0, |&id| id as usize);
                let weight = self.weights.get(at).map_or(1.0, |&weight| f64::from(weight));
                for (sum, (value, bound)) in
                    sums.iter_mut().zip(layer.expert(id, x, choices, rounding))
                {
                    *sum = (sum.0 + weight * value, sum.1 + weight * bound);
                }
            }
            let largest = sums.iter().map(|(exact, _)| exact.abs()).fold(0.0, f64::max);
            for (row, (&actual, (exact, bound))) in y.iter().zip(sums).enumerate() {
                // The bound is for the worst case, and errors of random weights are far smaller.
                let bound = bound.min(largest * (8.0 * rounding + 1e-4));
                assert!(
                    (f64::from(actual) - exact).abs() <= bound,
                    "{form:?}: token {token} of {count} has {actual} in row {row}, and not {exact}"
                );
            }
        }
        y
    }
}

/// Runs a batch of each size with all experts resident.
#[track_caller]
pub fn check_form(device: &Device, form: Form, batches: &[usize], per_token: usize, shift: usize) {
    let layer = Layer::new(device, form, 1);
    let block = block_of(device, &[&layer], ALL);
    for &count in batches {
        let tokens = Tokens::new(device, form, count, per_token, shift);
        tokens.check(device, &layer, block.run(&tokens.batch(0), NOW).unwrap());
    }
}
