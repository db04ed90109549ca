//! Who may use the embedded broker, over TCP, TLS and WebSocket, and for which topics.

use std::net::TcpStream;

use millrace::settings::hash_password;
use ntex_mqtt::v5::codec::{self as v5, ConnectAckReason as Code};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder, HandshakeError, WebSocket};

use crate::broker::*;
use crate::harness::*;

fn with_users(users: Value) -> Node {
    Node::setup().settings(json!({ "security": { "mqtt": { "users": users } } })).start()
}

fn as_user(client_id: &str, name: &str, password: &'static str) -> v5::Connect {
    v5::Connect { username: Some(name.into()), password: Some(password.into()), ..connect(client_id) }
}

fn tls(certificates: &Certificates) -> Value {
    json!({ "certificate": certificates.server.certificate, "key": certificates.server.key })
}

#[test]
fn only_a_user_with_the_right_password_gets_in_and_a_session_stays_its_users() {
    let hash = hash_password("secret").unwrap();
    let node = with_users(json!([{ "name": "ada", "passwordHash": hash }, { "name": "bob", "passwordHash": hash }]));
    let answer = |connect| answer_to(&mut Mqtt5::open(node.mqtt()), connect).reason_code;
    assert_eq!(answer(connect("a")), Code::NotAuthorized);
    assert_eq!(answer(as_user("a", "ada", "guess")), Code::BadUserNameOrPassword);
    assert_eq!(answer(as_user("a", "eve", "secret")), Code::BadUserNameOrPassword);
    assert_eq!(
        answer(v5::Connect { auth_method: Some("SCRAM".into()), ..connect("a") }),
        Code::BadAuthenticationMethod
    );
    assert_eq!(
        answer(v5::Connect { session_expiry_interval_secs: 600, ..as_user("a", "ada", "secret") }),
        Code::Success
    );
    assert_eq!(answer(as_user("a", "bob", "secret")), Code::ClientIdentifierNotValid);
    assert_eq!(session(&node, "a").unwrap()["user"], "ada");
}

#[test]
fn topic_rules_refuse_publishes_and_keep_denied_topics_from_wildcards() {
    let rules = json!({ "publish": { "allow": ["plant/#"] }, "subscribe": { "deny": ["plant/recipes/#"] } });
    let node = Node::setup().settings(json!({ "security": { "mqtt": { "anonymous": rules } } })).start();
    let mut client = Mqtt5::connect(node.mqtt(), "press");
    client.publish_message(Message::new("plant/recipes/1", "retained secret", 1).retained());
    client.subscribe("#", 1);
    client.send(v5::Codec::subscribe(ID, "$share/g/plant/recipes/+", ntex_mqtt::QoS::AtMostOnce));
    assert!(matches!(client.receive_packet(), v5::Packet::SubscribeAck(answer) if u8::from(answer.status[0]) >= 0x80));
    client.publish("plant/recipes/2", "live secret", 1);
    assert!(client.try_publish(Message::new("office", "refused", 1)).unwrap_err().to_string().contains("0x87"));

    let mut old = Mqtt3::connect(node.mqtt(), "old");
    old.start_publish(Message::new("office", "never acknowledged", 1)).unwrap();
    assert!(old.expect_closed().is_empty());
    let willing = v5::Connect { last_will: Some(will("office", "")), ..connect("willing") };
    assert_eq!(answer_to(&mut Mqtt5::open(node.mqtt()), willing).reason_code, Code::NotAuthorized);
    assert!(received_so_far(&node, &mut client, "plant/a").is_empty());
}

#[test]
fn a_rule_that_is_not_a_filter_stops_the_start() {
    let settings = json!({ "security": { "mqtt": { "anonymous": { "publish": { "deny": ["a/#/b"] } } } } });
    let refusal = Node::setup().settings(settings).refused();
    assert!(refusal.contains("a/#/b"), "{refusal}");
}

