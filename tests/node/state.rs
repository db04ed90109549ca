//! Stateful transforms in a real node. Their own logic is tested beside them.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::harness::*;

/// `web` (`/in`) feeds `step`, which feeds `out`.
fn through(step: &str, destination: &Destination) -> String {
    format!(
        "id: line
modules:
  web: {{ type: http-in, path: /in, split: true }}
  step: {{ from: web, {step} }}
  out: {{ type: http-request, from: step, url: '{}' }}
",
        destination.url("/")
    )
}

fn readings(part: u64) -> Value {
    let reading = |n: u64| json!({ "sensor": n % 3, "value": n * 7 % 23, "at": format!("2020-01-01T10:{:02}:{:02}Z", n / 60, n % 60) });
    (part * 60..part * 60 + 60).map(reading).collect()
}

#[test]
fn each_gives_the_same_outputs_live_from_a_backlog_and_when_killed_in_the_middle() {
    let steps = [
        "type: batch, key: data.sensor, count: 7, maxWait: 1h",
        "type: window, key: data.sensor, value: data.value, time: data.at, size: 20s, idle: 1h",
        "type: deadband, key: data.sensor, value: data.value, band: 9",
        "type: dedupe, key: data.value",
        "type: alarm, key: data.sensor, value: data.value, high: { raise: 18, clear: 5 }",
    ];
    let outputs = |step: &str, backlog: bool, kills: bool| {
        let destination = Destination::up();
        let mut node = Node::with_flow(&through(
            &format!("{step}, start: {}", if backlog { "manual" } else { "withFlow" }),
            &destination,
        ));
        for part in 0..4 {
            assert_eq!(node.post("/in", &readings(part)).status, 200);
            if kills {
                node.kill();
                node.restart();
            }
        }
        node.api("POST", "/api/flows/line/modules/step/start").success();
        assert_eq!(node.wait_for_counts("line", "step", |counts| counts.queued == 0).completed, 240);
        eventually("the outputs have left", || node.flow("line")["queued"] == 0);
        // A delivery that a kill cut short is repeated, under the same key.
        let mut keys = HashSet::new();
        let firsts = destination
            .requests()
            .into_iter()
            .filter(|request| keys.insert(request.header("idempotency-key").unwrap().to_owned()));
        let timeless = |mut output: Value| {
            output.as_object_mut().map(|fields| fields.remove("since"));
            output
        };
        firsts.map(|request| timeless(request.json())).collect::<Vec<_>>()
    };
    for step in steps {
        let live = outputs(step, false, false);
        assert!(live.len() >= 10, "{step}: {live:?}");
        assert_eq!(outputs(step, true, false), live, "{step}, from a backlog");
        assert_eq!(outputs(step, false, true), live, "{step}, killed");
    }
}

#[test]
fn a_timer_fires_with_no_further_message_even_after_a_restart() {
    let destination = Destination::up();
    let mut node = Node::with_flow(&through("type: batch, maxWait: 300ms", &destination));
    node.post("/in", &json!([1, 2]));
    assert_eq!(destination.wait_for(1)[0].json(), json!([1, 2]));
    node.post("/in", &json!([3]));
    node.restart();
    assert_eq!(destination.wait_for(2)[1].json(), json!([3]));
}

#[test]
fn open_state_is_not_orphaned_and_moves_with_a_rename() {
    let destination = Destination::up();
    let batch = through("type: batch, count: 3, maxWait: 1h", &destination);
    let node = Node::with_flow(&batch);
    node.post("/in", &json!([1, 2]));
    node.wait_for_counts("line", "step", |counts| counts.completed == 2);
    let refusal = node.try_deploy("line", &through("type: dedupe", &destination));
    assert!(refusal.text.contains("step holds open state"), "{}", refusal.text);

    node.deploy("line", &batch.replace("step", "gather").replace("type: batch", "type: batch, renamedFrom: step"));
    node.post("/in", &json!([3]));
    assert_eq!(destination.wait_for(1)[0].json(), json!([1, 2, 3]));
    node.api("DELETE", "/api/flows/line").success();
}

#[test]
fn a_key_past_the_limit_is_a_dead_letter_and_the_known_keys_go_on() {
    let destination = Destination::up();
    let flow = through("type: deadband, key: data.key, value: data.n", &destination);
    let node = Node::setup().settings(json!({ "limits": { "maxStateKeys": 1000 } })).flow(&flow).start();
    node.post(
        "/in",
        &(0..=1000).map(|key| json!({ "key": key, "n": 0 })).chain([json!({ "key": 999, "n": 1 })]).collect(),
    );
    assert!(
        node.wait_for_dead_letters("line", 1)[0]["reason"].as_str().unwrap().contains("limits.maxStateKeys (1000)")
    );
    assert_eq!(destination.wait_for(1001)[1000].json(), json!({ "key": 999, "n": 1 }));
}

#[test]
fn a_stop_and_start_by_hand_while_the_outbox_is_full_loses_nothing() {
    let destination = Destination::up();
    let flow = through("type: batch, count: 7, maxWait: 1h", &destination);
    let node = Node::with_flow(&flow.replace("from: step,", "from: step, start: manual, queue: { size: 1 },"));
    let padding = "x".repeat(50_000);
    for n in 0..182 {
        node.post("/in", &json!({ "n": n, "padding": padding }));
    }
    for (module, action) in [("step", "stop"), ("step", "start"), ("out", "start")] {
        node.api("POST", &format!("/api/flows/line/modules/{module}/{action}")).success();
    }
    let batches = destination.wait_for(26);
    assert!(
        batches
            .iter()
            .flat_map(|batch| batch.json().as_array().unwrap().iter().map(number).collect::<Vec<_>>())
            .eq(0..182)
    );
}
