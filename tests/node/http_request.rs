//! `http-request`: what it sends, and what it makes of each answer.

use std::net::TcpListener;
use std::time::Duration;

use serde_json::json;

use crate::harness::{Answer, Certificates, Destination, Node, eventually, free_address};

/// From `/in` to `url`, with these settings added to the action.
pub fn calling(url: &str, settings: &str) -> String {
    format!(
        "id: f\nmodules:
  in: {{ type: http-in, path: /in }}
  out: {{ type: http-request, from: in, url: '{url}', retry: {{ max: 1, delay: 10ms }}, {settings} }}"
    )
}

/// Waits until the action is held up for a reason that has these words, and returns the reason.
#[track_caller]
pub fn wait_until_held_up(node: &Node, words: &str) -> String {
    eventually(&format!("the action is held up by {words:?}"), || {
        let module = node.module("f", "out");
        let reason = module["reason"].as_str().unwrap_or_default().to_owned();
        if module["status"] == "Warning" && reason.contains(words) { Ok(reason) } else { Err(module) }
    })
}

fn reasons(node: &Node, count: usize) -> Vec<String> {
    node.wait_for_dead_letters("f", count).iter().map(|letter| letter["reason"].as_str().unwrap().into()).collect()
}

#[test]
fn it_sends_the_payload_as_it_arrived_with_values_escaped_in_the_url() {
    let cloud = Destination::up();
    let url = cloud.url("/lots/{{ meta.query.lot }}?v=1").replace("://", "://plc:p%40ss@");
    let node = Node::with_flow(&calling(&url, "method: PUT, headers: { X-Lot: '{{ meta.query.lot }}' }"));
    node.post_bytes("/in?lot=a/b%3Fc", "text/csv", "lot;temp\r\n007;21,5").success();
    let request = &cloud.wait_for(1)[0];
    assert_eq!((&*request.method, &*request.path), ("PUT", "/lots/a%2Fb%3Fc?v=1"));
    assert_eq!(request.text(), "lot;temp\r\n007;21,5");
    assert_eq!(request.header("content-type"), Some("text/csv; charset=utf-8"));
    assert_eq!(request.header("authorization"), Some("Basic cGxjOnBAc3M="));
    assert_eq!(request.header("x-lot"), Some("a/b?c"));
}

#[test]
fn statuses_decide_how_often_a_message_is_tried() {
    let cloud = Destination::answering(|request| Answer::status(request.text().parse().unwrap()).body("no\nsuch lot"));
    let node = Node::with_flow(&calling(&cloud.url("/"), "statuses: { success: [409], permanent: [503] }"));
    for status in [400, 500, 408, 409, 503, 201] {
        node.post("/in", &json!(status)).success();
    }
    node.wait_for_counts("f", "out", |counts| counts.completed == 2);
    let requests = cloud.requests();
    assert!(requests.iter().map(|request| request.status).eq([400, 500, 500, 408, 408, 409, 503, 201]));
    assert_eq!(requests[1].header("idempotency-key"), requests[2].header("idempotency-key"));
    assert_ne!(requests[2].header("idempotency-key"), requests[3].header("idempotency-key"));
    assert_eq!(reasons(&node, 4)[0], format!("{} answered 400 Bad Request: no such lot", cloud.url("")));
}

#[test]
fn a_lost_connection_or_a_busy_server_spends_no_retry_and_retry_after_is_obeyed() {
    let cloud = Destination::answering(|request| match request.index {
        0 => Answer::status(429).header("Retry-After", "2"),
        1 => Answer::hang_up(),
        2 => Answer::status(401),
        _ => Answer::ok(),
    });
    let node = Node::with_flow(&calling(&cloud.url("/"), ""));
    node.post("/in", &json!(1)).success();
    node.wait_for_counts("f", "out", |counts| counts.completed == 1);
    let requests = cloud.requests();
    assert!(requests[1].at - requests[0].at >= Duration::from_secs(2));
}

#[test]
fn no_answer_in_time_spends_a_retry() {
    let cloud = Destination::answering(|_| Answer::ok().after(Duration::from_secs(5)));
    let node = Node::with_flow(&calling(&cloud.url("/"), "timeout: 500ms"));
    node.post("/in", &json!(1)).success();
    assert!(reasons(&node, 1)[0].ends_with("did not answer within 500ms"));
    assert_eq!(cloud.wait_for(2).len(), 2);
}

