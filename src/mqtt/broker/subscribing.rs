//! SUBSCRIBE and UNSUBSCRIBE.

use super::hub::Hub;
use super::kept::Terms;
use super::layout::Part;
use super::tree::{Member, Options};
use super::turn::Wait;
use crate::mqtt::packet::v5::{self, RetainHandling, SubscribeAckReason, UnsubscribeAckReason};
use crate::mqtt::packet::{Fault, Reason};
use crate::mqtt::{Filter, Qos};

/// The most subscriptions in one session.
const MOST_SUBSCRIPTIONS: usize = 100_000;

impl Hub {
    /// Gives a wait instead, while the session has no room for the retained messages that may follow.
    pub fn subscribe(&mut self, key: u64, request: v5::Subscribe) -> Result<Option<Wait>, Fault> {
        let Some(session) = self.members.sessions.get_mut(&key) else { return Ok(None) };
        let turn = &mut self.members.turn;
        if let Some(wait) = session.wait(Qos::AtMostOnce, turn).or_else(|| turn.wait_for_writer()) {
            return Ok(Some(wait));
        }
        let mut filters = Vec::with_capacity(request.topic_filters.len());
        for (filter, asked) in &request.topic_filters {
            let filter: Filter = filter.parse().map_err(|error| Fault::new(Reason::TopicFilterInvalid, error))?;
            if asked.no_local && filter.group().is_some() {
                return Err(Fault::protocol("a shared subscription cannot have No Local"));
            }
            filters.push((filter, *asked));
        }
        // Overlapping filters each bring their retained messages, but not without end.
        let mut most_retained = 4 * self.retained.len() + 10_000;
        let too_many = || Fault::new(Reason::QuotaExceeded, "a SUBSCRIBE asks for each retained message many times");
        let mut status = Vec::with_capacity(filters.len());
        for (filter, asked) in filters {
            let is_new = !session.subscriptions.contains_key(&filter);
            if !session.rules.subscribe.allows_some(&filter) {
                log::warn!(
                    "The topic rules refuse {:?} a subscription to {:?}",
                    session.head.client_id,
                    filter.as_str()
                );
                status.push(SubscribeAckReason::UnspecifiedError);
                continue;
            }
            if is_new && session.subscriptions.len() >= MOST_SUBSCRIPTIONS {
                status.push(SubscribeAckReason::QuotaExceeded);
                continue;
            }
            let v5::SubscriptionOptions { qos, no_local, retain_as_published, retain_handling } = asked;
            let options = Options { qos: qos.into(), no_local, retain_as_published, id: request.id.map(u32::from) };
            self.tree.insert(&filter, Member::Session(key), options);
            session.subscriptions.insert(filter.clone(), options);
            session.save(Part::Subscription(&filter, Some(options)), turn);
            session.gate(turn);
            status.push(options.qos.into());

            let wants_retained = match retain_handling {
                RetainHandling::AtSubscribe => true,
                RetainHandling::AtSubscribeNew => is_new,
                RetainHandling::NoAtSubscribe => false,
            };
            if wants_retained && filter.group().is_none() {
                let rules = session.rules.clone();
                for message in self.retained.matching(&filter, turn.now).filter(|it| rules.subscribe.allows(&it.topic))
                {
                    most_retained = most_retained.checked_sub(1).ok_or_else(too_many)?;
                    session.enqueue(
                        message,
                        Terms { qos: options.qos.min(message.qos), retain: true, ..options.terms() },
                        turn,
                    );
                }
            }
        }
        let reply =
            v5::SubscribeAck { packet_id: request.packet_id, properties: Vec::new(), reason_string: None, status };
        if let Some(link) = &mut session.link {
            link.reply(reply);
        }
        Ok(None)
    }

    pub fn unsubscribe(&mut self, key: u64, request: v5::Unsubscribe) {
        let Some(session) = self.members.sessions.get_mut(&key) else { return };
        let status = request.topic_filters.iter().map(|filter| {
            let Ok(filter) = filter.parse() else { return UnsubscribeAckReason::TopicFilterInvalid };
            if session.subscriptions.remove(&filter).is_none() {
                return UnsubscribeAckReason::NoSubscriptionExisted;
            }
            self.tree.remove(&filter, Member::Session(key));
            session.save(Part::Subscription(&filter, None), &mut self.members.turn);
            session.gate(&mut self.members.turn);
            UnsubscribeAckReason::Success
        });
        let (packet_id, status) = (request.packet_id, status.collect());
        if let Some(link) = &mut session.link {
            link.reply(v5::UnsubscribeAck { packet_id, properties: Vec::new(), reason_string: None, status });
            link.pressed = None;
        }
    }
}
