//! Reads the extensions and the queues that a `VkDeviceCreateInfo` asks for.

use std::collections::BTreeMap;
use std::ffi::CStr;

use ash::vk;

use super::queue_choice::{QueueFamily, QueueId};

/// # Safety
/// `pointer` must be valid for `count` elements, unless there are none.
pub(super) unsafe fn elements<'a, T>(pointer: *const T, count: u32) -> &'a [T] {
    if count == 0 || pointer.is_null() {
        return &[];
    }
    // SAFETY: the caller's contract.
    unsafe { std::slice::from_raw_parts(pointer, count as usize) }
}

/// # Safety
/// `info` must be valid for `vkCreateDevice`.
pub(super) unsafe fn extensions_of<'a>(info: &'a vk::DeviceCreateInfo<'_>) -> Vec<&'a CStr> {
    // SAFETY: the caller's contract.
    unsafe {
        elements(info.pp_enabled_extension_names, info.enabled_extension_count)
            .iter()
            .map(|&name| CStr::from_ptr(name))
            .collect()
    }
}

/// A family's queues can be requested once for each set of creation flags, and each request counts
/// from 0. A [`QueueId`] means the request without flags, or else the first that is not protected.
pub(super) fn request_for(
    requests: &[vk::DeviceQueueCreateInfo<'_>],
    family: u32,
) -> Option<usize> {
    let is_usable = |&at: &usize| {
        requests[at].queue_family_index == family
            && !requests[at].flags.contains(vk::DeviceQueueCreateFlags::PROTECTED)
    };
    (0..requests.len()).filter(is_usable).min_by_key(|&at| !requests[at].flags.is_empty())
}

/// The queues that a [`QueueId`] can name, each with its creation flags.
///
/// # Safety
/// `info` must be valid for `vkCreateDevice`.
pub(super) unsafe fn queues_of(info: &vk::DeviceCreateInfo<'_>) -> CreatedQueues {
    // SAFETY: the caller's contract.
    let requests = unsafe { elements(info.p_queue_create_infos, info.queue_create_info_count) };
    let mut created = CreatedQueues::default();
    for (at, request) in requests.iter().enumerate() {
        let family = request.queue_family_index;
        if request_for(requests, family) == Some(at) {
            created.ids.extend((0..request.queue_count).map(|index| QueueId { family, index }));
            created.flags.insert(family, request.flags);
        } else {
            *created.out_of_reach.entry(family).or_default() += request.queue_count;
        }
    }
    created
}

/// The queues of a device, or of a draft for one.
#[derive(Default)]
pub(super) struct CreatedQueues {
    pub ids: Vec<QueueId>,
    /// By family, the flags that `vkGetDeviceQueue2` must be given.
    pub flags: BTreeMap<u32, vk::DeviceQueueCreateFlags>,
    /// By family, how many queues the other requests take.
    out_of_reach: BTreeMap<u32, u32>,
}

impl CreatedQueues {
    /// The families, less the queues that no [`QueueId`] can name.
    pub fn within_reach(&self, families: &[QueueFamily]) -> Vec<QueueFamily> {
        let reduce = |(index, family): (u32, &QueueFamily)| {
            let taken = self.out_of_reach.get(&index).copied().unwrap_or(0);
            QueueFamily { count: family.count.saturating_sub(taken), ..*family }
        };
        (0..).zip(families).map(reduce).collect()
    }
}
