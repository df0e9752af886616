//! All that depends on ggml's version: its structs, its function tables and its symbols.
//!
//! To support another version, compare `ggml.h`, `ggml-backend.h` and `ggml-backend-impl.h` with
//! this file, and `ggml_backend_sched_compute_splits` with `context.rs`. Then widen `SUPPORTED`.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStringExt;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use crate::Result;

const SUPPORTED: RangeInclusive<[u32; 3]> = [0, 9, 9]..=[0, 12, 0];
const PLUG_IN_VERSION: c_int = 2;
/// A backend's table grew in its middle with no new version number, so its length is measured.
const BACKEND_TABLES: [BackendTable; 2] = [
    BackendTable { length: 14, copy: 4, synchronize: 5, compute: 10, optimize: 13 },
    BackendTable { length: 16, copy: 6, synchronize: 7, compute: 12, optimize: 15 },
];
const OBJECT_HEADER: usize = 32;
const USAGE_WEIGHTS: c_int = 1;
const FLAG_TRAINABLE: i32 = 4;
const DEVICE_TYPE_CPU: c_int = 0;
pub const STATUS_SUCCESS: c_int = 0;
/// What the scheduler copies beyond each run of experts, for kernels that read past a row.
pub const EXPERT_PADDING: u64 = 512;

/// A pointer to one of ggml's objects, which ggml itself passes between threads.
#[repr(transparent)]
pub struct Ptr<T>(NonNull<T>);

// SAFETY: it is only an address; each access is unsafe, and answers for its thread.
unsafe impl<T> Send for Ptr<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Ptr<T> {}

impl<T> Ptr<T> {
    pub fn raw(self) -> *mut T {
        self.0.as_ptr()
    }

    pub fn address(self) -> usize {
        self.0.addr().get()
    }
}

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

impl<T> PartialEq for Ptr<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

#[repr(C)]
pub struct Tensor {
    kind: c_int,
    pub buffer: Option<Ptr<Buffer>>,
    pub extents: [i64; 4],
    pub strides: [usize; 4],
    op: c_int,
    op_parameters: [i32; 16],
    flags: i32,
    pub sources: [Option<Ptr<Tensor>>; 10],
    view_source: *mut Tensor,
    view_offset: usize,
    pub data: *mut u8,
    name: [c_char; 64],
    extra: *mut c_void,
    padding: [u8; 8],
}

impl Tensor {
    /// Whether the scheduler has yet to give it memory, and no op writes it: an input, or a copy.
    pub fn is_filled_from_outside(&self) -> bool {
        self.buffer.is_none() && self.sources.iter().all(Option::is_none)
    }
}

pub enum Graph {}
pub enum Backend {}
pub enum Registry {}

// From here on, each struct is only as much of ggml's as the plug-in reads. The functions may
// throw C++ exceptions, which pass through the hooks.

pub type FreeBuffer = unsafe extern "C-unwind" fn(Ptr<Buffer>);
pub type AllocateBuffer =
    unsafe extern "C-unwind" fn(Ptr<BufferType>, usize) -> Option<Ptr<Buffer>>;
pub type AskAboutOp = unsafe extern "C-unwind" fn(Ptr<Device>, Ptr<Tensor>) -> bool;
pub type GetBufferType = unsafe extern "C-unwind" fn(Ptr<Device>) -> Option<Ptr<BufferType>>;

#[repr(C)]
pub struct Buffer {
    pub free: Option<FreeBuffer>,
}

