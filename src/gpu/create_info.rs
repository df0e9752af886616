//! A `VkDeviceCreateInfo` that has all that a draft has, and all that Sluice wants.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};

use ash::vk;

use super::feature_chain::FeatureChain;
use super::features::Features;
use super::queue_choice::{QueueFamily, QueueId};

/// What to create a device with, so that Sluice can adopt it and run at its best.
pub struct Requirements {
    info: vk::DeviceCreateInfo<'static>,
    transfer_queues: Vec<QueueId>,
    /// What `info` points to.
    _storage:
        (FeatureChain, Vec<*const c_char>, Vec<vk::DeviceQueueCreateInfo<'static>>, Vec<Vec<f32>>),
}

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
fn request_for(requests: &[vk::DeviceQueueCreateInfo<'_>], family: u32) -> Option<usize> {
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

impl Requirements {
    /// # Safety
    /// `draft` must be valid, its chain writable, and all that it points to must outlive the result.
    pub(super) unsafe fn new(
        draft: &vk::DeviceCreateInfo<'_>,
        features: &Features,
        compute: QueueId,
        transfer_queues: Vec<QueueId>,
    ) -> Self {
        // SAFETY: the caller's contract, for each read and write through the draft.
        unsafe {
            let mut chain = FeatureChain::new(draft.p_next.cast_mut());
            features.flags().into_iter().for_each(|flag| chain.set(flag));

            let mut names = extensions_of(draft);
            let missing: Vec<_> =
                features.extensions().into_iter().filter(|name| !names.contains(name)).collect();
            names.extend(missing);
            let names: Vec<_> = names.into_iter().map(CStr::as_ptr).collect();

            let drafted = draft.p_queue_create_infos.cast::<vk::DeviceQueueCreateInfo<'static>>();
            let mut requests = elements(drafted, draft.queue_create_info_count).to_vec();
            let mut priorities = Vec::new();
            for id in transfer_queues.iter().chain([&compute]) {
                let at = request_for(&requests, id.family).unwrap_or_else(|| {
                    requests
                        .push(vk::DeviceQueueCreateInfo::default().queue_family_index(id.family));
                    requests.len() - 1
                });
                let request = &mut requests[at];
                let mut list = elements(request.p_queue_priorities, request.queue_count).to_vec();
                list.resize(list.len().max(id.index as usize + 1), 1.0);
                (request.queue_count, request.p_queue_priorities) =
                    (list.len() as u32, list.as_ptr());
                priorities.push(list);
            }

            let info = vk::DeviceCreateInfo {
                p_next: chain.head(),
                flags: draft.flags,
                queue_create_info_count: requests.len() as u32,
                p_queue_create_infos: requests.as_ptr(),
                enabled_extension_count: names.len() as u32,
                pp_enabled_extension_names: names.as_ptr(),
                p_enabled_features: draft.p_enabled_features,
                ..Default::default()
            };
            Self { info, transfer_queues, _storage: (chain, names, requests, priorities) }
        }
    }

    /// To pass to `vkCreateDevice`, or to read the wanted extensions, features and queues from.
    pub fn create_info(&self) -> &vk::DeviceCreateInfo<'_> {
        &self.info
    }

    /// The queues to offer Sluice for transfers, the best first.
    pub fn transfer_queues(&self) -> &[QueueId] {
        &self.transfer_queues
    }
}
