//! What the kernel publishes about its PMUs and tracepoints.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::cpu::Cpu;
use super::libpfm::Libpfm;
use super::names::squashed;
use crate::error::{Error, error};

pub struct Machine {
    pub(super) pmus: PathBuf,
    pub(super) tracing: Vec<PathBuf>,
    pub(super) cpu: Cpu,
    pub(super) libpfm: fn() -> Option<&'static Libpfm>,
}

#[derive(Clone)]
pub struct Pmu {
    pub name: String,
    pub number: u32,
    /// Whether it is the one in the processor's cores, or in one kind of them.
    pub is_core: bool,
    /// Whether it counts for a whole socket, and so not for a thread.
    pub is_uncore: bool,
    folder: PathBuf,
}

fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let entries = fs::read_dir(folder)?.map(|entry| entry.map(|entry| entry.file_name()));
    let names = entries.map(|name| name.map(|name| name.to_string_lossy().into_owned()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

fn names_if_any(folder: &Path) -> io::Result<Vec<String>> {
    match names_in(folder) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        other => other,
    }
}

fn line_in(file: &Path) -> io::Result<String> {
    Ok(fs::read_to_string(file)?.trim().to_lowercase())
}

fn number_in<T: std::str::FromStr>(file: &Path) -> io::Result<T> {
    line_in(file)?.parse().map_err(|_| ErrorKind::InvalidData.into())
}

/// The one of `known` that `name` spells.
pub(super) fn spelled<'a>(known: &'a [String], name: &str) -> Option<&'a String> {
    let exact = known.iter().find(|known| known.eq_ignore_ascii_case(name));
    exact.or_else(|| known.iter().find(|known| squashed(known) == squashed(name)))
}

impl Default for Machine {
    fn default() -> Self {
        Self {
            pmus: "/sys/bus/event_source/devices".into(),
            tracing: ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"].map(Into::into).into(),
            cpu: Cpu::this(),
            libpfm: Libpfm::get,
        }
    }
}

impl Machine {
    pub fn pmus(&self) -> io::Result<Vec<Pmu>> {
        let describe = |name: String| {
            let folder = self.pmus.join(&name);
            Ok(Pmu {
                number: number_in(&folder.join("type"))?,
                is_core: name == "cpu" || folder.join("cpus").exists(),
                is_uncore: folder.join("cpumask").exists(),
                name,
                folder,
            })
        };
        names_if_any(&self.pmus)?.into_iter().map(describe).collect()
    }

    /// The folder that has a folder for each group of tracepoints, and those groups.
    fn tracepoint_groups(&self) -> io::Result<(PathBuf, Vec<String>)> {
        let mut failure = ErrorKind::NotFound.into();
        for folder in self.tracing.iter().map(|folder| folder.join("events")) {
            match names_in(&folder) {
                Ok(names) => return Ok((folder, names)),
                Err(cause) if cause.kind() == ErrorKind::NotFound => {}
                Err(cause) => failure = cause,
            }
        }
        Err(failure)
    }

    pub fn tracepoints(&self) -> io::Result<Vec<String>> {
        let (folder, groups) = self.tracepoint_groups()?;
        let in_group = |group: &String| {
            let (group, folder) = (group.clone(), folder.join(group));
            let names = names_in(&folder).unwrap_or_default().into_iter();
            names
                .filter(move |name| folder.join(name).is_dir())
                .map(move |n| format!("{group}:{n}"))
        };
        Ok(groups.iter().flat_map(in_group).collect())
    }

    pub(super) fn tracepoint_number(&self, group: &str, name: &str) -> io::Result<Option<u64>> {
        let (folder, groups) = self.tracepoint_groups()?;
        let folder = spelled(&groups, group).map(|group| folder.join(group));
        let Some(folder) = folder.filter(|folder| folder.is_dir()) else { return Ok(None) };
        let folder = spelled(&names_in(&folder)?, name).map(|name| folder.join(name));
        folder.filter(|folder| folder.is_dir()).map(|f| number_in(&f.join("id"))).transpose()
    }
}

impl Pmu {
    pub fn aliases(&self) -> io::Result<Vec<String>> {
        let mut names = names_if_any(&self.folder.join("events"))?;
        let notes = [".scale", ".unit", ".snapshot", ".per-pkg"];
        names.retain(|name| !notes.iter().any(|note| name.ends_with(note)));
        Ok(names)
    }

    /// An alias's terms, and the factor for its counts.
    pub(super) fn alias(&self, name: &str) -> io::Result<Option<(String, f64)>> {
        let read = |name: &String| {
            let file = self.folder.join("events").join(name);
            Ok((line_in(&file)?, number_in(&file.with_added_extension("scale")).unwrap_or(1.0)))
        };
        spelled(&self.aliases()?, name).map(read).transpose()
    }

    pub(super) fn fields(&self) -> io::Result<Vec<String>> {
        names_if_any(&self.folder.join("format"))
    }

    /// A field's place, such as `config:0-7,32-35`.
    pub(super) fn field(&self, name: &str) -> io::Result<Option<String>> {
        let read = |name| line_in(&self.folder.join("format").join(name));
        spelled(&self.fields()?, name).map(read).transpose()
    }
}

pub fn lack_of_descriptors(cause: &io::Error) -> Option<&'static str> {
    matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
        .then_some("no file descriptor can be spared; raise ulimit -n")
}

pub(super) fn unreadable(cause: io::Error) -> Error {
    match lack_of_descriptors(&cause) {
        Some(reason) => error!(Unavailable, "{reason}"),
        None => {
            error!(Unavailable, "the kernel's list of PMUs cannot be read ({cause}); mount /sys")
        }
    }
}
