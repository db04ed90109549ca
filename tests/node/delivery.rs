//! Messages through whole flows.

use std::process::Command;

use serde_json::json;

use crate::harness::*;

fn press_line(cloud: &Destination) -> Node {
    Node::setup().flow_path(example("press-line.yaml")).env("CLOUD_URL", format!("http://{}", cloud.address())).start()
}

#[test]
#[ignore = "needs mosquitto and curl: run tests/run"]
fn readings_from_mosquitto_pub_and_curl_reach_a_web_service_and_mosquitto_sub() {
    let cloud = Destination::up();
    let node = press_line(&cloud);
    let dashboard = MosquittoSub::start(node.mqtt(), &["-t", "hot/#", "-q", "1", "-v"]);

    for reading in [r#"{"device":"cold","temp_c":20}"#, r#"{"device":"press 1","temp_c":60}"#] {
        mosquitto_pub(node.mqtt(), &["-t", "plant/a/telemetry", "-q", "1", "-m", reading]).success();
    }
    let curl =
        ["-sS", "--fail", "--noproxy", "*", "-d", r#"{"device":"b","temp_c":100}"#, &node.url("http", "/telemetry")];
    run(Command::new(program("curl")).args(curl)).success();

    let expected =
        [r#"{"temp_c":60,"temp_f":140.0,"device_id":"press 1"}"#, r#"{"temp_c":100,"temp_f":212.0,"device_id":"b"}"#];
    let requests = cloud.wait_for(2);
    assert_eq!(requests.iter().map(Request::text).collect::<Vec<_>>(), expected);
    assert_eq!(
        requests.iter().map(|request| request.path.as_str()).collect::<Vec<_>>(),
        ["/devices/press%201", "/devices/b"]
    );
    assert_eq!(dashboard.wait_for(2), [format!("hot/press 1 {}", expected[0]), format!("hot/b {}", expected[1])]);
}

#[test]
fn the_quick_start_shows_a_reading_at_once_and_takes_more() {
    let node = Node::setup().flow_path(example("quick-start.yaml")).start();
    node.wait_for_log("simulator");
    let mut alerts = Mqtt3::subscriber(node.mqtt(), "alerts/press-7");
    node.post("/readings", &json!({ "device": "press-7", "temp_c": 70 }));
    assert_eq!(alerts.message().json()["temp_f"], 158.0);
}

#[test]
fn every_example_is_valid() {
    let folder = tempfile::tempdir().unwrap();
    run(millrace(folder.path()).arg("validate").arg(example(""))).success();
}

#[test]
fn malformed_json_over_mqtt_becomes_a_dead_letter_with_its_bytes_and_the_rest_goes_on() {
    let cloud = Destination::up();
    let node = press_line(&cloud);
    let mut client = Mqtt3::connect(node.mqtt(), "sensor");
    client.publish("plant/a/telemetry", b"{\"temp_c\": 6\xff", 1);
    client.publish("plant/a/telemetry", r#"{"temp_c": "70"}"#, 1);
    client.publish("plant/a/telemetry", r#"{"device":"a","temp_c":60}"#, 1);

    let letters = node.dead_letters("press-line");
    assert_eq!(letters.len(), 2, "the PUBACK came before the letter was stored");
    assert_eq!((&letters[0]["module"], &letters[0]["payload"]), (&json!("hot"), &json!("eyJ0ZW1wX2MiOiA2/w==")));
    assert!(letters[1]["reason"].as_str().unwrap().contains("data.temp_c"), "{}", letters[1]);
    assert_eq!(cloud.wait_for(1)[0].json()["device_id"], "a");
}

#[test]
fn an_untouched_payload_leaves_byte_for_byte() {
    let destination = Destination::down();
    let mut node = Node::with_flow(&line(&destination, "retry: { delay: 50ms }"));
    let payload = "{ \"b\" : 1.50, \"a\":123456789012345678901234567890 }\n";
    node.post_bytes("/in", "application/json", payload);
    node.restart();
    destination.come_up();
    assert_eq!(destination.wait_for(1)[0].text(), payload);
}

#[test]
fn a_dead_destination_stalls_no_other_branch() {
    let (dead, alive) = (Destination::down(), Destination::up());
    let other = format!("  other: {{ type: http-request, from: web, url: '{}' }}\n", alive.url("/"));
    let node = Node::with_flow(&(line(&dead, "") + &other));
    send(&node, 1..=20);
    alive.expect_numbers(1..=20);
    assert_eq!(node.counts("line", "out").queued, 20);
}

#[test]
fn messages_that_part_at_a_route_and_meet_again_keep_their_order() {
    let destination = Destination::up();
    let node = Node::with_flow(&format!(
        "id: line
modules:
  web: {{ type: http-in, path: /in }}
  each: {{ type: split, from: web }}
  sort: {{ type: route, from: each, routes: {{ even: data.n % 2 == 0 }} }}
  out: {{ type: http-request, from: [sort.even, sort.otherwise], url: '{}' }}
",
        destination.url("/")
    ));
    node.post("/in", &(0..600).map(|n| json!({ "n": n })).collect());
    destination.expect_numbers(0..600);
    assert_eq!(node.counts("line", "each").completed, 1);
}

#[test]
fn an_action_passes_its_result_to_the_next_queue() {
    let (first, second) = (Destination::answering(|_| Answer::ok().json(&json!("yes"))), Destination::down());
    let next =
        format!("  next: {{ type: http-request, from: out, url: '{}', retry: {{ delay: 50ms }} }}\n", second.url("/"));
    let mut node = Node::with_flow(&(line(&first, "target: data.answer") + &next));
    send(&node, 1..=5);
    node.wait_for_counts("line", "next", |counts| counts.queued == 5);
    node.kill();
    second.come_up();
    node.restart();
    second.expect_numbers(1..=5);
    assert_eq!(second.accepted()[0]["answer"], "yes");
    assert_eq!(first.numbers(), [1, 2, 3, 4, 5], "a message that had moved on was still in the first queue");
}

#[test]
fn a_timer_fills_a_file() {
    let node = Node::with_flow(
        "id: ticks
modules:
  tick: { type: timer, every: 5ms, count: 3, data: { on: true } }
  file: { type: file-out, from: tick, path: out/ticks.ndjson }
",
    );
    node.wait_for_counts("ticks", "file", |counts| counts.completed == 3);
    assert_eq!(std::fs::read_to_string(node.folder().join("out/ticks.ndjson")).unwrap(), "{\"on\":true}\n".repeat(3));
}
