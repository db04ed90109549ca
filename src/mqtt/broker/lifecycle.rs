//! How sessions begin, change hands and end.

use std::sync::Arc;

use super::hub::Hub;
use super::journal::Change;
use super::kept::Lineage;
use super::layout::{self, Head, Part, SavedSession};
use super::link::Link;
use super::post::{Author, Post};
use super::rules::Rules;
use super::session::{Session, Will};
use super::tree::Member;
use crate::mqtt::packet::{Fault, Reason, v5};
use crate::store::Queue;

/// A client that has been let in.
pub struct Entrant {
    pub head: Head,
    pub rules: Arc<Rules>,
    pub clean_start: bool,
    pub will: Option<Will>,
}

impl Hub {
    /// Takes up a stored session.
    pub fn restore(&mut self, queue: Queue, mut saved: SavedSession, rules: Arc<Rules>) {
        let crashed = saved.head.left.is_none();
        if crashed {
            saved.head.left = Some(self.members.turn.now);
            saved.sent = saved.sent.max(saved.backlog.end.min(saved.backlog.start + u64::from(u16::MAX)));
        }
        let session = Session::new(saved, Some(queue), rules);
        if crashed {
            session.save_head(&mut self.members.turn);
        }
        let due = session.due();
        let key = self.add(session);
        self.timers.extend(due.map(|due| (due, key)));
    }

    /// Whether the session of this client id is another user's, whose messages must stay theirs.
    pub fn belongs_to_another(&self, head: &Head) -> bool {
        let session = self.by_client_id.get(&head.client_id).and_then(|key| self.members.sessions.get(key));
        session.is_some_and(|session| session.head.user.is_some() && session.head.user != head.user)
    }

    /// Gives `link` its session, and sends `welcome`.
    pub fn connect(&mut self, entrant: Entrant, mut link: Link, mut welcome: v5::ConnectAck) -> (u64, &Session) {
        let Entrant { head, rules, clean_start, will } = entrant;
        if let Some(&key) = self.by_client_id.get(&head.client_id) {
            self.evict(key, Fault::new(Reason::SessionTakenOver, "another connection has this client id"));
            self.attend(key);
            if clean_start {
                self.end(key);
            }
        }
        let resumed = self.by_client_id.get(&head.client_id).copied();
        let key = resumed.unwrap_or_else(|| {
            let queue = (head.expiry > 0).then(|| layout::session_queue(&self.members.turn.store, &head.client_id));
            self.add(Session::new(SavedSession { head: head.clone(), ..Default::default() }, queue, rules.clone()))
        });
        let turn = &mut self.members.turn;
        let session = self.members.sessions.get_mut(&key).expect("every client id names a session");
        if let Some(due) = session.due() {
            self.timers.remove(&(due, key));
        }
        if !Arc::ptr_eq(&session.rules, &rules) {
            self.tree.forget_routes();
        }
        if session.ledger.mute().is_err() {
            (session.ledger, session.received) = Default::default();
        }
        (session.head, session.rules, session.will) = (head, rules, will);
        session.save_head(turn);

        welcome.session_present = resumed.is_some();
        link.reply(welcome);
        session.outbox.connect(link.window).for_each(|release| link.acknowledge(release));
        session.link = Some(link);
        session.gate(turn);
        (key, session)
    }

    /// Parts a session from its connection. The will, if it is still set, becomes due.
    pub fn disconnect(&mut self, key: u64) -> Option<Link> {
        let (session, turn) = (self.members.sessions.get_mut(&key)?, &mut self.members.turn);
        let mut link = session.link.take()?;
        link.pressed = None;
        session.sweep();
        turn.stats.dropped += session.outbox.disconnect();
        session.head.left = Some(turn.now);
        session.save_head(turn);
        self.attend(key);
        Some(link)
    }

    /// Ends a session's connection from outside.
    pub fn evict(&mut self, key: u64, fault: Fault) {
        if let Some(mut link) = self.disconnect(key) {
            self.members.turn.wakers.extend(link.waker.take());
            link.evict(fault);
        }
    }

    /// Deletes a session that has no connection.
    pub fn end(&mut self, key: u64) {
        let Some(session) = self.members.sessions.remove(&key) else { return };
        if let Some(due) = session.due() {
            self.timers.remove(&(due, key));
        }
        self.by_client_id.remove(&session.head.client_id);
        self.members.overdrawn.remove(&Member::Session(key));
        session.subscriptions.keys().for_each(|filter| self.tree.remove(filter, Member::Session(key)));
        if let Some(queue) = session.queue {
            self.members.turn.stats.dropped += queue.state().len;
            self.members.turn.journal.change(Change::DeleteQueue(queue));
        }
        if let Some(will) = session.will {
            self.publish_will(key, &will);
        }
    }

    pub fn run_timers(&mut self) {
        while let Some(&(due, key)) = self.timers.first()
            && due <= self.members.turn.now
        {
            self.timers.pop_first();
            self.attend(key);
        }
    }

    /// Does what is due for a session with no connection, and sets its timer for the rest.
    fn attend(&mut self, key: u64) {
        let Some(session) = self.members.sessions.get_mut(&key) else { return };
        let now = self.members.turn.now;
        if session.end_due().is_some_and(|due| due <= now) {
            return self.end(key);
        }
        if let Some(due) = session.due() {
            self.timers.remove(&(due, key));
        }
        let will = if session.will_due().is_some_and(|due| due <= now) { session.will.take() } else { None };
        if let Some(due) = session.due() {
            self.timers.insert((due, key));
            self.timers_changed.notify_one();
        }
        if let Some(will) = will {
            session.save(Part::Will(None), &mut self.members.turn);
            self.publish_will(key, &will);
        }
    }

    fn add(&mut self, session: Session) -> u64 {
        let key = self.next_key();
        for (filter, options) in &session.subscriptions {
            self.tree.insert(filter, Member::Session(key), *options);
        }
        self.by_client_id.insert(session.head.client_id.clone(), key);
        self.members.sessions.insert(key, session);
        key
    }

    fn publish_will(&mut self, key: u64, will: &Will) {
        let publish = will.message.publish(0);
        let routed = self.route(&mut Post::new(&publish, Author::Will(key), Lineage::default(), None));
        debug_assert!(routed.is_ok(), "a will never waits");
    }
}
