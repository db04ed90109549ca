//! What the node publishes under `$crosser/`.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::*;

fn keys(object: &Value) -> BTreeSet<&str> {
    object.as_object().unwrap().keys().map(String::as_str).collect()
}

/// Skips what does not match.
fn next(subscriber: &mut Mqtt3, topic: &str, status: &str) -> Value {
    let mut messages = std::iter::repeat_with(|| subscriber.message());
    messages.find(|message| message.topic == topic && message.json()["status"] == status).unwrap().json()
}

#[test]
fn a_late_subscriber_gets_the_state_and_status_of_everything_and_a_delete_clears_them() {
    let mut node = Node::with_flow(&line(&Destination::up(), "name: Cloud, delay: 5ms"));
    node.restart();
    let retained = Mqtt3::subscriber(node.mqtt(), "$crosser/#").messages(6);
    assert!(retained.iter().all(|message| message.retain));
    let on =
        |topic: &str| retained.iter().find(|message| message.topic == format!("$crosser/{topic}")).expect(topic).json();

    let (state, flow) = (on("flows/line/state"), node.flow("line"));
    assert_eq!((&state["running"], &state["version"], &state["origin"]), (&json!(true), &json!("1"), &json!("Local")));
    assert_eq!((&state["flowId"], &state["flowName"]), (&flow["flowId"], &json!("line")));
    assert!(
        keys(&on("flows/line/status"))
            .is_superset(&["flowId", "flowName", "version", "status", "reason", "origin", "timestamp"].into())
    );
    let module = on("modules/line.out/status");
    let fields = [
        "moduleId",
        "moduleName",
        "version",
        "status",
        "flowId",
        "flowDefinitionId",
        "flowName",
        "reason",
        "queue",
        "timestamp",
    ];
    assert_eq!((keys(&module), &module["moduleName"]), (fields.into(), &json!("Cloud")));
    assert_eq!(
        module["queue"],
        json!({ "mode": "Wait", "size": null, "persistence": true, "retries": 3, "retryDelay": 1000, "delay": 5 })
    );
    assert!(on("node/status")["disk"]["used"].is_u64());

    node.api("DELETE", "/api/flows/line").success();
    eventually("only the node's own status is retained", || {
        let mut subscriber = Mqtt3::subscriber(node.mqtt(), "$crosser/#");
        subscriber.message().topic == "$crosser/node/status"
            && subscriber.try_message(Duration::from_millis(100)).is_err()
    });
}

#[test]
fn starts_and_stops_through_the_api_are_told_in_order() {
    let node = Node::with_flow(&line(&Destination::up(), ""));
    let mut subscriber = Mqtt3::subscriber(node.mqtt(), "$crosser/flows/+/stopped");
    subscriber.subscribe("$crosser/flows/+/started", 1);
    for action in ["stop", "start", "stop"] {
        node.api("POST", &format!("/api/flows/line/{action}")).success();
    }
    let told = subscriber.messages(3);
    assert_eq!(
        told.iter().map(|it| it.topic.rsplit('/').next().unwrap()).collect::<Vec<_>>(),
        ["stopped", "started", "stopped"]
    );
    assert_eq!((&told[0].json()["origin"], &told[0].json()["running"]), (&json!("Cloud"), &json!(false)));
}

#[test]
fn an_outage_and_its_end_change_the_status_of_module_and_flow() {
    let destination = Destination::down();
    let node = Node::with_flow(&line(&destination, "retry: { delay: 20ms, maxDelay: 50ms }"));
    let topics = ["$crosser/modules/line.out/status", "$crosser/flows/line/status"];
    let mut subscribers = topics.map(|topic| (topic, Mqtt3::subscriber(node.mqtt(), topic)));
    send(&node, [1]);
    for (topic, subscriber) in &mut subscribers {
        assert!(next(subscriber, topic, "Warning")["reason"].as_str().unwrap().contains("refused"));
    }
    destination.come_up();
    subscribers.iter_mut().for_each(|(topic, subscriber)| drop(next(subscriber, topic, "Ok")));
}

