//! Gets a plan's weights to the GPU through Sluice.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::{Arc, Once};
use std::time::Duration;

use sluice::{Device, ErrorKind, Pinned, Point, Region, Stream, StreamConfig, Weight, format_size};

use crate::Result;
use crate::abi::{Buffer, Ptr, ggml};
use crate::hooks::{Seat, buffers};
use crate::layer::{Checkpoint, Gpu, Laps, VulkanBuffer};
use crate::plan::{Offload, Plan};
use crate::ring::{Location, Ring};
use crate::routing::{self, Routing};

/// Kernels load whole cache lines fastest, and no device asks for more.
const ALIGNMENT: u64 = 256;
/// The CPU runs ahead of the GPU by this many bytes of weights, or by a quarter of a small ring.
const MOST_HELD: u64 = 128 << 20;

/// The bytes of one of the plan's weights that the scheduler wants in its copy.
pub struct Need {
    pub position: usize,
    pub runs: Vec<Range<u64>>,
}

/// What a stream was made from. A pass that needs the same goes on with its prefetches.
#[derive(Default, PartialEq)]
struct Order {
    weights: Vec<Weight>,
    on_demand: Vec<usize>,
}

/// The fields are dropped in this order, so that each outlives its users.
pub struct Feeder {
    checkpoint: Checkpoint,
    pub laps: Option<Laps>,
    stream: Option<Stream>,
    order: Order,
    /// For each of the plan's offloads, its index in the stream.
    indices: Vec<Option<usize>>,
    /// The indices and sizes of the weights that the GPU may still be reading.
    held: Vec<(usize, u64)>,
    routing: Routing,
    /// The host buffers that may be read, by address, and pinned where ggml has pinned them.
    sources: HashMap<usize, Option<Pinned>>,
    pub device: Device,
    ring: Option<Ring>,
    gpu: Arc<Gpu>,
}

/// # Safety
/// The offload's graph must be the one that is running.
unsafe fn destination(offload: &Offload) -> Result<(VulkanBuffer, u64)> {
    // SAFETY: the caller's contract.
    unsafe {
        let copy = &*offload.copy.raw();
        let known = copy.buffer.and_then(|buffer| Some((buffer, buffers::vulkan_buffer(buffer)?)));
        let (buffer, vulkan) = known.ok_or("the Vulkan device was made without Sluice's queues")?;
        Ok((
            vulkan,
            (copy.data as usize - (ggml().backend_buffer_get_base)(buffer) as usize) as u64,
        ))
    }
}

impl Feeder {
    /// # Safety
    /// The offload's graph must be running on a backend of the seat that outlives the result.
    pub unsafe fn new(seat: &'static Seat, first: &Offload) -> Result<Self> {
        // SAFETY: the caller's contract. A backend keeps its device.
        let (checkpoint, laps, gpu, device, ring) = unsafe {
            let gpu = destination(first)?.0.gpu;
            let device = gpu.adopt()?;
            let ring = Ring::allocate(seat, &device)?;
            (Checkpoint::new(&gpu)?, Laps::if_wanted(&gpu, &device), gpu, device, ring)
        };
        let (order, indices, held, routing, sources) = Default::default();
        Ok(Self {
            checkpoint,
            laps,
            stream: None,
            order,
            indices,
            held,
            routing,
            sources,
            device,
            ring,
            gpu,
        })
    }

    /// Says whether weights have come from the buffer.
    pub fn forget(&mut self, buffer: Ptr<Buffer>) -> bool {
        self.sources.remove(&buffer.address()).is_some()
    }

    /// Whether so much of the ring is held that the link could run out of room to fill.
    pub fn is_short_of_room(&self) -> bool {
        let held: u64 = self.held.iter().map(|&(_, size)| size).sum();
        held >= self.ring.as_ref().map_or(0, |ring| MOST_HELD.min(ring.size() / 4))
    }

    /// Gives back the weights of all splits so far.
    ///
    /// # Safety
    /// The GPU must have finished those splits.
    pub unsafe fn release(&mut self) {
        for (index, _) in self.held.drain(..) {
            // Only a failed device refuses, and that is found out at the next split.
            _ = self.stream.as_ref().map(|stream| stream.release(index, Point::REACHED));
        }
    }

    /// # Safety
    /// Nothing may be held, and the plan's buffers must outlive the feeder.
    pub unsafe fn begin_pass(&mut self, plan: &Plan) -> Result<()> {
        self.routing.end_pass();
        let largest = self.ring.as_ref().map_or(0, Ring::largest_weight);
        let mut order = Order::default();
        self.indices.clear();
        for offload in &plan.offloads {
            // SAFETY: the caller's contract.
            unsafe { self.add_source(offload.buffer) }?;
            let (index, size) = (order.weights.len(), offload.weight.size);
            if largest > 0 && size > largest {
                warn_of_large_weight(size);
            }
            let streams = size <= largest && plan.is_used_once(offload);
            self.indices.push(streams.then_some(index));
            if streams {
                order.weights.push(offload.weight);
                let waits = offload.experts.is_some_and(|e| !self.routing.uses_nearly_all(e.batch));
                order.on_demand.extend(waits.then_some(index));
            }
        }
        if order == self.order {
            return Ok(());
        }
        // Dropping a stream waits for its uploads, so the ring is free for the next.
        self.stream = None;
        let mut config = StreamConfig::default();
        config.no_resident = true;
        // Between passes llama.cpp computes on every core, and staging would get in its way.
        config.no_wrap = plan.offloads.iter().any(|offload| !self.is_pinned(offload));
        config.alignment = Some(ALIGNMENT);
        config.ring_buffers = self.ring.iter().flat_map(|ring| ring.buffers.clone()).collect();
        config.on_demand.clone_from(&order.on_demand);
        if !order.weights.is_empty() {
            // SAFETY: the caller's contract, and weights that can be trained are not in a plan.
            self.stream = Some(unsafe { self.device.create_stream(&order.weights, &config) }?);
        }
        self.order = order;
        Ok(())
    }