#[repr(C)]
pub struct BufferType {
    name: usize,
    pub allocate: AllocateBuffer,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Device {
    pub name: unsafe extern "C-unwind" fn(Ptr<Device>) -> *const c_char,
    description: usize,
    pub memory: unsafe extern "C-unwind" fn(Ptr<Device>, *mut usize, *mut usize),
    kind: usize,
    pub properties: unsafe extern "C-unwind" fn(Ptr<Device>, *mut Properties),
    pub new_backend:
        unsafe extern "C-unwind" fn(Ptr<Device>, *const c_char) -> Option<Ptr<Backend>>,
    pub buffer_type: GetBufferType,
    pub host_buffer_type: Option<GetBufferType>,
    buffer_from_pointer: usize,
    pub supports_op: AskAboutOp,
    supports_buffer_type: usize,
    pub offloads_op: Option<AskAboutOp>,
}

#[repr(C)]
pub struct Properties {
    pub name: *const c_char,
    description: *const c_char,
    pub free_memory: usize,
}

/// The functions of a backend that the plug-in replaces.
#[derive(Clone, Copy)]
pub struct BackendFunctions {
    pub free: unsafe extern "C-unwind" fn(Ptr<Backend>),
    pub write: unsafe extern "C-unwind" fn(Ptr<Backend>, Ptr<Tensor>, *const u8, usize, usize),
    /// Absent where the backend does nothing in the background.
    pub read: Option<unsafe extern "C-unwind" fn(Ptr<Backend>, Ptr<Tensor>, *mut u8, usize, usize)>,
    pub copy:
        unsafe extern "C-unwind" fn(Ptr<Backend>, Ptr<Backend>, Ptr<Tensor>, Ptr<Tensor>) -> bool,
    pub synchronize: unsafe extern "C-unwind" fn(Ptr<Backend>),
    pub compute: unsafe extern "C-unwind" fn(Ptr<Backend>, Ptr<Graph>) -> c_int,
    pub optimize: unsafe extern "C-unwind" fn(Ptr<Backend>, Ptr<Graph>),
}

/// Positions in a backend's table, which has one word before it and the device after it.
#[derive(Clone, Copy)]
struct BackendTable {
    length: usize,
    copy: usize,
    synchronize: usize,
    compute: usize,
    optimize: usize,
}

fn slot(backend: Ptr<Backend>, position: usize) -> *mut usize {
    backend.raw().cast::<usize>().wrapping_add(1 + position)
}

#[repr(C)]
pub struct Registration {
    version: c_int,
    name: extern "C" fn(Ptr<Registry>) -> *const c_char,
    device_count: extern "C" fn(Ptr<Registry>) -> usize,
    unused: [usize; 3],
}

/// It has no devices of its own, since the plug-in takes over Vulkan's.
pub static REGISTRATION: Registration = {
    extern "C" fn name(_: Ptr<Registry>) -> *const c_char {
        c"Sluice".as_ptr()
    }
    extern "C" fn device_count(_: Ptr<Registry>) -> usize {
        0
    }
    Registration { version: PLUG_IN_VERSION, name, device_count, unused: [0; 3] }
};

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// ggml's public functions, found in the running program.
        pub struct Ggml {
            $(pub $name: unsafe extern "C-unwind" fn($($argument),*) $(-> $result)?,)*
        }

        impl Ggml {
            fn find() -> Result<Self> {
                // SAFETY: each has this signature in every ggml that has them all.
                Ok(unsafe { Self { $($name: symbol(concat!("ggml_", stringify!($name)))?,)* } })
            }
        }
    };
}

functions! {
    version() -> *const c_char;
    commit() -> *const c_char;
    tensor_overhead() -> usize;
    nbytes(Ptr<Tensor>) -> usize;
    op_name(c_int) -> *const c_char;
    graph_n_nodes(Ptr<Graph>) -> c_int;
    graph_nodes(Ptr<Graph>) -> *const Ptr<Tensor>;
    backend_reg_by_name(*const c_char) -> Option<Ptr<Registry>>;
    backend_reg_dev_count(Ptr<Registry>) -> usize;
    backend_reg_dev_get(Ptr<Registry>, usize) -> Ptr<Device>;
    backend_dev_by_type(c_int) -> Option<Ptr<Device>>;
    backend_dev_init(Ptr<Device>, *const c_char) -> Option<Ptr<Backend>>;
    backend_free(Ptr<Backend>);
    backend_buft_alloc_buffer(Ptr<BufferType>, usize) -> Option<Ptr<Buffer>>;
    backend_buffer_free(Ptr<Buffer>);
    backend_buffer_get_base(Ptr<Buffer>) -> *mut u8;
    backend_buffer_get_type(Ptr<Buffer>) -> Ptr<BufferType>;
    backend_buffer_get_usage(Ptr<Buffer>) -> c_int;
    backend_buffer_is_host(Ptr<Buffer>) -> bool;
    backend_tensor_set(Ptr<Tensor>, *const u8, usize, usize);
}

