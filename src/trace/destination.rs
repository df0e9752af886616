//! The file that a trace goes to. Only an empty file or an earlier trace is ever replaced.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use crate::os;

/// How every trace begins, before and after the process's number. Earlier traces are known by it.
const OPENING: [&str; 2] = [r#"[{"ph":"M","pid":"#, r#","name":"process_name","args":{"name":"#];
const MOST_NUMBERED_NAMES: u32 = 1000;

/// Gives `path` emptied and locked, or a numbered name while another trace holds that lock: child
/// processes inherit the variable that names the file, and must not write over each other.
pub(super) fn open(path: &Path) -> io::Result<(PathBuf, File)> {
    for number in 0..MOST_NUMBERED_NAMES {
        let mut name = path.to_owned();
        if number > 0 {
            let again = if number > 1 { format!("-{number}") } else { String::new() };
            name.set_extension(format!("{}{again}", std::process::id()));
            name.add_extension(path.extension().unwrap_or_default());
        }
        match check_replaceable(&name) {
            // The user did not choose this name, so the next will do as well.
            Err(_) if number > 0 => continue,
            checked => checked?,
        }
        let file = File::options().write(true).create(true).truncate(false).open(&name)?;
        if !matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            return file.set_len(0).map(|()| (name, file));
        }
    }
    Err(io::Error::other("it and its numbered names are all in use"))
}

/// Fails where [`open`] would, and changes no file.
pub(super) fn check(path: &Path) -> io::Result<()> {
    check_replaceable(path)?;
    let is_new = !path.exists();
    File::options().write(true).create(true).truncate(false).open(path)?;
    // `path` may be a link to the file that has just been made.
    if is_new { fs::remove_file(path.canonicalize()?) } else { Ok(()) }
}

fn check_replaceable(path: &Path) -> io::Result<()> {
    let found = match path.metadata() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(()),
        found => found?,
    };
    // Before it is opened, since opening a FIFO waits for its other end.
    let refusal = if !found.is_file() {
        "it is not a regular file"
    } else if os::is_standard_output(&found) {
        "the program's own output goes there; choose another name"
    } else {
        let mut head = Vec::new();
        File::open(path)?.take(128).read_to_end(&mut head)?;
        if begins_a_trace(&head) {
            return Ok(());
        }
        "it exists and is not a trace of Sluice's; choose another name, or remove it"
    };
    Err(io::Error::other(refusal))
}

/// A crash may have cut a trace short anywhere, even before its first byte.
fn begins_a_trace(head: &[u8]) -> bool {
    let [before, after] = OPENING.map(str::as_bytes);
    let Some(rest) = head.strip_prefix(before) else { return before.starts_with(head) };
    let rest = &rest[rest.iter().take_while(|byte| byte.is_ascii_digit()).count()..];
    rest.starts_with(after) || after.starts_with(rest)
}
