//! Reads and sets feature flags in a `pNext` chain, whichever struct a host keeps them in.

use std::ffi::c_void;
use std::mem::offset_of;
use std::ptr::NonNull;

use ash::vk::{self, TaggedStructure};

/// A `VkBool32` in a struct of some type.
type Field = (vk::StructureType, usize);

/// One feature. Vulkan forbids a chain to hold both of its structs.
#[derive(Clone, Copy)]
pub(super) struct Flag {
    own: Field,
    in_core_struct: Option<Field>,
}

macro_rules! flag {
    ($field:ident, $own:ident $(, $core:ident)?) => {
        Flag {
            own: (vk::$own::STRUCTURE_TYPE, offset_of!(vk::$own<'_>, $field)),
            in_core_struct: flag!(@core $field $($core)?),
        }
    };
    (@core $field:ident) => { None };
    (@core $field:ident $core:ident) => {
        Some((vk::$core::STRUCTURE_TYPE, offset_of!(vk::$core<'_>, $field)))
    };
}

pub(super) const TIMELINE: Flag = flag!(
    timeline_semaphore,
    PhysicalDeviceTimelineSemaphoreFeatures,
    PhysicalDeviceVulkan12Features
);
pub(super) const DEVICE_ADDRESS: Flag = flag!(
    buffer_device_address,
    PhysicalDeviceBufferDeviceAddressFeatures,
    PhysicalDeviceVulkan12Features
);
pub(super) const HOST_QUERY_RESET: Flag =
    flag!(host_query_reset, PhysicalDeviceHostQueryResetFeatures, PhysicalDeviceVulkan12Features);
pub(super) const MEMORY_MODEL: Flag = flag!(
    vulkan_memory_model,
    PhysicalDeviceVulkanMemoryModelFeatures,
    PhysicalDeviceVulkan12Features
);
pub(super) const MEMORY_MODEL_DEVICE_SCOPE: Flag = flag!(
    vulkan_memory_model_device_scope,
    PhysicalDeviceVulkanMemoryModelFeatures,
    PhysicalDeviceVulkan12Features
);
pub(super) const FLOAT16: Flag =
    flag!(shader_float16, PhysicalDeviceShaderFloat16Int8Features, PhysicalDeviceVulkan12Features);
pub(super) const SUBGROUP_SIZE_CONTROL: Flag = flag!(
    subgroup_size_control,
    PhysicalDeviceSubgroupSizeControlFeatures,
    PhysicalDeviceVulkan13Features
);
pub(super) const FULL_SUBGROUPS: Flag = flag!(
    compute_full_subgroups,
    PhysicalDeviceSubgroupSizeControlFeatures,
    PhysicalDeviceVulkan13Features
);
pub(super) const COOPERATIVE_MATRIX: Flag =
    flag!(cooperative_matrix, PhysicalDeviceCooperativeMatrixFeaturesKHR);
pub(super) const MAP_PLACED: Flag =
    flag!(memory_map_placed, PhysicalDeviceMapMemoryPlacedFeaturesEXT);
pub(super) const UNMAP_RESERVE: Flag =
    flag!(memory_unmap_reserve, PhysicalDeviceMapMemoryPlacedFeaturesEXT);
pub(super) const BFLOAT16_TYPE: Flag = bfloat16_flag(0);
pub(super) const BFLOAT16_MATRIX: Flag = bfloat16_flag(2);

/// A field of `VkPhysicalDeviceShaderBfloat16FeaturesKHR`, which ash does not have.
const fn bfloat16_flag(index: usize) -> Flag {
    let offset = offset_of!(Link, flags) + index * size_of::<vk::Bool32>();
    Flag { own: (vk::StructureType::from_raw(1_000_141_000), offset), in_core_struct: None }
}

/// The layout of each flag's own struct: none has more than four fields.
#[repr(C)]
struct Link {
    s_type: vk::StructureType,
    p_next: *mut c_void,
    flags: [vk::Bool32; 4],
}

/// # Safety
/// `head` must be null or start a valid chain.
unsafe fn links(head: *const c_void) -> impl Iterator<Item = (vk::StructureType, *mut c_void)> {
    let first = NonNull::new(head.cast::<vk::BaseOutStructure<'_>>().cast_mut());
    // SAFETY: every struct of a chain starts with these two fields.
    unsafe {
        std::iter::successors(first, |link| NonNull::new(link.as_ref().p_next))
            .map(|link| (link.as_ref().s_type, link.as_ptr().cast()))
    }
}

/// # Safety
/// `head` must be null or start a valid chain, which outlives the result.
pub(super) unsafe fn find_struct<'a, T: TaggedStructure>(head: *const c_void) -> Option<&'a T> {
    // SAFETY: the caller's contract, and the tag says which struct it is.
    unsafe {
        links(head).find(|&(kind, _)| kind == T::STRUCTURE_TYPE).map(|(_, link)| &*link.cast())
    }
}

/// # Safety
/// `head` must be null or start a valid chain.
unsafe fn find(head: *const c_void, flag: Flag) -> Option<*mut vk::Bool32> {
    // SAFETY: the caller's contract.
    unsafe { links(head) }.find_map(|(kind, link)| {
        let (_, offset) =
            flag.in_core_struct.into_iter().chain([flag.own]).find(|field| field.0 == kind)?;
        Some(link.wrapping_byte_add(offset).cast())
    })
}

/// # Safety
/// `head` must be null or start a valid chain.
pub(super) unsafe fn is_set(head: *const c_void, flag: Flag) -> bool {
    // SAFETY: the caller's contract, and the field lies inside a struct of its type.
    unsafe { find(head, flag).is_some_and(|field| *field != vk::FALSE) }
}

/// A host's chain, with structs of ours in front of it.
pub(super) struct FeatureChain {
    head: *mut c_void,
    added: Vec<*mut Link>,
}

impl FeatureChain {
    pub fn new(hosts: *mut c_void) -> Self {
        Self { head: hosts, added: Vec::new() }
    }

    pub fn head(&self) -> *mut c_void {
        self.head
    }

    /// Sets the flag in the struct that the chain has for it, or else in a new one.
    ///
    /// # Safety
    /// The host's chain must be valid and writable.
    pub unsafe fn set(&mut self, flag: Flag) {
        // SAFETY: the caller's contract.
        let field = unsafe { find(self.head, flag) }.unwrap_or_else(|| {
            let link = Box::into_raw(Box::new(Link {
                s_type: flag.own.0,
                p_next: self.head,
                flags: [vk::FALSE; 4],
            }));
            self.added.push(link);
            self.head = link.cast();
            link.wrapping_byte_add(flag.own.1).cast()
        });
        // SAFETY: the field lies inside a writable struct of its type.
        unsafe {
            if *field == vk::FALSE {
                *field = vk::TRUE;
            }
        }
    }
}

impl Drop for FeatureChain {
    fn drop(&mut self) {
        // SAFETY: each came from a box in `set`.
        self.added.drain(..).for_each(|link| drop(unsafe { Box::from_raw(link) }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_goes_into_the_hosts_struct_if_it_has_one() {
        let mut core = vk::PhysicalDeviceVulkan12Features::default().shader_int8(true);
        let mut chain = FeatureChain::new((&raw mut core).cast());
        // SAFETY: the chain is `core`, which outlives it.
        unsafe {
            [TIMELINE, SUBGROUP_SIZE_CONTROL, FULL_SUBGROUPS]
                .into_iter()
                .for_each(|flag| chain.set(flag));
            assert!(is_set(chain.head(), FULL_SUBGROUPS) && !is_set(chain.head(), FLOAT16));
        }
        assert_eq!((core.timeline_semaphore, core.shader_int8, chain.added.len()), (1, 1, 1));
    }
}
