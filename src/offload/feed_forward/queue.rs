//! Turns calls into jobs, in an order that keeps them apart in the workspace and in the cache's slots.

use std::sync::Arc;

use super::call::{Call, Part};
use super::id_check::{IdCheck, SpareReports};
use super::plan::Plan;
use super::steps::Step;
use super::submission::{self, Shared, Submission};
use crate::cache::{Supply, Turn};
use crate::error::Result;
use crate::gpu::{Buffer, Point, keep_last};
use crate::offload::operand::bind;
use crate::order::{After, Scheduler, StartWhen, Transaction, end_of};

/// The steps for some tokens (a part) and for the experts that are in the cache together (a turn),
/// with the point from which those experts are there.
type Round = (Vec<Step>, Point);

pub(super) struct Queue {
    pub supply: Supply,
    workspace: Option<Buffer>,
    spare_reports: SpareReports,
    /// The calls that may be unfinished. Calls of one job need not wait for each other, since each begins
    /// with a barrier and leaves nothing in the workspace. A call of several jobs waits for all of them.
    calls: Vec<Point>,
    /// The last call of several jobs, which leaves values in the workspace between them.
    long_call: Point,
}

impl Queue {
    pub fn new(supply: Supply) -> Self {
        let (workspace, spare_reports, calls, long_call) = Default::default();
        Self { supply, workspace, spare_reports, calls, long_call }
    }

    /// `layer` is the call's number in the cache. The batch must not be empty.
    pub fn run(
        &mut self,
        scheduler: &Arc<Scheduler>,
        call: &Call<'_>,
        layer: usize,
        after: Point,
    ) -> Result<Point> {
        let plan = Plan::new(call, &mut self.workspace)?;
        let starts = (0..call.batch).step_by(plan.tokens as usize);
        let parts: Vec<_> =
            starts.map(|start| start..call.batch.min(start + plan.tokens)).collect();
        let mut buffers: Vec<_> = call.buffers().chain([plan.buffer.clone()]).collect();
        let (mut rounds, mut id_check, mut turns) = (Vec::new(), None, Vec::new());
        match &mut self.supply {
            Supply::Whole(whole) => {
                let (ready, is_routed) = (whole.send(layer)?, call.demand(&parts[0]).is_some());
                id_check =
                    is_routed.then(|| IdCheck::new(call, &self.spare_reports)).transpose()?;
                for part in parts.into_iter().map(|tokens| call.part(tokens)) {
                    let mut steps = plan.steps(call, &part)?;
                    if let Some(check) = &id_check {
                        steps.insert(1, check.step(call, &part)?);
                    }
                    rounds.push((steps, ready));
                }
            }
            Supply::Fetched(cache) => {
                let demands: Vec<_> = parts.iter().map(|tokens| call.demand(tokens)).collect();
                turns = cache.plan(layer, &demands)?;
                for &Turn { demand, is_first, is_last, ref numbers, ready, .. } in &turns {
                    let tokens = parts[demand].clone();
                    let slots = Some(bind(call.gpu, numbers, 0..4 * call.choices(&tokens)));
                    let (is_first_turn, is_last_turn) = (is_first, is_last);
                    let part = Part { slots, is_first_turn, is_last_turn, ..call.part(tokens) };
                    rounds.push((plan.steps(call, &part)?, ready));
                }
                // Turns alternate between two buffers of slot numbers, so the first two name both.
                buffers.extend(turns.iter().take(2).map(|turn| turn.numbers.clone()));
            }
        }
        let (scheduler, most_products) = (scheduler.clone(), plan.most_products);
        let shared = Shared { scheduler, most_products, id_check, _buffers: buffers };
        let ends = self.enqueue(Arc::new(shared), rounds, after)?;
        if let Supply::Fetched(cache) = &mut self.supply {
            cache.start(turns, &ends, after)?;
        }
        Ok(end_of(&ends))
    }

    /// Gives the point at which each round is done. After a failure, none of them runs.
    fn enqueue(
        &mut self,
        call: Arc<Shared>,
        rounds: Vec<Round>,
        after: Point,
    ) -> Result<Vec<Point>> {
        let cut = |(steps, ready)| (submission::cut(steps, call.most_products), ready);
        let rounds: Vec<_> = rounds.into_iter().map(cut).collect();
        let mut jobs_left: usize = rounds.iter().map(|(lists, _)| lists.len()).sum();
        let (scheduler, is_long) = (&call.scheduler, jobs_left > 1);
        let mut transaction = is_long.then(|| Transaction::new(scheduler)).transpose()?;
        let gate = transaction.as_ref().map_or(Point::REACHED, |transaction| transaction.gate);
        let free = self.workspace_is_free(scheduler, is_long, after)?;
        let (mut done, mut ends) = (after, Vec::new());
        for (lists, ready) in rounds {
            for steps in lists {
                jobs_left -= 1;
                let submission =
                    Submission { call: call.clone(), steps, ends_call: jobs_left == 0 };
                done = submission.enqueue(&[done, ready, free, gate])?;
                transaction.iter_mut().for_each(|transaction| transaction.add(&[done]));
            }
            ends.push(done);
        }
        transaction.into_iter().for_each(Transaction::commit);
        self.calls.push(done);
        self.long_call = if is_long { done } else { self.long_call };
        Ok(ends)
    }

    /// The point from which this call may use the workspace. It only orders the calls, so an earlier
    /// call's failure does not pass through it.
    fn workspace_is_free(
        &mut self,
        scheduler: &Arc<Scheduler>,
        is_long: bool,
        after: Point,
    ) -> Result<Point> {
        keep_last(&mut self.calls);
        self.calls.retain(|&call| !scheduler.is_done(call));
        let mut users = if is_long { self.calls.clone() } else { vec![self.long_call] };
        let is_implied = |user: Point| user.raw() == after.raw() && user.value() <= after.value();
        users.retain(|&user| !is_implied(user) && !scheduler.is_done(user));
        if users.is_empty() {
            return Ok(Point::REACHED);
        }
        scheduler.add(&users, After::LastUsers, StartWhen::Submitted, None)
    }
}
