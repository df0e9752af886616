//! A device under the layer, driven with raw ash.
//!
//! The tests break Vulkan's rules on purpose, in ways that the layer survives. Safety comments
//! here vouch only for handles and pointers.
#![allow(dead_code, unused_imports, reason = "each test program uses a part")]

mod work;

use std::sync::OnceLock;

use ash::vk;
use parking_lot::Mutex;
use sluice_test_layer::{LAYER_NAME, MANIFEST_FOLDER, Session};

pub use work::Step;

pub const UNIVERSAL: u32 = 0;
pub const TRANSFER: u32 = 1;
pub const COMPUTE: u32 = 2;
pub const EVERY_FAMILY: &[u32] = &[UNIVERSAL, TRANSFER, COMPUTE];

pub const BAR: u32 = 0;
pub const DEVICE_LOCAL: u32 = 1;
pub const HOST: u32 = 2;

pub const SIZE: u64 = 4096;
pub const PATIENCE_NS: u64 = 20_000_000_000;

/// Sets the environment once, before any Vulkan call, for the layers that the program names.
pub fn entry() -> &'static ash::Entry {
    static ENTRY: OnceLock<ash::Entry> = OnceLock::new();
    ENTRY.get_or_init(|| {
        let inherited = std::env::var("VK_LAYER_PATH");
        let others = inherited.as_deref().unwrap_or("/usr/share/vulkan/explicit_layer.d");
        let layers = [crate::LAYERS_ABOVE, &[LAYER_NAME]].concat().join(":");
        // SAFETY: every test starts here, so no other thread is in C code that reads the environment.
        unsafe {
            std::env::set_var("VK_LAYER_PATH", format!("{others}:{MANIFEST_FOLDER}"));
            std::env::set_var("VK_INSTANCE_LAYERS", layers);
            std::env::set_var("VK_VALIDATION_VALIDATE_SYNC", "1");
            std::env::remove_var("SLUICE_TEST_LAYER");
            ash::Entry::load().expect("the Vulkan loader is installed")
        }
    })
}

#[derive(Clone, Copy)]
pub struct Buffer {
    pub raw: vk::Buffer,
    pub memory: vk::DeviceMemory,
}

type Cleanup = Box<dyn FnOnce(&ash::Device) + Send>;

pub struct Rig {
    pub session: Session,
    pub instance: ash::Instance,
    pub physical: vk::PhysicalDevice,
    pub device: ash::Device,
    cleanups: Mutex<Vec<Cleanup>>,
    closed: bool,
}

impl Rig {
    pub fn new(settings: &str) -> Self {
        let entry = entry();
        assert!(Session::is_available(), "the test layer cannot be loaded");
        let session = Session::new(settings);
        let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
        let extensions = [ash::ext::debug_utils::NAME.as_ptr()];
        let info = vk::InstanceCreateInfo::default()
            .application_info(&application)
            .enabled_extension_names(&extensions);
        // SAFETY: the infos are valid, and the handles are new.
        let (instance, physical) = unsafe {
            let instance =
                entry.create_instance(&info, None).expect("the layers and a driver load");
            let is_lavapipe = |&physical: &_| {
                instance.get_physical_device_properties(physical).vendor_id
                    == vk::VendorId::MESA.as_raw() as u32
            };
            let physical =
                instance.enumerate_physical_devices().unwrap().into_iter().find(is_lavapipe);
            (instance, physical.expect("lavapipe is installed"))
        };
        assert_eq!(session.count("live_objects"), 1, "the instance is not under the layer");
        let device = create_device(&instance, physical).unwrap();
        Self { session, instance, physical, device, cleanups: Mutex::default(), closed: false }
    }

    pub fn at_close(&self, cleanup: impl FnOnce(&ash::Device) + Send + 'static) {
        self.cleanups.lock().push(Box::new(cleanup));
    }

