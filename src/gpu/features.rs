//! The optional features that Sluice uses: what a device offers, and how to switch them on.

use std::ffi::{CStr, c_void};

use ash::{ext, khr, vk};

use super::During;
use super::instance::Instance;
use crate::error::Result;

// VK_KHR_shader_bfloat16 is newer than ash's headers.
const BFLOAT16_EXTENSION: &CStr = c"VK_KHR_shader_bfloat16";
const BFLOAT16_FEATURES: vk::StructureType = vk::StructureType::from_raw(1_000_141_000);
const BFLOAT16_COMPONENT: vk::ComponentTypeKHR = vk::ComponentTypeKHR::from_raw(1_000_141_000);

#[repr(C)]
struct Bfloat16Features {
    s_type: vk::StructureType,
    p_next: *mut c_void,
    bfloat16_type: vk::Bool32,
    dot_product: vk::Bool32,
    cooperative_matrix: vk::Bool32,
}

// SAFETY: the struct has the layout of VkPhysicalDeviceShaderBfloat16FeaturesKHR, which extends it.
unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for Bfloat16Features {}
// SAFETY: as above.
unsafe impl vk::ExtendsDeviceCreateInfo for Bfloat16Features {}

impl Bfloat16Features {
    fn new(on: bool) -> Self {
        Self {
            s_type: BFLOAT16_FEATURES,
            p_next: std::ptr::null_mut(),
            bfloat16_type: on.into(),
            dot_product: vk::FALSE,
            cooperative_matrix: on.into(),
        }
    }
}

/// A set of optional features. Timeline semaphores are not optional.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Features {
    pub host_import: bool,
    pub device_address: bool,
    /// KHR cooperative matrices, with the shader features that their kernel needs.
    pub matrices: bool,
    pub bfloat16_matrices: bool,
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
    pub fn supported(
        instance: &Instance,
        device: vk::PhysicalDevice,
        version: u32,
    ) -> Result<Self> {
        // SAFETY: `device` came from this instance.
        let extensions = unsafe { instance.raw.enumerate_device_extension_properties(device) }
            .during("vkEnumerateDeviceExtensionProperties")?;
        let has = |name| extensions.iter().any(|e| e.extension_name_as_c_str() == Ok(name));
        let mut v12 = vk::PhysicalDeviceVulkan12Features::default();
        let mut v13 = vk::PhysicalDeviceVulkan13Features::default();
        let mut matrix = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default();
        let mut bfloat16 = Bfloat16Features::new(false);
        let mut chain = vk::PhysicalDeviceFeatures2::default().push_next(&mut v12);
        if version >= vk::API_VERSION_1_3 && has(khr::cooperative_matrix::NAME) {
            chain = chain.push_next(&mut v13).push_next(&mut matrix);
        }
        if has(BFLOAT16_EXTENSION) {
            chain = chain.push_next(&mut bfloat16);
        }
        // SAFETY: as above, and the chain holds only structs that the device knows.
        unsafe { instance.raw.get_physical_device_features2(device, &mut chain) };
        let all = |flags: &[vk::Bool32]| flags.iter().all(|&flag| flag == vk::TRUE);
        let matrices = all(&[
            matrix.cooperative_matrix,
            v12.vulkan_memory_model,
            v12.shader_float16,
            v13.subgroup_size_control,
            v13.compute_full_subgroups,
        ]);
        Ok(Self {
            host_import: has(ext::external_memory_host::NAME),
            device_address: all(&[v12.buffer_device_address]),
            matrices,
            bfloat16_matrices: matrices
                && all(&[bfloat16.bfloat16_type, bfloat16.cooperative_matrix]),
        })
    }

    pub fn extensions(&self) -> Vec<&'static CStr> {
        let all = [
            (self.host_import, ext::external_memory_host::NAME),
            (self.matrices, khr::cooperative_matrix::NAME),
            (self.bfloat16_matrices, BFLOAT16_EXTENSION),
        ];
        all.into_iter().filter_map(|(on, name)| on.then_some(name)).collect()
    }

    pub fn create_device(
        &self,
        instance: &Instance,
        device: vk::PhysicalDevice,
        queues: &[vk::DeviceQueueCreateInfo<'_>],
    ) -> Result<ash::Device> {
        let extensions: Vec<_> = self.extensions().into_iter().map(CStr::as_ptr).collect();
        let mut v12 = vk::PhysicalDeviceVulkan12Features::default()
            .timeline_semaphore(true)
            .buffer_device_address(self.device_address)
            .vulkan_memory_model(self.matrices)
            .shader_float16(self.matrices);
        let mut v13 = vk::PhysicalDeviceVulkan13Features::default()
            .subgroup_size_control(true)
            .compute_full_subgroups(true);
        let mut matrix =
            vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default().cooperative_matrix(true);
        let mut bfloat16 = Bfloat16Features::new(true);
        let mut info = vk::DeviceCreateInfo::default()
            .queue_create_infos(queues)
            .enabled_extension_names(&extensions)
            .push_next(&mut v12);
        if self.matrices {
            info = info.push_next(&mut v13).push_next(&mut matrix);
        }
        if self.bfloat16_matrices {
            info = info.push_next(&mut bfloat16);
        }
        // SAFETY: the device supports these features and has these queues.
        unsafe { instance.raw.create_device(device, &info, None) }.during("vkCreateDevice")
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
