//! `mqtt-in` and `mqtt-out` against Mosquitto, and against another node's broker.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::json;

use crate::harness::*;

const QUICK: &str = "retry: { delay: 20ms, maxDelay: 100ms }";

/// `web` (`/in`) feeds `out`, which publishes on `out` at `broker`.
fn forward(broker: &str, settings: &str) -> String {
    format!(
        "id: line
modules:
  web: {{ type: http-in, path: /in, split: true }}
  out: {{ type: mqtt-out, from: web, topic: out, broker: '{broker}', {QUICK}, {settings} }}
"
    )
}

/// `remote` takes `in` from `broker` and feeds `out`, which posts to `destination`.
fn fetch(broker: &str, settings: &str, destination: &Destination, out: &str) -> String {
    let url = destination.url("/");
    format!(
        "id: line
modules:
  remote: {{ type: mqtt-in, topic: in, broker: '{broker}', {QUICK}, {settings} }}
  out: {{ type: http-request, from: remote, url: '{url}', {QUICK}, {out} }}
"
    )
}

fn many(node: &Node, numbers: std::ops::RangeInclusive<u64>) {
    assert_eq!(node.post("/in", &numbers.map(|n| json!({ "n": n })).collect()).status, 200);
}

/// Reads until every number has come. Their first arrivals must be in order.
fn expect_first_arrivals(subscriber: &mut Mqtt3, last: u64) {
    let mut seen = HashSet::new();
    while (seen.len() as u64) < last {
        let n = number(&subscriber.message().json());
        assert!(!seen.insert(n) || n == seen.len() as u64, "{n} overtook {}", seen.len());
    }
}

fn publish(broker: std::net::SocketAddr, numbers: std::ops::RangeInclusive<u64>) {
    let mut client = Mqtt3::connect(broker, "sensor");
    numbers.for_each(|n| client.publish("in", json!({ "n": n }).to_string(), 1));
}

/// A Mosquitto that is down, and will keep what is published on `filter` for the client `central`.
fn down_with_session(filter: &str) -> Mosquitto {
    let mut broker = Mosquitto::up();
    Mqtt3::connect_lasting(broker.address(), "central").subscribe(filter, 1);
    broker.stop();
    broker
}

#[test]
#[ignore = "needs mosquitto: run tests/run"]
fn the_store_and_forward_example_delivers_everything_in_order_when_the_broker_comes_up_late() {
    let mut broker = down_with_session("plant/#");
    let mut node =
        Node::setup().flow_path(example("store-and-forward.yaml")).env("CENTRAL_BROKER", broker.url()).start();
    for (round, numbers) in [1..=50, 51..=100].into_iter().enumerate() {
        let mut client = Mqtt3::connect(node.mqtt(), "sensor");
        numbers.for_each(|n| client.publish("plant/a", json!({ "n": n }).to_string(), 1));
        assert_eq!(
            node.wait_for_status("store-and-forward", "central", "Warning")["counts"]["queued"],
            50 * (round + 1)
        );
        node.restart();
    }
    broker.start();
    let messages = Mqtt3::connect_lasting(broker.address(), "central").messages(100);
    assert!(messages.iter().map(|message| number(&message.json())).eq(1..=100));
    assert_eq!(messages[0].topic, "plant/a");
    node.wait_for_status("store-and-forward", "central", "Ok");
}

#[test]
#[ignore = "needs mosquitto: run tests/run"]
fn a_full_queue_drains_unaided_when_the_link_returns_and_accepts_again() {
    let mut broker = down_with_session("out");
    let node = Node::with_flow(&forward(&broker.url(), "queue: { size: 7 }"));
    send(&node, 1..=7);
    std::thread::scope(|scope| {
        scope.spawn(|| send(&node, [8]));
        node.wait_for_counts("line", "web", |counts| counts.received == 8);
        assert_eq!(node.counts("line", "out").queued, 7);
        broker.start();
    });
    expect_first_arrivals(&mut Mqtt3::connect_lasting(broker.address(), "central"), 8);
}

#[test]
#[ignore = "needs mosquitto: run tests/run"]
fn every_qos_and_version_keeps_the_order_of_a_long_pipeline() {
    let broker = Mosquitto::down().with_config("max_queued_messages 0").started();
    for (qos, version) in [(0, "5"), (1, "5"), (2, "5"), (1, "3.1.1"), (2, "3.1.1")] {
        let mut subscriber = Mqtt3::subscriber(broker.address(), "out");
        let node = Node::with_flow(&forward(&broker.url(), &format!("qos: {qos}, version: '{version}'")));
        many(&node, 1..=1500);
        assert!(
            subscriber.messages(1500).iter().map(|message| number(&message.json())).eq(1..=1500),
            "QoS {qos}, {version}"
        );
        node.wait_for_counts("line", "out", |counts| counts.completed == 1500);
    }
}

