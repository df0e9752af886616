//! The sinks that the environment asks for.

use std::env;
use std::path::Path;

use super::Trace;
use super::sinks::Sinks;
use crate::error::{Result, ensure};
use crate::locks::locked;
use crate::settings::parse_switch;

/// Starts them unless that has been done. They last as long as the process.
pub(crate) fn start_from_environment() -> Result<()> {
    let mut started = locked(Sinks::get().from_environment.lock());
    if started.is_some() {
        return Ok(());
    }
    let path = env::var_os("SLUICE_TRACE").filter(|path| {
        let text = path.to_string_lossy();
        !text.trim().is_empty() && parse_switch(&text) != Ok(false)
    });
    let is_switch = path.as_ref().is_some_and(|path| parse_switch(&path.to_string_lossy()).is_ok());
    ensure!(!is_switch, InvalidArgument, "SLUICE_TRACE names a file, such as trace.json");
    let file = path.map(|path| Trace::to_file(Path::new(&path)));
    let file = file.transpose().map_err(|cause| cause.within("SLUICE_TRACE"))?;
    let traces = file.into_iter();
    #[cfg(feature = "itt")]
    let traces = traces.chain(super::itt::IttSink::if_collected().map(Trace::to_sink));
    *started = Some(traces.collect());
    Ok(())
}
