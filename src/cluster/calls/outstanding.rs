//! One caller's unanswered calls: where each goes, and when it is given up. It is handed the time.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use foldhash::HashMap;
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::wire::{self, Frames, kind};
use super::{CallError, Route};
use crate::backbone::{BackboneError, Key};
use crate::cluster::Member;
use crate::message::Message;

/// A node that has left a group may still be finishing its calls. It is dead once it is also this silent.
const SILENCE: Duration = Duration::from_secs(2);
/// Groups that are remembered while they have no call, since a template can name any number.
const IDLE_GROUPS: usize = 256;

/// The reply, unless the message finished without one.
pub type Answer = Result<Option<Message>, CallError>;

pub struct Outstanding {
    id: Uuid,
    timeout: Duration,
    groups: HashMap<String, Group>,
    peers: HashMap<u64, Peer>,
    calls: HashMap<u64, Call>,
    /// Numbers calls and peers.
    count: u64,
}

struct Group {
    watch: watch::Receiver<Vec<Member>>,
    /// The peers that are members.
    members: Vec<u64>,
    turn: usize,
}

/// A node, as a member of one group.
struct Peer {
    member: Member,
    address: Key,
    frames: Frames,
    calls: usize,
    heard: Instant,
    listed: bool,
}

struct Call {
    peer: u64,
    sent: Instant,
    deadline: Instant,
    answer: oneshot::Sender<Answer>,
}

