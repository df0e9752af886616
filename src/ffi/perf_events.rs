//! The list of events.

use std::ffi::{CString, c_char};

use super::pointers::{Versioned, borrow, c_string, destroy, out, write_versioned};
use super::status::{guard, sluice_status};
use crate::error::error;
use crate::{EventInfo, EventKind};

/// The timer, or a total of Sluice's devices.
pub const SLUICE_EVENT_SLUICE: u32 = 1;
/// An event of the processor's, under the kernel's generic name or PAPI's.
pub const SLUICE_EVENT_HARDWARE: u32 = 2;
/// An event of the kernel's.
pub const SLUICE_EVENT_SOFTWARE: u32 = 3;
/// An event of the processor's caches, under the kernel's generic name.
pub const SLUICE_EVENT_CACHE: u32 = 4;
/// An event under a name that its PMU or its vendor gives it.
pub const SLUICE_EVENT_PMU: u32 = 5;
/// A tracepoint of the kernel's.
pub const SLUICE_EVENT_TRACEPOINT: u32 = 6;

/// The events that have names on this machine.
pub struct sluice_event_list(Vec<(EventKind, CString, Option<CString>)>);

/// An event. Its strings live as long as the list.
#[repr(C)]
pub struct sluice_event_info {
    pub struct_size: u32,
    /// One of `SLUICE_EVENT_...`.
    pub kind: u32,
    pub name: *const c_char,
    /// Why it cannot be counted, and the cure, or NULL if it can.
    pub unavailable: *const c_char,
}

// SAFETY: integers and pointers, after the size.
unsafe impl Versioned for sluice_event_info {}

/// Lists the events, tries them, and gives their number in `count`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_event_list_create(
    list: *mut *mut sluice_event_list,
    count: *mut u32,
) -> sluice_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (list, count) = unsafe { (out(list, "list")?, out(count, "count")?) };
        let in_c = |EventInfo { name, kind, unavailable }| {
            (kind, c_string(&name), unavailable.as_deref().map(c_string))
        };
        let events: Vec<_> = crate::list_events().into_iter().map(in_c).collect();
        count.set(events.len() as u32)?;
        list.set_handle(sluice_event_list(events))
    })
}

/// Describes the event at `index`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_event_list_get(
    list: *const sluice_event_list,
    index: u32,
    info: *mut sluice_event_info,
) -> sluice_status {
    guard(|| {
        // SAFETY: the header's contract.
        let events = &unsafe { borrow(list, "list") }?.0;
        let (kind, name, unavailable) = events.get(index as usize).ok_or_else(|| {
            error!(InvalidArgument, "there is no event {index}; the list has {}", events.len())
        })?;
        let found = sluice_event_info {
            struct_size: 0,
            kind: match kind {
                EventKind::Sluice => SLUICE_EVENT_SLUICE,
                EventKind::Hardware => SLUICE_EVENT_HARDWARE,
                EventKind::Software => SLUICE_EVENT_SOFTWARE,
                EventKind::Cache => SLUICE_EVENT_CACHE,
                EventKind::Pmu => SLUICE_EVENT_PMU,
                EventKind::Tracepoint => SLUICE_EVENT_TRACEPOINT,
            },
            name: name.as_ptr(),
            unavailable: unavailable.as_ref().map_or(std::ptr::null(), |text| text.as_ptr()),
        };
        // SAFETY: the header's contract.
        unsafe { write_versioned(info, "info", found) }
    })
}

/// Frees the list and its strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sluice_event_list_destroy(list: *mut sluice_event_list) {
    // SAFETY: the header's contract.
    unsafe { destroy(list, |_| {}) }
}
