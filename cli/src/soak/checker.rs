//! Downloads what was sent and compares it, several transfers behind the sender.

use std::collections::VecDeque;
use std::time::Duration;
use std::{process, slice};

use anyhow::{Context, Result, bail};
use fastrand::Rng;
use sluice::{Buffer, Device, ErrorKind, Point, Region};

use super::leg::Leg;
use super::memory::{Excerpt, HostMemory};

/// One for each download in flight: whether it goes to pinned memory.
const LANDINGS: [bool; 5] = [true, true, false, true, false];
/// Each download starts one byte further in, up to this far. No stream has as many turns, so a
/// weight never lands on its own bytes from an earlier pass.
const MOST_SKEW: usize = 1024;
const PATIENCE: Duration = Duration::from_secs(60);

/// A range of a buffer, and what it should hold.
pub struct Part<'a> {
    pub buffer: &'a Buffer,
    pub offset: u64,
    pub expected: Excerpt,
}

/// Where one download arrives.
struct Landing {
    memory: HostMemory,
    /// A stop on the way, filled on the compute queue, so that points must order two queues.
    detour: Buffer,
    arrival: Option<Arrival>,
}

struct Arrival {
    done: Point,
    origin: &'static str,
    took_detour: bool,
    /// Each part's offset in the landing, its offset in its buffer, and its bytes.
    parts: Vec<(usize, u64, Excerpt)>,
}

pub struct Checker {
    /// The least recently used comes first.
    landings: VecDeque<Landing>,
    skew: usize,
    rng: Rng,
}

impl Checker {
    pub fn new(device: &Device, largest: usize, rng: Rng) -> Result<Self> {
        let size = largest + MOST_SKEW;
        let landing = |&pinned| {
            let memory = HostMemory::new(device, pinned, size)?;
            let detour = device.create_buffer(size as u64)?;
            // A buffer may be in host memory too, and resident only once it is written.
            // SAFETY: the memory is initialized, has this size, and is not in use yet.
            let filler = unsafe { slice::from_raw_parts(memory.at(0), size) };
            device.write(&detour, 0, filler, Point::REACHED)?;
            Ok(Landing { memory, detour, arrival: None })
        };
        Ok(Self { landings: LANDINGS.iter().map(landing).collect::<Result<_>>()?, skew: 0, rng })
    }

    /// Has `parts` checked as they are at `after`. Gives the point from which they may change.
    ///
    /// Together they must be no larger than the size given to [`Self::new`].
    pub fn check(
        &mut self,
        leg: &Leg<'_>,
        origin: &'static str,
        parts: &[Part<'_>],
        after: Point,
    ) -> Result<Point> {
        self.landings.rotate_left(1);
        let landing = self.landings.back_mut().expect("there are landings");
        landing.compare(leg)?;

        let (device, took_detour) = (leg.device, self.rng.bool());
        let (mut regions, mut copies, mut placed) = (Vec::new(), vec![after], Vec::new());
        self.skew = (self.skew + 1) % MOST_SKEW;
        let mut at = self.skew;
        for &Part { buffer, offset, expected } in parts {
            let (mut from, size) = ((buffer, offset), expected.size as u64);
            if took_detour {
                let to = (&landing.detour, at as u64);
                copies.push(device.copy_from(to, device, from, size, after)?);
                from = to;
            }
            regions.push(Region {
                buffer: from.0,
                offset: from.1,
                host: landing.memory.at(at),
                size,
            });
            placed.push((at, offset, expected));
            at += expected.size;
            leg.count_sent(size);
        }
        assert!(at as u64 <= landing.detour.size(), "the parts overflow the landing");
        let readable = if took_detour { device.join(&copies)? } else { after };
        // SAFETY: the regions are inside the landing, which is not touched again before `done`.
        let done = unsafe { device.download(&regions, readable) }?;
        landing.arrival = Some(Arrival { done, origin, took_detour, parts: placed });
        Ok(if took_detour { readable } else { done })
    }

    /// Compares all that is still on its way.
    pub fn drain(&mut self, leg: &Leg<'_>) -> Result<()> {
        self.landings.iter_mut().try_for_each(|landing| landing.compare(leg))
    }
}

impl Landing {
    fn compare(&mut self, leg: &Leg<'_>) -> Result<()> {
        let Some(arrival) = self.arrival.take() else { return Ok(()) };
        wait(leg.device, arrival.done)?;
        for (at, offset, expected) in arrival.parts {
            // SAFETY: the range is inside the landing, and its download is done.
            let found = unsafe { slice::from_raw_parts(self.memory.at(at), expected.size) };
            compare(found, leg.pool.bytes(expected)).with_context(|| {
                format!(
                    "{} from {} to buffer offset {offset}, read {} into {}",
                    arrival.origin,
                    leg.pool.memory(expected),
                    if arrival.took_detour { "through a copy" } else { "directly" },
                    self.memory
                )
            })?;
            leg.progress.inc(expected.size as u64);
        }
        Ok(())
    }
}

fn wait(device: &Device, point: Point) -> Result<()> {
    let outcome = device.wait(point, PATIENCE);
    if outcome.as_ref().is_err_and(|failure| failure.kind() == ErrorKind::Timeout) {
        // Returning would drop streams and the device, which wait for the same work.
        crate::stderr::complain(&format!("a transfer hangs: it is not done after {PATIENCE:?}"));
        process::exit(1);
    }
    Ok(outcome?)
}

fn compare(found: &[u8], expected: &[u8]) -> Result<()> {
    if found == expected {
        return Ok(());
    }
    let mut wrong = (0..expected.len()).filter(|&at| found[at] != expected[at]);
    let Some(first) = wrong.next() else { bail!("bytes changed after their download was done") };
    bail!(
        "byte {first} of {} is {:#04x}, not {:#04x} ({} wrong in all)",
        expected.len(),
        found[first],
        expected[first],
        1 + wrong.count()
    )
}

#[cfg(test)]
mod tests {
    use indicatif::ProgressBar;

    use super::super::memory::Pool;
    use super::*;

    #[test]
    fn one_wrong_byte_on_the_gpu_is_caught_and_located() {
        const SIZE: usize = 100_001;
        let device = Device::new(&Default::default()).unwrap();
        let mut rng = Rng::with_seed(1);
        let pool = Pool::new(&device, 2 * SIZE, &mut rng).unwrap();
        let progress = ProgressBar::hidden();
        let leg = Leg { device: &device, pool: &pool, progress: &progress, left: 0.into() };
        let buffer = device.create_buffer(SIZE as u64 + 7).unwrap();
        let mut checker = Checker::new(&device, SIZE, rng.fork()).unwrap();

        for spoiled in [0, 54_321, SIZE - 1] {
            let expected = pool.pick(SIZE, &mut rng);
            let mut verdict = |bytes: &[u8]| {
                device.write(&buffer, 7, bytes, Point::REACHED)?;
                let part = Part { buffer: &buffer, offset: 7, expected };
                checker.check(&leg, "an upload", &[part], Point::REACHED)?;
                checker.drain(&leg)
            };
            let mut bytes = pool.bytes(expected).to_vec();
            verdict(&bytes).unwrap();
            bytes[spoiled] ^= 1;
            let message = format!("{:#}", verdict(&bytes).unwrap_err());
            for fact in ["offset 7,", &format!("byte {spoiled} of {SIZE} "), "(1 wrong in all)"] {
                assert!(message.contains(fact), "{fact:?} is not in: {message}");
            }
        }
    }
}
