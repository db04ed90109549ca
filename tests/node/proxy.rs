//! `http-request` behind a real proxy.

use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use serde_json::json;
use tempfile::NamedTempFile;

use crate::harness::{Certificates, Destination, Node, Running, eventually, free_address, program};
use crate::http_request::{calling, wait_until_held_up};

const PASSWORD: &str = "open-sesame";

struct Proxy {
    address: SocketAddr,
    running: Running,
    _config: NamedTempFile,
}

impl Proxy {
    fn start() -> Self {
        let (address, config) = (free_address(), NamedTempFile::new().unwrap());
        let text = format!("Listen {}\nPort {}\nTimeout 60\nBasicAuth plc {PASSWORD}\n", address.ip(), address.port());
        std::fs::write(&config, text).unwrap();
        let running = Running::start(Command::new(program("tinyproxy")).args(["-d", "-c"]).arg(config.path()));
        eventually("the proxy listens", || TcpStream::connect(address));
        Self { address, running, _config: config }
    }

    fn url(&self, password: &str) -> String {
        format!("http://plc:{password}@{}", self.address)
    }

    fn has_seen(&self, request: &str) -> bool {
        self.running.output().contains(request)
    }
}

fn sending(flow: &str, environment: &[(&str, &str)]) -> Node {
    let node =
        environment.iter().fold(Node::setup().flow(flow), |setup, (name, value)| setup.env(name, *value)).start();
    node.post("/in", &json!(1)).success();
    node
}

#[test]
#[ignore = "needs tinyproxy: run tests/run"]
fn http_goes_through_the_proxy_named_in_either_case() {
    let proxy = Proxy::start();
    for (name, password) in [("HTTP_PROXY", PASSWORD), ("http_proxy", "open%2Dsesame")] {
        let cloud = Destination::up();
        let _node = sending(&calling(&cloud.url("/"), ""), &[(name, &proxy.url(password))]);
        let request = &cloud.wait_for(1)[0];
        assert!(request.header("via").unwrap().contains("tinyproxy"));
        assert_eq!(request.header("proxy-authorization"), None);
    }
}

#[test]
#[ignore = "needs tinyproxy: run tests/run"]
fn https_is_tunnelled_through_the_proxy() {
    let (proxy, certificates) = (Proxy::start(), Certificates::generate());
    let cloud = Destination::https(certificates.server_config());
    let flow = calling(&cloud.url("/"), &format!("tls: {{ ca: '{}' }}", certificates.ca));
    let _node = sending(&flow, &[("HTTPS_PROXY", &proxy.url(PASSWORD))]);
    assert_eq!(cloud.wait_for(1)[0].header("proxy-authorization"), None);
    eventually("the proxy logs the tunnel", || proxy.has_seen(&format!("CONNECT {}", cloud.address())));
}

#[test]
#[ignore = "needs tinyproxy: run tests/run"]
fn a_refused_password_holds_the_message_and_is_never_shown() {
    let (proxy, certificates) = (Proxy::start(), Certificates::generate());
    let clouds = [("HTTP_PROXY", Destination::up()), ("HTTPS_PROXY", Destination::https(certificates.server_config()))];
    for (name, cloud) in clouds {
        let flow = calling(&cloud.url("/"), &format!("tls: {{ ca: '{}' }}", certificates.ca));
        let mut node = sending(&flow, &[(name, &proxy.url("wrong-guess"))]);
        let reason = wait_until_held_up(&node, &cloud.url(""));
        assert!(!(reason + &node.log()).contains("wrong-guess"));
        assert!(cloud.requests().is_empty());
        node.restart_with(|setup| setup.env(name, proxy.url(PASSWORD)));
        assert_eq!(cloud.wait_for(1)[0].json(), 1);
    }
}

#[test]
#[ignore = "needs tinyproxy: run tests/run"]
fn a_server_that_is_down_behind_the_proxy_spends_no_retry() {
    let (proxy, cloud) = (Proxy::start(), Destination::down());
    let node = sending(&calling(&cloud.url("/"), ""), &[("HTTP_PROXY", &proxy.url(PASSWORD))]);
    eventually("there were more attempts than retries", || proxy.running.output().matches("POST http").count() > 2);
    cloud.come_up();
    assert_eq!(cloud.wait_for(1)[0].json(), 1);
    assert!(node.dead_letters("f").is_empty());
}

#[test]
fn a_proxy_that_is_down_holds_all_but_the_hosts_in_no_proxy() {
    let (cloud, absent) = (Destination::up(), format!("http://{}", free_address()));
    let flow = calling(&cloud.url("/"), "");
    wait_until_held_up(&sending(&flow, &[("HTTP_PROXY", &absent)]), "through the proxy");
    assert!(cloud.requests().is_empty());
    for (sent, list) in [("NO_PROXY", "example.com, 127.0.0.1"), ("no_proxy", "127.0.0.0/8")].into_iter().enumerate() {
        let _node = sending(&flow, &[("HTTP_PROXY", &absent), list]);
        cloud.wait_for(sent + 1);
    }
}

#[test]
fn a_proxy_address_that_cannot_be_parsed_is_never_bypassed() {
    let cloud = Destination::up();
    let node = sending(&calling(&cloud.url("/"), ""), &[("HTTP_PROXY", "http://plc:open-sesame@localhost:port")]);
    let reason = node.wait_for_status("f", "out", "Error")["reason"].to_string();
    assert!(reason.contains("HTTP_PROXY is not the address") && !reason.contains(PASSWORD), "{reason}");
    assert!(cloud.requests().is_empty());
}
