//! Frees the ring once no pass has used it for a while, so that other programs can have its memory.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::failure::Result;
use crate::layer::Gpu;

/// Long enough for the batches of one prompt to share a ring.
const IDLE: Duration = Duration::from_secs(3);

/// A thread that sleeps until it is told of a pass. Dropping this ends it.
pub struct IdleTimer(Option<(Sender<()>, JoinHandle<()>)>);

impl IdleTimer {
    pub fn new(gpu: Arc<Gpu>) -> Result<Self> {
        let (sender, passes) = mpsc::channel();
        let thread = thread::Builder::new().name("sluice-idle".to_owned()).spawn(move || {
            while passes.recv().is_ok() {
                let silence =
                    std::iter::repeat_with(|| passes.recv_timeout(IDLE)).find_map(Result::err);
                if silence == Some(RecvTimeoutError::Timeout) {
                    gpu.give_back_spare_memory();
                }
            }
        })?;
        Ok(Self(Some((sender, thread))))
    }

    pub fn restart(&self) {
        self.0.iter().for_each(|(sender, _)| _ = sender.send(()));
    }
}

impl Drop for IdleTimer {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            _ = thread.join();
        }
    }
}
