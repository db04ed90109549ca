//! What each packet from a connected client does.

use std::fmt::Display;
use std::sync::Arc;

use foldhash::HashMap;

use super::hub::{Hub, Phase};
use super::kept::Lineage;
use super::layout::Part;
use super::ledger::Entries;
use super::link::{ALIASES, Link};
use super::post::{Author, Post};
use super::routing::Held;
use super::rules::Rules;
use super::session::Session;
use super::turn::Wait;
use crate::mqtt::packet::{Ack, Fault, Frame, Header, Packet, Reason, Step, Version, v5};
use crate::mqtt::{Publish, Qos, topic};
use crate::settings::Limits;

/// Why a connection ends.
pub enum End {
    /// The client sent DISCONNECT.
    Left,
    Lost,
    Fault(Fault),
    /// The session is no longer this connection's.
    Evicted(Box<Link>, Fault),
}

impl From<Fault> for End {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// What holds for a client until its connection ends.
pub struct Peer {
    pub key: u64,
    pub client_id: Arc<str>,
    pub version: Version,
    rules: Arc<Rules>,
    receive_maximum: usize,
    largest_payload: usize,
    aliases: HashMap<u16, Box<str>>,
    /// Its messages of QoS 1 and 2 whose exchange we have not finished.
    unacknowledged: usize,
    /// Packets that called for a reply, since it last took its output.
    pub unread_replies: usize,
    warned: bool,
}

impl Peer {
    pub fn new(key: u64, session: &Session, version: Version, limits: &Limits) -> Self {
        Self {
            key,
            client_id: session.head.client_id.clone(),
            version,
            rules: session.rules.clone(),
            // 3.1.1 has no way to tell a client of this limit.
            receive_maximum: if version == Version::V5 { limits.mqtt_receive_maximum.into() } else { usize::MAX },
            largest_payload: limits.max_message_size.as_usize(),
            aliases: HashMap::default(),
            unacknowledged: 0,
            unread_replies: 0,
            warned: false,
        }
    }

    /// Gives a wait if the packet must be offered again, and then has changed nothing.
    #[inline]
    pub fn handle(&mut self, frame: Frame, hub: &mut Hub, entries: &mut Entries) -> Result<Option<Wait>, End> {
        match frame.decode(self.version)? {
            Packet::Publish(header, publish) => Ok(self.publish(&header, publish, hub, entries)?),
            Packet::Ack(ack) => {
                let Some(session) = hub.members.sessions.get_mut(&self.key) else { return Ok(None) };
                let turn = &mut hub.members.turn;
                self.unread_replies += usize::from(matches!(ack.step, Step::PubRec | Step::PubRel));
                if ack.step != Step::PubRel {
                    session.acknowledge(ack, turn)?;
                    return Ok(None);
                }
                let known = session.received.remove(&ack.id).is_some();
                // After the PUBCOMP the client uses this identifier again, for a message that must
                // not look like a repeat.
                if known && session.queue.is_some() {
                    session.save(Part::Received(ack.id, None), turn);
                    turn.await_sync(entries);
                }
                let reason = if known { 0 } else { Ack::ID_NOT_FOUND };
                entries.add(Some(Ack { step: Step::PubComp, id: ack.id, reason }));
                Ok(None)
            }
            Packet::Control(packet) => self.control(packet, hub),
        }
    }

    /// Notes an acknowledgement that is leaving.
    #[inline]
    pub fn acknowledged(&mut self, ack: Ack) {
        if ack.step != Step::PubRec || ack.is_refusal() {
            self.unacknowledged = self.unacknowledged.saturating_sub(1);
        }
    }

    fn control(&mut self, packet: v5::Packet, hub: &mut Hub) -> Result<Option<Wait>, End> {
        let Some(session) = hub.members.sessions.get_mut(&self.key) else { return Ok(None) };
        self.unread_replies += 1;
        match packet {
            v5::Packet::PingRequest => session.link.iter_mut().for_each(|link| link.reply(v5::Packet::PingResponse)),
            v5::Packet::Subscribe(request) => return Ok(hub.subscribe(self.key, request)?),
            v5::Packet::Unsubscribe(request) => {
                self.unread_replies += request.topic_filters.len();
                hub.unsubscribe(self.key, request);
            }
            v5::Packet::Disconnect(notice) => {
                let expiry = notice.session_expiry_interval_secs.unwrap_or(session.head.expiry);
                if session.head.expiry == 0 && expiry != 0 {
                    return Err(
                        Fault::protocol("a DISCONNECT cannot make a session last if its CONNECT did not").into()
                    );
                }
                session.head.expiry = expiry;
                session.will.take_if(|_| notice.reason_code == Reason::NormalDisconnection);
                return Err(End::Left);
            }
            v5::Packet::Connect(_) => return Err(Fault::protocol("a connection has only one CONNECT").into()),
            other => {
                let kind = other.packet_type() >> 4;
                return Err(Fault::protocol(format_args!("a client cannot send a packet of type {kind} here")).into());
            }
        }
        Ok(None)
    }

