//! How much of the machine's memory a RAM cache may hold.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::os;

/// How often the machine's memory is looked at, while the cache wants or holds any.
pub(super) const WATCH: Duration = Duration::from_millis(100);
/// One part in this many of the memory that could be had is left to others, within these bounds.
const MARGIN_SHARE: u64 = 8;
const LEAST_MARGIN: u64 = 256 << 20;
const LARGEST_MARGIN: u64 = 4 << 30;

/// For all caches together, the bytes of files that the host's CPU needs in the page cache, and that
/// count as available memory.
pub(super) static READ_BY_HOST: AtomicU64 = AtomicU64::new(0);

/// The bytes of RAM that this process could still take without paging: free memory and page cache,
/// within the limits of its control groups.
pub fn available_ram() -> u64 {
    os::spare_memory().available
}

/// What the machine's memory allows a cache just now. At most one of the sizes is not 0.
#[derive(Debug, PartialEq)]
pub(super) struct Allowance {
    pub may_take: u64,
    pub must_give_back: u64,
    /// Whether the page cache has room for the wanted bytes that this cache does not hold.
    pub pages_fit: bool,
    /// Whether a copy has to take the place of the pages that it is made from.
    pub displaces_pages: bool,
}

impl Allowance {
    /// For a cache that has taken `held` bytes, and has use for `wanted`.
    pub fn now(held: u64, wanted: u64) -> Self {
        let spare = os::spare_memory();
        Self::of(spare.free, spare.available, held, wanted, READ_BY_HOST.load(Ordering::Relaxed))
    }

    fn of(free: u64, available: u64, held: u64, wanted: u64, read_by_host: u64) -> Self {
        let margin = ((available + held) / MARGIN_SHARE).clamp(LEAST_MARGIN, LARGEST_MARGIN);
        let to_leave = margin + read_by_host;
        // Available memory wavers, and what is given back has to be read again.
        let is_pressed = available < to_leave - margin / 4;
        let (may_take, lacking) = (available.saturating_sub(to_leave), wanted.saturating_sub(held));
        Self {
            may_take,
            must_give_back: if is_pressed { (to_leave - available).min(held) } else { 0 },
            pages_fit: lacking <= may_take,
            displaces_pages: free < margin && wanted + lacking > may_take,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gibibytes(available: u64, held: u64, read_by_host: u64) -> [u64; 2] {
        let it = Allowance::of(0, available << 30, held << 30, 0, read_by_host << 30);
        [it.may_take >> 30, it.must_give_back >> 30]
    }

    #[test]
    fn a_margin_and_the_hosts_own_pages_are_left_alone() {
        assert_eq!([gibibytes(16, 0, 0), gibibytes(100, 0, 0)], [[14, 0], [96, 0]]);
        assert_eq!([gibibytes(16, 0, 10), gibibytes(16, 0, 20)], [[4, 0], [0, 0]]);
    }

    #[test]
    fn a_models_pages_only_make_way_where_both_do_not_fit() {
        let displaces = |(free, available, held): (u64, u64, u64)| {
            Allowance::of(free << 30, available << 30, held << 30, 20 << 30, 0).displaces_pages
        };
        let machines = [(1, 60, 0), (1, 45, 15), (10, 30, 0), (1, 30, 0), (1, 15, 15)];
        assert_eq!(machines.map(displaces), [false, false, false, true, true]);
    }

    #[test]
    fn only_real_pressure_takes_memory_back() {
        assert_eq!([gibibytes(3, 60, 0), gibibytes(1, 60, 0)], [[0, 0], [0, 3]]);
        assert_eq!(gibibytes(4, 60, 100), [0, 60]);
    }
}
