//! Lasting sessions and retained messages, through disconnects, restarts and kill -9.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use ntex_mqtt::v3::codec as v3;
use ntex_mqtt::v5::codec::{self as v5, DisconnectReasonCode as Reason};
use serde_json::json;

use crate::broker::*;
use crate::broker_v5::{expiring, publish_with};
use crate::harness::*;

/// Leaves a lasting session that subscribes to `filter`.
pub fn away(node: &Node, client_id: &str, filter: &str, qos: u8) {
    let mut client = Mqtt3::connect_lasting(node.mqtt(), client_id);
    client.subscribe(filter, qos);
    client.disconnect();
}

fn lasting_for(client_id: &str, seconds: u32) -> v5::Connect {
    v5::Connect { clean_start: false, session_expiry_interval_secs: seconds, ..connect(client_id) }
}

fn has_session(node: &Node, client_id: &str) -> bool {
    Mqtt5::open(node.mqtt()).handshake(lasting_for(client_id, 1000))
}

#[test]
fn a_retained_value_and_an_offline_session_survive_kill_9() {
    let mut node = Node::start();
    away(&node, "historian", "readings", 1);
    let mut publisher = Mqtt3::connect(node.mqtt(), "pub");
    publisher.publish_message(Message::new("setpoint", "42", 1).retained());
    publisher.publish("readings", "not promised", 0);
    numbers(10).iter().for_each(|number| publisher.publish("readings", number, 1));
    node.kill();
    node.restart();

    assert_eq!(Mqtt3::subscriber(node.mqtt(), "setpoint").message().text(), "42");
    let mut historian = Mqtt3::open(node.mqtt());
    assert!(historian.handshake(v3::Codec::connect("historian", true)));
    assert_eq!(received_so_far(&node, &mut historian, "readings"), numbers(10));
}

#[test]
fn only_what_was_not_acknowledged_is_sent_again_and_with_its_packet_id() {
    let mut node = Node::start();
    let mut subscriber = Mqtt3::connect_lasting(node.mqtt(), "sub");
    subscriber.subscribe("t", 1);
    numbers(3).iter().for_each(|number| subscriber.publish("t", number, 1));
    let [first, second, third] = [(); 3].map(|()| subscriber.receive_publish().0);
    assert!(!first.dup);
    subscriber.send(v3::Packet::PublishAck { packet_id: second.packet_id.unwrap() });
    subscriber.disconnect();
    for restart in [false, true] {
        if restart {
            node.restart();
        }
        let mut subscriber = Mqtt3::connect_lasting(node.mqtt(), "sub");
        for sent in [&first, &third] {
            assert_eq!(subscriber.receive_publish().0, v3::Publish { dup: true, ..sent.clone() });
        }
    }
}

#[test]
fn qos_2_stays_exactly_once_when_the_node_is_killed_in_mid_exchange() {
    let mut node = Node::start();
    away(&node, "sub", "t", 2);
    let message = Message { packet_id: Some(ID), ..Message::new("t", "once", 2) };
    let mut publisher = Mqtt3::connect_lasting(node.mqtt(), "pub");
    publisher.start_publish(message.clone()).unwrap();
    assert_eq!(publisher.receive_packet(), v3::Packet::PublishReceived { packet_id: ID });
    node.kill();
    node.restart();

    Mqtt3::connect_lasting(node.mqtt(), "pub").publish_message(Message { dup: true, ..message.clone() });
    let mut subscriber = Mqtt3::connect_lasting(node.mqtt(), "sub");
    let packet_id = subscriber.receive_publish().0.packet_id.unwrap();
    subscriber.send(v3::Packet::PublishReceived { packet_id });
    assert_eq!(subscriber.receive_packet(), v3::Packet::PublishRelease { packet_id });
    node.kill();
    node.restart();

    let mut subscriber = Mqtt3::connect_lasting(node.mqtt(), "sub");
    assert_eq!(subscriber.receive_packet(), v3::Packet::PublishRelease { packet_id });
    subscriber.send(v3::Packet::PublishComplete { packet_id });
    Mqtt3::connect_lasting(node.mqtt(), "pub").publish_message(Message { payload: "same id".into(), ..message });
    assert_eq!(received_so_far(&node, &mut subscriber, "t"), ["same id"]);
}

#[test]
fn every_acknowledged_message_reaches_a_lasting_session_through_kills_under_load() {
    let mut random = fastrand::Rng::with_seed(2027);
    let mut node = Node::start();
    away(&node, "sub", "t", 1);
    let (mut acknowledged, mut arrived) = (0, Vec::new());
    for _ in 0..5 {
        let (mut publisher, mut subscriber) =
            (Mqtt3::connect(node.mqtt(), "pub"), Mqtt3::connect_lasting(node.mqtt(), "sub"));
        thread::scope(|scope| {
            scope.spawn(|| {
                while publisher.try_publish(Message::new("t", acknowledged.to_string(), 1)).is_ok() {
                    acknowledged += 1;
                }
            });
            // It falls behind, so that each kill finds messages both in flight and waiting.
            arrived.extend(texts(subscriber.messages(random.usize(20..200))));
            node.kill();
        });
        node.restart();
    }
    arrived.extend(received_so_far(&node, &mut Mqtt3::connect_lasting(node.mqtt(), "sub"), "t"));
    let mut seen = BTreeSet::new();
    arrived.retain(|text| seen.insert(text.clone()));
    assert_eq!(arrived[..acknowledged], numbers(acknowledged));
}

