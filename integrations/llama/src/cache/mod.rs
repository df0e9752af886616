//! Serves a model's experts from Sluice's cache, without a wait on llama.cpp's thread.
//!
//! While the scheduler plans, the experts' matmuls are shown weights that seem to be on the GPU. So
//! it plans as for a resident model. While a split is computed, it is cut before each layer's experts.
//! There the router's ids go to the cache, the GPU waits for the slots, and the matmuls read those.

mod caches;
mod choice;
mod cuts;
mod gpu_cache;
mod layers;
mod pages;
mod planned;
mod proof;
mod report;
mod served;
mod store;

pub use caches::Caches;
pub use gpu_cache::can_be_served;
pub use layers::{ExpertLayer, find_layers, small_batch};
pub use planned::Planned;
pub use served::StandIns;
pub use store::padded_size;
