//! A lane: takes messages in order, has the module try them, and acts on the verdicts.

use std::mem;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::time::sleep;

use super::Hosted;
use super::backlog::{Entry, Ticket};
use super::give_up::Losses;
use super::outlet::Outgoing;
use super::probation::Trial;
use super::worker::{Panic, Worker, guarded};
use crate::event::Outage;
use crate::message::{Delivery, Outcome, Timestamp};
use crate::module::{Failure, FailureKind, Pipeline, Verdict};
use crate::runtime::deployment::Cause;
use crate::runtime::policy::{Decision, Retries};
use crate::store::Fate;

/// Dead letters may be this far ahead of the disk before the lane waits for it.
const UNSYNCED_LETTER_BYTES: u64 = 1 << 20;
/// The supervisor is about to take the instance away.
const AT_A_SHUT_GATE: Duration = Duration::from_millis(100);

type Batch = (Vec<Delivery>, Vec<Ticket>);
type Attempted = (Batch, Result<Vec<Verdict>, Panic>);

pub struct Lane<'a> {
    host: &'a Hosted,
    index: usize,
    retries: Retries,
    out: Outgoing<'a>,
    /// Set by a failure: nothing more is started, and the lane waits this long once all is back.
    pause: Option<Duration>,
    /// What is to be tried again after the pause, in order.
    again: Vec<Entry>,
    /// This many messages are tried singly, to find the one that crashed a batch.
    singly: usize,
    trouble: Trouble,
    outage: Option<Outage>,
    unsynced_letters: u64,
}

/// Why this lane has its module in Warning.
#[derive(Clone, Copy, PartialEq)]
enum Trouble {
    None,
    /// Ends when a connection is made.
    Connection,
    /// Ends when an attempt gets an answer.
    Attempt,
}

impl<'a> Lane<'a> {
    pub fn new(host: &'a Hosted, index: usize) -> Self {
        let (retries, out) = (Retries::new(host.module().spec().hosting.retry), host.outlet.gather());
        Self {
            host,
            index,
            retries,
            out,
            pause: None,
            again: Vec::new(),
            singly: 0,
            trouble: Trouble::None,
            outage: None,
            unsynced_letters: 0,
        }
    }

    pub async fn run(mut self) {
        let inbox = &self.host.inbox;
        loop {
            let worker = self.host.lane_worker().await;
            match inbox.stalling(guarded(worker.connect())).await {
                Ok(Ok(())) => self.work(&worker).await,
                Ok(Err(failure)) => self.cannot_connect(&worker, failure).await,
                Err(panic) => self.host.crashed(&worker, panic, true),
            }
            inbox.put_back(self.index, mem::take(&mut self.again));
            if let Some(pause) = self.pause.take().filter(|pause| !pause.is_zero()) {
                let waited = async {
                    tokio::select! { () = sleep(pause) => {}, () = inbox.head_changed.notified() => {} }
                };
                inbox.stalling(waited).await;
                self.host.pick_up_secrets(&worker);
                if self.trouble == Trouble::Attempt
                    && !inbox.backlog.borrow().has_work(self.index)
                    && inbox.spool.has_read_all()
                {
                    self.show(Trouble::None, None);
                }
            }
        }
    }

    async fn cannot_connect(&mut self, worker: &Rc<Worker>, failure: Failure) {
        let kind = match failure.kind {
            kind @ FailureKind::Unreachable { .. } => kind,
            _ => FailureKind::Unreachable { retry_after: None },
        };
        self.show(Trouble::Connection, Some(&failure));
        if self.retries.outages_count() && self.host.inbox.backlog.borrow().has_work(self.index) {
            let head = self.host.inbox.take(self.index, 1).await;
            self.conclude(worker, (head, Ok(vec![Err(Failure { kind, ..failure })]))).await;
        } else {
            self.pause = Some(self.retries.missed(kind));
        }
    }