    pub fn close(&mut self) {
        if std::mem::replace(&mut self.closed, true) {
            return;
        }
        self.session.set("hold=none");
        // SAFETY: the test is over, so nothing else uses the device.
        unsafe {
            _ = self.device.device_wait_idle();
            self.cleanups.get_mut().drain(..).rev().for_each(|cleanup| cleanup(&self.device));
            self.device.destroy_device(None);
            self.instance.destroy_instance(None);
        }
    }

    #[track_caller]
    pub fn expect_errors(&self, expected: &[&str]) {
        let errors = self.session.errors();
        let alike = errors.iter().zip(expected).all(|(error, part)| error.contains(part));
        assert!(alike && errors.len() == expected.len(), "expected {expected:?}, got {errors:#?}");
    }

    pub fn queue(&self, family: u32, index: u32) -> vk::Queue {
        let info = vk::DeviceQueueInfo2::default().queue_family_index(family).queue_index(index);
        // SAFETY: the device was created with every queue.
        unsafe { self.device.get_device_queue2(&info) }
    }

    pub fn allocate(&self, memory_type: u32, size: u64) -> Result<vk::DeviceMemory, vk::Result> {
        let info =
            vk::MemoryAllocateInfo::default().memory_type_index(memory_type).allocation_size(size);
        // SAFETY: the info is valid.
        unsafe { self.device.allocate_memory(&info, None) }
    }

    pub fn free(&self, memory: vk::DeviceMemory) {
        // SAFETY: the memory is this device's.
        unsafe { self.device.free_memory(memory, None) };
    }

    /// Exclusive if `families` is empty. The caller destroys it.
    pub fn unmanaged_buffer(&self, memory_type: u32, families: &[u32]) -> Buffer {
        let usage = vk::BufferUsageFlags::TRANSFER_SRC
            | vk::BufferUsageFlags::TRANSFER_DST
            | vk::BufferUsageFlags::STORAGE_BUFFER;
        let mut info = vk::BufferCreateInfo::default().size(SIZE).usage(usage);
        if !families.is_empty() {
            info = info.sharing_mode(vk::SharingMode::CONCURRENT).queue_family_indices(families);
        }
        // SAFETY: the info is valid, and the memory fits the buffer.
        unsafe {
            let raw = self.device.create_buffer(&info, None).unwrap();
            let needs = self.device.get_buffer_memory_requirements(raw);
            assert_ne!(needs.memory_type_bits & (1 << memory_type), 0);
            let memory = self.allocate(memory_type, needs.size).unwrap();
            self.device.bind_buffer_memory(raw, memory, 0).unwrap();
            Buffer { raw, memory }
        }
    }

    pub fn buffer(&self, memory_type: u32, families: &[u32]) -> Buffer {
        let buffer = self.unmanaged_buffer(memory_type, families);
        // SAFETY: cleanups run on the idle device.
        self.at_close(move |device| unsafe {
            device.destroy_buffer(buffer.raw, None);
            device.free_memory(buffer.memory, None);
        });
        buffer
    }

    pub fn buffer_of(&self, byte: u8) -> Buffer {
        let buffer = self.buffer(HOST, EVERY_FAMILY);
        self.write(buffer, byte);
        buffer
    }

    fn with_bytes<T>(&self, buffer: Buffer, body: impl FnOnce(&mut [u8]) -> T) -> T {
        // SAFETY: the memory holds `SIZE` bytes, and stays mapped while the slice lives.
        unsafe {
            let at = self.device.map_memory(buffer.memory, 0, SIZE, Default::default()).unwrap();
            let result = body(std::slice::from_raw_parts_mut(at.cast(), SIZE as usize));
            self.device.unmap_memory(buffer.memory);
            result
        }
    }

    pub fn write(&self, buffer: Buffer, byte: u8) {
        self.with_bytes(buffer, |bytes| bytes.fill(byte));
    }

