//! Flows on the embedded broker: nothing is acknowledged into a void, and loops end.

use std::collections::BTreeSet;
use std::thread;

use ntex_mqtt::v3::codec as v3;
use ntex_mqtt::v5::codec as v5;
use serde_json::json;

use crate::broker::*;
use crate::broker_sessions::away;
use crate::broker_v5::publish_with;
use crate::harness::*;

fn relay(name: &str, topic: &str) -> String {
    format!(
        "id: relay\nname: {name}\nmodules:\n  in: {{ type: mqtt-in, topic: '{topic}', qos: 2 }}\n  \
         out: {{ type: mqtt-out, from: in, topic: out }}"
    )
}

/// Posts each message once, and keeps its publisher waiting until then.
fn unstored_post(url: &str) -> String {
    format!(
        "id: post\nmodules:\n  in: {{ type: mqtt-in, topic: in, qos: 2 }}\n  \
         out: {{ type: http-request, from: in, url: '{url}', persistent: false }}"
    )
}

/// What the relay has passed on, up to a marker sent through it at this moment.
fn relayed_so_far(node: &Node, subscriber: &mut Mqtt3) -> Vec<String> {
    received_so_far(node, subscriber, "in/marker")
}

#[test]
fn a_publisher_is_acknowledged_in_order_and_only_when_the_flow_is_done() {
    let cloud = Destination::down();
    let node = Node::with_flow(&unstored_post(&cloud.url("/")));
    let mut publisher = Mqtt3::connect(node.mqtt(), "pub");
    let ids =
        ["before", "in", "after"].map(|topic| publisher.start_publish(Message::new(topic, "1", 1)).unwrap().unwrap());
    assert_eq!(publisher.receive_packet(), v3::Packet::PublishAck { packet_id: ids[0] });
    publisher.ping();
    assert_silent(&mut publisher);
    cloud.come_up();
    for &packet_id in &ids[1..] {
        assert_eq!(publisher.receive_packet(), v3::Packet::PublishAck { packet_id });
    }
    assert_eq!(cloud.accepted(), [json!(1)]);
}

#[test]
fn a_qos_2_message_that_a_crash_took_from_a_flow_reaches_it_again_and_a_session_once() {
    let cloud = Destination::down();
    let mut node = Node::with_flow(&unstored_post(&cloud.url("/")));
    away(&node, "sub", "in", 2);
    let message = Message { packet_id: Some(ID), ..Message::new("in", "1", 2) };
    let mut publisher = Mqtt3::connect_lasting(node.mqtt(), "pub");
    publisher.start_publish(message.clone()).unwrap();
    eventually_eq("the session's backlog", json!(1), || session(&node, "sub").unwrap()["queued"].take());
    node.kill();
    cloud.come_up();
    node.restart();
    Mqtt3::connect_lasting(node.mqtt(), "pub").publish_message(Message { dup: true, ..message });
    assert_eq!(cloud.accepted(), [json!(1)]);
    assert_eq!(session(&node, "sub").unwrap()["queued"], 1);
}

#[test]
fn a_stopped_flow_gets_its_messages_when_it_starts_even_after_kill_9() {
    let mut node = Node::with_flow(&relay("Relay", "in/+"));
    node.api("POST", "/api/flows/relay/stop").success();
    for half in numbers(20).chunks(10) {
        let mut publisher = Mqtt3::connect(node.mqtt(), "pub");
        publisher.publish("in/a", "not promised", 0);
        half.iter().for_each(|number| publisher.publish("in/a", number, 1));
        node.kill();
        node.restart();
    }
    assert_eq!(session(&node, "relay.in").unwrap()["queued"], 20);
    let mut subscriber = Mqtt3::subscriber(node.mqtt(), "out");
    node.api("POST", "/api/flows/relay/start").success();
    assert_eq!(relayed_so_far(&node, &mut subscriber), numbers(20));
}

