//! One copy of ggml, once it has been probed, and what can be asked of its objects.

use std::ffi::{CStr, c_char};
use std::ops::Deref;

use parking_lot::Mutex;

use super::cpu_threads::CpuThreads;
use super::fields::Fields;
use super::freeing::{self, OnFree};
use super::functions::{Backend, Buffer, Device, Functions, Graph, Tensor, USAGE_WEIGHTS};
use super::graphs::GraphFields;
use super::libraries::Library;
use super::slots::Slots;

/// What the Vulkan backend calls itself when it makes its instance.
pub const VULKAN_APPLICATION: &CStr = c"ggml-vulkan";
pub const VULKAN_REGISTRY: &str = "Vulkan";
pub const BLAS_REGISTRY: &str = "BLAS";
/// What llama.cpp copies beyond each run of experts, for kernels that read past a row's end.
pub const EXPERT_PADDING: u64 = 512;
/// Positions among the sources of the ops on experts.
pub const BIAS_SOURCE: usize = 1;
pub const CHOICES_SOURCE: usize = 2;

/// A program may have several.
pub struct Ggml {
    functions: Functions,
    fields: Fields,
    graph_fields: GraphFields,
    pub(super) slots: Slots,
    cpu_threads: Option<CpuThreads>,
    tells_of_freeing: bool,
    pub version: String,
    pub path: String,
}

/// Where a tensor's bytes are. In GPU memory, the address only counts from the buffer's base.
#[derive(Clone, Copy)]
pub struct Location {
    pub buffer: Option<Buffer>,
    pub address: usize,
}

/// The ops that the plug-in tells apart. A matmul or a lookup has its matrix as the first source.
#[derive(Clone, Copy, PartialEq)]
pub enum Op {
    Matmul,
    /// `choices` holds the numbers of the experts that the router has chosen for each token.
    ExpertMatmul {
        choices: Tensor,
    },
    /// Adds each chosen expert's row of `bias`.
    ExpertBias {
        bias: Tensor,
        choices: Tensor,
    },
    RowLookup,
    /// Its keys and values are the second and third sources.
    FlashAttention,
    Other,
}

impl Op {
    pub fn is_matmul(self) -> bool {
        matches!(self, Self::Matmul | Self::ExpertMatmul { .. })
    }
}

impl Deref for Ggml {
    type Target = Functions;

    fn deref(&self) -> &Functions {
        &self.functions
    }
}

/// # Safety
/// `string` must be a C string.
unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's contract.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}

#[allow(
    clippy::missing_safety_doc,
    reason = "each method needs the objects it is given to be alive"
)]
impl Ggml {
    /// Probes a library, once. An error says what is unfamiliar about it.
    pub(super) unsafe fn of(library: Library, cpu: Backend) -> Result<&'static Self, String> {
        static KNOWN: Mutex<Vec<(Library, Result<&'static Ggml, String>)>> = Mutex::new(Vec::new());
        let mut known = KNOWN.lock();
        if let Some((_, found)) = known.iter().find(|(other, _)| *other == library) {
            return found.clone();
        }
        // SAFETY: the backend is alive.
        let found = unsafe { Self::probe(library, cpu) }.map(|ggml| &*Box::leak(Box::new(ggml)));
        known.push((library, found.clone()));
        found
    }

    unsafe fn probe(library: Library, cpu: Backend) -> Result<Self, String> {
        let functions = Functions::find(library)?;
        // SAFETY: the version is a static string.
        let version = unsafe { text((functions.version)()) };
        let missing = |what| format!("in ggml {version}, {what} cannot be found");
        let fields = Fields::probe(&functions).map_err(missing)?;
        // SAFETY: the backend is alive.
        let slots = unsafe { Slots::probe(&functions, cpu) }.map_err(missing)?;
        // SAFETY: the backend is alive.
        let graph_fields = unsafe { GraphFields::probe(&functions, cpu) }.map_err(missing)?;
        // SAFETY: the backend is alive, and its device follows its table.
        let cpu_threads = unsafe { CpuThreads::probe(&functions, cpu, slots.table.end) };
        Ok(Self {
            tells_of_freeing: freeing::probe(&functions),
            functions,
            fields,
            graph_fields,
            slots,
            cpu_threads,
            version,
            path: library.path(),
        })
    }

