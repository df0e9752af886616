//! The buffers that ggml has on one device, and where the CPU sees them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use ash::vk;

/// A `VkBuffer` of ggml's. The layer drops it when ggml destroys the buffer.
pub struct VulkanBuffer {
    pub raw: vk::Buffer,
    pub(super) usage: vk::BufferUsageFlags,
    pub size: u64,
}

/// A buffer's memory, and its offset there.
type Binding = (vk::DeviceMemory, u64);

#[derive(Default)]
pub(super) struct Buffers {
    all: HashMap<vk::Buffer, (Arc<VulkanBuffer>, Option<Binding>)>,
    /// The address of each allocation that is imported, or mapped from its first byte.
    mappings: HashMap<vk::DeviceMemory, usize>,
}

impl Buffers {
    pub fn add(&mut self, raw: vk::Buffer, info: &vk::BufferCreateInfo<'_>) -> Weak<VulkanBuffer> {
        let buffer = Arc::new(VulkanBuffer { raw, usage: info.usage, size: info.size });
        let weak = Arc::downgrade(&buffer);
        self.all.insert(raw, (buffer, None));
        weak
    }

    pub fn remove(&mut self, raw: vk::Buffer) {
        self.all.remove(&raw);
    }

    pub fn bind(&mut self, raw: vk::Buffer, memory: vk::DeviceMemory, offset: u64) {
        self.all.entry(raw).and_modify(|(_, binding)| *binding = Some((memory, offset)));
    }

    pub fn map(&mut self, memory: vk::DeviceMemory, address: usize) {
        self.mappings.insert(memory, address);
    }

    pub fn unmap(&mut self, memory: vk::DeviceMemory) {
        self.mappings.remove(&memory);
    }

    pub fn mapping_of(&self, raw: vk::Buffer) -> Option<usize> {
        let (memory, offset) = self.all.get(&raw)?.1?;
        Some(self.mappings.get(&memory)? + offset as usize)
    }

    /// The mapped buffer that holds `address`, and the address of its first byte.
    pub fn mapped_at(&self, address: usize) -> Option<(Arc<VulkanBuffer>, usize)> {
        self.all.values().find_map(|(buffer, binding)| {
            let (memory, offset) = (*binding)?;
            let start = self.mappings.get(&memory)? + offset as usize;
            (start..start + buffer.size as usize)
                .contains(&address)
                .then(|| (buffer.clone(), start))
        })
    }
}
