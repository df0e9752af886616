//! Memory types, limits and imports.

use ash::vk;

use crate::rig::*;

const MIB: u64 = 1 << 20;
const FULL: Result<vk::DeviceMemory, vk::Result> = Err(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY);
const REFUSED: Result<(), vk::Result> = Err(vk::Result::ERROR_INVALID_EXTERNAL_HANDLE);

#[test]
fn each_layout_has_its_types() {
    let layouts = [
        ("discrete", &[7, 1, 6, 14][..]),
        ("uncached", &[7, 1, 6]),
        ("single", &[7]),
        ("native", &[15]),
    ];
    for (layout, expected) in layouts {
        let rig = Rig::new(&format!("memory={layout}"));
        let mut memory = vk::PhysicalDeviceMemoryProperties2::default();
        // SAFETY: the physical device is the instance's.
        let kind = unsafe {
            rig.instance.get_physical_device_memory_properties2(rig.physical, &mut memory);
            rig.instance.get_physical_device_properties(rig.physical).device_type
        };
        let types = memory.memory_properties.memory_types_as_slice();
        let flags: Vec<_> = types.iter().map(|t| t.property_flags.as_raw()).collect();
        assert_eq!(flags, expected);
        assert_eq!(kind == vk::PhysicalDeviceType::DISCRETE_GPU, layout != "native");
    }
}

#[test]
fn device_memory_cannot_be_mapped() {
    let rig = Rig::new("");
    let memory = rig.buffer(DEVICE_LOCAL, &[]).memory;
    // SAFETY: the memory is the rig's.
    assert!(unsafe { rig.device.map_memory(memory, 0, SIZE, Default::default()) }.is_err());
    rig.expect_errors(&["not host-visible"]);
}

#[test]
fn heaps_fill_up_and_are_counted() {
    let rig = Rig::new("");
    assert_eq!(rig.allocate(BAR, 257 * MIB), FULL);
    rig.session.set("heap_limit=3M,host_limit=1048576");
    let all = [(BAR, MIB), (DEVICE_LOCAL, 2 * MIB), (HOST, MIB)]
        .map(|(kind, size)| rig.allocate(kind, size).unwrap());
    assert_eq!([BAR, DEVICE_LOCAL, HOST].map(|kind| rig.allocate(kind, 1)), [FULL; 3]);
    let names = ["bar_bytes", "device_bytes", "host_bytes", "peak_device_bytes", "peak_host_bytes"];
    let mebibytes = || names.map(|name| rig.session.count(name) / MIB);
    assert_eq!(mebibytes(), [1, 3, 1, 3, 1]);
    all.into_iter().for_each(|memory| rig.free(memory));
    assert_eq!(mebibytes(), [0, 0, 0, 3, 1]);
    rig.expect_errors(&[]);
}

#[test]
fn lowered_limits_are_advertised_and_enforced() {
    let rig = Rig::new("max_allocation=1M,max_storage_range=1K");
    let mut v11 = vk::PhysicalDeviceVulkan11Properties::default();
    let mut chain = vk::PhysicalDeviceProperties2::default().push_next(&mut v11);
    // SAFETY: the physical device is the instance's.
    unsafe { rig.instance.get_physical_device_properties2(rig.physical, &mut chain) };
    assert_eq!(chain.properties.limits.max_storage_buffer_range, 1024);
    assert_eq!(v11.max_memory_allocation_size, MIB);
    assert_eq!(rig.allocate(HOST, MIB + 1), FULL);
    let buffer = rig.buffer_of(0);
    rig.record(COMPUTE, &[Step::Dispatch(buffer, 0..1024), Step::Dispatch(buffer, 0..1028)]);
    rig.expect_errors(&["exceeds max_allocation", "1028 bytes exceeds max_storage_range"]);
}

fn import_page(rig: &Rig, protection: i32) -> Result<(), vk::Result> {
    let kind = vk::ExternalMemoryHandleTypeFlags::HOST_ALLOCATION_EXT;
    let functions = ash::ext::external_memory_host::Device::new(&rig.instance, &rig.device);
    // SAFETY: the page is this function's own, and outlives the import.
    unsafe {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let page = libc::mmap(std::ptr::null_mut(), SIZE as usize, protection, flags, -1, 0);
        let mut offered = vk::MemoryHostPointerPropertiesEXT::default();
        (functions.fp().get_memory_host_pointer_properties_ext)(
            rig.device.handle(),
            kind,
            page,
            &mut offered,
        )
        .result()?;
        assert_eq!(offered.memory_type_bits, 0b11 << HOST);
        let mut import =
            vk::ImportMemoryHostPointerInfoEXT::default().handle_type(kind).host_pointer(page);
        let info = vk::MemoryAllocateInfo::default()
            .allocation_size(SIZE)
            .memory_type_index(HOST)
            .push_next(&mut import);
        let result = rig.device.allocate_memory(&info, None).map(|memory| rig.free(memory));
        libc::munmap(page, SIZE as usize);
        result
    }
}

#[test]
fn imports_can_be_refused_or_absent() {
    let writable = libc::PROT_READ | libc::PROT_WRITE;
    let rig = Rig::new("import=ok");
    let outcomes = [writable, libc::PROT_READ, writable].map(|pages| import_page(&rig, pages));
    assert_eq!(outcomes, [Ok(()), REFUSED, REFUSED]);
    assert_eq!(import_page(&Rig::new("import=refuse"), writable), REFUSED);
    let rig = Rig::new("import=absent");
    assert!(!offers_import(&rig.instance, rig.physical));
}
