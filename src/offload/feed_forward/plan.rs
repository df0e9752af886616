//! Chooses a call's kernels, and how many of its tokens go through the workspace at a time.

use super::call::{Call, Part};
use super::sorted::Sorted;
use super::steps::Step;
use super::unsorted::Unsorted;
use super::workspace::{Arrays, Workspace};
use crate::cache::MOST_IDS_IN_DEMAND;
use crate::error::{ErrorKind, Result, error};
use crate::gpu::{Buffer, Placement};
use crate::offload::dispatches::most_bytes;

/// This much holds 512 tokens of a layer with 384 experts of width 7,168.
const MOST_WORKSPACE_BYTES: u64 = 512 << 20;
const LEAST_WORKSPACE_BYTES: u64 = 1 << 20;

enum Method {
    Unsorted(Unsorted),
    Sorted(Sorted),
}

pub(super) struct Plan {
    /// Of each part but the last.
    pub tokens: u64,
    /// Of one submission.
    pub most_products: u64,
    pub buffer: Buffer,
    workspace: Workspace,
    method: Method,
}

impl Method {
    fn new(call: &Call<'_>, tokens: u64) -> Self {
        let sorted = || Self::Sorted(Sorted::new(call, tokens));
        Unsorted::new(call, tokens).map_or_else(sorted, Self::Unsorted)
    }

    /// The sizes of its arrays, and the products of one submission.
    fn needs(&self) -> (Arrays<u64>, u64) {
        match *self {
            Self::Unsorted(Unsorted { sizes, most_products })
            | Self::Sorted(Sorted { sizes, most_products, .. }) => (sizes, most_products),
        }
    }
}

impl Plan {
    /// Grows the buffer that is `held`, as far as the GPU has room. Work keeps an outgrown one alive.
    pub fn new(call: &Call<'_>, held: &mut Option<Buffer>) -> Result<Self> {
        let (gpu, name) = (call.gpu, &call.layer.name);
        let limit = MOST_WORKSPACE_BYTES.min(gpu.limits.max_allocation);
        let mut tokens =
            call.batch.div_ceil(call.batch.div_ceil(MOST_IDS_IN_DEMAND / call.per_token));
        loop {
            let method = Method::new(call, tokens);
            let (sizes, most_products) = method.needs();
            // The sums are no smaller than these tokens' part of any operand.
            let (needed, can_bind) = (sizes.total(gpu), sizes.largest(gpu) <= most_bytes(gpu));
            let found = match held.clone().filter(|it| it.size() >= needed) {
                _ if !can_bind || needed > limit => {
                    Err(error!(Unsupported, "{needed} bytes are more than this device can bind"))
                }
                Some(buffer) => Ok(buffer),
                None => {
                    let size = needed.next_power_of_two().max(LEAST_WORKSPACE_BYTES).min(limit);
                    Buffer::allocate(gpu, size, Placement::DeviceExact)
                }
            };
            match found {
                Ok(buffer) => {
                    let workspace = sizes.bind(gpu, held.insert(buffer.clone()));
                    return Ok(Self { tokens, most_products, buffer, workspace, method });
                }
                Err(cause)
                    if tokens > 1
                        && matches!(
                            cause.kind(),
                            ErrorKind::OutOfMemory | ErrorKind::Unsupported
                        ) =>
                {
                    tokens = tokens.div_ceil(2)
                }
                Err(cause) => {
                    return Err(cause.within(format_args!("one token's scratch for {name}")));
                }
            }
        }
    }

    pub fn steps(&self, call: &Call<'_>, part: &Part) -> Result<Vec<Step>> {
        match &self.method {
            Method::Unsorted(_) => Unsorted::steps(call, part, &self.workspace),
            Method::Sorted(sorted) => sorted.steps(call, part, &self.workspace),
        }
    }
}
