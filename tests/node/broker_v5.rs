//! What MQTT 5 adds to the embedded broker.

use std::num::{NonZeroU16, NonZeroU32};
use std::time::{Duration, Instant};

use ntex_mqtt::QoS;
use ntex_mqtt::v5::codec::{self as v5, DisconnectReasonCode as Reason, RetainHandling, SubscriptionOptions};
use serde_json::json;

use crate::broker::*;
use crate::harness::*;

fn subscribe(client: &mut Mqtt5, filter: &str, id: u32, options: SubscriptionOptions) {
    let topic_filters = vec![(filter.into(), SubscriptionOptions { qos: QoS::AtLeastOnce, ..options })];
    client.send(v5::Subscribe { packet_id: ID, id: NonZeroU32::new(id), user_properties: Vec::new(), topic_filters });
    assert!(matches!(client.receive_packet(), v5::Packet::SubscribeAck(_)));
}

pub fn publish_with(client: &mut Mqtt5, message: Message, properties: v5::PublishProperties) {
    let publish = v5::Codec::publish(&Message { packet_id: Some(ID), ..message.clone() });
    client.send_publish(v5::Publish { properties, ..publish }, message.payload);
    assert!(matches!(client.receive_packet(), v5::Packet::PublishAck(_)));
}

pub fn expiring(seconds: u32) -> v5::PublishProperties {
    v5::PublishProperties { message_expiry_interval: NonZeroU32::new(seconds), ..Default::default() }
}

#[test]
fn the_connack_gives_the_limits_and_a_client_id() {
    let limits = json!({ "mqttMaxKeepAlive": "60s", "mqttReceiveMaximum": 7, "maxMessageSize": "1MiB" });
    let node = Node::setup().settings(json!({ "limits": limits })).start();
    let answer = |keep_alive| answer_to(&mut Mqtt5::open(node.mqtt()), v5::Connect { keep_alive, ..connect("") });
    assert_eq!([0, 60, 61].map(|asked| answer(asked).server_keepalive_sec), [Some(60), None, Some(60)]);
    let welcome = answer(1);
    assert_eq!((welcome.receive_max.get(), welcome.max_packet_size), (7, Some(1025 * 1024)));
    assert_ne!(welcome.assigned_client_id.unwrap(), answer(1).assigned_client_id.unwrap());
}

#[test]
fn properties_pass_through_live_retained_and_from_the_disk() {
    let mut node = Node::start();
    let properties = v5::PublishProperties {
        correlation_data: Some(b"\0\xff"[..].into()),
        content_type: Some("text/csv".into()),
        user_properties: [("b", "1"), ("a", "2"), ("b", "3")].map(|(name, value)| (name.into(), value.into())).into(),
        is_utf8_payload: true,
        response_topic: Some("answers".into()),
        ..Default::default()
    };
    Mqtt5::connect_lasting(node.mqtt(), "away").subscribe("t", 1);
    let mut live = Mqtt5::subscriber(node.mqtt(), "t");
    publish_with(&mut Mqtt5::connect(node.mqtt(), "pub"), Message::new("t", "x", 1).retained(), properties.clone());
    assert_eq!(live.receive_publish().0.properties, properties);
    node.kill();
    node.restart();
    assert_eq!(Mqtt5::connect_lasting(node.mqtt(), "away").receive_publish().0.properties, properties);
    assert_eq!(Mqtt5::subscriber(node.mqtt(), "t").receive_publish().0.properties, properties);
}

#[test]
fn no_local_and_retain_as_published_are_obeyed() {
    let node = Node::start();
    let mut client = Mqtt5::connect(node.mqtt(), "bridge");
    subscribe(
        &mut client,
        "t",
        0,
        SubscriptionOptions { no_local: true, retain_as_published: true, ..Default::default() },
    );
    client.publish("t", "own", 1);
    Mqtt5::connect(node.mqtt(), "other").publish_message(Message::new("t", "other's", 1).retained());
    let message = client.message();
    assert_eq!((message.text().as_str(), message.retain), ("other's", true));
}

