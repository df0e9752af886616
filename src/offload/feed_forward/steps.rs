//! A block's dispatches as they are listed, before any is recorded.

use ash::vk::DescriptorBufferInfo;

use super::call::{Call, Part, first_word};
use super::workspace::Workspace;
use crate::error::Result;
use crate::gpu::{Gpu, Kernel, KernelSource};
use crate::offload::kernels::{self, PORTABLE_WORKGROUP};

pub(super) struct Step {
    pub kernel: Kernel,
    /// A kernel does not touch a binding that it has no array for, whatever stands in.
    pub bindings: [DescriptorBufferInfo; 5],
    pub constants: Vec<u32>,
    pub workgroups: [u32; 2],
    pub products: u64,
    /// Whether a barrier comes before it.
    pub waits: bool,
}

impl Step {
    /// The plan keeps all numbers within 32 bits.
    pub fn new(
        gpu: &Gpu,
        source: &KernelSource,
        bindings: [DescriptorBufferInfo; 5],
        constants: &[&[u64]],
        workgroups: [u64; 2],
    ) -> Result<Self> {
        let constants = constants.iter().copied().flatten().map(|&it| it as u32).collect();
        let (kernel, workgroups) = (gpu.kernel(source)?, workgroups.map(|it| it as u32));
        Ok(Self { kernel, bindings, constants, workgroups, products: 0, waits: true })
    }

    /// The weighted sum of the lines of the workspace's sums. If they are sorted, `places_start` is where
    /// its routes have each choice's line.
    pub fn combine(
        call: &Call<'_>,
        part: &Part,
        workspace: &Workspace,
        sums_stride: u64,
        places_start: Option<u64>,
    ) -> Result<Self> {
        let (&Workspace { sums, routes, .. }, width) = (workspace, call.layer.shape.width);
        let bindings = [sums, sums, part.y.0, routes, part.weights.map_or(sums, |it| it.0)];
        let constants: [&[u64]; _] = [
            &[width, sums_stride, first_word(part.y), call.per_token],
            &[places_start.is_some().into(), places_start.unwrap_or(0)],
            &[part.weights.is_some().into(), first_word(part.weights)],
        ];
        let workgroups =
            [width.div_ceil(PORTABLE_WORKGROUP.into()), part.tokens.end - part.tokens.start];
        Self::new(call.gpu, &kernels::plain("combine", &[]), bindings, &constants, workgroups)
    }
}

/// The shaders' `Shape`.
#[derive(Clone, Copy, Default)]
pub(super) struct Shape {
    pub rows: u64,
    pub columns: u64,
    pub tokens: u64,
    pub w_start: u64,
    pub row_bytes: u64,
    pub x_start: u64,
    pub y_start: u64,
    pub y_stride: u64,
    pub routes_start: u64,
    pub lines_start: u64,
    pub gathers: bool,
}

impl Shape {
    pub fn words(&self) -> [u64; 11] {
        [
            self.rows,
            self.columns,
            self.tokens,
            self.w_start,
            self.row_bytes,
            self.x_start,
            self.y_start,
            self.y_stride,
            self.routes_start,
            self.lines_start,
            self.gathers.into(),
        ]
    }
}
