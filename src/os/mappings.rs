//! What the process's memory map says: whether a driver would pin a range, and which file is there.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// One line of the map.
struct Mapping<'a> {
    addresses: Range<usize>,
    permissions: &'a str,
    offset: u64,
    inode: u64,
    path: &'a Path,
}

fn parse(maps: &[u8]) -> impl Iterator<Item = Mapping<'_>> {
    maps.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let ((start, end), permissions) = (text()?.split_once('-')?, text()?);
        let (offset, _device, inode) = (text()?, text()?, text()?);
        Some(Mapping {
            addresses: usize::from_str_radix(start, 16).ok()?
                ..usize::from_str_radix(end, 16).ok()?,
            permissions,
            offset: u64::from_str_radix(offset, 16).ok()?,
            inode: inode.parse().ok()?,
            path: OsStr::from_bytes(fields.next().unwrap_or(b"").trim_ascii_start()).as_ref(),
        })
    })
}

/// The reason not to offer `range` to a driver, if there is one.
///
/// Asking the driver is not safe: after one refusal, NVIDIA's refuses ranges that it would have taken.
pub(crate) fn why_not_pinnable(range: Range<usize>) -> Option<String> {
    match std::fs::read("/proc/self/maps") {
        Ok(maps) => obstacle(&maps, range),
        Err(cause) => Some(format!("/proc/self/maps cannot be read ({cause})")),
    }
}

fn obstacle(maps: &[u8], range: Range<usize>) -> Option<String> {
    let mut checked = range.start;
    for Mapping { addresses: extent, permissions, path, .. } in parse(maps) {
        let path = path.to_string_lossy();
        if !extent.contains(&checked) {
            continue;
        }
        if !permissions.starts_with("rw") {
            return Some("it is not writable, and drivers pin only writable memory".into());
        }
        let in_ram = ["/dev/zero", "/dev/shm/", "/memfd:", "/SYSV", "/anon_hugepage"];
        let shared_ram = permissions.ends_with('s') && in_ram.iter().any(|p| path.starts_with(p));
        if path.starts_with('/') && !shared_ram && !path.starts_with("/anon_hugepage") {
            return Some(format!("it maps {path}, which a driver would refuse or copy"));
        }
        checked = extent.end;
        if checked >= range.end {
            return None;
        }
    }
    Some(format!("nothing is mapped at {checked:#x}"))
}

/// A shared, read-only mapping of a file.
pub(crate) struct MappedFile {
    pub addresses: Range<usize>,
    /// Of the first address, in the file.
    pub offset: u64,
    pub path: PathBuf,
    inode: u64,
}

impl MappedFile {
    pub fn at(address: usize) -> Option<Self> {
        let maps = std::fs::read("/proc/self/maps").ok()?;
        let Mapping { addresses, offset, inode, path, .. } = shared_file_at(&maps, address)?;
        Some(Self { addresses, offset, path: path.into(), inode })
    }

    pub fn open(&self) -> io::Result<File> {
        let file = super::open_to_read(&self.path)?;
        let is_same = file.metadata()?.ino() == self.inode;
        is_same.then_some(file).ok_or_else(|| io::Error::other("another file has taken its name"))
    }
}

/// Only a shared mapping is sure to have its file's bytes. Locks and advice cut one into several lines.
fn shared_file_at(maps: &[u8], address: usize) -> Option<Mapping<'_>> {
    let is_of_file = |it: &Mapping<'_>| it.permissions == "r--s" && it.path.is_absolute();
    let mut mappings: Vec<_> = parse(maps).filter(is_of_file).collect();
    mappings.dedup_by(|next, last| {
        let end = (last.addresses.end, last.offset + last.addresses.len() as u64, last.path);
        let follows = (next.addresses.start, next.offset, next.path) == end;
        last.addresses.end = if follows { next.addresses.end } else { last.addresses.end };
        follows
    });
    mappings.into_iter().find(|mapping| mapping.addresses.contains(&address))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAPS: &[u8] = b"\
1000-3000 rw-p 00000000 00:00 0
3000-4000 rw-p 00000000 00:00 0      [heap]
4000-5000 r--s 00000000 fe:00 12     /models/a.gguf
5000-6000 rw-p 00000000 fe:00 13     /models/my model.gguf
6000-7000 rw-s 00000000 00:01 14     /memfd:weights (deleted)
8000-9000 rw-p 00000000 00:00 0
a000-b000 r--s 00002000 fe:00 15     /mod\xe8les/b c.gguf
b000-d000 r--s 00003000 fe:00 15     /mod\xe8les/b c.gguf
d000-e000 r--s 00000000 fe:00 15     /mod\xe8les/b c.gguf";

    #[test]
    fn a_shared_mapping_is_found_whole() {
        let found = |address| shared_file_at(MAPS, address).map(|it| (it.addresses, it.offset));
        assert_eq!([found(0x1000), found(0x5000), found(0x6000)], [None, None, None]);
        assert_eq!(found(0xc000), Some((0xa000..0xd000, 0x2000)));
        let path = shared_file_at(MAPS, 0xd000).unwrap().path;
        assert_eq!(path.as_os_str().as_bytes(), b"/mod\xe8les/b c.gguf");
    }

    #[test]
    fn only_writable_ram_is_offered() {
        assert_eq!(obstacle(MAPS, 0x2000..0x4000), None);
        assert_eq!(obstacle(MAPS, 0x6000..0x7000), None);
        assert!(obstacle(MAPS, 0x3000..0x5000).unwrap().contains("not writable"));
        assert!(obstacle(MAPS, 0x5000..0x6000).unwrap().contains("/models/my model.gguf"));
        assert!(obstacle(MAPS, 0x6000..0x9000).unwrap().contains("0x7000"));
    }
}
