//! The task of one connected client: read, take a turn at the hub, write.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::Broker;
use super::hub::{Hub, Phase};
use super::intake::Intake;
use super::kept::Parcel;
use super::layout;
use super::ledger::{Entries, Ledger};
use super::line::Seniority;
use super::link::{Eviction, Link};
use super::listen::Stream;
use super::output::Output;
use super::patience::Patience;
use super::peer::{End, Peer};
use crate::mqtt::packet::{Fault, Reason};
use crate::store;

/// A client that has this many replies unread is not read from either.
const MOST_UNREAD_REPLIES: usize = 1 << 17;
/// Far above what a client can be owed if it keeps to its packet identifiers.
const MOST_OWED: usize = 1 << 18;
/// How long the last packets to a client may take.
const FAREWELL: Duration = Duration::from_secs(1);

type Backlog = store::Result<(Vec<Parcel>, u64)>;

pub struct Connection {
    broker: Broker,
    stream: Stream,
    peer: Peer,
    intake: Intake,
    patience: Patience,
    seniority: Seniority,
    ledger: Arc<Ledger>,
    eviction: Eviction,
    writing: Output,
    loading: Option<BoxFuture<'static, Backlog>>,
    has_loaded: bool,
    /// Whether messages are in flight to the client.
    awaits_answers: bool,
    has_left: bool,
    read_ended: bool,
    write_failed: bool,
    /// Bytes not yet added to the statistics.
    received: u64,
    sent: u64,
}

impl Connection {
    pub fn new(
        broker: Broker,
        stream: Stream,
        peer: Peer,
        intake: Intake,
        keep_alive: u16,
        ledger: Arc<Ledger>,
        eviction: Eviction,
    ) -> Self {
        Self {
            broker,
            stream,
            peer,
            intake,
            patience: Patience::new(keep_alive, Instant::now()),
            seniority: Seniority::default(),
            ledger,
            eviction,
            writing: Output::default(),
            loading: None,
            has_loaded: false,
            awaits_answers: false,
            has_left: false,
            read_ended: false,
            write_failed: false,
            received: 0,
            sent: 0,
        }
    }

    pub async fn run(&mut self) {
        let mut alarm = pin!(sleep(Duration::ZERO));
        let end = poll_fn(|cx| self.step(cx, alarm.as_mut()).err().map_or(Poll::Pending, Poll::Ready)).await;
        Box::pin(self.finish(end)).await;
    }

    /// Reads once and then lets other connections run, so that subscribers write between reads.
    fn step(&mut self, cx: &mut Context, alarm: Pin<&mut Sleep>) -> Result<(), End> {
        let now = Instant::now();
        self.intake.poll_wait(cx);
        let look_ahead = self.awaits_answers || self.patience.has_waited(now);
        let mut again = self.read(cx, look_ahead, now);
        self.write(cx, now);
        let loaded = self.poll_load(cx);

        let broker = self.broker.clone();
        let mut hub = broker.lock();
        if let Ok((link, fault)) = self.eviction.try_recv() {
            self.has_left = true;
            return Err(End::Evicted(link, fault));
        }
        hub.members.turn.seniority = self.seniority;
        let mut entries = Entries::new(&self.ledger);
        let handled = self.intake.process(look_ahead, |frame| self.peer.handle(frame, &mut hub, &mut entries));
        drop(entries);
        self.seniority = self.seniority.after(&hub.members.turn, self.intake.is_waiting(), matches!(handled, Ok(true)));
        let more = self.serve(&mut hub, cx, loaded, now);
        drop(hub);
        let (handled, more) = (handled?, more?);

        self.write(cx, now);
        if self.read_ended && !self.intake.is_behind() {
            return Err(End::Lost);
        }
        self.patience.waiting(self.intake.is_behind(), handled, now);
        again |= more && self.writing.is_done();
        again |= self.intake.poll_wait(cx) || (!self.intake.is_waiting() && (handled || self.intake.is_behind()));
        again |= self.awaits_answers && !look_ahead && self.intake.is_behind();
        self.patience.check(now, self.read_ended || self.write_failed)?;
        if again | self.set_alarm(cx, alarm, now) {
            cx.waker().wake_by_ref();
        }
        Ok(())
    }

    /// Says whether there may be more to read.
    fn read(&mut self, cx: &mut Context, look_ahead: bool, now: Instant) -> bool {
        if self.read_ended || self.peer.unread_replies > MOST_UNREAD_REPLIES {
            return false;
        }
        let has_room = !self.intake.is_behind() || (look_ahead && self.intake.can_park_more());
        // Frames that a wait left in the reader come before more bytes.
        if !has_room || (!self.intake.is_waiting() && matches!(self.intake.reader.frames().peek(), Ok(Some(_)))) {
            self.patience.heard(now);
            return false;
        }
        match self.intake.reader.poll_fill(cx, &mut self.stream) {
            Poll::Pending => return false,
            Poll::Ready(Ok(bytes @ 1..)) => self.received += bytes as u64,
            Poll::Ready(_) => self.read_ended = true,
        }
        self.patience.heard(now);
        true
    }

    /// After a failure, reading goes on: the client's last packets may still be on their way in.
    fn write(&mut self, cx: &mut Context, now: Instant) {
        let before = self.writing.len();
        if !self.write_failed && !self.writing.is_done() {
            self.write_failed = matches!(self.writing.poll_write(cx, &mut self.stream), Poll::Ready(Err(_)));
            self.sent += (before - self.writing.len()) as u64;
            self.patience.wrote(before - self.writing.len(), self.writing.gate.is_some(), now);
        }
    }

    fn poll_load(&mut self, cx: &mut Context) -> Option<Backlog> {
        let Poll::Ready(backlog) = self.loading.as_mut()?.as_mut().poll(cx) else { return None };
        self.loading = None;
        Some(backlog)
    }

