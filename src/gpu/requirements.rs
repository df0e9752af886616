//! Builds a `VkDeviceCreateInfo` that has all that the host's draft has, and all that Sluice wants.

use std::ffi::{CStr, c_char};

use ash::vk;

use super::create_info::{elements, extensions_of, request_for};
use super::feature_chain::FeatureChain;
use super::features::Features;
use super::queue_choice::QueueId;

/// What to create a device with, so that Sluice can adopt it and run at its best.
pub struct Requirements {
    info: vk::DeviceCreateInfo<'static>,
    transfer_queues: Vec<QueueId>,
    /// What `info` points to.
    _storage:
        (FeatureChain, Vec<*const c_char>, Vec<vk::DeviceQueueCreateInfo<'static>>, Vec<Vec<f32>>),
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