#[test]
fn bursts_of_drops_and_dead_letters_are_merged_and_their_counts_add_up() {
    let refusing = Destination::answering(|_| Answer::status(400));
    for (topic, settings, lost) in
        [("dropped", "start: manual, queue: { size: 1, mode: DropWrite }", 199), ("deadletters", "", 200)]
    {
        let node = Node::with_flow(&line(&refusing, settings));
        let mut subscriber = Mqtt3::subscriber(node.mqtt(), &format!("$crosser/modules/line.out/messages/{topic}"));
        let mut client = Mqtt3::connect(node.mqtt(), "sensor");
        (0..200).for_each(|_| client.publish("in", "{}", 1));
        let (mut counted, mut notifications) = (0, 0);
        while counted < lost {
            counted += subscriber.message().json()["count"].as_u64().unwrap();
            notifications += 1;
        }
        assert!(counted == lost && notifications < 50, "{counted} in {notifications} on {topic}");
    }
}

#[test]
fn an_alert_that_fails_raises_no_alert_about_itself() {
    let refusing = Destination::answering(|_| Answer::status(400));
    let node = Node::with_flow(&line(&refusing, "").replace("topic: in", "topic: '$crosser/modules/+/messages/#'"));
    send(&node, [1]);
    node.wait_for_dead_letters("line", 2);
    let mut subscriber = Mqtt3::subscriber(node.mqtt(), "$crosser/modules/+/messages/#");
    assert!(subscriber.try_message(Duration::from_millis(1500)).is_err());
    assert_eq!(refusing.requests().len(), 2);
}

#[test]
fn the_hop_limit_ends_a_loop_through_the_broker() {
    let flow = "id: line\nmodules:\n  a: { type: mqtt-in, topic: in }\n  b: { type: mqtt-out, from: a, topic: in }\n";
    let node = Node::setup().settings(json!({ "limits": { "mqttMaxHops": 5 } })).flow(flow).start();
    Mqtt3::connect(node.mqtt(), "sensor").publish("in", "{}", 1);
    assert!(node.wait_for_dead_letters("line", 1)[0]["reason"].as_str().unwrap().contains("mqttMaxHops"));
    node.wait_for_counts("line", "b", |counts| counts.completed == 5);
}

#[test]
fn the_alerts_example_posts_a_dead_letter_to_its_webhook_and_takes_a_delete_in_its_stride() {
    let (webhook, refusing) = (Destination::up(), Destination::answering(|_| Answer::status(400)));
    let node = Node::setup()
        .flow_path(example("alerts.yaml"))
        .env("WEBHOOK_URL", webhook.url("/hook"))
        .flow(&line(&refusing, ""))
        .start();
    send(&node, [1]);
    let text = webhook.wait_for(1)[0].json()["text"].as_str().unwrap().to_owned();
    assert!(
        text.starts_with("Warning on $crosser/modules/line.out/messages/deadletters: ") && text.contains("400"),
        "{text}"
    );

    let before = node.counts("alerts", "trouble").received;
    node.api("DELETE", "/api/flows/line?discard=true").success();
    assert_eq!(
        node.wait_for_counts("alerts", "trouble", |counts| counts.received >= before + 2 && counts.queued == 0)
            .dead_lettered,
        0
    );
}

#[test]
fn a_full_session_and_its_end_change_the_status_of_the_node() {
    let node = Node::setup().settings(json!({ "limits": { "mqttMaxSessionSize": "1KiB" } })).start();
    let mut away = Mqtt3::connect_lasting(node.mqtt(), "away");
    away.subscribe("in", 1);
    away.disconnect();
    let (topic, mut client) = ("$crosser/node/status", Mqtt3::connect(node.mqtt(), "sensor"));
    let mut subscriber = Mqtt3::subscriber(node.mqtt(), topic);
    client.publish("in", [0; 2000], 1);
    client.start_publish(Message::new("in", "{}", 1)).unwrap();
    assert!(next(&mut subscriber, topic, "Warning")["reason"].as_str().unwrap().contains("away"));
    node.api("DELETE", "/api/mqtt/sessions/away").success();
    next(&mut subscriber, topic, "Ok");
}
