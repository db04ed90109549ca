//! From a client's first byte to its session: CONNECT, who it is, and CONNACK.

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::sync::Arc;

use super::Broker;
use super::connection::{Connection, part};
use super::hub::Phase;
use super::intake::Intake;
use super::kept::{Kept, Lineage};
use super::layout::Head;
use super::lifecycle::Entrant;
use super::link::{ALIASES, Link};
use super::listen::Stream;
use super::peer::Peer;
use super::rules::Rules;
use super::session::Will;
use crate::mqtt::packet::v5::{self, ConnectAckReason as Code};
use crate::mqtt::packet::{Fault, Packet, Reader, Version, largest_packet};
use crate::mqtt::{Property, Publish, topic};
use crate::settings::Limits;

/// Room for the five longest fields, and no more for a client that has not said who it is.
const LARGEST_CONNECT: usize = 6 << 16;

/// A client whose transport is set up.
pub struct Caller {
    pub stream: Stream,
    pub address: SocketAddr,
    pub standing: Standing,
}

/// What is known of a client before it speaks MQTT.
pub struct Standing {
    /// The common name of its certificate, if it showed one.
    pub certified: Option<String>,
    pub needs_password: bool,
    /// Whether it is beyond `limits.maxConnections`.
    pub is_surplus: bool,
}

/// What a CONNACK tells a client that is turned away.
struct Refusal(Code, String);

fn refusal<T>(code: Code, why: impl ToString) -> Result<T, Refusal> {
    Err(Refusal(code, why.to_string()))
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Self(Code::try_from(u8::from(fault.reason)).unwrap_or(Code::UnspecifiedError), fault.detail)
    }
}

/// A client's first packet, and what was read after it.
pub struct Greeting {
    reader: Reader,
    version: Version,
    connect: Result<Box<v5::Connect>, Refusal>,
}

impl Caller {
    /// Fails if the client hangs up, or is not speaking MQTT at all.
    pub async fn greeting(&mut self) -> std::io::Result<Greeting> {
        let mut reader = Reader::new(LARGEST_CONNECT);
        loop {
            if let Some(frame) = reader.frame().map_err(std::io::Error::other)? {
                let version = frame.version().map_err(std::io::Error::other)?;
                let connect = match version.map(|version| frame.decode(version)) {
                    Some(Ok(Packet::Control(v5::Packet::Connect(connect)))) => Ok(connect),
                    Some(Err(fault)) => Err(fault.into()),
                    _ => refusal(Code::UnsupportedProtocolVersion, "the broker speaks MQTT 3.1.1 and 5"),
                };
                return Ok(Greeting { reader, version: version.unwrap_or(Version::V3), connect });
            }
            if reader.fill(&mut self.stream).await? == 0 {
                return Err(std::io::ErrorKind::UnexpectedEof.into());
            }
        }
    }
}

impl Broker {
    pub(super) async fn admit(&self, mut caller: Caller, greeting: Greeting) -> Option<Connection> {
        let Greeting { mut reader, version, connect } = greeting;
        let mut link = Link::new(caller.address, version, connect.as_deref().unwrap_or(&v5::Connect::default()));
        let vetted = match connect {
            Ok(connect) => self.vet(&connect, version, &caller.standing).await,
            Err(refusal) => Err(refusal),
        };
        let Refusal(reason_code, why) = match vetted {
            Ok((entrant, welcome, keep_alive)) => {
                let mut hub = self.lock();
                if hub.phase != Phase::Running {
                    Refusal(Code::ServerUnavailable, "the node is stopping".into())
                } else if hub.belongs_to_another(&entrant.head) {
                    Refusal(Code::ClientIdentifierNotValid, "another user's session has this client id".into())
                } else {
                    let (limits, eviction) = (&self.0.settings.limits, link.eviction());
                    let (key, session) = hub.connect(entrant, link, welcome);
                    log::debug!("The MQTT client {:?} connected from {}", session.head.client_id, caller.address);
                    let peer = Peer::new(key, session, version, limits);
                    reader.largest = largest_packet(limits);
                    let intake = Intake::new(reader, self.0.parked.clone());
                    let (broker, ledger) = (self.clone(), session.ledger.clone());
                    return Some(Connection::new(broker, caller.stream, peer, intake, keep_alive, ledger, eviction));
                }
            }
            Err(refusal) => refusal,
        };
        log::warn!("Refused the MQTT client at {}: {why}", caller.address);
        link.reply(v5::ConnectAck { reason_code, reason_string: Some(why.into()), ..Default::default() });
        part(&mut caller.stream, [&mut link.output], true).await;
        None
    }