    /// Ends after a failure that needs a pause, or when the instance is withdrawn, with nothing in flight.
    async fn work(&mut self, worker: &Rc<Worker>) {
        if self.trouble == Trouble::Connection {
            self.show(Trouble::None, None);
        }
        let (host, pipeline) = (self.host, worker.pipeline());
        let pipeline =
            host.module().spec().hosting.lane_share.map_or(pipeline, |it| Pipeline { batch: it, window: it });
        host.probation.narrow(pipeline.window * host.module().spec().hosting.concurrency);
        let (mut withdrawn, mut lost) = (pin!(host.withdrawn(worker)), pin!(guarded(worker.lost())));
        let (mut flight, mut in_flight) = (FuturesOrdered::new(), 0);
        let mut shut_out: Option<Batch> = None;
        while self.pause.is_none() || in_flight > 0 {
            let (going, careful) = (self.pause.is_none(), self.singly > 0 || host.probation.is_on());
            let room =
                if careful { usize::from(in_flight == 0) } else { pipeline.batch.min(pipeline.window - in_flight) };
            tokio::select! {
                biased;
                Some(attempted) = flight.next() => {
                    let attempted: Attempted = attempted;
                    in_flight -= attempted.0.0.len();
                    self.conclude(worker, attempted).await;
                }
                () = &mut withdrawn, if going => self.pause = Some(Duration::ZERO),
                lost = &mut lost, if going && in_flight == 0 => match lost {
                    Ok(failure) => {
                        self.show(Trouble::Connection, Some(&failure));
                        self.pause = Some(self.retries.missed(failure.kind));
                    }
                    Err(panic) => {
                        host.crashed(worker, panic, true);
                        self.pause = Some(Duration::ZERO);
                    }
                },
                batch = host.inbox.take(self.index, room), if going && room > 0 => {
                    let mut batch = self.screen(batch).await;
                    if !host.is_source() && !host.lets_through(&mut batch.0) {
                        shut_out = Some(batch);
                        self.pause = Some(AT_A_SHUT_GATE);
                    } else if !batch.0.is_empty() {
                        in_flight += batch.0.len();
                        self.singly = self.singly.saturating_sub(1);
                        flight.push_back(attempt(host, worker, batch));
                    }
                }
            }
        }
        self.again.extend(shut_out.into_iter().flat_map(|(deliveries, tickets)| deliveries.into_iter().zip(tickets)));
    }

    /// Takes out of a batch what is not worth an attempt.
    async fn screen(&mut self, batch: Batch) -> Batch {
        let unwanted = |delivery: &Delivery| delivery.claim.origin().is_some_and(|origin| !origin.is_wanted());
        if !batch.0.iter().any(unwanted) && batch.1.iter().all(|ticket| ticket.doom.is_none()) {
            return batch;
        }
        let (arrived, mut kept) = (batch.0[0].message.meta.time, Batch::default());
        let (mut finished, mut losses) = (Vec::new(), Losses::default());
        for (delivery, mut ticket) in batch.0.into_iter().zip(batch.1) {
            if unwanted(&delivery) {
                delivery.claim.settle(Outcome::Failed("the caller no longer waits".into()));
                finished.push((ticket, Fate::Dropped));
            } else if let Some(failure) = ticket.doom.take() {
                ticket.attempts += 1;
                let fate = self.give_up(&mut losses, delivery, &ticket, &failure);
                finished.push((ticket, fate));
            } else {
                kept.extend([(delivery, ticket)]);
            }
        }
        self.send_on(&finished, losses, arrived).await;
        kept
    }

    async fn conclude(&mut self, worker: &Rc<Worker>, ((deliveries, tickets), result): Attempted) {
        let (arrived, crashed) = (deliveries[0].message.meta.time, result.is_err());
        let mut verdicts = result.unwrap_or_else(|panic| self.blame(worker, panic, deliveries.len())).into_iter();
        let (mut finished, mut losses) = (Vec::with_capacity(deliveries.len()), Losses::default());
        self.out.expect(deliveries.len());
        for (delivery, mut ticket) in deliveries.into_iter().zip(tickets) {
            let fate = match verdicts.next() {
                Some(Ok(output)) => {
                    if let Some(many) = self.out.push_output(delivery, output) {
                        self.out.push_many(many).await;
                    }
                    Fate::Completed
                }
                Some(Err(failure)) if self.is_final(&failure, &delivery, &mut ticket) => {
                    self.give_up(&mut losses, delivery, &ticket, &failure)
                }
                // It must be retried, or it lies behind one that must.
                _ => {
                    self.pause.get_or_insert_default();
                    self.again.push((delivery, ticket));
                    continue;
                }
            };
            finished.push((ticket, fate));
        }
        if crashed {
            self.pause.get_or_insert_default();
        } else if finished.iter().any(|(_, fate)| *fate == Fate::Completed) {
            self.host.proved();
        }
        if !finished.is_empty() {
            self.retries.reached();
            if self.again.is_empty() && self.trouble == Trouble::Attempt {
                self.show(Trouble::None, None);
            }
            self.send_on(&finished, losses, arrived).await;
        }
    }

