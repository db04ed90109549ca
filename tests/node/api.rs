//! The control API.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::harness::*;

/// The flow `line`: what is posted to `/in`, singly or as a list, goes to `cloud`.
pub fn line(cloud: &Destination) -> String {
    format!(
        "id: line
modules:
  in: {{ type: http-in, path: /in, split: true }}
  cloud: {{ type: http-request, from: in, url: '{}', retry: {{ max: 0 }} }}
",
        cloud.url("/")
    )
}

/// `line` without `cloud`.
pub const SHORT_LINE: &str = "id: line\nmodules:\n  in: { type: http-in, path: /in }\n  out: { type: log, from: in }\n";

pub fn numbered(numbers: impl IntoIterator<Item = u64>) -> Vec<Value> {
    numbers.into_iter().map(|n| json!({ "n": n })).collect()
}

/// The messages 1 to `count` wait for a destination that is down.
pub fn with_backlog(count: u64) -> (Node, Destination) {
    let cloud = Destination::down();
    let node = Node::with_flow(&line(&cloud));
    node.post("/in", &numbered(1..=count).into()).success();
    node.wait_for_status("line", "cloud", "Warning");
    (node, cloud)
}

/// The messages 1 to `count` are dead letters with those ids, and their destination would take them now.
pub fn with_dead_letters(count: u64) -> (Node, Destination) {
    let cloud = Destination::answering(|_| Answer::status(400));
    let node = Node::with_flow(&line(&cloud));
    node.post("/in", &numbered(1..=count).into()).success();
    node.wait_for_dead_letters("line", count as usize);
    cloud.answer(|_| Answer::ok());
    (node, cloud)
}

const LETTERS: &str = "/api/flows/line/deadletters";
const RESTORE: &str = "/api/flows/line/deadletters/restore";
const MESSAGES: &str = "/api/flows/line/modules/cloud/messages";

#[track_caller]
fn problem(response: Response, status: u16, code: &str) -> Value {
    assert_eq!((response.status, response.json["code"].as_str()), (status, Some(code)), "{}", response.text);
    assert_eq!(response.header("content-type"), Some("application/problem+json"));
    assert_eq!(response.json["status"], status);
    response.json
}

fn data(items: &[Value]) -> Vec<Value> {
    items.iter().map(|item| item["message"]["data"].clone()).collect()
}

/// The method and the path of every route that the node describes.
fn routes(node: &Node) -> Vec<(String, String)> {
    let document = node.get("/api/openapi.json");
    let paths = document["paths"].as_object().unwrap().iter();
    paths
        .flat_map(|(path, it)| it.as_object().unwrap().keys().map(|method| (method.to_uppercase(), path.clone())))
        .collect()
}

fn filled_in(path: &str) -> String {
    path.replace("{flow}", "line").replace("{module}", "cloud").replace("{id}", "1").replace("{clientId}", "panel")
}

#[test]
fn the_generated_token_is_private_and_outlives_a_restart() {
    let mut node = Node::start();
    let token = node.token();
    assert!(token.len() >= 32);
    assert_eq!(fs::metadata(node.data().join("api-token")).unwrap().permissions().mode() & 0o777, 0o600);
    node.restart();
    assert_eq!(node.token(), token);
    assert!(!node.log().contains(&token));
}

#[test]
fn every_route_but_health_needs_a_token_and_a_read_only_one_changes_nothing() {
    let tokens =
        json!({ "apiToken": "full-token", "security": { "apiTokens": [{ "token": "view-token", "readOnly": true }] } });
    let node = Node::setup().settings(tokens).flow(&line(&Destination::down())).start();
    assert!(!node.data().join("api-token").exists());
    for (method, path) in routes(&node) {
        let request = || node.client().request(method.parse().unwrap(), node.url("api", &filled_in(&path)));
        if path == "/health" {
            assert_eq!(Response::to(request()).status, 200);
            continue;
        }
        problem(Response::to(request()), 401, "unauthorized");
        problem(Response::to(request().bearer_auth("full-toke")), 401, "unauthorized");
        let viewed = Response::to(request().bearer_auth("view-token"));
        match method.as_str() {
            "GET" => assert!(matches!(viewed.status, 200 | 404), "{path}: {}", viewed.text),
            _ => drop(problem(viewed, 403, "read-only")),
        }
    }
    assert_eq!(node.flow("line")["state"], "started");
}

#[test]
fn pages_of_other_origins_are_refused_unless_they_are_listed() {
    let node = Node::setup().settings(json!({ "security": { "allowedOrigins": ["https://hmi.example"] } })).start();
    let from = |origin: &str| Response::to(node.api_request("GET", "/api/flows").header("origin", origin));
    problem(from("https://other.example"), 403, "foreign-origin");
    assert_eq!(from(&node.url("api", "")).status, 200);
    assert_eq!(from("https://hmi.example").header("access-control-allow-origin"), Some("https://hmi.example"));
    let asking = node.client().request("OPTIONS".parse().unwrap(), node.url("api", "/api/flows/line"));
    let consent =
        Response::to(asking.header("origin", "https://hmi.example").header("access-control-request-method", "PUT"));
    assert_eq!(consent.header("access-control-allow-methods"), Some("PUT"));
}