impl Outstanding {
    pub fn new(id: Uuid, timeout: Duration) -> Self {
        Self { id, timeout, groups: HashMap::default(), peers: HashMap::default(), calls: HashMap::default(), count: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// Starts following a group's members, unless it does already.
    pub fn follow(&mut self, group: &str, watch: impl FnOnce() -> watch::Receiver<Vec<Member>>) {
        if self.groups.contains_key(group) {
            return;
        }
        if self.groups.len() >= IDLE_GROUPS {
            let peers = &mut self.peers;
            self.groups.retain(|_, group| {
                let busy = group.members.iter().any(|peer| peers[peer].calls > 0);
                group.members.iter().filter(|_| !busy).for_each(|peer| drop(peers.remove(peer)));
                busy
            });
        }
        let mut watch = watch();
        watch.mark_changed();
        self.groups.insert(group.into(), Group { watch, members: Vec::new(), turn: 0 });
    }

    /// Takes in who has joined and left. `limit` is the size of a frame.
    pub fn refresh(&mut self, only: Option<&str>, limit: usize, now: Instant) {
        let Self { id, groups, peers, count, .. } = self;
        let mut refresh = |name: &str, group: &mut Group| {
            if !group.watch.has_changed().unwrap_or(false) {
                return;
            }
            for peer in group.members.drain(..) {
                peers.entry(peer).and_modify(|peer| peer.listed = false);
            }
            for member in group.watch.borrow_and_update().iter() {
                let address = wire::member_address(member.boot, name);
                *count += 1;
                let number =
                    peers.iter().find(|(_, peer)| peer.address == address).map_or(*count, |(number, _)| *number);
                let frames = Frames::new(*id, limit);
                let fresh = Peer { member: member.clone(), address, frames, calls: 0, heard: now, listed: true };
                peers.entry(number).or_insert(fresh).listed = true;
                group.members.push(number);
            }
            peers.retain(|_, peer| peer.listed || peer.calls > 0);
        };
        match only {
            Some(name) => groups.get_mut(name).into_iter().for_each(|group| refresh(name, group)),
            None => groups.iter_mut().for_each(|(name, group)| refresh(name, group)),
        }
    }

    pub fn begin(
        &mut self,
        route: &Route,
        message: &Message,
        now: Instant,
    ) -> Result<oneshot::Receiver<Answer>, CallError> {
        let chosen = self.choose(route).ok_or_else(|| CallError::NoMember(route.group.to_string()))?;
        let peer = self.peers.get_mut(&chosen).expect("a member is a peer");
        self.count += 1;
        let hash = route.hash.unwrap_or_else(|| fastrand::u64(..));
        peer.frames.push(kind::CALL, self.count, |out| {
            out.put_u64_le(hash);
            message.encode(out);
        })?;
        if peer.calls == 0 {
            peer.heard = now;
        }
        peer.calls += 1;
        let (answer, answered) = oneshot::channel();
        self.calls.insert(self.count, Call { peer: chosen, sent: now, deadline: now + self.timeout, answer });
        Ok(answered)
    }

    /// With a hash, the member that scores highest for it, so that a change of members moves few keys.
    /// Otherwise the least busy, in turn.
    fn choose(&mut self, route: &Route) -> Option<u64> {
        let Group { members, turn, .. } = self.groups.get_mut(&*route.group)?;
        let chosen = match route.hash {
            Some(hash) => {
                members.iter().max_by_key(|peer| xxh3_64_with_seed(self.peers[peer].member.node.as_bytes(), hash))
            }
            None => {
                *turn = (*turn + 1).checked_rem(members.len())?;
                members[*turn..].iter().chain(&members[..*turn]).min_by_key(|peer| self.peers[peer].calls)
            }
        };
        chosen.copied()
    }

    pub fn hear(&mut self, frame: &[u8], now: Instant) {
        for (kind, number, body) in wire::read(frame).into_iter().flat_map(|(_, entries)| entries) {
            let Some(call) = self.calls.get_mut(&number) else { continue };
            let peer = self.peers.get_mut(&call.peer).expect("a peer outlasts its calls");
            peer.heard = now;
            let failed = |reason: String| CallError::Failed { node: peer.member.node.clone(), reason };
            let answer = match kind {
                kind::DONE if body.is_empty() => Ok(None),
                kind::DONE => Message::decode(body).map(Some).map_err(|_| failed("its reply cannot be read".into())),
                kind::FAILED => Err(failed(String::from_utf8_lossy(body).into())),
                kind::NOT_HELD => Err(CallError::Returned(peer.member.node.clone())),
                kind::OUTAGE => {
                    call.deadline = now + self.timeout;
                    continue;
                }
                _ => continue,
            };
            peer.calls -= 1;
            drop(self.calls.remove(&number).map(|call| call.answer.send(answer)));
        }
    }

    /// Ends the calls that are past hope, and asks after those that are older than `age`.
    pub fn review(&mut self, age: Duration, now: Instant) {
        let mut ended = Vec::new();
        for (number, call) in &self.calls {
            let peer = self.peers.get_mut(&call.peer).expect("a peer outlasts its calls");
            if !peer.listed && now >= peer.heard + SILENCE {
                ended.push((*number, CallError::Died(peer.member.node.clone())));
            } else if now >= call.deadline || call.answer.is_closed() {
                ended.push((*number, CallError::TimedOut(peer.member.node.clone())));
            } else if now >= call.sent + age {
                peer.frames.mark(kind::PROBE, *number);
            }
        }
        ended.into_iter().for_each(|(number, error)| self.end(number, error));
    }

    /// The bus refused a frame. That is no member's fault, so it costs its calls no attempt.
    pub fn unsent(&mut self, frame: &[u8], error: &BackboneError) {
        for (_, number, _) in wire::read(frame).into_iter().flat_map(|(_, entries)| entries) {
            self.end(number, error.clone().into());
        }
    }

    fn end(&mut self, number: u64, error: CallError) {
        if let Some(call) = self.calls.remove(&number) {
            self.peers.entry(call.peer).and_modify(|peer| peer.calls -= 1);
            drop(call.answer.send(Err(error)));
        }
    }

    pub fn take_frames(&mut self, out: &mut Vec<(Key, Bytes)>) {
        for peer in self.peers.values_mut() {
            out.extend(peer.frames.take().into_iter().map(|frame| (peer.address.clone(), frame)));
        }
    }
}
