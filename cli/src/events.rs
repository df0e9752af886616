//! `sluice events`.

use std::io::Write;

use anyhow::{Result, ensure};
use sluice::EventInfo;

#[derive(clap::Args)]
pub struct Options {
    /// Show only the names that have this in them
    filter: Option<String>,
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let filter = options.filter.as_deref().unwrap_or_default().trim().to_lowercase();
    let mut events = sluice::list_events();
    events.retain(|event| event.name.to_lowercase().contains(&filter));
    ensure!(
        !events.is_empty(),
        "no event has {filter:?} in its name; tracepoints are only listed if /sys/kernel/tracing can be read"
    );
    write_list(&events, out)
}

/// Groups the events by their reason, so that each is given once.
fn write_list(events: &[EventInfo], out: &mut impl Write) -> Result<()> {
    let mut reasons = vec![&None];
    for EventInfo { unavailable, .. } in events {
        reasons.extend((!reasons.contains(&unavailable)).then_some(unavailable));
    }
    for reason in reasons {
        let mut alike = events.iter().filter(|event| event.unavailable == *reason).peekable();
        match reason {
            None if alike.peek().is_none() => {}
            None => writeln!(out, "Can be counted")?,
            Some(reason) => writeln!(out, "Cannot be counted: {reason}")?,
        }
        for EventInfo { name, kind, .. } in alike {
            writeln!(out, "  {name:<39} {}", format!("{kind:?}").to_lowercase())?;
        }
    }
    Ok(())
}