#[test]
#[ignore = "needs mosquitto: run tests/run"]
fn an_acknowledgement_that_never_comes_leads_to_another_connection_and_a_repeat() {
    let broker = Mosquitto::up();
    let (relay, mut subscriber) = (Relay::to(broker.address()), Mqtt3::subscriber(broker.address(), "out"));
    let node = Node::with_flow(&forward(&format!("mqtt://{}", relay.address()), "timeout: 500ms"));
    send(&node, [1]);
    node.wait_for_counts("line", "out", |counts| counts.completed == 1);
    relay.stall_answers();
    send(&node, [2]);
    node.wait_for_log("no acknowledgement within 500ms");
    relay.resume();
    assert_eq!(subscriber.messages(3).iter().map(|message| number(&message.json())).collect::<Vec<_>>(), [1, 2, 2]);
    assert_eq!(node.wait_for_counts("line", "out", |counts| counts.completed == 2).dead_lettered, 0);
}

#[test]
#[ignore = "needs mosquitto: run tests/run"]
fn refused_credentials_wait_for_a_changed_password_file() {
    let broker = Mosquitto::down().with_user("gateway", "right-password").started();
    let flow = forward(&broker.url(), "username: gateway, password: '${file:password.txt}'");
    let node = Node::setup().file("password.txt", "wrong-password").flow(&flow).start();
    send(&node, 1..=3);
    assert!(node.wait_for_status("line", "out", "Warning")["reason"].as_str().unwrap().contains("NotAuthorized"));
    node.write("password.txt", "right-password");
    assert_eq!(node.wait_for_counts("line", "out", |counts| counts.completed == 3).dead_lettered, 0);
}

#[test]
#[ignore = "needs mosquitto: run tests/run"]
fn a_message_over_the_brokers_limit_is_a_dead_letter_and_the_rest_arrive() {
    let broker = Mosquitto::down().with_config("max_packet_size 200").started();
    let mut subscriber = Mqtt3::subscriber(broker.address(), "out");
    let node = Node::with_flow(&forward(&broker.url(), ""));
    node.post("/in", &json!([{ "n": 1 }, { "n": 0, "padding": "x".repeat(200) }, { "n": 2 }]));
    expect_first_arrivals(&mut subscriber, 2);
    assert!(node.wait_for_dead_letters("line", 1)[0]["reason"].as_str().unwrap().contains("at most 200"));
}