#[test]
fn every_wrong_request_gets_a_problem_with_its_code() {
    let node = Node::with_flow(&line(&Destination::down()));
    for (method, path, status, code) in [
        ("GET", "/api/nothing", 404, "no-route"),
        ("DELETE", "/api/flows/line/deadletters/", 404, "no-route"),
        ("POST", "/api/flows", 405, "method-not-allowed"),
        ("DELETE", RESTORE, 405, "method-not-allowed"),
        ("GET", "/api/flows/a%20b", 400, "bad-path"),
        ("GET", "/api/flows/line/deadletters/-1", 400, "bad-path"),
        ("GET", "/api/flows/line/modules/cloud/messages/tail", 400, "bad-path"),
        ("GET", "/api/flows?limit=0", 400, "bad-query"),
        ("GET", "/api/flows?limit=many", 400, "bad-query"),
        ("GET", "/api/logs?level=loud", 400, "bad-query"),
        ("DELETE", "/api/flows/line?discrad=true", 400, "bad-query"),
        ("GET", "/api/flows/line/deadletters?cursor=x", 400, "bad-cursor"),
        ("GET", "/api/flows/other", 404, "no-such-flow"),
        ("GET", "/api/flows/other/deadletters/export", 404, "no-such-flow"),
        ("POST", "/api/flows/line/modules/other/stop", 404, "no-such-module"),
        ("POST", "/api/flows/line/rollback", 404, "no-such-version"),
        ("GET", "/api/flows/line/modules/cloud/messages/head", 404, "no-such-message"),
        ("DELETE", "/api/flows/line/deadletters/7", 404, "no-such-dead-letter"),
    ] {
        problem(node.api(method, path), status, code);
    }
    assert_eq!(node.api("POST", "/api/flows/line").header("allow"), Some("GET, PUT, DELETE"));
    assert_eq!(node.api("HEAD", "/health").status, 200);
}

#[test]
fn a_flow_is_deployed_changed_rolled_back_stopped_and_deleted() {
    let (node, first) = (Node::start(), line(&Destination::down()));
    let deployed = node.deploy("line", &first);
    assert_eq!((&deployed["version"], &deployed["state"]), (&json!(1), &json!("started")));
    assert_eq!(node.deploy("line", &first)["changed"], false);
    node.deploy("line", SHORT_LINE);
    assert_eq!(node.flow("line")["text"], SHORT_LINE);
    assert_eq!(node.api("POST", "/api/flows/line/rollback").success()["version"], 3);
    let versions = node.items("/api/flows/line/versions?limit=2");
    assert_eq!(
        versions.iter().map(|it| it["text"].as_str().unwrap()).collect::<Vec<_>>(),
        [&first, SHORT_LINE, &first]
    );
    assert_eq!(node.api("POST", "/api/flows/line/modules/cloud/stop").success()["state"], "stopped");
    assert_eq!(node.api("POST", "/api/flows/line/stop").success()["state"], "stopped");
    assert_eq!(node.api("DELETE", "/api/flows/line").status, 204);
    assert_eq!(node.get("/api/flows"), json!({ "items": [], "total": 0, "next": null }));
}

#[test]
fn a_refused_deploy_says_why_and_leaves_the_old_version_running() {
    let (node, _cloud) = with_backlog(2);
    let invalid = problem(node.try_deploy("line", &SHORT_LINE.replace("type: log", "type: lgo")), 400, "invalid-flow");
    assert_eq!((&invalid["faults"][0]["line"], &invalid["faults"][0]["key"]), (&json!(4), &json!("modules.out.type")));
    problem(node.try_deploy("other", SHORT_LINE), 400, "wrong-id");
    problem(node.try_deploy("other", &SHORT_LINE.replace("line", "other")), 409, "route-taken");
    let orphans = &problem(node.try_deploy("line", SHORT_LINE), 409, "would-orphan")["orphans"];
    assert_eq!(orphans[0]["queued"], 2);
    problem(node.api("DELETE", "/api/flows/line"), 409, "would-orphan");
    assert_eq!(node.flow("line")["version"], 1);
    assert_eq!(node.deploy("line?discard=true", SHORT_LINE)["queued"], 0);
}

