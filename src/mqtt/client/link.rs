//! One connection to a broker: the handshake, bytes in and out, and pings.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep, timeout};
use tokio_rustls::TlsConnector;

use super::{Dial, LinkError};
use crate::mqtt::Publish;
use crate::mqtt::packet::{Ack, Fault, Header, Oversized, Packet, Reader, Version, v5};

trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

pub struct Link {
    stream: Box<dyn Stream>,
    reader: Reader,
    out: Vec<u8>,
    /// How much of `out` is written, and how much has been written in all.
    sent: usize,
    written: u64,
    flushed: bool,
    pub version: Version,
    /// What the broker announced.
    pub terms: Box<v5::ConnectAck>,
    patience: Duration,
    keep_alive: Duration,
    timer: Pin<Box<Sleep>>,
    /// Set by a ping, and cleared by any sign of life.
    pinged: bool,
}

/// What a broker sends unasked.
pub enum Incoming<'a> {
    Publish(Header<'a>, Publish<'a>),
    Oversized(Oversized),
    Ack(Ack),
    /// An answer that calls for nothing.
    Nothing,
    Subscribed(v5::SubscribeAck),
}

impl Link {
    pub async fn open(dial: &Dial, connect: v5::Connect) -> Result<Self, LinkError> {
        let open = async {
            match Self::shake_hands(dial, connect.clone(), dial.version.unwrap_or(Version::V5)).await {
                Err(LinkError::Version) if dial.version.is_none() => {
                    Self::shake_hands(dial, connect, Version::V3).await
                }
                result => result,
            }
        };
        timeout(dial.timeout, open).await.map_err(|_| LinkError::silent("connection", dial.timeout))?
    }

    async fn shake_hands(dial: &Dial, connect: v5::Connect, version: Version) -> Result<Self, LinkError> {
        let socket = TcpStream::connect((dial.host.as_str(), dial.port)).await?;
        socket.set_nodelay(true)?;
        let mut stream: Box<dyn Stream> = match &dial.tls {
            Some(config) => {
                let name = ServerName::try_from(dial.host.clone()).map_err(|error| LinkError::Io(error.to_string()))?;
                Box::new(TlsConnector::from(config.clone()).connect(name, socket).await?)
            }
            None => Box::new(socket),
        };
        let (mut hello, mut reader, asked) = (Vec::new(), Reader::new(dial.largest), connect.keep_alive);
        Packet::Control(connect.into()).encode(version, &mut hello)?;
        stream.write_all(&hello).await?;
        stream.flush().await?;
        let terms = loop {
            if let Some(frame) = reader.frame()? {
                // A broker of 3.1.1 refuses version 5 in its own words.
                match frame.decode(if frame.bytes.len() == 4 { Version::V3 } else { version })? {
                    Packet::Control(v5::Packet::ConnectAck(terms)) => break terms,
                    _ => return Err(Fault::protocol("the first packet is not a CONNACK").into()),
                }
            }
            if reader.fill(&mut stream).await? == 0 {
                return Err(if version == Version::V5 { LinkError::Unanswered } else { LinkError::Closed });
            }
        };
        match terms.reason_code {
            v5::ConnectAckReason::Success => {}
            v5::ConnectAckReason::UnsupportedProtocolVersion => return Err(LinkError::Version),
            reason => {
                return Err(LinkError::Refused(format!("the connection: {}", explained(reason, &terms.reason_string))));
            }
        }
        let keep_alive =
            Duration::from_secs(terms.server_keepalive_sec.filter(|seconds| *seconds > 0).unwrap_or(asked).into());
        let (timer, patience) = (Box::pin(sleep(keep_alive)), dial.timeout);
        Ok(Self {
            stream,
            reader,
            out: Vec::new(),
            sent: 0,
            written: 0,
            flushed: true,
            version,
            terms,
            patience,
            keep_alive,
            timer,
            pinged: false,
        })
    }

    pub fn send(&mut self, packet: Packet) -> Result<(), LinkError> {
        self.flushed = false;
        Ok(packet.encode(self.version, &mut self.out)?)
    }

