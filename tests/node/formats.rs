//! A data folder of each released format opens whole. `tests/fixtures/format-N/` is never rewritten.
//!
//! For a format that has no folder yet, `WRITE_FIXTURE=1 cargo test formats::` adds one.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::harness::*;

const NEWEST: &str = "format-1";
const STORE: &str = "store/data.mdb";

const LINE: &str = "id: line
modules:
  web: { type: http-in, path: /in }
  typed: { type: map, from: web, set: { data.at: \"timestamp('2027-01-02T10:00:00Z')\", data.half: data.n / 2 } }
  gather: { type: batch, from: web, count: 5, maxWait: 36000d }
  out: { type: http-request, from: [typed, gather], url: '${env:URL}', retry: { delay: 20ms } }
";
const IDLE: &str = "id: idle
modules:
  mqtt: { type: mqtt-in, topic: kept/flow }
  echo: { type: mqtt-out, from: mqtt, topic: echo }
";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn setup(destination: &Destination) -> Setup {
    let settings = json!({ "security": { "allowedVariables": ["URL"] }, "persistenceSettings": { "deadLetterHoursToLive": 800_000 } });
    Node::setup().settings(settings).env("URL", destination.url("/")).env("TZ", "UTC")
}

/// Two versions of a flow with a backlog, a dead letter and open state; a stopped flow with a
/// backlog; a lasting session with a message; a retained message.
fn fill(to: &Path) {
    let destination = Destination::down();
    let mut node = setup(&destination).start();
    node.deploy("line", &LINE.replace("count: 5", "count: 9"));
    node.deploy("line", LINE);
    node.deploy("idle", IDLE);
    node.api("POST", "/api/flows/idle/stop").success();
    send(&node, 1..=4);
    node.api("POST", "/api/flows/line/modules/out/messages/head/deadletter").success();
    node.wait_for_counts("line", "gather", |counts| counts.completed == 4);

    let mut subscriber = Mqtt3::connect_lasting(node.mqtt(), "away");
    subscriber.subscribe("kept/session", 2);
    subscriber.disconnect();
    let mut client = Mqtt3::connect(node.mqtt(), "sensor");
    client.publish("kept/flow", "for the flow", 1);
    client.publish("kept/session", "for the session", 2);
    client.publish_message(Message::new("kept/retained", "for all", 1).retained());
    node.stop();
    fs::create_dir_all(to.join("store")).unwrap();
    fs::copy(node.data().join(STORE), to.join(STORE)).unwrap();
}

#[test]
fn a_data_folder_of_format_1_opens_whole() {
    if std::env::var_os("WRITE_FIXTURE").is_some() && !fixture(NEWEST).exists() {
        fill(&fixture(NEWEST));
    }
    let destination = Destination::up();
    let setup = setup(&destination).file(&format!("old/{STORE}"), fs::read(fixture("format-1").join(STORE)).unwrap());
    let data = setup.folder().join("old");
    let node = setup.data(data).start();

    assert_eq!((node.items("/api/flows/line/versions").len(), &node.flow("idle")["running"]), (2, &json!(false)));
    destination.expect_numbers(2..=4);
    assert_eq!(destination.accepted()[1], json!({ "n": 3, "at": "2027-01-02T10:00:00.000+00:00", "half": 1.5 }));
    node.api_json("POST", "/api/flows/line/deadletters/restore", &json!({})).success();
    destination.expect_numbers([2, 3, 4, 1]);
    send(&node, [5]);
    let gathered = json!((1..=5).map(|n| json!({ "n": n })).collect::<Vec<_>>());
    eventually("the open batch is completed", || destination.accepted().contains(&gathered));
    assert_eq!(node.counts("line", "web").completed, 5);

    assert_eq!(Mqtt3::connect_lasting(node.mqtt(), "away").message().text(), "for the session");
    assert_eq!(Mqtt3::subscriber(node.mqtt(), "kept/retained").message().text(), "for all");
    let mut echo = Mqtt3::subscriber(node.mqtt(), "echo");
    node.api("POST", "/api/flows/idle/start").success();
    assert_eq!(echo.message().text(), "for the flow");
    assert_eq!(node.get("/api/node")["disk"]["damaged"], 0);
}