#[test]
fn a_backlog_far_larger_than_the_buffers_arrives_in_order_ahead_of_live_messages() {
    let node = Node::start();
    away(&node, "sub", "t", 1);
    let mut publisher = Mqtt3::connect(node.mqtt(), "pub");
    let mut publish = |numbers: std::ops::Range<usize>| {
        for number in numbers.clone() {
            publisher.start_publish(Message::new("t", format!("{number:<2000}"), 1)).unwrap();
        }
        numbers.for_each(|_| drop(publisher.receive_packet()));
    };
    publish(0..4000);
    assert_eq!(session(&node, "sub").unwrap()["queued"], 4000);
    let mut subscriber = Mqtt3::connect_lasting(node.mqtt(), "sub");
    thread::scope(|scope| {
        scope.spawn(|| publish(4000..8000));
        (0..8000).for_each(|number| assert_eq!(subscriber.message().text().trim(), number.to_string()));
    });
    eventually_eq("the backlog", json!(0), || session(&node, "sub").unwrap()["queued"].take());
}

#[test]
fn a_session_ends_with_a_clean_start_its_expiry_or_a_delete() {
    let mut node = Node::start();
    for id in ["cleaned", "deleted", "shortened", "kept"] {
        away(&node, id, "t", 1);
    }
    Mqtt3::connect(node.mqtt(), "cleaned").disconnect();
    let mut deleted = connected(&node, lasting_for("deleted", 1000));
    node.api("DELETE", "/api/mqtt/sessions/deleted").success();
    assert_eq!(dismissal(&mut deleted), Reason::AdministrativeAction);
    let mut shortened = connected(&node, lasting_for("shortened", 1000));
    shortened.send(v5::Disconnect { session_expiry_interval_secs: Some(0), ..Default::default() });
    shortened.expect_closed();
    connected(&node, lasting_for("expired", 1)).disconnect();
    eventually("the session has expired", || session(&node, "expired").is_none());
    node.restart();
    let ids = ["cleaned", "deleted", "shortened", "expired", "kept"];
    assert_eq!(ids.map(|id| has_session(&node, id)), [false, false, false, false, true]);
}

#[test]
fn a_stop_tells_clients_why_and_a_crash_leaves_a_will_for_the_next_start() {
    let mut node = Node::start();
    away(&node, "watcher", "status", 1);
    let _device =
        connected(&node, v5::Connect { last_will: Some(will("status", "gone")), ..lasting_for("device", 1000) });
    node.kill();
    node.restart();
    let mut watcher = Mqtt5::connect_lasting(node.mqtt(), "watcher");
    assert_eq!(watcher.message().text(), "gone");
    node.stop();
    assert_eq!(dismissal(&mut watcher), Reason::ServerShuttingDown);
    node.restart();
    assert!(received_so_far(&node, &mut Mqtt5::connect_lasting(node.mqtt(), "watcher"), "status").is_empty());
}

#[test]
#[ignore = "needs libfaketime: run tests/run"]
fn a_step_of_the_wall_clock_from_1970_moves_no_keep_alive_and_expires_nothing() {
    let setup = Node::setup().file("clock", "@1970-01-02 00:00:00");
    let clock = setup.folder().join("clock").display().to_string();
    let setup = setup.env("LD_PRELOAD", libfaketime()).env("FAKETIME_TIMESTAMP_FILE", clock);
    let mut node = setup.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1").start();
    let mut sleeper = connected(&node, lasting_for("sleeper", 3600));
    sleeper.subscribe("t", 1);
    sleeper.disconnect();
    let mut client = connected(&node, v5::Connect { keep_alive: 600, ..connect("pub") });
    publish_with(&mut client, Message::new("t", "fresh", 1).retained(), expiring(3600));

    node.write("clock", "+0");
    client.ping();
    assert_eq!(Mqtt5::subscriber(node.mqtt(), "t").message().text(), "fresh");
    node.kill();
    node.restart();
    assert_eq!(connected(&node, lasting_for("sleeper", 3600)).message().text(), "fresh");
}

/// kill -9 spares what the kernel holds, so only a slow sync can show that the answer waits for it.
#[test]
#[ignore = "needs strace: run tests/run"]
fn what_is_stored_is_acknowledged_only_after_the_sync() {
    let strace = program("strace").display().to_string();
    let slow_sync =
        ["-f", "-qq", "-o", "/dev/null", "-e", "trace=fdatasync", "-e", "inject=fdatasync:delay_exit=400000"];
    let node = Node::setup().under(&[&[strace.as_str()], &slow_sync[..]].concat()).start();
    let waits = |what: &str, exchange: &mut dyn FnMut()| {
        let start = Instant::now();
        exchange();
        assert!(start.elapsed() >= Duration::from_millis(400), "{what} took {:?}", start.elapsed());
    };
    let mut subscriber = Mqtt3::connect_lasting(node.mqtt(), "sub");
    let mut publisher = Mqtt3::connect(node.mqtt(), "pub");
    waits("a subscription", &mut || subscriber.subscribe("t", 1));
    waits("a queued message", &mut || publisher.publish("t", "1", 1));
    waits("a retained message", &mut || publisher.publish_message(Message::new("kept", "1", 1).retained()));
}
