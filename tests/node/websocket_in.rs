//! `websocket-in`, with a real client.

use std::io::Read;
use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::tungstenite::{self, Error, HandshakeError, Message, WebSocket};

use crate::harness::{DEADLINE, Destination, Node, Response};

fn flow(cloud: &Destination, source: &str, action: &str) -> String {
    let url = cloud.url("/");
    format!(
        "id: f\nmodules:
  in: {{ type: websocket-in, path: /live, acknowledge: true, {source} }}
  out: {{ type: http-request, from: in, url: '{url}', {action} }}"
    )
}

#[derive(Debug)]
struct Client(WebSocket<TcpStream>);

impl Client {
    fn connect(node: &Node) -> Self {
        Self::try_connect(node, "", None).unwrap()
    }

    /// Fails with the status of the refusal.
    fn try_connect(node: &Node, query: &str, header: Option<(&'static str, &str)>) -> Result<Self, u16> {
        let mut request = format!("ws://{}/live{query}", node.address("http")).into_client_request().unwrap();
        if let Some((name, value)) = header {
            request.headers_mut().insert(name, value.parse().unwrap());
        }
        let stream = TcpStream::connect(node.address("http")).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        match tungstenite::client(request, stream) {
            Ok((socket, _)) => Ok(Self(socket)),
            Err(HandshakeError::Failure(Error::Http(refusal))) => Err(refusal.status().as_u16()),
            Err(error) => panic!("{error}"),
        }
    }

    fn send(&mut self, text: impl ToString) {
        self.0.send(Message::text(text.to_string())).unwrap();
    }

    fn wait_for_acknowledgement(&mut self, count: u64) {
        let expected = json!({ "acknowledged": count }).to_string();
        loop {
            match self.0.read().unwrap() {
                Message::Text(text) if text == expected => return,
                Message::Close(reason) => panic!("closed: {reason:?}"),
                _ => {}
            }
        }
    }

    fn wait_for_close(&mut self) -> (u16, String) {
        loop {
            if let Message::Close(Some(close)) = self.0.read().unwrap() {
                return (close.code.into(), close.reason.to_string());
            }
        }
    }
}

fn numbers(count: u64) -> Vec<Value> {
    (0..count).map(Value::from).collect()
}

#[test]
fn acknowledged_messages_survive_a_kill_and_arrive_in_order() {
    let cloud = Destination::down();
    let mut node = Node::with_flow(&flow(&cloud, "", ""));
    let mut client = Client::connect(&node);
    (0..600).for_each(|n| client.send(n));
    client.wait_for_acknowledgement(600);
    node.kill();
    cloud.come_up();
    node.restart();
    cloud.wait_for(600);
    assert_eq!(cloud.accepted(), numbers(600));
}

#[test]
fn messages_sent_just_before_the_client_leaves_are_delivered() {
    let cloud = Destination::up();
    let node = Node::with_flow(&flow(&cloud, "", "").replace("acknowledge: true", "acknowledge: false"));
    let mut client = Client::connect(&node);
    (0..50).for_each(|n| client.send(n));
    drop(client);
    cloud.wait_for(50);
    assert_eq!(cloud.accepted(), numbers(50));
}

#[test]
fn a_connection_and_the_messages_it_has_in_the_flow_last_through_a_redeploy() {
    let (wrong, cloud) = (Destination::down(), Destination::up());
    let settings = json!({ "limits": { "drainTimeout": "200ms" } });
    let node = Node::setup().flow(&flow(&wrong, "", "persistent: false")).settings(settings).start();
    let mut client = Client::connect(&node);
    (0..20).for_each(|n| client.send(n));
    node.wait_for_status("f", "out", "Warning");
    node.deploy("f", &flow(&cloud, "", "persistent: false"));
    client.send(20);
    client.wait_for_acknowledgement(21);
    assert_eq!(cloud.accepted(), numbers(21));
}

#[test]
fn a_flow_that_pushes_back_stops_the_client_from_sending() {
    let cloud = Destination::down();
    let node = Node::with_flow(&flow(&cloud, "format: text", "persistent: false"));
    let mut client = Client::connect(&node);
    client.0.get_ref().set_write_timeout(Some(Duration::from_secs(1))).unwrap();
    let message = Message::text("x".repeat(100_000));
    let sent = (0..2000).take_while(|_| client.0.send(message.clone()).is_ok()).count();
    assert!(sent < 500, "{sent} messages of 100 KB were read");
}

#[test]
fn a_stop_closes_the_connection_with_a_reason() {
    let mut node = Node::with_flow(&flow(&Destination::down(), "", ""));
    let mut client = Client::connect(&node);
    node.api("POST", "/api/flows/f/stop").success();
    assert_eq!(client.wait_for_close(), (1001, "the flow is stopped".into()));
    assert_eq!(Client::try_connect(&node, "", None).unwrap_err(), 503);

    node.api("POST", "/api/flows/f/start").success();
    let mut client = Client::connect(&node);
    node.stop();
    assert_eq!(client.wait_for_close().0, 1001);
}

#[test]
fn a_message_over_the_limit_closes_its_connection_and_loses_none_before_it() {
    let cloud = Destination::up();
    let settings = json!({ "limits": { "maxMessageSize": "10KB" } });
    let node = Node::setup().flow(&flow(&cloud, "format: text", "")).settings(settings).start();
    let part = |kind, is_last| Message::Frame(Frame::message("x".repeat(6000), OpCode::Data(kind), is_last));
    let whole = vec![Message::text("x".repeat(10_001))];
    for too_large in [whole, vec![part(Data::Text, false), part(Data::Continue, true)]] {
        let mut client = Client::connect(&node);
        client.0.write(Message::text("x".repeat(10_000))).unwrap();
        too_large.into_iter().for_each(|frame| client.0.write(frame).unwrap());
        client.0.flush().unwrap();
        assert_eq!(client.wait_for_close(), (1009, "a message is larger than limits.maxMessageSize (10KB)".into()));
    }
    assert!(cloud.wait_for(2).iter().all(|request| request.body.len() == 10_000));
}

#[test]
fn a_client_that_answers_pings_stays_and_a_silent_one_is_dropped() {
    let settings = json!({ "limits": { "httpIdleTimeout": "2s" } });
    let node = Node::setup().flow(&flow(&Destination::down(), "", "")).settings(settings).start();
    let (mut lively, mut silent) = (Client::connect(&node), Client::connect(&node));
    for _ in 0..3 {
        assert!(lively.0.read().unwrap().is_ping());
        lively.0.flush().unwrap();
    }
    lively.send(1);
    lively.wait_for_acknowledgement(1);
    // Read as bytes, since the client would answer the ping.
    let mut said = Vec::new();
    silent.0.get_mut().read_to_end(&mut said).unwrap();
    assert!(String::from_utf8_lossy(&said).contains("limits.httpIdleTimeout (2s)"));
}

#[test]
fn a_client_needs_the_current_token_and_no_foreign_origin() {
    let cloud = Destination::up();
    let node = Node::with_flow(&flow(&cloud, "token: first-key", ""));
    let with_key = |header| Client::try_connect(&node, "?access_token=first-key", header);
    assert_eq!(Client::try_connect(&node, "", None).unwrap_err(), 401);
    assert_eq!(with_key(Some(("origin", "https://other.example.com"))).unwrap_err(), 403);
    assert_eq!(Response::to(node.ingest_request("GET", "/live")).status, 426);
    Client::try_connect(&node, "", Some(("authorization", "Bearer first-key"))).unwrap();

    let mut client = with_key(None).unwrap();
    client.send(1);
    client.wait_for_acknowledgement(1);
    node.deploy("f", &flow(&cloud, "token: second-key", ""));
    client.send(2);
    assert_eq!(client.wait_for_close(), (1008, "the token has changed".into()));
    assert_eq!(node.counts("f", "out").received, 1);
}

#[test]
fn a_malformed_message_becomes_a_dead_letter_and_the_connection_goes_on() {
    let cloud = Destination::up();
    let node = Node::with_flow(&flow(&cloud, "", "headers: { X-Lot: '{{ data.lot }}' }"));
    let mut client = Client::connect(&node);
    client.send("{oops");
    client.0.send(Message::binary(&br#"{"lot": 7}"#[..])).unwrap();
    client.wait_for_acknowledgement(2);
    assert_eq!(cloud.wait_for(1)[0].header("x-lot"), Some("7"));
    assert_eq!(node.wait_for_dead_letters("f", 1)[0]["message"]["data"], "{oops");
}
