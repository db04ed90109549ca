//! Subscribes in a lasting session, so the broker keeps whatever the flow has not made safe.

use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::link::{Incoming, Link, explained};
use super::{Dial, LinkError};
use crate::message::{Claim, Delivery, FailureNote, Format, Message, Outcome, Settle, Timestamp};
use crate::mqtt::packet::{Ack, Oversized, Packet, Step, Version, v5};
use crate::mqtt::{Filter, MessageMaker, Publish, Qos};

/// The socket is left unread while this much waits for the flow.
const READY_MESSAGES: usize = 512;
const READY_BYTES: usize = 1 << 20;

pub struct Interest {
    pub filter: Filter,
    /// Filters that the session may still have from earlier versions of the flow.
    pub former: Vec<String>,
    pub qos: Qos,
    pub format: Format,
}

pub struct Subscriber {
    arrivals: mpsc::Receiver<Vec<Delivery>>,
    /// `None` asks the connection to leave.
    settled: mpsc::UnboundedSender<Option<(u64, Outcome)>>,
    task: JoinHandle<LinkError>,
}

struct Settlements(mpsc::UnboundedSender<Option<(u64, Outcome)>>);

impl Settle for Settlements {
    fn settle(&self, token: u64, outcome: Outcome) {
        drop(self.0.send(Some((token, outcome))));
    }
}

impl Subscriber {
    /// A flow delivers at least once, so QoS 2 is asked for as 1. Unless `afresh`, a session that a
    /// broker of 3.1.1 still has is not subscribed again, as that would repeat the retained messages.
    pub async fn connect(dial: &Dial, interest: &Interest, afresh: bool) -> Result<Self, LinkError> {
        let Interest { ref filter, ref former, qos, format } = *interest;
        let (qos, lasting) = (qos.min(Qos::AtLeastOnce), qos > Qos::AtMostOnce);
        let session_expiry_interval_secs = if lasting { u32::MAX } else { 0 };
        let connect = v5::Connect {
            clean_start: !lasting,
            session_expiry_interval_secs,
            receive_max: Some(dial.max_in_flight),
            ..dial.connect.clone()
        };
        let mut link = Link::open(dial, connect).await?;
        let subscribes = afresh || link.version == Version::V5 || !link.terms.session_present;
        if subscribes && !former.is_empty() {
            let topic_filters = former.iter().map(|filter| filter.clone().into()).collect();
            let packet_id = NonZero::<u16>::MAX;
            link.send(Packet::Control(
                v5::Unsubscribe { packet_id, user_properties: Vec::new(), topic_filters }.into(),
            ))?;
        }
        if subscribes {
            let options = v5::SubscriptionOptions {
                qos: qos.into(),
                retain_handling: v5::RetainHandling::AtSubscribeNew,
                ..Default::default()
            };
            let topic_filters = vec![(filter.as_str().to_owned().into(), options)];
            link.send(Packet::Control(
                v5::Subscribe { packet_id: NonZero::<u16>::MIN, id: None, user_properties: Vec::new(), topic_filters }
                    .into(),
            ))?;
        }
        let ((settled, settlements), (hand_over, arrivals), (live, is_live)) =
            (mpsc::unbounded_channel(), mpsc::channel(1), oneshot::channel());
        let pipe = Pipe {
            claims: Arc::new(Settlements(settled.clone())),
            filter: filter.clone(),
            maker: MessageMaker::default(),
            ready: Vec::new(),
            ready_bytes: 0,
            unacknowledged: VecDeque::new(),
            first: 0,
            live: Some(live),
            link,
            qos,
            format,
        };
        let mut subscriber =
            Self { arrivals, settled, task: tokio::task::spawn_local(pipe.run(hand_over, settlements)) };
        if subscribes
            && timeout(dial.timeout, is_live).await.map_err(|_| LinkError::silent("SUBACK", dial.timeout))?.is_err()
        {
            return Err(subscriber.ended().await);
        }
        Ok(subscriber)
    }

    /// Safe to cancel. Must not be called again after an error.
    pub async fn next(&mut self) -> Result<Vec<Delivery>, LinkError> {
        match self.arrivals.recv().await {
            Some(deliveries) => Ok(deliveries),
            None => Err(self.ended().await),
        }
    }

    /// Sends the acknowledgements that are due, and leaves so that the will is not published.
    pub async fn close(mut self) {
        drop(self.settled.send(None));
        self.ended().await;
    }

