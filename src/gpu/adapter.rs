//! Lists physical devices and chooses one.

use std::ffi::CStr;

use ash::vk;

use super::instance::Instance;
use super::queue_choice::QueueFamily;
use crate::error::{Result, ensure, error};

/// The kinds of physical device, the most preferred first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum AdapterKind {
    /// A GPU with memory of its own.
    Discrete,
    /// A GPU that shares the host's memory.
    Integrated,
    /// A GPU passed into a virtual machine.
    Virtual,
    /// None of the others.
    Other,
    /// A driver that runs on the CPU, such as lavapipe.
    Cpu,
}

/// One of a device's memory types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryTypeInfo {
    /// Its `VkMemoryPropertyFlags`.
    pub flags: vk::MemoryPropertyFlags,
    /// The index of its heap.
    pub heap: u32,
    /// The size of that heap in bytes.
    pub heap_size: u64,
}

/// A physical device, whether or not Sluice can use it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AdapterInfo {
    /// Its place in [`adapters`].
    pub index: usize,
    /// The name that its driver gives it.
    pub name: String,
    /// The driver's name and version.
    pub driver: String,
    /// What kind of device it is.
    pub kind: AdapterKind,
    /// Its Vulkan version, packed as by `VK_MAKE_API_VERSION`.
    pub api_version: u32,
    /// Its queue families, by index.
    pub queue_families: Vec<QueueFamily>,
    /// Its memory types, by index.
    pub memory_types: Vec<MemoryTypeInfo>,
    /// Why Sluice cannot use it, if it cannot.
    pub unusable: Option<String>,
}

impl AdapterInfo {
    /// The size of the largest device-local heap.
    pub fn memory_size(&self) -> u64 {
        let local = |t: &&MemoryTypeInfo| t.flags.contains(vk::MemoryPropertyFlags::DEVICE_LOCAL);
        self.memory_types.iter().filter(local).map(|t| t.heap_size).max().unwrap_or(0)
    }

    /// The highest Vulkan version that may be used on it through this instance.
    pub(super) fn version_on(&self, instance: &Instance) -> u32 {
        self.api_version.min(instance.api_version)
    }
}

/// Every physical device on this machine, in the loader's order.
pub fn adapters() -> Result<Vec<AdapterInfo>> {
    let instance = Instance::create()?;
    Ok(describe_all(&instance, &instance.physical_devices()?))
}

pub(super) fn describe_all(instance: &Instance, all: &[vk::PhysicalDevice]) -> Vec<AdapterInfo> {
    all.iter().enumerate().map(|(index, &device)| describe(instance, device, index)).collect()
}

pub(super) fn describe(
    instance: &Instance,
    device: vk::PhysicalDevice,
    index: usize,
) -> AdapterInfo {
    // SAFETY: `device` came from this instance.
    let (properties, families, memory) = unsafe {
        (
            instance.raw.get_physical_device_properties(device),
            instance.raw.get_physical_device_queue_family_properties(device),
            instance.raw.get_physical_device_memory_properties(device),
        )
    };
    let recent = properties.api_version >= vk::API_VERSION_1_2;
    let mut driver = vk::PhysicalDeviceDriverProperties::default();
    if recent {
        let mut chain = vk::PhysicalDeviceProperties2::default().push_next(&mut driver);
        // SAFETY: as above, and driver properties are part of Vulkan 1.2.
        unsafe { instance.raw.get_physical_device_properties2(device, &mut chain) };
    }
    let computes = families.iter().any(|f| f.queue_flags.contains(vk::QueueFlags::COMPUTE));
    let unusable = match (recent, computes) {
        (false, _) => Some("its driver is older than Vulkan 1.2".to_owned()),
        (_, false) => Some("it has no compute queue".to_owned()),
        _ => None,
    };
    let text = |name: Result<&CStr, _>| name.unwrap_or_default().to_string_lossy().into_owned();
    let memory_type = |t: &vk::MemoryType| MemoryTypeInfo {
        flags: t.property_flags,
        heap: t.heap_index,
        heap_size: memory.memory_heaps[t.heap_index as usize].size,
    };
    AdapterInfo {
        index,
        name: text(properties.device_name_as_c_str()),
        driver: [driver.driver_name_as_c_str(), driver.driver_info_as_c_str()].map(text).join(" "),
        kind: match properties.device_type {
            vk::PhysicalDeviceType::DISCRETE_GPU => AdapterKind::Discrete,
            vk::PhysicalDeviceType::INTEGRATED_GPU => AdapterKind::Integrated,
            vk::PhysicalDeviceType::VIRTUAL_GPU => AdapterKind::Virtual,
            vk::PhysicalDeviceType::CPU => AdapterKind::Cpu,
            _ => AdapterKind::Other,
        },
        api_version: properties.api_version,
        queue_families: families
            .iter()
            .map(|f| QueueFamily {
                flags: f.queue_flags,
                count: f.queue_count,
                timestamp_bits: f.timestamp_valid_bits,
            })
            .collect(),
        memory_types: memory.memory_types_as_slice().iter().map(memory_type).collect(),
        unusable,
    }
}

