//! A preloaded plug-in for ggml and a Vulkan layer, in one library. `docs/llama.md` says how they
//! work together.

#![deny(clippy::unwrap_used)]
#![cfg_attr(test, allow(clippy::unwrap_used, reason = "a failed unwrap fails the test"))]

mod budget;
mod cache;
mod chosen;
mod context;
mod device;
mod failure;
mod found;
mod ggml;
mod idle;
mod layer;
mod mapped;
mod messages;
mod pass;
mod placement;
mod plan;
mod proof;
mod report;
mod ring;
mod scheduler;
mod settings;
mod uploader;
mod uploads;
mod work;

ggml::export_scheduler_functions!(scheduler::Scheduler);
ggml::export_model_loader!(|load| placement::prepare_load(load, cache::can_be_served));
