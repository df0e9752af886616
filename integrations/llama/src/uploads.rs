//! Gets one pass's weights to the GPU through Sluice.
//!
//! Nothing is read before the pass begins or after it ends, so the program may change or free its
//! weights between passes, as it can without Sluice.

use std::ops::Range;
use std::time::Duration;

use sluice::{ErrorKind, Pinned, Point, Region, Stream, StreamConfig, Weight};

use crate::failure::Result;
use crate::ggml::{Ggml, Location};
use crate::layer::{Gpu, Watched};
use crate::plan::{Offload, Plan};
use crate::ring::{ALIGNMENT, Ring};
use crate::uploader::Uploader;

/// Whether a weight goes through a ring whose buffers have `room` bytes each.
///
/// ggml copies a pinned weight at the link's speed, so Sluice only gains by overlapping that with
/// compute. That takes room for a second weight. Without it, the pinned weight is left to ggml.
pub fn streams_through(room: u64, gpu: &Gpu, weight: Weight) -> bool {
    weight.size <= room / 2 || (weight.size <= room && !gpu.has_pinned(weight.data as usize))
}

/// The fields are dropped in this order, so that each outlives its users.
pub struct Uploads<'a> {
    stream: Option<Stream>,
    pinned: Vec<Pinned>,
    /// For each of the plan's offloads, its index in the stream.
    indices: Vec<Option<usize>>,
    /// The weights in the ring that the next graph reads, by their indices in the stream.
    held: Vec<usize>,
    /// What the next graph must wait for.
    arrivals: Vec<Point>,
    /// Earlier arrivals that may not have been reached yet.
    in_flight: Vec<Point>,
    last_into_copy: Point,
    ggml: &'a Ggml,
    plan: &'a Plan,
    ring: Option<&'a Ring>,
    /// Has the buffers that the scheduler's copies are in.
    scheduler_buffers: &'a Watched,
    pub uploader: &'a mut Uploader,
}

impl<'a> Uploads<'a> {
    pub fn new(
        ggml: &'a Ggml,
        plan: &'a Plan,
        ring: Option<&'a Ring>,
        scheduler_buffers: &'a Watched,
        uploader: &'a mut Uploader,
    ) -> Self {
        let (stream, pinned, indices, held, arrivals, in_flight) = Default::default();
        Self {
            stream,
            pinned,
            indices,
            held,
            arrivals,
            in_flight,
            last_into_copy: Point::REACHED,
            ggml,
            plan,
            ring,
            scheduler_buffers,
            uploader,
        }
    }

    /// Makes the pass's stream, which prefetches from when its first weight is asked for.
    ///
    /// # Safety
    /// The plan's weights must stay valid and unchanged until this is dropped.
    pub unsafe fn begin(&mut self) -> Result<()> {
        let (gpu, largest) =
            (self.uploader.gpu().clone(), self.ring.map_or(0, Ring::largest_weight));
        let (mut weights, mut config) = (Vec::new(), StreamConfig::default());
        for Offload { bytes, experts, .. } in &self.plan.offloads {
            let streams = experts.is_none() && streams_through(largest, &gpu, *bytes);
            self.indices.push(streams.then_some(weights.len()));
            if streams {
                weights.push(*bytes);
            }
        }
        let Some(ring) = self.ring.filter(|_| !weights.is_empty()) else { return Ok(()) };
        let addresses = weights.iter().map(|weight| weight.data as usize);
        // SAFETY: the caller's contract, since the buffers hold those weights.
        self.pinned = unsafe { gpu.wrap_all_pinned(addresses, &self.uploader.device) }?;
        // An earlier pass, perhaps another context's, may still be reading the ring.
        let earlier_work = self.uploader.queue.signal()?;
        let device = &self.uploader.device;
        device.wait(earlier_work, Duration::MAX)?;
        (config.no_resident, config.no_wrap, config.alignment) = (true, true, Some(ALIGNMENT));
        // SAFETY: the caller's contract, and the ring outlives the stream.
        unsafe {
            let wrapped = ring.buffers.iter().map(|buffer| gpu.wrap(&buffer.vulkan, device));
            config.ring_buffers = wrapped.collect::<Result<_>>()?;
            self.stream = Some(device.create_stream(&weights, &config)?);
        }
        Ok(())
    }

