//! The queues and the memory.

use std::sync::mpsc;

use sluice::{Device, DeviceConfig, ErrorKind, Log, TransferQueue, WeightType, vk};

use crate::gpus::expected;
use crate::support::*;

const MIB: u64 = 1 << 20;

fn default_device() -> Device {
    Device::new(&DeviceConfig::default()).unwrap()
}

#[test]
fn transfers_get_a_family_of_their_own_where_there_is_one() {
    let device = default_device();
    let (info, families) = (device.info(), &device.adapter().queue_families);
    let [compute, transfer] = [info.compute_queue, info.transfer_queue].map(|id| id.family);
    assert!(families[compute as usize].flags.contains(vk::QueueFlags::COMPUTE));
    // RADV's family for sparse binding cannot copy.
    assert!(families[transfer as usize].flags.contains(vk::QueueFlags::TRANSFER));
    let kind = if expected().is_amd { TransferQueue::OtherFamily } else { TransferQueue::Compute };
    assert_eq!((info.transfer_kind, compute != transfer), (kind, expected().is_amd));
}

#[test]
fn matrices_are_used_only_where_they_pay() {
    let types = default_device().info().cooperative_types;
    assert_eq!(types.contains(&WeightType::Q4_K), expected().has_matrices);
}

#[test]
fn buffers_are_in_the_main_heap_and_staging_is_cached() {
    let (mut config, (sender, messages)) = (DeviceConfig::default(), mpsc::channel());
    config.log = Log::new(move |_, message| _ = sender.send(message.to_owned()));
    let device = Device::new(&config).unwrap();
    for size in [4, 300 * MIB] {
        let index = device.create_buffer(size).unwrap().memory_type().unwrap();
        let memory = device.adapter().memory_types[index as usize];
        let main_heap = device.adapter().memory_size();
        assert_eq!((memory.flags, memory.heap_size), (expected().buffers, main_heap));
    }
    let staging = messages.try_iter().find(|line| line.starts_with("staging is in")).unwrap();
    let place = expected().staging.map_or("imported pages".into(), |flags| format!("({flags:?})"));
    assert!(staging.ends_with(&place), "{staging}");
}

#[test]
fn only_anv_imports() {
    let (device, mut memory) = (default_device(), memmap2::MmapMut::map_anon(1 << 20).unwrap());
    let pinned = unsafe { device.register_pinned(memory.as_mut_ptr(), MIB) }.unwrap();
    let is_slow = pinned.refusal().map(|cause| cause.contains("slows down every submission"));
    assert_eq!(is_slow, expected().is_amd.then_some(true));
}

#[test]
fn anv_gets_no_import_of_4_gib_whose_size_it_would_cut_to_32_bits() {
    let (device, size) = (device(), 4096 * MIB);
    let mut memory = memmap2::MmapMut::map_anon(size as usize).unwrap();
    let pinned = unsafe { device.register_pinned(memory.as_mut_ptr(), size) }.unwrap();
    assert_eq!(pinned.refusal().is_none(), !expected().is_amd, "{:?}", pinned.refusal());
}

/// The bytes of the heap that this process uses, and its budget.
fn usage_of(device: &Device, heap: u32) -> (u64, u64) {
    let handles = device.vulkan();
    let entry = ash::StaticFn { get_instance_proc_addr: handles.get_instance_proc_addr };
    let mut heaps = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
    let mut query = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut heaps);
    unsafe {
        ash::Instance::load(&entry, handles.instance)
            .get_physical_device_memory_properties2(handles.physical_device, &mut query)
    };
    (heaps.heap_usage[heap as usize], heaps.heap_budget[heap as usize])
}

#[test]
fn memory_that_the_host_has_taken_counts_against_the_budget() {
    let device = device();
    let index = device.create_buffer(8 * MIB).unwrap().memory_type().unwrap();
    let (heap, raw) = (device.adapter().memory_types[index as usize].heap, functions(&device));
    let mut taken = Vec::new();
    loop {
        let (used, budget) = usage_of(&device, heap);
        if used + 12 * MIB > budget {
            break;
        }
        let size = (budget - used - 10 * MIB).min(1024 * MIB);
        let info = vk::MemoryAllocateInfo::default().allocation_size(size).memory_type_index(index);
        taken.push(unsafe { raw.allocate_memory(&info, None) }.unwrap());
    }
    refused(device.create_buffer(32 * MIB), ErrorKind::OutOfMemory, "has a budget of");
    // It fits, though a block for small buffers to share would not.
    let _small = device.create_buffer(4).unwrap();
    let (used, budget) = usage_of(&device, heap);
    assert!(used <= budget, "{used} of {budget}");
    taken.into_iter().for_each(|memory| unsafe { raw.free_memory(memory, None) });
    device.create_buffer(32 * MIB).unwrap();
}

#[test]
fn pinned_memory_beyond_one_allocation_is_pinned_and_keeps_within_its_heap() {
    let device = device();
    let size = device.info().max_buffer_size + MIB + 1;
    let flags = expected().staging.unwrap_or(expected().buffers);
    let types = &device.adapter().memory_types;
    let on_host = types.iter().find(|memory| memory.flags == flags).unwrap();
    let before = usage_of(&device, on_host.heap).0;
    let mut held = vec![device.allocate_pinned(size).unwrap()];
    assert!(held[0].refusal().is_none() && usage_of(&device, on_host.heap).0 >= before + size);
    let mappings = std::fs::read_to_string("/proc/self/maps").unwrap();
    let is_the_drivers = mappings.lines().any(|line| {
        line.starts_with(&format!("{:x}-", held[0].data() as usize)) && line.contains(" rw-s ")
    });
    assert_eq!(is_the_drivers, expected().is_amd);
    for at in [0, size - 1] {
        unsafe { held[0].data().add(at as usize).write_volatile(1) };
    }
    held.extend(std::iter::from_fn(|| device.allocate_pinned(size).ok()).take(16));
    refused(device.allocate_pinned(size), ErrorKind::OutOfMemory, "has a budget of");
    held.extend(std::iter::from_fn(|| device.allocate_pinned(64 * MIB).ok()).take(128));
    let (used, budget) = usage_of(&device, on_host.heap);
    let reserve = if expected().is_amd { 256 * MIB } else { 0 };
    assert!((reserve..reserve + 64 * MIB).contains(&(budget - used)), "{used} of {budget}");
    drop(held);
    assert_eq!(usage_of(&device, on_host.heap).0, before);
}