    /// A panic spends an attempt of the message in hand. In a batch, that message must first be found.
    fn blame(&mut self, worker: &Rc<Worker>, panic: Panic, messages: usize) -> Vec<Verdict> {
        let failure = Failure::transient(&panic.0);
        self.host.crashed(worker, panic, messages == 1);
        if messages == 1 {
            return vec![Err(failure)];
        }
        self.singly = self.singly.max(messages);
        Vec::new()
    }

    fn is_final(&mut self, failure: &Failure, delivery: &Delivery, ticket: &mut Ticket) -> bool {
        // A call that was in flight behind a failed one is not at fault for failing with it.
        if !self.again.is_empty() && failure.kind != FailureKind::Permanent {
            return false;
        }
        let Decision::Retry(wait) = self.retries.failed(failure.kind, &mut ticket.attempts) else { return true };
        self.pause = Some(wait);
        // An alert that fails would change the status, which would make another alert to fail.
        if failure.kind != FailureKind::Transient || !delivery.message.meta.from_notification {
            self.show(Trouble::Attempt, Some(failure));
        }
        false
    }

    fn give_up(&mut self, losses: &mut Losses, delivery: Delivery, ticket: &Ticket, failure: &Failure) -> Fate {
        self.unsynced_letters += ticket.size + 256;
        losses.give_up(
            self.host.module(),
            &self.host.inbox.spool.store,
            delivery,
            ticket,
            &failure.reason,
            &mut self.out,
        )
    }

    async fn send_on(&mut self, finished: &[(Ticket, Fate)], losses: Losses, arrived: Timestamp) {
        let (inbox, made_letters) = (&self.host.inbox, losses.made_letters());
        self.out.flush().await;
        inbox.finish(finished, arrived);
        losses.tell(&inbox.module);
        if self.unsynced_letters > UNSYNCED_LETTER_BYTES {
            self.unsynced_letters = 0;
            drop(inbox.spool.store.flush().await);
        }
        // Letters made from stored messages take no more room than those did.
        if made_letters && finished.iter().any(|(ticket, _)| ticket.seq.is_none()) {
            while !inbox.spool.has_room(&inbox.module) {
                inbox.stalling(inbox.spool.store.room_changed()).await;
            }
        }
    }

    fn show(&mut self, trouble: Trouble, failure: Option<&Failure>) {
        // A connection that opens proves less than an attempt that succeeds.
        self.trouble =
            if (self.trouble, trouble) == (Trouble::Attempt, Trouble::Connection) { self.trouble } else { trouble };
        let is_away = |failure: &&Failure| trouble == Trouble::Connection || failure.kind != FailureKind::Transient;
        self.outage = failure.filter(is_away).map(|_| self.host.module().deployment.outages.begin());
        self.host.module().set_trouble(Cause::Lane(self.index), failure.map(|failure| failure.reason.clone()));
    }
}

async fn attempt(host: &Hosted, worker: &Worker, mut batch: Batch) -> Attempted {
    let Some(seq) = batch.1[0].seq.filter(|_| host.probation.is_on()) else {
        let result = guarded(worker.attempt(&batch.0)).await;
        return (batch, result);
    };
    let result = match host.probation.begin(&host.inbox, seq).await {
        Trial::Open(_dock) => {
            let result = guarded(worker.attempt(&batch.0)).await;
            host.probation
                .survived(
                    &host.inbox,
                    matches!(result.as_deref(), Ok([Ok(_)] | [Err(Failure { kind: FailureKind::Permanent, .. })])),
                )
                .await;
            result
        }
        Trial::Guilty(crashes) => {
            batch.1[0].attempts = crashes - 1;
            Ok(vec![Err(Failure::permanent(format!("The node died {crashes} times while it tried this message")))])
        }
    };
    (batch, result)
}
