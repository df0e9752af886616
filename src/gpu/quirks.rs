//! What Vulkan does not say about a GPU or its driver, and Sluice infers from who made them.

use ash::vk;

use super::float_controls::FloatControls;

const NVIDIA: u32 = 0x10de;
const AMD: u32 = 0x1002;
const INTEL: u32 = 0x8086;

/// Whether the driver of this vendor can fail when two threads submit to one device at once, even to
/// different queues. A host's [`crate::QueueLock`] should then be one lock for all queues.
pub fn needs_serial_submissions(vendor_id: u32) -> bool {
    vendor_id == NVIDIA
}

/// How much a kernel can keep in registers, with enough subgroups running to hide their loads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Registers {
    /// Intel's 128 for an invocation, and those only in the narrowest subgroups.
    Few,
    Usual,
    /// NVIDIA's 255, which the packed kernel's tiles fill.
    Many,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Quirks {
    pub registers: Registers,
    pub needs_serial_submissions: bool,
    /// Whether a submission of a few seconds resets the GPU, even one that drives no display.
    pub has_short_watchdog: bool,
    /// Whether each semaphore is one of the process's file descriptors.
    pub semaphores_take_descriptors: bool,
    /// The subgroup size for cooperative matrices. `None` if any that are offered are not worth using.
    pub matrix_subgroup_size: Option<u32>,
    /// Vulkan lets a driver flush them, unless it offers the float control.
    pub keeps_subnormal_halves: bool,
    /// Whether a byte converts exactly, and fastest, as a subnormal F16 value.
    pub converts_bytes_as_halves: bool,
    /// amdgpu looks up every page of each import that a submission lists, every time. RADV lists all
    /// of a device's memory once it has buffer addresses or descriptor indexing.
    pub imports_slow_submissions: bool,
    /// The bytes of the host's heap to leave free. amdgpu loses the device if the driver's own next
    /// allocation does not fit there.
    pub host_reserve: u64,
}

impl Quirks {
    pub(super) fn of(
        vendor: u32,
        v11: &vk::PhysicalDeviceVulkan11Properties<'_>,
        v12: &vk::PhysicalDeviceVulkan12Properties<'_>,
        v13: &vk::PhysicalDeviceVulkan13Properties<'_>,
    ) -> Self {
        use vk::DriverId as Driver;
        let matrix_subgroup_size = match v12.driver_id {
            // Xe2 is the first with no subgroups of 8. Before it, matrices are emulated or spill.
            Driver::INTEL_OPEN_SOURCE_MESA | Driver::INTEL_PROPRIETARY_WINDOWS => {
                Some(v13.min_subgroup_size).filter(|&size| size >= 16)
            }
            // These emulate them before RDNA3, which is also the first with this dot product.
            Driver::AMD_PROPRIETARY | Driver::AMD_OPEN_SOURCE => {
                Some(v11.subgroup_size).filter(|_| {
                    v13.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated != 0
                })
            }
            _ => Some(v11.subgroup_size),
        };
        // Lavapipe does not promise it, but has the CPU convert.
        let keeps_subnormal_halves = FloatControls::offered(v12).keeps_subnormal_halves()
            || v12.driver_id == Driver::MESA_LLVMPIPE;
        let is_amdgpu = vendor == AMD && cfg!(target_os = "linux");
        let operations = vk::SubgroupFeatureFlags::ARITHMETIC;
        Self {
            registers: match vendor {
                NVIDIA => Registers::Many,
                INTEL => Registers::Few,
                _ => Registers::Usual,
            },
            matrix_subgroup_size: matrix_subgroup_size
                .filter(|_| v11.subgroup_supported_operations.contains(operations)),
            needs_serial_submissions: needs_serial_submissions(vendor),
            has_short_watchdog: matches!(vendor, AMD | INTEL),
            semaphores_take_descriptors: vendor == NVIDIA,
            converts_bytes_as_halves: vendor == NVIDIA && keeps_subnormal_halves,
            keeps_subnormal_halves,
            imports_slow_submissions: is_amdgpu,
            host_reserve: if is_amdgpu { 256 << 20 } else { 0 },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nvidias_decoder_needs_the_promise_of_subnormal_halves() {
        for promises in [false, true] {
            let v12 = vk::PhysicalDeviceVulkan12Properties::default()
                .driver_id(vk::DriverId::NVIDIA_PROPRIETARY)
                .shader_denorm_preserve_float16(promises);
            let quirks = Quirks::of(NVIDIA, &Default::default(), &v12, &Default::default());
            assert_eq!(quirks.converts_bytes_as_halves, promises);
        }
    }

    /// The `drivers` stage has Mesa's drivers, but not these.
    #[test]
    fn amds_own_drivers_get_matrices_only_from_rdna3() {
        let v11 = vk::PhysicalDeviceVulkan11Properties::default()
            .subgroup_size(64)
            .subgroup_supported_operations(vk::SubgroupFeatureFlags::from_raw(0xff));
        for driver in [vk::DriverId::AMD_PROPRIETARY, vk::DriverId::AMD_OPEN_SOURCE] {
            let v12 = vk::PhysicalDeviceVulkan12Properties::default().driver_id(driver);
            for (is_rdna3, expected) in [(false, None), (true, Some(64))] {
                let v13 = vk::PhysicalDeviceVulkan13Properties::default()
                    .integer_dot_product4x8_bit_packed_mixed_signedness_accelerated(is_rdna3);
                assert_eq!(Quirks::of(AMD, &v11, &v12, &v13).matrix_subgroup_size, expected);
            }
        }
    }
}
