//! How much of a model the host can hold without paging.

use std::fs::read_to_string;
use std::path::Path;

/// Free memory and page cache, within the limits of the process's control groups.
pub fn available() -> u64 {
    let read = |path: &Path| read_to_string(path).unwrap_or_default();
    available_by(read)
}

fn available_by(read: impl Fn(&Path) -> String) -> u64 {
    let field = |path: &str, start: &str| {
        let text = read(Path::new(path));
        text.lines().find_map(|line| Some(line.strip_prefix(start)?.trim().to_owned()))
    };
    let kibibytes = field("/proc/meminfo", "MemAvailable:")
        .and_then(|text| text.strip_suffix(" kB")?.parse::<u64>().ok());
    let own = field("/proc/self/cgroup", "0::/").unwrap_or_default();
    let limits = Path::new(&own).ancestors().filter_map(|group| {
        read(&Path::new("/sys/fs/cgroup").join(group).join("memory.max")).trim().parse().ok()
    });
    limits.chain(kibibytes.map(|count| count << 10)).min().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_counts() {
        let files = [
            ("/proc/meminfo", "MemFree:  1 kB\nMemAvailable:      8 kB\n"),
            ("/proc/self/cgroup", "0::/a/b\n"),
            ("/sys/fs/cgroup/a/b/memory.max", "max\n"),
            ("/sys/fs/cgroup/memory.max", "5000\n"),
            ("/sys/fs/cgroup/a/memory.max", "4000\n"),
        ];
        let with_first = |count| {
            available_by(|path| {
                let found = files[..count].iter().find(|file| path == Path::new(file.0));
                found.map_or("", |file| file.1).to_owned()
            })
        };
        assert_eq!([0, 1, 3, 4, 5].map(with_first), [u64::MAX, 8192, 8192, 5000, 4000]);
    }
}
