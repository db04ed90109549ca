//! A WebSocket whose messages enter a flow.
//!
//! A connection has one batch in the flow at a time and reads nothing meanwhile. That keeps its
//! messages in order, and passes the flow's pushback on to the client.

use std::cell::Cell;
use std::future::ready;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix_web::dev::Payload;
use actix_web::http::StatusCode;
use actix_web::{FromRequest, HttpRequest, HttpResponse, web};
use actix_ws::{AggregatedMessage, AggregatedMessageStream, CloseCode, CloseReason, ProtocolError, Session};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::guard::Pass;
use super::inlet::{Inlet, Refusal};
use super::ticket::{Load, Ticket};
use super::{Problem, fields};
use crate::message::{Data, Map, Message, Timestamp};
use crate::settings::{Limits, Period, Size};

const BATCH: usize = 512;
const BATCH_BYTES: usize = 256 << 10;

pub(super) fn accept(
    request: &HttpRequest,
    payload: Payload,
    inlet: Arc<Inlet>,
    pass: Pass<'static>,
    limits: &Limits,
) -> Result<HttpResponse, Problem> {
    let heard = Rc::new(Cell::new(Instant::now()));
    let hear = heard.clone();
    // Any bytes show life, even part of a large frame. A lost connection is a plain end, so that
    // the frames before it are still read.
    let bytes = payload.take_while(|chunk| ready(chunk.is_ok())).inspect(move |_| hear.set(Instant::now()));
    let mut payload = Payload::Stream { payload: bytes.boxed_local() };
    let handshake = web::Payload::from_request(request, &mut payload).into_inner();
    let (response, session, frames) = handshake
        .and_then(|payload| actix_ws::handle(request, payload))
        .map_err(|error| Problem::new(StatusCode::BAD_REQUEST, "bad-handshake", error).closing())?;

    let (size, idle) = (limits.max_message_size, limits.http_idle_timeout);
    let frames =
        frames.max_frame_size(size.as_usize()).aggregate_continuations().max_continuation_size(size.as_usize());
    let socket = Socket { session, frames, inlet, pass, fields: fields::of(request), heard, size, idle, safe: 0 };
    actix_rt::spawn(socket.run());
    Ok(response)
}

struct Socket {
    session: Session,
    frames: AggregatedMessageStream,
    inlet: Arc<Inlet>,
    pass: Pass<'static>,
    fields: Arc<Map>,
    heard: Rc<Cell<Instant>>,
    size: Size,
    idle: Period,
    /// How many of the connection's messages are safe.
    safe: u64,
}

type Frame = Option<Result<AggregatedMessage, ProtocolError>>;

enum End {
    /// The client closed, or the connection is lost.
    Left(Option<CloseReason>),
    Refused(CloseCode, String),
    Broken(ProtocolError),
}

impl Socket {
    async fn run(mut self) {
        let end = loop {
            let (batch, end) = self.read_batch().await;
            if let Some(end) = self.deliver(batch, true).await.err().or(end) {
                break end;
            }
        };
        let reason = match end {
            End::Left(reason) => reason,
            End::Refused(code, why) => Some((code, why).into()),
            End::Broken(error) => {
                // actix-ws reports a bad frame ahead of good ones that came in the same read. They are
                // delivered, but not acknowledged, because their place in the count is unknown.
                let mut stragglers = Vec::new();
                while let Some(frame) = self.frames.recv().now_or_never()
                    && self.sort(frame, &mut stragglers).is_ok()
                {}
                let _ = self.deliver(stragglers, false).await;
                Some(
                    match error {
                        ProtocolError::Overflow => {
                            (CloseCode::Size, format!("a message is larger than limits.maxMessageSize ({})", self.size))
                        }
                        other => (CloseCode::Protocol, other.to_string()),
                    }
                    .into(),
                )
            }
        };
        // A client that is gone, or reads nothing, cannot be told.
        let _ = timeout(self.idle.0, self.session.close(reason)).await;
    }