    /// The byte that fills the buffer.
    pub fn read(&self, buffer: Buffer) -> u8 {
        self.with_bytes(buffer, |bytes| {
            assert!(bytes.iter().all(|&byte| byte == bytes[0]));
            bytes[0]
        })
    }

    /// The caller destroys it.
    pub fn unmanaged_semaphore(&self, kind: vk::SemaphoreType) -> vk::Semaphore {
        let mut kind = vk::SemaphoreTypeCreateInfo::default().semaphore_type(kind);
        let info = vk::SemaphoreCreateInfo::default().push_next(&mut kind);
        // SAFETY: the info is valid.
        unsafe { self.device.create_semaphore(&info, None) }.unwrap()
    }

    pub fn semaphore(&self, kind: vk::SemaphoreType) -> vk::Semaphore {
        let semaphore = self.unmanaged_semaphore(kind);
        // SAFETY: cleanups run on the idle device.
        self.at_close(move |device| unsafe { device.destroy_semaphore(semaphore, None) });
        semaphore
    }

    pub fn timeline(&self) -> vk::Semaphore {
        self.semaphore(vk::SemaphoreType::TIMELINE)
    }

    pub fn signal(&self, semaphore: vk::Semaphore, value: u64) {
        let info = vk::SemaphoreSignalInfo::default().semaphore(semaphore).value(value);
        // SAFETY: the semaphore is this device's.
        unsafe { self.device.signal_semaphore(&info) }.unwrap();
    }

    pub fn counter(&self, semaphore: vk::Semaphore) -> Result<u64, vk::Result> {
        // SAFETY: the semaphore is this device's.
        unsafe { self.device.get_semaphore_counter_value(semaphore) }
    }

    pub fn wait(&self, semaphore: vk::Semaphore, value: u64) -> Result<(), vk::Result> {
        let (semaphores, values) = ([semaphore], [value]);
        let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
        // SAFETY: the semaphore is this device's.
        unsafe { self.device.wait_semaphores(&info, PATIENCE_NS) }
    }

    pub fn finish(&self) {
        // SAFETY: the device is alive.
        unsafe { self.device.device_wait_idle() }.unwrap();
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        // A failed test may have left work that can never finish.
        if !std::thread::panicking() {
            self.close();
        }
    }
}

pub fn offers_import(instance: &ash::Instance, physical: vk::PhysicalDevice) -> bool {
    // SAFETY: the physical device is the instance's.
    let offered = unsafe { instance.enumerate_device_extension_properties(physical) }.unwrap();
    offered.iter().any(|e| e.extension_name_as_c_str() == Ok(ash::ext::external_memory_host::NAME))
}

pub fn create_device(
    instance: &ash::Instance,
    physical: vk::PhysicalDevice,
) -> Result<ash::Device, vk::Result> {
    // SAFETY: the physical device is the instance's.
    let families = unsafe { instance.get_physical_device_queue_family_properties(physical) };
    let request = |(index, family): (u32, vk::QueueFamilyProperties)| {
        let priorities = &[1.0; 2][..family.queue_count as usize];
        vk::DeviceQueueCreateInfo::default().queue_family_index(index).queue_priorities(priorities)
    };
    let requests: Vec<_> = (0..).zip(families).map(request).collect();
    let import =
        offers_import(instance, physical).then_some(ash::ext::external_memory_host::NAME.as_ptr());
    let mut v12 = vk::PhysicalDeviceVulkan12Features::default().timeline_semaphore(true);
    let mut v13 = vk::PhysicalDeviceVulkan13Features::default().synchronization2(true);
    let info = vk::DeviceCreateInfo::default()
        .queue_create_infos(&requests)
        .enabled_extension_names(import.as_slice())
        .push_next(&mut v12)
        .push_next(&mut v13);
    // SAFETY: the info asks only for what the device offers.
    unsafe { instance.create_device(physical, &info, None) }
}