    fn is_pinned(&self, offload: &Offload) -> bool {
        matches!(self.sources.get(&offload.buffer.address()), Some(Some(_)))
    }

    /// # Safety
    /// The buffer must outlive the feeder.
    unsafe fn add_source(&mut self, buffer: Ptr<Buffer>) -> Result<()> {
        if let Entry::Vacant(entry) = self.sources.entry(buffer.address()) {
            // ggml pins memory for its first device alone.
            let ours = buffers::vulkan_buffer(buffer).filter(|v| Arc::ptr_eq(&v.gpu, &self.gpu));
            // SAFETY: the caller's contract, and a host buffer's base is the start of its mapping.
            let pin = |vulkan: VulkanBuffer| unsafe {
                vulkan.wrap_pinned(&self.device, (ggml().backend_buffer_get_base)(buffer))
            };
            entry.insert(ours.map(pin).transpose()?);
        }
        Ok(())
    }

    pub fn count_experts(&mut self, offload: &Offload, need: &Need) {
        if let Some(experts) = offload.experts {
            self.routing.count(experts.batch, offload.weight, &need.runs);
        }
    }

    /// Gives a weight's arrival and its place, unless it does not stream or the ring is full.
    pub fn take(&mut self, plan: &Plan, need: &Need) -> Result<Option<(Point, Location)>> {
        let (Some(stream), Some(ring), Some(index)) =
            (&self.stream, &self.ring, self.indices[need.position])
        else {
            return Ok(None);
        };
        stream.request(index, &need.runs)?;
        self.request_later_experts(plan, need, stream)?;
        let slot = match stream.acquire(index) {
            Err(cause) if cause.kind() == ErrorKind::InvalidState => return Ok(None),
            other => other?,
        };
        self.held.push((index, slot.size));
        Ok(Some((slot.ready, ring.location_of(&slot)?)))
    }

    /// Sends a weight to the scheduler's own copy, and gives its arrival.
    ///
    /// # Safety
    /// The offload's graph must be running, and the GPU must be done with the copy's memory.
    pub unsafe fn upload(&self, offload: &Offload, need: &Need) -> Result<Point> {
        // SAFETY: the caller's contract. ggml frees neither side before it has synchronised.
        unsafe {
            let (vulkan, start) = destination(offload)?;
            let buffer = vulkan.wrap(&self.device)?;
            let region = |run: &Range<u64>| Region {
                buffer: &buffer,
                offset: start + run.start,
                host: offload.weight.data.add(run.start as usize).cast_mut(),
                size: run.end - run.start,
            };
            let regions: Vec<_> = need.runs.iter().map(region).collect();
            Ok(self.device.upload(&regions, Point::REACHED)?)
        }
    }

    /// The scheduler asks for a layer's other expert tensors only once this one has been used.
    fn request_later_experts(&self, plan: &Plan, need: &Need, stream: &Stream) -> Result<()> {
        let Some(known) = plan.offloads[need.position].experts else { return Ok(()) };
        let later = plan.offloads.iter().zip(&self.indices).skip(need.position + 1);
        let of_experts =
            later.filter_map(|(offload, &index)| Some((offload.experts?, offload.weight, index?)));
        for (experts, weight, index) in of_experts {
            if experts.router != known.router {
                // One tensor fills the link's rest during attention, so a wrong guess costs little.
                return Ok(stream.request(index, self.routing.guess(experts.batch, weight))?);
            }
            let (from, to) = (known.bytes_each, experts.bytes_each);
            stream.request(index, &routing::same_experts(&need.runs, from, to, weight.size))?;
        }
        Ok(())
    }

    /// Makes ggml's next submission wait for `arrivals`. After an error, it must not rely on them.
    pub fn compute_after(&self, arrivals: &[Point]) -> Result<()> {
        // Once an upload is submitted, only the loss of the GPU can void it, which ggml sees too.
        arrivals.iter().try_for_each(|&point| self.device.flush(point, Duration::MAX))?;
        // SAFETY: the points are flushed, and dropping the feeder waits for the queue.
        unsafe { self.checkpoint.submit(arrivals) }
    }

    /// Frees the ring and the stream, and leaves the device.
    pub fn stop_streaming(&mut self) {
        self.checkpoint.finish();
        self.stream = None;
        self.ring = None;
    }
}

fn warn_of_large_weight(size: u64) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        crate::say(format_args!(
            "a weight of {} does not fit in the ring, so it is not prefetched; raise --budget",
            format_size(size)
        ));
    });
}
