//! From a user's list to the events that a handle counts.

use super::event::{Event, SETS, Target, split_list, squashed};
use super::rates;
use crate::error::{Result, ensure};

/// The members of the set that `item` names, each with its modifiers, or else `item` itself.
fn members_of(item: &str) -> Vec<String> {
    let (name, modes) = item.split_at(item.find(':').unwrap_or(item.len()));
    match SETS.iter().find(|(set, _)| *set == squashed(name)) {
        Some((_, members)) => members.iter().map(|member| format!("{member}{modes}")).collect(),
        None => rates::terms_of(item),
    }
}

/// Each event once, without the timer. `None` gives the default set.
pub(super) fn parse_events(list: Option<&str>) -> Result<Vec<Event>> {
    let items = split_list(&rates::without_slashes(list.unwrap_or("default")))?;
    let mut events: Vec<Event> = Vec::new();
    for name in items.iter().flat_map(|item| members_of(item)) {
        let event = Event::parse(&name)?;
        if event.target != Target::Timer && !events.contains(&event) {
            events.push(event);
        }
    }
    for (index, label) in
        events.iter().enumerate().filter_map(|(i, e)| Some((i, e.label.as_ref()?)))
    {
        let is_alias = Event::parse(label)
            .is_ok_and(|event| matches!(event.target, Target::Alias(_) | Target::Raw(_)));
        let is_free =
            is_alias && events[..index].iter().all(|earlier| earlier.label.as_ref() != Some(label));
        ensure!(is_free, InvalidArgument, "the name {label} is another event's; choose another");
    }
    Ok(events)
}
