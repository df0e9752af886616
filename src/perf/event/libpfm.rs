//! libpfm4, which is loaded the first time that a name needs it. The types are from `pfmlib.h`.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::{Mutex, MutexGuard, OnceLock};

use libloading::Library;
use perf_event::Builder;
use perf_event::events::Software;

use crate::locks::locked;

const SUCCESS: c_int = 0;
const NOT_FOUND: c_int = -4;
const FOR_PMU_ALONE: c_int = 0;
const FOR_PERF_EVENT: c_int = 1;
const USER_AND_KERNEL: c_int = 0x8 | 0x1;
const CORE_PMU: c_int = 1;
const IS_PRESENT: u32 = 1;
const UNIT_MASK: c_int = 1;
/// Their number grows with each release, and is about 700 in 4.13.
const MOST_PMUS: c_int = 4096;

#[repr(C)]
struct EncodeRequest {
    attributes: *mut c_void,
    full_name: *mut *mut c_char,
    size: usize,
    outputs: [c_int; 4],
}

#[repr(C)]
struct PmuInfo {
    texts: [*const c_char; 2],
    size: usize,
    number: c_int,
    kind: c_int,
    event_count: c_int,
    first_event: c_int,
    limits: [c_int; 3],
    flags: u32,
}

#[repr(C)]
struct EventInfo {
    name: *const c_char,
    texts: [*const c_char; 2],
    size: usize,
    code: u64,
    numbers: [c_int; 3],
    attribute_count: c_int,
    flags: [u32; 2],
}

#[repr(C)]
struct AttributeInfo {
    name: *const c_char,
    texts: [*const c_char; 2],
    size: usize,
    code: u64,
    kind: c_int,
    numbers: [c_int; 3],
    default: u64,
}

pub(super) struct Libpfm {
    initialize: unsafe extern "C" fn() -> c_int,
    error_text: unsafe extern "C" fn(c_int) -> *const c_char,
    encode: unsafe extern "C" fn(*const c_char, c_int, c_int, *mut EncodeRequest) -> c_int,
    pmu_info: unsafe extern "C" fn(c_int, *mut PmuInfo) -> c_int,
    next_event: unsafe extern "C" fn(c_int) -> c_int,
    event_info: unsafe extern "C" fn(c_int, c_int, *mut EventInfo) -> c_int,
    attribute_info: unsafe extern "C" fn(c_int, c_int, c_int, *mut AttributeInfo) -> c_int,
    /// It is not safe for two threads at once.
    library: Mutex<Library>,
}

/// An event in the terms of `perf_event_attr`.
pub(super) struct Encoding {
    pub kind: u32,
    pub config: [u64; 3],
    pub leaves_out_a_mode: bool,
}

/// The struct that `call` fills, if it succeeds. A `size` of zero asks for its first version.
///
/// # Safety
/// `T` is valid when all zero.
unsafe fn query<T>(call: impl FnOnce(*mut T) -> c_int) -> Option<T> {
    // SAFETY: the caller's contract.
    let mut answer = unsafe { std::mem::zeroed() };
    (call(&raw mut answer) == SUCCESS).then_some(answer)
}

