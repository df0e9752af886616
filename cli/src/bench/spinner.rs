//! Shows what the benchmark is doing, on stderr and only if that is a terminal.

use std::thread;
use std::time::Duration;

use indicatif::ProgressBar;

const TICK: Duration = Duration::from_millis(120);

/// Its line is cleared when it is dropped.
pub struct Spinner(pub ProgressBar);

impl Spinner {
    pub fn start() -> Self {
        let bar = ProgressBar::new_spinner();
        if !bar.is_hidden() {
            let bar = bar.clone();
            // `enable_steady_tick` panics if it gets no thread. Without one, messages still show.
            _ = thread::Builder::new().spawn(move || {
                while !bar.is_finished() {
                    bar.tick();
                    thread::sleep(TICK);
                }
            });
        }
        Self(bar)
    }
}

impl Drop for Spinner {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
