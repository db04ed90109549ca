//! The embedded broker: what both versions of MQTT have, and what it does with bad packets.

use std::io::ErrorKind;
use std::net::TcpStream;
use std::num::NonZeroU16;
use std::time::{Duration, Instant};

use ntex_mqtt::QoS;
use ntex_mqtt::v3::codec as v3;
use ntex_mqtt::v5::codec::{self as v5, ConnectAckReason, DisconnectReasonCode as Reason};
use serde_json::{Value, json};

use crate::harness::*;

pub const ID: NonZeroU16 = NonZeroU16::new(777).unwrap();

pub fn connect(client_id: &str) -> v5::Connect {
    v5::Connect { client_id: client_id.into(), clean_start: true, ..Default::default() }
}

pub fn connected(node: &Node, connect: v5::Connect) -> Mqtt5 {
    let mut client = Mqtt5::open(node.mqtt());
    client.handshake(connect);
    client
}

#[track_caller]
pub fn answer_to(client: &mut Mqtt5, connect: v5::Connect) -> v5::ConnectAck {
    client.send(connect);
    match client.receive_packet() {
        v5::Packet::ConnectAck(answer) => *answer,
        other => panic!("{other:?} is not a CONNACK"),
    }
}

pub fn will(topic: &str, payload: &'static str) -> v5::LastWill {
    v5::LastWill {
        qos: QoS::AtLeastOnce,
        retain: false,
        topic: topic.into(),
        message: payload.into(),
        will_delay_interval_sec: None,
        correlation_data: None,
        message_expiry_interval: None,
        content_type: None,
        user_properties: Vec::new(),
        is_utf8_payload: None,
        response_topic: None,
    }
}

/// The reason in the DISCONNECT that ends the connection.
#[track_caller]
pub fn dismissal(client: &mut Mqtt5) -> Reason {
    match client.expect_closed().pop() {
        Some(Incoming::Packet(v5::Packet::Disconnect(notice))) => notice.reason_code,
        other => panic!("the last packet was {other:?}"),
    }
}

/// The payloads that `subscriber` gets before a marker that is published on `topic` at this moment.
#[track_caller]
pub fn received_so_far<V: Version>(node: &Node, subscriber: &mut Mqtt<V>, topic: &str) -> Vec<String> {
    Mqtt5::connect(node.mqtt(), "marker").publish(topic, "marker", 1);
    std::iter::repeat_with(|| subscriber.message().text()).take_while(|text| text != "marker").collect()
}

/// A moment's silence cannot prove that nothing will come, but what does come fails the test.
#[track_caller]
pub fn assert_silent<V: Version>(client: &mut Mqtt<V>) {
    let heard = client.try_receive(Duration::from_millis(300));
    assert_eq!(heard.as_ref().err().map(std::io::Error::kind), Some(ErrorKind::TimedOut), "{heard:?}");
}

pub fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

pub fn texts(messages: Vec<Message>) -> Vec<String> {
    messages.iter().map(Message::text).collect()
}

pub fn statistic(node: &Node, name: &str) -> u64 {
    node.get("/api/node")["mqtt"][name].as_u64().unwrap()
}

pub fn session(node: &Node, client_id: &str) -> Option<Value> {
    node.items("/api/mqtt/sessions").into_iter().find(|session| session["clientId"] == client_id)
}

#[test]
fn a_message_crosses_versions_at_the_lower_of_the_two_qos() {
    let node = Node::start();
    let (mut old, mut new) = (Mqtt3::connect(node.mqtt(), "old"), Mqtt5::connect(node.mqtt(), "new"));
    for granted in 0..3 {
        old.subscribe("to/old", granted);
        new.subscribe("to/new", granted);
        for sent in 0..3 {
            new.publish("to/old", [0, 255, sent], sent);
            old.publish("to/new", [0, 255, sent], sent);
            for message in [old.message(), new.message()] {
                assert_eq!((message.qos, message.payload), (granted.min(sent), vec![0, 255, sent]));
            }
        }
    }
}

#[test]
fn overlapping_filters_bring_one_copy_and_wildcards_skip_dollar_topics() {
    let node = Node::start();
    let (mut subscriber, mut publisher) = (Mqtt3::connect(node.mqtt(), "sub"), Mqtt3::connect(node.mqtt(), "pub"));
    subscriber.subscribe("#", 0);
    subscriber.subscribe("plant/+/temp", 2);
    publisher.publish("$private/a", "hidden", 1);
    publisher.publish("plant/1/temp", "both", 2);
    let message = subscriber.message();
    assert_eq!((message.text().as_str(), message.qos), ("both", 2));

    subscriber.send(v3::Packet::Unsubscribe { packet_id: ID, topic_filters: vec!["#".into()] });
    assert_eq!(subscriber.receive_packet(), v3::Packet::UnsubscribeAck { packet_id: ID });
    publisher.publish("plant/1/speed", "neither", 1);
    assert!(received_so_far(&node, &mut subscriber, "plant/1/temp").is_empty());
}

