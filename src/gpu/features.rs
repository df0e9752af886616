//! The optional features that Sluice uses: what a device offers, and what a create info enables.

use std::ffi::CStr;

use ash::{ext, khr, vk};

use super::During;
use super::feature_chain::{self as chain, FeatureChain, Flag};
use super::instance::Instance;
use super::options::GpuOptions;
use crate::error::Result;

// VK_KHR_shader_bfloat16 is newer than ash's headers.
const BFLOAT16_EXTENSION: &CStr = c"VK_KHR_shader_bfloat16";
const BFLOAT16_COMPONENT: vk::ComponentTypeKHR = vk::ComponentTypeKHR::from_raw(1_000_141_000);

const MATRIX_FLAGS: [Flag; 5] = [
    chain::COOPERATIVE_MATRIX,
    chain::MEMORY_MODEL,
    chain::FLOAT16,
    chain::SUBGROUP_SIZE_CONTROL,
    chain::FULL_SUBGROUPS,
];
const BFLOAT16_FLAGS: [Flag; 2] = [chain::BFLOAT16_TYPE, chain::BFLOAT16_MATRIX];
const PLACED_FLAGS: [Flag; 2] = [chain::MAP_PLACED, chain::UNMAP_RESERVE];

/// A set of optional features. Timeline semaphores are not optional.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Features {
    pub host_import: bool,
    /// Mapping memory at a given address, which joins allocations where importing is slow.
    pub placed_mappings: bool,
    pub device_address: bool,
    pub host_query_reset: bool,
    /// The extension for calibrated timestamps, under either of its names.
    pub(super) clock_extension: Option<&'static CStr>,
    /// KHR cooperative matrices, with the shader features that their kernel needs.
    pub matrices: bool,
    pub bfloat16_matrices: bool,
    /// Once the memory model is on, a host's shaders may use device scope only with this.
    device_scope: bool,
}

/// The sizes of one cooperative multiply: (m x k) times (k x n).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MatrixShape {
    pub m: u32,
    pub n: u32,
    pub k: u32,
}

/// The shape to use for each 16-bit input type, accumulating in F32.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct MatrixShapes {
    pub float16: Option<MatrixShape>,
    pub bfloat16: Option<MatrixShape>,
}

impl Features {
    fn from_parts(
        version: u32,
        has: impl Fn(&CStr) -> bool,
        mut is_set: impl FnMut(Flag) -> bool,
    ) -> Self {
        // The extension and the version come first: without them, a device may not be asked.
        let matrices = version >= vk::API_VERSION_1_3
            && has(khr::cooperative_matrix::NAME)
            && MATRIX_FLAGS.into_iter().all(&mut is_set);
        Self {
            host_import: has(ext::external_memory_host::NAME),
            placed_mappings: has(khr::map_memory2::NAME)
                && has(ext::map_memory_placed::NAME)
                && PLACED_FLAGS.into_iter().all(&mut is_set),
            device_address: is_set(chain::DEVICE_ADDRESS),
            host_query_reset: is_set(chain::HOST_QUERY_RESET),
            clock_extension: [khr::calibrated_timestamps::NAME, ext::calibrated_timestamps::NAME]
                .into_iter()
                .find(|name| has(name)),
            matrices,
            bfloat16_matrices: matrices
                && has(BFLOAT16_EXTENSION)
                && BFLOAT16_FLAGS.into_iter().all(&mut is_set),
            device_scope: is_set(chain::MEMORY_MODEL_DEVICE_SCOPE),
        }
    }

