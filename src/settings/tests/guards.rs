//! Who may connect. Nothing here opens a socket.

use futures_util::FutureExt;
use serde_json::json;

use super::configured;
use crate::settings::*;

const OUTSIDE: &str = "192.0.2.1:1883";

#[test]
fn an_unguarded_listener_is_refused_off_loopback() {
    for key in ["httpAddress", "mqttAddress", "mqttWebSocketAddress"] {
        for address in [OUTSIDE, "0.0.0.0:0", "[::]:0"] {
            let error = configured(json!({ key: address })).unwrap_err().to_string();
            assert!(error.starts_with(&format!("{key} is {address}")) && error.contains("allowAnonymous"), "{error}");
        }
        for address in ["127.0.0.2:0", "[::1]:0", "[::ffff:127.0.0.1]:0", "localhost:0"] {
            configured(json!({ key: address })).unwrap();
        }
    }
    configured(json!({ "apiAddress": OUTSIDE })).unwrap();
}

#[test]
fn users_certificates_or_consent_open_a_listener_but_tls_alone_does_not() {
    let needs_password = |mqtt| {
        let settings = configured(json!({ "mqttAddress": OUTSIDE, "security": { "mqtt": mqtt } })).ok()?;
        Some(settings.listener(Endpoint::Mqtt).unwrap().unwrap().needs_password)
    };
    assert_eq!(needs_password(json!({ "users": [{ "name": "a" }] })), Some(true));
    assert_eq!(needs_password(json!({ "users": [{ "name": "a" }], "allowAnonymous": true })), Some(false));
    assert_eq!(needs_password(json!({ "tls": { "certificate": "c", "key": "k", "clientCa": "ca" } })), Some(false));
    assert_eq!(needs_password(json!({ "tls": { "certificate": "c", "key": "k" } })), None);
}

#[test]
fn certificates_on_the_second_mqtt_listener_do_not_guard_the_plain_one() {
    let security = json!({ "mqtt": { "tls": { "certificate": "c", "key": "k", "clientCa": "ca" } } });
    let settings = configured(json!({ "mqttTlsAddress": OUTSIDE, "security": security })).unwrap();
    let has_tls = |endpoint| settings.listener(endpoint).unwrap().unwrap().tls.is_some();
    assert!(has_tls(Endpoint::MqttTls) && !has_tls(Endpoint::Mqtt));
    assert!(configured(json!({ "mqttAddress": OUTSIDE, "mqttTlsAddress": OUTSIDE, "security": security })).is_err());
    let error = configured(json!({ "mqttTlsAddress": "127.0.0.1:0" })).unwrap_err();
    assert!(matches!(error, SettingsError::Unguarded(Unguarded::NoCertificate)));
}

#[test]
fn a_switched_off_endpoint_has_no_listener() {
    let off = json!({ "httpServersEnabled": false, "mqttBrokersEnabled": false, "apiServerEnabled": false, "mqttWebSocketAddress": OUTSIDE });
    let settings = configured(off).unwrap();
    assert!(Endpoint::ALL.iter().all(|endpoint| settings.listener(*endpoint) == Ok(None)));
}

#[test]
fn a_page_is_served_if_it_is_listed_or_the_nodes_own() {
    let settings =
        configured(json!({ "name": "GW1", "security": { "allowedOrigins": ["https://HMI.example.com/"] } })).unwrap();
    for (origin, host, allowed) in [
        ("https://hmi.example.com", "127.0.0.1:9090", true),
        ("http://hmi.example.com", "127.0.0.1:9090", false),
        ("https://hmi.example.com.other.test", "127.0.0.1:9090", false),
        ("http://127.0.0.1:9191", "127.0.0.1:9191", true),
        ("http://[::1]:9191", "[::1]:9191", true),
        ("https://localhost", "localhost:443", true),
        ("http://gw1.local:9191", "gw1.local:9191", true),
        ("http://127.0.0.1:3000", "127.0.0.1:9191", false),
        ("http://rebound.test:9090", "rebound.test:9090", false),
        ("http://gw1.rebound.test:9090", "gw1.rebound.test:9090", false),
        ("null", "127.0.0.1:9090", false),
        ("http://127.0.0.1:9090", "", false),
    ] {
        assert_eq!(origin_allowed(origin, host, &settings), allowed, "{origin} at {host}");
    }
}

#[test]
fn a_listener_that_relies_on_loopback_answers_only_to_the_nodes_names() {
    let answers = |security, host| {
        let settings = configured(json!({ "security": security })).unwrap();
        settings.listener(Endpoint::Http).unwrap().unwrap().answers_to(host, &settings)
    };
    assert!(answers(json!({}), "localhost:9090") && answers(json!({}), "127.0.0.1"));
    assert!(!answers(json!({}), "proxy.test:9090"));
    assert!(answers(json!({ "allowedOrigins": ["https://proxy.test"] }), "proxy.test:9090"));
    assert!(answers(json!({ "http": { "allowAnonymous": true } }), "proxy.test:9090"));
}

#[tokio::test]
async fn only_a_users_own_password_passes_and_it_is_slow_only_once() {
    let users =
        json!([{ "name": "press", "passwordHash": hash_password("pässword").unwrap() }, { "name": "by-certificate" }]);
    let users = configured(json!({ "security": { "mqtt": { "users": users } } })).unwrap().security.mqtt.passwords();
    let right = "pässword".as_bytes();
    assert!(users.verify("press", right).await);
    assert_eq!(users.verify("press", right).now_or_never(), Some(true));
    assert!(!users.verify("press", b"password").await);
    assert!(!users.verify("stranger", right).await);
    assert!(!users.verify("by-certificate", b"").await);
    assert!(!HttpSecurity::default().passwords().verify("", b"").await);
}
