//! Compiles the kernels, and reads what the driver prints about them.

use std::io::{Read, Seek};
use std::os::fd::{AsFd, AsRawFd};

use sluice::{
    Buffer, Device, ExpertMatmul, ExpertTensor, ExpertsConfig, FeedForwardBatch, FeedForwardConfig,
    FeedForwardLayer, FeedForwardTensor, Matmul, Routing, Weight, WeightType, Weights,
};

use crate::gpus::{self, expected};
use crate::support::*;

/// Registers written to memory. The kernels that were too large for Intel's GPUs had 97 to 2,800.
const MOST_SPILLS: u64 = 64;
const ROWS: u64 = 4096;

#[derive(Clone, Copy, Debug)]
struct Case {
    weight_type: WeightType,
    columns: u64,
    batch: u64,
    full_precision: bool,
    is_aligned: bool,
    op: Op,
}

#[derive(Clone, Copy, Debug)]
enum Op {
    Matmul,
    ExpertMatmul,
    FeedForward,
}

struct Rig {
    device: Device,
    /// W, x and y.
    buffers: [Buffer; 3],
    expert: Vec<u8>,
}

impl Rig {
    fn new(radv_debug: &str) -> Self {
        unsafe { std::env::set_var("RADV_DEBUG", radv_debug) };
        let device = Device::new(&Default::default()).unwrap();
        let buffers =
            [128 << 20, 32 << 20, 32 << 20].map(|size| device.create_buffer(size).unwrap());
        Self { device, buffers, expert: vec![0; 16 << 20] }
    }

    /// What the driver prints meanwhile, which is nothing if it has the kernels already.
    fn compile(&self, case: Case) -> String {
        let mut file = tempfile::tempfile().unwrap();
        let stderr = std::io::stderr().as_fd().try_clone_to_owned().unwrap();
        unsafe { libc::dup2(file.as_raw_fd(), 2) };
        let outcome = self.run(case);
        unsafe {
            libc::fflush(std::ptr::null_mut());
            libc::dup2(stderr.as_raw_fd(), 2);
        }
        outcome.unwrap();
        let mut printed = String::new();
        file.rewind().and_then(|()| file.read_to_string(&mut printed)).unwrap();
        printed
    }

    fn run(&self, case: Case) -> sluice::Result<()> {
        let Case { weight_type, columns, batch, full_precision, .. } = case;
        let ([w, x, y], offset) = (&self.buffers, if case.is_aligned { 0 } else { 4 });
        let (x, y) = ((x, offset), (y, 0));
        match case.op {
            Op::Matmul => {
                let (weights, rows) = (Weights::Buffer(w, offset), ROWS);
                let op =
                    Matmul { weights, weight_type, rows, columns, batch, x, y, full_precision };
                self.device.wait(self.device.matmul(&op, NOW)?, LONG)
            }
            Op::ExpertMatmul => self.multiply_by_expert(case, x, y),
            Op::FeedForward => {
                let tensor = |shape: [u64; 3]| {
                    let size = shape[0] * shape[1] * weight_type.row_size(shape[2]).unwrap();
                    let weight = Weight::from(&self.expert[..size as usize]);
                    unsafe { FeedForwardTensor::new("tensor", weight, weight_type, &shape) }
                };
                let [gate, up] = [(); 2].map(|()| tensor([2, 256, columns]));
                let layer = FeedForwardLayer::new(gate, up, tensor([2, columns, 256]));
                let block = self
                    .device
                    .create_feed_forward(&[layer], &FeedForwardConfig::with_budget(u64::MAX))?;
                let routing = Some(Routing { experts_per_token: 2, ids: (w, 0), weights: (w, 0) });
                let op = FeedForwardBatch { layer: 0, batch, x, routing, y, full_precision };
                self.device.wait(block.run(&op, NOW)?, LONG)
            }
        }
    }

    fn multiply_by_expert(
        &self,
        case: Case,
        x: (&Buffer, u64),
        y: (&Buffer, u64),
    ) -> sluice::Result<()> {
        let Case { weight_type, columns, batch, full_precision, .. } = case;
        let rows = 16;
        let size = rows * weight_type.row_size(columns)?;
        let weight = Weight::from(&self.expert[..size as usize]);
        let tensors = [ExpertTensor { weight, expert_count: 1 }];
        let experts = unsafe { self.device.create_experts(&tensors, &ExpertsConfig::default()) }?;
        let op = ExpertMatmul {
            experts: &experts,
            tensor: 0,
            weight_type,
            rows,
            columns,
            experts_per_token: 1,
            ids: &vec![0; batch as usize],
            x,
            x_per_expert: false,
            y,
            full_precision,
        };
        self.device.wait(self.device.expert_matmul(&op, NOW)?, LONG)
    }
}