impl Libpfm {
    /// `None` if it is not installed.
    pub fn get() -> Option<&'static Self> {
        static LOADED: OnceLock<Libpfm> = OnceLock::new();
        // A failure is not kept, since it may be for lack of a descriptor.
        LOADED.get().or_else(|| Self::load().map(|loaded| LOADED.get_or_init(|| loaded)))
    }

    fn load() -> Option<Self> {
        // SAFETY: loading it runs no code of its own. The types are those of its header, and the
        // functions are kept together with the library.
        unsafe {
            let library = Library::new("libpfm.so.4").ok()?;
            Some(Self {
                initialize: *library.get(b"pfm_initialize\0").ok()?,
                error_text: *library.get(b"pfm_strerror\0").ok()?,
                encode: *library.get(b"pfm_get_os_event_encoding\0").ok()?,
                pmu_info: *library.get(b"pfm_get_pmu_info\0").ok()?,
                next_event: *library.get(b"pfm_get_event_next\0").ok()?,
                event_info: *library.get(b"pfm_get_event_info\0").ok()?,
                attribute_info: *library.get(b"pfm_get_event_attr_info\0").ok()?,
                library: Mutex::new(library),
            })
        }
    }

    /// Initialises it each time, since a host that uses it too may have shut it down.
    fn lock(&self) -> MutexGuard<'_, Library> {
        let guard = locked(self.library.lock());
        // SAFETY: it may be called any number of times. If it fails, so do the other calls.
        unsafe { (self.initialize)() };
        guard
    }

    /// The error is `None` for an unknown event, or else what is wrong with the rest of the name.
    pub fn encode(&self, name: &str) -> Result<Encoding, Option<String>> {
        let (_guard, name) = (self.lock(), CString::new(name).map_err(|_| None)?);
        let mut builder = Builder::new(Software::DUMMY);
        let attributes = builder.exclude_kernel(false).attrs_mut();
        let mut request = EncodeRequest {
            attributes: (&raw mut *attributes).cast(),
            full_name: std::ptr::null_mut(),
            size: size_of::<EncodeRequest>(),
            outputs: [0; 4],
        };
        // SAFETY: the pointers are to locals, and libpfm4 writes no more than `attributes.size`
        // bytes. Its error texts are static. The unions hold only integers.
        unsafe {
            match (self.encode)(name.as_ptr(), USER_AND_KERNEL, FOR_PERF_EVENT, &raw mut request) {
                SUCCESS => Ok(Encoding {
                    kind: attributes.type_,
                    config: [
                        attributes.config,
                        attributes.__bindgen_anon_3.config1,
                        attributes.__bindgen_anon_4.config2,
                    ],
                    leaves_out_a_mode: attributes.exclude_user() | attributes.exclude_kernel() != 0,
                }),
                NOT_FOUND => Err(None),
                fault => Err(Some(text((self.error_text)(fault)))),
            }
        }
    }

    /// The events of this CPU's cores, as `EVENT` or `EVENT.MASK`.
    pub fn core_events(&self) -> Vec<String> {
        self.names(|pmu| pmu.flags & IS_PRESENT != 0, |_| true)
    }

    /// The names that `event` has, in that form, on all the CPUs that libpfm4 knows.
    pub fn on_any_cpu(&self, event: &str) -> Vec<String> {
        self.names(|_| true, |name| name.eq_ignore_ascii_case(event))
    }

    fn names(
        &self,
        wants_pmu: fn(&PmuInfo) -> bool,
        wants_event: impl Fn(&str) -> bool,
    ) -> Vec<String> {
        let (_guard, mut names) = (self.lock(), Vec::new());
        // SAFETY: each struct is integers and pointers, in the layout of its first version. The
        // calls refuse numbers that are out of range, and the names are static.
        unsafe {
            let pmus = (0..MOST_PMUS).filter_map(|pmu| query(|info| (self.pmu_info)(pmu, info)));
            for pmu in pmus.filter(|pmu| pmu.kind == CORE_PMU && wants_pmu(pmu)) {
                let mut index = pmu.first_event;
                while let Some(event) = query(|info| (self.event_info)(index, FOR_PMU_ALONE, info))
                {
                    let attribute =
                        |at| query(|info| (self.attribute_info)(index, at, FOR_PMU_ALONE, info));
                    let attributes = (0..event.attribute_count).filter_map(attribute);
                    let masks = attributes.filter(|attribute| attribute.kind == UNIT_MASK);
                    let (name, before) = (text(event.name), names.len());
                    if wants_event(&name) {
                        names.extend(masks.map(|mask| format!("{name}.{}", text(mask.name))));
                        names.extend((names.len() == before).then_some(name));
                    }
                    index = (self.next_event)(index);
                }
            }
        }
        names
    }
}

/// # Safety
/// `string` ends in a NUL.
unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's contract.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}
