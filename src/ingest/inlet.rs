//! Where the requests of one route wait for its source. An inlet outlives the versions of its flow.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{sleep, timeout};

use super::ticket::Ticket;
use super::traffic::Traffic;
use crate::message::{Delivery, Format};
use crate::settings::Secret;

const BATCH: usize = 256;
/// How many bodies of the largest size one route may hold in memory.
const LARGEST_BODIES: usize = 4;
/// The wait before a message that came back is offered again starts here, and doubles.
const FIRST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// A client that leaves this soon never meant to wait, so leaving does not call its message off,
/// unless the line is longer than `LONG_LINE`.
const HASTY: Duration = Duration::from_millis(100);
const LONG_LINE: usize = 1024;

/// How a source wants its requests read and answered.
pub struct Options {
    /// Must be presented as a Bearer token, and then stands in for a user's password.
    pub token: Option<Secret>,
    /// Overrides Content-Type.
    pub format: Option<Format>,
    pub split: bool,
    /// For a request, the flow's answer. For a WebSocket, acknowledgements.
    pub reply: bool,
    /// How long a request may make no progress.
    pub timeout: Duration,
}

impl Options {
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Refusal {
    Stopped,
    Late,
}

pub(super) struct Inlet {
    gate: watch::Sender<Gate>,
    line: Mutex<Line>,
    /// Kibibytes of large bodies.
    room: Arc<Semaphore>,
    pub traffic: Arc<Traffic>,
}

struct Gate {
    open: bool,
    /// Set while a source is attached.
    options: Option<Arc<Options>>,
    /// The last source's, which holds while none is attached.
    timeout: Duration,
}

#[derive(Default)]
struct Line {
    tickets: VecDeque<Arc<Ticket>>,
    source: Option<Waker>,
}

impl Inlet {
    pub fn new(max_message_size: usize, traffic: Arc<Traffic>) -> Arc<Self> {
        Arc::new(Self {
            gate: watch::Sender::new(Gate { open: true, options: None, timeout: Options::DEFAULT_TIMEOUT }),
            line: Mutex::default(),
            room: Arc::new(Semaphore::new(kibibytes(max_message_size) as usize * LARGEST_BODIES)),
            traffic,
        })
    }

    pub fn set_open(&self, open: bool) {
        self.gate.send_modify(|gate| gate.open = open);
        if !open {
            self.line.lock().tickets.drain(..).for_each(|ticket| ticket.leave_line());
        }
    }

    pub fn attach(self: Arc<Self>, options: Options) -> Arrivals {
        let options = Arc::new(options);
        self.gate.send_modify(|gate| {
            gate.timeout = options.timeout;
            gate.options = Some(options.clone());
        });
        Arrivals { inlet: self, options }
    }

    /// Waits for a source to be attached.
    pub async fn options(&self) -> Result<Arc<Options>, Refusal> {
        let decided = |gate: &Gate| if gate.open { gate.options.clone().map(Ok) } else { Some(Err(Refusal::Stopped)) };
        let patience = {
            let gate = self.gate.borrow();
            match decided(&gate) {
                Some(decision) => return decision,
                None => gate.timeout,
            }
        };
        let mut gate = self.gate.subscribe();
        let changed = Box::pin(timeout(patience, gate.wait_for(|gate| decided(gate).is_some()))).await;
        changed.ok().and_then(|gate| decided(&*gate.ok()?)).unwrap_or(Err(Refusal::Late))
    }

    pub async fn stopped(&self) {
        // The sender is `self`, so the channel cannot close.
        let _ = self.gate.subscribe().wait_for(|gate| !gate.open).await;
    }

    /// Waits until the route may hold `bytes` more.
    pub async fn room_for(&self, bytes: usize, patience: Duration) -> Result<OwnedSemaphorePermit, Refusal> {
        tokio::select! {
            room = self.room.clone().acquire_many_owned(kibibytes(bytes)) => room.map_err(|_| Refusal::Stopped),
            () = self.stopped() => Err(Refusal::Stopped),
            () = sleep(patience) => Err(Refusal::Late),
        }
    }

