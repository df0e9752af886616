//! Brings small results, such as a router's ids, to host memory from within the host's own submission.
//!
//! A shader does it. While the link is busy, a copy command there costs ten times as much.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ash::vk;

use super::operand::bind;
use crate::error::{Result, ensure};
use crate::gpu::{Buffer, CommandPool, Gpu, Kernel, KernelSource, Placement, Point};

const WORKGROUP: u32 = 128;
const MOST_WORKGROUPS: u32 = 64;
const MOST_IN_FLIGHT: usize = 8;

/// Rows of 32-bit words in a buffer, and where they go without gaps.
#[derive(Clone, Debug)]
pub struct Table {
    /// The buffer, and the offset of the first word in bytes.
    pub from: (Buffer, u64),
    /// The number of rows.
    pub rows: u32,
    /// The words of a row.
    pub columns: u32,
    /// The words from one row to the next.
    pub stride: u32,
    /// The word of [`Readback::data`] that gets the first.
    pub to: u32,
}

/// Host memory, and commands for the compute queue that fill it. All that were submitted must be done
/// before it is dropped.
pub struct Readback {
    commands: CommandPool,
    in_flight: VecDeque<(Point, usize)>,
    gpu: Arc<Gpu>,
    kernel: Kernel,
    memory: Buffer,
}

impl Readback {
    pub(crate) fn new(gpu: &Arc<Gpu>, words: u32) -> Result<Self> {
        let spirv = include_bytes!(concat!(env!("OUT_DIR"), "/readback.spv"));
        let constants = vec![WORKGROUP];
        Ok(Self {
            kernel: gpu.kernel(&KernelSource {
                name: "readback",
                spirv,
                constants,
                subgroup_size: None,
            })?,
            commands: CommandPool::new(gpu, gpu.compute_queue().family)?,
            memory: Buffer::allocate(gpu, 4 * u64::from(words), Placement::Host)?,
            in_flight: VecDeque::new(),
            gpu: gpu.clone(),
        })
    }

    /// The first word. The memory is valid while this and its device live.
    pub fn data(&self) -> *mut u32 {
        self.memory.mapped().expect("host memory is mapped") as *mut u32
    }

    /// The number of words.
    pub fn words(&self) -> u32 {
        (self.memory.size() / 4) as u32
    }

    /// Commands that wait for the queue's earlier work, and copy the tables for the CPU to read.
    ///
    /// It first waits for the commands of eight calls ago. A host that submits its waits for the expert
    /// cache early so never fills a driver's queue behind one.
    ///
    /// # Safety
    /// The commands must be submitted once, before the next call, in a batch that signals `done`. The
    /// tables' buffers must outlive that.
    pub unsafe fn record(&mut self, tables: &[Table], done: Point) -> Result<vk::CommandBuffer> {
        let gpu = &self.gpu;
        let _open = gpu.open()?;
        let mut dispatches = Vec::new();
        for &Table { from: (ref buffer, offset), rows, columns, stride, to } in tables {
            let count = u64::from(rows) * u64::from(columns);
            let span = u64::from(rows.saturating_sub(1)) * u64::from(stride) + u64::from(columns);
            ensure!(
                count > 0 && offset.is_multiple_of(4) && span < gpu.limits.max_storage_range / 8,
                InvalidArgument,
                "a table of {rows} rows at offset {offset} is empty, misaligned or too large"
            );
            buffer.check_range(gpu, offset, 4 * span, vk::BufferUsageFlags::STORAGE_BUFFER)?;
            let start = 4 * u64::from(to);
            self.memory.check_range(gpu, start, 4 * count, vk::BufferUsageFlags::empty())?;
            let (from, from_slack) = bind(gpu, buffer, offset..offset + 4 * span);
            let (to, to_slack) = bind(gpu, &self.memory, start..start + 4 * count);
            let constants = [from_slack / 4, to_slack / 4, columns, stride, count as u32];
            let workgroups = (count as u32).div_ceil(WORKGROUP).min(MOST_WORKGROUPS);
            dispatches.push(([from, to, from, from, from], constants, [workgroups, 1]));
        }
        if let Some(&(oldest, number)) =
            self.in_flight.front().filter(|_| self.in_flight.len() == MOST_IN_FLIGHT)
        {
            while !gpu.is_reached(oldest)? {
                gpu.wait_for_all(&[oldest], Duration::from_secs(1))?;
            }
            self.in_flight.pop_front();
            // SAFETY: its point is reached.
            unsafe { self.commands.recycle([number].into_iter()) };
        }
        // SAFETY: the queue computes, the ranges are checked, and the rest is the caller's contract.
        let (commands, number) = self.commands.record(|recorder| unsafe {
            recorder.finish_shaders_and_copies();
            for (bindings, constants, workgroups) in &dispatches {
                recorder.dispatch(&self.kernel, bindings, constants, *workgroups)?;
            }
            recorder.publish_shaders_to_host();
            Ok(())
        })?;
        self.in_flight.push_back((done, number));
        Ok(commands)
    }
}
