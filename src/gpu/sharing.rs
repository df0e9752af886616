//! Which queue families may use a buffer, and the barriers that hand an exclusive one over.

use ash::vk;

#[derive(Clone, Debug)]
pub(crate) enum Sharing {
    /// Every family of the device.
    All,
    Concurrent(Vec<u32>),
    /// The host's family owns it, and lends ranges to the family that transfers.
    Exclusive {
        owner: u32,
        borrower: u32,
    },
}

/// One range's move between families. Both record it: the first releases, the second acquires.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Handover {
    pub buffer: vk::Buffer,
    pub offset: u64,
    pub size: u64,
    pub from: u32,
    pub to: u32,
}

impl Sharing {
    /// Whether `family` can use the buffer as it is.
    pub fn is_open_to(&self, family: u32) -> bool {
        match self {
            Self::All => true,
            Self::Concurrent(families) => families.contains(&family),
            Self::Exclusive { owner, .. } => *owner == family,
        }
    }

    /// Whether `family` may carry its uploads and downloads.
    pub fn transfers_on(&self, family: u32) -> bool {
        match self {
            // The host's half of a handover names this family, so it can never change.
            Self::Exclusive { borrower, .. } => *borrower == family,
            _ => self.is_open_to(family),
        }
    }
}

impl Handover {
    pub fn reversed(self) -> Self {
        Self { from: self.to, to: self.from, ..self }
    }

    /// Records the half that belongs to `family`.
    ///
    /// # Safety
    /// `commands` must be recording, for that family, and the range must be inside its buffer.
    pub unsafe fn record(self, device: &ash::Device, commands: vk::CommandBuffer, family: u32) {
        let barrier = vk::BufferMemoryBarrier::default()
            .buffer(self.buffer)
            .offset(self.offset)
            .size(self.size)
            .src_queue_family_index(self.from)
            .dst_queue_family_index(self.to);
        let barrier = if family == self.from {
            barrier.src_access_mask(vk::AccessFlags::MEMORY_WRITE)
        } else {
            barrier.dst_access_mask(vk::AccessFlags::MEMORY_READ | vk::AccessFlags::MEMORY_WRITE)
        };
        let all = vk::PipelineStageFlags::ALL_COMMANDS;
        // SAFETY: the caller's contract.
        unsafe {
            device.cmd_pipeline_barrier(
                commands,
                all,
                all,
                Default::default(),
                &[],
                &[barrier],
                &[],
            )
        };
    }
}
