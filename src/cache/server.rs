//! The cache's thread: it watches for each router's ids, so that no thread of the host's has to.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::contents::Contents;
use super::fetcher::{Fetcher, Outcome};
use super::pools::{Pending, Pools};
use super::requests::{Request, Requests, Share};
use super::types::{ExpertFetch, ExpertsConfig, Fetched, Integers};
use crate::error::{Error, Result, ensure, error};
use crate::gpu::{Point, QueueId};
use crate::order::{Bypass, Scheduler};
use crate::transfer::{Spinner, Transfers};
use crate::{os, panics};

/// How often a sleeping thread looks for a failure, the end of a pause, or its own end.
const NAP: Duration = Duration::from_millis(20);

/// The locks are taken in this order: `thread`, `fetcher`, `contents`, `requests`. The cache's thread
/// must never take `thread`, since `close` holds that while it joins.
pub(super) struct Server {
    scheduler: Arc<Scheduler>,
    pools: Arc<Pools>,
    queue: QueueId,
    /// `None` once the thread has ended.
    fetcher: Mutex<Option<Fetcher>>,
    contents: Arc<Mutex<Contents>>,
    requests: Mutex<Requests>,
    /// Lets the thread look for a request without the lock.
    has_requests: AtomicBool,
    /// Whether the first request has its ids, and waits for slots.
    is_blocked: AtomicBool,
    closing: AtomicBool,
    called: Condvar,
    submitted: Condvar,
    thread: Mutex<Option<JoinHandle<()>>>,
}

/// What the thread does after a step.
enum Next {
    Step,
    /// Waits for a point, or with `None` for a call.
    Wait(Option<Point>),
    /// Waits for any of the releases that keep a request from its slots.
    WaitForRelease(Vec<Point>),
    WaitOutPause,
}

impl Server {
    pub fn start(
        transfers: &Arc<Transfers>,
        pools: &Arc<Pools>,
        contents: &Arc<Mutex<Contents>>,
        config: &ExpertsConfig,
    ) -> Result<Arc<Self>> {
        let (scheduler, has_failed_read) =
            (&transfers.scheduler, contents.lock().has_failed_read.clone());
        let fetcher = Fetcher::new(transfers, pools, config, has_failed_read)?;
        let queue = fetcher.sender.urgent.queue().id;
        pools
            .banks
            .iter()
            .flatten()
            .try_for_each(|bank| bank.buffer.check_open_to(queue.family))?;
        let (has_requests, is_blocked, closing, called, submitted, thread) = Default::default();
        let server = Arc::new(Self {
            requests: Mutex::new(Requests::new(scheduler.bypasses.take_timeline(&scheduler.gpu)?)),
            scheduler: scheduler.clone(),
            pools: pools.clone(),
            fetcher: Mutex::new(Some(fetcher)),
            contents: contents.clone(),
            queue,
            has_requests,
            is_blocked,
            closing,
            called,
            submitted,
            thread,
        });
        let own = server.clone();
        *server.thread.lock() = Some(os::spawn("sluice-fetch", move || own.run())?);
        scheduler.bypasses.add(Arc::downgrade(&server) as _);
        // A device that was destroyed meanwhile has not ended this thread.
        scheduler.check_usable().inspect_err(|_| server.close())?;
        Ok(server)
    }

    pub fn check(&self, fetch: &ExpertFetch) -> Result<()> {
        fetch.check(&self.scheduler.gpu, self.queue.family, &self.pools)
    }

    /// The last point given out. A fetch with no early tensors or hit slots gets the next value,
    /// so a caller can queue work that waits for a fetch before it starts that fetch.
    pub fn last_point(&self) -> Point {
        self.requests.lock().last
    }

    /// The arguments are the fields of a [`Request`].
    pub fn fetch(
        &self,
        fetch: &ExpertFetch,
        share: Option<Share>,
        after: Point,
        earlier: Vec<Point>,
    ) -> Result<Fetched> {
        let gpu = &self.scheduler.gpu;
        self.check(fetch)?;
        let mut requests = self.requests.lock();
        // The thread signals what is in the list when it ends, and nothing later.
        if self.closing.load(Ordering::SeqCst) {
            self.scheduler.check_usable()?;
            return Err(error!(InvalidState, "the device has been destroyed"));
        }
        let &Request { hits, early, ready, .. } =
            requests.add(&self.pools, fetch, share, after, earlier)?;
        self.scheduler.bypasses.note_call();
        self.has_requests.store(true, Ordering::SeqCst);
        drop(requests);
        self.called.notify_one();
        Ok(Fetched { hits, early, ready, needs_flush: self.queue == gpu.compute_queue() })
    }

