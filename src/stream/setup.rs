//! Checks a new stream's arguments, takes its GPU memory, and gives each weight its home.

use std::sync::Arc;

use rangemap::RangeSet;

use super::layout::{Demand, Layout};
use super::prefetches::Prefetches;
use super::ring::RingSpace;
use super::rows;
use super::state::{Entry, Home, State};
use super::types::{StreamConfig, StreamInfo, Weight};
use super::uploads::Uploads;
use crate::error::{Result, ensure};
use crate::gpu::{Buffer, Placement};
use crate::ram::KeptInRam;
use crate::transfer::{Transfers, host_range};

/// The parts of a `Stream`, whose fields say what they are.
pub(super) struct Setup {
    pub ring_buffers: Vec<Buffer>,
    pub kept: KeptInRam,
    pub numbers: Vec<usize>,
    pub info: StreamInfo,
    pub state: State,
}

pub(super) fn check_index(index: usize, count: usize) -> Result<()> {
    ensure!(index < count, InvalidArgument, "there is no weight {index}; the stream has {count}");
    Ok(())
}

impl Setup {
    pub fn new(
        transfers: &Arc<Transfers>,
        weights: &[Weight],
        config: &StreamConfig,
    ) -> Result<Self> {
        let gpu = &transfers.scheduler.gpu;
        let reached = transfers.scheduler.join(&[])?;
        let alignment = config.alignment.unwrap_or(1);
        ensure!(
            alignment.is_power_of_two(),
            InvalidArgument,
            "the alignment {alignment} is not a power of two"
        );
        let alignment = alignment.max(gpu.limits.storage_alignment);
        for &index in &config.on_demand {
            check_index(index, weights.len()).map_err(|e| e.within("on_demand"))?;
        }

        let (mut entries, mut pinned) = (Vec::with_capacity(weights.len()), Vec::new());
        // A valid buffer to name for a weight of no bytes, outside the budget.
        let has_empty = weights.iter().any(|weight| weight.size == 0);
        let nowhere = has_empty.then(|| Buffer::allocate(gpu, 0, Placement::Host)).transpose()?;
        for (index, weight) in weights.iter().enumerate() {
            host_range(weight.data, weight.size)
                .map_err(|e| e.within(format_args!("weight {index}")))?;
        }
        let (numbers, pieces): (Vec<_>, Vec<_>) =
            rows::cut(weights, config, gpu.limits.max_allocation)?.into_iter().unzip();
        for weight in pieces {
            let parts = transfers.sources.pinned_parts(weight.data, weight.size);
            // With unified memory, shaders read pinned weights as fast as they would read a copy.
            let in_place = match &parts[..] {
                [] if weight.size == 0 => nowhere.clone().map(|buffer| (buffer, 0)),
                [(buffer, range)]
                    if range.end - range.start == weight.size
                        && gpu.has_unified_memory()
                        && buffer.is_owned()
                        && range.start.is_multiple_of(alignment) =>
                {
                    Some((buffer.clone(), range.start))
                }
                _ => None,
            };
            pinned.extend(parts.into_iter().map(|(buffer, _)| buffer));
            let fixed = |(buffer, offset)| Home::Fixed { buffer, offset, ready: Some(reached) };
            let home = in_place.map_or(Home::Ring, fixed);
            entries.push(Entry { weight, home, held: None, streams_after: None, requested: None });
        }

        for (index, buffer) in config.ring_buffers.iter().enumerate() {
            let checked = buffer.check_range(gpu, 0, 0, ash::vk::BufferUsageFlags::TRANSFER_DST);
            checked.map_err(|e| e.within(format_args!("ring buffer {index}")))?;
            let twice =
                config.ring_buffers[..index].iter().any(|earlier| earlier.raw() == buffer.raw());
            ensure!(!twice, InvalidArgument, "ring buffer {index} is in the list twice");
            ensure!(
                config.on_demand.is_empty() || buffer.handover_to_owner(0, buffer.size()).is_none(),
                InvalidArgument,
                "ring buffer {index} is exclusive, and on-demand weights need concurrent sharing"
            );
        }
        let layout = Layout::new(&Demand {
            given_ring: &config.ring_buffers.iter().map(Buffer::size).collect::<Vec<_>>(),
            sizes: &entries.iter().map(Entry::streamed_bytes).collect::<Vec<_>>(),
            numbers: &numbers,
            budget: config.budget,
            resident: !config.no_resident,
            ring_size: config.ring_size,
            alignment,
            largest_buffer: gpu.limits.max_allocation,
        })?;
        let allocate = |sizes: &[u64]| -> Result<Vec<_>> {
            let buffers =
                sizes.iter().map(|&size| Buffer::allocate(gpu, size, Placement::DeviceExact));
            buffers
                .collect::<Result<_>>()
                .map_err(|e| e.within("the stream's budget does not fit in GPU memory; lower it"))
        };
        let ring_buffers = if config.ring_buffers.is_empty() {
            allocate(&layout.ring_buffers)?
        } else {
            config.ring_buffers.clone()
        };
        let resident = allocate(&layout.resident_buffers)?;
        for (entry, home) in entries.iter_mut().zip(&layout.homes) {
            if let &Some((buffer, offset)) = home {
                entry.home = Home::Fixed { buffer: resident[buffer].clone(), offset, ready: None };
            }
        }
        for &index in &config.on_demand {
            let entry = &mut entries[numbers.partition_point(|&number| number < index)];
            entry.requested = matches!(entry.home, Home::Ring).then(RangeSet::new);
        }
        let mut kept = KeptInRam::new(&transfers.sources.ram, false);
        for &Entry { weight: Weight { data, size }, ref home, .. } in &entries {
            match home {
                Home::Ring => kept.add(data, size, 1)?,
                Home::Fixed { .. } => _ = kept.open_files(data, size),
            }
        }
        let streamed: Vec<_> =
            (0..entries.len()).filter(|&index| matches!(entries[index].home, Home::Ring)).collect();
        for (&earlier, &index) in streamed.iter().zip(streamed.iter().cycle().skip(1)) {
            entries[index].streams_after = Some(earlier);
        }
        let info = StreamInfo {
            budget: layout.budget,
            ring_bytes: layout.ring_buffers.iter().sum(),
            resident_bytes: layout.resident_buffers.iter().sum(),
            bytes_per_pass: entries.iter().map(Entry::streamed_bytes).sum(),
        };
        let state = State {
            ring: RingSpace::new(layout.ring_buffers, alignment),
            prefetches: Prefetches::new(entries.len(), info.ring_bytes, !config.no_wrap),
            entries,
            last_acquired: None,
            last_streamed: None,
            uploads: Uploads::new(transfers, pinned),
        };
        Ok(Self { ring_buffers, kept, numbers, info, state })
    }
}
