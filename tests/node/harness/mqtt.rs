//! A small MQTT client that does nothing unasked: no pings, no reconnects, and no acknowledgements but those named.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use ntex_bytes::BytePages;
use ntex_codec::Encoder;
use ntex_mqtt::{v3, v5};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde_json::Value;

use super::{DEADLINE, Version};

pub type Mqtt3 = Mqtt<v3::codec::Codec>;
pub type Mqtt5 = Mqtt<v5::codec::Codec>;

// The first bytes of packets, as both versions define them.
const CONNACK: u8 = 0x20;
const PUBLISH: u8 = 0x30;
const PUBACK: u8 = 0x40;
const PUBREC: u8 = 0x50;
const PUBREL: u8 = 0x62;
const PUBCOMP: u8 = 0x70;
const SUBACK: u8 = 0x90;
const PINGREQ: u8 = 0xC0;
const PINGRESP: u8 = 0xD0;
const DISCONNECT: u8 = 0xE0;
/// Reason codes from here up are refusals.
const REFUSED: u8 = 0x80;

#[derive(Debug)]
pub enum Incoming<V: Version> {
    Packet(V::Packet),
    Publish(V::Publish, Vec<u8>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    pub topic: String,
    pub payload: Vec<u8>,
    pub qos: u8,
    pub retain: bool,
    pub dup: bool,
    pub packet_id: Option<NonZeroU16>,
}

impl Message {
    pub fn new(topic: &str, payload: impl AsRef<[u8]>, qos: u8) -> Self {
        Self { topic: topic.to_owned(), payload: payload.as_ref().to_vec(), qos, ..Self::default() }
    }

    pub fn retained(self) -> Self {
        Self { retain: true, ..self }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.payload).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.payload).unwrap_or_else(|error| panic!("{error} in: {}", self.text()))
    }
}

struct Frame {
    bytes: Vec<u8>,
    body_start: usize,
}

impl Frame {
    fn take_from(buffer: &mut Vec<u8>) -> Option<Self> {
        let body_start = buffer.iter().skip(1).position(|byte| byte & 0x80 == 0)? + 2;
        let length = buffer[1..body_start].iter().rfold(0, |length, byte| length << 7 | usize::from(byte & 0x7F));
        let end = body_start + length;
        (buffer.len() >= end).then(|| Self { bytes: buffer.drain(..end).collect(), body_start })
    }

    fn is(&self, kind: u8) -> bool {
        self.bytes[0] >> 4 == kind >> 4
    }

    fn body(&self) -> &[u8] {
        &self.bytes[self.body_start..]
    }
}

trait Stream: Read + Write + Send {}
impl<S: Read + Write + Send> Stream for S {}

/// Waiting for one kind of packet keeps the others, in order, for later calls.
pub struct Mqtt<V> {
    codec: V,
    socket: TcpStream,
    stream: Box<dyn Stream>,
    buffer: Vec<u8>,
    kept: VecDeque<Frame>,
    last_id: NonZeroU16,
}

/// Packets in and out.
impl<V: Version> Mqtt<V> {
    /// Opens a connection and sends nothing.
    #[track_caller]
    pub fn open(broker: SocketAddr) -> Self {
        Self::over(TcpStream::connect(broker).expect("the broker listens"))
    }

    #[track_caller]
    pub fn open_tls(broker: SocketAddr, tls: Arc<ClientConfig>) -> Self {
        let plain = Self::open(broker);
        let connection = ClientConnection::new(tls, broker.ip().into()).unwrap();
        Self { stream: Box::new(StreamOwned::new(connection, plain.socket.try_clone().unwrap())), ..plain }
    }

    /// Speaks MQTT on either end of a connection.
    pub fn over(socket: TcpStream) -> Self {
        socket.set_nodelay(true).unwrap();
        socket.set_write_timeout(Some(DEADLINE)).unwrap();
        let stream = Box::new(socket.try_clone().unwrap());
        let (codec, buffer, kept) = Default::default();
        Self { codec, socket, stream, buffer, kept, last_id: NonZeroU16::MAX }
    }

    pub fn next_id(&mut self) -> NonZeroU16 {
        self.last_id = self.last_id.checked_add(1).unwrap_or(NonZeroU16::MIN);
        self.last_id
    }

