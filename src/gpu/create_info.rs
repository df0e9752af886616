//! A `VkDeviceCreateInfo` that has all that a draft has, and all that Sluice wants.

use std::ffi::{CStr, c_char};

use ash::vk;

use super::QueueId;
use super::feature_chain::FeatureChain;
use super::features::Features;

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

/// The queues that `vkGetDeviceQueue` can give.
///
/// # Safety
/// `info` must be valid for `vkCreateDevice`.
pub(super) unsafe fn queues_of(info: &vk::DeviceCreateInfo<'_>) -> Vec<QueueId> {
    // SAFETY: the caller's contract.
    let requests = unsafe { elements(info.p_queue_create_infos, info.queue_create_info_count) };
    let plain = requests.iter().filter(|request| request.flags.is_empty());
    plain
        .flat_map(|r| {
            (0..r.queue_count).map(|index| QueueId { family: r.queue_family_index, index })
        })
        .collect()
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
                let known = requests
                    .iter()
                    .position(|r| r.queue_family_index == id.family && r.flags.is_empty());
                let at = known.unwrap_or_else(|| {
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