static FOUND: OnceLock<(Ggml, BackendTable)> = OnceLock::new();

/// For the hooks, which exist only after [`open`].
pub fn ggml() -> &'static Ggml {
    &FOUND.get().expect("ggml was opened").0
}

/// Finds ggml in the program and gives its Vulkan devices, unless its layout is not known.
pub fn open() -> Result<Vec<Ptr<Device>>> {
    let ggml = Ggml::find()?;
    let devices = ggml.devices_of(c"Vulkan");
    if devices.is_empty() {
        return Err("this llama.cpp has no Vulkan backend, or that has found no GPU".into());
    }
    let text = |text| {
        // SAFETY: both of the functions below give static strings.
        unsafe { CStr::from_ptr(text) }.to_string_lossy()
    };
    // SAFETY: these take no arguments.
    let (version, commit, overhead) =
        unsafe { (text((ggml.version)()), text((ggml.commit)()), (ggml.tensor_overhead)()) };
    let table = (is_supported(&version) && overhead == OBJECT_HEADER + size_of::<Tensor>())
        .then(|| ggml.measure_backend_table());
    let table = table.flatten().ok_or_else(|| {
        let [first, last] =
            [SUPPORTED.start(), SUPPORTED.end()].map(|[a, b, c]| format!("{a}.{b}.{c}"));
        format!(
            "the layout of ggml {version} ({commit}) is not known, only that of {first} to {last}"
        )
    })?;
    FOUND.get_or_init(|| (ggml, table));
    Ok(devices)
}

fn is_supported(version: &str) -> bool {
    let numbers: Option<Vec<_>> = version.split('.').map(|part| part.parse().ok()).collect();
    numbers.and_then(|list| list.try_into().ok()).is_some_and(|v: [u32; 3]| SUPPORTED.contains(&v))
}

/// `GGML_BACKEND_PATH` names one plug-in, so `sluice run` moves the user's own to this variable.
pub fn load_other_backend() {
    let path = std::env::var_os("SLUICE_OTHER_BACKEND").map(|path| CString::new(path.into_vec()));
    // SAFETY: this is the function's signature, and the path is a C string.
    unsafe {
        let load =
            symbol::<unsafe extern "C-unwind" fn(*const c_char) -> usize>("ggml_backend_load");
        if let (Some(Ok(path)), Ok(load)) = (path, load) {
            load(path.as_ptr());
        }
    }
}

/// Calls the `llama_backend_init` that the plug-in's own hides.
pub fn init_llama() {
    // SAFETY: this is the function's signature.
    unsafe {
        let init = symbol_in::<unsafe extern "C-unwind" fn()>(
            libc::RTLD_NEXT,
            c"libllama.so.0",
            "llama_backend_init",
        );
        _ = init.map(|init| init());
    }
}

/// # Safety
/// `F` must be the function's pointer type.
unsafe fn symbol<F>(name: &str) -> Result<F> {
    // SAFETY: the caller's contract.
    unsafe { symbol_in(libc::RTLD_DEFAULT, c"libggml.so.0", name) }
}

/// Looks in `scope`, and then in `library`, which a host such as Python keeps out of any.
///
/// # Safety
/// As for `symbol`.
unsafe fn symbol_in<F>(scope: *mut c_void, library: &CStr, name: &str) -> Result<F> {
    let symbol = CString::new(name)?;
    // SAFETY: the names are C strings, nothing new is loaded, and the rest is the caller's contract.
    unsafe {
        let find = |scope| NonNull::new(libc::dlsym(scope, symbol.as_ptr()));
        let loaded =
            || NonNull::new(libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD));
        let address = find(scope).or_else(|| find(loaded()?.as_ptr())).ok_or_else(|| {
            format!("this program's ggml has no {name}: it is too old, or is linked statically")
        })?;
        Ok(std::mem::transmute_copy(&address))
    }
}

