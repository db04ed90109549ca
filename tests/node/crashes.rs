//! Whatever was acknowledged outlives the process.

use std::collections::HashSet;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{fs, thread};

use serde_json::json;

use crate::harness::*;

/// Sends numbers from `next` on until told to stop or the node is gone. Gives those acknowledged.
type Sender = fn(&Node, &mut u64, &AtomicBool) -> Vec<u64>;

fn over_http(node: &Node, next: &mut u64, stop: &AtomicBool) -> Vec<u64> {
    let mut acknowledged = Vec::new();
    while !stop.load(SeqCst) {
        *next += 1;
        match Response::try_to(node.ingest_request("POST", "/in").json(&json!({ "n": *next }))) {
            Ok(response) if response.status == 200 => acknowledged.push(*next),
            _ => break,
        }
    }
    acknowledged
}

/// Keeps 20 in flight. PUBACKs come in the order of the messages.
fn over_mqtt(node: &Node, next: &mut u64, stop: &AtomicBool) -> Vec<u64> {
    let (mut client, first, mut acknowledged) = (Mqtt3::connect(node.mqtt(), "sensor"), *next + 1, Vec::new());
    node.write("connected", "");
    while !stop.load(SeqCst) {
        *next += 1;
        if client.start_publish(Message::new("in", json!({ "n": *next }).to_string(), 1)).is_err() {
            break;
        }
        if *next - first >= 20 {
            let Ok(_) = client.try_receive(DEADLINE) else { break };
            acknowledged.push(first + acknowledged.len() as u64);
            thread::sleep(Duration::from_micros(200));
        }
    }
    acknowledged
}

#[test]
fn everything_acknowledged_arrives_in_order_after_kills_at_random_moments() {
    const MQTT_FROM: u64 = 1 << 32;
    let (mut random, destination) = (fastrand::Rng::with_seed(2027), Destination::down());
    let mut node = Node::with_flow(&line(&destination, "retry: { delay: 20ms, maxDelay: 100ms }"));
    let mut senders: [(Sender, u64, Vec<u64>); 2] = [(over_http, 0, Vec::new()), (over_mqtt, MQTT_FROM, Vec::new())];

    for round in 0..10 {
        // The last kills fall on a queue that is draining.
        if round == 7 {
            destination.come_up();
        }
        let (stop, before) = (AtomicBool::new(false), node.counts("line", "out").received);
        thread::scope(|scope| {
            for (send, next, acknowledged) in &mut senders {
                scope.spawn(|| acknowledged.extend(send(&node, next, &stop)));
            }
            eventually("both senders are at work", || fs::remove_file(node.folder().join("connected")).is_ok());
            node.wait_for_counts("line", "out", |counts| counts.received > before + 30);
            thread::sleep(Duration::from_micros(random.u64(..100_000)));
            node.signal(Signal::KILL);
            stop.store(true, SeqCst);
        });
        node.wait_for_exit();
        node.restart();
        node.assert_counts_add_up();
    }

    let counts = node.wait_for_counts("line", "out", |counts| counts.queued == 0);
    assert_eq!((counts.dropped, counts.dead_lettered), (0, 0));
    let mut seen = HashSet::new();
    let first_arrivals: Vec<_> = destination.numbers().into_iter().filter(|n| seen.insert(*n)).collect();
    for (_, _, acknowledged) in &senders {
        assert!(acknowledged.len() >= 10, "too few messages to prove anything: {acknowledged:?}");
        assert_eq!(acknowledged.iter().filter(|n| !seen.contains(*n)).collect::<Vec<_>>(), [&0; 0], "lost");
    }
    let (http, mqtt): (Vec<u64>, Vec<u64>) = first_arrivals.iter().partition(|n| **n < MQTT_FROM);
    assert!(http.is_sorted() && mqtt.is_sorted());
}

