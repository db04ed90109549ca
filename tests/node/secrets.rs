//! Secrets stay secret, deployed flows stay inside their allowances, and no listener opens by accident.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::harness::*;

/// A flow that posts what it gets to `url`, with `key` in a header.
fn sending(url: &str, key: &str) -> String {
    format!(
        "
id: line
modules:
  web: {{ type: http-in, path: /readings }}
  cloud:
    type: http-request
    from: web
    url: '{url}'
    headers: {{ X-Key: '{key}' }}
    retry: {{ max: 0, delay: 20ms }}
  show: {{ type: log, from: cloud.failed }}
"
    )
}

fn contents_of(folder: &Path) -> String {
    let read = |path: &Path| {
        if path.is_dir() { contents_of(path) } else { String::from_utf8_lossy(&fs::read(path).unwrap()).into() }
    };
    fs::read_dir(folder).unwrap().map(|entry| read(&entry.unwrap().path())).collect()
}

/// All that the API has to say about the flow.
fn api_answers(node: &Node) -> String {
    let about_flow = ["", "/versions", "/modules", "/deadletters", "/modules/cloud/messages"]
        .map(|it| format!("/api/flows/line{it}"));
    let paths =
        ["/api/node", "/api/flows", "/api/logs?limit=1000"].into_iter().chain(about_flow.iter().map(String::as_str));
    paths.map(|path| node.get(path).to_string()).collect::<String>() + &node.api("GET", "/metrics").text
}

#[test]
fn a_secret_reaches_its_destination_and_nothing_else() {
    let (key, hook, token) = ("k3y/with+odd=signs", "H00K0123456789", "the-operators-token");
    let cloud = Destination::down();
    let mut node = Node::setup()
        .settings(json!({ "apiToken": token, "logging": { "level": "trace" } }))
        .env("CLOUD_URL", cloud.url(&format!("/hooks/{hook}")))
        .file("cloud.key", format!("{key}\r\n"))
        .flow(&sending("${env:CLOUD_URL}", "${file:cloud.key}"))
        .start();
    node.post("/readings", &json!({ "n": 1 })).success();
    node.wait_for_status("line", "cloud", "Warning");
    let mut seen = api_answers(&node);

    // Servers do quote what they refuse.
    cloud.answer(move |_| Answer::status(400).body(format!("no hook {hook} for {key} (k3y%2Fwith%2Bodd%3Dsigns)")));
    cloud.come_up();
    assert_eq!(cloud.wait_for(1)[0].header("x-key"), Some(key));
    let reason = node.wait_for_dead_letters("line", 1)[0]["reason"].to_string();
    assert!(reason.contains("no hook *** for *** (***)"), "{reason}");
    node.wait_for_counts("line", "show", |counts| counts.completed == 1);
    seen += &api_answers(&node);
    node.stop();

    for (place, text) in [("the API", seen), ("the output", node.log()), ("the data folder", contents_of(node.data()))]
    {
        for secret in ["k3y/", "k3y%", hook, token] {
            assert!(!text.contains(secret), "{secret} is in {place}");
        }
    }
}

#[test]
fn a_deployed_flow_reads_only_the_variables_that_are_allowed() {
    let cloud = Destination::up();
    let mut node = Node::setup().env("PLANT_KEY", "plant-secret").start();
    node.deploy("line", &sending(&cloud.url("/"), "${env:PLANT_KEY}"));
    let reason = node.wait_for_status("line", "cloud", "Error")["reason"].to_string();
    assert!(reason.contains("PLANT_KEY") && reason.contains("allowedVariables"), "{reason}");

    node.restart_with(|setup| setup.settings(json!({ "security": { "allowedVariables": ["PLANT_*"] } })));
    node.post("/readings", &json!({ "n": 1 })).success();
    assert_eq!(cloud.wait_for(1)[0].header("x-key"), Some("plant-secret"));
}

#[test]
fn a_deployed_flow_reads_only_the_folders_that_are_allowed() {
    let cloud = Destination::up();
    let settings = json!({ "security": { "allowedFolders": ["keys", "data"] } });
    let node =
        Node::setup().settings(settings).file("keys/cloud", "allowed-key").file("private/cloud", "other-key").start();
    let deploy = |path: &str| {
        node.deploy("line", &sending(&cloud.url("/"), &format!("${{file:{}}}", node.folder().join(path).display())))
    };
    for (path, expected) in [("keys/../private/cloud", "allowedFolders"), ("data/api-token", "belongs to the node")] {
        deploy(path);
        let reason = node.wait_for_status("line", "cloud", "Error")["reason"].to_string();
        assert!(reason.contains(expected), "{reason}");
    }
    deploy("keys/cloud");
    node.post("/readings", &json!({ "n": 1 })).success();
    assert_eq!(cloud.wait_for(1)[0].header("x-key"), Some("allowed-key"));
}

#[test]
fn a_deployed_flow_writes_under_files_and_not_beside_it() {
    let writing = |path| {
        format!(
            "{{ id: line, modules: {{ web: {{ type: http-in, path: /readings }}, out: {{ type: file-out, from: web, path: '{path}' }} }} }}"
        )
    };
    let node = Node::start();
    node.deploy("line", &writing("out.ndjson"));
    node.post("/readings", &json!({ "n": 1 })).success();
    node.wait_for_counts("line", "out", |counts| counts.completed == 1);
    assert_eq!(fs::read_to_string(node.data().join("files/out.ndjson")).unwrap(), "{\"n\":1}\n");

    node.deploy("line", &writing("../out.ndjson"));
    node.post("/readings", &json!({ "n": 2 }));
    node.wait_for_log("belongs to the node");
    assert!(!node.data().join("out.ndjson").exists());
}

#[test]
fn trust_survives_a_restart_but_not_a_version_from_the_api() {
    let cloud = Destination::up();
    let mut node =
        Node::setup().env("PLANT_KEY", "plant-secret").flow(&sending(&cloud.url("/"), "${env:PLANT_KEY}")).start();
    node.restart();
    node.post("/readings", &json!({ "n": 1 })).success();
    assert_eq!(cloud.wait_for(1)[0].header("x-key"), Some("plant-secret"));

    node.deploy("line", &sending(&cloud.url("/elsewhere"), "${env:PLANT_KEY}"));
    node.wait_for_status("line", "cloud", "Error");
}

#[test]
fn an_endpoint_that_would_admit_anyone_does_not_open_off_loopback() {
    // An address kept for documentation, which no machine can bind even if the guard fails.
    let outside = "192.0.2.1:0";
    for (setup, section) in [
        (Node::setup().flag("--http", outside), "security.http"),
        (Node::setup().flag("--mqtt", outside), "security.mqtt"),
        (Node::setup().settings(json!({ "mqttWebSocketAddress": outside })), "security.mqtt"),
    ] {
        let said = setup.refused();
        assert!(
            said.contains(&format!("{section}.users")) && said.contains(&format!("{section}.allowAnonymous")),
            "{said}"
        );
    }
}
