//! Queue limits and modes, pacing, and lanes.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::*;

fn publish(client: &mut Mqtt3, numbers: impl IntoIterator<Item = u64>, qos: u8) {
    for n in numbers {
        client.start_publish(Message::new("in", json!({ "n": n }).to_string(), qos)).unwrap();
    }
}

#[test]
fn each_dropping_mode_keeps_what_it_says_in_memory_and_on_disk() {
    for (mode, kept) in [("DropWrite", [1, 2, 3]), ("DropOldest", [8, 9, 10]), ("DropNewest", [1, 2, 10])] {
        for persistent in [true, false] {
            let destination = Destination::up();
            let node = Node::with_flow(&line(
                &destination,
                &format!("persistent: {persistent}, start: manual, queue: {{ size: 3, mode: {mode} }}"),
            ));
            publish(&mut Mqtt3::connect(node.mqtt(), "sensor"), 1..=10, 0);
            let counts = node.wait_for_counts("line", "out", |counts| counts.received == 10);
            assert_eq!((counts.queued, counts.dropped), (3, 7), "{mode}, persistent: {persistent}");
            node.api("POST", "/api/flows/line/modules/out/start").success();
            destination.expect_numbers(kept);
        }
    }
}

#[test]
fn drop_oldest_also_drops_a_head_that_waits_for_its_destination() {
    for persistent in [true, false] {
        let destination = Destination::down();
        let settings =
            format!("persistent: {persistent}, retry: {{ delay: 2s }}, queue: {{ size: 2, mode: DropOldest }}");
        let node = Node::with_flow(&line(&destination, &settings));
        let mut client = Mqtt3::connect(node.mqtt(), "sensor");
        publish(&mut client, [1], 0);
        node.wait_for_status("line", "out", "Warning");
        publish(&mut client, 2..=5, 0);
        node.wait_for_counts("line", "out", |counts| counts.dropped == 3);
        destination.come_up();
        destination.expect_numbers([4, 5]);
    }
}

#[test]
fn a_full_queue_pushes_back_and_accepts_again_once_it_drains() {
    let destination = Destination::down();
    let node = Node::with_flow(&line(&destination, "retry: { delay: 20ms, maxDelay: 50ms }, queue: { size: 10 }"));
    let mut client = Mqtt3::connect(node.mqtt(), "sensor");
    publish(&mut client, 1..=30, 1);
    (0..10).for_each(|_| drop(client.receive_packet()));
    node.wait_for_counts("line", "mqtt", |counts| counts.received > 10);
    assert!(client.try_receive(Duration::from_millis(200)).is_err(), "a message beyond the limit was acknowledged");
    assert_eq!(node.counts("line", "out").queued, 10);

    destination.come_up();
    (0..20).for_each(|_| drop(client.receive_packet()));
    send(&node, [31]);
    destination.expect_numbers(1..=31);
}

#[test]
fn five_thousand_messages_into_a_slow_step_push_back_and_none_is_dropped() {
    let destination = Destination::answering(|_| Answer::ok().after(Duration::from_millis(100)));
    let node = Node::with_flow(&line(&destination, "persistent: false"));
    let broker = node.mqtt();
    let publisher = std::thread::spawn(move || {
        let mut client = Mqtt3::connect(broker, "sensor");
        publish(&mut client, 1..=5000, 1);
        (0..5000).for_each(|_| drop(client.receive_packet()));
    });
    node.wait_for_counts("line", "out", |counts| counts.queued == 1000 && counts.completed >= 3);
    assert!(!publisher.is_finished());
    assert!(node.counts("line", "mqtt").queued <= 1000);

    destination.answer(|_| Answer::ok());
    publisher.join().unwrap();
    destination.expect_numbers(1..=5000);
    assert_eq!(node.counts("line", "out").dropped, 0);
}

#[test]
fn a_burst_does_not_overflow_a_dropping_module_that_keeps_up() {
    let node = Node::with_flow(
        "id: line
modules:
  web: { type: http-in, path: /in }
  each: { type: split, from: web }
  quick: { type: filter, from: each, when: 'true', queue: { size: 5, mode: DropWrite } }
",
    );
    node.post("/in", &(0..2000).collect());
    assert_eq!(
        node.wait_for_counts("line", "quick", |counts| counts.received == 2000 && counts.queued == 0).dropped,
        0
    );
}

#[test]
fn a_backlog_larger_than_memory_holds_comes_back_from_disk_in_order() {
    let node = Node::with_flow(
        "id: line
modules:
  web: { type: http-in, path: /in, split: true }
  out: { type: mqtt-out, from: web, topic: out, start: manual }
",
    );
    assert_eq!(node.post("/in", &(0..12_000).map(|n| json!({ "n": n })).collect()).status, 200);
    let mut subscriber = Mqtt3::subscriber(node.mqtt(), "out");
    node.api("POST", "/api/flows/line/modules/out/start").success();
    send(&node, [12_000]);
    assert!(subscriber.messages(12_001).iter().map(|message| number(&message.json())).eq(0..=12_000));
}

#[test]
fn delay_keeps_a_gap_between_messages_across_lanes() {
    let destination = Destination::up();
    let node = Node::with_flow(&line(&destination, "delay: 100ms, concurrency: 4"));
    let start = Instant::now();
    publish(&mut Mqtt3::connect(node.mqtt(), "sensor"), 1..=6, 0);
    destination.wait_for(6);
    assert!(start.elapsed() >= Duration::from_millis(500));
}

#[test]
fn lanes_work_at_once() {
    let destination = Destination::answering(|_| Answer::ok().after(Duration::from_secs(600)));
    let node = Node::with_flow(&line(&destination, "concurrency: 4, timeout: 10m"));
    send(&node, 1..=6);
    destination.wait_for(4);
    assert_eq!((node.counts("line", "out").queued, destination.requests().len()), (6, 4));
}

#[test]
fn a_stuck_key_keeps_its_order_and_holds_up_no_other_lane() {
    let stuck = Arc::new(Mutex::new(true));
    let flag = stuck.clone();
    let destination = Destination::answering(move |request| {
        Answer::status(if request.json()["key"] == "a" && *flag.lock().unwrap() { 503 } else { 200 })
    });
    let node = Node::with_flow(&line(
        &destination,
        "concurrency: 16, orderBy: data.key, retry: { delay: 20ms, maxDelay: 50ms }",
    ));
    for n in 0..20 {
        node.post("/in", &json!({ "n": n, "key": if n % 2 == 0 { "a" } else { "c" } }));
    }
    node.post("/in", &json!({ "n": 20 }));
    destination.expect_numbers((1..20).step_by(2));
    *stuck.lock().unwrap() = false;
    destination.expect_numbers((1..20).step_by(2).chain((0..20).step_by(2)));
    assert!(node.wait_for_dead_letters("line", 1)[0]["reason"].as_str().unwrap().starts_with("orderBy"));
}
