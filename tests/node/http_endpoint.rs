//! The HTTP endpoint's limits and guards.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use millrace::settings::hash_password;
use serde_json::{Value, json};

use crate::harness::{Certificates, DEADLINE, Node, Response, eventually};

const FLOW: &str = "id: f\nmodules:
  in: { type: http-in, path: /in }
  keyed: { type: http-in, path: /keyed, token: '${env:KEY}' }
  end: { type: filter, from: [in, keyed], when: 'false' }";
const HEAD: &str = "POST /in HTTP/1.1\r\nHost: localhost\r\n";

fn node_with(settings: Value) -> Node {
    Node::setup().flow(FLOW).env("KEY", "open-sesame").settings(settings).start()
}

fn send(node: &Node, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(node.address("http")).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

/// All that the node says before it disconnects.
fn last_words(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text
}

fn is_served(stream: &mut TcpStream) -> bool {
    let mut answer = [0; 512];
    stream.write_all(format!("{HEAD}Content-Length: 1\r\n\r\n1").as_bytes()).unwrap();
    let length = stream.read(&mut answer).unwrap();
    answer[..length].starts_with(b"HTTP/1.1 200")
}

#[test]
fn a_body_over_the_limit_is_refused_without_being_read() {
    let node = node_with(json!({ "limits": { "maxMessageSize": "100KB" } }));
    assert_eq!(node.post_bytes("/in", "text/plain", "x".repeat(100_000)).status, 200);
    let chunk = format!("{:x}\r\n{}\r\n", 50_001, "x".repeat(50_001));
    for rest in [
        "Content-Length: 100001\r\n\r\n".into(),
        "Content-Length: 50000000000\r\n\r\n".into(),
        format!("Transfer-Encoding: chunked\r\n\r\n{chunk}{chunk}"),
    ] {
        let answer = last_words(send(&node, &format!("{HEAD}{rest}")));
        assert!(answer.starts_with("HTTP/1.1 413") && answer.contains("limits.maxMessageSize (100KB)"), "{answer}");
    }
    assert_eq!(node.counts("f", "end").received, 1);
}

#[test]
fn json_nested_past_the_limit_is_refused() {
    let node = node_with(json!({}));
    let nested = |depth| node.post_bytes("/in", "application/json", "[".repeat(depth) + &"]".repeat(depth));
    assert_eq!(nested(128).status, 200);
    for refusal in [nested(129), nested(1_000_000)] {
        assert!(refusal.status == 400 && refusal.text.contains("limits.maxNesting"), "{}", refusal.text);
    }
}

#[test]
fn a_silent_client_is_disconnected_wherever_it_stops() {
    let node = node_with(json!({ "limits": { "httpIdleTimeout": "2s" } }));
    let start = Instant::now();
    let silent = [
        (String::new(), "408"),
        (HEAD.into(), "408"),
        (format!("{HEAD}Content-Length: 9\r\n\r\n123"), "limits.httpIdleTimeout (2s)"),
        (format!("{HEAD}Transfer-Encoding: chunked\r\n\r\n1\r\n1\r\n"), "limits.httpIdleTimeout (2s)"),
        (format!("{HEAD}Content-Length: 1\r\n\r\n1"), "200"),
        (format!("{HEAD}Content-Length: 1\r\n\r\n1POST /"), "408"),
    ];
    for (stream, words) in silent.map(|(text, words)| (send(&node, &text), words)) {
        let answer = last_words(stream);
        assert!(answer.contains(words), "{words:?} is not in {answer:?}");
        assert!(start.elapsed() > Duration::from_secs(1));
    }
}

#[test]
fn a_slow_client_that_keeps_sending_is_served() {
    let node = node_with(json!({ "limits": { "httpIdleTimeout": "2s" } }));
    let mut stream = send(&node, &format!("{HEAD}Connection: close\r\nContent-Length: 6\r\n\r\n"));
    for digit in b"123456" {
        // The pace is the input here: the whole takes longer than the limit, and no gap does.
        std::thread::sleep(Duration::from_millis(450));
        stream.write_all(&[*digit]).unwrap();
    }
    assert!(last_words(stream).starts_with("HTTP/1.1 200"));
}

#[test]
fn connections_past_the_limit_are_told_so_while_the_others_are_served() {
    let node = node_with(json!({ "limits": { "maxConnections": 20 } }));
    let served = |_| Some(send(&node, "")).and_then(|mut stream| is_served(&mut stream).then_some(stream)).unwrap();
    let mut open: Vec<_> = (0..20).map(served).collect();
    for _ in 0..100 {
        let refusal = node.post("/in", &json!(1));
        assert!(refusal.status == 503 && refusal.text.contains("limits.maxConnections (20)"), "{}", refusal.text);
    }
    assert!(open.iter_mut().all(is_served));
    open.pop();
    eventually("the place is free again", || node.post("/in", &json!(1)).status == 200);
}

#[test]
fn over_tls_a_path_needs_a_users_password_or_its_own_token() {
    let certificates = Certificates::generate();
    let tls = json!({ "certificate": certificates.server.certificate, "key": certificates.server.key });
    let users = json!([{ "name": "plc", "passwordHash": hash_password("pä:ss").unwrap() }]);
    let settings = json!({ "security": { "http": { "tls": tls, "users": users } } });
    let node = Node::setup().flow(FLOW).env("KEY", "open-sesame").settings(settings).trust(&certificates).start();
    assert!(node.url("http", "").starts_with("https://"));
    let to = |path| node.ingest_request("POST", path).json(&1);

    assert_eq!(Response::to(to("/in").basic_auth("plc", Some("pä:ss"))).status, 200);
    assert_eq!(Response::to(to("/keyed").bearer_auth("open-sesame")).status, 200);
    for (request, challenge) in [
        (to("/in"), "Basic"),
        (to("/in").basic_auth("plc", Some("guess")), "Basic"),
        (to("/in").bearer_auth("open-sesame"), "Basic"),
        (to("/nowhere"), "Basic"),
        (to("/keyed").basic_auth("plc", Some("pä:ss")), "Bearer"),
        (to("/keyed").bearer_auth("open-sesam"), "Bearer"),
        (to("/keyed?access_token=open-sesame"), "Bearer"),
    ] {
        let refusal = Response::to(request);
        assert!(refusal.status == 401 && refusal.header("www-authenticate").unwrap().starts_with(challenge));
    }
    assert_eq!(node.counts("f", "end").received, 2);
}

#[test]
fn only_listed_web_pages_may_send() {
    let (listed, foreign) = ("https://hmi.example.com", "https://other.example.com");
    let node = node_with(json!({ "security": { "allowedOrigins": [listed] } }));
    let from = |method, origin| node.ingest_request(method, "/in").header("origin", origin);
    let preflight = |origin| Response::to(from("OPTIONS", origin).header("access-control-request-method", "POST"));

    for (response, status) in [(preflight(listed), 204), (Response::to(from("POST", listed).json(&1)), 200)] {
        assert_eq!((response.status, response.header("access-control-allow-origin")), (status, Some(listed)));
    }
    let renamed = node.ingest_request("POST", "/in").header("host", "other.example.com").json(&1);
    for response in [preflight(foreign), Response::to(from("POST", foreign).json(&1)), Response::to(renamed)] {
        assert_eq!((response.status, response.header("access-control-allow-origin")), (403, None));
        assert!(response.text.contains("security.allowedOrigins"));
    }
    assert_eq!(node.counts("f", "end").received, 1);
}

#[test]
fn with_the_endpoint_off_its_sources_say_so() {
    let node = node_with(json!({ "httpServersEnabled": false }));
    assert_eq!(node.endpoint("http"), None);
    assert!(node.wait_for_status("f", "in", "Error")["reason"].as_str().unwrap().contains("httpServersEnabled"));
}

#[test]
fn a_port_that_is_taken_names_the_setting_to_change() {
    let setup = Node::setup();
    let _taken = TcpListener::bind(setup.address("--http")).unwrap();
    assert!(setup.refused().contains("change httpAddress"));
}
