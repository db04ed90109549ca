//! A session and a well-behaved client, through lost connections and crashes.

use std::collections::BTreeMap;
use std::sync::Arc;

use proptest::prelude::*;

use super::super::kept::Terms;
use super::*;

/// Three messages, so that backlogs leave memory all the time.
const CACHE: usize = 3 * 160;

#[derive(Clone, Copy, Debug)]
enum Event {
    Arrive(Qos),
    Send,
    Load(usize),
    /// The client answers the packet at this place among those it has not answered.
    Answer(usize),
    Disconnect,
    Crash,
    Connect(usize),
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let event = prop_oneof![
        8 => (0..3u8).prop_map(|qos| Event::Arrive(qos.try_into().unwrap())),
        8 => Just(Event::Send),
        3 => (1..4usize).prop_map(Event::Load),
        8 => (0..3usize).prop_map(Event::Answer),
        1 => prop_oneof![Just(Event::Disconnect), Just(Event::Crash)],
        3 => (1..6usize).prop_map(Event::Connect),
    ];
    prop::collection::vec(event, 0..200)
}

#[derive(Default)]
struct World {
    outbox: Outbox,
    window: usize,
    disk: BTreeMap<u64, Parcel>,
    released_on_disk: BTreeSet<u64>,
    promised: Vec<(u64, Qos)>,
    /// The client's side: its answers still to send, the QoS 2 identifiers it holds, and what it took.
    answers: Vec<Ack>,
    held: BTreeSet<u16>,
    taken: Vec<u64>,
}

impl World {
    fn apply(&mut self, event: Event) {
        match event {
            Event::Arrive(qos) if self.window > 0 || qos != Qos::AtMostOnce => {
                let (seq, terms) = (self.outbox.number(qos), Terms { qos, ..Terms::default() });
                let parcel = Parcel { message: Arc::default(), terms, seq };
                if qos != Qos::AtMostOnce {
                    self.disk.insert(seq, parcel.clone());
                    self.promised.push((seq, qos));
                }
                if self.outbox.is_next(qos, seq) { self.send(&parcel) } else { self.outbox.push(parcel, CACHE) }
            }
            Event::Send => self.outbox.pop().into_iter().for_each(|parcel| self.send(&parcel)),
            Event::Load(count) if self.window > 0 => {
                let Some(wanted) = self.outbox.wanted(CACHE) else { return };
                let mut records = self.disk.range(wanted.clone());
                let parcels = records.by_ref().take(count).map(|(_, parcel)| parcel.clone()).collect();
                self.outbox.load(parcels, records.next().map_or(wanted.end, |(seq, _)| *seq));
            }
            Event::Answer(place) if place < self.answers.len() => {
                let answer = self.answers.remove(place);
                match self.outbox.acknowledge(answer).unwrap() {
                    Effect::Delivered(seq) => assert!(self.disk.remove(&seq).is_some()),
                    Effect::Released(seq) => {
                        assert!(self.disk.remove(&seq).is_some() && self.released_on_disk.insert(seq));
                        self.release(answer.id);
                    }
                    Effect::Completed(seq) => assert!(self.released_on_disk.remove(&seq)),
                    other => panic!("{answer:?} had the effect {other:?}"),
                }
            }
            Event::Disconnect | Event::Crash => {
                self.outbox.disconnect();
                (self.window, self.answers) = Default::default();
                if let Event::Crash = event {
                    let end = self.outbox.next_seq;
                    let first = self.disk.keys().next().map_or(end, |seq| *seq);
                    self.outbox = Outbox::lasting(first..end, end, self.released_on_disk.clone());
                }
            }
            Event::Connect(window) if self.window == 0 => {
                self.window = window;
                let releases: Vec<_> = self.outbox.connect(window).collect();
                releases.into_iter().for_each(|release| self.release(release.id));
            }
            _ => {}
        }
    }

    fn send(&mut self, &Parcel { terms: Terms { qos, .. }, seq, .. }: &Parcel) {
        let Header { id, dup, .. } = self.outbox.header(qos, seq);
        self.outbox.send(qos, seq);
        if qos == Qos::AtMostOnce {
            return;
        }
        assert!(dup || !self.taken.contains(&seq), "{seq} is repeated with no DUP flag");
        assert!(self.answers.iter().all(|answer| answer.id != id), "the identifier of {seq} is in use");
        assert!(self.answers.len() < self.window, "{seq} is beyond the window");
        if qos == Qos::AtLeastOnce || self.held.insert(id) {
            self.taken.push(seq);
        }
        self.answers.push(Ack::new(if qos == Qos::AtLeastOnce { Step::PubAck } else { Step::PubRec }, id));
    }

    fn release(&mut self, id: u16) {
        self.held.remove(&id);
        self.answers.push(Ack::new(Step::PubComp, id));
    }
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn a_lasting_session_delivers_everything_in_order_and_qos_2_once(events in events(), first in IDS - 40..IDS) {
        let mut world = World { outbox: Outbox::lasting(first..first, 0, BTreeSet::new()), ..World::default() };
        let catch_up = [Event::Connect(2), Event::Load(2), Event::Send, Event::Answer(0)].repeat(250);
        for event in events.into_iter().chain(catch_up) {
            world.apply(event);
            prop_assert!(world.outbox.tail_bytes <= CACHE && world.outbox.stored_bytes <= 3 * CACHE);
        }
        prop_assert!(world.disk.is_empty() && world.released_on_disk.is_empty() && !world.outbox.awaits_answers());
        let mut seen = BTreeSet::new();
        let firsts: Vec<_> = world.taken.iter().filter(|seq| seen.insert(**seq)).collect();
        prop_assert_eq!(firsts, world.promised.iter().map(|(seq, _)| seq).collect::<Vec<_>>());
        for (seq, _) in world.promised.iter().filter(|(_, qos)| *qos == Qos::ExactlyOnce) {
            prop_assert_eq!(world.taken.iter().filter(|taken| *taken == seq).count(), 1);
        }
    }
}

fn clean_with_one_sent(qos: Qos) -> Outbox {
    let mut outbox = Outbox::default();
    assert_eq!(outbox.connect(10).count(), 0);
    let seq = outbox.number(qos);
    outbox.send(qos, seq);
    outbox
}

#[test]
fn an_identifier_is_not_used_again_while_its_message_is_unanswered() {
    let mut outbox = clean_with_one_sent(Qos::AtLeastOnce);
    for _ in 1..IDS {
        let seq = outbox.number(Qos::AtLeastOnce);
        outbox.send(Qos::AtLeastOnce, seq);
        assert_eq!(outbox.acknowledge(Ack::new(Step::PubAck, packet_id(seq))), Ok(Effect::Delivered(seq)));
    }
    assert!(!outbox.is_next(Qos::AtLeastOnce, IDS));
    assert_eq!(outbox.acknowledge(Ack::new(Step::PubAck, 1)), Ok(Effect::Delivered(0)));
    assert!(outbox.is_next(Qos::AtLeastOnce, IDS));
}

#[test]
fn an_answer_of_the_wrong_kind_is_a_fault() {
    for (qos, step) in
        [(Qos::AtLeastOnce, Step::PubRec), (Qos::ExactlyOnce, Step::PubAck), (Qos::ExactlyOnce, Step::PubComp)]
    {
        assert!(clean_with_one_sent(qos).acknowledge(Ack::new(step, 1)).is_err(), "{step:?} at {qos:?}");
    }
}
