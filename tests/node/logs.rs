//! The log on standard error, in files and through the API.

use std::fs;

use serde_json::{Value, json};

use crate::harness::*;

const SHOWING: &str = "
id: line
modules:
  web: { type: http-in, path: /readings, split: true }
  show: { type: log, from: web, name: Hall display }
";

/// Each file's name and text, oldest first.
fn log_files(node: &Node) -> Vec<(String, String)> {
    let read = |file: fs::DirEntry| (file.file_name().into_string().unwrap(), fs::read_to_string(file.path()).unwrap());
    let mut files: Vec<_> = fs::read_dir(node.data().join("logs")).unwrap().map(Result::unwrap).map(read).collect();
    files.sort();
    files
}

fn lines(node: &Node, query: &str) -> Vec<Value> {
    node.get(&format!("/api/logs?{query}"))["items"].as_array().unwrap().clone()
}

#[test]
fn a_line_carries_local_time_and_the_modules_name_to_all_three_places() {
    let mut node = Node::setup().flow(SHOWING).env("TZ", "XXX-5:30").start();
    node.post("/readings", &json!({ "lot": "first-lot" })).success();
    node.wait_for_log("first-lot");
    let entry = lines(&node, "flow=line&module=show").pop().unwrap();
    let (time, message) = (entry["time"].as_str().unwrap(), entry["message"].as_str().unwrap());
    assert!(time.ends_with("+05:30") && message.contains("first-lot"), "{entry}");
    assert_eq!(lines(&node, "flow=other"), [] as [Value; 0]);

    node.stop();
    let line = format!("{time} INFO  [line/Hall display] {message}\n");
    assert!(node.log().contains(&line));
    let name = format!("log{}.log", time[..10].replace('-', ""));
    assert!(log_files(&node).iter().any(|file| file.0 == name && file.1.contains(&line)));
}

#[test]
fn files_roll_at_their_size_and_the_last_line_is_written_before_a_stop() {
    let mut node =
        Node::setup().flow(SHOWING).settings(json!({ "logging": { "maxFileSize": "2KB", "maxFiles": 3 } })).start();
    node.post("/readings", &(0..300).map(|number| format!("reading-{number}")).collect()).success();
    node.stop();
    let files = log_files(&node);
    assert_eq!(files.len(), 3);
    assert!(
        files.iter().all(|(name, text)| name.contains("_0") && text.len() <= 2000 && text.ends_with('\n')),
        "{files:?}"
    );
    assert!(files.iter().any(|(_, text)| text.contains("reading-299")));
}

#[test]
fn a_payload_cannot_forge_a_line() {
    let node = Node::with_flow(SHOWING);
    let forged = "2027-01-02T10:00:00.000+01:00 ERROR forged";
    node.post_bytes("/readings", "text/plain", format!("\x1b[2J\n{forged}")).success();
    node.wait_for_log(forged);
    assert!(!node.log().contains(&format!("\n{forged}")) && !node.log().contains('\x1b'));
}

#[test]
fn a_failing_module_cannot_flood_the_log() {
    let flow = "
id: line
modules:
  web: { type: http-in, path: /readings, split: true }
  hot: { type: filter, from: web, when: data.absent > 1 }
  show: { type: log, from: hot }
";
    let mut node = Node::with_flow(flow);
    for number in 0..100 {
        node.post("/readings", &json!([{ "n": number }, { "n": number }])).success();
    }
    node.wait_for_counts("line", "hot", |counts| counts.dead_lettered == 200);
    node.stop();
    let log = node.log();
    assert!((1..=42).contains(&log.matches("[line/hot]").count()), "{log}");
    assert!(log.contains("absent") && log.contains("were suppressed"), "{log}");
}

#[test]
fn flows_run_when_the_log_files_cannot_be_written() {
    let node = Node::setup().file("data/logs", "a file in the folder's place").flow(SHOWING).start();
    node.post("/readings", &json!("still-shown")).success();
    node.wait_for_log("still-shown");
    node.wait_for_log("cannot write the log files");
    assert_eq!(node.log().matches("cannot write the log files").count(), 1);
}
