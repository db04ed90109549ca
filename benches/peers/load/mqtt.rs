//! Publishers and subscribers on one topic.

use std::collections::VecDeque;
use std::net::TcpStream;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::links::Links;
use super::packets::{self, Packet};
use super::readings::{self, Readings};
use super::tally::Tally;
use super::{Outcome, PATIENCE, Route, Target, Until};
use crate::Result;

/// Messages in one write: about what loopback carries in one segment.
const BATCH: u64 = 300;

/// No two runs share a message number.
static NEXT_NUMBER: AtomicU64 = AtomicU64::new(readings::FIRST);

#[derive(Clone, Copy)]
pub struct MqttLoad {
    pub qos: u8,
    pub publishers: usize,
    pub subscribers: usize,
    /// The most that one publisher has unacknowledged. At QoS 0, the most that it writes at once.
    pub window: u64,
    /// How far the publishers may be ahead of the subscribers. Without a limit, servers drop messages.
    pub ahead: u64,
    /// A pause before each wait, so that one read finds many packets.
    pub nap: Duration,
    /// The time from one message to the next, for measuring latency. Flat out without it.
    pub pace: Option<Duration>,
}

impl MqttLoad {
    pub(super) fn setting(self) -> Vec<String> {
        let flat_out = self.pace.is_none();
        let window = (flat_out && self.qos > 0).then(|| format!("window {}", self.window));
        let ahead = flat_out.then(|| format!("{} ahead", self.ahead));
        let nap = (!self.nap.is_zero()).then(|| format!("nap {:?}", self.nap));
        [window, ahead, nap].into_iter().flatten().collect()
    }

    pub fn run(self, target: &Target, until: Until) -> Result<Outcome> {
        let first = NEXT_NUMBER.load(Relaxed);
        let mut run = Run {
            load: self,
            links: Links::over(self.connect(target)?)?,
            readings: Readings::behind(&packets::publish_head("in", self.qos, readings::SIZE)),
            publishers: vec![Publisher::default(); self.publishers],
            turns: (0..self.publishers).collect(),
            acknowledged: 0,
            tally: Tally::new(first, self.subscribers, target.route == Route::Shaped, self.pace.is_some()),
        };
        let outcome = run.drive(until);
        NEXT_NUMBER.fetch_add(run.tally.sent, Relaxed);
        outcome
    }

    /// The publishers, then the subscribers.
    fn connect(self, target: &Target) -> Result<Vec<TcpStream>> {
        let topic = if matches!(target.route, Route::Direct | Route::Lasting) { "in" } else { "out" };
        let lasting = target.route == Route::Lasting;
        let publishers = (0..self.publishers).map(|n| packets::connect(target.mqtt, &format!("publisher{n}"), true));
        let subscribers = (0..self.subscribers).map(|n| {
            let id = format!("subscriber{n}");
            if lasting {
                // Ends the session of the run before.
                packets::connect(target.mqtt, &id, true)?;
            }
            let mut socket = packets::connect(target.mqtt, &id, !lasting)?;
            packets::subscribe(&mut socket, &[topic.to_owned()], self.qos)?;
            Ok(socket)
        });
        publishers.chain(subscribers).collect()
    }
}

#[derive(Clone, Default)]
struct Publisher {
    unacknowledged: u64,
    last_id: u16,
}

struct Run {
    load: MqttLoad,
    links: Links,
    readings: Readings,
    publishers: Vec<Publisher>,
    /// The publishers whose windows have room, in the order in which they send.
    turns: VecDeque<usize>,
    acknowledged: u64,
    tally: Tally,
}

impl Run {
    fn drive(&mut self, until: Until) -> Result<Outcome> {
        let start = Instant::now();
        if let Some(pace) = self.load.pace {
            self.links.tick_every(pace)?;
        }
        let mut last_heard = Duration::ZERO;
        loop {
            let elapsed = start.elapsed();
            let left = until.left(elapsed, self.tally.sent);
            let (missing, unacknowledged) = (self.tally.missing(), self.unacknowledged());
            if left == 0 && missing == 0 && unacknowledged == 0 {
                let messages = if self.load.subscribers > 0 { self.tally.delivered } else { self.acknowledged };
                return Ok(Outcome { messages, elapsed, latency: self.tally.latency() });
            }
            if elapsed > last_heard + PATIENCE {
                let sent = self.tally.sent;
                return Err(format!("{missing} lost and {unacknowledged} not acknowledged, of {sent} sent").into());
            }
            let due = self.load.pace.map_or(u64::MAX, |pace| elapsed.div_duration_f64(pace) as u64 - self.tally.sent);
            let more = self.publish(left.min(due))?;
            if !more {
                sleep(self.load.nap);
            }
            if self.listen(if more { Duration::ZERO } else { Duration::from_millis(100) })? {
                last_heard = elapsed;
            }
        }
    }

    fn unacknowledged(&self) -> u64 {
        self.tally.sent * u64::from(self.load.qos) - self.acknowledged
    }

    /// Sends about a batch, of at most `allowed` messages. Returns whether more could follow at once.
    fn publish(&mut self, mut allowed: u64) -> Result<bool> {
        let MqttLoad { qos, window, ahead, subscribers, .. } = self.load;
        let start = self.tally.sent;
        while let Some(&index) = self.turns.front() {
            let publisher = &mut self.publishers[index];
            let room = ahead.saturating_sub(self.tally.missing() / subscribers.max(1) as u64);
            let wanted = (window - publisher.unacknowledged).min(BATCH).min(allowed);
            // Waiting for room keeps the writes from shrinking to a trickle.
            if wanted == 0 || room < wanted.min(ahead / 4) {
                break;
            }
            if self.tally.sent - start >= BATCH {
                return Ok(true);
            }
            let count = wanted.min(room);
            self.links.send(index, |output| {
                for number in self.tally.send(count) {
                    let head = self.readings.write(number, output);
                    if let (1, Some(id)) = (qos, head.last_chunk_mut()) {
                        publisher.last_id = publisher.last_id.checked_add(1).unwrap_or(1);
                        *id = publisher.last_id.to_be_bytes();
                    }
                }
            })?;
            allowed -= count;
            publisher.unacknowledged += count * u64::from(qos);
            self.turns.pop_front();
            if publisher.unacknowledged < window {
                self.turns.push_back(index);
            }
        }
        Ok(false)
    }

    fn listen(&mut self, timeout: Duration) -> Result<bool> {
        self.links.wait(timeout, |index, input, output| {
            let mut used = 0;
            while let Some((packet, length)) = packets::read(&input[used..], output)? {
                used += length;
                match (packet, self.publishers.get_mut(index)) {
                    (Packet::Publish { payload }, None) => self.tally.deliver(index - self.load.publishers, payload)?,
                    (Packet::Acknowledgement, Some(publisher)) if publisher.unacknowledged > 0 => {
                        if publisher.unacknowledged == self.load.window {
                            self.turns.push_back(index);
                        }
                        publisher.unacknowledged -= 1;
                        self.acknowledged += 1;
                    }
                    _ => return Err("a packet arrived that the client had not asked for".into()),
                }
            }
            Ok(used)
        })
    }
}
