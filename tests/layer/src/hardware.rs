//! The queue families and memory types that the layer advertises.

use ash::vk::{self, MemoryPropertyFlags as Flags};

const HEAP_SIZE: u64 = 16 << 30;
const BAR_SIZE: u64 = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Universal,
    Transfer,
    Compute,
}

impl Role {
    pub fn flags(self) -> vk::QueueFlags {
        let transfer = vk::QueueFlags::TRANSFER;
        match self {
            Self::Universal => transfer | vk::QueueFlags::COMPUTE | vk::QueueFlags::GRAPHICS,
            Self::Transfer => transfer,
            Self::Compute => transfer | vk::QueueFlags::COMPUTE,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueLayout {
    Three,
    Two,
    One,
}

impl QueueLayout {
    pub fn families(self) -> &'static [Role] {
        match self {
            Self::Three => &[Role::Universal, Role::Transfer, Role::Compute],
            Self::Two | Self::One => &[Role::Universal],
        }
    }

    pub fn queues_per_family(self) -> u32 {
        if self == Self::One { 1 } else { 2 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryLayout {
    Discrete,
    Uncached,
    NoBar,
    Single,
    Native,
}

/// Where an allocation is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heap {
    Device,
    Bar,
    Host,
}

impl Heap {
    pub fn of(memory: vk::MemoryHeap) -> Self {
        match memory.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL) {
            true if memory.size == BAR_SIZE => Self::Bar,
            true => Self::Device,
            false => Self::Host,
        }
    }

    pub fn size(self) -> u64 {
        if self == Self::Bar { BAR_SIZE } else { HEAP_SIZE }
    }

    fn describe(self) -> vk::MemoryHeap {
        let flags = match self {
            Self::Device | Self::Bar => vk::MemoryHeapFlags::DEVICE_LOCAL,
            Self::Host => vk::MemoryHeapFlags::empty(),
        };
        vk::MemoryHeap { size: self.size(), flags }
    }
}

impl MemoryLayout {
    /// `None` leaves the driver's own.
    pub fn properties(self) -> Option<vk::PhysicalDeviceMemoryProperties> {
        let mappable = Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
        // The BAR is first, to catch code that takes the first device-local type or heap.
        let heaps = [Heap::Bar, Heap::Device, Heap::Host];
        let types = [
            (Flags::DEVICE_LOCAL | mappable, 0),
            (Flags::DEVICE_LOCAL, 1),
            (mappable, 2),
            (mappable | Flags::HOST_CACHED, 2),
        ];
        let without_bar = [1, 2, 3].map(|at| (types[at].0, types[at].1 - 1));
        let (heaps, types) = match self {
            Self::Discrete => (&heaps[..], &types[..]),
            Self::Uncached => (&heaps[..], &types[..3]),
            Self::NoBar => (&heaps[1..], &without_bar[..]),
            Self::Single => (&[Heap::Device][..], &types[..1]),
            Self::Native => return None,
        };
        let heaps: Vec<_> = heaps.iter().map(|heap| heap.describe()).collect();
        let types: Vec<_> = (types.iter())
            .map(|&(property_flags, heap_index)| vk::MemoryType { property_flags, heap_index })
            .collect();
        Some(
            vk::PhysicalDeviceMemoryProperties::default().memory_heaps(&heaps).memory_types(&types),
        )
    }

    /// Every advertised type is the driver's type 0 underneath.
    pub fn driver_type(self, advertised: u32) -> u32 {
        if self == Self::Native { advertised } else { 0 }
    }

    pub fn resource_type_bits(self, driver_bits: u32) -> u32 {
        self.properties().map_or(driver_bits, |memory| (1 << memory.memory_type_count) - 1)
    }

    /// Host pages can be imported only into the host's heap, where there is one.
    pub fn import_type_bits(self, driver_bits: u32) -> u32 {
        match self {
            Self::Discrete => 0b1100,
            Self::Uncached => 0b100,
            Self::NoBar => 0b110,
            Self::Single => 0b1,
            Self::Native => driver_bits,
        }
    }
}
