//! Taking a message to its subscribers.
//!
//! A message goes to all of them or to none. If one has no room, the publisher keeps the message
//! and waits, so that nothing is held beyond a limit. Wills and notifications have nobody to keep
//! them, so they may overdraw a subscriber a little, and then skip it.

use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use futures_util::future::select_all;

use super::hub::{Hub, Members};
use super::journal::Change;
use super::kept::{OVERHEAD, Terms};
use super::layout;
use super::post::{Author, Post};
use super::retained::MOST_RETAINED;
use super::tree::{Group, Member, Target};
use super::turn::Wait;

/// Enough for the wills of all connections at once.
const OVERDRAFT: usize = 4 << 20;

/// Why a message was not routed.
pub enum Held {
    Wait(Wait),
    Refused(RetainedFull),
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("retained messages are at their limit of {} MiB: clear some with an empty retained message", MOST_RETAINED >> 20)]
pub struct RetainedFull;

impl Hub {
    #[inline]
    pub fn route(&mut self, post: &mut Post) -> Result<(), Held> {
        let waits = matches!(post.author, Author::Client(_) | Author::Flow);
        let retains = post.publish.retain && !post.flows_only;
        if retains && waits {
            self.room_to_retain(post)?;
        }
        let (topic, members) = (&*post.publish.topic, &mut self.members);
        let route = self.tree.route(topic, |member| members.may_receive(member, topic));
        if waits && let Some(wait) = route.targets.iter().find_map(|target| members.wait(target, post)) {
            return Err(Held::Wait(wait));
        }
        let mut chosen = Vec::new();
        for group in route.groups.iter().filter(|group| !group.targets.is_empty()) {
            match members.choose(group, post) {
                Ok(place) => chosen.push((group, place)),
                Err(wait) if waits => return Err(Held::Wait(wait)),
                Err(_) => chosen.push((group, 0)),
            }
        }
        chosen.iter().for_each(|(group, place)| group.turn.store(place + 1, Relaxed));
        for target in route.targets.iter().chain(chosen.iter().map(|(group, place)| &group.targets[*place])) {
            if waits || members.overdraw(target, post) {
                members.deliver(target, post);
            } else {
                members.turn.stats.dropped += 1;
            }
        }
        members.turn.stats.messages_received += 1;
        if retains {
            self.retain(post);
        }
        Ok(())
    }

    fn room_to_retain(&mut self, post: &Post) -> Result<(), Held> {
        let (turn, (queue, disk)) = (&mut self.members.turn, &mut self.retained_room);
        if !self.retained.grows_with(post.publish) {
            return turn.wait_for_writer().map_or(Ok(()), |wait| Err(Held::Wait(wait)));
        }
        // A sweep looks at every message, so it is rare until their room is needed.
        if turn.now >= self.retained_swept + if self.retained.is_full() { 1000 } else { 600_000 } {
            self.retained_swept = turn.now;
            for topic in self.retained.expire(turn.now) {
                turn.journal.change(Change::Broker(layout::retained_key(&topic), None));
            }
        }
        if self.retained.is_full() {
            return Err(Held::Refused(RetainedFull));
        }
        disk.wait(queue, turn, || "The store of retained messages".into()).map_or(Ok(()), |wait| Err(Held::Wait(wait)))
    }

    fn retain(&mut self, post: &mut Post) {
        if matches!(post.author, Author::Will(_)) && self.retained.is_full() && self.retained.grows_with(post.publish) {
            return;
        }
        let turn = &mut self.members.turn;
        let message = post.kept(turn.now).clone();
        self.retained.set(&message);
        if post.author != Author::Notifier {
            turn.journal.retain(message);
            post.await_sync(turn);
        }
    }
}

impl Members {
    fn may_receive(&self, member: Member, topic: &str) -> bool {
        let Member::Session(key) = member else { return true };
        self.sessions.get(&key).is_some_and(|session| session.rules.subscribe.allows(topic))
    }

    #[inline]
    fn wait(&mut self, target: &Target, post: &Post) -> Option<Wait> {
        let qos = terms(target, post)?.qos.min(post.publish.qos);
        match target.member {
            Member::Session(key) => self.sessions.get_mut(&key)?.wait(qos, &mut self.turn),
            Member::Module(key) => self.modules.get_mut(&key)?.wait(qos, &self.turn),
        }
    }

    /// Says whether a message that cannot wait may go in.
    fn overdraw(&mut self, target: &Target, post: &Post) -> bool {
        if self.wait(target, post).is_none() {
            self.overdrawn.remove(&target.member);
            return true;
        }
        let overdrawn = self.overdrawn.entry(target.member).or_default();
        *overdrawn = overdrawn.saturating_add(post.publish.size() + OVERHEAD);
        *overdrawn <= OVERDRAFT
    }

    #[inline]
    fn deliver(&mut self, target: &Target, post: &mut Post) {
        let Some(terms) = terms(target, post) else { return };
        match target.member {
            Member::Session(key) => {
                if let Some(session) = self.sessions.get_mut(&key) {
                    session.deliver(post, terms, &mut self.turn);
                }
            }
            Member::Module(key) => {
                if let Some(module) = self.modules.get_mut(&key) {
                    if module.open && module.staged.is_empty() {
                        self.staged.push(key);
                    }
                    module.deliver(post, terms, &mut self.turn);
                }
            }
        }
    }

    /// The next member in turn that has room. One that is away is chosen only if all are.
    fn choose(&mut self, group: &Group, post: &Post) -> Result<usize, Wait> {
        let (first, count) = (group.turn.load(Relaxed), group.targets.len());
        let mut waits = Vec::new();
        for present in [true, false] {
            for place in (first..first + count).map(|place| place % count) {
                if self.is_present(group.targets[place].member) == present {
                    let Some(wait) = self.wait(&group.targets[place], post) else { return Ok(place) };
                    waits.push(wait);
                }
            }
            if !waits.is_empty() {
                break;
            }
        }
        Err(select_all(waits).map(drop).boxed())
    }

    fn is_present(&self, member: Member) -> bool {
        match member {
            Member::Session(key) => self.sessions.get(&key).is_some_and(|session| session.link.is_some()),
            Member::Module(key) => self.modules.get(&key).is_some_and(|module| module.open),
        }
    }
}

#[inline]
fn terms<'a>(target: &'a Target, post: &Post) -> Option<&'a Terms> {
    match target.member {
        Member::Session(_) if post.flows_only => None,
        member if post.is_from(member) => target.own.as_ref(),
        _ => Some(&target.terms),
    }
}