#[test]
fn redeploys_stops_and_starts_under_load_lose_nothing_and_keep_the_order() {
    let node = Node::with_flow(&relay("Relay", "in/+"));
    let (mut subscriber, mut publisher) = (Mqtt3::subscriber(node.mqtt(), "out"), Mqtt3::connect(node.mqtt(), "pub"));
    let mut sent = 0;
    thread::scope(|scope| {
        let operator = scope.spawn(|| {
            for version in 0..5 {
                node.deploy("relay", &relay(&format!("Relay {version}"), "in/+"));
                node.api("POST", "/api/flows/relay/stop").success();
                node.api("POST", "/api/flows/relay/start").success();
            }
        });
        while !operator.is_finished() && sent < 5000 {
            for number in sent..sent + 10 {
                publisher.start_publish(Message::new("in/a", number.to_string(), 1)).unwrap();
            }
            (0..10).for_each(|_| drop(publisher.receive_packet()));
            sent += 10;
        }
    });
    let (mut relayed, mut seen) = (relayed_so_far(&node, &mut subscriber), BTreeSet::new());
    relayed.retain(|text| seen.insert(text.clone()));
    assert_eq!(relayed, numbers(sent));
}

#[test]
fn a_module_gets_a_retained_message_once_through_redeploys_and_restarts() {
    let mut node = Node::start();
    let mut publisher = Mqtt3::connect(node.mqtt(), "pub");
    publisher.publish_message(Message::new("in/a", "near", 1).retained());
    publisher.publish_message(Message::new("in/a/b", "deep", 1).retained());
    let mut subscriber = Mqtt3::subscriber(node.mqtt(), "out");
    for (name, filter, expected) in
        [("First", "in/+", &["near"][..]), ("Second", "in/+", &[]), ("Wider", "in/#", &["deep"])]
    {
        node.deploy("relay", &relay(name, filter));
        assert_eq!(relayed_so_far(&node, &mut subscriber), expected, "{name}");
    }
    away(&node, "sub", "out", 1);
    node.restart();
    assert!(relayed_so_far(&node, &mut Mqtt3::connect_lasting(node.mqtt(), "sub")).is_empty());
}

#[test]
fn a_flow_sees_the_topic_and_the_properties_in_meta() {
    let node = Node::with_flow(
        "id: show\nmodules:\n  in: { type: mqtt-in, topic: in/+ }\n  \
         meta: { type: map, from: in, set: { data: '[meta.topic, meta.qos, meta.retain, meta.userProperties.site]' } }\n  \
         out: { type: mqtt-out, from: meta, topic: out }",
    );
    let mut subscriber = Mqtt5::subscriber(node.mqtt(), "out");
    let properties =
        v5::PublishProperties { user_properties: vec![("site".into(), "north".into())], ..Default::default() };
    publish_with(&mut Mqtt5::connect(node.mqtt(), "pub"), Message::new("in/a", "{}", 1), properties.clone());
    let (publish, payload) = subscriber.receive_publish();
    assert_eq!((&payload[..], publish.properties), (&br#"["in/a",1,false,"north"]"#[..], properties));
}

#[test]
fn a_flow_that_feeds_itself_ends_in_a_dead_letter() {
    let node = Node::setup().settings(json!({ "limits": { "mqttMaxHops": 3 } })).flow(&relay("Loop", "out")).start();
    Mqtt3::connect(node.mqtt(), "pub").publish("out", "1", 1);
    let letters = node.wait_for_dead_letters("relay", 1);
    assert!(letters[0]["reason"].as_str().unwrap().contains("limits.mqttMaxHops"), "{letters:?}");
    assert_eq!(node.counts("relay", "out").completed, 3);
}

#[test]
fn a_stop_under_load_does_not_leave_one_flow_waiting_for_another() {
    let feeder =
        "id: feeder\nmodules:\n  in: { type: mqtt-in, topic: raw }\n  out: { type: mqtt-out, from: in, topic: in/a }";
    let settings = json!({ "limits": { "drainTimeout": "1h" } });
    let mut node = Node::setup().settings(settings).flow(feeder).flow(&relay("Relay", "in/+")).start();
    away(&node, "sub", "out", 1);
    let mut publisher = Mqtt3::connect(node.mqtt(), "pub");
    for number in numbers(5000) {
        publisher.start_publish(Message::new("raw", number, 1)).unwrap();
    }
    (0..2500).for_each(|_| drop(publisher.receive_packet()));
    node.stop();
    let acknowledged = 2500 + publisher.expect_closed().len();
    node.restart();
    let arrived = received_so_far(&node, &mut Mqtt3::connect_lasting(node.mqtt(), "sub"), "raw");
    assert_eq!(arrived, numbers(acknowledged));
}