fn plain(weight_type: WeightType, batch: u64) -> Case {
    let (full_precision, is_aligned, op) = (false, true, Op::Matmul);
    Case { weight_type, columns: 4096, batch, full_precision, is_aligned, op }
}

/// Each kernel and tile, and the variants that change its steps or how it finds its operands.
fn cases(weight_type: WeightType) -> Vec<Case> {
    let sizes = [1, 2, 4, 32, 64, 512].map(|batch| plain(weight_type, batch));
    let [_, _, vector, narrow, middle, wide] = sizes;
    let mut cases = Vec::from(sizes);
    cases.extend([narrow, wide].map(|case| Case { full_precision: true, ..case }));
    cases.extend([256, 1024, 2048].map(|columns| Case { columns, ..vector }));
    for case in [vector, narrow, middle, wide] {
        cases.extend([Case { is_aligned: false, ..case }, Case { op: Op::ExpertMatmul, ..case }]);
        let shorter_steps =
            [4096 - 64, 4096 - 32, 4096 - 16].map(|columns| Case { columns, ..case });
        cases.extend(
            shorter_steps.into_iter().filter(|it| weight_type.row_size(it.columns).is_ok()),
        );
    }
    cases
}

/// The block's kernels for one token, and for sorted tokens in each of the matmul's kernels.
fn feed_forward_cases(weight_type: WeightType) -> [Case; 4] {
    [1, 4, 32, 128].map(|batch| Case { op: Op::FeedForward, ..plain(weight_type, batch) })
}

/// Compiling takes long, so the types after MXFP4 have only the vector kernel that needs the most
/// registers, and only Q4_K has the block's kernels. The slow stage has the rest.
fn chosen_cases(weight_type: WeightType) -> Vec<Case> {
    let is_slow_stage = std::env::var_os("SLUICE_TEST_OTHER_KERNELS").is_some();
    let mut chosen = match (weight_type as u32 > WeightType::Mxfp4 as u32, is_slow_stage) {
        (false, false) | (true, true) => cases(weight_type),
        (true, false) => vec![plain(weight_type, 4)],
        (false, true) => Vec::new(),
    };
    if (weight_type == WeightType::Q4_K) != is_slow_stage {
        chosen.extend(feed_forward_cases(weight_type));
    }
    chosen
}

/// The number that `find` gives the beginning of, for each line that has one.
fn numbers<'a>(printed: &'a str, find: impl Fn(&'a str) -> Option<&'a str>) -> Vec<u64> {
    let number = |text: &str| text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    printed.lines().filter_map(find).map(|text| number(text).unwrap()).collect()
}

#[test]
fn no_kernel_spills_heavily_or_leaves_a_simd_with_one_subgroup() {
    let (rig, mut compiled, mut worst, mut faults) = (Rig::new("shaderstats"), 0, 0, Vec::new());
    for case in WeightType::all().flat_map(chosen_cases) {
        let printed = rig.compile(case);
        let spills = numbers(&printed, |line| {
            // ANV has "... 26682 cycles. 0:0 spills:fills ...".
            let of_anv = || line.split_once(" spills:fills")?.0.rsplit(' ').next();
            line.strip_prefix("Spilled VGPRs: ").or_else(of_anv)
        });
        let subgroups = numbers(&printed, |line| line.strip_prefix("Subgroups per SIMD: "));
        assert!(case.batch > 1 || !spills.is_empty(), "no statistics for {case:?}: {printed}");
        assert_eq!(subgroups.len(), if expected().is_amd { spills.len() } else { 0 });
        if spills.iter().any(|&count| count > MOST_SPILLS) || subgroups.contains(&1) {
            faults.push(format!("{case:?}: {spills:?} spills, {subgroups:?} subgroups"));
        }
        compiled += spills.len();
        worst = spills.into_iter().fold(worst, u64::max);
    }
    println!("{}: {compiled} shaders, at most {worst} spills", gpus::name());
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn float_controls_reach_the_compiler_and_nothing_rounds_toward_zero() {
    let printed = Rig::new("shaders").compile(plain(WeightType::Q6_K, 512));
    let modes: Vec<_> = printed
        .lines()
        .filter_map(|line| line.strip_prefix("float_controls_execution_mode: "))
        .collect();
    // GCN before Vega offers none for F16.
    assert_eq!(modes.iter().any(|&mode| mode != "0x00000000"), gpus::name() != "polaris10");
    assert_eq!(printed.contains("f2f16"), expected().has_matrices);
    assert!(!printed.contains("rtz"));
}