#[test]
fn a_repeated_qos_2_message_is_delivered_once_until_it_is_released() {
    let node = Node::start();
    let (mut subscriber, mut publisher) = (Mqtt3::subscriber(node.mqtt(), "t"), Mqtt3::connect(node.mqtt(), "pub"));
    let message = Message { packet_id: Some(ID), ..Message::new("t", "first", 2) };
    publisher.start_publish(message.clone()).unwrap();
    assert_eq!(publisher.receive_packet(), v3::Packet::PublishReceived { packet_id: ID });
    publisher.publish_message(Message { dup: true, ..message.clone() });
    publisher.publish_message(Message { payload: "second".into(), ..message });
    assert_eq!(received_so_far(&node, &mut subscriber, "t"), ["first", "second"]);
}

#[test]
fn a_later_subscriber_gets_the_last_retained_message_until_it_is_cleared() {
    let node = Node::start();
    let (mut live, mut publisher) = (Mqtt3::subscriber(node.mqtt(), "a/#"), Mqtt3::connect(node.mqtt(), "pub"));
    for (topic, payload) in [("a/1", "old"), ("a/1", "new"), ("a/2", "gone"), ("a/2", ""), ("b", "other")] {
        publisher.publish_message(Message::new(topic, payload, 1).retained());
    }
    assert!(live.messages(4).iter().all(|message| !message.retain));
    let mut late = Mqtt3::subscriber(node.mqtt(), "a/+");
    let message = late.message();
    assert_eq!((message.text().as_str(), message.retain), ("new", true));
    assert!(received_so_far(&node, &mut late, "a/1").is_empty());
}

#[test]
fn a_will_is_published_unless_the_client_says_goodbye() {
    let node = Node::start();
    let mut watcher = Mqtt3::subscriber(node.mqtt(), "status");
    let with_will =
        |id: &'static str| connected(&node, v5::Connect { last_will: Some(will("status", id)), ..connect(id) });
    with_will("polite").disconnect();
    drop(with_will("cut off"));
    assert_eq!(watcher.message().text(), "cut off");
    with_will("asked for").send(v5::Disconnect::new(Reason::DisconnectWithWillMessage));
    assert_eq!(watcher.message().text(), "asked for");
}

#[test]
fn a_client_that_is_silent_past_its_keep_alive_is_disconnected() {
    let node = Node::start();
    let start = Instant::now();
    let mut client = connected(&node, v5::Connect { keep_alive: 1, ..connect("quiet") });
    assert_eq!(dismissal(&mut client), Reason::KeepAliveTimeout);
    assert!(start.elapsed() >= Duration::from_millis(1500));
}

#[test]
fn a_second_connection_takes_over_a_client_id() {
    let node = Node::start();
    let mut first = Mqtt5::connect_lasting(node.mqtt(), "twin");
    first.subscribe("t", 1);
    let mut second = Mqtt5::connect_lasting(node.mqtt(), "twin");
    assert_eq!(dismissal(&mut first), Reason::SessionTakenOver);
    second.publish("t", "still subscribed", 1);
    assert_eq!(second.message().text(), "still subscribed");
}

#[test]
fn messages_just_before_a_disconnect_are_not_lost() {
    let node = Node::start();
    let (mut subscriber, mut publisher) = (Mqtt3::subscriber(node.mqtt(), "t"), Mqtt3::connect(node.mqtt(), "pub"));
    for number in numbers(2000) {
        publisher.start_publish(Message::new("t", number, 0)).unwrap();
    }
    publisher.send(v3::Packet::Disconnect);
    drop(publisher);
    assert_eq!(texts(subscriber.messages(2000)), numbers(2000));
}

