//! Files as sources of weights. The program replaces some of the C library's calls, to stand in for
//! a disk that is slow or fails, and for a machine that runs out of memory.

#![allow(clippy::undocumented_unsafe_blocks, reason = "it waits before its memory goes away")]
#![allow(dead_code, reason = "the modules are shared with the other tests")]

#[path = "../gpu/cache.rs"]
mod cache;
#[path = "../gpu/products.rs"]
mod products;
#[path = "../gpu/support.rs"]
mod support;

mod disk;
mod failures;
mod memory;
mod ram;
mod reads;
mod users;
