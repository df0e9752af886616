//! Tests of the Rust API on whichever Vulkan device the environment selects.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each test waits before its memory goes away"
)]

mod cache;
mod devices;
mod embedding;
mod experts;
mod feed_forward;
mod feed_forward_experts;
mod fetches;
mod host;
mod large;
#[allow(dead_code, reason = "shared with the layered tests")]
mod layers;
mod matmul;
mod ordering;
mod pinned;
mod products;
mod readback;
mod stream;
mod stream_orders;
mod stream_requests;
mod support;
mod transfer;
