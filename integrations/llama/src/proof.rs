//! Proves on a tiny graph that a ggml gives the same bytes with Sluice as without.
//!
//! The graph has a chain of weights that goes round a small ring, an input that arrives in
//! mid-pass, and experts. It runs in each way that a pass can take, and then without Sluice.

use std::sync::Arc;

use sluice::{AdapterKind, TransferQueue};

use crate::ggml::{Arena, Backend, Device, Ggml, STATUS_SUCCESS, Tensor, USAGE_WEIGHTS};
use crate::layer::{self, Watched};
use crate::messages::Obstacle;
use crate::plan::{self, OffloadPlan};
use crate::ring::{GpuBuffer, RingBuffers};
use crate::uploader::Uploader;
use crate::uploads::Uploads;
use crate::{pass, settings};

const WIDTH: i64 = 64;
/// The kernels for small batches compile fastest.
const BATCH: i64 = 2;
const EXPERTS: i64 = 4;
const CHOICES: [i32; BATCH as usize] = [3, 1];
const CHAIN: usize = 6;
/// Holds the experts alone, so that they wait for the weights before them to leave.
const RING: u64 = (EXPERTS * WIDTH * WIDTH) as u64 * size_of::<f32>() as u64;

struct Example<'a> {
    ggml: &'static Ggml,
    backend: Backend,
    cpu: Backend,
    uploader: &'a mut Uploader,
}

/// A backend of the proof's own, so that the program's is left as it was.
pub struct OwnBackend {
    ggml: &'static Ggml,
    pub backend: Backend,
}

impl OwnBackend {
    /// # Safety
    /// The device must outlive the result.
    pub unsafe fn new(ggml: &'static Ggml, device: Device) -> Option<Self> {
        // SAFETY: the caller's contract.
        Some(Self { ggml, backend: unsafe { (ggml.backend_dev_init)(device, std::ptr::null()) }? })
    }
}

impl Drop for OwnBackend {
    fn drop(&mut self) {
        // SAFETY: the backend is ours.
        unsafe { (self.ggml.backend_free)(self.backend) };
    }
}

/// # Safety
/// The tensor must be of floats, and have memory.
pub unsafe fn fill(ggml: &Ggml, tensor: Tensor, seed: usize) {
    // SAFETY: the caller's contract.
    unsafe {
        let size = (ggml.nbytes)(tensor);
        let value = |at: usize| ((at * at + 37 * seed) % 101) as f32 / 64.0 - 0.75;
        let values: Vec<_> = (0..size / size_of::<f32>()).map(value).collect();
        (ggml.backend_tensor_set)(tensor, values.as_ptr().cast(), 0, size);
    }
}

/// Gives the queue that transfers take and the kind of GPU, if the proof holds.
///
/// # Safety
/// The backends must be alive, and `anchor` on the device of `vulkan`.
pub unsafe fn prove(
    ggml: &'static Ggml,
    vulkan: Backend,
    cpu: Backend,
    anchor: Arc<GpuBuffer>,
) -> Result<(TransferQueue, AdapterKind), Obstacle> {
    let unusable = |cause: &str| Obstacle::UnusableDevice(cause.to_owned());
    let mut uploader = Uploader::new(anchor, None, settings::small_device())
        .map_err(|cause| unusable(&cause.to_string()))?;
    let queue = uploader.device.info().transfer_kind;
    // SAFETY: the caller's contract.
    unsafe {
        let device = (ggml.backend_get_device)(vulkan);
        let ring = RingBuffers::allocate(ggml, device, RING, RING)
            .ok_or_else(|| unusable("the GPU's memory is full"))?;
        let own = OwnBackend::new(ggml, device)
            .ok_or_else(|| unusable("a second Vulkan backend cannot be made"))?;
        let mut example = Example { ggml, backend: own.backend, cpu, uploader: &mut uploader };
        // Sluice goes first, so that it cannot find the right bytes left in memory.
        let streamed = [
            example.compute(Way::RingBuffers(&ring))?,
            example.compute(Way::Copies)?,
            example.compute(Way::LeftToGgml)?,
        ];
        let stock = example.compute(Way::Stock)?;
        if streamed.iter().any(|bytes| *bytes != stock) {
            return Err(example.unfamiliar("a test graph gives other bytes through Sluice"));
        }
    }
    Ok((queue, uploader.device.adapter().kind))
}

enum Way<'a> {
    RingBuffers(&'a RingBuffers),
    /// Sluice uploads into the scheduler's own copies.
    Copies,
    /// The pass has ggml fill those.
    LeftToGgml,
    Stock,
}

