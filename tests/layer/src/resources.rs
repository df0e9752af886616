//! What the layer remembers about a device's objects.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use ash::vk;
use parking_lot::Mutex;

use crate::hardware::Heap;
use crate::ownership::{Action, Owners};

pub struct Buffer {
    pub handle: vk::Buffer,
    pub size: u64,
    pub sharing: Sharing,
    pub memory: Mutex<vk::DeviceMemory>,
}

pub enum Sharing {
    Concurrent(Vec<u32>),
    Exclusive(Mutex<Owners>),
}

pub struct Allocation {
    pub size: u64,
    /// `None` for imported pages, which are the application's own.
    pub heap: Option<Heap>,
    pub mappable: bool,
}

/// Holds the buffer's record and not its handle, which the driver may reuse.
#[derive(Clone)]
pub struct Span {
    pub buffer: Arc<Buffer>,
    pub bytes: Range<u64>,
}

/// One thing that a command does to a buffer.
#[derive(Clone)]
pub struct Use {
    pub span: Span,
    pub action: Action,
}

#[derive(Clone)]
pub struct Descriptor {
    pub span: Span,
    pub dynamic: bool,
}

/// Buffer descriptors by binding and array element.
pub type Descriptors = BTreeMap<(u32, u32), Descriptor>;

pub struct DescriptorSet {
    pub pool: vk::DescriptorPool,
    pub descriptors: Descriptors,
}

pub struct CommandBuffer {
    pub pool: vk::CommandPool,
    pub family: u32,
    pub uses: Vec<Use>,
    /// By set number, for the compute bind point.
    pub bound: BTreeMap<u32, Descriptors>,
}

#[derive(Default)]
pub struct Resources {
    pub live: HashSet<(vk::ObjectType, u64)>,
    pub buffers: HashMap<vk::Buffer, Arc<Buffer>>,
    pub allocations: HashMap<vk::DeviceMemory, Allocation>,
    pub pool_families: HashMap<vk::CommandPool, u32>,
    pub command_buffers: HashMap<vk::CommandBuffer, CommandBuffer>,
    pub sets: HashMap<vk::DescriptorSet, DescriptorSet>,
}

impl Resources {
    pub fn span(&self, buffer: vk::Buffer, offset: u64, size: u64) -> Option<Span> {
        let buffer = self.buffers.get(&buffer)?.clone();
        let end = if size == vk::WHOLE_SIZE { buffer.size } else { offset.saturating_add(size) };
        Some(Span { buffer, bytes: offset..end })
    }

    pub fn is_alive(&self, buffer: &Arc<Buffer>) -> bool {
        self.buffers.get(&buffer.handle).is_some_and(|known| Arc::ptr_eq(known, buffer))
    }

    pub fn record(
        &mut self,
        commands: vk::CommandBuffer,
        action: Action,
        buffer: vk::Buffer,
        offset: u64,
        size: u64,
    ) {
        if let Some(span) = self.span(buffer, offset, size)
            && let Some(commands) = self.command_buffers.get_mut(&commands)
        {
            commands.uses.push(Use { span, action });
        }
    }

    pub fn describe_live_objects(&self) -> Option<String> {
        let mut by_kind = BTreeMap::<_, usize>::new();
        self.live.iter().for_each(|&(kind, _)| *by_kind.entry(kind).or_default() += 1);
        let parts: Vec<_> = by_kind.iter().map(|(kind, n)| format!("{n} {kind:?}")).collect();
        (!parts.is_empty()).then(|| parts.join(", "))
    }
}