#[test]
fn a_bad_packet_closes_its_own_connection_with_the_reason() {
    let node = Node::setup().settings(json!({ "limits": { "maxMessageSize": "4KiB" } })).start();
    let mut bystander = Mqtt5::subscriber(node.mqtt(), "#");
    let cases: [(&[u8], Reason); 10] = [
        (b"\x30\x03\xff\xffa", Reason::MalformedPacket),
        (b"\x30\xff\xff\xff\xff\x7f", Reason::MalformedPacket),
        (b"\x00\x00", Reason::MalformedPacket),
        (b"\x30\x04\0\x01\xff\0", Reason::MalformedPacket),
        (b"\x30\xff\xff\x7f", Reason::PacketTooLarge),
        (b"\x30\x04\0\x01+\0", Reason::TopicNameInvalid),
        (b"\x82\x08\0\x01\0\0\x02a#\0", Reason::TopicFilterInvalid),
        (b"\x10\x0d\0\x04MQTT\x05\x02\0\0\0\0\0", Reason::ProtocolError),
        (b"\xd0\x00", Reason::ProtocolError),
        (b"\x30\x0d\0\x0a$crosser/x\0", Reason::NotAuthorized),
    ];
    for (bytes, reason) in cases {
        let mut client = Mqtt5::connect(node.mqtt(), "bad");
        client.send_raw(bytes);
        assert_eq!(dismissal(&mut client), reason, "{bytes:02x?}");
    }
    let mut client = Mqtt5::connect(node.mqtt(), "large");
    client.publish("$fits", [0; 4096], 1);
    client.start_publish(Message::new("t", [0; 4097], 1)).unwrap();
    assert_eq!(dismissal(&mut client), Reason::PacketTooLarge);
    node.wait_for_log("limits.maxMessageSize");

    Mqtt5::connect(node.mqtt(), "cut short").send_raw(b"\x30\x09\0\x01t\0half");
    drop(client);
    eventually_eq("the count of connections", 1, || statistic(&node, "connections"));
    assert!(received_so_far(&node, &mut bystander, "t").is_empty());
}

#[test]
fn a_connection_must_open_with_a_connect_that_the_broker_can_take() {
    let node = Node::start();
    let answers = |bytes: &[u8]| {
        let mut client = Mqtt3::open(node.mqtt());
        client.send_raw(bytes);
        let code = |packet| match packet {
            Incoming::Packet(v3::Packet::ConnectAck(answer)) => answer.return_code,
            other => panic!("{other:?} is not a CONNACK"),
        };
        client.expect_closed().into_iter().map(code).collect::<Vec<_>>()
    };
    assert_eq!(answers(b"\x30\x03\0\x01t"), []);
    assert_eq!(answers(b"\x10\x0c\0\x04MQTT\x04\x03\0\0\0\0"), []);
    assert_eq!(answers(b"\x10\x0e\0\x06MQIsdp\x03\x02\0\0\0\0"), [v3::ConnectAckReason::UnacceptableProtocolVersion]);
    assert_eq!(answers(b"\x10\x0c\0\x04MQTT\x04\x00\0\0\0\0"), [v3::ConnectAckReason::IdentifierRejected]);

    let forger = v5::Connect { last_will: Some(will("$crosser/node/status", "")), ..connect("forger") };
    assert_eq!(answer_to(&mut Mqtt5::open(node.mqtt()), forger).reason_code, ConnectAckReason::NotAuthorized);
}

#[test]
fn a_connection_that_never_speaks_is_counted_and_then_closed() {
    let node = Node::start();
    (0..20).for_each(|_| drop(TcpStream::connect(node.mqtt()).unwrap()));
    let mut silent = Mqtt5::open(node.mqtt());
    eventually_eq("the count of connections", 1, || statistic(&node, "connections"));
    assert!(silent.expect_closed().is_empty());
    eventually_eq("the count of connections", 0, || statistic(&node, "connections"));
}

#[test]
fn a_client_beyond_the_connection_limit_is_told_so() {
    let node = Node::setup().settings(json!({ "limits": { "maxConnections": 2 } })).start();
    let [mut first, second] = ["first", "second"].map(|id| Mqtt5::connect(node.mqtt(), id));
    let try_third = || answer_to(&mut Mqtt5::open(node.mqtt()), connect("third"));
    let refusal = try_third();
    assert_eq!(refusal.reason_code, ConnectAckReason::ServerBusy);
    assert!(refusal.reason_string.unwrap().contains("limits.maxConnections"));
    first.ping();
    second.disconnect();
    eventually_eq("the answer to a third client", ConnectAckReason::Success, || try_third().reason_code);
}

#[test]
fn a_port_that_is_taken_names_the_setting_to_change() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let refusal = Node::setup().flag("--mqtt", taken.local_addr().unwrap().to_string()).refused();
    assert!(refusal.contains("mqttAddress"), "{refusal}");
}
