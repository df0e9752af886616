//! Keeps a GPU busy before it is timed, since an idle one lowers its clocks.

use std::time::{Duration, Instant};

use anyhow::Result;

/// Runs `work` once, then again for `duration`, and gives its last result.
pub fn warm_up<T>(duration: Duration, mut work: impl FnMut() -> Result<T>) -> Result<T> {
    // Off the clock: it may compile kernels for seconds, with the GPU idle.
    let mut last = work()?;
    let start = Instant::now();
    while start.elapsed() < duration {
        last = work()?;
    }
    Ok(last)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_first_run_does_not_use_up_the_time() {
        let duration = Duration::from_millis(50);
        let mut first_end = None;
        warm_up(duration, || {
            std::thread::sleep(if first_end.is_none() { 2 * duration } else { duration / 10 });
            first_end.get_or_insert_with(Instant::now);
            Ok(())
        })
        .unwrap();
        assert!(first_end.unwrap().elapsed() >= duration);
    }

    #[test]
    fn with_no_time_the_work_runs_once() {
        let mut runs = 1..;
        assert_eq!(warm_up(Duration::ZERO, || Ok(runs.next())).unwrap(), Some(1));
    }
}
