//! Which memory type serves each purpose: pure functions of a device's memory types.

use ash::vk::MemoryPropertyFlags as Flags;

use super::MemoryTypeInfo;

const MAPPABLE: Flags =
    Flags::from_raw(Flags::HOST_VISIBLE.as_raw() | Flags::HOST_COHERENT.as_raw());

pub(super) fn is_mappable(memory: &MemoryTypeInfo) -> bool {
    memory.flags.contains(MAPPABLE)
}

/// Types with other flags (protected, lazy, AMD's uncached) need features or are slow.
fn allowed(types: &[MemoryTypeInfo], bits: u32) -> impl Iterator<Item = (u32, &MemoryTypeInfo)> {
    let plain = MAPPABLE | Flags::DEVICE_LOCAL | Flags::HOST_CACHED;
    (0..).zip(types).filter(move |(index, t)| bits >> index & 1 == 1 && plain.contains(t.flags))
}

/// Memory that shaders read fast. It is mappable only where the GPU shares the host's memory.
pub(super) fn for_device(types: &[MemoryTypeInfo], bits: u32, unified: bool) -> Option<u32> {
    let best = allowed(types, bits).min_by_key(|(_, t)| {
        (
            !t.flags.contains(Flags::DEVICE_LOCAL),
            // The size comes before the rest, so that a 256 MiB BAR is never taken.
            std::cmp::Reverse(t.heap_size),
            is_mappable(t) != unified,
            t.flags.contains(Flags::HOST_CACHED) != unified,
        )
    });
    best.map(|(index, _)| index)
}

/// Host memory that the GPU copies to and from: outside the BAR, and cached where possible.
pub(super) fn for_host(types: &[MemoryTypeInfo], bits: u32) -> Option<u32> {
    let best = allowed(types, bits).filter(|(_, t)| is_mappable(t)).min_by_key(|(_, t)| {
        (t.flags.contains(Flags::DEVICE_LOCAL), !t.flags.contains(Flags::HOST_CACHED))
    });
    best.map(|(index, _)| index)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From (flags, heap size in MiB).
    fn types(layout: &[(u32, u64)]) -> Vec<MemoryTypeInfo> {
        let one = |&(flags, heap_size)| MemoryTypeInfo {
            flags: Flags::from_raw(flags),
            heap: 0,
            heap_size,
        };
        layout.iter().map(one).collect()
    }

    #[test]
    fn a_discrete_gpu_keeps_clear_of_its_bar() {
        for bar in [256, 8192] {
            let types = types(&[(0x0, 65536), (0x7, bar), (0x1, 8192), (0x6, 65536), (0xe, 65536)]);
            assert_eq!(for_device(&types, !0, false), Some(2));
            assert_eq!(for_host(&types, !0), Some(4));
            assert_eq!(for_host(&types, 0b01111), Some(3));
        }
    }

    #[test]
    fn an_integrated_gpu_maps_its_buffers() {
        let types = types(&[(0x1, 16384), (0x7, 16384), (0xf, 16384), (0xc7, 16384)]);
        assert_eq!(for_device(&types, !0, true), Some(2));
        assert_eq!(for_device(&types, !0, false), Some(0));
        assert_eq!(for_host(&types, !0), Some(2));
    }

    #[test]
    fn one_type_serves_everything() {
        let types = types(&[(0xf, 2048)]);
        assert_eq!((for_device(&types, 1, false), for_host(&types, 1)), (Some(0), Some(0)));
        assert_eq!(for_host(&types, 0), None);
    }
}