    pub fn supported(
        instance: &Instance,
        device: vk::PhysicalDevice,
        version: u32,
    ) -> Result<Self> {
        // SAFETY: `device` came from this instance.
        let extensions = unsafe { instance.raw.enumerate_device_extension_properties(device) }
            .during("vkEnumerateDeviceExtensionProperties")?;
        let has = |name: &CStr| extensions.iter().any(|e| e.extension_name_as_c_str() == Ok(name));
        // SAFETY: as above, the chain is our own, and the device knows the one struct in it.
        let is_set = |flag| unsafe {
            let mut chain = FeatureChain::new(std::ptr::null_mut());
            chain.set(flag);
            let mut query =
                vk::PhysicalDeviceFeatures2 { p_next: chain.head(), ..Default::default() };
            instance.raw.get_physical_device_features2(device, &mut query);
            chain::is_set(query.p_next, flag)
        };
        Ok(Self::from_parts(version, has, is_set))
    }

    /// # Safety
    /// `info` must be valid for `vkCreateDevice`.
    pub unsafe fn enabled_by(info: &vk::DeviceCreateInfo<'_>, version: u32) -> Self {
        // SAFETY: the caller's contract.
        unsafe {
            let names = super::create_info::extensions_of(info);
            Self::from_parts(
                version,
                |name| names.contains(&name),
                |flag| chain::is_set(info.p_next, flag),
            )
        }
    }

    /// Without what the host has switched off.
    pub fn limited_to(mut self, options: &GpuOptions) -> Self {
        self.host_import &= options.host_import;
        self.placed_mappings &= options.host_import;
        self.matrices &= options.cooperative_matrices;
        self.bfloat16_matrices &= options.cooperative_matrices;
        self
    }

    pub fn extensions(&self) -> Vec<&'static CStr> {
        let all = [
            (self.host_import, ext::external_memory_host::NAME),
            (self.placed_mappings, khr::map_memory2::NAME),
            (self.placed_mappings, ext::map_memory_placed::NAME),
            (self.matrices, khr::cooperative_matrix::NAME),
            (self.bfloat16_matrices, BFLOAT16_EXTENSION),
        ];
        all.into_iter()
            .filter_map(|(on, name)| on.then_some(name))
            .chain(self.clock_extension)
            .collect()
    }

    pub(super) fn flags(&self) -> Vec<Flag> {
        let all: [(bool, &[Flag]); 7] = [
            (true, &[chain::TIMELINE]),
            (self.placed_mappings, &PLACED_FLAGS),
            (self.device_address, &[chain::DEVICE_ADDRESS]),
            (self.host_query_reset, &[chain::HOST_QUERY_RESET]),
            (self.matrices, &MATRIX_FLAGS),
            (self.matrices && self.device_scope, &[chain::MEMORY_MODEL_DEVICE_SCOPE]),
            (self.bfloat16_matrices, &BFLOAT16_FLAGS),
        ];
        all.into_iter().filter(|&(on, _)| on).flat_map(|(_, flags)| flags).copied().collect()
    }

    pub fn matrix_shapes(&self, instance: &Instance, device: vk::PhysicalDevice) -> MatrixShapes {
        if !self.matrices {
            return MatrixShapes::default();
        }
        let extension = khr::cooperative_matrix::Instance::new(&instance.entry, &instance.raw);
        // SAFETY: the device has the extension, so the function exists.
        let offered =
            unsafe { extension.get_physical_device_cooperative_matrix_properties(device) };
        let offered = offered.unwrap_or_default();
        let largest = |input: vk::ComponentTypeKHR| {
            let float32 = vk::ComponentTypeKHR::FLOAT32;
            (offered.iter())
                .filter(|p| {
                    [p.a_type, p.b_type, p.c_type, p.result_type]
                        == [input, input, float32, float32]
                })
                .filter(|p| p.scope == vk::ScopeKHR::SUBGROUP)
                .filter(|p| {
                    [p.m_size, p.n_size, p.k_size].iter().all(|size| [8, 16].contains(size))
                })
                .map(|p| MatrixShape { m: p.m_size, n: p.n_size, k: p.k_size })
                .max_by_key(|shape| shape.m * shape.n * shape.k)
        };
        MatrixShapes {
            float16: largest(vk::ComponentTypeKHR::FLOAT16),
            bfloat16: largest(BFLOAT16_COMPONENT).filter(|_| self.bfloat16_matrices),
        }
    }
}
