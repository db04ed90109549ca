//! The commands.

use std::fs;
use std::process::Stdio;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::api::{SHORT_LINE, line, numbered, with_backlog, with_dead_letters};
use crate::harness::*;

#[track_caller]
fn assert_says(output: &str, parts: &[&str]) {
    for part in parts {
        assert!(output.contains(part), "no {part:?} in:\n{output}");
    }
}

/// A command with no `--url` and no token, by the node's user, in `folder` below the node's own.
fn unaided(node: &Node, folder: &str, args: &[&str]) -> Finished {
    let folder = node.folder().join(folder);
    fs::create_dir_all(&folder).unwrap();
    run(millrace(node.folder()).current_dir(folder).args(args))
}

#[test]
fn validate_reports_every_fault_of_every_file_at_once() {
    let faulty = SHORT_LINE.replace("type: log", "type: lgo").replace("path:", "pth:");
    let setup =
        Node::setup().file("flows/a.yaml", SHORT_LINE).file("flows/b.yaml", SHORT_LINE).file("flows/c.yaml", faulty);
    let validate = |args: &[&str]| run(millrace(setup.folder()).arg("validate").args(args));
    let faults = validate(&["missing.yaml", "flows"]).failure(1);
    assert_says(
        &faults,
        &["missing.yaml", "b.yaml: id: flows/a.yaml has the id line", "c.yaml:3:", "c.yaml:4:", "`log`"],
    );
    assert_eq!(validate(&["flows/a.yaml", "./flows/a.yaml"]).success(), "flows/a.yaml: valid\n");
    let report: Value = serde_json::from_str(&validate(&["--json", "flows"]).stdout).unwrap();
    assert_eq!(
        report["items"].as_array().unwrap().iter().map(|it| &it["valid"]).collect::<Vec<_>>(),
        [true, false, false]
    );
}

#[test]
fn wrong_usage_has_status_2_and_destroys_nothing() {
    let (node, _cloud) = with_dead_letters(2);
    for words in [
        "frobnicate",
        "run --NodeConfiguration:Name",
        "messages delete line.cloud",
        "messages list line",
        "deadletters delete line",
        "deadletters delete line 1 --all",
        "deadletters restore line",
        "deadletters restore line 1 2 --edit 5",
        "deadletters restore line 1 --edit {",
        "deadletters import data",
        "flows delete ../line",
        "flows --url gateway:9191",
    ] {
        assert_says(&node.cli(&words.split(' ').collect::<Vec<_>>()).failure(2), &["error"]);
    }
    assert_eq!(node.dead_letters("line").len(), 2);
}

#[test]
fn a_local_node_and_its_token_are_found_from_any_folder() {
    for setup in [Node::setup(), Node::setup().settings(json!({ "apiToken": "from-the-file" }))] {
        let mut node = setup.flow(SHORT_LINE).start();
        for (folder, args) in [("", &[][..]), ("elsewhere", &[]), ("elsewhere", &["--data", "../data"])] {
            assert_eq!(unaided(&node, folder, &[&["flows", "--json"], args].concat()).json()["total"], 1);
        }
        assert_says(&unaided(&node, "", &["flows", "--data", "other"]).failure(1), &["no node is running"]);
        node.kill();
        assert_says(&unaided(&node, "", &["flows"]).failure(1), &["no node is running", "millrace run"]);
    }
}

#[test]
fn of_several_local_nodes_none_is_guessed() {
    let first = Node::start();
    let second = Node::setup().env("HOME", first.folder().to_str().unwrap()).start();
    let refusal = unaided(&first, "elsewhere", &["flows"]).failure(1);
    assert_says(&refusal, &["--data", first.data().to_str().unwrap(), second.data().to_str().unwrap()]);
}

#[test]
fn the_local_token_goes_to_no_other_address_and_through_no_proxy() {
    let (node, other) = (Node::start(), Destination::up());
    assert_says(&unaided(&node, "", &["flows", "--url", &other.url("")]).failure(1), &["--token"]);
    unaided(&node, "", &["flows", "--url", &node.url("api", "")]).success();
    run(node.command(&["flows"]).env("HTTP_PROXY", other.url("")).env("ALL_PROXY", other.url(""))).success();
    assert_eq!(other.requests().len(), 0);
}

