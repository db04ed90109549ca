//! `http-in` and `reply`: what a caller is told, and what enters the flow.

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Answer, Destination, Node, Response, eventually};

/// From `/in` to `cloud`. The settings are added to the source and to the action.
fn forwarding(cloud: &Destination, source: &str, action: &str) -> String {
    let url = cloud.url("/");
    format!(
        "id: f\nmodules:
  in: {{ type: http-in, path: /in, {source} }}
  out: {{ type: http-request, from: in, url: '{url}', {action} }}"
    )
}

/// Answers any path with the value of `expression`.
fn showing(expression: &str) -> Node {
    Node::with_flow(&format!(
        "id: f\nmodules:
  in: {{ type: http-in, path: '#', methods: [GET, POST], reply: true }}
  show: {{ type: map, from: in, set: {{ data: \"{{'shown': {expression}}}\" }} }}
  answer: {{ type: reply, from: show }}"
    ))
}

#[track_caller]
fn assert_problem(response: &Response, status: u16, code: &str, detail: &str) {
    assert_eq!((response.status, &response.json["code"]), (status, &json!(code)), "{}", response.text);
    assert_eq!(response.header("content-type"), Some("application/problem+json"));
    assert!(response.json["detail"].as_str().unwrap().contains(detail), "{}", response.text);
}

#[test]
fn the_body_is_read_by_its_content_type() {
    let node = showing("data");
    let form = "application/x-www-form-urlencoded";
    for (content_type, body, data) in [
        ("application/json; charset=UTF-8", r#"{"a": 1}"#, json!({ "a": 1 })),
        (form, r#"{"a": 1}"#, json!({ "a": 1 })),
        (form, "a=1&b=x+y", json!({ "a": "1", "b": "x y" })),
        ("text/plain", "{warm", json!("{warm")),
        ("application/x-ndjson", "1\r\n\r\n2", json!([1, 2])),
        ("text/csv", "\u{feff}lot;temp\r\n007;21,5\r\n", json!([{ "lot": "007", "temp": "21,5" }])),
        ("image/png", "abc", json!("YWJj")),
    ] {
        assert_eq!(node.post_bytes("/", content_type, body).success()["shown"], data, "{content_type}");
    }
    assert_eq!(Response::to(node.ingest_request("GET", "/")).success(), json!({ "shown": null }));
}

#[test]
fn a_bad_request_is_told_why_and_nothing_of_it_enters_the_flow() {
    let cloud = Destination::up();
    let node = Node::with_flow(&forwarding(&cloud, "methods: [POST, PUT], split: true", ""));
    let malformed = |content_type, body: &str, place| {
        assert_problem(&node.post_bytes("/in", content_type, body), 400, "malformed-body", place);
    };
    malformed("application/json", "{\n  \"a\": oops}", "line 2 column 8");
    malformed("application/json", "", "line 1");
    malformed("application/x-ndjson", "1\n2\n{]", "line 3 column 2");
    malformed("text/csv", "a,b\n1,2\n3\n4,5", "line 3");
    assert_problem(&node.post("/other", &json!(1)), 404, "no-route", "/other");
    let get = Response::to(node.ingest_request("GET", "/in"));
    assert_problem(&get, 405, "method-not-allowed", "POST, PUT");
    assert_eq!(get.header("allow"), Some("POST, PUT"));
    let packed = Response::to(node.ingest_request("POST", "/in").header("content-encoding", "gzip").body("1"));
    assert_problem(&packed, 415, "unsupported-encoding", "gzip");

    node.post_bytes("/in", "application/json", "{ \"as\" :  1.50 }").success();
    assert_eq!(cloud.wait_for(1)[0].text(), "{ \"as\" :  1.50 }");
    assert_eq!(node.counts("f", "out").received, 1);
}

#[test]
fn meta_describes_each_request_of_a_connection_and_holds_no_credential() {
    let node = showing("meta");
    // The harness's own client never reuses a connection.
    let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    for (path, device) in [("press%204", "a"), ("press%204", "a"), ("press%204", "b"), ("oven", "b")] {
        let request = client.post(node.url("http", &format!("/{path}?lot=007&access_token=hush")));
        let request = request.header("X-Device", device).header("X-API-Key", "hush").header("Cookie", "id=hush");
        let response = Response::to(request.bearer_auth("hush").json(&1));
        assert!(!response.text.contains("hush"), "{}", response.text);
        let meta = &response.success()["shown"];
        assert_eq!((&meta["method"], &meta["query"]), (&json!("POST"), &json!({ "lot": "007" })));
        assert_eq!(meta["path"], format!("/{}", path.replace("%20", " ")));
        assert_eq!(meta["headers"]["x-device"], device);
    }
}

#[test]
fn a_split_request_is_answered_once_every_item_is_safe() {
    let cloud = Destination::down();
    let mut node = Node::with_flow(&forwarding(&cloud, "split: true", ""));
    let items: Vec<Value> = (0..700).map(|n| json!({ "n": n })).collect();
    node.post("/in", &json!([])).success();
    node.post("/in", &json!(items)).success();
    node.kill();
    cloud.come_up();
    node.restart();
    let requests = cloud.wait_for(items.len());
    assert_eq!(cloud.accepted(), items);
    assert_ne!(requests[0].header("idempotency-key"), requests[1].header("idempotency-key"));
}

#[test]
fn a_request_that_times_out_before_it_enters_the_flow_never_enters_it() {
    let cloud = Destination::down();
    let (source, action) = ("timeout: 200ms", "persistent: false, queue: { size: 1 }");
    let node = Node::with_flow(&forwarding(&cloud, source, action));
    let mut sent = 0;
    eventually("the flow pushes back", || {
        sent += 1;
        let response = node.post("/in", &json!(sent));
        assert_problem(&response, 503, "busy", "f.in");
        assert_eq!(response.header("retry-after"), Some("1"));
        response.text.contains("Nothing was taken")
    });
    cloud.come_up();
    eventually("the flow takes messages again", || node.post("/in", &json!("last")).status == 200);
    assert!(!cloud.accepted().contains(&json!(sent)));
}

#[test]
fn a_stopped_flow_answers_503_and_a_deleted_one_404() {
    let cloud = Destination::up();
    let node = Node::with_flow(&forwarding(&cloud, "", ""));
    node.api("POST", "/api/flows/f/stop").success();
    assert_problem(&node.post("/in", &json!(1)), 503, "stopped", "Nothing was taken");
    node.api("POST", "/api/flows/f/start").success();
    node.post("/in", &json!(2)).success();
    assert_eq!(cloud.wait_for(1)[0].json(), 2);
    node.api("DELETE", "/api/flows/f?discard=true").success();
    assert_eq!(node.post("/in", &json!(3)).status, 404);
}

#[test]
fn a_redeploy_under_load_refuses_no_request() {
    let cloud = Destination::down();
    let node = Node::with_flow(&forwarding(&cloud, "", ""));
    let deploying = AtomicBool::new(true);
    let send = || (0..).take_while(|_| deploying.load(Relaxed)).map(|n| node.post("/in", &json!(n)).status).collect();
    let statuses: Vec<u16> = thread::scope(|scope| {
        let senders = [(); 4].map(|()| scope.spawn::<_, Vec<u16>>(send));
        let deploys = scope.spawn(|| {
            for version in 1..=10 {
                let before = node.counts("f", "out").received;
                node.wait_for_counts("f", "out", |counts| counts.received > before);
                node.deploy("f", &forwarding(&cloud, &format!("timeout: {version}m"), ""));
            }
        });
        let deployed = deploys.join();
        deploying.store(false, Relaxed);
        deployed.unwrap();
        senders.into_iter().flat_map(|sender| sender.join().unwrap()).collect()
    });
    assert_eq!(statuses.iter().find(|status| **status != 200), None);
    assert!(node.counts("f", "out").queued >= statuses.len() as u64);
}

#[test]
fn a_second_flow_cannot_take_the_same_path_and_method() {
    let flow = |id, path| {
        format!(
            "id: {id}\nmodules:
  in: {{ type: http-in, path: {path} }}
  end: {{ type: filter, from: in, when: 'false' }}"
        )
    };
    let node = Node::with_flow(&flow("any", "/line/+"));
    let refusal = node.try_deploy("same", &flow("same", "/line/+"));
    assert!(refusal.status >= 400 && refusal.text.contains("already belongs to any.in"), "{}", refusal.text);
    node.deploy("oven", &flow("oven", "/line/oven"));
    for path in ["/line/oven", "/line/press", "/line/saw"] {
        node.post(path, &json!(1)).success();
    }
    assert_eq!((node.counts("oven", "end").received, node.counts("any", "end").received), (1, 2));
}

#[test]
fn a_client_that_sends_and_hangs_up_still_has_its_message_taken() {
    let cloud = Destination::up();
    let node = Node::with_flow(&forwarding(&cloud, "", ""));
    let request = b"POST /in HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n42";
    TcpStream::connect(node.address("http")).unwrap().write_all(request).unwrap();
    assert_eq!(cloud.wait_for(1)[0].json(), 42);
}

#[test]
fn the_caller_gets_the_reply_or_the_failure_or_its_own_message() {
    let node = Node::with_flow(
        "id: f\nmodules:
  in: { type: http-in, path: /in, reply: true }
  hot: { type: filter, from: in, when: data.temp > 50 }
  answer: { type: reply, from: hot, status: 201, headers: { Location: '/lots/{{ data.lot }}' } }",
    );
    let created = node.post("/in", &json!({ "temp": 70, "lot": 7 }));
    assert_eq!((created.status, created.header("location")), (201, Some("/lots/7")));
    assert_eq!(created.header("content-type"), Some("application/json"));
    assert_eq!(node.post("/in", &json!({ "temp": 20 })).success(), json!({ "temp": 20 }));
    assert_problem(&node.post("/in", &json!({})), 500, "flow-failed", "data.temp");
    assert_problem(&node.post("/in", &json!({ "temp": 70, "lot": "7\r\nX: y" })), 500, "flow-failed", "control");
    assert_eq!(node.counts("f", "hot").failed, 1);
    assert!(node.dead_letters("f").is_empty());
}

#[test]
fn a_failed_port_can_give_the_caller_an_answer_of_its_own() {
    let node = Node::with_flow(
        "id: f\nmodules:
  in: { type: http-in, path: /in, reply: true }
  hot: { type: filter, from: in, when: data.temp > 50 }
  refuse: { type: reply, from: hot.failed, status: 422 }",
    );
    let refused = node.post("/in", &json!({ "tmp": 1 }));
    assert_eq!((refused.status, refused.json), (422, json!({ "tmp": 1 })));
}

#[test]
fn a_message_whose_caller_timed_out_or_left_is_not_attempted_again() {
    let cloud = Destination::answering(|_| Answer::status(503));
    let node = Node::with_flow(&forwarding(&cloud, "reply: true, timeout: 1s", ""));
    assert_problem(&node.post("/in", &json!("timed out")), 504, "no-reply", "f.in");
    node.wait_for_counts("f", "out", |counts| counts.dropped == 1);
    node.deploy("f", &forwarding(&cloud, "reply: true, timeout: 10m", ""));
    let impatient = node.ingest_request("POST", "/in").json("left").timeout(Duration::from_millis(500));
    assert!(Response::try_to(impatient).unwrap_err().is_timeout());
    node.wait_for_counts("f", "out", |counts| counts.dropped == 2);

    cloud.answer(|_| Answer::ok());
    node.post("/in", &json!("stayed")).success();
    assert_eq!(cloud.accepted(), ["stayed"]);
}