#[test]
fn a_client_certificate_names_the_user_and_a_client_without_one_is_kept_out() {
    let certificates = Certificates::generate();
    let mut tls = tls(&certificates);
    tls["clientCa"] = json!(certificates.ca);
    let users = json!([{ "name": "press-7", "publish": { "allow": ["press-7/#"] } }]);
    let node = Node::setup().settings(json!({ "security": { "mqtt": { "tls": tls, "users": users } } })).start();

    let mut press = Mqtt5::open_tls(node.mqtt(), certificates.client_config(Some(&certificates.client("press-7"))));
    press.handshake(connect("press"));
    press.publish("press-7/temp", "20", 1);
    assert!(press.try_publish(Message::new("press-8/temp", "20", 1)).is_err());
    assert_eq!(session(&node, "press").unwrap()["user"], "press-7");

    let strangers = Certificates::generate();
    for identity in [None, Some(strangers.client("press-7"))] {
        let mut client = Mqtt5::open_tls(node.mqtt(), certificates.client_config(identity.as_ref()));
        let sent = client.try_send_raw(b"\x10\x0d\0\x04MQTT\x05\x02\0\0\0\0\0");
        assert!(sent.is_err() || client.expect_closed().is_empty());
    }
}

/// Gives the status of a refusal.
fn websocket(node: &Node, origin: &str) -> Result<WebSocket<TcpStream>, u16> {
    let request = ClientRequestBuilder::new(node.url("mqttWebSocket", "/mqtt").parse().unwrap());
    let socket = TcpStream::connect(node.address("mqttWebSocket")).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    match tungstenite::client(request.with_sub_protocol("mqtt").with_header("Origin", origin), socket) {
        Ok((socket, _)) => Ok(socket),
        Err(HandshakeError::Failure(tungstenite::Error::Http(response))) => Err(response.status().as_u16()),
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn a_websocket_carries_packets_however_they_are_cut_but_only_for_listed_origins() {
    let security = json!({ "allowedOrigins": ["https://hmi.example.com"] });
    let node = Node::setup().settings(json!({ "mqttWebSocketAddress": "127.0.0.1:0", "security": security })).start();
    assert_eq!(websocket(&node, "https://other.example.com").err(), Some(403));

    let mut page = websocket(&node, "https://hmi.example.com").unwrap();
    let packets = b"\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0\x82\x06\0\x01\0\x01t\0\x30\x05\0\x01thi";
    packets.chunks(9).for_each(|piece| page.send(piece.to_vec().into()).unwrap());
    let (expected, mut answers) = (b"\x20\x02\0\0\x90\x03\0\x01\0\x30\x05\0\x01thi", Vec::new());
    while answers.len() < expected.len() {
        answers.extend(page.read().unwrap().into_data());
    }
    assert_eq!(answers, expected);

    page.send("text is not MQTT".into()).unwrap();
    eventually_eq("the count of connections", 0, || statistic(&node, "connections"));
}

#[test]
#[ignore = "needs mosquitto: run tests/run"]
fn mosquittos_clients_talk_to_each_other_over_tcp_and_tls() {
    let certificates = Certificates::generate();
    let users = json!([{ "name": "ada", "passwordHash": hash_password("secret").unwrap() }]);
    let mqtt = json!({ "tls": tls(&certificates), "users": users });
    let node = Node::setup().settings(json!({ "mqttTlsAddress": "127.0.0.1:0", "security": { "mqtt": mqtt } })).start();
    let plain = (node.mqtt(), vec![]);
    let secure = (node.address("mqttTls"), vec!["--cafile", &certificates.ca]);
    for ((from, from_args), (to, to_args)) in [(&plain, &secure), (&secure, &plain)] {
        for version in ["mqttv311", "mqttv5"] {
            let shared = ["-V", version, "-u", "ada", "-P", "secret", "-t", "plant/temp"];
            let subscriber = MosquittoSub::start(*to, &[&shared[..], to_args, &["-q", "2", "-F", "%q %p"]].concat());
            for qos in ["0", "1", "2"] {
                mosquitto_pub(*from, &[&shared[..], from_args, &["-q", qos, "-m", "hello"]].concat()).success();
            }
            let mut lines = subscriber.wait_for(3);
            lines.sort();
            assert_eq!(lines, ["0 hello", "1 hello", "2 hello"]);
        }
    }
    assert_ne!(mosquitto_pub(node.mqtt(), &["-u", "ada", "-P", "guess", "-t", "t", "-m", "x"]).code, Some(0));
}