    pub fn release(&self, layer: usize, done: Point) -> Result<()> {
        self.requests.lock().release(layer, done)
    }

    /// Leaves the slots to a caller that has its ids at hand.
    pub fn hand_over(&self) -> Result<Pending> {
        let (mut fetcher, mut contents) = (self.fetcher.lock(), self.contents.lock());
        let mut requests = self.requests.lock();
        ensure!(
            requests.waiting.is_empty() && !requests.has_unreleased(),
            InvalidState,
            "a fetch is still under way; release each one, and flush the last one's point, first"
        );
        let hand_over = |fetcher: &mut Fetcher| {
            fetcher.leases.take_releases(&mut requests.releases);
            fetcher.hand_over(&mut contents)
        };
        let pending = fetcher.as_mut().map_or(Ok(Pending::default()), hand_over);
        // If a guess could not be submitted, its slot is listed as filled but is not. So the device fails.
        pending.inspect_err(|cause| self.scheduler.fail(cause.clone()))
    }

    fn run(&self) {
        let outcome = panics::catch(|| self.serve_until_closed()).flatten();
        outcome.clone().err().into_iter().for_each(|cause| self.scheduler.fail(cause));
        self.closing.store(true, Ordering::SeqCst);
        // This waits until no copy touches the host's memory, and no signal is left in the queue.
        drop(self.fetcher.lock().take());
        let cancelled =
            error!(InvalidState, "the experts were destroyed before the fetch was served");
        self.void_the_rest(outcome.err().map_or(cancelled, Error::device_failed));
    }

    fn serve_until_closed(&self) -> Result<()> {
        let (gpu, mut spinner) = (&self.scheduler.gpu, Spinner::new(&self.scheduler.gpu));
        let mut request = None;
        loop {
            let is_closing = self.closing.load(Ordering::SeqCst);
            if request.is_none() && self.has_requests.load(Ordering::SeqCst) {
                request = self.requests.lock().waiting.front().cloned();
                spinner.restart();
            }
            match self.step(&mut request, is_closing)? {
                Next::Step => spinner.restart(),
                _ if is_closing => return Ok(()),
                Next::WaitOutPause => std::thread::sleep(NAP / 10),
                Next::Wait(_) | Next::WaitForRelease(_) if spinner.spin() => {}
                Next::WaitForRelease(points) => gpu.sleep_until_any(&points, NAP, NAP / 10)?,
                Next::Wait(Some(point)) => _ = gpu.wait_for_all(&[point], NAP)?,
                Next::Wait(None) => self.called.wait_while(&mut self.requests.lock(), |requests| {
                    requests.waiting.is_empty() && !self.closing.load(Ordering::SeqCst)
                }),
            }
        }
    }

    /// Serves the request if its ids are there. Otherwise sends a piece of a guess: an expert that a
    /// router has yet to choose, but probably will.
    fn step(&self, request: &mut Option<Request>, is_closing: bool) -> Result<Next> {
        let mut fetcher = self.fetcher.lock();
        let fetcher = fetcher.as_mut().expect("only this thread takes it away");
        if self.scheduler.has_failed() {
            self.scheduler.check_usable()?;
        }
        let mut contents = self.contents.lock();
        fetcher.sender.retire(&mut contents)?;
        if self.scheduler.is_paused() {
            let idle = Next::Wait(fetcher.sender.oldest_copy());
            return Ok(if request.is_some() { Next::WaitOutPause } else { idle });
        }
        let awaited = request.as_ref().map_or(Ok(None), |it| it.obstacle(&self.scheduler.gpu))?;
        let mut idle = Next::Wait(awaited);
        if let Some(due) = request.as_ref().filter(|_| awaited.is_none()) {
            fetcher.leases.take_releases(&mut self.requests.lock().releases);
            // SAFETY: the host's contract for the fetch, whose points are reached.
            let outcome = unsafe { fetcher.serve(&mut contents, due) }?;
            self.is_blocked.store(matches!(outcome, Outcome::Blocked(_)), Ordering::SeqCst);
            match outcome {
                Outcome::Blocked(points) => idle = Next::WaitForRelease(points),
                Outcome::Submitted(choices, sent) => {
                    self.finish_first();
                    fetcher.learn(&mut contents, due, &choices, sent);
                    *request = None;
                    return Ok(Next::Step);
                }
            }
        } else if !is_closing && fetcher.guesser.send_piece(&mut contents, &mut fetcher.sender)? {
            return Ok(Next::Step);
        }
        if fetcher.sender.urgent.is_staging() {
            std::thread::yield_now();
            return Ok(Next::Step);
        }
        Ok(fetcher.sender.oldest_copy().map_or(idle, |copy| Next::Wait(Some(copy))))
    }