    /// Has `notice` called when the buffer is freed, if that can be done. Callers must take turns.
    pub unsafe fn on_free(&self, buffer: Buffer, notice: OnFree) -> bool {
        // SAFETY: the buffer is alive.
        self.tells_of_freeing && unsafe { freeing::watch(buffer, notice) }
    }

    /// The name that users know the backend's device by, such as `Vulkan0`.
    pub unsafe fn name_of(&self, backend: Backend) -> String {
        // SAFETY: the backend is alive.
        unsafe { text((self.backend_dev_name)((self.backend_get_device)(backend))) }
    }

    pub unsafe fn is_from(&self, backend: Backend, registry: &str) -> bool {
        // SAFETY: the backend is alive.
        unsafe {
            let found = (self.backend_dev_backend_reg)((self.backend_get_device)(backend));
            found.is_some_and(|found| text((self.backend_reg_name)(found)) == registry)
        }
    }

    /// The CPU backend must not be computing.
    pub unsafe fn pause_threads(&self, cpu: Backend) {
        // SAFETY: the backend is alive, and at rest.
        self.cpu_threads.iter().for_each(|threads| unsafe { threads.pause(cpu) });
    }

    pub unsafe fn free_memory(&self, device: Device) -> u64 {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the device is alive.
        unsafe { (self.backend_dev_memory)(device, &raw mut free, &raw mut total) };
        free as u64
    }

    pub unsafe fn name(&self, tensor: Tensor) -> String {
        // SAFETY: the tensor is alive.
        unsafe { text((self.get_name)(tensor)) }
    }

    /// The graph must stay alive and unchanged while the result is used.
    pub unsafe fn leaves<'a>(&self, graph: Graph) -> &'a [Tensor] {
        // SAFETY: the graph is alive.
        unsafe { self.graph_fields.leaves(graph) }
    }

    /// Gives `body` a graph that is like `whole`, but has only these nodes.
    pub unsafe fn with_part<T>(
        &self,
        whole: Graph,
        nodes: &[Tensor],
        body: impl FnOnce(Graph) -> T,
    ) -> T {
        // SAFETY: the graph is alive.
        unsafe { self.graph_fields.with_part(whole, nodes, body) }
    }

    pub unsafe fn is_weight(&self, tensor: Tensor) -> bool {
        // SAFETY: the tensor is alive, and so is its buffer.
        unsafe {
            let usage = self.location(tensor).buffer.map(|it| (self.backend_buffer_get_usage)(it));
            usage == Some(USAGE_WEIGHTS)
        }
    }

    /// Whether the tensor is a constant in host memory, or stands for one in a dry run.
    pub unsafe fn is_host_weight(&self, tensor: Tensor) -> bool {
        // SAFETY: the tensor is alive, and so is its buffer.
        unsafe {
            self.is_weight(tensor)
                && self.location(tensor).buffer.is_some_and(|it| (self.backend_buffer_is_host)(it))
                && !self.fields.is_trainable(tensor)
        }
    }

    /// Whether the tensor is in a form that only this backend reads, as the CPU's repacked ones are.
    pub unsafe fn is_private_to(&self, backend: Backend, tensor: Tensor) -> bool {
        // SAFETY: the backend and the tensor are alive, and so is its buffer.
        unsafe {
            self.location(tensor).buffer.is_some_and(|buffer| {
                let owner = (self.backend_buft_get_device)((self.backend_buffer_get_type)(buffer));
                owner == Some((self.backend_get_device)(backend))
                    && !(self.backend_buffer_is_host)(buffer)
            })
        }
    }