    /// Waits for a frame and takes what else is there.
    async fn read_batch(&mut self) -> (Vec<Bytes>, Option<End>) {
        let mut batch = Vec::new();
        let mut frame = match self.wait_for_frame().await {
            Ok(frame) => frame,
            Err(end) => return (batch, Some(end)),
        };
        let (mut frames, mut bytes) = (0, 0);
        loop {
            match self.sort(frame, &mut batch) {
                Ok(length) => (frames, bytes) = (frames + 1, bytes + length),
                Err(end) => return (batch, Some(end)),
            }
            match (frames < BATCH && bytes < BATCH_BYTES).then(|| self.frames.recv().now_or_never()).flatten() {
                Some(next) => frame = next,
                None => return (batch, None),
            }
        }
    }

    async fn wait_for_frame(&mut self) -> Result<Frame, End> {
        // The time in which the flow kept us from reading is not the client's silence.
        self.heard.set(Instant::now());
        let (idle, mut pinged) = (self.idle.0, None);
        loop {
            let heard = self.heard.get();
            let is_pinged = pinged == Some(heard);
            tokio::select! {
                biased;
                () = self.inlet.stopped() => return Err(stopped()),
                frame = self.frames.recv() => return Ok(frame),
                () = sleep_until(heard + if is_pinged { idle } else { idle / 2 }) => {}
            }
            if self.heard.get() != heard {
                continue;
            }
            if is_pinged {
                let why = format!("nothing came within limits.httpIdleTimeout ({})", self.idle);
                return Err(End::Refused(CloseCode::Policy, why));
            }
            let _ = self.session.ping(b"").now_or_never();
            pinged = Some(heard);
        }
    }

    /// Adds a message to `batch` and gives its length, or deals with a control frame.
    fn sort(&mut self, frame: Frame, batch: &mut Vec<Bytes>) -> Result<usize, End> {
        let payload: &[u8] = match &frame {
            Some(Ok(AggregatedMessage::Text(text))) => text.as_bytes(),
            Some(Ok(AggregatedMessage::Binary(bytes))) => bytes,
            _ => {
                match frame.ok_or(End::Left(None))?.map_err(End::Broken)? {
                    // A client that reads nothing misses no pong.
                    AggregatedMessage::Ping(echo) => drop(self.session.pong(&echo).now_or_never()),
                    AggregatedMessage::Close(reason) => return Err(End::Left(reason)),
                    _ => {}
                }
                return Ok(0);
            }
        };
        // A copy, because a frame keeps the connection's whole read buffer alive.
        batch.push(Bytes::copy_from_slice(payload));
        Ok(payload.len())
    }

    async fn deliver(&mut self, batch: Vec<Bytes>, counts: bool) -> Result<(), End> {
        if batch.is_empty() {
            return Ok(());
        }
        self.inlet.traffic.record(batch.len(), batch.iter().map(Bytes::len).sum());
        let (time, count) = (Timestamp::now(), batch.len() as u64);
        let pass_on = async {
            let options = loop {
                match self.inlet.options().await {
                    Ok(options) => break options,
                    Err(Refusal::Late) => {}
                    Err(Refusal::Stopped) => return Err(stopped()),
                }
            };
            if self.pass.opens(options.token.as_ref()).is_err() {
                return Err(End::Refused(CloseCode::Policy, "the token has changed".into()));
            }
            let format = options.format.unwrap_or_default();
            let message = |bytes| Message::arrived(time, Data::raw(bytes, format), self.fields.clone());
            let ticket = Ticket::new(Load::Many(batch.into_iter().map(message).collect()), false, None);
            self.inlet.offer(&ticket).await.map_err(|_| stopped())?;
            Ok(options.reply)
        };
        let acknowledges = tokio::select! {
            biased;
            passed = pass_on => passed?,
            never = keep_alive(&mut self.session, self.idle.0 / 2) => match never {},
        };
        self.safe += count;
        if acknowledges && counts {
            let told = timeout(self.idle.0, self.session.text(format!(r#"{{"acknowledged":{}}}"#, self.safe))).await;
            // If the client has left instead, what it sent before that is still read.
            if told.is_err() {
                return Err(End::Refused(CloseCode::Policy, "the acknowledgements are not being read".into()));
            }
        }
        Ok(())
    }
}

/// Shows proxies and the client that the node is alive while the flow pushes back.
async fn keep_alive(session: &mut Session, every: Duration) -> std::convert::Infallible {
    loop {
        sleep(every).await;
        let _ = session.ping(b"").now_or_never();
    }
}

fn stopped() -> End {
    End::Refused(CloseCode::Away, "the flow is stopped".into())
}
