//! Tells from the process's memory map whether a driver would pin a range.
//!
//! Asking the driver is not safe: after one refusal, NVIDIA's refuses ranges that it would have taken.

use std::ops::Range;

/// The reason not to offer `range` to a driver, if there is one.
pub(crate) fn why_not_pinnable(range: Range<usize>) -> Option<String> {
    match std::fs::read("/proc/self/maps") {
        Ok(maps) => obstacle(&String::from_utf8_lossy(&maps), range),
        Err(cause) => Some(format!("/proc/self/maps cannot be read ({cause})")),
    }
}

fn obstacle(maps: &str, range: Range<usize>) -> Option<String> {
    let mut checked = range.start;
    for (extent, permissions, path) in maps.lines().filter_map(parse_line) {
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

fn parse_line(line: &str) -> Option<(Range<usize>, &str, &str)> {
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let extent = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
    Some((extent, fields.next()?, fields.nth(3).unwrap_or("").trim_start()))
}

#[cfg(test)]
mod tests {
    use super::obstacle;

    const MAPS: &str = "\
1000-3000 rw-p 00000000 00:00 0
3000-4000 rw-p 00000000 00:00 0      [heap]
4000-5000 r--s 00000000 fe:00 12     /models/a.gguf
5000-6000 rw-p 00000000 fe:00 13     /models/my model.gguf
6000-7000 rw-s 00000000 00:01 14     /memfd:weights (deleted)
8000-9000 rw-p 00000000 00:00 0 ";

    #[test]
    fn only_writable_ram_is_offered() {
        assert_eq!(obstacle(MAPS, 0x2000..0x4000), None);
        assert_eq!(obstacle(MAPS, 0x6000..0x7000), None);
        assert!(obstacle(MAPS, 0x3000..0x5000).unwrap().contains("not writable"));
        assert!(obstacle(MAPS, 0x5000..0x6000).unwrap().contains("/models/my model.gguf"));
        assert!(obstacle(MAPS, 0x6000..0x9000).unwrap().contains("0x7000"));
    }
}
