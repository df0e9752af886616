//! The Vulkan layer. It adds Sluice's queues to ggml's device, and leaves other programs' alone.

mod batch;
mod below;
mod buffers;
mod compute_queue;
mod entry;
mod evictables;
mod gpu;
mod hooks;
mod split_timer;
mod watch;

pub use buffers::VulkanBuffer;
pub use compute_queue::ComputeQueue;
pub use entry::{has_seen_ggml, refusal};
pub use evictables::{Evictable, from_spare_memory};
pub use gpu::Gpu;
pub use split_timer::SplitTimer;
pub use watch::{Watched, watch};
