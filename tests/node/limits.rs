//! The default limits on input, each just under and well over, on one node whose memory is watched.
//! Those on connections and silence are tried at smaller settings with their endpoints.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::harness::*;

const MIB: usize = 1 << 20;
/// Several copies of the largest message. Reading any of the inputs that are well over would pass it.
const MEMORY: usize = 300 * MIB;
const WELL_OVER: usize = 250 * MIB;

fn peak_memory(node: &Node) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", node.pid())).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
}

/// Sends a head that announces a huge body, and gives the answer that comes without it.
fn announce(node: &Node, endpoint: &str, request: &str) -> String {
    let (address, mut answer) = (node.address(endpoint), [0; 2048]);
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    let headers = format!("Host: {address}\r\nAuthorization: Bearer {}\r\nContent-Length: {WELL_OVER}", node.token());
    write!(stream, "{request} HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
    let mut text = String::new();
    while !text.trim_end().ends_with('}') {
        let read = stream.read(&mut answer).unwrap();
        assert!(read > 0, "{text}");
        text += str::from_utf8(&answer[..read]).unwrap();
    }
    text
}

#[test]
fn input_is_taken_up_to_each_limit_and_refused_by_name_past_it_while_other_traffic_goes_on() {
    let destination = Destination::up();
    let sink = "id: sink
modules:
  web: { type: http-in, path: /sink }
  mqtt: { type: mqtt-in, topic: sink }
  read: { type: filter, from: [web, mqtt], when: size(data) > 0 }
";
    let node = Node::setup().flow(&line(&destination, "")).flow(sink).start();
    let nested = |levels: usize| "[".repeat(levels) + &"]".repeat(levels);
    let text = |bytes: usize| format!("\"{}\"", "x".repeat(bytes - 2));
    let mut client = Mqtt3::connect(node.mqtt(), "sensor");

    assert_eq!(node.post_bytes("/sink", "application/json", text(16 * MIB)).status, 200);
    assert!(announce(&node, "http", "POST /sink").contains("limits.maxMessageSize"));
    send(&node, [1]);

    client.publish("sink", text(16 * MIB - 100), 1);
    let mut greedy = Mqtt3::connect(node.mqtt(), "greedy");
    greedy.send_raw(&[0x32, 0xff, 0xff, 0xff, 0x7f, 0, 4, b's', b'i', b'n', b'k']);
    greedy.expect_closed();
    node.wait_for_log("limits.maxMessageSize");
    send(&node, [2]);

    assert_eq!(node.post_bytes("/sink", "application/json", nested(128)).status, 200);
    assert!(node.post_bytes("/sink", "application/json", nested(4 * MIB)).text.contains("limits.maxNesting"));
    client.publish("sink", nested(128), 1);
    client.publish("sink", nested(MIB), 1);
    assert!(node.wait_for_dead_letters("sink", 1)[0]["reason"].as_str().unwrap().contains("limits.maxNesting"));
    assert_eq!(node.counts("sink", "read").completed, 4);
    send(&node, [3]);

    let padded = format!("{sink}#{}", "x".repeat(MIB - sink.len() - 1));
    assert_eq!(node.deploy("sink", &padded)["running"], json!(true));
    assert!(announce(&node, "api", "PUT /api/flows/sink").contains("limits.maxFlowFileSize"));
    send(&node, [4]);

    destination.expect_numbers(1..=4);
    assert!(peak_memory(&node) < MEMORY, "{} MiB", peak_memory(&node) / MIB);
}
