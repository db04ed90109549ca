//! Outages, retries and what happens when they run out.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::*;

const QUICK: &str = "retry: { delay: 20ms, maxDelay: 100ms }";

fn tried(destination: &Destination) -> Vec<u64> {
    destination.requests().iter().map(|request| number(&request.json())).collect()
}

#[test]
fn a_destination_that_comes_up_late_gets_everything_in_order_unaided() {
    let destination = Destination::down();
    let node = Node::with_flow(&line(&destination, QUICK));
    send(&node, 1..=100);
    node.wait_for_status("line", "out", "Warning");
    destination.come_up();
    destination.expect_numbers(1..=100);
    node.wait_for_status("line", "out", "Ok");
    assert_eq!(node.counts("line", "out").dead_lettered, 0);
}

#[test]
fn a_node_restarted_during_an_outage_runs_warns_and_queues() {
    let destination = Destination::down();
    let mut node = Node::with_flow(&line(&destination, QUICK));
    node.restart();
    send(&node, 1..=50);
    let module = node.wait_for_status("line", "out", "Warning");
    assert!(module["reason"].as_str().unwrap().contains("refused"), "{module}");
    assert_eq!(module["counts"]["queued"], 50);
    let flow = node.flow("line");
    assert_eq!((&flow["running"], &flow["status"]), (&json!(true), &json!("Warning")));
}

#[test]
fn refused_credentials_lose_nothing_and_a_changed_secret_file_is_picked_up() {
    let destination = Destination::answering(|request| match request.header("authorization") {
        Some("Bearer second-token") => Answer::ok(),
        _ => Answer::status(401),
    });
    let flow = line(&destination, &format!("{QUICK}, headers: {{ Authorization: 'Bearer ${{file:token.txt}}' }}"));
    let node = Node::setup().file("token.txt", "first-token\n").flow(&flow).start();
    send(&node, 1..=5);
    destination.wait_for(8);
    node.write("token.txt", "second-token\n");
    destination.expect_numbers(1..=5);
    assert_eq!(node.counts("line", "out").dead_lettered, 0);
}

#[test]
fn a_repeat_keeps_its_place_and_its_idempotency_key() {
    let mut failed = false;
    let destination = Destination::answering(move |request| {
        let fails = number(&request.json()) == 2 && !std::mem::replace(&mut failed, true);
        Answer::status(if fails { 500 } else { 200 })
    });
    let node = Node::with_flow(&line(&destination, QUICK));
    send(&node, 1..=5);
    destination.expect_numbers(1..=5);
    assert_eq!(tried(&destination), [1, 2, 2, 3, 4, 5]);
    let keys: Vec<_> =
        destination.requests().iter().map(|it| it.header("idempotency-key").unwrap().to_owned()).collect();
    assert!(keys[1] == keys[2] && keys[0] != keys[1], "{keys:?}");
}

#[test]
fn one_poisonous_message_becomes_a_dead_letter_and_the_others_arrive() {
    let destination =
        Destination::answering(|request| Answer::status(if number(&request.json()) == 3 { 500 } else { 200 }));
    let node = Node::with_flow(&line(&destination, QUICK));
    send(&node, 1..=10);
    destination.expect_numbers([1, 2, 4, 5, 6, 7, 8, 9, 10]);
    let letter = &node.wait_for_dead_letters("line", 1)[0];
    assert_eq!((&letter["message"]["data"], &letter["attempts"]), (&json!({ "n": 3 }), &json!(4)));
    assert!(letter["reason"].as_str().unwrap().contains("500"), "{letter}");
}

#[test]
fn a_permanent_failure_is_not_retried_and_also_leaves_by_the_failed_port() {
    let destination = Destination::answering(|_| Answer::status(422));
    let branch = "  note: { type: map, from: out.failed, set: { data.crosser: crosser } }
  tell: { type: mqtt-out, from: note, topic: failed }
";
    let node = Node::with_flow(&(line(&destination, QUICK) + branch));
    let mut failures = Mqtt3::subscriber(node.mqtt(), "failed");
    send(&node, [1]);
    let crosser = &failures.message().json()["crosser"];
    assert_eq!(
        (&crosser["success"], &crosser["module"], &crosser["attempts"]),
        (&json!(false), &json!("out"), &json!(1))
    );
    node.wait_for_dead_letters("line", 1);
    assert_eq!(tried(&destination), [1]);
}

#[test]
fn without_dead_letters_a_failure_is_dropped_and_counted() {
    for persistent in [true, false] {
        let destination = Destination::answering(|_| Answer::status(400));
        let node = Node::with_flow(&line(&destination, &format!("deadLetters: false, persistent: {persistent}")));
        send(&node, 1..=3);
        let counts = node.wait_for_counts("line", "out", |counts| counts.dropped == 3);
        assert_eq!((counts.received, counts.completed, node.dead_letters("line").len()), (3, 0, 0));
    }
}