#[test]
fn retain_handling_decides_which_subscribes_bring_retained_messages() {
    let node = Node::start();
    Mqtt5::connect(node.mqtt(), "pub").publish_message(Message::new("t", "kept", 1).retained());
    let kinds =
        [(RetainHandling::AtSubscribe, 2), (RetainHandling::AtSubscribeNew, 1), (RetainHandling::NoAtSubscribe, 0)];
    for (retain_handling, copies) in kinds {
        let mut client = Mqtt5::connect(node.mqtt(), "sub");
        (0..2).for_each(|_| {
            subscribe(&mut client, "t", 0, SubscriptionOptions { retain_handling, ..Default::default() })
        });
        assert_eq!(received_so_far(&node, &mut client, "t").len(), copies, "{retain_handling:?}");
    }
}

#[test]
fn a_message_carries_the_identifiers_of_all_its_subscriptions() {
    let node = Node::start();
    let mut client = Mqtt5::connect(node.mqtt(), "sub");
    for (filter, id) in [("a/#", 268_435_455), ("a/b", 2), ("+/b", 0), ("c", 4)] {
        subscribe(&mut client, filter, id, Default::default());
    }
    client.publish("a/b", "x", 1);
    let mut ids: Vec<_> = client.receive_publish().0.properties.subscription_ids.into_iter().map(u32::from).collect();
    ids.sort_unstable();
    assert_eq!(ids, [2, 268_435_455]);
}

#[test]
fn a_shared_subscription_takes_turns_among_the_members_that_are_connected() {
    let node = Node::start();
    let mut publisher = Mqtt5::connect(node.mqtt(), "pub");
    publisher.publish_message(Message::new("jobs/old", "retained", 1).retained());
    let mut away = Mqtt5::connect_lasting(node.mqtt(), "away");
    away.subscribe("$share/workers/jobs/+", 1);
    away.disconnect();
    let mut workers = [(); 2].map(|()| Mqtt5::subscriber(node.mqtt(), "$share/workers/jobs/+"));
    let mut auditor = Mqtt3::subscriber(node.mqtt(), "$share/audit/jobs/+");
    numbers(10).iter().for_each(|number| publisher.publish(&format!("jobs/{number}"), number, 1));

    let mut shared: Vec<_> = workers.iter_mut().flat_map(|worker| texts(worker.messages(5))).collect();
    shared.sort();
    assert_eq!(shared, numbers(10));
    assert_eq!(texts(auditor.messages(10)), numbers(10));

    workers.into_iter().for_each(Mqtt::disconnect);
    publisher.publish("jobs/late", "for whoever is left", 1);
    assert_eq!(Mqtt5::connect_lasting(node.mqtt(), "away").message().text(), "for whoever is left");
}

#[test]
fn an_expired_message_is_not_delivered_and_the_others_count_down() {
    let node = Node::start();
    let mut away = Mqtt5::connect_lasting(node.mqtt(), "away");
    away.subscribe("t/+", 1);
    away.disconnect();
    let mut publisher = Mqtt5::connect(node.mqtt(), "pub");
    publish_with(&mut publisher, Message::new("t/long", "long", 1), expiring(1000));
    publish_with(&mut publisher, Message::new("t/brief", "brief", 1).retained(), expiring(1));
    eventually("the retained message has expired", || {
        let mut late = Mqtt5::subscriber(node.mqtt(), "t/brief");
        late.subscribe("marker", 1);
        received_so_far(&node, &mut late, "marker").is_empty()
    });
    let mut back = Mqtt5::connect_lasting(node.mqtt(), "away");
    let left = back.receive_publish().0.properties.message_expiry_interval.unwrap().get();
    assert!((900..1000).contains(&left), "{left}");
    assert!(received_so_far(&node, &mut back, "t/marker").is_empty());
}