#[test]
fn nothing_is_acknowledged_or_tried_before_both_steps_of_the_sync_are_done() {
    let (destination, setup) = (Destination::up(), Node::setup().file("hold_sync.c", include_str!("hold_sync.c")));
    run(Command::new("cc").args(["-shared", "-fPIC", "-o", "hold_sync.so", "hold_sync.c"]).current_dir(setup.folder()))
        .success();
    let library = setup.folder().join("hold_sync.so");
    let node = setup.env("LD_PRELOAD", library.to_str().unwrap()).flow(&line(&destination, "")).start();
    let mut client = Mqtt3::connect(node.mqtt(), "sensor");

    for (n, (step, protocol)) in (1..).zip([("data", "http"), ("root", "http"), ("data", "mqtt"), ("root", "mqtt")]) {
        node.wait_for_counts("line", "out", |counts| counts.completed == n - 1);
        let (hold, held) = (node.write(&format!("hold-{step}"), ""), node.folder().join(format!("held-{step}")));
        drop(fs::remove_file(&held));
        thread::scope(|scope| {
            let sender = scope.spawn(|| match protocol {
                "http" => send(&node, [n]),
                _ => client.publish("in", json!({ "n": n }).to_string(), 1),
            });
            eventually("the node is in its sync", || held.exists());
            // Only time can show that something does not happen.
            thread::sleep(Duration::from_millis(200));
            let (acknowledged, tried) = (sender.is_finished(), destination.numbers().contains(&n));
            fs::remove_file(hold).unwrap();
            assert_eq!((acknowledged, tried), (false, false), "{protocol}, held at the {step} step");
        });
    }
    destination.expect_numbers(1..=4);
}

#[test]
fn clean_restarts_deliver_a_message_once_and_keep_its_counts() {
    let destination = Destination::up();
    let mut node = Node::with_flow(&line(&destination, ""));
    send(&node, [1]);
    destination.wait_for(1);
    (0..3).for_each(|_| node.restart());
    send(&node, [2]);
    destination.expect_numbers([1, 2]);
    node.wait_for_counts("line", "web", |counts| counts.completed == 2);
}

#[test]
fn sigterm_finishes_what_is_in_hand_and_sends_its_acknowledgement() {
    let destination = Destination::answering(|_| Answer::ok().after(Duration::from_millis(300)));
    let mut node = Node::with_flow(&line(&destination, "persistent: false"));
    let mut client = Mqtt3::connect(node.mqtt(), "sensor");
    thread::scope(|scope| {
        scope.spawn(|| send(&node, [1]));
        destination.wait_for(1);
        scope.spawn(|| client.publish("in", r#"{"n": 2}"#, 1));
        node.wait_for_counts("line", "out", |counts| counts.received == 2);
        node.signal(Signal::TERM);
    });
    assert_eq!(node.wait_for_exit(), Some(0));
    assert_eq!(destination.numbers(), [1, 2]);
}

#[test]
fn sigterm_does_not_wait_past_its_deadline_for_a_destination_that_hangs() {
    let destination = Destination::answering(|_| Answer::ok().after(Duration::from_secs(600)));
    let flow = line(&destination, "timeout: 10m");
    let mut node = Node::setup().settings(json!({ "limits": { "drainTimeout": "200ms" } })).flow(&flow).start();
    send(&node, [1]);
    destination.wait_for(1);
    node.stop();
    destination.answer(|_| Answer::ok());
    node.restart();
    node.wait_for_counts("line", "out", |counts| counts.completed == 1);
}

#[test]
fn a_message_that_kills_the_node_each_time_runs_out_of_attempts() {
    let destination = Destination::answering(|request| match number(&request.json()) {
        2 => Answer::status(500).after(Duration::from_secs(600)),
        _ => Answer::ok(),
    });
    let mut node = Node::with_flow(&line(&destination, "timeout: 10m"));
    send(&node, 1..=3);
    // The first death is not stored against the message. Then it has its four attempts.
    for deaths in 1..=5 {
        let tries = || destination.requests().iter().filter(|request| number(&request.json()) == 2).count();
        eventually_eq("the message is in hand", deaths, tries);
        node.kill();
        node.restart();
    }
    let letter = &node.wait_for_dead_letters("line", 1)[0];
    assert_eq!((&letter["message"]["data"]["n"], &letter["attempts"]), (&json!(2), &json!(4)));
    eventually("the next message arrives", || destination.numbers().contains(&3));
}