    async fn ended(&mut self) -> LinkError {
        (&mut self.task).await.unwrap_or(LinkError::Closed)
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Pipe {
    link: Link,
    claims: Arc<Settlements>,
    filter: Filter,
    qos: Qos,
    format: Format,
    maker: MessageMaker,
    ready: Vec<Delivery>,
    ready_bytes: usize,
    /// In the order of arrival, which is the order in which they must be acknowledged.
    unacknowledged: VecDeque<(Ack, Option<Outcome>)>,
    /// The token of the first of those.
    first: u64,
    /// Told of the SUBACK, or of a message that came before it.
    live: Option<oneshot::Sender<()>>,
}

type Settled = mpsc::UnboundedReceiver<Option<(u64, Outcome)>>;

impl Pipe {
    async fn run(mut self, hand_over: mpsc::Sender<Vec<Delivery>>, mut settlements: Settled) -> LinkError {
        match self.serve(&hand_over, &mut settlements).await {
            Ok(()) => self.link.leave().await.err().unwrap_or(LinkError::HandedBack),
            Err(error) => error,
        }
    }

    async fn serve(
        &mut self,
        hand_over: &mpsc::Sender<Vec<Delivery>>,
        settlements: &mut Settled,
    ) -> Result<(), LinkError> {
        let mut settled = Vec::new();
        loop {
            self.take_packets()?;
            if self.acknowledge()? {
                return Ok(());
            }
            let listening = self.has_room();
            tokio::select! {
                biased;
                Ok(place) = hand_over.reserve(), if !self.ready.is_empty() => {
                    self.ready_bytes = 0;
                    place.send(std::mem::take(&mut self.ready));
                }
                _ = settlements.recv_many(&mut settled, usize::MAX) => {
                    let leaving = settled.contains(&None);
                    for (token, outcome) in settled.drain(..).flatten() {
                        self.unacknowledged[(token - self.first) as usize].1 = Some(outcome);
                    }
                    if leaving {
                        return self.acknowledge().map(drop);
                    }
                }
                exchanged = self.link.exchange(listening) => exchanged?,
            }
        }
    }

    fn has_room(&self) -> bool {
        self.ready.len() < READY_MESSAGES && self.ready_bytes < READY_BYTES
    }

    fn take_packets(&mut self) -> Result<(), LinkError> {
        let now = Timestamp::now();
        while self.has_room()
            && let Some(incoming) = self.link.incoming()?
        {
            match incoming {
                Incoming::Publish(header, publish) => {
                    let (message, qos, id) = (self.maker.make(&publish, self.format, now), publish.qos, header.id);
                    self.ready_bytes += publish.size();
                    self.arrive(message, qos, id);
                }
                // Left unacknowledged, it would come again on every connection, ahead of all the others.
                Incoming::Oversized(Oversized { topic, qos, id, size }) => {
                    let mut message = self.maker.make(&Publish::new(topic, Vec::new(), qos), Format::Bytes, now);
                    let reason =
                        format!("a packet of {size} bytes is over limits.maxMessageSize, so its payload was not kept");
                    message.failure =
                        Some(Arc::new(FailureNote { message: reason, module: String::new(), attempts: 0 }));
                    self.arrive(message, qos, id);
                }
                Incoming::Nothing => continue,
                Incoming::Ack(Ack { step: Step::PubRel, id, .. }) => {
                    self.link.send(Packet::Ack(Ack::new(Step::PubComp, id)))?
                }
                Incoming::Ack(_) => {}
                Incoming::Subscribed(ack) => {
                    if let Some(granted) =
                        ack.status.iter().find(|granted| !(self.qos as u8..=2).contains(&u8::from(**granted)))
                    {
                        let why = explained(granted, &ack.reason_string);
                        return Err(LinkError::Refused(format!(
                            "{} at QoS {}: {why}",
                            self.filter.as_str(),
                            self.qos as u8
                        )));
                    }
                }
            }
            self.live.take().map(|live| live.send(()));
        }
        Ok(())
    }

    fn arrive(&mut self, message: Message, qos: Qos, id: u16) {
        let claim = if qos == Qos::AtMostOnce {
            Claim::free()
        } else {
            let step = if qos == Qos::AtLeastOnce { Step::PubAck } else { Step::PubRec };
            self.unacknowledged.push_back((Ack::new(step, id), None));
            Claim::new(self.claims.clone(), self.first + self.unacknowledged.len() as u64 - 1)
        };
        self.ready.push(Delivery { message, claim });
    }

    /// Says whether a message was handed back, which the broker sends again only on the next connection.
    fn acknowledge(&mut self) -> Result<bool, LinkError> {
        while let Some((ack, _)) = self.unacknowledged.pop_front_if(|(_, outcome)| *outcome == Some(Outcome::Done)) {
            self.first += 1;
            self.link.send(Packet::Ack(ack))?;
        }
        Ok(matches!(self.unacknowledged.front(), Some((_, Some(_)))))
    }
}