#[test]
fn a_flow_file_is_taken_up_to_its_limit() {
    let node = Node::setup().settings(json!({ "limits": { "maxFlowFileSize": 500 } })).start();
    node.deploy("line", &format!("{SHORT_LINE:500}"));
    let refusal = problem(node.try_deploy("line", &format!("{SHORT_LINE:501}")), 413, "too-large");
    assert!(refusal["detail"].as_str().unwrap().contains("limits.maxFlowFileSize"));
}

#[test]
fn deleting_flows_between_pages_skips_none() {
    let node = Node::start();
    for id in ["a", "b", "c"] {
        node.deploy(id, &SHORT_LINE.replace("line", id).replace("/in", &format!("/{id}")));
    }
    let first = node.get("/api/flows?limit=1");
    assert_eq!((&first["items"][0]["id"], &first["total"]), (&json!("a"), &json!(3)));
    node.api("DELETE", "/api/flows/a").success();
    assert_eq!(node.get(&format!("/api/flows?cursor={}", first["next"].as_str().unwrap()))["items"][0]["id"], "b");
}

#[test]
fn queued_messages_are_listed_deleted_and_sent_to_the_dead_letters() {
    let (node, cloud) = with_backlog(5);
    let queued = node.items(&format!("{MESSAGES}?limit=2"));
    assert_eq!(data(&queued), numbered(1..=5));
    assert_eq!(node.api("DELETE", &format!("{MESSAGES}/{}", queued[2]["id"])).status, 204);
    assert_eq!(node.api("POST", &format!("{MESSAGES}/head/deadletter")).status, 204);
    assert_eq!(data(&node.dead_letters("line")), numbered([1]));
    assert_eq!(node.get(&format!("{MESSAGES}/head")), queued[1]);
    assert_eq!(node.api("DELETE", MESSAGES).success(), json!({ "deleted": 3 }));
    cloud.come_up();
    node.post("/in", &json!({ "n": 6 })).success();
    eventually_eq("what arrived", numbered([6]), || cloud.accepted());
}