#[test]
fn topic_aliases_work_both_ways_and_end_with_the_connection() {
    let node = Node::start();
    let aliased = |alias| v5::PublishProperties { topic_alias: NonZeroU16::new(alias), ..Default::default() };
    let mut subscriber = connected(&node, v5::Connect { topic_alias_max: 1, ..connect("sub") });
    subscriber.subscribe("plant/#", 0);
    let mut publisher = Mqtt5::connect_lasting(node.mqtt(), "pub");
    for topic in ["plant/a", "", "plant/b", ""] {
        publish_with(&mut publisher, Message::new(topic, "x", 1), aliased(5));
    }
    for (topic, alias) in [("plant/a", 1), ("", 1), ("plant/b", 0), ("plant/b", 0)] {
        let publish = subscriber.receive_publish().0;
        assert_eq!((publish.topic.as_str(), publish.properties), (topic, aliased(alias)));
    }
    for (topic, alias, reason) in [("", 5, Reason::ProtocolError), ("t", 257, Reason::TopicAliasInvalid)] {
        let mut publisher = Mqtt5::connect_lasting(node.mqtt(), "pub");
        publisher
            .send_publish(v5::Publish { topic: topic.into(), properties: aliased(alias), ..Default::default() }, "x");
        assert_eq!(dismissal(&mut publisher), reason);
    }
}

#[test]
fn a_client_gets_no_more_in_flight_than_it_asked_for() {
    let node = Node::start();
    let mut subscriber = connected(&node, connect("sub").receive_max(2));
    subscriber.subscribe("t", 1);
    let mut publisher = Mqtt5::connect(node.mqtt(), "pub");
    numbers(3).iter().for_each(|number| publisher.publish("t", number, 1));
    let [_, second] = [(); 2].map(|()| subscriber.receive_publish().0.packet_id.unwrap());
    assert_silent(&mut subscriber);
    subscriber.send(v5::PublishAck { packet_id: second, ..Default::default() });
    assert_eq!(subscriber.message().text(), "2");
}

#[test]
fn a_client_that_exceeds_the_receive_maximum_is_disconnected() {
    let node = Node::setup().settings(json!({ "limits": { "mqttReceiveMaximum": 2 } })).start();
    let mut client = Mqtt5::connect(node.mqtt(), "eager");
    (0..5).for_each(|_| client.publish("t", "finished", 2));
    for _ in 0..2 {
        client.start_publish(Message::new("t", "never released", 2)).unwrap();
    }
    client.ping();
    client.start_publish(Message::new("t", "one too many", 2)).unwrap();
    assert_eq!(dismissal(&mut client), Reason::ReceiveMaximumExceeded);
}

#[test]
fn a_message_too_large_for_one_subscriber_is_dropped_for_it_alone() {
    let node = Node::start();
    let mut small = connected(&node, v5::Connect { max_packet_size: NonZeroU32::new(64), ..connect("small") });
    small.subscribe("t", 1);
    let mut large = Mqtt5::subscriber(node.mqtt(), "t");
    let payload: Vec<u8> = (0..3_000_000u32).map(|at| (at % 251) as u8).collect();
    Mqtt5::connect(node.mqtt(), "pub").publish("t", &payload, 1);
    assert!(large.message().payload == payload);
    assert!(received_so_far(&node, &mut small, "t").is_empty());
    assert_eq!(statistic(&node, "dropped"), 1);
}

#[test]
fn a_delayed_will_waits_for_its_client_but_not_past_the_session() {
    let node = Node::start();
    let mut watcher = Mqtt5::subscriber(node.mqtt(), "status");
    let client = |id: &'static str, delay, expiry| {
        let last_will = Some(v5::LastWill { will_delay_interval_sec: Some(delay), ..will("status", id) });
        connected(&node, v5::Connect { last_will, session_expiry_interval_secs: expiry, ..connect(id) })
    };
    drop(client("returns", 1000, 1000));
    Mqtt5::connect_lasting(node.mqtt(), "returns").disconnect();
    Mqtt5::connect(node.mqtt(), "returns").disconnect();
    for (id, delay, expiry) in [("delay passes", 1, 1000), ("session ends", 1000, 1)] {
        let start = Instant::now();
        drop(client(id, delay, expiry));
        assert_eq!(watcher.message().text(), id);
        assert!(start.elapsed() >= Duration::from_millis(990));
    }
}