    /// Gives the client as it is to be let in, its CONNACK and its keep-alive.
    async fn vet(
        &self,
        connect: &v5::Connect,
        version: Version,
        standing: &Standing,
    ) -> Result<(Entrant, v5::ConnectAck, u16), Refusal> {
        let limits = &self.0.settings.limits;
        // A client whose link has died takes its own place over.
        let takes_over = || {
            let hub = self.lock();
            hub.by_client_id
                .get(&*connect.client_id)
                .and_then(|key| hub.members.sessions.get(key))
                .is_some_and(|session| session.link.is_some())
        };
        if standing.is_surplus && !takes_over() {
            return refusal(Code::ServerBusy, format!("limits.maxConnections, {}, is reached", limits.max_connections));
        }
        if connect.auth_method.is_some() {
            return refusal(Code::BadAuthenticationMethod, "the broker takes passwords and certificates only");
        }
        if connect.auth_data.is_some() {
            return refusal(Code::ProtocolError, "authentication data needs a method");
        }
        let nameless = connect.client_id.is_empty();
        if nameless && version == Version::V3 && !connect.clean_start {
            return refusal(Code::ClientIdentifierNotValid, "a lasting session needs a client id");
        }
        let user = self.identify(connect, standing).await?;
        let rules = self.0.rules.of(user.as_deref());
        let will = connect.last_will.as_ref().map(|will| vet_will(will, &rules, limits)).transpose()?;
        let client_id: Arc<str> = match nameless {
            true => uuid::Uuid::new_v4().simple().to_string().into(),
            false => connect.client_id.as_str().into(),
        };
        // 3.1.1 has no way to tell a client of another keep-alive.
        let longest = limits.mqtt_max_keep_alive.0.as_secs().clamp(1, u16::MAX.into()) as u16;
        let imposed = (version == Version::V5 && !(1..=longest).contains(&connect.keep_alive)).then_some(longest);
        let welcome = v5::ConnectAck {
            receive_max: NonZeroU16::new(limits.mqtt_receive_maximum).unwrap_or(NonZeroU16::MIN),
            max_packet_size: Some(largest_packet(limits) as u32),
            assigned_client_id: nameless.then(|| (*client_id).into()),
            topic_alias_max: ALIASES,
            server_keepalive_sec: imposed,
            ..Default::default()
        };
        let head = Head { client_id, user, expiry: connect.session_expiry_interval_secs, left: None };
        let entrant = Entrant { head, rules, clean_start: connect.clean_start, will };
        Ok((entrant, welcome, imposed.unwrap_or(connect.keep_alive)))
    }

    /// A name counts only if a certificate or a password proves it.
    async fn identify(&self, connect: &v5::Connect, standing: &Standing) -> Result<Option<Arc<str>>, Refusal> {
        let (rules, certified) = (&self.0.rules, standing.certified.as_deref());
        let claimed = connect.username.as_deref().filter(|name| match certified {
            Some(certified) => !rules.knows(certified) && rules.knows(name),
            None => !self.0.settings.security.mqtt.users.is_empty(),
        });
        match claimed {
            Some(name) if self.0.passwords.verify(name, connect.password.as_deref().unwrap_or_default()).await => {
                Ok(Some(name.into()))
            }
            Some(_) => refusal(Code::BadUserNameOrPassword, "the user name or password is wrong"),
            None if standing.needs_password => refusal(Code::NotAuthorized, "it gave no user name"),
            None => Ok(certified.map(Arc::from)),
        }
    }
}

fn vet_will(will: &v5::LastWill, rules: &Rules, limits: &Limits) -> Result<Will, Refusal> {
    for name in [Some(&will.topic), will.response_topic.as_ref()].into_iter().flatten() {
        topic::check_name(name).or_else(|error| refusal(Code::TopicNameInvalid, format!("its will: {error}")))?;
    }
    if topic::is_reserved(&will.topic) || !rules.publish.allows(&will.topic) {
        return refusal(Code::NotAuthorized, "it may not publish on the topic of its will");
    }
    if will.message.len() > limits.max_message_size.as_usize() {
        return refusal(Code::PacketTooLarge, "its will is over limits.maxMessageSize");
    }
    let mut publish = Publish::new(will.topic.as_str(), &will.message[..], will.qos.into());
    (publish.retain, publish.expiry) = (will.retain, will.message_expiry_interval.map(u32::from));
    let single = [
        will.is_utf8_payload.map(Property::PayloadIsUtf8),
        will.content_type.as_deref().map(Property::ContentType),
        will.response_topic.as_deref().map(Property::ResponseTopic),
        will.correlation_data.as_deref().map(Property::CorrelationData),
    ];
    let users = will.user_properties.iter().map(|(name, value)| Property::User(name, value));
    single.into_iter().flatten().chain(users).for_each(|property| property.write(publish.properties.to_mut()));
    Ok(Will { delay: will.will_delay_interval_sec.unwrap_or(0), message: Kept::new(&publish, Lineage::default(), 0) })
}