    #[inline]
    fn publish(
        &mut self,
        header: &Header,
        mut publish: Publish,
        hub: &mut Hub,
        entries: &mut Entries,
    ) -> Result<Option<Wait>, Fault> {
        if header.alias != 0 {
            self.resolve(header.alias, &mut publish)?;
        }
        self.check(header, &publish)?;
        if hub.phase != Phase::Running {
            return Ok(Some(Box::pin(std::future::pending())));
        }
        let (reason, is_new) = if self.rules.publish.allows(&publish.topic) {
            match self.route(header.id, &publish, hub, entries) {
                Ok(is_new) => (0, is_new),
                Err(Held::Wait(wait)) => return Ok(Some(wait)),
                Err(Held::Refused(why)) => (self.refuse(publish.qos, Reason::QuotaExceeded, why, hub)?, true),
            }
        } else {
            let topic = &publish.topic[..publish.topic.floor_char_boundary(200)];
            let why = format_args!("the topic rules do not allow publishing on {topic:?}");
            (self.refuse(publish.qos, Reason::NotAuthorized, why, hub)?, true)
        };
        if publish.qos != Qos::AtMostOnce {
            let step = if publish.qos == Qos::AtLeastOnce { Step::PubAck } else { Step::PubRec };
            entries.add(Some(Ack { step, id: header.id, reason }));
            self.unread_replies += 1;
            self.unacknowledged += usize::from(is_new);
        }
        Ok(None)
    }

    /// Learns a topic's alias, or puts the topic in its place.
    fn resolve(&mut self, alias: u16, publish: &mut Publish) -> Result<(), Fault> {
        if alias > ALIASES {
            return Err(Fault::new(Reason::TopicAliasInvalid, format_args!("the highest topic alias is {ALIASES}")));
        }
        if publish.topic.is_empty() {
            let topic = self.aliases.get(&alias).ok_or_else(|| Fault::protocol("a topic alias is not set"))?;
            publish.topic = topic.to_string().into();
        } else {
            self.aliases.insert(alias, Box::from(&*publish.topic));
        }
        Ok(())
    }

    #[inline]
    fn check(&self, header: &Header, publish: &Publish) -> Result<(), Fault> {
        if !header.subscription_ids.is_empty() {
            return Err(Fault::protocol("a client's PUBLISH cannot have a subscription identifier"));
        }
        if topic::is_reserved(&publish.topic) {
            return Err(Fault::new(Reason::NotAuthorized, "only the node publishes under $crosser/"));
        }
        if publish.payload.len() > self.largest_payload {
            let detail = format_args!("a message is over limits.maxMessageSize, {} bytes", self.largest_payload);
            return Err(Fault::new(Reason::PacketTooLarge, detail));
        }
        if publish.qos != Qos::AtMostOnce && self.unacknowledged >= self.receive_maximum {
            let detail =
                format_args!("over {} messages are in flight (limits.mqttReceiveMaximum)", self.receive_maximum);
            return Err(Fault::new(Reason::ReceiveMaximumExceeded, detail));
        }
        Ok(())
    }

    /// Gives false for the repeat of a QoS 2 message.
    #[inline]
    fn route(&self, id: u16, publish: &Publish, hub: &mut Hub, entries: &mut Entries) -> Result<bool, Held> {
        let entries = (publish.qos != Qos::AtMostOnce).then_some(entries);
        let mut post = Post::new(publish, Author::Client(self.key), Lineage::default(), entries);
        if publish.qos != Qos::ExactlyOnce {
            return hub.route(&mut post).map(|()| true);
        }
        let earlier = hub.members.sessions.get(&self.key).and_then(|session| session.received.get(&id).copied());
        post.flows_only = earlier.is_some();
        if earlier != Some(false) {
            hub.route(&mut post)?;
        }
        if let Some(session) = hub.members.sessions.get_mut(&self.key) {
            session.received.insert(id, false);
            if earlier.is_none() && session.queue.is_some() {
                session.save(Part::Received(id, Some(post.reached_flow)), &mut hub.members.turn);
                post.await_sync(&mut hub.members.turn);
            }
        }
        Ok(earlier.is_none())
    }

    /// Gives the acknowledgement's reason code. 3.1.1 has none, and can only close the connection.
    fn refuse(&mut self, qos: Qos, reason: Reason, why: impl Display, hub: &mut Hub) -> Result<u8, Fault> {
        hub.members.turn.stats.dropped += 1;
        if self.version == Version::V3 && qos != Qos::AtMostOnce {
            return Err(Fault::new(reason, why));
        }
        if !std::mem::replace(&mut self.warned, true) {
            log::warn!("Refused a message from the MQTT client {:?}: {why}", self.client_id);
        }
        Ok(reason.into())
    }
}