    /// The first request's points have been submitted or signalled.
    fn finish_first(&self) {
        let mut requests = self.requests.lock();
        requests.submitted = requests.waiting.pop_front().map_or(requests.submitted, |it| it.ready);
        self.has_requests.store(!requests.waiting.is_empty(), Ordering::SeqCst);
        self.scheduler.bypasses.note_submitted();
        drop(requests);
        self.submitted.notify_all();
    }

    /// No point is left unsignalled, so that nothing hangs.
    fn void_the_rest(&self, cause: Error) {
        let first = || self.requests.lock().waiting.front().cloned();
        while let Some(request) = first() {
            let Request { ref fetch, hits, early, ready, .. } = request;
            // A fetch that failed halfway has given the memory of its reached points back to the host.
            let is_pending = |point| self.scheduler.gpu.is_reached(point) != Ok(true);
            if let Integers::Mapped(slots) = fetch.slots
                && !slots.is_null()
                && is_pending(early)
            {
                // SAFETY: the host's contract for the fetch. The host's kernels still run, and slot 0
                // keeps their reads inside the banks.
                unsafe { slots.write_bytes(0, fetch.id_count() as usize) };
            }
            if !fetch.hit_slots.is_null() && is_pending(hits) {
                // SAFETY: the host's contract for the fetch. These bytes make each number -1.
                unsafe { fetch.hit_slots.write_bytes(0xff, fetch.id_count() as usize) };
            }
            self.scheduler.void_all(&request.points(), cause.clone());
            _ = self.scheduler.gpu.signal(ready);
            self.finish_first();
        }
    }
}

impl Bypass for Server {
    fn flush(&self, point: Point, deadline: Option<Instant>) -> bool {
        let mut requests = self.requests.lock();
        let is_waiting = |it: &mut Requests| {
            point.raw() == it.last.raw()
                && it.submitted.value() < point.value().min(it.last.value())
        };
        match deadline {
            Some(deadline) => {
                _ = self.submitted.wait_while_until(&mut requests, is_waiting, deadline)
            }
            None => self.submitted.wait_while(&mut requests, is_waiting),
        }
        !is_waiting(&mut requests)
    }

    fn catch_up(&self, deadline: Option<Instant>) -> bool {
        let mut requests = self.requests.lock();
        let last = requests.last.value();
        let can_run = |request: &Request| {
            request.ready.value() <= last
                && !self.is_blocked.load(Ordering::SeqCst)
                && !self.scheduler.is_paused()
                && request.obstacle(&self.scheduler.gpu) == Ok(None)
        };
        while requests.waiting.front().is_some_and(can_run) {
            if deadline.is_some_and(|end| end <= Instant::now()) {
                return false;
            }
            self.submitted.wait_for(&mut requests, NAP / 10);
        }
        true
    }

    fn settle(&self, deadline: Option<Instant>) -> bool {
        let fetcher = match deadline {
            Some(deadline) => self.fetcher.try_lock_until(deadline),
            None => Some(self.fetcher.lock()),
        };
        let Some(mut fetcher) = fetcher else { return false };
        // A guess that is left in staging would be submitted during the pause.
        let last = fetcher.as_mut().map(|Fetcher { sender, .. }| {
            sender.urgent.finish_staging().unwrap_or_else(|cause| self.scheduler.fail(cause));
            sender.urgent.last_points()
        });
        drop(fetcher);
        let left =
            deadline.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
        // A lost GPU runs nothing.
        last.filter(|it| !it.is_empty())
            .is_none_or(|last| self.scheduler.gpu.wait_for_all(&last, left).unwrap_or(true))
    }

    fn close(&self) {
        let mut thread = self.thread.lock();
        let Some(running) = thread.take() else { return };
        let requests = self.requests.lock();
        self.closing.store(true, Ordering::SeqCst);
        drop(requests);
        self.called.notify_all();
        _ = running.join();
        self.scheduler.bypasses.give_back_timeline(self.requests.lock().last);
    }
}