#[test]
fn a_wrong_token_or_address_says_what_to_check() {
    let (node, other) = (Node::start(), Destination::down());
    assert_says(&node.cli(&["flows", "--token", "wrong"]).failure(1), &["not this node's", "MILLRACE_TOKEN"]);
    assert_says(&node.cli(&["flows", "--url", &other.url("")]).failure(1), &["no answer from", "refused"]);
    other.come_up();
    assert_says(&node.cli(&["flows", "--url", &other.url("")]).failure(1), &["check --url"]);
}

#[test]
fn an_api_behind_tls_is_reached_with_its_authority() {
    let certificates = Certificates::generate();
    let tls = json!({ "certificate": certificates.server.certificate, "key": certificates.server.key });
    let node = Node::setup().settings(json!({ "security": { "api": { "tls": tls } } })).trust(&certificates).start();
    assert_says(&node.cli(&["flows"]).failure(1), &["--ca"]);
    assert_says(&node.cli(&["flows", "--ca", &certificates.ca]).success(), &["No flows"]);
}

#[test]
fn deploy_sends_nothing_unless_every_file_is_valid() {
    let node = Node::start();
    node.write("flows/a.yaml", SHORT_LINE);
    let faulty = node.write("flows/b.yaml", "id: other\nmodules: 5\n");
    assert_says(&node.cli(&["deploy", "flows"]).failure(1), &["b.yaml:2:", "nothing was deployed"]);
    assert_eq!(node.get("/api/flows")["total"], 0);
    fs::remove_file(faulty).unwrap();
    assert_says(&node.cli(&["deploy", "flows"]).success(), &["line: version 1 deployed"]);
    assert_eq!(node.cli(&["deploy", "flows", "--json"]).json()["items"][0]["changed"], false);
}

#[test]
fn a_flow_is_managed_from_the_shell() {
    let (node, cloud) = with_backlog(2);
    node.write("short.yaml", SHORT_LINE);
    assert_says(&node.cli(&["flows", "show", "line"]).success(), &["Version", "line.cloud", "http-request", "Warning"]);
    assert_says(&node.cli(&["modules", "stop", "line.cloud"]).success(), &["line.cloud: stopped"]);
    assert_eq!(node.cli(&["modules", "--json"]).json()["items"][1]["state"], "stopped");
    assert_says(&node.cli(&["modules", "start", "line.cloud"]).success(), &["line.cloud: started"]);
    assert_says(&node.cli(&["modules", "show", "line.cloud"]).success(), &["on disk"]);
    for refused in [&["deploy", "short.yaml"][..], &["flows", "delete", "line"]] {
        assert_says(&node.cli(refused).failure(1), &["2 queued messages", "--discard"]);
    }
    node.cli(&["deploy", "short.yaml", "--discard"]).success();
    assert_eq!(node.cli(&["flows", "show", "line", "--text"]).success(), SHORT_LINE);
    assert_eq!(node.cli(&["flows", "versions", "line", "1"]).success(), line(&cloud));
    assert_says(&node.cli(&["flows", "rollback", "line"]).success(), &["version 3 deployed"]);
    assert_eq!(node.cli(&["flows", "versions", "line"]).success().lines().count(), 4);
    assert_says(&node.cli(&["flows", "stop", "line"]).success(), &["line: stopped"]);
    assert_says(&node.cli(&["flows", "start", "line"]).success(), &["line: started"]);
    node.cli(&["flows", "delete", "line"]).success();
    assert_says(&node.cli(&["flows", "show", "line"]).failure(1), &["no flow line", "millrace flows"]);
}

