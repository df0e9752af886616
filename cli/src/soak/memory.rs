//! Host memory of both kinds, and the random bytes that everything is sent from.

use std::time::Duration;
use std::{fmt, slice};

use anyhow::{Context, Result};
use fastrand::Rng;
use memmap2::{MmapMut, MmapRaw};
use sluice::{Device, Pinned, Point, Region};

pub enum HostMemory {
    Ordinary(MmapRaw),
    Pinned(Pinned),
}

impl HostMemory {
    /// Every page is written, so that none becomes resident later and looks like a leak.
    pub fn new(device: &Device, pinned: bool, size: usize) -> Result<Self> {
        let memory = if pinned {
            Self::Pinned(device.allocate_pinned(size as u64)?)
        } else {
            Self::Ordinary(MmapMut::map_anon(size).context("cannot allocate host memory")?.into())
        };
        // SAFETY: the memory is new, and has this size.
        unsafe { memory.at(0).write_bytes(0xee, size) };
        Ok(memory)
    }

    pub fn at(&self, offset: usize) -> *mut u8 {
        match self {
            Self::Ordinary(mapping) => mapping.as_mut_ptr().wrapping_add(offset),
            Self::Pinned(pinned) => pinned.data().wrapping_add(offset),
        }
    }
}

impl fmt::Display for HostMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ordinary(_) => "ordinary memory",
            Self::Pinned(_) => "pinned memory",
        })
    }
}

/// Fills all of Sluice's staging memory. Its far end is used only in a burst, which may come late.
pub fn make_staging_resident(device: &Device) -> Result<()> {
    const SIZE: usize = 1 << 20;
    let buffer = device.create_buffer(SIZE as u64)?;
    let mut bytes = vec![0; (device.info().staging_size as usize).next_multiple_of(SIZE)];
    device.write(&buffer, 0, &bytes[..SIZE], Point::REACHED)?;
    let region = |chunk: &mut [u8]| Region {
        buffer: &buffer,
        offset: 0,
        host: chunk.as_mut_ptr(),
        size: SIZE as u64,
    };
    let regions: Vec<_> = bytes.chunks_exact_mut(SIZE).map(region).collect();
    // SAFETY: `bytes` outlives the wait, which also on failure ends after the last access.
    let done = unsafe { device.download(&regions, Point::REACHED) }?;
    Ok(device.wait(done, Duration::MAX)?)
}

/// Random bytes that never change. Each excerpt starts somewhere else, so stale data is wrong data.
pub struct Pool {
    halves: [HostMemory; 2],
    half_size: usize,
}

/// A range of the pool.
#[derive(Clone, Copy)]
pub struct Excerpt {
    half: usize,
    start: usize,
    pub size: usize,
}

impl Pool {
    pub fn new(device: &Device, half_size: usize, rng: &mut Rng) -> Result<Self> {
        let mut half = |pinned| -> Result<_> {
            let memory = HostMemory::new(device, pinned, half_size)?;
            // SAFETY: the memory is initialized, has this size, and is not shared yet.
            rng.fill(unsafe { slice::from_raw_parts_mut(memory.at(0), half_size) });
            Ok(memory)
        };
        Ok(Self { halves: [half(false)?, half(true)?], half_size })
    }

    /// The start is odd, which also keeps a stream from using pinned bytes where they are.
    pub fn pick(&self, size: usize, rng: &mut Rng) -> Excerpt {
        Excerpt { half: rng.usize(..2), start: rng.usize(..self.half_size - size) | 1, size }
    }

    pub fn memory(&self, excerpt: Excerpt) -> &HostMemory {
        &self.halves[excerpt.half]
    }

    pub fn bytes(&self, excerpt: Excerpt) -> &[u8] {
        // SAFETY: `pick` kept the range inside, nothing writes there, and the device is dropped
        // only after the pool's last use.
        unsafe { slice::from_raw_parts(self.memory(excerpt).at(excerpt.start), excerpt.size) }
    }
}