    pub fn try_send_raw(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes)?;
        self.stream.flush()
    }

    #[track_caller]
    pub fn send_raw(&mut self, bytes: &[u8]) {
        self.try_send_raw(bytes).expect("the connection is open");
    }

    #[track_caller]
    pub fn send(&mut self, packet: impl Into<V::Packet>) {
        self.send_raw(&self.encode(packet.into().into()));
    }

    /// Sends a PUBLISH as it is, but for its `payload_size`.
    #[track_caller]
    pub fn send_publish(&mut self, publish: V::Publish, payload: impl AsRef<[u8]>) {
        self.send_raw(&self.encode(V::with_payload(publish, payload.as_ref())));
    }

    /// Fails with `TimedOut` after so long a silence, and otherwise when the connection has closed.
    pub fn try_receive(&mut self, patience: Duration) -> io::Result<Incoming<V>> {
        let frame = self.take(patience, |_| true)?;
        Ok(self.codec.incoming(&frame.bytes))
    }

    /// The next packet that is not a PUBLISH.
    #[track_caller]
    pub fn receive_packet(&mut self) -> V::Packet {
        let frame = self.take(DEADLINE, |frame| !frame.is(PUBLISH)).expect("a packet arrives");
        let Incoming::Packet(packet) = self.codec.incoming(&frame.bytes) else { unreachable!() };
        packet
    }

    /// The next PUBLISH, which is not acknowledged.
    #[track_caller]
    pub fn receive_publish(&mut self) -> (V::Publish, Vec<u8>) {
        self.try_receive_publish(DEADLINE).expect("a message arrives")
    }

    /// Waits until the other side closes the connection, and returns what was still unread.
    #[track_caller]
    pub fn expect_closed(&mut self) -> Vec<Incoming<V>> {
        let error = self.take(DEADLINE, |_| false).err().unwrap();
        assert_ne!(error.kind(), ErrorKind::TimedOut, "the connection stayed open: {error}");
        self.kept.drain(..).map(|frame| self.codec.incoming(&frame.bytes)).collect()
    }

    fn try_receive_publish(&mut self, patience: Duration) -> io::Result<(V::Publish, Vec<u8>)> {
        let frame = self.take(patience, |frame| frame.is(PUBLISH))?;
        let Incoming::Publish(publish, payload) = self.codec.incoming(&frame.bytes) else { unreachable!() };
        Ok((publish, payload))
    }

    fn encode(&self, item: <V as Encoder>::Item) -> Vec<u8> {
        let mut pages = BytePages::default();
        self.codec.encodev(item, &mut pages).unwrap();
        pages.freeze().to_vec()
    }

    fn take(&mut self, patience: Duration, wanted: impl Fn(&Frame) -> bool) -> io::Result<Frame> {
        if let Some(index) = self.kept.iter().position(&wanted) {
            return Ok(self.kept.remove(index).unwrap());
        }
        loop {
            match Frame::take_from(&mut self.buffer) {
                Some(frame) if wanted(&frame) => return Ok(frame),
                Some(frame) => self.kept.push_back(frame),
                None => self.read(patience).map_err(|kind| {
                    let last = self.kept.back().map(|frame| self.codec.incoming(&frame.bytes));
                    io::Error::new(kind, format!("{kind}; the last unread packet is {last:?}"))
                })?,
            }
        }
    }

    fn read(&mut self, patience: Duration) -> Result<(), ErrorKind> {
        self.socket.set_read_timeout(Some(patience)).map_err(|error| error.kind())?;
        let mut chunk = [0; 16 * 1024];
        match self.stream.read(&mut chunk).map_err(|error| error.kind()) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof),
            Ok(length) => self.buffer.extend_from_slice(&chunk[..length]),
            Err(ErrorKind::Interrupted) => {}
            Err(ErrorKind::WouldBlock) => return Err(ErrorKind::TimedOut),
            Err(kind) => return Err(kind),
        }
        Ok(())
    }
}

/// Whole exchanges.
impl<V: Version> Mqtt<V> {
    /// Connects with a clean session and no keep-alive.
    #[track_caller]
    pub fn connect(broker: SocketAddr, client_id: &str) -> Self {
        let mut client = Self::open(broker);
        client.handshake(V::connect(client_id, false));
        client
    }

    /// Connects with a lasting session.
    #[track_caller]
    pub fn connect_lasting(broker: SocketAddr, client_id: &str) -> Self {
        let mut client = Self::open(broker);
        client.handshake(V::connect(client_id, true));
        client
    }