impl Ggml {
    fn measure_backend_table(&self) -> Option<BackendTable> {
        // SAFETY: the backend is ours, and the shortest table is tried first, so no read leaves it.
        unsafe {
            let device = (self.backend_dev_by_type)(DEVICE_TYPE_CPU)?;
            let backend = (self.backend_dev_init)(device, ptr::null())?;
            let ends_at_device =
                |table: &BackendTable| *slot(backend, table.length) == device.address();
            let table = BACKEND_TABLES.into_iter().find(ends_at_device);
            (self.backend_free)(backend);
            table
        }
    }

    pub fn devices_of(&self, registry: &CStr) -> Vec<Ptr<Device>> {
        // SAFETY: the name is a C string, and the indices are in range.
        unsafe {
            let Some(found) = (self.backend_reg_by_name)(registry.as_ptr()) else {
                return Vec::new();
            };
            (0..(self.backend_reg_dev_count)(found))
                .map(|i| (self.backend_reg_dev_get)(found, i))
                .collect()
        }
    }

    /// # Safety
    /// The graph must stay alive and unchanged while the result is used.
    pub unsafe fn nodes<'a>(&self, graph: Ptr<Graph>) -> &'a [Ptr<Tensor>] {
        // SAFETY: the caller's contract.
        unsafe {
            sluice_layer_base::raw::slice(
                (self.graph_nodes)(graph),
                (self.graph_n_nodes)(graph) as u32,
            )
        }
    }

    /// Whether the tensor is a constant in host memory, or stands for one in a dry run.
    ///
    /// # Safety
    /// Its buffer must be alive.
    pub unsafe fn is_host_weight(&self, tensor: &Tensor) -> bool {
        // SAFETY: the caller's contract.
        let holds_weights = |buffer| unsafe {
            (self.backend_buffer_get_usage)(buffer) == USAGE_WEIGHTS
                && (self.backend_buffer_is_host)(buffer)
        };
        tensor.flags & FLAG_TRAINABLE == 0 && tensor.buffer.is_some_and(holds_weights)
    }

    /// The tensor that holds the router's choices, if `op` multiplies by experts in its first source.
    pub fn router_of(&self, op: &Tensor) -> Option<Ptr<Tensor>> {
        // SAFETY: the number is one of this ggml's own, and its name is static.
        let name = unsafe { CStr::from_ptr((self.op_name)(op.op)) };
        op.sources[2].filter(|_| name == c"MUL_MAT_ID")
    }

    /// Puts `hooks` into a backend's table and gives what was there, unless a function is missing.
    ///
    /// # Safety
    /// The backend must be alive, and in no other thread's hands.
    pub unsafe fn swap_functions(
        &self,
        backend: Ptr<Backend>,
        mut hooks: BackendFunctions,
    ) -> Option<BackendFunctions> {
        let table = FOUND.get()?.1;
        let pairs: [(usize, *mut usize); 6] = [
            (1, (&raw mut hooks.free).cast()),
            (2, (&raw mut hooks.write).cast()),
            (table.copy, (&raw mut hooks.copy).cast()),
            (table.synchronize, (&raw mut hooks.synchronize).cast()),
            (table.compute, (&raw mut hooks.compute).cast()),
            (table.optimize, (&raw mut hooks.optimize).cast()),
        ];
        // SAFETY: the table was measured, and each slot has the type of the hook that it is paired with.
        unsafe {
            if pairs.iter().any(|&(position, _)| *slot(backend, position) == 0) {
                return None;
            }
            pairs.into_iter().for_each(|(position, hook)| slot(backend, position).swap(hook));
            let read = slot(backend, 3).cast::<Option<_>>();
            hooks.read = read.replace((*read).and(hooks.read));
        }
        Some(hooks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        assert!(["0.9.9", "0.9.11", "0.10.2", "0.12.0"].into_iter().all(is_supported));
        assert!(
            !["0.9.8", "0.12.1", "0.100.0", "0.10", "0.10.0-dev", ""].into_iter().any(is_supported)
        );
    }
}
