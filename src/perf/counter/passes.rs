//! Splits events into sets that the CPU can count at once, so that none has to be scaled.

use super::{Claim, Counters, Scope};
use crate::error::Result;
use crate::perf::event::{Event, Machine, Pool};

/// The indices of `events` for each pass. There is always a first pass, which also has the events
/// that need no register and those that cannot be counted at all.
pub(in crate::perf) fn plan_passes(events: &[Event]) -> Result<Vec<Vec<usize>>> {
    let fit_together = |indices: &[usize]| -> Result<bool> {
        let events: Vec<_> = indices.iter().map(|&index| events[index].clone()).collect();
        let (counters, opened) = Counters::open(&events, Scope::Thread, Claim::Shared, None)?;
        // The groups are sorted by pool, and two of one pool would take turns.
        let take_turns = counters.groups.windows(2).any(|pair| pair[0].pool == pair[1].pool);
        Ok(opened.iter().all(Result::is_ok) && !take_turns)
    };
    let (mut passes, mut others) = (vec![Vec::new()], Vec::new());
    'events: for (index, event) in events.iter().enumerate() {
        if !needs_register(event) || !fit_together(&[index])? {
            others.push(index);
            continue;
        }
        for pass in &mut passes {
            if fit_together(&[&pass[..], &[index]].concat())? {
                pass.push(index);
                continue 'events;
            }
        }
        passes.push(vec![index]);
    }
    passes[0].extend(others);
    Ok(passes)
}

fn needs_register(event: &Event) -> bool {
    let parts = Machine::default().resolve(event).map(|recipe| recipe.parts).unwrap_or_default();
    parts.iter().any(|part| part.pool != Pool::Software || part.is_breakpoint())
}
