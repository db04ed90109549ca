//! The three spellings of a setting, the endpoint switches, and what a bad setting is told.

use std::net::TcpListener;

use serde_json::json;

use crate::harness::*;

fn name_of(node: &Node) -> String {
    node.get("/api/node")["name"].as_str().unwrap().into()
}

#[test]
fn an_argument_beats_a_variable_which_beats_the_file() {
    let mut node = Node::setup().settings(json!({ "name": "file" })).start();
    assert_eq!(name_of(&node), "file");
    node.restart_with(|setup| setup.env("NodeConfiguration__Name", "variable"));
    assert_eq!(name_of(&node), "variable");
    node.restart_with(|setup| setup.args(&["--NodeConfiguration:Name", "argument"]));
    assert_eq!(name_of(&node), "argument");
}

#[test]
fn the_file_is_found_in_the_working_folder_before_config() {
    let named = |name| json!({ "nodeConfiguration": { "name": name } }).to_string();
    let mut node = Node::setup().file("config/appsettings.json", named("config")).start();
    assert_eq!(name_of(&node), "config");
    node.restart_with(|setup| setup.file("appsettings.json", named("working")));
    assert_eq!(name_of(&node), "working");
    node.restart_with(|setup| setup.settings(json!({ "name": "chosen" })));
    assert_eq!(name_of(&node), "chosen");
}

#[test]
fn each_switch_closes_its_own_endpoint_in_every_spelling() {
    for (endpoint, key) in [("http", "HttpServersEnabled"), ("mqtt", "MqttBrokersEnabled"), ("api", "ApiServerEnabled")]
    {
        let argument = format!("--NodeConfiguration:{key}");
        for setup in [
            Node::setup().settings(json!({ key: false })),
            Node::setup().env(&format!("NodeConfiguration__{key}"), "false"),
            Node::setup().args(&[&argument, "false"]),
            Node::setup().args(&[&format!("{argument}=False")]),
            Node::setup().args(&[&format!("{argument},"), "false"]),
        ] {
            // The node could not start if it tried to listen there.
            let taken = TcpListener::bind("127.0.0.1:0").unwrap();
            let flag = ["--http", "--mqtt", "--api"].into_iter().find(|flag| flag.ends_with(endpoint)).unwrap();
            let node = setup.flag(flag, taken.local_addr().unwrap().to_string()).start();
            for other in ["http", "mqtt", "api"] {
                assert_eq!(node.endpoint(other).is_some(), other != endpoint, "{other} with {key} off");
            }
        }
    }
}

#[test]
fn a_source_whose_endpoint_is_off_says_why_and_the_rest_of_its_flow_runs() {
    let flow = "
id: line
modules:
  web: { type: http-in, path: /readings }
  bus: { type: mqtt-in, topic: readings }
  tick: { type: timer, every: 20ms }
  show: { type: log, from: [web, bus, tick] }
";
    let node =
        Node::setup().settings(json!({ "httpServersEnabled": false, "mqttBrokersEnabled": false })).flow(flow).start();
    for (module, key) in [("web", "httpServersEnabled"), ("bus", "mqttBrokersEnabled")] {
        let reason = node.wait_for_status("line", module, "Error")["reason"].to_string();
        assert!(reason.contains(key), "{reason}");
    }
    node.wait_for_counts("line", "show", |counts| counts.completed > 0);
    node.api("POST", "/api/flows/line/stop").success();
}

#[test]
fn a_wrong_setting_stops_the_start_and_is_traced_to_its_source() {
    for (setup, expected) in [
        (
            Node::setup().settings(json!({ "httpServerEnabled": false })),
            ["settings.json", "did you mean httpServersEnabled?"],
        ),
        (
            Node::setup().env("NodeConfiguration__Loging__Level", "info"),
            ["NodeConfiguration__Loging__Level", "did you mean logging?"],
        ),
        (Node::setup().args(&["--NodeConfiguration:Nane=a"]), ["the command line", "did you mean name?"]),
        (Node::setup().settings(json!({ "limits": { "drainTimeout": 10 } })), ["limits.drainTimeout", "10ms or 10s"]),
        (Node::setup().flag("--config", "absent.json"), ["absent.json", "cannot read"]),
    ] {
        let said = setup.refused();
        assert!(expected.iter().all(|part| said.contains(part)), "{said}");
        assert!(!setup.folder().join("data").exists());
    }
}

#[test]
fn a_file_with_a_byte_order_mark_crlf_comments_and_other_letter_case_works() {
    let file = "\u{feff}{\r\n  // Hall 2\r\n  \"NodeConfiguration\": {\r\n    \"NAME\": \"Presse-Ü\",\r\n    \
                \"Logging\": { \"Level\": \"WARNING\" },\r\n  }\r\n}\r\n";
    let node = Node::setup().file("appsettings.json", file).start();
    assert_eq!(name_of(&node), "Presse-Ü");
    assert!(!node.log().contains(" INFO "));
}

#[test]
fn a_message_at_the_highest_nesting_limit_fits_the_stack() {
    let cloud = Destination::up();
    let flow = format!(
        "
id: deep
modules:
  web: {{ type: http-in, path: /deep }}
  shape: {{ type: map, from: web, set: {{ data.same: data.deep == data.deep }} }}
  cloud: {{ type: http-request, from: shape, url: '{}' }}
",
        cloud.url("/")
    );
    let node = Node::setup().settings(json!({ "limits": { "maxNesting": 512 } })).flow(&flow).start();
    let nested = |levels| format!("{}1{}", r#"{"deep":"#.repeat(levels), "}".repeat(levels));
    assert_eq!(node.post_bytes("/deep", "application/json", nested(512)).status, 200);
    assert!(cloud.wait_for(1)[0].text().ends_with(r#""same":true}"#));
    let refused = node.post_bytes("/deep", "application/json", nested(513));
    assert!(refused.status == 400 && refused.text.contains("maxNesting"), "{refused:?}");
}
