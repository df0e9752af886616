//! ggml's public functions, and the handles that they take.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::NonNull;

use super::libraries::Library;

pub const STATUS_SUCCESS: c_int = 0;
pub const STATUS_FAILED: c_int = -1;
pub const USAGE_WEIGHTS: c_int = 1;
// GGUF files store these numbers, so they cannot change.
pub(super) const TYPE_F32: c_int = 0;
pub(super) const TYPE_I32: c_int = 26;

/// The integer and pointer arguments of a call that is passed on. There are more than any of ggml's
/// functions has, so that one which gains an argument still gets it. The rest are never looked at.
pub type Words = [usize; 10];

/// Calls a function whose signature is not known in full.
///
/// # Safety
/// The words must be valid arguments for the function at `address`.
pub(super) unsafe fn call(address: usize, [a, b, c, d, e, f, g, h, i, j]: Words) -> usize {
    #[rustfmt::skip]
    type Function = unsafe extern "C-unwind" fn(
        usize, usize, usize, usize, usize, usize, usize, usize, usize, usize,
    ) -> usize;
    // SAFETY: the caller's contract. In the C calling conventions, spare arguments do no harm.
    unsafe { std::mem::transmute::<usize, Function>(address)(a, b, c, d, e, f, g, h, i, j) }
}

macro_rules! handles {
    ($($name:ident),*) => {$(
        /// A pointer to one of ggml's objects.
        #[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[repr(transparent)]
        pub struct $name(NonNull<usize>);

        // SAFETY: it is only an address. Each access is unsafe, and answers for its thread.
        unsafe impl Send for $name {}
        // SAFETY: as above.
        unsafe impl Sync for $name {}

        #[allow(dead_code, reason = "not every kind of handle is converted both ways")]
        impl $name {
            pub(super) fn at(address: usize) -> Option<Self> {
                NonNull::new(address as *mut usize).map(Self)
            }

            pub(super) fn words(self) -> *mut usize {
                self.0.as_ptr()
            }

            pub(super) fn address(self) -> usize {
                self.words() as usize
            }
        }
    )*};
}

handles!(Backend, Buffer, BufferType, Context, Device, Graph, Registry, Scheduler, Tensor);

#[repr(C)]
pub struct ContextParameters {
    pub size: usize,
    pub memory: *mut c_void,
    pub leaves_tensors_without_data: bool,
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// Each field is the function of that name after `ggml_`. They may throw C++ exceptions.
        pub struct Functions {
            $(pub $name: unsafe extern "C-unwind" fn($($argument),*) $(-> $result)?,)*
        }

        impl Functions {
            pub(super) fn find(library: Library) -> Result<Self, String> {
                let find = |name| {
                    let missing = || format!("{} has no function {name}", library.path());
                    library.symbol(name).ok_or_else(missing)
                };
                Ok(Self {$(
                    // SAFETY: this is the signature in ggml's public headers.
                    $name: unsafe {
                        std::mem::transmute_copy(&find(concat!("ggml_", stringify!($name)))?)
                    },
                )*})
            }
        }
    };
}

functions! {
    version() -> *const c_char;
    init(ContextParameters) -> Option<Context>;
    free(Context);
    tensor_overhead() -> usize;
    new_tensor_4d(Context, c_int, i64, i64, i64, i64) -> Tensor;
    add(Context, Tensor, Tensor) -> Tensor;
    dup_tensor(Context, Tensor) -> Tensor;
    mul_mat(Context, Tensor, Tensor) -> Tensor;
    mul_mat_id(Context, Tensor, Tensor, Tensor) -> Tensor;
    view_tensor(Context, Tensor) -> Tensor;
    set_input(Tensor);
    set_param(Tensor);
    nbytes(Tensor) -> usize;
    get_data(Tensor) -> *mut u8;
    get_name(Tensor) -> *const c_char;
    set_name(Tensor, *const c_char) -> Tensor;
    op_desc(Tensor) -> *const c_char;
    new_graph(Context) -> Graph;
    new_graph_custom(Context, usize, bool) -> Graph;
    graph_overhead() -> usize;
    build_forward_expand(Graph, Tensor);
    graph_n_nodes(Graph) -> c_int;
    graph_nodes(Graph) -> *const Tensor;

    backend_reg_name(Registry) -> *const c_char;
    backend_reg_get_proc_address(Registry, *const c_char) -> usize;
    backend_dev_backend_reg(Device) -> Option<Registry>;
    backend_dev_name(Device) -> *const c_char;
    backend_dev_memory(Device, *mut usize, *mut usize);
    backend_dev_init(Device, *const c_char) -> Option<Backend>;
    backend_dev_buffer_type(Device) -> BufferType;
    backend_dev_supports_op(Device, Tensor) -> bool;

    backend_cpu_buffer_type() -> BufferType;
    backend_buft_alloc_buffer(BufferType, usize) -> Option<Buffer>;
    backend_alloc_ctx_tensors_from_buft(Context, BufferType) -> Option<Buffer>;
    backend_buft_get_device(BufferType) -> Option<Device>;
    backend_buffer_free(Buffer);
    backend_buffer_clear(Buffer, u8);
    backend_buffer_get_type(Buffer) -> BufferType;
    backend_buffer_get_base(Buffer) -> *mut u8;
    backend_buffer_get_size(Buffer) -> usize;
    backend_buffer_get_usage(Buffer) -> c_int;
    backend_buffer_set_usage(Buffer, c_int);
    backend_buffer_is_host(Buffer) -> bool;

    backend_name(Backend) -> *const c_char;
    backend_free(Backend);
    backend_get_device(Backend) -> Device;
    backend_supports_op(Backend, Tensor) -> bool;
    backend_offload_op(Backend, Tensor) -> bool;
    backend_synchronize(Backend);
    backend_graph_compute_async(Backend, Graph) -> c_int;
    backend_tensor_set(Tensor, *const u8, usize, usize);
    backend_tensor_get(Tensor, *mut u8, usize, usize);
    backend_tensor_set_async(Backend, Tensor, *const u8, usize, usize);
    backend_tensor_get_async(Backend, Tensor, *mut u8, usize, usize);
    backend_tensor_copy_async(Backend, Backend, Tensor, Tensor);

    backend_sched_new(*const Backend, *const BufferType, c_int, usize, bool, bool) -> Scheduler;
    backend_sched_free(Scheduler);
    backend_sched_reset(Scheduler);
    backend_sched_set_tensor_backend(Scheduler, Tensor, Backend);
    backend_sched_get_tensor_backend(Scheduler, Tensor) -> Option<Backend>;
    backend_sched_split_graph(Scheduler, Graph);
    backend_sched_alloc_graph(Scheduler, Graph) -> bool;
    backend_sched_graph_compute_async(Scheduler, Graph) -> c_int;
    backend_sched_synchronize(Scheduler);
}

impl Functions {
    /// # Safety
    /// The graph must stay alive and unchanged while the result is used.
    pub unsafe fn nodes<'a>(&self, graph: Graph) -> &'a [Tensor] {
        // SAFETY: the caller's contract.
        unsafe {
            let count = (self.graph_n_nodes)(graph) as u32;
            sluice_layer_base::raw::slice((self.graph_nodes)(graph), count)
        }
    }
}
