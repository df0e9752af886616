//! The arrays between a block's kernels, which lie in one buffer.

use ash::vk::DescriptorBufferInfo;

use crate::gpu::{Buffer, Gpu};

/// Something of each array.
#[derive(Clone, Copy, Default)]
pub(super) struct Arrays<T> {
    /// What `sort.comp` writes.
    pub routes: T,
    /// A line holds gate's and up's products, and later down's.
    pub sums: T,
    /// The activation's results.
    pub hidden: T,
    pub packed_x: T,
    pub scalings: T,
}

pub(super) type Workspace = Arrays<DescriptorBufferInfo>;

impl Arrays<u64> {
    /// No binding may be empty, and the shaders load 16 bytes at once.
    fn padded(&self, gpu: &Gpu) -> [u64; 5] {
        let &Self { routes, sums, hidden, packed_x, scalings } = self;
        let alignment = gpu.limits.storage_alignment.max(16);
        [routes, sums, hidden, packed_x, scalings]
            .map(|size| size.max(1).next_multiple_of(alignment))
    }

    pub fn total(&self, gpu: &Gpu) -> u64 {
        self.padded(gpu).iter().sum()
    }

    pub fn largest(&self, gpu: &Gpu) -> u64 {
        self.padded(gpu).into_iter().fold(0, u64::max)
    }

    /// The buffer must hold their total.
    pub fn bind(&self, gpu: &Gpu, buffer: &Buffer) -> Workspace {
        let mut end = 0;
        let [routes, sums, hidden, packed_x, scalings] = self.padded(gpu).map(|range| {
            end += range;
            DescriptorBufferInfo { buffer: buffer.raw(), offset: end - range, range }
        });
        Workspace { routes, sums, hidden, packed_x, scalings }
    }
}