impl Example<'_> {
    fn unfamiliar(&self, what: &str) -> Obstacle {
        Obstacle::UnfamiliarGgml(format!("in ggml {}, {what}", self.ggml.version))
    }

    /// Builds the graph anew, and gives its result.
    ///
    /// # Safety
    /// The backends must be alive.
    unsafe fn compute(&mut self, way: Way<'_>) -> Result<Vec<u8>, Obstacle> {
        let (ggml, backend) = (self.ggml, self.backend);
        let no_memory =
            || Obstacle::UnusableDevice("there is no memory for a test graph".to_owned());
        let mut arena = Arena::new(ggml).ok_or_else(no_memory)?;
        let activations = [WIDTH, 1, BATCH, 1];
        let experts = arena.floats([WIDTH, WIDTH, EXPERTS, 1]);
        let chain = [(); CHAIN].map(|()| arena.floats(activations));
        let weights = arena.allocate().ok_or_else(no_memory)?;
        let (x, choices) = (arena.floats(activations), arena.integers([1, BATCH, 1, 1]));
        // SAFETY: the caller's contract, and all the tensors are the arena's.
        unsafe {
            (ggml.backend_buffer_set_usage)(weights, USAGE_WEIGHTS);
            chain
                .iter()
                .chain([&experts])
                .zip(1..)
                .for_each(|(&weight, seed)| fill(ggml, weight, seed));
            [x, choices].into_iter().for_each(|input| (ggml.set_input)(input));
            let add_all = |x, weights: &[Tensor]| {
                weights.iter().fold(x, |y, &w| (ggml.add)(arena.context, y, w))
            };
            let (before, after) = chain.split_at(CHAIN / 2);
            let y = add_all(
                (ggml.mul_mat_id)(arena.context, experts, add_all(x, before), choices),
                after,
            );

            let (scheduler, graph) = arena.schedule(y, backend, self.cpu);
            let wanted = plan::host_weights(ggml, graph);
            let allocate = || (ggml.backend_sched_alloc_graph)(scheduler, graph);
            let (plan, buffers) = layer::watch(|| {
                OffloadPlan::make(ggml, (scheduler, graph), backend, &wanted, allocate)
            });
            let plan = plan.ok_or_else(no_memory)?;
            if plan.offloads.len() != CHAIN + 1 {
                return Err(
                    self.unfamiliar("the scheduler does not copy offloaded weights as expected")
                );
            }
            fill(ggml, x, 0);
            (ggml.backend_tensor_set)(choices, CHOICES.as_ptr().cast(), 0, size_of_val(&CHOICES));

            let mut status = STATUS_SUCCESS;
            let mut compute =
                || status = (ggml.backend_sched_graph_compute_async)(scheduler, graph);
            let sent_before = self.uploader.device.stats().uploaded_bytes;
            let (failure, computing) = layer::watch(|| {
                let (ring, buffers) = match way {
                    Way::RingBuffers(ring) => (Some(ring), buffers),
                    Way::Copies => (None, buffers),
                    Way::LeftToGgml => (None, Watched::default()),
                    Way::Stock => {
                        compute();
                        return None;
                    }
                };
                let uploads = Uploads::new(ggml, &plan, ring, &buffers, self.uploader);
                pass::run(ggml, (backend, self.cpu), &plan, uploads, None, compute).failure
            });
            let ((), waiting) = layer::watch(|| (ggml.backend_sched_synchronize)(scheduler));
            let has_sent = self.uploader.device.stats().uploaded_bytes > sent_before;

            if let Some(cause) = failure {
                return Err(Obstacle::FailedTransfer(cause));
            } else if status != STATUS_SUCCESS {
                return Err(self.unfamiliar("a test graph cannot be computed"));
            } else if computing.submitted_to_compute != Some(true) {
                return Err(
                    self.unfamiliar("the Vulkan backend does not compute on its first queue")
                );
            } else if waiting.submitted_to_compute.is_some() {
                return Err(
                    self.unfamiliar("the Vulkan backend holds work back until it is waited for")
                );
            } else if !has_sent && matches!(way, Way::RingBuffers(_) | Way::Copies) {
                return Err(self.unfamiliar("the scheduler's buffers cannot be found in Vulkan"));
            }
            let mut result = vec![0; (ggml.nbytes)(y)];
            (ggml.backend_tensor_get)(y, result.as_mut_ptr(), 0, result.len());
            Ok(result)
        }
    }
}