#[test]
fn an_outage_spends_retries_when_told_to() {
    let node = Node::with_flow(&line(&Destination::down(), "retry: { max: 2, delay: 10ms, whenUnreachable: count }"));
    send(&node, [1]);
    assert_eq!(node.wait_for_dead_letters("line", 1)[0]["attempts"], 3);
}

#[test]
fn an_operator_can_send_a_stuck_head_to_the_dead_letters() {
    for persistent in [true, false] {
        let destination =
            Destination::answering(|request| Answer::status(if number(&request.json()) == 1 { 403 } else { 200 }));
        let node = Node::with_flow(&line(&destination, &format!("retry: {{ delay: 1h }}, persistent: {persistent}")));
        let mut client = Mqtt3::connect(node.mqtt(), "sensor");
        (1..=3).for_each(|n| client.publish("in", json!({ "n": n }).to_string(), 0));
        node.wait_for_status("line", "out", "Warning");
        node.api("POST", "/api/flows/line/modules/out/messages/head/deadletter").success();
        destination.expect_numbers([2, 3]);
        assert_eq!(node.dead_letters("line")[0]["message"]["data"]["n"], 1);
    }
}

#[test]
fn the_retry_example_tries_four_times_a_second_apart_then_keeps_restores_and_archives_its_letter() {
    let times = Arc::new(Mutex::new(Vec::new()));
    let seen = times.clone();
    let erp = Destination::answering(move |_| {
        seen.lock().unwrap().push(Instant::now());
        Answer::status(500)
    });
    let mut node = Node::setup().flow_path(example("retry.yaml")).env("ERP_URL", erp.url("/orders")).start();
    assert_eq!(node.post("/orders", &json!({ "n": 1 })).status, 200);
    let letter = node.wait_for_dead_letters("orders", 1).remove(0);
    let times = times.lock().unwrap().clone();
    assert_eq!((times.len(), &letter["attempts"]), (4, &json!(4)));
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] >= Duration::from_secs(1)), "{times:?}");
    node.wait_for_log("Gave up after 4 attempts");

    erp.answer(|request| Answer::status(if number(&request.json()) == 1 { 200 } else { 400 }));
    node.cli(&["deadletters", "restore", "orders", "--all"]).success();
    erp.expect_numbers([1]);
    assert_eq!(erp.requests()[4].header("idempotency-key"), erp.requests()[0].header("idempotency-key"));

    node.post("/orders", &json!({ "n": 2 }));
    node.wait_for_dead_letters("orders", 1);
    node.restart_with(|setup| setup.args(&["--NodeConfiguration:PersistenceSettings:DeadLetterHoursToLive", "0.0001"]));
    node.wait_for_dead_letters("orders", 0);
    let archive = std::fs::read_dir(node.data().join("archive")).unwrap().next().unwrap().unwrap().path();

    node.restart_with(|setup| setup.args(&["--NodeConfiguration:PersistenceSettings:DeadLetterHoursToLive", "24"]));
    erp.answer(|_| Answer::ok());
    node.cli(&["deadletters", "import", archive.to_str().unwrap()]).success();
    node.cli(&["deadletters", "restore", "orders", "--all"]).success();
    erp.expect_numbers([1, 2]);
}

#[test]
fn a_warning_goes_with_the_message_that_caused_it() {
    let node = Node::with_flow(&line(&Destination::down(), QUICK));
    send(&node, [1]);
    node.wait_for_status("line", "out", "Warning");
    node.api("DELETE", "/api/flows/line/modules/out/messages").success();
    assert_eq!(node.wait_for_status("line", "out", "Ok")["counts"]["dropped"], 1);
}

#[test]
fn secrets_in_a_url_arrive_as_they_are_and_stay_out_of_the_reason_even_as_a_login() {
    let echoing = Destination::answering(|request| Answer::status(400).body(request.header("authorization").unwrap()));
    let url = format!("http://bob:${{env:KEY}}@{}/?key=${{env:KEY}}", echoing.address());
    let node =
        Node::setup().env("KEY", "a+b/c#d?e&f").flow(&line(&echoing, "").replace(&echoing.url("/"), &url)).start();
    send(&node, [1]);
    let (request, login) = (echoing.wait_for(1).remove(0), "Ym9iOmErYi9jI2Q/ZSZm");
    assert_eq!(request.path, "/?key=a%2Bb%2Fc%23d%3Fe%26f");
    assert_eq!(request.header("authorization"), Some(&*format!("Basic {login}")));
    let reason = node.wait_for_dead_letters("line", 1)[0]["reason"].to_string();
    assert!(reason.contains("Basic") && !reason.contains(login), "{reason}");
}
