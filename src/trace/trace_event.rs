//! One event of the Trace Event Format, with that format's names for its fields.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

/// An earlier trace is recognised by its first event, so the fields must stay in this order.
#[derive(Serialize)]
pub(super) struct TraceEvent<'a> {
    pub ph: char,
    pub pid: u32,
    pub name: &'a str,
    #[serde(flatten)]
    pub phase: Phase<'a>,
}

/// The kind of an event, with the fields that only that kind has.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Phase<'a> {
    /// Names the process, or one of its threads.
    Metadata {
        #[serde(skip_serializing_if = "Option::is_none")]
        tid: Option<u32>,
        args: Args<'a>,
    },
    /// A slice of a thread's time.
    Complete { cat: &'a str, tid: u32, ts: Micros, dur: Micros, args: Args<'a> },
    /// The begin or the end of a slice that may overlap others.
    Async {
        #[serde(skip)]
        is_end: bool,
        cat: &'a str,
        tid: u32,
        id2: LocalId,
        ts: Micros,
        args: Args<'a>,
    },
    /// The value of each series from this time on.
    Counter { ts: Micros, args: BTreeMap<&'a str, f64> },
}

impl Phase<'_> {
    pub fn letter(&self) -> char {
        match self {
            Self::Metadata { .. } => 'M',
            Self::Complete { .. } => 'X',
            Self::Async { is_end: false, .. } => 'b',
            Self::Async { is_end: true, .. } => 'e',
            Self::Counter { .. } => 'C',
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Args<'a> {
    Name(&'a str),
    Thread(u32),
    Bytes(u64),
}

/// Pairs a begin with its end, within one process.
#[derive(Serialize)]
pub(super) struct LocalId {
    local: String,
}

impl LocalId {
    pub fn new(id: u64) -> Self {
        Self { local: format!("{id:#x}") }
    }
}

/// Nanoseconds, written as microseconds. A float would round them once the machine has been up for weeks.
pub(super) struct Micros(pub u64);

impl Serialize for Micros {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let number = RawValue::from_string(format!("{}.{:03}", self.0 / 1000, self.0 % 1000));
        number.map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}
