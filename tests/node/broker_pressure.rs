//! Subscribers that are slow, stalled or full, and the publishers that feed them.

use std::thread;

use ntex_mqtt::v3::codec as v3;
use ntex_mqtt::v5::codec as v5;
use serde_json::json;

use crate::broker::*;
use crate::broker_sessions::away;
use crate::harness::*;

/// Far more than the broker and the kernel hold for one subscriber.
const FLOOD: usize = 4000;

fn flood(node: &Node, topic: &str) {
    let mut publisher = Mqtt3::connect(node.mqtt(), "flood");
    (0..FLOOD).for_each(|number| publisher.publish(topic, format!("{number:<10000}"), 0));
    publisher.publish("elsewhere", "all of it was taken", 1);
}

fn wait_until_full(node: &Node, client_id: &str) {
    eventually("the session is full", || session(node, client_id).is_some_and(|session| session["full"] == true));
}

#[test]
fn a_slow_subscriber_slows_its_publisher_and_loses_nothing() {
    let node = Node::start();
    let mut slow = Mqtt3::connect(node.mqtt(), "slow");
    slow.subscribe("t", 0);
    thread::scope(|scope| {
        scope.spawn(|| flood(&node, "t"));
        wait_until_full(&node, "slow");
        (0..FLOOD).for_each(|number| assert_eq!(slow.message().text().trim(), number.to_string()));
    });
    assert_eq!(statistic(&node, "dropped"), 0);
}

#[test]
fn a_stalled_subscriber_is_disconnected_and_holds_up_no_other_topic() {
    let node = Node::start();
    let mut stalled = Mqtt3::connect(node.mqtt(), "stalled");
    stalled.subscribe("t", 0);
    let (mut healthy, mut other) = (Mqtt3::subscriber(node.mqtt(), "t"), Mqtt3::subscriber(node.mqtt(), "other"));
    thread::scope(|scope| {
        scope.spawn(|| flood(&node, "t"));
        scope.spawn(|| (0..FLOOD).for_each(|number| assert_eq!(healthy.message().text().trim(), number.to_string())));
        wait_until_full(&node, "stalled");
        other.publish("other", "gets through", 1);
        assert_eq!(other.message().text(), "gets through");
        assert!(session(&node, "stalled").is_some());
    });
    node.wait_for_log("\"stalled\"");
    assert_eq!(session(&node, "stalled"), None);
    eventually("the drops are counted", || statistic(&node, "dropped") > 0);
}

#[test]
fn a_full_session_is_named_and_pushes_back_until_it_is_drained() {
    let node = Node::setup().settings(json!({ "limits": { "mqttMaxSessionSize": "10KiB" } })).start();
    away(&node, "historian", "t", 1);
    let mut publisher = Mqtt5::connect(node.mqtt(), "pub");
    publisher.publish("t", [b'x'; 11_000], 1);
    for number in numbers(3) {
        publisher.start_publish(Message::new("t", number, 1)).unwrap();
    }
    node.wait_for_log("The MQTT session \"historian\" is full");
    wait_until_full(&node, "historian");
    publisher.ping();
    assert_silent(&mut publisher);
    Mqtt5::connect(node.mqtt(), "unrelated").publish("other", "gets through", 1);

    let mut historian = Mqtt3::connect_lasting(node.mqtt(), "historian");
    assert_eq!(texts(historian.messages(4))[1..], numbers(3));
    for id in 2..5 {
        assert!(matches!(publisher.receive_packet(), v5::Packet::PublishAck(ack) if ack.packet_id.get() == id));
    }
}

#[test]
fn a_client_that_fills_its_own_session_can_still_acknowledge_its_way_out() {
    let node = Node::setup().settings(json!({ "limits": { "mqttMaxSessionSize": "10KiB" } })).start();
    let mut client = Mqtt3::connect_lasting(node.mqtt(), "echo");
    client.subscribe("t", 1);
    for number in 0..200 {
        client.start_publish(Message::new("t", format!("{number:<4000}"), 1)).unwrap();
    }
    (0..200).for_each(|number| assert_eq!(client.message().text().trim(), number.to_string()));
    (0..200).for_each(|_| assert!(matches!(client.receive_packet(), v3::Packet::PublishAck { .. })));
}

#[test]
fn deleting_a_full_session_lets_its_publishers_go_on() {
    let node = Node::setup().settings(json!({ "limits": { "mqttMaxSessionSize": "10KiB" } })).start();
    away(&node, "forgotten", "t", 1);
    let mut publisher = Mqtt3::connect(node.mqtt(), "pub");
    publisher.publish("t", [b'x'; 11_000], 1);
    publisher.start_publish(Message::new("t", "waits", 1)).unwrap();
    node.wait_for_log("is full");
    node.api("DELETE", "/api/mqtt/sessions/forgotten").success();
    assert!(matches!(publisher.receive_packet(), v3::Packet::PublishAck { .. }));
}
