//! How much of the machine's memory this process can still have.

use std::path::Path;

/// In bytes, within the limits of the process's control groups.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SpareMemory {
    /// What holds nothing at all.
    pub free: u64,
    /// That, and the page cache that the kernel could drop.
    pub available: u64,
}

/// The names that one version of control groups uses.
struct Controller {
    /// Its field in `/proc/self/cgroup`.
    name: &'static str,
    root: &'static str,
    limits: &'static [&'static str],
    usage: &'static str,
    page_cache: [&'static str; 2],
}

const CONTROLLERS: [Controller; 2] = [
    Controller {
        name: "",
        root: "/sys/fs/cgroup",
        limits: &["memory.max", "memory.high"],
        usage: "memory.current",
        page_cache: ["active_file", "inactive_file"],
    },
    Controller {
        name: "memory",
        root: "/sys/fs/cgroup/memory",
        limits: &["memory.limit_in_bytes"],
        usage: "memory.usage_in_bytes",
        page_cache: ["total_active_file", "total_inactive_file"],
    },
];

pub(crate) fn spare_memory() -> SpareMemory {
    spare_memory_by(|path| std::fs::read_to_string(path).unwrap_or_default())
}

/// The number after the word that begins a line.
fn number_after(text: &str, word: &str) -> Option<u64> {
    let mut lines = text.lines().map(str::split_whitespace);
    lines.find_map(|mut words| (words.next()? == word).then(|| words.next()?.parse().ok())?)
}

fn spare_memory_by(read: impl Fn(&Path) -> String) -> SpareMemory {
    let (machine, groups) = (read("/proc/meminfo".as_ref()), read("/proc/self/cgroup".as_ref()));
    let [free, available] =
        ["MemFree:", "MemAvailable:"].map(|word| number_after(&machine, word).unwrap_or(0) << 10);
    let mut spare = SpareMemory { free, available };
    for (names, own) in groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/")) {
        let is_named = |it: &&Controller| names.split(',').any(|name| name == it.name);
        let Some(controller) = CONTROLLERS.iter().find(is_named) else { continue };
        for group in Path::new(own).ancestors() {
            let file = |name: &str| read(&Path::new(controller.root).join(group).join(name));
            let number = |name: &str| file(name).trim().parse::<u64>().ok();
            // Version 1 writes a huge number for no limit.
            let limits = controller.limits.iter().filter_map(|name| number(name));
            let Some(limit) = limits.min().filter(|&limit| limit < 1 << 62) else { continue };
            let (used, stats) = (number(controller.usage).unwrap_or(0), file("memory.stat"));
            let cached = controller.page_cache.iter().filter_map(|it| number_after(&stats, it));
            spare.free = spare.free.min(limit.saturating_sub(used));
            spare.available =
                spare.available.min((limit + cached.sum::<u64>()).saturating_sub(used));
        }
    }
    spare
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spare_with(files: &[(&str, &str)]) -> (u64, u64) {
        let machine = [("/proc/meminfo", "MemFree:  4 kB\nMemAvailable:      8 kB\n")];
        let SpareMemory { free, available } = spare_memory_by(|path| {
            let found = machine.iter().chain(files).find(|file| path == Path::new(file.0));
            found.map_or("", |file| file.1).to_owned()
        });
        (free, available)
    }

    #[test]
    fn the_tightest_group_counts_with_its_own_page_cache() {
        let files = [
            ("/proc/self/cgroup", "0::/a/b\n"),
            ("/sys/fs/cgroup/a/b/memory.max", "max\n"),
            ("/sys/fs/cgroup/a/memory.max", "7000\n"),
            ("/sys/fs/cgroup/a/memory.current", "5000\n"),
            ("/sys/fs/cgroup/a/memory.stat", "file 900\ninactive_file 300\nactive_file 20\n"),
            ("/sys/fs/cgroup/a/memory.high", "4900\n"),
        ];
        let expected = [(4096, 8192), (4096, 7000), (2000, 2320), (0, 220)];
        assert_eq!([2, 3, 5, 6].map(|count| spare_with(&files[..count])), expected);
    }

    #[test]
    fn so_does_a_container_with_version_1() {
        let files = [
            ("/proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/docker/1\n0::/\n"),
            ("/sys/fs/cgroup/memory/docker/memory.limit_in_bytes", "9223372036854771712\n"),
            ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n"),
            ("/sys/fs/cgroup/memory/memory.usage_in_bytes", "2500\n"),
            ("/sys/fs/cgroup/memory/memory.stat", "active_file 1\ntotal_active_file 400\n"),
        ];
        assert_eq!(spare_with(&files), (500, 900));
    }
}
