//! A connection as its session sees it: what the client can take, and what waits to be written.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::task::Waker;

use bytes::Bytes;
use foldhash::HashMap;
use tokio::sync::oneshot;

use super::line::Line;
use super::output::Output;
use crate::mqtt::packet::{Ack, Fault, Header, LARGEST, Packet, Version, v5};
use crate::mqtt::{Publish, Qos};

/// The most topic aliases, in each direction.
pub const ALIASES: u16 = 256;
/// The most messages in flight to one client, whatever it would take.
const WINDOW: usize = 16_384;
/// The lengths of topic that get an alias of ours. A shorter one saves nothing, and a longer one costs memory.
const ALIASED: RangeInclusive<usize> = 4..=256;

/// Gives a connection its link back, with the reason, when its session is taken from it.
pub type Eviction = oneshot::Receiver<(Box<Link>, Fault)>;

pub struct Link {
    pub address: SocketAddr,
    version: Version,
    pub window: usize,
    largest: usize,
    most_aliases: usize,
    aliases: HashMap<Box<str>, u16>,
    pub output: Output,
    /// Taken by whoever gives the connection something to do.
    pub waker: Option<Waker>,
    evict: Option<oneshot::Sender<(Box<Link>, Fault)>>,
    /// The publishers that this client holds up.
    pub pressed: Option<Line>,
    /// The last turn whose commit the output waits for.
    pub gated: u64,
}

impl Link {
    pub fn new(address: SocketAddr, version: Version, connect: &v5::Connect) -> Self {
        Self {
            address,
            version,
            window: connect.receive_max.map_or(WINDOW, |most| WINDOW.min(most.get().into())),
            largest: connect.max_packet_size.map_or(LARGEST, |size| LARGEST.min(size.get() as usize)),
            most_aliases: connect.topic_alias_max.min(ALIASES).into(),
            aliases: HashMap::default(),
            output: Output::default(),
            waker: None,
            evict: None,
            pressed: None,
            gated: 0,
        }
    }

    pub fn eviction(&mut self) -> Eviction {
        let (evict, eviction) = oneshot::channel();
        self.evict = Some(evict);
        eviction
    }

    pub fn evict(mut self, fault: Fault) {
        if let Some(evict) = self.evict.take() {
            drop(evict.send((Box::new(self), fault)));
        }
    }

    /// Says whether the message is small enough for the client. `shared` is its payload, if large.
    #[inline]
    pub fn publish(&mut self, mut publish: Publish, mut header: Header, shared: Option<&Bytes>) -> bool {
        if self.most_aliases > 0 {
            self.abbreviate(&mut publish, &mut header);
        }
        if publish.packet_size(&header, self.version) > self.largest {
            return false;
        }
        if let Some(payload) = shared {
            publish.encode_head(&header, self.version, self.output.buffer());
            self.output.share(payload.clone());
        } else {
            publish.encode(&header, self.version, self.output.buffer());
        }
        self.output.unconfirmed += u64::from(publish.qos == Qos::AtMostOnce);
        true
    }

    #[inline]
    pub fn acknowledge(&mut self, ack: Ack) {
        ack.encode(self.version, self.output.buffer());
    }

    /// A packet that is too large for the client goes without its reason string, or not at all.
    pub fn reply(&mut self, packet: impl Into<v5::Packet>) {
        let mut packet = packet.into();
        let out = self.output.buffer();
        let start = out.len();
        loop {
            if Packet::Control(packet.clone()).encode(self.version, out).is_ok() && out.len() - start <= self.largest {
                return;
            }
            out.truncate(start);
            let explanation = match &mut packet {
                v5::Packet::ConnectAck(it) => it.reason_string.take(),
                v5::Packet::Disconnect(it) => it.reason_string.take(),
                _ => None,
            };
            if explanation.is_none() {
                return;
            }
        }
    }

    /// Tells the client why it is being disconnected, if its version has a way to.
    pub fn dismiss(&mut self, fault: &Fault) {
        self.reply(v5::Disconnect::new(fault.reason).reason_string(Some(fault.detail.as_str().into())));
    }

    fn abbreviate(&mut self, publish: &mut Publish, header: &mut Header) {
        if let Some(&alias) = self.aliases.get(&*publish.topic) {
            (publish.topic, header.alias) = ("".into(), alias);
        } else if self.aliases.len() < self.most_aliases && ALIASED.contains(&publish.topic.len()) {
            header.alias = self.aliases.len() as u16 + 1;
            if publish.packet_size(header, self.version) <= self.largest {
                self.aliases.insert(Box::from(&*publish.topic), header.alias);
            } else {
                header.alias = 0;
            }
        }
    }
}
