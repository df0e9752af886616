//! A sink for VTune, through Intel's ITT. ITT stamps each call itself, so GPU spans are left out.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::sync::{Arc, Mutex};

use ittapi_sys as itt;

use super::{Sample, Sink, Span, SpanKind};
use crate::locks::locked;

const DOMAIN: &CStr = c"sluice";

pub(super) struct IttSink {
    domain: *mut itt::__itt_domain,
    counters: Mutex<HashMap<CString, itt::__itt_counter>>,
}

// SAFETY: ITT's objects live as long as the process, and any thread may use them.
unsafe impl Send for IttSink {}
// SAFETY: as above.
unsafe impl Sync for IttSink {}

/// Calls a function of ITT's if the collector has it.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: only the first call, under the start-up lock, changes the pointers, and the arguments are ITT's
        // own objects, or outlive the call.
        unsafe { { itt::$function }.map(|function| function($($argument),*)) }
    };
}

fn task(id: u64) -> itt::__itt_id {
    itt::__itt_id { d1: id, d2: 0, d3: 0 }
}

impl IttSink {
    /// A sink, if the program runs under a collector.
    pub fn if_collected() -> Option<Arc<dyn Sink>> {
        // VTune sets this for the program that it starts.
        std::env::var_os("INTEL_LIBITTNOTIFY64")?;
        // The first call of most kinds loads the collector, but making a domain does not.
        call!(__itt_get_timestamp_ptr__3_0());
        // SAFETY: the call above has set the pointers for good.
        unsafe { itt::__itt_task_begin_overlapped_ptr__3_0 }?;
        let domain =
            call!(__itt_domain_create_ptr__3_0(DOMAIN.as_ptr())).filter(|d| !d.is_null())?;
        Some(Arc::new(Self { domain, counters: Mutex::default() }))
    }

    fn is_enabled(&self) -> bool {
        // SAFETY: the domain lives as long as the process. The collector may change the flags.
        unsafe { (&raw const (*self.domain).flags).read_volatile() != 0 }
    }
}

impl Sink for IttSink {
    fn begin(&self, span: &Span<'_>) {
        if self.is_enabled() {
            let name = call!(__itt_string_handle_create_ptr__3_0(span.name.as_ptr()));
            let (name, id) = (name.unwrap_or_default(), task(span.id));
            call!(__itt_task_begin_overlapped_ptr__3_0(self.domain, id, task(0), name));
        }
    }

    fn end(&self, span: &Span<'_>) {
        if span.kind != SpanKind::Gpu && self.is_enabled() {
            call!(__itt_task_end_overlapped_ptr__3_0(self.domain, task(span.id)));
        }
    }

    fn sample(&self, sample: &Sample<'_>) {
        let name = [sample.region.to_bytes(), sample.counter.to_bytes()].join(&b' ');
        let name = CString::new(name).unwrap_or_default();
        let counter = *locked(self.counters.lock()).entry(name).or_insert_with_key(|name| {
            let kind = itt::__itt_metadata_type___itt_metadata_double;
            call!(__itt_counter_create_typed_ptr__3_0(name.as_ptr(), DOMAIN.as_ptr(), kind))
                .unwrap_or_default()
        });
        let mut value = sample.value;
        if !counter.is_null() && self.is_enabled() {
            call!(__itt_counter_set_value_ptr__3_0(counter, (&raw mut value).cast()));
        }
    }
}