    /// Offers the ticket's messages until each has an outcome, for as long as the route is open.
    pub async fn offer(&self, ticket: &Arc<Ticket>) -> Result<(), Refusal> {
        let mut pause = FIRST_PAUSE;
        loop {
            self.line_up(ticket)?;
            if ticket.round().await {
                return Ok(());
            }
            if self.gate.borrow().open {
                Box::pin(sleep(pause)).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
    }

    /// Like [`Self::offer`], but gives up when `patience` passes with no message finished. Whatever
    /// has not entered the flow by then, or when the future is dropped, never enters it.
    pub async fn offer_within(&self, ticket: &Arc<Ticket>, patience: Duration) -> Result<(), Refusal> {
        let mut caller = Caller { inlet: self, ticket, since: Some(Instant::now()) };
        let (mut offer, mut finished) = (pin!(self.offer(ticket)), 0);
        let outcome = loop {
            match timeout(patience, &mut offer).await {
                Ok(outcome) => break outcome,
                Err(_) if ticket.finished() > finished => finished = ticket.finished(),
                Err(_) => {
                    self.withdraw(ticket);
                    break Err(Refusal::Late);
                }
            }
        };
        caller.since = None;
        outcome
    }

    fn line_up(&self, ticket: &Arc<Ticket>) -> Result<(), Refusal> {
        let mut line = self.line.lock();
        // Read under the line's lock, or the ticket could slip in after a stop has emptied the line.
        if !self.gate.borrow().open {
            return Err(Refusal::Stopped);
        }
        ticket.join_line();
        line.tickets.push_back(ticket.clone());
        if let Some(source) = line.source.take() {
            ticket.relay.wake(source);
        }
        Ok(())
    }

    fn withdraw(&self, ticket: &Arc<Ticket>) {
        let mut line = self.line.lock();
        if let Some(place) = line.tickets.iter().position(|waiting| Arc::ptr_eq(waiting, ticket)) {
            line.tickets.remove(place);
        }
        ticket.depart();
    }
}

fn kibibytes(bytes: usize) -> u32 {
    // The cap keeps a semaphore's count within bounds on 32-bit gateways.
    bytes.div_ceil(1024).min(1 << 24) as u32
}

/// Notices that a client has hung up, which drops its request's future.
struct Caller<'a> {
    inlet: &'a Inlet,
    ticket: &'a Arc<Ticket>,
    /// Set while it waits.
    since: Option<Instant>,
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        let Some(since) = self.since else { return };
        let hasty = since.elapsed() < HASTY && self.inlet.line.lock().tickets.len() <= LONG_LINE;
        if self.ticket.awaits_reply || !hasty {
            self.inlet.withdraw(self.ticket);
        }
    }
}

/// A source's end of its route. Once it is dropped, requests wait for the next one.
pub struct Arrivals {
    inlet: Arc<Inlet>,
    options: Arc<Options>,
}

impl Arrivals {
    /// Waits for one message and takes what else is there. Dropping the future loses nothing.
    pub async fn take(&mut self) -> Vec<Delivery> {
        poll_fn(|cx| {
            let mut line = self.inlet.line.lock();
            let mut batch = Vec::with_capacity(line.tickets.len().min(BATCH));
            while batch.len() < BATCH
                && let Some(ticket) = line.tickets.pop_front()
            {
                // To the back, so that a request of a million rows does not hold up the others.
                if ticket.draw(&mut batch, BATCH) {
                    line.tickets.push_back(ticket);
                }
            }
            if batch.is_empty() {
                line.source = Some(cx.waker().clone());
                return Poll::Pending;
            }
            Poll::Ready(batch)
        })
        .await
    }
}

impl Drop for Arrivals {
    fn drop(&mut self) {
        // The next source may have attached already.
        self.inlet.gate.send_if_modified(|gate| gate.options.take_if(|it| Arc::ptr_eq(it, &self.options)).is_some());
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::join;

    use super::super::ticket::Load;
    use super::*;
    use crate::message::{Map, Message, Outcome, Value};

    const SOON: Duration = Duration::from_millis(20);
    const NEVER: Duration = Duration::from_secs(60);

    fn run(test: impl AsyncFnOnce(Arc<Inlet>)) {
        actix_rt::System::new()
            .block_on(async { timeout(NEVER / 2, test(Inlet::new(1024, Arc::default()))).await.unwrap() });
    }

    fn attach(inlet: &Arc<Inlet>) -> Arrivals {
        inlet.clone().attach(Options { token: None, format: None, split: false, reply: false, timeout: NEVER })
    }

    fn numbers(count: i64, awaits_reply: bool) -> Arc<Ticket> {
        let items = Arc::new((0..count).map(Value::from).collect());
        Ticket::new(Load::Items(Message::new(Value::Null, Map::new()), items), awaits_reply, None)
    }

    #[test]
    fn messages_that_come_back_go_to_the_next_source_first_and_keep_their_ids() {
        run(async |inlet| {
            let ticket = numbers(300, false);
            let flow = async {
                let mut first = attach(&inlet).take().await;
                assert_eq!(first.len(), BATCH);
                let returned: Vec<_> = first.drain(250..).rev().map(|it| it.message.meta.id).collect();
                first.into_iter().for_each(|it| it.claim.done());

                let second = attach(&inlet).take().await;
                assert!(second[..6].iter().rev().map(|it| it.message.meta.id).eq(returned));
                assert!(
                    second.iter().map(|it| it.message.data.value().unwrap().clone()).eq((250..300).map(Value::Int))
                );
                second.into_iter().for_each(|it| it.claim.done());
            };
            assert_eq!(join!(inlet.offer_within(&ticket, NEVER), flow).0, Ok(()));
        });
    }

    #[test]
    fn a_request_that_timed_out_never_enters_the_flow() {
        run(async |inlet| {
            let ticket = numbers(1, false);
            assert_eq!(inlet.offer_within(&ticket, SOON).await, Err(Refusal::Late));
            assert!(attach(&inlet).take().now_or_never().is_none());
            assert!(!ticket.entered());
        });
    }

    #[test]
    fn a_stop_refuses_what_waits_but_answers_what_the_flow_holds() {
        run(async |inlet| {
            let (inside, waiting) = (numbers(1, false), numbers(1, false));
            let flow = async {
                let held = attach(&inlet).take().await;
                let (refusal, ()) = join!(inlet.offer_within(&waiting, NEVER), async { inlet.set_open(false) });
                assert_eq!(refusal, Err(Refusal::Stopped));
                held.into_iter().for_each(|it| it.claim.settle(Outcome::Done));
            };
            assert_eq!(join!(inlet.offer_within(&inside, NEVER), flow).0, Ok(()));
        });
    }

    #[test]
    fn a_caller_that_left_is_no_longer_wanted() {
        run(async |inlet| {
            let (ticket, mut arrivals) = (numbers(1, true), attach(&inlet));
            let held = tokio::select! {
                outcome = inlet.offer_within(&ticket, NEVER) => panic!("{outcome:?} with the claim unsettled"),
                held = arrivals.take() => held,
            };
            assert!(!held[0].claim.origin().unwrap().is_wanted());
        });
    }

    #[test]
    fn a_route_holds_only_a_few_of_the_largest_bodies() {
        run(async |inlet| {
            let mut held = Vec::new();
            for _ in 0..LARGEST_BODIES {
                held.push(inlet.room_for(1024, NEVER).await.unwrap());
            }
            assert_eq!(inlet.room_for(1, SOON).await.err(), Some(Refusal::Late));
            held.pop();
            assert!(inlet.room_for(1024, NEVER).await.is_ok());
        });
    }
}