    /// Connects with a clean session, and subscribes at QoS 1.
    #[track_caller]
    pub fn subscriber(broker: SocketAddr, filter: &str) -> Self {
        let mut client = Self::connect(broker, &format!("subscriber{}", fastrand::u32(..)));
        client.subscribe(filter, 1);
        client
    }

    /// Sends a CONNECT that must be accepted. Returns whether the broker had a session.
    #[track_caller]
    pub fn handshake(&mut self, connect: impl Into<V::Packet>) -> bool {
        self.send(connect);
        let answer = self.take(DEADLINE, |frame| frame.is(CONNACK)).expect("a CONNACK arrives");
        assert_eq!(answer.body()[1], 0, "refused: {:?}", self.codec.incoming(&answer.bytes));
        answer.body()[0] == 1
    }

    #[track_caller]
    pub fn subscribe(&mut self, filter: &str, qos: u8) {
        let id = self.next_id();
        self.send(V::subscribe(id, filter, qos.try_into().unwrap()));
        let answer = self.answer(SUBACK, id).expect("a SUBACK arrives");
        assert_eq!(answer.body().last(), Some(&qos), "the QoS granted for {filter}");
    }

    /// Publishes, and waits for the acknowledgements that the QoS calls for.
    #[track_caller]
    pub fn publish(&mut self, topic: &str, payload: impl AsRef<[u8]>, qos: u8) {
        self.publish_message(Message::new(topic, payload, qos));
    }

    #[track_caller]
    pub fn publish_message(&mut self, message: Message) {
        self.try_publish(message).expect("the broker takes the message");
    }

    pub fn try_publish(&mut self, message: Message) -> io::Result<()> {
        let qos = message.qos;
        let Some(id) = self.start_publish(message)? else { return Ok(()) };
        let answer = self.answer(if qos == 1 { PUBACK } else { PUBREC }, id)?;
        if let Some(reason @ REFUSED..) = answer.body().get(2) {
            return Err(io::Error::other(format!("refused with reason {reason:#04x}")));
        }
        if qos == 2 {
            self.acknowledge(PUBREL, id)?;
            self.answer(PUBCOMP, id)?;
        }
        Ok(())
    }

    /// Sends a message and waits for nothing. Returns its packet id.
    pub fn start_publish(&mut self, mut message: Message) -> io::Result<Option<NonZeroU16>> {
        message.packet_id = message.packet_id.or_else(|| (message.qos > 0).then(|| self.next_id()));
        self.try_send_raw(&self.encode(V::with_payload(V::publish(&message), &message.payload)))?;
        Ok(message.packet_id)
    }

    /// The next message, acknowledged as its QoS calls for.
    #[track_caller]
    pub fn message(&mut self) -> Message {
        self.try_message(DEADLINE).expect("a message arrives")
    }

    pub fn messages(&mut self, count: usize) -> Vec<Message> {
        (0..count).map(|_| self.message()).collect()
    }

    pub fn try_message(&mut self, patience: Duration) -> io::Result<Message> {
        let (publish, payload) = self.try_receive_publish(patience)?;
        let message = V::message(publish, payload);
        match (message.qos, message.packet_id) {
            (1, Some(id)) => self.acknowledge(PUBACK, id)?,
            (2, Some(id)) => {
                self.acknowledge(PUBREC, id)?;
                self.answer(PUBREL, id)?;
                self.acknowledge(PUBCOMP, id)?;
            }
            _ => {}
        }
        Ok(message)
    }

    /// A round trip: the connection is alive, and the broker has read all that was sent before.
    #[track_caller]
    pub fn ping(&mut self) {
        self.send_raw(&[PINGREQ, 0]);
        self.take(DEADLINE, |frame| frame.is(PINGRESP)).expect("a PINGRESP arrives");
    }

    /// Leaves politely, and waits for the broker to close. Dropping a client cuts the connection instead.
    #[track_caller]
    pub fn disconnect(mut self) {
        self.send_raw(&[DISCONNECT, 0]);
        self.expect_closed();
    }

    fn acknowledge(&mut self, kind: u8, id: NonZeroU16) -> io::Result<()> {
        let [high, low] = id.get().to_be_bytes();
        self.try_send_raw(&[kind, 2, high, low])
    }

    fn answer(&mut self, kind: u8, id: NonZeroU16) -> io::Result<Frame> {
        self.take(DEADLINE, |frame| frame.is(kind) && frame.body().starts_with(&id.get().to_be_bytes()))
    }
}
