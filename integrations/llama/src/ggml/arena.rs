//! Tensors and graphs of the plug-in's own, for the probes, the proof and the expert cache.

use super::functions::{
    Backend, Buffer, Context, ContextParameters, Functions, Graph, Scheduler, TYPE_F32, TYPE_I32,
    Tensor,
};

/// Room for one graph of the default size, and for some dozens of tensors.
const SIZE: usize = 1 << 20;
const MOST_TENSORS: usize = 128;

/// Frees all that was made through it, when it is dropped. Its methods take only its own tensors.
pub struct Arena<'a> {
    ggml: &'a Functions,
    pub context: Context,
    buffers: Vec<Buffer>,
    schedulers: Vec<Scheduler>,
    /// The context lives here, so that the probes never read bytes that were not written.
    _memory: Vec<u128>,
}

impl<'a> Arena<'a> {
    pub fn new(ggml: &'a Functions) -> Option<Self> {
        Self::of_size(ggml, SIZE)
    }

    /// For that many tensors, and no graph but those of [`Self::lone_matmul`].
    pub fn with_room(ggml: &'a Functions, tensors: usize) -> Option<Self> {
        // SAFETY: the function only gives a size.
        Self::of_size(ggml, 2 * (tensors + 1) * unsafe { (ggml.tensor_overhead)() })
    }

    fn of_size(ggml: &'a Functions, size: usize) -> Option<Self> {
        let mut memory = vec![0u128; size.div_ceil(size_of::<u128>())];
        let parameters = ContextParameters {
            size: size_of_val(&memory[..]),
            memory: memory.as_mut_ptr().cast(),
            leaves_tensors_without_data: true,
        };
        // SAFETY: the memory has that size, and outlives the context.
        let context = unsafe { (ggml.init)(parameters) }?;
        Some(Self { ggml, context, buffers: Vec::new(), schedulers: Vec::new(), _memory: memory })
    }

    pub fn floats(&self, [a, b, c, d]: [i64; 4]) -> Tensor {
        // SAFETY: the context is alive.
        unsafe { (self.ggml.new_tensor_4d)(self.context, TYPE_F32, a, b, c, d) }
    }

    pub fn integers(&self, [a, b, c, d]: [i64; 4]) -> Tensor {
        // SAFETY: the context is alive.
        unsafe { (self.ggml.new_tensor_4d)(self.context, TYPE_I32, a, b, c, d) }
    }

    /// A tensor of the same type and shape, with no memory.
    ///
    /// # Safety
    /// `other` must be alive.
    pub unsafe fn like(&self, other: Tensor) -> Tensor {
        // SAFETY: the caller's contract, and the context is alive.
        unsafe { (self.ggml.dup_tensor)(self.context, other) }
    }

    /// A node that multiplies tensors like these, marked as one to compute. It takes three tensors' room.
    ///
    /// # Safety
    /// They must be alive, and fit each other.
    pub unsafe fn lone_matmul(&self, matrix: Tensor, input: Tensor) -> Tensor {
        let (ggml, context) = (self.ggml, self.context);
        // SAFETY: the caller's contract, and the context is alive.
        unsafe {
            let node = (ggml.mul_mat)(context, self.like(matrix), self.like(input));
            (ggml.build_forward_expand)((ggml.new_graph_custom)(context, 4, false), node);
            node
        }
    }

    /// Gives ordinary host memory to all the tensors so far.
    pub fn allocate(&mut self) -> Option<Buffer> {
        let ggml = self.ggml;
        // SAFETY: the context is alive.
        let buffer = unsafe {
            (ggml.backend_alloc_ctx_tensors_from_buft)(
                self.context,
                (ggml.backend_cpu_buffer_type)(),
            )
        };
        self.buffers.extend(buffer);
        buffer
    }

    /// Makes the graph of `result`, and a scheduler that has been told to run all of it on `backend`.
    ///
    /// # Safety
    /// The backends must outlive the arena, and `backend` must support the ops.
    pub unsafe fn schedule(
        &mut self,
        result: Tensor,
        backend: Backend,
        cpu: Backend,
    ) -> (Scheduler, Graph) {
        let (ggml, backends) = (self.ggml, [backend, cpu]);
        // SAFETY: the caller's contract.
        unsafe {
            let graph = (ggml.new_graph)(self.context);
            (ggml.build_forward_expand)(graph, result);
            let no_types = std::ptr::null();
            let scheduler =
                (ggml.backend_sched_new)(backends.as_ptr(), no_types, 2, MOST_TENSORS, false, true);
            self.schedulers.push(scheduler);
            for &node in ggml.nodes(graph) {
                (ggml.backend_sched_set_tensor_backend)(scheduler, node, backend);
            }
            (scheduler, graph)
        }
    }
}

impl Drop for Arena<'_> {
    fn drop(&mut self) {
        // SAFETY: all these are the arena's own.
        unsafe {
            self.schedulers.iter().for_each(|&scheduler| (self.ggml.backend_sched_free)(scheduler));
            self.buffers.iter().for_each(|&buffer| (self.ggml.backend_buffer_free)(buffer));
            (self.ggml.free)(self.context);
        }
    }
}