#[test]
fn a_slip_never_restores_or_deletes_every_dead_letter() {
    let (node, _cloud) = with_dead_letters(3);
    for body in
        [r#"{"id":[1]}"#, r#"{"ids":null}"#, r#"{"module":null}"#, r#"{"ids":1}"#, r#"{"data":1}"#, "[]", "", "{}{}"]
    {
        problem(Response::to(node.api_request("POST", RESTORE).body(body)), 400, "bad-body");
    }
    problem(node.api_json("POST", &format!("{RESTORE}?ids=1"), &json!({})), 400, "bad-query");
    problem(node.api_json("POST", RESTORE, &json!({ "ids": [1, 99] })), 404, "no-such-dead-letter");
    assert_eq!(node.api_json("POST", RESTORE, &json!({ "ids": [] })).success(), json!({ "restored": 0 }));
    for query in ["id=1", "ids=", "module=", "ids=1&ids=2"] {
        problem(node.api("DELETE", &format!("{LETTERS}?{query}")), 400, "bad-query");
    }
    problem(node.api_json("DELETE", LETTERS, &json!({ "ids": [1] })), 400, "bad-body");
    assert_eq!(node.dead_letters("line").len(), 3);
}

#[test]
fn dead_letters_are_restored_as_they_were_or_edited() {
    let (node, cloud) = with_dead_letters(6);
    assert_eq!(node.get(&format!("{LETTERS}/2"))["message"]["data"], json!({ "n": 2 }));
    assert_eq!(node.api("DELETE", &format!("{LETTERS}?ids=5,6")).success(), json!({ "deleted": 2 }));
    node.api_json("POST", RESTORE, &json!({ "ids": [1], "data": { "n": 10 } })).success();
    node.api_json("POST", RESTORE, &json!({ "ids": [2], "payload": BASE64_STANDARD.encode(r#"{ "n":20 }"#) }))
        .success();
    assert_eq!(node.api_json("POST", RESTORE, &json!({})).success(), json!({ "restored": 2 }));
    eventually_eq("what arrived", numbered([10, 20, 3, 4]), || cloud.accepted());
    assert!(cloud.requests().iter().any(|request| request.text() == r#"{ "n":20 }"#));
}

#[test]
fn an_export_is_imported_whole_or_not_at_all() {
    let (node, _cloud) = with_dead_letters(3);
    let export = node.api("GET", &format!("{LETTERS}/export")).text;
    node.api("DELETE", LETTERS).success();
    let import =
        |text: &str| Response::to(node.api_request("POST", &format!("{LETTERS}/import")).body(text.to_owned()));
    assert_eq!(problem(import(&export[..export.len() - 10]), 400, "bad-line")["line"], 3);
    assert_eq!(node.dead_letters("line").len(), 0);
    assert_eq!(import(&export).success(), json!({ "imported": 3 }));
    assert_eq!(data(&node.dead_letters("line")), numbered(1..=3));
}

#[test]
fn the_log_is_filtered_and_followed_by_its_cursor() {
    let node = Node::with_flow(SHORT_LINE);
    let page = |query: &str| node.get(&format!("/api/logs?flow=line&module=out{query}"));
    node.post("/in", &json!("first")).success();
    let next =
        eventually("the line is served", || Some(page("")).filter(|it| it.to_string().contains("first")))["next"]
            .clone();
    node.post("/in", &json!("second")).success();
    let query = format!("&cursor={}", next.as_str().unwrap());
    let later = eventually("the next is served", || Some(page(&query).to_string()).filter(|it| it.contains("second")));
    assert!(!later.contains("first"));
    assert_eq!(page("&level=error")["total"], 0);
}

#[test]
fn the_node_describes_itself_and_its_modules() {
    let node = Node::setup().args(&["--name", "press-7"]).start();
    let described = node.get("/api/node");
    assert_eq!((&described["name"], &described["status"]), (&json!("press-7"), &json!("Ok")));
    assert_eq!(described["addresses"]["http"].as_str(), node.endpoint("http"));
    assert!(described["disk"]["room"].as_u64().unwrap() > 0);
    let catalog = node.items("/api/catalog");
    let source = catalog.iter().find(|it| it["type"] == "http-in").unwrap();
    assert_eq!(source["kind"], "source");
    assert!(source["schema"]["properties"]["path"].is_object());
}

#[test]
fn an_mqtt_session_is_listed_and_deleted_whatever_its_client_id() {
    let node = Node::start();
    let mut panel = Mqtt3::connect_lasting(node.mqtt(), "hall/2 %+ä");
    panel.subscribe("alarms", 1);
    panel.disconnect();
    Mqtt3::connect(node.mqtt(), "plc").publish("alarms", "hot", 1);
    let session = || node.items("/api/mqtt/sessions?limit=1").into_iter().find(|it| it["clientId"] == "hall/2 %+ä");
    assert_eq!(session().unwrap()["queued"], 1);
    assert!(node.api("GET", "/metrics").text.contains("\nmillrace_mqtt_received_bytes_total "));
    let delete = || node.api("DELETE", "/api/mqtt/sessions/hall%2F2%20%25+%C3%A4");
    assert_eq!(delete().status, 204);
    assert_eq!(session(), None);
    problem(delete(), 404, "no-such-session");
}

#[test]
fn metrics_give_counts_backlog_and_latency() {
    let (node, cloud) = with_backlog(3);
    let value = |series: &str| -> f64 {
        let page = node.api("GET", "/metrics").text;
        let found = page.lines().find_map(|line| line.strip_prefix(&format!("millrace_{series} ")));
        found.unwrap_or_else(|| panic!("no {series} in {page}")).parse().unwrap()
    };
    let of_cloud = |name: &str| value(&format!(r#"module_{name}{{flow="line",module="cloud"}}"#));
    assert_eq!(["received_total", "queued", "status"].map(of_cloud), [3.0, 3.0, 1.0]);
    assert!(of_cloud("backlog_bytes") > 0.0 && of_cloud("backlog_age_seconds") > 0.0 && value("disk_used_bytes") > 0.0);
    assert_eq!(["http_received_messages_total", "http_received_bytes_total"].map(value), [3.0, 25.0]);
    let _idle = std::net::TcpStream::connect(node.address("http")).unwrap();
    eventually_eq("the number of connections", 1.0, || value("http_connections"));
    cloud.come_up();
    eventually_eq("the counts", [3.0, 0.0, 3.0], || {
        ["completed_total", "queued", "latency_seconds_count"].map(of_cloud)
    });
    assert_eq!(value(r#"module_latency_seconds_bucket{le="+Inf",flow="line",module="cloud"}"#), 3.0);
}

#[test]
fn the_manual_lists_every_route_and_every_code() {
    let (node, manual) = (Node::start(), include_str!("../../docs/api.md"));
    for (method, path) in routes(&node) {
        let short =
            path.replace("/api/flows/{flow}/modules/{module}/", "MODULE/").replace("/api/flows/{flow}/", "FLOW/");
        assert!(manual.contains(&format!("`{method} {short}`")), "{method} {short}");
    }
    for code in millrace::api::Code::ALL {
        let row = manual.lines().find(|row| row.starts_with("| ") && row.contains(&format!("`{}`", code.as_str())));
        assert!(row.is_some_and(|row| row.starts_with(&format!("| {}", code.status().as_u16()))), "{code:?}");
    }
}

#[test]
fn every_reference_in_the_openapi_document_resolves() {
    let document = Node::start().get("/api/openapi.json");
    let text = document.to_string();
    let references: Vec<_> = text.split("\"$ref\":\"#").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert!(references.contains(&"/components/schemas/ModuleView"));
    for reference in references {
        assert!(document.pointer(reference).is_some(), "{reference}");
    }
}
