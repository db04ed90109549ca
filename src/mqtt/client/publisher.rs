//! Publishes in order, with as many messages in flight as both sides allow.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use super::link::{Incoming, Link};
use super::{Dial, LinkError};
use crate::mqtt::packet::{Ack, Fault, Header, LARGEST, Packet, Step, Version, v5};
use crate::mqtt::{Publish, Qos};

/// No more is encoded while this much waits for the socket.
const UNWRITTEN: usize = 256 << 10;
/// 3.1.1 cannot announce a limit, and Mosquitto drops QoS 2 messages past this one.
const V3_EXACTLY_ONCE: usize = 20;

/// Why one message was not published.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error("the packet has {size} bytes, and the broker takes at most {most}")]
    TooLarge { size: usize, most: usize },
    /// It would take the same message from another client, or at another time.
    #[error("the broker refused the message: {0}")]
    NotNow(&'static str),
    #[error("the broker refused the message: {0}")]
    Invalid(&'static str),
    #[error("the broker refused the message with reason code {0:#04x}")]
    Unspecified(u8),
}

impl Refusal {
    fn of(reason: u8) -> Self {
        use v5::PublishAckReason::*;
        match reason.try_into() {
            Ok(NotAuthorized) => Self::NotNow("not authorised"),
            Ok(QuotaExceeded) => Self::NotNow("quota exceeded"),
            Ok(TopicNameInvalid) => Self::Invalid("its topic is invalid"),
            Ok(PayloadFormatInvalid) => Self::Invalid("its payload is not in the format that it states"),
            _ => Self::Unspecified(reason),
        }
    }
}

type Results = Vec<Result<(), Refusal>>;

pub struct Publisher {
    batches: mpsc::UnboundedSender<Option<Batch>>,
    ended: watch::Receiver<Option<LinkError>>,
    task: JoinHandle<()>,
}

struct Batch {
    publishes: std::vec::IntoIter<Publish<'static>>,
    report: Report,
}

struct Report {
    expected: usize,
    results: Results,
    to: oneshot::Sender<Results>,
}

impl Publisher {
    /// Refuses a broker that could not keep the promise of `qos` or `retain`.
    pub async fn connect(dial: &Dial, qos: Qos, retain: bool) -> Result<Rc<Self>, LinkError> {
        let link = Link::open(dial, v5::Connect { clean_start: true, ..dial.connect.clone() }).await?;
        let most_qos = Qos::from(link.terms.max_qos);
        if qos > Qos::AtMostOnce && most_qos == Qos::AtMostOnce {
            return Err(LinkError::Refused("to acknowledge messages: it supports only `qos: 0`".into()));
        } else if retain && !link.terms.retain_available {
            return Err(LinkError::Refused("to retain messages: set `retain: false`".into()));
        }
        let announced = if (link.version, qos) == (Version::V3, Qos::ExactlyOnce) {
            V3_EXACTLY_ONCE
        } else {
            link.terms.receive_max.get().into()
        };
        let window = announced.min(dial.max_in_flight.get().into());
        let (waiting, reports, flight) = Default::default();
        let pipe = Pipe {
            link,
            window,
            most_qos,
            patience: dial.timeout,
            waiting,
            reports,
            flight,
            first: 0,
            progress: Instant::now(),
        };
        let ((batches, incoming), (end, ended)) = (mpsc::unbounded_channel(), watch::channel(None));
        let task = tokio::task::spawn_local(async move { drop(end.send(Some(pipe.run(incoming).await))) });
        Ok(Rc::new(Self { batches, ended, task }))
    }

    /// The messages take their place in line at this call. Gives a result for each, in order.
    pub fn publish(&self, publishes: Vec<Publish<'static>>) -> impl Future<Output = Results> {
        let ((to, results), expected) = (oneshot::channel(), publishes.len());
        let report = Report { expected, results: Vec::with_capacity(expected), to };
        drop(self.batches.send(Some(Batch { publishes: publishes.into_iter(), report })));
        async move {
            let mut results = results.await.unwrap_or_default();
            if results.len() < expected {
                results.resize(expected, Err(self.lost().await.into()));
            }
            results
        }
    }

    pub fn is_open(&self) -> bool {
        self.ended.borrow().is_none()
    }

    pub async fn lost(&self) -> LinkError {
        self.ended
            .clone()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|ended| ended.clone())
            .unwrap_or(LinkError::Closed)
    }

    /// Leaves so that the will is not published.
    pub async fn close(&self) {
        drop(self.batches.send(None));
        self.lost().await;
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Pipe {
    link: Link,
    window: usize,
    most_qos: Qos,
    patience: Duration,
    waiting: VecDeque<std::vec::IntoIter<Publish<'static>>>,
    reports: VecDeque<Report>,
    flight: VecDeque<Flying>,
    /// The count of messages before those in flight. Packet ids follow from it.
    first: u64,
    /// When the oldest message in flight last got further.
    progress: Instant,
}

struct Flying {
    /// The link has written all of it once it has written this many bytes.
    end: u64,
    stage: Stage,
}

enum Stage {
    Unwritten,
    Awaiting(Step),
    Ended(Result<(), Refusal>),
}

const IDS: u64 = u16::MAX as u64;

impl Pipe {
    async fn run(mut self, mut batches: mpsc::UnboundedReceiver<Option<Batch>>) -> LinkError {
        let served = self.serve(&mut batches).await;
        self.land();
        self.reports.drain(..).for_each(|report| drop(report.to.send(report.results)));
        match served {
            Ok(()) => self.link.leave().await.err().unwrap_or(LinkError::Closed),
            Err(error) => error,
        }
    }

    async fn serve(&mut self, batches: &mut mpsc::UnboundedReceiver<Option<Batch>>) -> Result<(), LinkError> {
        let mut watchdog = std::pin::pin!(sleep_until(self.progress));
        loop {
            self.land();
            self.launch()?;
            if matches!(self.flight.front(), Some(Flying { stage: Stage::Ended(_), .. })) {
                continue;
            }
            let head_is_going_out = self.flight.front().is_some_and(|head| head.end > self.link.written());
            let before = self.link.written();
            tokio::select! {
                biased;
                batch = batches.recv() => {
                    let Some(Batch { publishes, report }) = batch.flatten() else { return Ok(()) };
                    self.waiting.push_back(publishes);
                    self.reports.push_back(report);
                }
                exchanged = self.link.exchange(true) => {
                    self.take_acks()?;
                    exchanged?;
                    if head_is_going_out && self.link.written() > before {
                        self.progress = Instant::now();
                    }
                }
                () = &mut watchdog, if !self.flight.is_empty() => {
                    if self.progress.elapsed() >= self.patience {
                        return Err(LinkError::silent("acknowledgement", self.patience));
                    }
                    watchdog.as_mut().reset(self.progress + self.patience);
                }
            }
        }
    }

    fn launch(&mut self) -> Result<(), LinkError> {
        if self.flight.is_empty() {
            self.progress = Instant::now();
        }
        let most = self.link.terms.max_packet_size.map_or(LARGEST, |most| most as usize);
        while self.link.unwritten() < UNWRITTEN
            && let Some(batch) = self.waiting.front_mut()
        {
            if batch
                .as_slice()
                .first()
                .is_some_and(|next| next.qos != Qos::AtMostOnce && self.flight.len() >= self.window)
            {
                break;
            }
            let Some(mut publish) = batch.next() else {
                self.waiting.pop_front();
                continue;
            };
            publish.qos = publish.qos.min(self.most_qos);
            let id = ((self.first + self.flight.len() as u64) % IDS + 1) as u16;
            let (header, stage) = match publish.qos {
                Qos::AtMostOnce => (Header::new(0), Stage::Unwritten),
                Qos::AtLeastOnce => (Header::new(id), Stage::Awaiting(Step::PubAck)),
                Qos::ExactlyOnce => (Header::new(id), Stage::Awaiting(Step::PubRec)),
            };
            let size = publish.packet_size(&header, self.link.version);
            let stage = if size > most {
                Stage::Ended(Err(Refusal::TooLarge { size, most }))
            } else {
                self.link.send(Packet::Publish(header, publish))?;
                stage
            };
            self.flight.push_back(Flying { end: self.link.written() + self.link.unwritten() as u64, stage });
        }
        Ok(())
    }

    fn take_acks(&mut self) -> Result<(), LinkError> {
        while let Some(incoming) = self.link.incoming()? {
            let ack = match incoming {
                Incoming::Ack(ack) => ack,
                Incoming::Nothing => continue,
                _ => return Err(Fault::protocol("a packet that was not asked for").into()),
            };
            let place = (u64::from(ack.id) - 1 + IDS - self.first % IDS) % IDS;
            let awaited = |flying: &&mut Flying| matches!(flying.stage, Stage::Awaiting(step) if step == ack.step);
            let Some(flying) = self.flight.get_mut(place as usize).filter(awaited) else { continue };
            flying.stage = match ack.step {
                // The broker has owned the message since its PUBREC, whatever its PUBCOMP says.
                Step::PubAck | Step::PubRec if ack.is_refusal() => Stage::Ended(Err(Refusal::of(ack.reason))),
                Step::PubRec => {
                    self.link.send(Packet::Ack(Ack::new(Step::PubRel, ack.id)))?;
                    Stage::Awaiting(Step::PubComp)
                }
                _ => Stage::Ended(Ok(())),
            };
        }
        Ok(())
    }

    /// Reports the messages at the head of the flight that have ended.
    fn land(&mut self) {
        let (written, before) = (self.link.written(), self.first);
        loop {
            while let Some(report) = self.reports.pop_front_if(|report| report.results.len() == report.expected) {
                drop(report.to.send(report.results));
            }
            let has_ended = |head: &mut Flying| {
                matches!(head.stage, Stage::Ended(_)) || matches!(head.stage, Stage::Unwritten) && head.end <= written
            };
            let Some((Flying { stage, .. }, report)) =
                self.flight.pop_front_if(has_ended).zip(self.reports.front_mut())
            else {
                break;
            };
            report.results.push(if let Stage::Ended(result) = stage { result } else { Ok(()) });
            self.first += 1;
        }
        if self.first > before {
            self.progress = Instant::now();
        }
    }
}