#[test]
fn a_connection_that_is_never_made_in_time_spends_no_retry() {
    // The kernel accepts, and nobody answers the TLS handshake.
    let mute = TcpListener::bind(free_address()).unwrap();
    mute.set_nonblocking(true).unwrap();
    let node = Node::with_flow(&calling(&format!("https://{}/", mute.local_addr().unwrap()), "timeout: 500ms"));
    node.post("/in", &json!(1)).success();
    assert!(wait_until_held_up(&node, "timed out").contains("cannot connect to"));
    let _attempts = [(); 3].map(|()| eventually("the node tries again", || mute.accept()));
    assert_eq!(node.counts("f", "out").queued, 1);
}

#[test]
fn an_untrusted_certificate_holds_the_message_until_its_authority_is_named() {
    let (certificates, others) = (Certificates::generate(), Certificates::generate());
    let cloud = Destination::https(certificates.server_config());
    let trusting = |authority: &str| calling(&cloud.url("/"), &format!("tls: {{ ca: '{authority}' }}"));
    let mut node = Node::with_flow(&trusting(&others.ca));
    node.post("/in", &json!(1)).success();
    wait_until_held_up(&node, "certificate");
    node.restart_with(|setup| setup.flow(&trusting(&certificates.ca)));
    assert_eq!(cloud.wait_for(1)[0].json(), 1);
}

#[test]
fn a_reason_shows_the_cause_but_nothing_private_of_the_url() {
    let cloud = Destination::down();
    let url = cloud.url("/hooks/private-path?key=private-key").replace("://", "://plc:private-password@");
    let flow = calling(&url, "headers: { X-Key: '${env:KEY}' }");
    let node = Node::setup().flow(&flow).env("KEY", "private-header").start();
    node.post("/in", &json!(1)).success();
    let mut told = wait_until_held_up(&node, "Connection refused");
    cloud.answer(|request| Answer::status(404).body(format!("No {} for {:?}", request.path, request.header("x-key"))));
    cloud.come_up();
    told += &reasons(&node, 1)[0];
    assert!(told.contains("404 Not Found: No ") && !told.contains("private"), "{told}");
    assert!(!node.log().contains("private-"));
}

#[test]
fn a_redirect_is_followed_only_if_it_repeats_the_post_on_the_same_server() {
    let elsewhere = Destination::up();
    let foreign = elsewhere.url("/new");
    let cloud = Destination::answering(move |request| match (&*request.path, request.json().as_str()) {
        ("/new", _) => Answer::ok(),
        (_, Some("kept")) => Answer::status(308).header("Location", "/new"),
        (_, Some("made a GET")) => Answer::status(302).header("Location", "/new"),
        (_, Some("foreign")) => Answer::status(307).header("Location", &foreign),
        _ => Answer::status(307).header("Location", "/old"),
    });
    let node = Node::with_flow(&calling(&cloud.url("/old"), "headers: { X-Key: hush }"));
    for case in ["kept", "made a GET", "foreign", "endless"] {
        node.post("/in", &json!(case)).success();
    }
    assert!(reasons(&node, 3).iter().all(|reason| reason.contains("not followed")));
    assert_eq!(cloud.accepted(), ["kept"]);
    assert!(elsewhere.requests().is_empty());
}

fn with_small_messages(flow: &str) -> Node {
    Node::setup().flow(flow).settings(json!({ "limits": { "maxMessageSize": "50KB" } })).start()
}

/// Answers with a JSON string of the length that the request asks for, or else with broken JSON.
fn talker() -> Destination {
    Destination::answering(|request| match request.json()["length"].as_u64() {
        Some(length) => Answer::ok().json(&json!("x".repeat(length as usize - 2))),
        None => Answer::ok().header("Content-Type", "application/json").body("{oops"),
    })
}

#[test]
fn a_response_that_nobody_needs_cannot_fail_the_message() {
    let cloud = talker();
    let node = with_small_messages(&calling(&cloud.url("/"), ""));
    node.post("/in", &json!({ "length": 5_000_000 })).success();
    node.post("/in", &json!({})).success();
    node.wait_for_counts("f", "out", |counts| counts.completed == 2);
    assert_eq!(cloud.requests().len(), 2);
}

#[test]
fn target_gets_the_response_up_to_the_limit() {
    let cloud = talker();
    let flow = calling(&cloud.url("/"), "target: data.answer").replace("path: /in", "path: /in, reply: true");
    let node = with_small_messages(&format!("{flow}\n  answer: {{ type: reply, from: out }}"));
    let largest = node.post("/in", &json!({ "length": 50_000 })).success();
    assert_eq!(largest, json!({ "length": 50_000, "answer": "x".repeat(49_998) }));
    assert!(node.post("/in", &json!({ "length": 5_000_000 })).text.contains("limits.maxMessageSize (50KB)"));
    assert!(node.post("/in", &json!({})).text.contains("invalid JSON"));
    assert_eq!(cloud.requests().len(), 3);
}
