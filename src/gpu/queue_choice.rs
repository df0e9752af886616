//! Which queue computes and which one transfers: pure functions of a device's queue families.

use std::fmt;
use std::str::FromStr;

use ash::vk::QueueFlags;

use crate::error::{Error, Result, error};
use crate::settings::parse_switch;

/// One of a device's queue families.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueFamily {
    /// What its queues can do.
    pub flags: QueueFlags,
    /// How many queues it has.
    pub count: u32,
    /// The width of its timestamps, or 0 if it has none.
    pub timestamp_bits: u32,
}

/// A queue, by its family and its index there. It may have creation flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueId {
    /// The family's index.
    pub family: u32,
    /// The queue's index in its family.
    pub index: u32,
}

/// The kinds of queue that can carry transfers, the most preferred first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransferQueue {
    /// A transfer-only family: a DMA engine.
    Dedicated,
    /// A graphics or compute family other than the one that computes.
    OtherFamily,
    /// A second queue of the family that computes.
    SameFamily,
    /// The compute queue itself.
    Compute,
}

impl TransferQueue {
    const ALL: [Self; 4] = [Self::Dedicated, Self::OtherFamily, Self::SameFamily, Self::Compute];

    /// Why this kind is chosen when it is the best that a device has.
    pub(crate) fn reason(self) -> &'static str {
        match self {
            Self::Dedicated => "a transfer-only family copies while the GPU computes",
            Self::OtherFamily => "there is no transfer-only family, so another family is used",
            Self::SameFamily => "there is no other family, so a second compute queue is used",
            Self::Compute => "there is only one queue, so GPU copies and compute take turns",
        }
    }
}

impl fmt::Display for TransferQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Dedicated => "dedicated",
            Self::OtherFamily => "other-family",
            Self::SameFamily => "same-family",
            Self::Compute => "compute",
        })
    }
}

impl FromStr for TransferQueue {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase().replace(['_', ' '], "-");
        let off = (parse_switch(text) == Ok(false)).then_some(Self::Compute);
        off.or(Self::ALL.into_iter().find(|kind| kind.to_string() == name)).ok_or_else(|| {
            error!(
                InvalidArgument,
                "{text:?} is not a kind of queue; use dedicated, other-family, same-family or compute"
            )
        })
    }
}

/// A family without graphics is preferred: its work does not hold up the desktop.
pub(crate) fn compute_queue(families: &[QueueFamily]) -> Option<QueueId> {
    let (family, _) = (0..)
        .zip(families)
        .filter(|(_, f)| f.count > 0 && f.flags.contains(QueueFlags::COMPUTE))
        .min_by_key(|(_, f)| f.flags.contains(QueueFlags::GRAPHICS))?;
    Some(QueueId { family, index: 0 })
}

fn kind_of(families: &[QueueFamily], compute: QueueId, queue: QueueId) -> Option<TransferQueue> {
    // Video and optical flow families carry the transfer bit too, but are no DMA engines.
    let flags = families.get(queue.family as usize)?.flags
        & !(QueueFlags::SPARSE_BINDING | QueueFlags::PROTECTED);
    if queue.family == compute.family {
        Some(if queue == compute { TransferQueue::Compute } else { TransferQueue::SameFamily })
    } else if flags.intersects(QueueFlags::GRAPHICS | QueueFlags::COMPUTE) {
        Some(TransferQueue::OtherFamily)
    } else {
        (flags == QueueFlags::TRANSFER).then_some(TransferQueue::Dedicated)
    }
}

/// The first of `offered` of each kind, the best kind first. The last is `compute` itself.
pub(crate) fn transfer_candidates(
    families: &[QueueFamily],
    compute: QueueId,
    offered: &[QueueId],
) -> Vec<(TransferQueue, QueueId)> {
    let first = |kind| {
        let mut queues = offered.iter().copied().chain([compute]);
        Some((kind, queues.find(|&queue| kind_of(families, compute, queue) == Some(kind))?))
    };
    TransferQueue::ALL.into_iter().filter_map(first).collect()
}

/// Another of `offered` in the family of the dedicated candidate, with which the expert cache shares
/// large copies.
pub(crate) fn second_dedicated(
    candidates: &[(TransferQueue, QueueId)],
    offered: &[QueueId],
) -> Option<QueueId> {
    let &(_, first) = candidates.first().filter(|(kind, _)| *kind == TransferQueue::Dedicated)?;
    offered.iter().copied().find(|queue| queue.family == first.family && *queue != first)
}

/// A queue of each kind for transfers, where possible one that the host has not `taken`. A second
/// dedicated one comes last, if there is one to spare.
///
/// On NVIDIA's GPUs, merely having a graphics queue slows some compute kernels by a fifth. So beside
/// a dedicated queue, one is only wanted if its kind is `asked` for.
pub(crate) fn wanted_queues(
    families: &[QueueFamily],
    compute: QueueId,
    taken: &[QueueId],
    asked: Option<TransferQueue>,
) -> Vec<QueueId> {
    let of_family =
        |(family, f): (u32, &QueueFamily)| (0..f.count).map(move |index| QueueId { family, index });
    let mut all: Vec<_> = (0..).zip(families).flat_map(of_family).collect();
    all.sort_by_key(|queue| taken.contains(queue));
    let candidates = transfer_candidates(families, compute, &all);
    let draws =
        |queue: QueueId| families[queue.family as usize].flags.contains(QueueFlags::GRAPHICS);
    let is_wanted = |&&(kind, queue): &&(TransferQueue, QueueId)| match kind {
        TransferQueue::OtherFamily if draws(queue) => {
            asked == Some(kind) || candidates[0].0 != TransferQueue::Dedicated
        }
        _ => queue != compute,
    };
    let second = second_dedicated(&candidates, &all).filter(|queue| !taken.contains(queue));
    candidates.iter().filter(is_wanted).map(|&(_, queue)| queue).chain(second).collect()
}

