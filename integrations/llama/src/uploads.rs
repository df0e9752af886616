//! Gets one pass's weights to the GPU through Sluice.
//!
//! Nothing is read before the pass begins or after it ends, so the program may change or free its
//! weights between passes, as it can without Sluice.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use sluice::{ErrorKind, Pinned, Point, Region, Stream, StreamConfig, Weight};

use crate::chosen::Chosen;
use crate::failure::Result;
use crate::ggml::{Ggml, Location};
use crate::layer::{Gpu, VulkanBuffer, Watched};
use crate::plan::{Offload, OffloadPlan};
use crate::ring::{ALIGNMENT, GpuBuffer, RingBuffers, locate};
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
    /// What the last graph was made to wait for.
    awaited: Vec<Point>,
    /// Offloads that are on their way before their turn, each with its place and its arrival.
    sent_early: VecDeque<(usize, Location, Point)>,
    ggml: &'a Ggml,
    plan: &'a OffloadPlan,
    ring: Option<&'a RingBuffers>,
    /// Has the buffers that the scheduler's copies are in.
    scheduler_buffers: &'a Watched,
    pub uploader: &'a mut Uploader,
}

impl<'a> Uploads<'a> {
    pub fn new(
        ggml: &'a Ggml,
        plan: &'a OffloadPlan,
        ring: Option<&'a RingBuffers>,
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
            awaited: Vec::new(),
            sent_early: VecDeque::new(),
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
            (self.uploader.gpu().clone(), self.ring.map_or(0, RingBuffers::largest_weight));
        let (mut weights, mut config) = (Vec::new(), StreamConfig::default());
        let is_for_stream = !self.plan.is_mostly_experts();
        for Offload { bytes, experts, .. } in &self.plan.offloads {
            let streams =
                is_for_stream && experts.is_none() && streams_through(largest, &gpu, *bytes);
            self.indices.push(streams.then_some(weights.len()));
            if streams {
                weights.push(*bytes);
            }
        }
        let Some(ring) = self.ring else { return Ok(()) };
        let addresses = self.plan.offloads.iter().map(|offload| offload.bytes.data as usize);
        // SAFETY: the caller's contract, since the buffers hold those weights.
        self.pinned = unsafe { gpu.wrap_all_pinned(addresses, &self.uploader.device) }?;
        if weights.is_empty() {
            return Ok(());
        }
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

    /// Sends offload `index` for the next graph, which reads the experts that are `chosen`. Gives the
    /// weight's place, or `None` if ggml is to copy it.
    ///
    /// # Safety
    /// The plan's graph must be running, and all that comes before this weight's op be submitted.
    pub unsafe fn send(
        &mut self,
        index: usize,
        chosen: Option<&Chosen>,
    ) -> Result<Option<Location>> {
        if let Some((_, location, ready)) = self.sent_early.pop_front_if(|it| it.0 == index) {
            self.arrivals.push(ready);
            return Ok(Some(location));
        } else if let Some(location) = self.take_from_ring(index)? {
            return Ok(Some(location));
        }
        let offload = &self.plan.offloads[index];
        let followers = chosen.map_or_else(Vec::new, |_| self.room_for_followers(index));
        if followers.is_empty() && self.uploader.gpu().has_pinned(offload.bytes.data as usize) {
            return Ok(None);
        }
        // SAFETY: the caller's contract, by which the ring's last readers have been submitted too.
        unsafe {
            let Some((location, vulkan, start)) = self.home_of(offload) else { return Ok(None) };
            let ready = self.upload(offload, chosen, (&vulkan, start))?;
            self.arrivals.push(ready);
            for (index, buffer, offset) in followers {
                let ready =
                    self.upload(&self.plan.offloads[index], chosen, (&buffer.vulkan, offset))?;
                self.sent_early.push_back((index, buffer.location_at(offset), ready));
            }
            Ok(Some(location))
        }
    }

    /// A layer's other tensors need the same experts, so those that fit in the ring can follow at once.
    fn room_for_followers(&self, index: usize) -> Vec<(usize, &'a GpuBuffer, u64)> {
        let is_free =
            self.stream.is_none() && self.sent_early.is_empty() && self.arrivals.is_empty();
        let Some(buffer) = self.ring.filter(|_| is_free).and_then(|ring| ring.buffers.first())
        else {
            return Vec::new();
        };
        let choices = |offload: &Offload| offload.experts.map(|experts| experts.choices);
        let (offloads, mut end) = (&self.plan.offloads, 0u64);
        let later =
            offloads.iter().enumerate().skip(index + 1).filter(|(_, it)| it.experts.is_some());
        let place = |(index, offload): (usize, &Offload)| {
            let start = end.next_multiple_of(ALIGNMENT);
            end = start + offload.bytes.size;
            (end <= buffer.vulkan.size).then_some((index, buffer, start))
        };
        later
            .take_while(|(_, it)| choices(it) == choices(&offloads[index]))
            .map_while(place)
            .collect()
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

    /// The scheduler's own copy of a weight: its place, its buffer in Vulkan, and its offset there.
    ///
    /// # Safety
    /// As for `send`.
    unsafe fn home_of(&self, offload: &Offload) -> Option<(Location, Arc<VulkanBuffer>, u64)> {
        // SAFETY: the caller's contract.
        unsafe {
            let (vulkan, start) =
                locate(self.ggml, offload.copy, self.scheduler_buffers, self.uploader.gpu())?;
            Some((self.ggml.location(offload.copy), vulkan, start))
        }
    }

    /// Sends a weight, or its `chosen` experts, once the ops so far are done with that place.
    ///
    /// # Safety
    /// As for `send`, and the buffer must have room from that offset on.
    unsafe fn upload(
        &mut self,
        offload: &Offload,
        chosen: Option<&Chosen>,
        (vulkan, start): (&VulkanBuffer, u64),
    ) -> Result<Point> {
        // SAFETY: the caller's contract. The upload ends with the pass, which both sides outlive.
        unsafe {
            let buffer = self.uploader.gpu().wrap(vulkan, &self.uploader.device)?;
            let region = |run: Range<u64>| Region {
                buffer: &buffer,
                offset: start + run.start,
                host: offload.bytes.data.add(run.start as usize).cast_mut(),
                size: run.end - run.start,
            };
            let regions: Vec<_> = offload.runs(chosen).into_iter().map(region).collect();
            // Earlier ops and uploads use that memory for other tensors. The ops follow those uploads,
            // but validation only sees that if it is said here too.
            let earlier_ops = self.uploader.queue.signal()?;
            let earlier_work = [&self.awaited[..], &[earlier_ops]].concat();
            Ok(self.uploader.device.upload(&regions, self.uploader.device.join(&earlier_work)?)?)
        }
    }

    /// Makes ggml's next submission wait for what has been sent. After an error, it must not read that.
    pub fn order_next_graph(&mut self) -> Result<()> {
        let Uploader { device, queue, .. } = &mut *self.uploader;
        // Once an upload is submitted, only the loss of the GPU can void it, which ggml sees too.
        self.arrivals.iter().try_for_each(|&point| device.flush(point, Duration::MAX))?;
        // SAFETY: the points are flushed, and dropping the uploader waits for the queue.
        unsafe { queue.wait_for(&self.arrivals) }?;
        queue.flush()?;
        if !self.arrivals.is_empty() {
            self.awaited.clone_from(&self.arrivals);
        }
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
        let early = self.sent_early.drain(..).map(|(.., ready)| ready);
        for point in self.arrivals.drain(..).chain(self.in_flight.drain(..)).chain(early) {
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
