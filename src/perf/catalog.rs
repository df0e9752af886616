//! The events that have names on this machine, and whether each can be counted.

use super::counter::{Claim, Counters, Scope};
use super::event::{Event, Generic, Machine, TIMER, TOTALS, generic_events, preset_names};

/// Where an event comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// The timer, or a total of Sluice's devices.
    Sluice,
    /// The processor, under the kernel's generic name or PAPI's.
    Hardware,
    /// The kernel.
    Software,
    /// The processor's caches, under the kernel's generic name.
    Cache,
    /// A PMU, under the kernel's or its vendor's name.
    Pmu,
    /// A tracepoint of the kernel's.
    Tracepoint,
}

/// An event that has a name.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EventInfo {
    /// Its name in a list of events.
    pub name: String,
    /// Where it comes from.
    pub kind: EventKind,
    /// Why this thread cannot count it, and the cure.
    pub unavailable: Option<String>,
}

fn obstacle(name: &str) -> Option<String> {
    let open = |event| Counters::open(&[event], Scope::Thread, Claim::Shared, None);
    let opened = Event::parse(name).and_then(open);
    opened.map_or_else(|cause| Some(cause.to_string()), |(_, mut opened)| opened.pop()?.err())
}

/// Every named event. Each is tried alone, but one tracepoint answers for its like.
pub fn list_events() -> Vec<EventInfo> {
    let machine = Machine::default();
    let own = TOTALS.iter().map(|&(name, _)| (name.to_owned(), EventKind::Sluice));
    let generic = generic_events().map(|event| {
        let kind = match event {
            Generic::Hardware(_) => EventKind::Hardware,
            Generic::Software(_) => EventKind::Software,
            Generic::Cache(_) => EventKind::Cache,
        };
        (event.to_string(), kind)
    });
    let of_pmus = machine.pmus().unwrap_or_default().into_iter().flat_map(|pmu| {
        let aliases = pmu.aliases().unwrap_or_default().into_iter();
        aliases.map(move |alias| (format!("{}/{alias}/", pmu.name), EventKind::Pmu))
    });
    let timer = EventInfo { name: TIMER.into(), kind: EventKind::Sluice, unavailable: None };
    let presets = preset_names().map(|name| (name, EventKind::Hardware));
    let tried = own.chain(generic).chain(presets).chain(of_pmus);
    let tried = tried.map(|(name, kind)| EventInfo { unavailable: obstacle(&name), name, kind });

    // There are hundreds, so they are listed only where the cores count at all, and not tried.
    let vendors = if obstacle("cycles").is_none() { machine.vendor_names() } else { Vec::new() };
    let vendors =
        vendors.into_iter().map(|name| EventInfo { name, kind: EventKind::Pmu, unavailable: None });

    // Closing a tracepoint takes tens of milliseconds, and there are thousands.
    let mut answers = [None, None];
    let tracepoints = machine.tracepoints().unwrap_or_default().into_iter();
    // These are the tracer's own records, which cannot be counted.
    let tracepoints = tracepoints.filter(|name| !name.starts_with("ftrace:")).map(|name| {
        let answer = &mut answers[usize::from(name.starts_with("syscalls:"))];
        let unavailable = answer.get_or_insert_with(|| obstacle(&name)).clone();
        EventInfo { name, kind: EventKind::Tracepoint, unavailable }
    });
    [timer].into_iter().chain(tried).chain(vendors).chain(tracepoints).collect()
}