    pub fn unwritten(&self) -> usize {
        self.out.len() - self.sent
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    /// Ends when something was written or, if `listening`, read. Safe to cancel.
    pub async fn exchange(&mut self, listening: bool) -> Result<(), LinkError> {
        poll_fn(|cx| {
            self.poll_keep_alive(cx, listening)?;
            let before = self.written;
            let _ = self.poll_write(cx)?;
            if listening && let Poll::Ready(read) = self.reader.poll_fill(cx, &mut self.stream)? {
                self.pinged = false;
                return Poll::Ready(if read == 0 { Err(LinkError::Closed) } else { Ok(()) });
            }
            if self.written > before { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    /// Pings go at a steady pace whatever else is sent, since writing alone does not show a dead link.
    fn poll_keep_alive(&mut self, cx: &mut Context, listening: bool) -> Result<(), LinkError> {
        while self.timer.as_mut().poll(cx).is_ready() {
            if self.pinged && listening {
                return Err(LinkError::silent("answer to a ping", self.keep_alive));
            }
            self.pinged = listening;
            self.send(Packet::Control(v5::Packet::PingRequest))?;
            self.timer.as_mut().reset(Instant::now() + self.keep_alive);
        }
        Ok(())
    }

    fn poll_write(&mut self, cx: &mut Context) -> Poll<std::io::Result<()>> {
        while self.unwritten() > 0 {
            let count = ready!(Pin::new(&mut self.stream).poll_write(cx, &self.out[self.sent..]))?;
            (self.sent, self.written) = (self.sent + count, self.written + count as u64);
            if self.sent >= self.unwritten() {
                self.out.drain(..std::mem::take(&mut self.sent));
            }
            // A ping that waits behind a large message on a slow link has not gone unanswered.
            self.pinged &= self.unwritten() == 0;
        }
        if !self.flushed {
            self.out.shrink_to(1 << 20);
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            self.flushed = true;
        }
        Poll::Ready(Ok(()))
    }

    /// The next packet that has been read.
    pub fn incoming(&mut self) -> Result<Option<Incoming<'_>>, LinkError> {
        match self.reader.skip_oversized() {
            Poll::Pending => return Ok(None),
            Poll::Ready(Some(oversized)) => return Ok(Some(Incoming::Oversized(oversized))),
            Poll::Ready(None) => {}
        }
        let Some(frame) = self.reader.frame()? else { return Ok(None) };
        Ok(Some(match frame.decode(self.version)? {
            Packet::Publish(header, publish) => Incoming::Publish(header, publish),
            Packet::Ack(ack) => Incoming::Ack(ack),
            Packet::Control(v5::Packet::SubscribeAck(ack)) => Incoming::Subscribed(ack),
            Packet::Control(v5::Packet::PingResponse | v5::Packet::UnsubscribeAck(_)) => Incoming::Nothing,
            Packet::Control(v5::Packet::Disconnect(it)) => {
                return Err(LinkError::Disconnected(explained(it.reason_code, &it.reason_string)));
            }
            Packet::Control(_) => return Err(Fault::protocol("a packet that only a client may send").into()),
        }))
    }

    /// Says DISCONNECT, and reads on until the broker closes: closing with bytes unread would reset
    /// the connection, and could cost the broker our last acknowledgements.
    pub async fn leave(mut self) -> Result<(), LinkError> {
        self.send(Packet::Control(v5::Disconnect::default().into()))?;
        poll_fn(|cx| self.poll_write(cx)).await?;
        self.stream.shutdown().await?;
        timeout(self.patience, tokio::io::copy(&mut self.stream, &mut tokio::io::sink())).await.unwrap_or(Ok(0))?;
        Ok(())
    }
}

pub fn explained(code: impl std::fmt::Debug, text: &Option<ntex_bytes::ByteString>) -> String {
    text.as_ref().map_or_else(|| format!("{code:?}"), |text| format!("{code:?} ({text:.200})"))
}