    /// The sending half of a turn. Says whether there is more to do once the output is written.
    fn serve(&mut self, hub: &mut Hub, cx: &Context, loaded: Option<Backlog>, now: Instant) -> Result<bool, End> {
        let (session, turn) = (hub.members.sessions.get_mut(&self.peer.key).ok_or(End::Lost)?, &mut hub.members.turn);
        let failed = |why: &dyn std::fmt::Display| Fault::new(Reason::UnspecifiedError, why);
        turn.stats.bytes_received += std::mem::take(&mut self.received);
        turn.stats.bytes_sent += std::mem::take(&mut self.sent);
        session.sweep();
        if let Some((parcels, end)) = loaded.transpose().map_err(|error| failed(&error))? {
            session.outbox.load(parcels, end);
        }
        let link = session.link.as_mut().ok_or(End::Lost)?;
        let owed = self.ledger.collect(cx.waker(), |ack| {
            self.peer.acknowledged(ack);
            link.acknowledge(ack);
        });
        if owed.map_err(|_| failed(&"a message could not be stored"))? > MOST_OWED {
            return Err(Fault::new(Reason::QuotaExceeded, "too many packets wait to be acknowledged").into());
        }
        let takes = self.writing.is_done() && !self.write_failed;
        if takes {
            session.pump(turn);
        }
        let link = session.link.as_mut().ok_or(End::Lost)?;
        let mut more = false;
        // An empty output keeps its gate for the messages that are still to be put in it.
        if takes && link.output.len() > 0 {
            self.writing = link.output.take();
            more = std::mem::take(&mut self.peer.unread_replies) > MOST_UNREAD_REPLIES;
        }
        let backlog = link.output.len() + session.outbox.unstored_bytes();
        if backlog <= turn.buffer / 2 {
            link.pressed = None;
        }
        self.patience.pressed(link.pressed.is_some(), now);
        link.waker.get_or_insert_with(|| cx.waker().clone());
        self.awaits_answers = session.outbox.awaits_answers();
        more |= link.output.len() > 0 || session.outbox.can_pop();

        if hub.phase == Phase::Closed || (hub.phase == Phase::Closing && !more && !self.awaits_answers) {
            return Err(Fault::new(Reason::ServerShuttingDown, "the node is stopping").into());
        }
        if let (None, Some(queue), Some(wanted)) =
            (&self.loading, &session.queue, session.outbox.wanted(turn.buffer / 2))
            && hub.phase < Phase::Closing
        {
            let resumed = !std::mem::replace(&mut self.has_loaded, true);
            let read = layout::read_backlog(turn.store.clone(), queue.clone(), wanted, turn.buffer / 2, resumed);
            self.loading = Some(Box::pin(read));
            turn.wakers.push(cx.waker().clone());
        }
        Ok(more)
    }

    /// The alarm is only ever moved earlier, or set again after it rings, so traffic costs no timer work.
    fn set_alarm(&self, cx: &mut Context, mut alarm: Pin<&mut Sleep>, now: Instant) -> bool {
        let Some(deadline) = self.patience.deadline(now, self.read_ended || self.write_failed) else { return false };
        if alarm.is_elapsed() || deadline < alarm.deadline() {
            alarm.as_mut().reset(deadline);
        }
        alarm.poll(cx).is_ready()
    }

    async fn finish(&mut self, end: End) {
        let (link, fault) = match end {
            End::Evicted(link, fault) => (Some(link), Some(fault)),
            End::Fault(fault) => (self.leave(), Some(fault)),
            End::Left | End::Lost => (self.leave(), None),
        };
        let Some(mut link) = link else { return };
        if let Some(fault) = &fault {
            let routine = matches!(fault.reason, Reason::ServerShuttingDown | Reason::SessionTakenOver);
            let level = if routine { log::Level::Debug } else { log::Level::Warn };
            log::log!(level, "Disconnected the MQTT client {:?} at {}: {fault}", self.peer.client_id, link.address);
            link.dismiss(fault);
        } else {
            log::debug!("The MQTT client {:?} has gone", self.peer.client_id);
        }
        let unsent = self.writing.len() + link.output.len();
        if !self.write_failed {
            part(&mut self.stream, [&mut self.writing, &mut link.output], fault.is_some()).await;
        }
        let stats = &mut self.broker.lock().members.turn.stats;
        stats.bytes_sent += self.sent + (unsent - self.writing.len() - link.output.len()) as u64;
        stats.dropped += self.writing.unconfirmed + link.output.unconfirmed;
    }

    /// Gives the session up, unless another connection has just taken it.
    fn leave(&mut self) -> Option<Box<Link>> {
        let mut hub = self.broker.lock();
        self.has_left = true;
        self.eviction.try_recv().ok().map(|(link, _)| link).or_else(|| hub.disconnect(self.peer.key).map(Box::new))
    }
}

/// Even a task that panics gives its session up.
impl Drop for Connection {
    fn drop(&mut self) {
        if !self.has_left {
            self.leave();
        }
    }
}

/// Writes the last packets and closes. With `linger` it reads on for a moment, because closing with
/// bytes unread resets the connection, and the client could miss the reason.
pub async fn part<const N: usize>(stream: &mut Stream, outputs: [&mut Output; N], linger: bool) {
    let parting = async {
        for output in outputs {
            poll_fn(|cx| output.poll_write(cx, stream)).await?;
        }
        stream.shutdown().await?;
        if linger {
            tokio::io::copy(stream, &mut tokio::io::sink()).await?;
        }
        std::io::Result::Ok(())
    };
    // A client that is gone or does not read has nothing more to be told.
    drop(timeout(FAREWELL, parting).await);
}