    /// An estimate of the scratch memory that the Vulkan backend takes to compute `node`.
    pub unsafe fn scratch_for(&self, node: Tensor) -> u64 {
        // SAFETY: the node is alive, and so are its sources.
        let bytes = unsafe {
            match self.op(node) {
                // Converted activations, and partial sums.
                op if op.is_matmul() => 2 * (self.nbytes)(node),
                // The keys and the values, converted to F16.
                Op::FlashAttention => (self.sources(node))
                    .filter(|(position, _)| matches!(position, 1 | 2))
                    .map(|(_, source)| 2 * self.extents(source).iter().product::<usize>())
                    .sum(),
                _ => 0,
            }
        };
        bytes as u64
    }

    pub unsafe fn op(&self, node: Tensor) -> Op {
        // SAFETY: the node is alive, and every node has room for three sources.
        let source = |position| unsafe { self.source(node, position) };
        // SAFETY: the node is alive, and its op's name is static.
        match unsafe { CStr::from_ptr((self.op_desc)(node)) }.to_bytes() {
            b"MUL_MAT" => Op::Matmul,
            b"MUL_MAT_ID" => {
                source(CHOICES_SOURCE).map_or(Op::Other, |choices| Op::ExpertMatmul { choices })
            }
            b"ADD_ID" => (source(BIAS_SOURCE).zip(source(CHOICES_SOURCE)))
                .map_or(Op::Other, |(bias, choices)| Op::ExpertBias { bias, choices }),
            b"GET_ROWS" => Op::RowLookup,
            b"FLASH_ATTN_EXT" => Op::FlashAttention,
            _ => Op::Other,
        }
    }

    /// Each source, with its position. The node must stay alive while the result is used.
    pub unsafe fn sources(&self, node: Tensor) -> impl Iterator<Item = (usize, Tensor)> {
        // SAFETY: the node is alive, and the positions are its own.
        (0..self.fields.source_count)
            .filter_map(move |at| Some((at, unsafe { self.source(node, at) }?)))
    }

    /// `position` must be one that [`Self::sources`] can give, as for [`Self::set_source`].
    pub unsafe fn source(&self, node: Tensor, position: usize) -> Option<Tensor> {
        // SAFETY: the node is alive, and has that many sources.
        unsafe { self.fields.sources(node).add(position).read() }
    }

    pub unsafe fn set_source(&self, node: Tensor, position: usize, source: Tensor) {
        // SAFETY: the node is alive, and has that many sources.
        unsafe { self.fields.sources(node).add(position).write(Some(source)) }
    }

    pub unsafe fn location(&self, tensor: Tensor) -> Location {
        let fields = &self.fields;
        // SAFETY: the tensor is alive.
        unsafe { Location { buffer: *fields.buffer(tensor), address: *fields.data(tensor) } }
    }

    pub unsafe fn set_location(&self, tensor: Tensor, location: Location) {
        // SAFETY: the tensor is alive.
        unsafe {
            *self.fields.buffer(tensor) = location.buffer;
            *self.fields.data(tensor) = location.address;
        }
    }

    /// The number of elements along each dimension, the innermost first.
    pub unsafe fn extents(&self, tensor: Tensor) -> [usize; 4] {
        // SAFETY: the tensor is alive.
        unsafe { *self.fields.extents(tensor) }
    }

    /// Makes a stack of matrices that many long.
    pub unsafe fn set_matrix_count(&self, tensor: Tensor, count: usize) {
        // SAFETY: the tensor is alive.
        unsafe {
            (*self.fields.extents(tensor))[2] = count;
            (*self.fields.strides(tensor))[3] = count * self.strides(tensor)[2];
        }
    }

    /// The bytes from one element to the next along each dimension.
    pub unsafe fn strides(&self, tensor: Tensor) -> [usize; 4] {
        // SAFETY: the tensor is alive.
        unsafe { *self.fields.strides(tensor) }
    }
}
