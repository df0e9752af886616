//! The sinks that the environment asks for.

use std::env;

use super::Trace;
use super::sinks::Sinks;
use crate::error::Result;
use crate::locks::locked;
use crate::settings::parse_output_path;

/// Starts them unless that has been done. They last as long as the process.
pub(crate) fn start_from_environment() -> Result<()> {
    let mut started = locked(Sinks::get().from_environment.lock());
    if started.is_some() {
        return Ok(());
    }
    let file = parse_output_path(&env::var_os("SLUICE_TRACE").unwrap_or_default())
        .and_then(|path| path.as_deref().map(Trace::to_file).transpose())
        .map_err(|cause| cause.within("SLUICE_TRACE"))?;
    let traces = file.into_iter();
    #[cfg(feature = "itt")]
    let traces = traces.chain(super::itt::IttSink::if_collected().map(Trace::to_sink));
    *started = Some(traces.collect());
    Ok(())
}