#[cfg(test)]
mod tests {
    use super::TransferQueue::*;
    use super::*;

    const UNIVERSAL: u32 = 0xf;
    const COMPUTE: u32 = 0xe;
    const DMA: u32 = 0xc;
    const SPARSE: u32 = 0x8;
    const DECODE: u32 = 0x20;
    const FLOW: u32 = 0x100;

    /// The compute family, and each candidate as (kind, family, index).
    fn choice(layout: &[(u32, u32)]) -> (u32, Vec<(TransferQueue, u32, u32)>) {
        choice_when(None, layout)
    }

    fn choice_when(
        asked: Option<TransferQueue>,
        layout: &[(u32, u32)],
    ) -> (u32, Vec<(TransferQueue, u32, u32)>) {
        let family = |&(flags, count)| QueueFamily {
            flags: QueueFlags::from_raw(flags),
            count,
            timestamp_bits: 0,
        };
        let families: Vec<_> = layout.iter().map(family).collect();
        let compute = compute_queue(&families).unwrap();
        let candidates =
            transfer_candidates(&families, compute, &wanted_queues(&families, compute, &[], asked));
        (compute.family, candidates.into_iter().map(|(k, q)| (k, q.family, q.index)).collect())
    }

    #[test]
    fn nvidia_gets_a_graphics_queue_only_on_request() {
        let layout = [(UNIVERSAL, 16), (DMA, 2), (COMPUTE, 8), (DMA | DECODE, 7), (DMA | FLOW, 1)];
        let all = vec![(Dedicated, 1, 0), (OtherFamily, 0, 0), (SameFamily, 2, 1), (Compute, 2, 0)];
        assert_eq!(choice_when(Some(OtherFamily), &layout), (2, all));
        let without_graphics = vec![(Dedicated, 1, 0), (SameFamily, 2, 1), (Compute, 2, 0)];
        assert_eq!(choice(&layout), (2, without_graphics));
    }

    #[test]
    fn video_families_are_never_chosen() {
        let layout = [(DMA | DECODE, 1), (DMA | FLOW, 1), (UNIVERSAL, 1)];
        assert_eq!(choice(&layout), (2, vec![(Compute, 2, 0)]));
    }

    #[test]
    fn amd_rdna_with_radv() {
        let mut layout = vec![(UNIVERSAL, 1), (COMPUTE, 4), (DECODE, 1), (SPARSE, 1)];
        let all = vec![(OtherFamily, 0, 0), (SameFamily, 1, 1), (Compute, 1, 0)];
        assert_eq!(choice(&layout), (1, all));
        layout.insert(3, (DMA, 2));
        assert_eq!(choice(&layout).1[0], (Dedicated, 3, 0));
    }

    #[test]
    fn amd_gcn_with_radv_and_with_amds_driver() {
        assert_eq!(choice(&[(0x7, 1), (0x6, 4), (SPARSE, 1)]).1[0], (OtherFamily, 0, 0));
        assert_eq!(choice(&[(0x7, 1), (0x6, 4), (0x4, 1), (SPARSE, 1)]).1[0], (Dedicated, 2, 0));
        assert_eq!(choice(&[(UNIVERSAL, 1), (COMPUTE, 2), (DMA, 2)]).1[0], (Dedicated, 2, 0));
    }

    #[test]
    fn intel_with_i915_and_with_xe() {
        assert_eq!(choice(&[(UNIVERSAL, 1), (DECODE, 2)]), (0, vec![(Compute, 0, 0)]));
        let xe = choice(&[(UNIVERSAL, 1), (COMPUTE, 1), (0x4, 1)]);
        assert_eq!(xe, (1, vec![(Dedicated, 2, 0), (Compute, 1, 0)]));
    }

    #[test]
    fn lavapipe_and_one_family_of_two() {
        assert_eq!(choice(&[(0x7, 1)]), (0, vec![(Compute, 0, 0)]));
        assert_eq!(choice(&[(0x7, 2)]), (0, vec![(SameFamily, 0, 1), (Compute, 0, 0)]));
    }

    #[test]
    fn a_queue_is_shared_with_the_host_only_if_its_family_has_no_other() {
        let families = [(UNIVERSAL, 1), (DMA, 2), (COMPUTE, 1)].map(|(flags, count)| QueueFamily {
            flags: QueueFlags::from_raw(flags),
            count,
            timestamp_bits: 0,
        });
        let queue = |family, index| QueueId { family, index };
        let taken = [queue(0, 0), queue(1, 0), queue(2, 0)];
        assert_eq!(wanted_queues(&families, queue(0, 0), &taken, None), [queue(1, 1), queue(2, 0)]);
        let with_both = [queue(1, 0), queue(2, 0), queue(1, 1)];
        assert_eq!(wanted_queues(&families, queue(0, 0), &taken[..1], None), with_both);
    }

    #[test]
    fn names_as_typed() {
        assert_eq!(" Other_Family".parse(), Ok(OtherFamily));
        assert_eq!("OFF".parse(), Ok(Compute));
        assert!("dma".parse::<TransferQueue>().unwrap_err().to_string().contains("\"dma\""));
    }
}