/// The best adapter among those that `wanted`, an index or a part of a name, matches.
pub(super) fn choose<'a>(all: &'a [AdapterInfo], wanted: Option<&str>) -> Result<&'a AdapterInfo> {
    let pattern = wanted.unwrap_or("").trim().to_lowercase();
    // A longer number is a model number, as in "4090".
    let index = pattern.parse::<usize>().ok().filter(|_| pattern.len() <= 2);
    let best = all
        .iter()
        .filter(|a| {
            index.map_or_else(|| a.name.to_lowercase().contains(&pattern), |i| i == a.index)
        })
        .min_by_key(|a| (a.unusable.is_some(), a.kind, std::cmp::Reverse(a.memory_size())));
    let Some(best) = best else {
        let names: Vec<_> = all.iter().map(|a| format!("{} ({})", a.index, a.name)).collect();
        let (wanted, names) = (wanted.unwrap_or(""), names.join(", "));
        return Err(error!(NoDevice, "no device matches {wanted:?}; the devices are {names}"));
    };
    let reason = best.unusable.as_deref().unwrap_or("");
    ensure!(best.unusable.is_none(), NoDevice, "{} cannot be used: {reason}", best.name);
    Ok(best)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine() -> Vec<AdapterInfo> {
        let devices = [
            ("llvmpipe", AdapterKind::Cpu, 64, None),
            ("Intel UHD 770", AdapterKind::Integrated, 32, None),
            ("NVIDIA RTX 3060", AdapterKind::Discrete, 12, None),
            ("NVIDIA RTX 4090", AdapterKind::Discrete, 24, None),
            ("Old Card", AdapterKind::Discrete, 48, Some("too old".to_owned())),
        ];
        let flags = vk::MemoryPropertyFlags::DEVICE_LOCAL;
        (devices.into_iter().enumerate())
            .map(|(index, (name, kind, heap_size, unusable))| AdapterInfo {
                index,
                name: name.into(),
                driver: String::new(),
                kind,
                api_version: vk::API_VERSION_1_2,
                queue_families: Vec::new(),
                memory_types: vec![MemoryTypeInfo { flags, heap: 0, heap_size }],
                unusable,
            })
            .collect()
    }

    #[test]
    fn the_largest_usable_discrete_gpu_wins_unless_one_is_named() {
        let all = machine();
        let chosen = |wanted| choose(&all, wanted).unwrap().index;
        assert_eq!(chosen(None), 3);
        assert_eq!(chosen(Some(" 0 ")), 0);
        assert_eq!(chosen(Some("intel")), 1);
        assert_eq!(chosen(Some("3060")), 2);
    }

    #[test]
    fn a_wrong_choice_is_explained() {
        let all = machine();
        let message = |wanted| choose(&all, Some(wanted)).unwrap_err().to_string();
        assert!(message("9").contains("3 (NVIDIA RTX 4090)"));
        assert!(message("old").contains("too old"));
    }
}