#[test]
fn a_queue_is_read_and_cleared_from_the_shell() {
    let (node, _cloud) = with_backlog(4);
    assert_says(
        &node.cli(&["messages", "list", "line.cloud", "--limit", "2"]).success(),
        &[r#"{"n":2}"#, "2 of 4", "--cursor"],
    );
    node.cli(&["messages", "dead-letter", "line.cloud"]).success();
    node.cli(&["messages", "delete", "line.cloud", "head"]).success();
    assert_says(&node.cli(&["messages", "show", "line.cloud"]).success(), &[r#""n": 3"#]);
    assert_eq!(node.cli(&["messages", "delete", "line.cloud", "--all"]).success(), "Deleted 2 messages\n");
    assert_eq!(node.dead_letters("line").len(), 1);
}

#[test]
fn dead_letters_are_read_edited_and_restored_from_the_shell() {
    let (node, cloud) = with_dead_letters(5);
    assert_says(&node.cli(&["deadletters", "list", "line.cloud"]).success(), &["400", r#"{"n":5}"#]);
    assert_says(&node.cli(&["deadletters", "show", "line", "2"]).success(), &["Reason", r#""n": 2"#]);
    node.write("edit.json", r#"{"n":20}"#);
    node.cli(&["deadletters", "restore", "line", "1", "--edit", r#"{"n":10}"#]).success();
    node.cli(&["deadletters", "restore", "line", "2", "--edit-file", "edit.json"]).success();
    assert_eq!(node.cli(&["deadletters", "delete", "line", "3", "4"]).success(), "Deleted 2 dead letters\n");
    assert_eq!(node.cli(&["deadletters", "restore", "line", "--all", "--json"]).json(), json!({ "restored": 1 }));
    eventually_eq("what arrived", numbered([10, 20, 5]), || cloud.accepted());
}

#[test]
fn an_import_names_each_bad_line_and_keeps_the_rest() {
    let (node, _cloud) = with_dead_letters(6);
    let mut lines: Vec<_> = node.cli(&["deadletters", "export", "line"]).success().lines().map(str::to_owned).collect();
    node.cli(&["deadletters", "delete", "line", "--all"]).success();
    lines[1].truncate(50);
    lines[2] = lines[2].replace(r#""record":""#, r#""record":"!"#);
    lines[4] = lines[4].replace(r#""module":"cloud""#, r#""module":"gone""#);
    node.write("saved.ndjson", format!("\u{feff}{}\r\n\r\n", lines.join("\r\n")));
    let report = node.cli(&["deadletters", "import", "saved.ndjson"]).failure(1);
    assert_says(
        &report,
        &["saved.ndjson:2: the line is cut short", "saved.ndjson:3:", "saved.ndjson:5:", "--into", "Imported 3"],
    );
    let mut again = Running::start_with_input(
        &mut node.command(&["deadletters", "import", "-", "--into", "line.cloud"]),
        &lines[4],
    );
    again.finish().success();
    let data: Vec<_> = node.dead_letters("line").iter().map(|letter| letter["message"]["data"].clone()).collect();
    assert_eq!(data, numbered([1, 4, 6, 5]));
}

#[test]
fn many_batches_of_dead_letters_go_in_and_come_out_in_order() {
    let (node, _cloud) = with_dead_letters(7);
    let seven = node.cli(&["deadletters", "export", "line"]).success();
    assert!(fs::metadata(node.write("many.ndjson", seven.repeat(1000))).unwrap().len() > 2 << 20);
    assert_eq!(
        node.cli(&["deadletters", "import", "many.ndjson", "--json"]).json(),
        json!({ "imported": 7000, "skipped": 0 })
    );
    let export = ["deadletters", "export", "line", "--output", "all.ndjson"];
    assert_says(&node.cli(&export).success(), &["7007"]);
    assert_says(&node.cli(&export).failure(1), &["all.ndjson", "exists"]);
    let all = fs::read_to_string(node.folder().join("all.ndjson")).unwrap();
    let data = all.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["message"]["data"].take());
    assert!(data.eq(numbered((1..=7).cycle().take(7007))));
}

#[test]
fn text_from_a_message_cannot_drive_the_terminal() {
    let text = "\u{1b}[2J\u{9b}31m\u{202e}\u{7f}\r";
    let cloud = Destination::answering(move |_| Answer::status(400).body(text));
    let node = Node::with_flow(&line(&cloud));
    node.post("/in", &json!({ text: text })).success();
    node.wait_for_dead_letters("line", 1);
    for words in ["deadletters list line", "deadletters show line 1", "deadletters export line", "status", "logs"] {
        let output = node.cli(&words.split(' ').collect::<Vec<_>>()).success();
        assert!(!output.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\u{7f}', '\r']), "{words}: {output:?}");
    }
    let listed = node.cli(&["deadletters", "list", "line", "--json"]);
    assert!(listed.stdout.is_ascii());
    assert_eq!(listed.json()["items"][0]["message"]["data"], json!({ text: text }));
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let node = Node::with_flow(SHORT_LINE);
    for args in [&["schema"][..], &["completions", "bash"], &["flows"], &["status", "--watch"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ended = node.command(args).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((ended.status.code(), String::from_utf8(ended.stderr).unwrap().as_str()), (Some(0), ""), "{args:?}");
    }
}

#[test]
fn status_names_the_stuck_module_first_and_watches_it_drain() {
    let (node, cloud) = with_backlog(3);
    let (screen, module) = (node.cli(&["status"]).success(), node.module("line", "cloud"));
    assert!(screen.starts_with("Needs attention:\n  Warning  line.cloud, since "), "{screen}");
    assert_says(&screen, &["3 queued, the oldest for", module["reason"].as_str().unwrap(), "Disk"]);
    assert_eq!(node.cli(&["status", "--json"]).json()["attention"][0]["subject"], "line.cloud");
    let watch = Running::start(&mut node.command(&["status", "--watch"]));
    cloud.come_up();
    eventually("the watch shows a quiet node", || {
        ["Nothing needs attention", "3 (0/s)"].iter().all(|it| watch.stdout().contains(it))
    });
}

#[test]
fn status_names_a_full_mqtt_session() {
    let node = Node::setup().settings(json!({ "limits": { "mqttMaxSessionSize": "2KB" } })).start();
    let mut panel = Mqtt3::connect_lasting(node.mqtt(), "panel");
    panel.subscribe("alarms", 1);
    panel.disconnect();
    let mut plc = Mqtt3::connect(node.mqtt(), "plc");
    for _ in 0..5 {
        plc.start_publish(Message::new("alarms", [b'x'; 1000], 1)).unwrap();
    }
    eventually_eq("the node's status", "Warning", || node.get("/api/node")["status"].clone());
    assert_says(&node.cli(&["status"]).success(), &["the MQTT session panel", "publishers wait"]);
}

#[test]
fn a_followed_log_shows_each_line_once_across_a_restart() {
    let mut node = Node::with_flow(SHORT_LINE);
    let follow = Running::start(&mut node.command(&["logs", "line.out", "--follow"]));
    for word in ["before", "after"] {
        node.post("/in", &json!(word)).success();
        eventually("the line is shown", || follow.stdout().contains(word));
        node.restart();
    }
    assert_eq!(follow.stdout().matches("before").count(), 1);
    assert_eq!(node.cli(&["logs", "line", "--level", "error", "--json"]).json()["items"], json!([]));
}

#[test]
fn a_hashed_password_lets_its_user_in() {
    let folder = TempDir::new().unwrap();
    let hash = |input: &str| Running::start_with_input(millrace(folder.path()).arg("hash-password"), input).finish();
    hash("\n").failure(2);
    let user = json!({ "name": "plc", "passwordHash": hash("open sesame\r\n").success().trim() });
    let node = Node::setup().settings(json!({ "security": { "http": { "users": [user] } } })).flow(SHORT_LINE).start();
    let post =
        |password| Response::to(node.ingest_request("POST", "/in").basic_auth("plc", Some(password)).json(&1)).status;
    assert_eq!([post("open"), post("open sesame")], [401, 200]);
}

#[test]
fn the_schema_and_the_completions_need_no_node() {
    let folder = TempDir::new().unwrap();
    assert_eq!(run(millrace(folder.path()).arg("schema")).json()["required"], json!(["id", "modules"]));
    assert_says(&run(millrace(folder.path()).args(["completions", "bash"])).success(), &["deadletters", "--discard"]);
}