#[test]
#[ignore = "needs mosquitto: run tests/run"]
fn tls_with_a_client_certificate_works_both_ways_and_an_unknown_authority_only_waits() {
    let (certificates, destination) = (Certificates::generate(), Destination::up());
    let broker = Mosquitto::down().with_tls(&certificates).with_config("require_certificate true").started();
    let identity = certificates.client("gateway");
    let tls =
        format!("tls: {}", json!({ "ca": certificates.ca, "certificate": identity.certificate, "key": identity.key }));
    let fetching = Node::with_flow(&fetch(&broker.tls_url(), &tls, &destination, ""));
    eventually("it has subscribed", || {
        mosquitto_pub(broker.address(), &["-t", "in", "-q", "1", "-m", r#"{"n":0}"#]).success();
        !destination.numbers().is_empty()
    });

    let distrustful = Node::with_flow(&forward(&broker.tls_url(), "").replace("topic: out", "topic: in"));
    send(&distrustful, [2]);
    assert_eq!(distrustful.wait_for_status("line", "out", "Warning")["counts"]["queued"], 1);
    let forwarding = Node::with_flow(
        &forward(&broker.tls_url(), &format!("clientId: forwarding, {tls}")).replace("topic: out", "topic: in"),
    );
    send(&forwarding, [1]);
    eventually("the message has gone out and come back", || destination.numbers().contains(&1));
    assert_eq!(fetching.flow("line")["status"], "Ok");
}

#[test]
#[ignore = "needs mosquitto: run tests/run"]
fn mosquitto_keeps_what_a_killed_node_had_not_made_safe() {
    for version in ["5", "3.1.1"] {
        let (broker, destination) = (Mosquitto::up(), Destination::down());
        publish_retained(&broker);
        let mut node =
            Node::with_flow(&fetch(&broker.url(), &format!("version: '{version}'"), &destination, "persistent: false"));
        node.wait_for_counts("line", "out", |counts| counts.received == 1);
        publish(broker.address(), 2..=10);
        node.wait_for_counts("line", "out", |counts| counts.received == 10);
        node.kill();
        publish(broker.address(), 11..=20);
        destination.come_up();
        node.restart();
        eventually("all have arrived", || destination.numbers().len() >= 20);
        assert!(destination.numbers()[..20].iter().copied().eq(1..=20), "{version}: {:?}", destination.numbers());
    }
}

fn publish_retained(broker: &Mosquitto) {
    Mqtt3::connect(broker.address(), "first").publish_message(Message::new("in", r#"{"n":1}"#, 1).retained());
}

#[test]
#[ignore = "needs mosquitto: run tests/run"]
fn clean_restarts_repeat_nothing_and_publish_no_will_where_a_crash_does() {
    let (broker, destination) = (Mosquitto::up(), Destination::up());
    publish_retained(&broker);
    let mut wills = Mqtt3::subscriber(broker.address(), "will");
    let mut node = Node::with_flow(&fetch(&broker.url(), "will: { topic: will, payload: gone }", &destination, ""));
    for n in 2..=4 {
        destination.expect_numbers(1..n);
        node.restart();
        publish(broker.address(), n..=n);
    }
    destination.expect_numbers(1..=4);
    assert!(wills.try_message(Duration::from_millis(50)).is_err());
    node.kill();
    assert_eq!(wills.message().text(), "gone");
}

#[test]
fn cuts_of_the_link_in_the_middle_of_a_pipeline_lose_and_reorder_nothing() {
    let central = Node::start();
    let (relay, mut subscriber) = (Relay::to(central.mqtt()), Mqtt3::connect_lasting(central.mqtt(), "central"));
    subscriber.subscribe("out", 1);
    let node = Node::with_flow(&forward(&format!("mqtt://{}", relay.address()), "maxInFlight: 50"));
    for round in 0..5 {
        many(&node, round * 500 + 1..=round * 500 + 500);
        node.wait_for_counts("line", "out", |counts| counts.completed > round * 500);
        relay.cut();
    }
    expect_first_arrivals(&mut subscriber, 2500);
}

#[test]
fn a_silent_link_is_noticed_by_its_pings_and_the_subscription_resumes() {
    let (central, destination) = (Node::start(), Destination::up());
    Mqtt3::connect(central.mqtt(), "first").publish_message(Message::new("in", r#"{"n":1}"#, 1).retained());
    let relay = Relay::to(central.mqtt());
    let node = Node::with_flow(&fetch(&format!("mqtt://{}", relay.address()), "keepAlive: 1s", &destination, ""));
    destination.expect_numbers([1]);
    relay.stall_answers();
    publish(central.mqtt(), 2..=5);
    node.wait_for_log("no answer to a ping");
    relay.resume();
    destination.expect_numbers(1..=5);
    node.wait_for_status("line", "remote", "Ok");
}

#[test]
#[ignore = "needs mosquitto: run tests/run"]
fn an_oversized_message_is_a_dead_letter_and_holds_up_no_other() {
    let (broker, destination) = (Mosquitto::up(), Destination::up());
    publish_retained(&broker);
    let flow = fetch(&broker.url(), "", &destination, "");
    let node = Node::setup().settings(json!({ "limits": { "maxMessageSize": "64KiB" } })).flow(&flow).start();
    destination.expect_numbers([1]);
    Mqtt3::connect(broker.address(), "large").publish("in", vec![b' '; 2 << 20], 1);
    publish(broker.address(), 2..=2);
    destination.expect_numbers([1, 2]);
    let letter = &node.wait_for_dead_letters("line", 1)[0];
    assert!(letter["reason"].as_str().unwrap().contains("limits.maxMessageSize"), "{letter}");
    assert_eq!(letter["message"]["meta"]["topic"], "in");
}

#[test]
#[ignore = "needs mosquitto: run tests/run"]
fn the_session_follows_a_rename_and_lets_go_of_a_former_topic() {
    let (broker, destination) = (Mosquitto::up(), Destination::up());
    publish_retained(&broker);
    let flow = fetch(&broker.url(), "", &destination, "");
    let node = Node::with_flow(&flow);
    destination.expect_numbers([1]);
    node.api("POST", "/api/flows/line/stop").success();
    publish(broker.address(), 2..=3);
    let mut client = Mqtt3::connect(broker.address(), "other");
    client.publish_message(Message::new("next", r#"{"n":4}"#, 1).retained());

    node.deploy("line", &flow.replace("remote", "renamed").replace("topic: in", "topic: next, renamedFrom: remote"));
    destination.expect_numbers(1..=4);
    publish(broker.address(), 0..=0);
    client.publish("next", r#"{"n":5}"#, 1);
    destination.expect_numbers(1..=5);
}