    /// Sends these runs of offload `index` for the next graph. Gives the weight's place, or `None` if
    /// ggml is to copy it.
    ///
    /// # Safety
    /// The plan's graph must be running, and all that comes before this weight's op be submitted.
    pub unsafe fn send(&mut self, index: usize, runs: &[Range<u64>]) -> Result<Option<Location>> {
        let offload = &self.plan.offloads[index];
        match self.take_from_ring(index)? {
            Some(location) => Ok(Some(location)),
            None if self.uploader.gpu().has_pinned(offload.bytes.data as usize) => Ok(None),
            // SAFETY: the caller's contract.
            None => unsafe { self.upload_to_copy(offload, runs) },
        }
    }

    /// `None` if the weight does not stream, or the ring is full of others that the next graph reads.
    fn take_from_ring(&mut self, index: usize) -> Result<Option<Location>> {
        let (Some(stream), Some(ring), Some(in_stream)) =
            (&self.stream, self.ring, self.indices[index])
        else {
            return Ok(None);
        };
        let slot = match stream.acquire(in_stream) {
            Err(cause) if cause.kind() == ErrorKind::InvalidState => return Ok(None),
            other => other?,
        };
        self.held.push(in_stream);
        self.arrivals.push(slot.ready);
        Ok(Some(ring.location_of(&slot).ok_or("a weight lies outside the ring")?))
    }

    /// # Safety
    /// As for `send`.
    unsafe fn upload_to_copy(
        &mut self,
        offload: &Offload,
        runs: &[Range<u64>],
    ) -> Result<Option<Location>> {
        let (ggml, gpu) = (self.ggml, self.uploader.gpu().clone());
        // SAFETY: the caller's contract. The upload ends with the pass, which both sides outlive.
        unsafe {
            let location = ggml.location(offload.copy);
            let Some(home) = location.buffer else { return Ok(None) };
            let size = (ggml.backend_buffer_get_size)(home) as u64;
            let Some(vulkan) = self.scheduler_buffers.buffer_of_size(&gpu, size) else {
                return Ok(None);
            };
            let buffer = gpu.wrap(&vulkan, &self.uploader.device)?;
            let start = (location.address - (ggml.backend_buffer_get_base)(home) as usize) as u64;
            let region = |run: &Range<u64>| Region {
                buffer: &buffer,
                offset: start + run.start,
                host: offload.bytes.data.add(run.start as usize).cast_mut(),
                size: run.end - run.start,
            };
            let regions: Vec<_> = runs.iter().map(region).collect();
            // Earlier ops and uploads use the copy's memory for other tensors. The ops follow those
            // uploads, but validation only sees that if it is said here too.
            let earlier_ops = self.uploader.queue.signal()?;
            let earlier_work = self.uploader.device.join(&[earlier_ops, self.last_into_copy])?;
            self.last_into_copy = self.uploader.device.upload(&regions, earlier_work)?;
            self.arrivals.push(self.last_into_copy);
            Ok(Some(location))
        }
    }

    /// Makes ggml's next submission wait for what has been sent. After an error, it must not read that.
    pub fn order_next_graph(&mut self) -> Result<()> {
        let Uploader { device, queue, .. } = &*self.uploader;
        // Once an upload is submitted, only the loss of the GPU can void it, which ggml sees too.
        self.arrivals.iter().try_for_each(|&point| device.flush(point, Duration::MAX))?;
        // SAFETY: the points are flushed, and dropping the uploader waits for the queue.
        unsafe { queue.wait_for(&self.arrivals) }?;
        self.in_flight.append(&mut self.arrivals);
        Ok(())
    }

    /// Lets the ring's space be used again once the GPU has run the graph that was just submitted.
    pub fn release(&mut self) -> Result<()> {
        if let Some(stream) = self.stream.as_ref().filter(|_| !self.held.is_empty()) {
            let done = self.uploader.queue.signal()?;
            self.held.drain(..).try_for_each(|index| stream.release(index, done))?;
        }
        Ok(())
    }

    /// Returns once no upload reads or writes anything any more.
    pub fn finish(&mut self) {
        // Each wait ends by itself: all that these points follow has been submitted.
        for point in self.arrivals.drain(..).chain(self.in_flight.drain(..)) {
            _ = self.uploader.device.wait(point, Duration::MAX);
        }
        self.stream = None;
    }
}

impl Drop for Uploads<'_> {
    fn drop(&mut self) {
        self.finish();
    }
}
